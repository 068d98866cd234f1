"""Plays what an example gives in the harness: for `runbell test` and for `runbell run`."""

import copy
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from random import Random
from typing import Any

from runbell.aws.writes import ABSENT, Put, Update, key_of
from runbell.config.compiled import JobDefinition, TriggerDefinition, WorkspaceDefinition
from runbell.config.loader import Config, load
from runbell.config.problems import ConfigError, suggest
from runbell.config.triggers import compile_trigger
from runbell.core.delivery import endpoints
from runbell.core.deploy import apply
from runbell.core.intake import emits, events
from runbell.core.operate import views
from runbell.core.operate.views import RunInFull
from runbell.core.runs import facts, loops
from runbell.core.runs.memory import Memory
from runbell.core.store import keys, run_items, secrets, sources
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Refused
from runbell.core.store.records import Run
from runbell.jobs import debugging
from runbell.parsing.times import parse_time
from runbell.runtime.redactor import Redactor
from runbell.testing import cloud, modules, shapes
from runbell.testing.following import Follower, Stop, never
from runbell.testing.harness import Harness
from runbell.testing.seeding import Seeder

_KEYS = {
    "json": (),
    "claude": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
    "codex": ("CODEX_API_KEY", "OPENAI_API_KEY"),
}
"""The variables in which a command's tool looks for its model's key."""
Chosen = Sequence[tuple[WorkspaceDefinition, JobDefinition]]


@dataclass(frozen=True)
class Played:
    run: RunInFull
    remarks: list[str]
    """What happened on the way that may explain an unexpected end."""
    unasked: list[str]
    """The `answers` that the run had no use for."""
    memory: dict[str, Any]
    emits: list[views.Event]


def play(
    config_path: str | PathLike[str],
    job: str,
    given: shapes.Given,
    *,
    workspace: str | None = None,
    secrets: Mapping[str, str] | None = None,
    retries: bool = True,
    echo: bool = False,
    post_mortem: bool = False,
) -> Played:
    """Raises `ConfigError` for a bad runbell.yaml, and `ValueError` for what the app cannot be given."""
    loaded = load(Path(config_path))
    found = jobs(loaded, job)
    chosen = [each for each in found if len(found) == 1 or each[0]["name"] == workspace]
    if not chosen:
        among = ", ".join(each["name"] for each, _ in found)
        raise ValueError(f"The job {job} is in several workspaces: choose one of {among}.")
    with bench(config_path, loaded, chosen, secrets) as made, debugging.watched(echo, post_mortem):
        return made.play(*chosen[0], given, never if retries else lambda run: run["reason"] == "retry")


def jobs(loaded: Config, name: str | None) -> Chosen:
    """Those of this name, or all. Raises `ValueError` if there is no such."""
    every = [(workspace, job) for workspace in loaded.workspaces for job in workspace["jobs"].values()]
    names = [job["name"] for _, job in every]
    if name is not None and name not in names:
        raise ValueError(f"There is no job {name!r}: {suggest(name, names)}")
    return [(workspace, job) for workspace, job in every if name in (None, job["name"])]


@contextmanager
def bench(
    config_path: str | PathLike[str], loaded: Config, chosen: Chosen, real: Mapping[str, str] | None = None
) -> Iterator["Bench"]:
    with Harness(config_path) as harness:  # Which puts the environment back.
        os.environ.pop("RUNBELL_TOKEN", None)  # With it, a job could write to the stack that is aimed at.
        yield Bench(harness, loaded, chosen, real or {})


