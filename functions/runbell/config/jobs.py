"""Compiles jobs."""

import hashlib
import json
import os
import re
from typing import Any

from runbell.config import agents, commands
from runbell.config.code import App
from runbell.config.models import Job
from runbell.config.problems import Invalid, Place
from runbell.config.reading import read_text
from runbell.config.triggers import compile_budget
from runbell.config.validation import exactly_one, refuse
from runbell.config.values import LONGEST_TEXT


def compile_job(
    name: str, job: Job, owner: str | None, env: dict[str, str], app: App, place: Place
) -> dict[str, Any]:
    exactly_one(job, ("handler", "lambda", "agent", "command"), place)
    if job.lambda_:
        refuse(job, ["role"], place, "a lambda job runs under its function's own role")
        refuse(job, ["env"], place, "a lambda job has its function's own variables")
        refuse(job, ["waits_on"], place, "a lambda job has no run.wait", "remove it, or use a handler")
        refuse(job, ["runner"], place, "a lambda job runs in its own function")
    elif job.runner:
        fix = "remove it, and give the runner's machine the rights that the job needs"
        refuse(job, ["role"], place, "a job on a runner has no run.aws", fix)
    commands.check(job, app.folder, place)
    if job.examples and not os.path.isdir(app.folder / job.examples):
        place.at("examples").error(f"there is no folder {job.examples!r}", "create it beside this file")
    agent = agents.compile_agent(job.agent, job, place.at("agent")) if job.agent else None
    compiled = {
        "name": name,
        "owner": job.owner or owner,
        "lambda": job.lambda_,
        "agent": agent,
        "spec": _spec(job.spec, app, place.at("spec")) if job.spec else None,
        "spec_path": job.spec,
        "connections": list(dict.fromkeys(job.connections + (agents.connections(agent) if agent else []))),
        **job.model_dump(include={"handler", "role", "concurrency", "endpoints", "examples"}),
    }
    secret_env = {} if job.lambda_ else commands.secret_env(job, place)
    given = {} if job.lambda_ else env | job.env
    env = {name: value for name, value in given.items() if isinstance(value, str)}
    later = job.model_dump(include={"command", "protocol", "price", "runner"}) | {
        "env": env,
        "secret_env": secret_env,
    }
    # A key counts only if it is set, so a job that uses none of these keeps its version.
    counted = compiled | {key: value for key, value in later.items() if value and value != "json"}
    if job.runner:  # A runner compares versions, and its copy need not follow a change to these.
        counted |= dict.fromkeys(("concurrency", "owner", "examples"))
    version = hashlib.sha256(json.dumps(counted, sort_keys=True).encode())
    for source in (*_sources(job, app, place), *_imported(job, app)):
        version.update(hashlib.sha256(source).digest())
    shared = {"rate": [each.model_dump() for each in job.rate], "budget": compile_budget(job.budget)}
    return (
        compiled
        | shared
        | later
        | {"version": version.hexdigest()[:12], "renamed_from": job.renamed_from}
        | {"waits_on": list(dict.fromkeys(job.waits_on))}
    )


def _sources(job: Job, app: App, place: Place) -> list[bytes]:
    if job.handler:
        return [app.check(job.handler, place.at("handler"))]
    if job.command:
        return commands.sources(job.command, app.folder, place.at("command"))
    return agents.sources(job.agent, app, place.at("agent")) if job.agent else []


def _imported(job: Job, app: App) -> list[bytes]:
    """A runner tells by the version whether its copy is stale."""
    named = [job.handler, *((*job.agent.tools, job.agent.output) if job.agent else ())]
    return app.imported_by(each for each in named if each and ":" in each) if job.runner else []


def _spec(path: str, app: App, place: Place) -> str | None:
    try:
        text = read_text(app.folder / path, LONGEST_TEXT)
    except Invalid as error:
        place.error(error.message, error.fix)
        return None
    if not (app.folder / path).resolve().is_relative_to(app.folder):
        place.warn(f"{path} is outside this file's folder, so it is not deployed", "move it inside")
    if not re.search(r"\bdone\s+when\b", text, re.IGNORECASE):
        place.warn(f'{path} has no "Done when" sentence', "add one, so that a run knows when to stop")
    return text
