"""Compiles jobs."""

import hashlib
import json
import os
import re
from typing import Any

from runbell.config.code import App
from runbell.config.models import Agent, Job
from runbell.config.problems import Invalid, Place
from runbell.config.reading import read_text
from runbell.config.triggers import compile_budget
from runbell.config.validation import exactly_one, refuse
from runbell.config.values import BUILT_IN_TOOLS, LONGEST_TEXT


def compile_job(
    name: str, job: Job, owner: str | None, env: dict[str, str], app: App, place: Place
) -> dict[str, Any]:
    exactly_one(job, ("handler", "lambda", "agent"), place)
    if job.lambda_:
        refuse(job, ["role"], place, "a lambda job runs under its function's own role")
        refuse(job, ["env"], place, "a lambda job has its function's own variables")
        refuse(job, ["waits_on"], place, "a lambda job has no run.wait", "remove it, or use a handler")
    if job.examples and not os.path.isdir(app.folder / job.examples):
        place.at("examples").error(f"there is no folder {job.examples!r}", "create it beside this file")
    agent = _agent(job.agent, job, place.at("agent")) if job.agent else None
    model_key = [agent["connection"]] if agent and agent["connection"] else []
    compiled = {
        "name": name,
        "owner": job.owner or owner,
        "lambda": job.lambda_,
        "agent": agent,
        "spec": _spec(job.spec, app, place.at("spec")) if job.spec else None,
        "spec_path": job.spec,
        "connections": list(dict.fromkeys(job.connections + model_key)),
        **job.model_dump(include={"handler", "role", "concurrency", "endpoints", "examples"}),
    }
    env = {} if job.lambda_ else env | job.env
    version = hashlib.sha256(json.dumps(compiled | ({"env": env} if env else {}), sort_keys=True).encode())
    for source in _sources(job, app, place):
        version.update(hashlib.sha256(source).digest())
    shared = {"rate": [each.model_dump() for each in job.rate], "budget": compile_budget(job.budget)}
    return (
        compiled
        | shared
        | {"env": env, "version": version.hexdigest()[:12], "renamed_from": job.renamed_from}
        | {"waits_on": list(dict.fromkeys(job.waits_on))}
    )


def _sources(job: Job, app: App, place: Place) -> list[bytes]:
    if job.handler:
        return [app.check(job.handler, place.at("handler"))]
    tools = enumerate(job.agent.tools if job.agent else [])
    return [app.check(tool, place.at("agent", "tools", n)) for n, tool in tools if tool not in BUILT_IN_TOOLS]


def _agent(agent: Agent, job: Job, place: Place) -> dict[str, Any]:
    connection = agent.connection
    if not connection and not agent.model.startswith("bedrock:"):
        if len(job.connections) == 1:
            connection = job.connections[0]
        else:
            place.error(
                f"{agent.model} needs an API key", "name the secret that holds it in agent.connection"
            )
    seen = set()
    for index, tool in enumerate(agent.tools):
        called = tool.rpartition(":")[2]
        if called in seen:
            place.at("tools", index).error(f"two tools are called {called!r}", "remove or rename one")
        seen.add(called)
    if "propose" in agent.tools and not job.endpoints:
        place.at("tools").warn("propose has no endpoint to propose to", "list one in the job's endpoints")
    return agent.model_dump() | {"connection": connection}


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