class Bench:
    """One harness for many examples. Before each, its table and its clock are put back."""

    def __init__(self, harness: Harness, loaded: Config, chosen: Chosen, real: Mapping[str, str]) -> None:
        self._harness, self._loaded, self._start, self._real = harness, loaded, harness.now, real
        for workspace in loaded.workspaces:
            for trigger in workspace["triggers"].values():
                trigger.update({"cooldown": None, "rate": []})
        for workspace, job in chosen:
            for each in _with_consumers(workspace, job):
                self._provide(workspace, each)
        apply.definitions(harness.engine, loaded.workspaces)
        self._table = cloud.backing(harness.engine.table.name)
        self._items = copy.deepcopy(self._table.items)

    def _provide(self, workspace: WorkspaceDefinition, job: JobDefinition) -> None:
        """Stand-ins for the job's connections and endpoints, and for a trigger if it has none."""
        engine, name = self._harness.engine, workspace["name"]
        for secret in job["connections"]:
            value = self._real.get(secret) or model_key(job, secret) or f"dummy-value-of-{secret}"
            self._harness.set_secret(secret, value, name)
        local = replace(engine, settings={**engine.settings, "RUNBELL_LOCAL": "1"})
        for endpoint in job["endpoints"]:
            if endpoints.id_of(engine, name, endpoint) is None:  # Nothing is ever delivered to it.
                endpoints.create(local, name, endpoint, "http://127.0.0.1/unused", None, by="examples")
        if not _triggers(workspace, job):
            spare = f"example-{keys.digest(job['name'], 8)}"
            written = {"job": job["name"], "cron": "@yearly"}
            workspace["triggers"][spare] = compile_trigger(spare, written, dict(workspace))

    def play(
        self, workspace: WorkspaceDefinition, job: JobDefinition, given: shapes.Given, stop: Stop
    ) -> Played:
        self._table.items = copy.deepcopy(self._items)
        times = [each.time for each in given.earlier] + [given.now or given.event.time]
        self._harness.now = next((parse_time(each) for each in times if each), self._start)
        engine = replace(self._harness.engine, cache={}, random=Random(0))
        if isinstance(given.trigger, shapes.Trigger):
            workspace = self._with_trigger(engine, workspace, job, given.trigger, given.event.source)
        stage = _Stage(self._harness, engine, workspace, job)
        stage.seeder.memory(job["name"], given.memory)
        # Its modules are imported anew, so that no global lasts to the next.
        with closing(stage.seeder), modules.importing_from(self._loaded.folder):
            remarks = [*stage.play_earlier(given.earlier)]
            follower = Follower(self._harness, engine, given.answers)
            run = follower.follow(stage.begin(given), stop)
        redact = Redactor(secrets.read(engine, workspace["name"], job["connections"]))
        seen = Memory(engine, workspace["name"], job["name"]).seen
        memory = {redact(name, short_too=False): redact.shown(json.loads(seen[name])) for name in seen}
        remarks, emitted = remarks + follower.remarks, _emitted(engine, workspace, run)
        return Played(RunInFull.read(engine, run), remarks, follower.unasked, memory, emitted)

    def _with_trigger(
        self,
        engine: Engine,
        workspace: WorkspaceDefinition,
        job: JobDefinition,
        trigger: shapes.Trigger,
        source: str | None,
    ) -> WorkspaceDefinition:
        """If the file has one of that name by now, that is the one to use."""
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
        wider = workspace.copy()
        wider["triggers"] = workspace["triggers"] | {trigger.name: made}
        apply.definitions(engine, [wider if each is workspace else each for each in self._loaded.workspaces])
        return wider


class _Stage:
    """Makes the runs of one example."""

    def __init__(
        self, harness: Harness, engine: Engine, workspace: WorkspaceDefinition, job: JobDefinition
    ) -> None:
        self._harness, self._engine, self._workspace, self._job = harness, engine, workspace, job
        self.seeder = Seeder(engine, workspace)

    def play_earlier(self, earlier: list[shapes.Event]) -> Iterator[str]:
        """Yields a remark on each that did not succeed. One that died leaves nothing to go on from."""
        for number, event in enumerate(earlier):
            run = Follower(self._harness, self._engine, {}).follow(
                self.begin(shapes.Given(event=event)), never
            )
            ended = f"earlier.{number}: its run is {run['status']}: {run.get('error') or run.get('note')}"
            if run["status"] not in ("succeeded", "escalated", "skipped"):
                raise ValueError(ended)
            if run["status"] != "succeeded":
                yield ended

    def begin(self, given: shapes.Given) -> Run:
        given = _renamed(self._workspace, given)
        engine, seeder, trigger = self._engine, self.seeder, _aim(self._workspace, self._job, given)
        if time := given.now or given.event.time:
            self._harness.now = max(self._harness.now, parse_time(time))
        is_manual = given.event.source == trigger["name"]
        source = trigger["name"] if is_manual else trigger["source"] or trigger["name"]
        stream = keys.stream(source, direct=source != trigger["source"])
        type = "event" if source == trigger["source"] else "manual" if trigger["source"] else "schedule"
        own, *others = (
            seeder.event(stream, seeder.draft(each, source, type)) for each in (given.event, *given.burst)
        )
        fields: Run = {"absorbed": {each["sk"] for each in others} or ABSENT}
        run = run_items.new(engine, own, trigger, given.run_id or own["sk"], fields)
        if given.steps:
            run |= run_items.durable(run) | {"journal": run["sk"]}
        for each in (own, *others):
            engine.table.write(Put(key_of(each), each))
        engine.table.write(Put(key_of(run), run))
        if given.run_id or ((trigger["debounce"] or given.event.depth) and not self._is_own(run)):
            engine.table.write(Update(key_of(run), {"screened": True}))  # So neither of those stops it.
        seeder.steps(run, given.steps)
        seeder.actions(run, given)
        if given.last_success_at:
            seeder.last_success(trigger["name"], given.last_success_at)
        for later in given.events:  # A wait takes an event that came before it began.
            self._send(later)
        return run

    def _is_own(self, run: Run) -> bool:
        """Whether its event's origin is in the source's `self`."""
        read = facts.read(self._engine, key_of(run))
        return bool(read and (skip := loops.check(read)) and skip.reason == "self_origin")

    def _send(self, event: shapes.Later) -> None:
        try:
            source = sources.named(self._engine, self._workspace["name"], event.source)
            emits.accept(self._engine, source, [self.seeder.draft(event, event.source)], source.retention)
        except Refused as refusal:
            raise ValueError(f"events: {refusal}") from None


