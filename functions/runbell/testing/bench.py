"""One harness for many examples, with no more of the app deployed than they can reach."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from random import Random
from typing import Any, Self

from runbell.config.compiled import JobDefinition, TriggerDefinition, WorkspaceDefinition
from runbell.config.loader import Config
from runbell.config.problems import ConfigError
from runbell.config.triggers import compile_trigger
from runbell.core.delivery import endpoints
from runbell.core.deploy import apply
from runbell.core.store import keys, names, secrets
from runbell.core.store.engine import Engine
from runbell.testing import cloud, shapes
from runbell.testing.harness import Harness

_KEYS = {
    "json": (),
    "claude": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
    "codex": ("CODEX_API_KEY", "OPENAI_API_KEY"),
}
"""The variables in which a command's tool looks for its model's key."""
Chosen = Sequence[tuple[WorkspaceDefinition, JobDefinition]]


class Bench(Harness):
    """It starts with the chosen jobs, their triggers and every source, as a job may emit to any.

    It changes the chosen workspaces: cooldowns and rates are off, and a job with no trigger is given one.
    """

    _workspace: WorkspaceDefinition
    """The whole of the one that the current example is in."""

    def __init__(self, loaded: Config, chosen: Chosen, real: Mapping[str, str]) -> None:
        super().__init__(loaded.folder)
        self.folder, self._start, self._real = loaded.folder, self.now, real
        self._first: dict[str, WorkspaceDefinition] = {}
        for workspace, job in chosen:
            if not triggers_of(workspace, job):
                spare = f"example-{keys.digest(job['name'], 8)}"
                written = {"job": job["name"], "cron": "@yearly"}
                workspace["triggers"][spare] = compile_trigger(spare, written, dict(workspace))
            if (name := workspace["name"]) not in self._first:
                for trigger in workspace["triggers"].values():
                    trigger.update({"cooldown": None, "rate": []})
                self._first[name] = _widened(apply.emptied(workspace), workspace, _needed_early(workspace))
            self._first[name] = _widened(self._first[name], workspace, [job])
        self._loaded = replace(loaded, workspaces=list(self._first.values()))

    def _load(self) -> Config:
        return self._loaded

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            super().__enter__()
            stack.push(self)  # Which puts the environment back.
            os.environ.pop("RUNBELL_TOKEN", None)  # With it, a job could write to the stack that is aimed at.
            for name, workspace in self._first.items():
                for job in workspace["jobs"].values():
                    self._add_endpoints(name, job)
            self._put_back = cloud.snapshot(self.engine.table.name)
            stack.pop_all()
        return self

    def reset(self, workspace: WorkspaceDefinition, job: JobDefinition, now: int | None) -> Engine:
        """Put the table and the clock back for an example of this job. Returns the engine to play it on."""
        self._put_back()
        self.now = self._start if now is None else now
        self.engine.cache.clear()
        self._workspace, self._deployed, self._jobs = workspace, self._first.copy(), [job]
        self._playing = replace(self.engine, cache={}, random=Random(0))
        self._set_secrets(job)
        return self._playing

    def add_trigger(self, trigger: shapes.Trigger, source: str | None) -> WorkspaceDefinition:
        """Returns the workspace with it. If the file has one of that name by now, that is the one to use."""
        workspace, job = self._workspace, self._jobs[0]
        if trigger.name in workspace["triggers"]:
            return workspace
        written: dict[str, Any] = (
            {"source": source} if source in workspace["sources"] else {"cron": "@yearly"}
        )
        written |= {"job": job["name"], **trigger.model_dump(exclude={"name"}, exclude_none=True)}
        try:
            made = compile_trigger(trigger.name, written, {**workspace, "triggers": {}})
        except ConfigError as error:
            raise ValueError(f"trigger: {error}") from None
        self._workspace = workspace.copy()
        self._workspace["triggers"] = workspace["triggers"] | {trigger.name: made}
        self._deploy(job)
        return self._workspace

    def add_consumer(self, queue: str) -> None:
        """Of the queue with this identity, before a map hands it cases."""
        workspace = self._workspace
        source = names.of(self._playing, workspace["name"]).shown("source", queue)
        for trigger in workspace["triggers"].values():
            if trigger["source"] == source and (job := workspace["jobs"][trigger["job"]]) not in self._jobs:
                self._jobs.append(job)
                self._set_secrets(job)
                self._add_endpoints(workspace["name"], job)
                self._deploy(job)

    def _deploy(self, job: JobDefinition) -> None:
        name = self._workspace["name"]
        self._deployed[name] = _widened(self._deployed[name], self._workspace, [job])
        apply.definitions(self.engine, list(self._deployed.values()))
        self._playing.cache.clear()

    def _set_secrets(self, job: JobDefinition) -> None:
        """Stand-ins for its connections. A model's key stays real, whoever else shares it."""
        name = self._workspace["name"]
        for secret in job["connections"]:
            real = (self._real.get(secret), *(model_key(each, secret) for each in self._jobs))
            self.set_secret(secret, next(filter(None, real), f"dummy-value-of-{secret}"), name)

    def _add_endpoints(self, name: str, job: JobDefinition) -> None:
        local = replace(self.engine, settings={**self.engine.settings, "RUNBELL_LOCAL": "1"})
        for endpoint in job["endpoints"]:
            if endpoints.id_of(self.engine, name, endpoint) is None:  # Nothing is ever delivered to it.
                endpoints.create(local, name, endpoint, "http://127.0.0.1/unused", None, by="examples")


def _needed_early(workspace: WorkspaceDefinition) -> list[JobDefinition]:
    """A pool's runner has its token from the start, and a map refuses a debounced consumer as it begins."""
    queues = {name for name, source in workspace["sources"].items() if source["kind"] == "queue"}
    triggers = workspace["triggers"].values()
    debounced = {each["job"] for each in triggers if each["debounce"] and each["source"] in queues}
    return [job for name, job in workspace["jobs"].items() if job["runner"] or name in debounced]


def _widened(
    part: WorkspaceDefinition, whole: WorkspaceDefinition, jobs: list[JobDefinition]
) -> WorkspaceDefinition:
    """A part of a workspace, with these of its jobs besides."""
    kept = part["jobs"] | {job["name"]: job for job in jobs}
    triggers = {name: each for name, each in whole["triggers"].items() if each["job"] in kept}
    return whole | {"jobs": kept, "triggers": triggers, "monitors": {}}


def model_key(job: JobDefinition, secret: str) -> str | None:
    """A model cannot be called without its real key. No other secret is real unless it is given."""
    own = {name for variable, name in job["secret_env"].items() if variable in _KEYS[job["protocol"]]}
    if secret in own or (job["agent"] and job["agent"]["connection"] == secret):
        return os.environ.get(secrets.variable(secret))
    return None


def triggers_of(workspace: WorkspaceDefinition, job: JobDefinition) -> dict[str, TriggerDefinition]:
    return {name: each for name, each in workspace["triggers"].items() if each["job"] == job["name"]}
