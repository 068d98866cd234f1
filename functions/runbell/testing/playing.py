"""Plays what an example gives in the harness: for `runbell test` and for `runbell run`."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from runbell.aws.writes import ABSENT, Put, Update, key_of
from runbell.config.compiled import JobDefinition, TriggerDefinition, WorkspaceDefinition
from runbell.config.loader import Config
from runbell.config.problems import suggest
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
from runbell.testing.bench import Bench, Chosen, triggers_of
from runbell.testing.following import Follower, Stop, never
from runbell.testing.seeding import Seeder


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
    loaded: Config,
    job: str,
    given: shapes.Given,
    *,
    workspace: str | None = None,
    real: Mapping[str, str] | None = None,
    echo: bool = False,
    post_mortem: bool = False,
) -> Played:
    """Until it ends or would be retried. Raises `ValueError` for what the app cannot be given."""
    found = jobs(loaded, job)
    chosen = [each for each in found if len(found) == 1 or each[0]["name"] == workspace]
    if not chosen:
        among = ", ".join(each["name"] for each, _ in found)
        raise ValueError(f"The job {job} is in several workspaces: choose one of {among}.")
    with Bench(loaded, chosen, real or {}) as bench, debugging.watched(echo, post_mortem):
        return play_on(bench, *chosen[0], given, lambda run: run["reason"] == "retry")


def jobs(loaded: Config, name: str | None) -> Chosen:
    """Those of this name, or all. Raises `ValueError` if there is no such."""
    every = [(workspace, job) for workspace in loaded.workspaces for job in workspace["jobs"].values()]
    names = [job["name"] for _, job in every]
    if name is not None and name not in names:
        raise ValueError(f"There is no job {name!r}: {suggest(name, names)}")
    return [(workspace, job) for workspace, job in every if name in (None, job["name"])]


def play_on(
    bench: Bench, workspace: WorkspaceDefinition, job: JobDefinition, given: shapes.Given, stop: Stop
) -> Played:
    times = [each.time for each in given.earlier] + [given.now or given.event.time]
    engine = bench.reset(workspace, job, next((parse_time(each) for each in times if each), None))
    if isinstance(given.trigger, shapes.Trigger):
        workspace = bench.add_trigger(given.trigger, given.event.source)
    stage = _Stage(bench, engine, workspace, job)
    stage.seeder.memory(job["name"], given.memory)
    # Its modules are imported anew, so that no global lasts to the next.
    with closing(stage.seeder), modules.importing_from(bench.folder):
        remarks = [*stage.play_earlier(given.earlier)]
        follower = Follower(bench, engine, given.answers)
        run = follower.follow(stage.begin(given), stop)
    redact = Redactor(secrets.read(engine, workspace["name"], job["connections"]))
    seen = Memory(engine, workspace["name"], job["name"]).seen
    memory = {redact(name, short_too=False): redact.shown(json.loads(seen[name])) for name in seen}
    remarks, emitted = remarks + follower.remarks, _emitted(engine, workspace, run)
    return Played(RunInFull.read(engine, run), remarks, follower.unasked, memory, emitted)


class _Stage:
    """Makes the runs of one example."""

    def __init__(
        self, bench: Bench, engine: Engine, workspace: WorkspaceDefinition, job: JobDefinition
    ) -> None:
        self._bench, self._engine, self._workspace, self._job = bench, engine, workspace, job
        self.seeder = Seeder(engine, workspace)

    def play_earlier(self, earlier: list[shapes.Event]) -> Iterator[str]:
        """Yields a remark on each that did not succeed. One that died leaves nothing to go on from."""
        for number, event in enumerate(earlier):
            run = Follower(self._bench, self._engine, {}).follow(self.begin(shapes.Given(event=event)), never)
            ended = f"earlier.{number}: its run is {run['status']}: {run.get('error') or run.get('note')}"
            if run["status"] not in ("succeeded", "escalated", "skipped"):
                raise ValueError(ended)
            if run["status"] != "succeeded":
                yield ended

    def begin(self, given: shapes.Given) -> Run:
        given = _renamed(self._workspace, given)
        engine, seeder, trigger = self._engine, self.seeder, _aim(self._workspace, self._job, given)
        if time := given.now or given.event.time:
            self._bench.now = max(self._bench.now, parse_time(time))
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
    streams = {events.stream(workspace["name"], source) for source in workspace["sources"]}
    streams &= cloud.partitions(engine.table.name)
    own = (e for each in streams for e in engine.table.query(each) if e.get("parent_run") == run["sk"])
    return [views.Event.of(engine, each) for each in sorted(own, key=lambda each: each["sk"])]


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
    triggers, event = triggers_of(workspace, job), given.event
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
