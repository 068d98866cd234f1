"""Saving and archiving a trigger, with its route from a source, its schedule's position and its watch."""

from typing import Final, Literal

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import Delete, Key, Put, Update, Write, key_of
from runbell.config.compiled import TriggerDefinition
from runbell.core.alerting import watches
from runbell.core.runs import gates, schedules
from runbell.core.store import catalog, due, keys, sources
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict
from runbell.core.store.keys import GateId
from runbell.core.store.records import Trigger

_TIMING: Final = ("cron", "timezone", "at")


def order_partition(workspace: str) -> str:
    """An item for each trigger, in the order of creation, with its `name`."""
    return keys.partition(workspace, "triggers")


def job_partition(workspace: str, job: str) -> str:
    """An item for each trigger that has ever named the job."""
    return keys.partition(workspace, "job_triggers", job)


def status(item: Trigger) -> str:
    return "paused" if item["status"] == "active" and "pause" in item else item["status"]


def save(
    engine: Engine,
    workspace: str,
    trigger: TriggerDefinition,
    stored: Trigger | None,
    managed_by: Literal["file", "api"],
    *,
    by: str,
) -> None:
    """`trigger` is compiled, and `stored` is its item as last read. A pause is left as it is."""
    name, now = trigger["name"], engine.now()
    at, version = catalog.key(workspace, "trigger", name), catalog.version_of(trigger)
    before = catalog.definition(stored) if stored and stored["status"] != "archived" else None
    if stored and before and stored["version"] == version:
        return
    changes: Trigger = {"definition": catalog.dump(trigger), "version": version, "managed_by": managed_by}
    changes |= {"changed_at": now, "changed_by": by, "edit": engine.stamp()}
    writes: list[Write] = [catalog.archiving(engine, workspace, trigger)]
    writes.append(Put(Key(job_partition(workspace, trigger["job"]), name), {}))
    if stored is None:
        changes["created_at"] = now
        writes.append(Put(Key(order_partition(workspace), engine.stamp()), {"name": name}))
    if before and before["source"] not in (None, trigger["source"]):
        writes.append(Delete(sources.route_key(workspace, before["source"], name)))
    if trigger["source"]:
        route = {"definition": catalog.dump(sources.route_of(trigger))}
        writes.append(Put(sources.route_key(workspace, trigger["source"], name), route))
    watch = watches.keeping(engine, workspace, "result", name, _rule(trigger))
    if before is None or any(before[field] != trigger[field] for field in _TIMING):
        first = schedules.first(trigger, now)
        # A one-time trigger does not fire again when a rollback restores it.
        spent = first is not None and stored is not None and first == stored.get("fired_at")
        first = None if spent else first
        changes |= Trigger(status="disabled" if spent else "active") | schedules.position(at, first)
        expected = max(first or now, now)
        watch.set = {**watch.set, "expect": first and expected, "due_at": expected + trigger["expect_within"]}
    unchanged = {name: (stored or {}).get(name) for name in ("edit", "fired_at")}
    _write(engine, Update(at, changes, expect=unchanged), *writes, watch)
    due.set_timer(engine, at, changes.get("due_at"))


def _rule(trigger: TriggerDefinition) -> dict[str, object]:
    return {field: trigger.get(field) for field in ("job", "source", "owner", "expect_within", *_TIMING)}


def archive(engine: Engine, stored: Trigger, *, by: str) -> None:
    """No new run is made. Those that it has go on to their end, or are cancelled if it is paused."""
    if stored["status"] == "archived":
        return
    workspace, at, source = keys.workspace_of(stored), key_of(stored), catalog.definition(stored)["source"]
    changes = {"status": "archived", "changed_at": engine.now(), "changed_by": by, "edit": engine.stamp()}
    route = [Delete(sources.route_key(workspace, source, at.sk))] if source else []
    watches.drop(engine, workspace, "result", at.sk)
    _write(
        engine, Update(at, changes | schedules.position(at, None), expect={"edit": stored["edit"]}), *route
    )
    gates.reopen(engine, gates.key(workspace, GateId("trigger", at.sk)))


def _write(engine: Engine, own: Update, *others: Write) -> None:
    try:
        engine.table.write(own, *others)
    except ConditionFailed:
        raise Conflict(f"the trigger {own.key.sk!r} was changed meanwhile: try again") from None
    engine.cache.clear()
