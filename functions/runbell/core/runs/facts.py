"""Everything that admission and an attempt need to know about a run, from consistent reads."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, cast

from runbell.aws.table import is_newer
from runbell.aws.writes import ABSENT, Item, Key, key_of
from runbell.config.compiled import WORKER_MARGIN, JobDefinition, Keyed, TriggerDefinition
from runbell.core.intake import events
from runbell.core.runs import lines
from runbell.core.runs.budgets import Scope
from runbell.core.store import blobs, catalog, keys, names, places, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.names import Names
from runbell.core.store.records import Event, Job, Line, Run, Trigger, Workspace
from runbell.parsing import bodies, exprs


@dataclass
class Facts:
    engine: Engine
    run: Run
    items: dict[Key, Any]
    now: int

    @cached_property
    def workspace(self) -> str:
        return keys.workspace_of(self.run)

    @cached_property
    def workspace_item(self) -> Workspace:
        return cast(Workspace, self.items[catalog.workspace_key(self.workspace)])

    @cached_property
    def names(self) -> Names:
        return names.prime(self.engine, self.workspace_item)

    def shown(self, kind: Literal["job", "trigger"]) -> str:
        return self.names.shown(kind, (self.job if kind == "job" else self.trigger)["name"])

    @cached_property
    def trigger_item(self) -> Trigger:
        return cast(Trigger, self.items[catalog.key(self.workspace, "trigger", keys.name_of(self.run))])

    @cached_property
    def job_item(self) -> Job:
        return cast(Job, self.items[catalog.key(self.workspace, "job", self.trigger["job"])])

    @cached_property
    def trigger(self) -> TriggerDefinition:
        return catalog.definition(self.trigger_item)

    @cached_property
    def job(self) -> JobDefinition:
        return catalog.definition(self.job_item)

    @cached_property
    def scopes(self) -> list[Scope]:
        # A job's spending is counted only while it has a budget, as each scope costs a write.
        shared = [self.scope("job")] if self.job["budget"] else []
        return [self.scope("trigger"), *shared, self.scope("workspace")]

    def scope(self, kind: keys.Definition) -> Scope:
        if kind == "job" or kind == "trigger":
            return Scope(self.workspace, kind, self.job if kind == "job" else self.trigger, self.shown(kind))
        return Scope(self.workspace, kind, catalog.definition(self.workspace_item), self.workspace)

    @property
    def timeout(self) -> int:
        """A run may outlive its job's `runner`, under an archived trigger whose timeout no worker has."""
        longest = self.engine.worker_timeout - WORKER_MARGIN
        return self.trigger["timeout"] if self.job["runner"] else min(self.trigger["timeout"], longest)

    @cached_property
    def line_key(self) -> Key:
        return lines.key(self.workspace, keys.name_of(self.run))

    @property
    def line(self) -> Line:
        """Empty if the trigger has none. It is read now, unless it was with the rest."""
        if self.line_key not in self.items:
            self.items[self.line_key] = lines.read(self.engine, self.line_key)
        return cast(Line, self.items[self.line_key])

    @cached_property
    def event(self) -> Event:
        """Empty if it has expired."""
        return cast(Event, self.items.get(events.key(self.workspace, self.run["event"]), {}))

    @cached_property
    def body(self) -> bytes:
        return blobs.unpack(self.engine, self.event["body"])

    @cached_property
    def data(self) -> Any:
        return bodies.parse(self.body, self.event["format"])

    @property
    def started(self) -> bool:
        return "started_at" in self.run

    def key(self, setting: str, rule: Keyed) -> Any:
        """The value of a rule's `key` for this event. Raises `ExprError` if it fails or is null."""
        document = events.envelope(self.event) | {"data": self.data} if rule["key"] else {}
        try:
            return places.value(rule["key"], document)
        except exprs.ExprError as error:
            raise exprs.ExprError(f"{setting}.key: {error}") from None

    def claim_key(self, setting: Literal["cooldown", "debounce"], rule: Keyed) -> Key:
        """Where the `cooldown` or the `debounce` notes which run has this event's key."""
        value = keys.digest(self.key(setting, rule))
        return Key(keys.partition(self.workspace, setting, self.trigger["name"], value), setting)

    def holder(self, at: Key) -> tuple[Item, Run]:
        """Such a claim and the run that holds it. Either may be empty."""
        claim = self.engine.table.get(at) or {}
        run = run_items.find(self.engine, self.workspace, claim["run"]) if claim else None
        return claim, run or {}