def _emitted(engine: Engine, workspace: WorkspaceDefinition, run: Run) -> list[views.Event]:
    streams = (events.stream(workspace["name"], source) for source in workspace["sources"])
    own = (e for each in streams for e in engine.table.query(each) if e.get("parent_run") == run["sk"])
    return [views.Event.of(engine, each) for each in sorted(own, key=lambda each: each["sk"])]


def _with_consumers(workspace: WorkspaceDefinition, job: JobDefinition) -> list[JobDefinition]:
    """The job, and those that may be given the cases of its maps."""
    queues = {name for name, source in workspace["sources"].items() if source["kind"] == "queue"}
    consumers = {each["job"] for each in workspace["triggers"].values() if each["source"] in queues}
    return [job, *(each for name, each in workspace["jobs"].items() if name in consumers)]


def model_key(job: JobDefinition, secret: str) -> str | None:
    """A model cannot be called without its real key. No other secret is real unless it is given."""
    own = {name for variable, name in job["secret_env"].items() if variable in _KEYS[job["protocol"]]}
    if secret in own or (job["agent"] and job["agent"]["connection"] == secret):
        return os.environ.get(secrets.variable(secret))
    return None


def _triggers(workspace: WorkspaceDefinition, job: JobDefinition) -> dict[str, TriggerDefinition]:
    return {name: each for name, each in workspace["triggers"].items() if each["job"] == job["name"]}


def _renamed(workspace: WorkspaceDefinition, given: shapes.Given) -> shapes.Given:
    """A stack, or an example that was saved from it, may still use the names from before a rename."""
    triggers, named = (
        {each["renamed_from"]: name for name, each in part.items() if each["renamed_from"]}
        for part in (workspace["triggers"], workspace["sources"])
    )
    if given.event.source not in workspace["sources"]:
        named = triggers | named  # A schedule's event has its trigger as its source.
    own, *others = (
        each.model_copy(update={"source": named[each.source]}) if each.source in named else each
        for each in (given.event, *given.burst)
    )
    trigger = triggers.get(given.trigger, given.trigger) if isinstance(given.trigger, str) else given.trigger
    return given.model_copy(update={"event": own, "burst": others, "trigger": trigger})


def _aim(workspace: WorkspaceDefinition, job: JobDefinition, given: shapes.Given) -> TriggerDefinition:
    """The trigger that the example names, else the job's first that wants the event, else its first."""
    triggers, event = _triggers(workspace, job), given.event
    named = given.trigger.name if isinstance(given.trigger, shapes.Trigger) else given.trigger
    if named is not None and named not in triggers:
        raise ValueError(f"the job has no trigger {named!r}: {suggest(named, triggers)}")
    there = [each for each in triggers.values() if event.source in (None, each["source"])]
    there = there or [each for name, each in triggers.items() if event.source == name]
    if not there:
        raise ValueError(f"no trigger of the job has the source {event.source!r}")
    if named is not None:
        return triggers[named]
    seen = event.model_dump() | {"type": event.type or "event", "data": event.draft("event").data}

    def wants(trigger: TriggerDefinition) -> bool:
        if not trigger["source"] or event.type == "schedule":
            return not trigger["source"] and event.type == "schedule"
        return events.match(sources.route_of(trigger), seen | {"source": trigger["source"]}) == {}

    return next(filter(wants, there), there[0])