def first_keys(engine: Engine, run: Key) -> list[Key]:
    """What can be read along with the run, before it is known what it names.

    It most likely has the job and the source of its trigger's last run. If so, `gather` need read no more.
    """
    workspace, trigger = keys.workspace_of(run._asdict()), keys.trigger_of(run.sk)
    first = [run, catalog.workspace_key(workspace), catalog.key(workspace, "trigger", trigger)]
    if last := engine.cache.get(("last run", run.pk)):
        job, stream = last[1]
        first += [job, events.key(workspace, keys.reference(run.sk, stream))]
    return first


def gather(engine: Engine, run: Run, items: dict[Key, Any]) -> Facts:
    """`items` holds those at `first_keys`."""
    facts = Facts(engine, run, items, engine.now())
    wanted = [
        catalog.key(facts.workspace, "job", facts.trigger["job"]),
        events.key(facts.workspace, run["event"]),
    ]
    engine.cache["last run", run["pk"]] = (facts.now, (wanted[0], keys.stream_of(run["event"])))
    meters = _meters(facts) if wanted[0] in items else []
    items |= engine.table.get_many(key for key in [*wanted, *meters] if key not in items)
    items |= engine.table.get_many(key for key in _meters(facts) if key not in meters)
    run_items.note_pool(engine, run | {"pool": facts.job["runner"] or ABSENT})
    return facts


def as_claimed(engine: Engine, run: Run) -> Facts:
    """For a runner's attempt, which goes by the job and the trigger that it began under.

    As it may last a day, it has today's budgets, and loses a connection that its job has lost.
    """
    workspace, versions = keys.workspace_of(run), run["versions"].split()
    job, trigger = (catalog.version(engine, workspace, each) for each in versions)
    own = [catalog.workspace_key(workspace), catalog.key(workspace, "job", job["name"])]
    own.append(catalog.key(workspace, "trigger", trigger["name"]))
    items = engine.table.get_many([*own, events.key(workspace, run["event"])])
    facts = Facts(engine, run, items, engine.now())
    job_now, trigger_now = catalog.definition(items[own[1]]), catalog.definition(facts.trigger_item)
    allowed = () if "archived" in items[own[1]] else job_now["connections"]
    connections = [each for each in job["connections"] if each in allowed]
    facts.job = job | {"budget": job_now["budget"], "connections": connections}
    facts.trigger = trigger | {"budget": trigger_now["budget"]}
    facts.job_item |= {"version": versions[0]}
    return facts


def of(engine: Engine, run: Run) -> Facts:
    return gather(engine, run, engine.table.get_many(first_keys(engine, key_of(run))))


def _meters(facts: Facts) -> list[Key]:
    return [key for scope in facts.scopes if scope.caps() for key in scope.keys(facts.now)]


def is_admissible(run: Run) -> bool:
    return not is_newer(run) and (run.get("status") == "queued" or run_items.is_parked(run))


def read(engine: Engine, at: Key, *, with_line: bool = False) -> Facts | None:
    """None if there is no such run, or it is not waiting to be admitted."""
    line = lines.key(keys.workspace_of(at._asdict()), keys.trigger_of(at.sk))
    items = engine.table.get_many([*first_keys(engine, at), *[line] * with_line])
    run: Run = items.get(at, {})
    if not is_admissible(run):
        return None
    return gather(engine, run, {line: {}} | items if with_line else items)
