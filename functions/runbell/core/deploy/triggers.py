"""Saving and archiving a trigger, with its route from a source, its schedule's position and its watch."""

from typing import Final, Literal

from runbell.aws.writes import MARKED, Delete, Key, Put, Update, Write, key_of
from runbell.config.compiled import TriggerDefinition
from runbell.core.runs import lines, recalls, schedules, waits
from runbell.core.store import catalog, due, keys, names, sources
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict
from runbell.core.store.records import Trigger

_TIMING: Final = ("cron", "every", "start", "timezone", "at")
_WITH_EVERY_OR_DATA = 6
"""Earlier code would fire `every` once and then disable it, and would give a run no `data`."""
_CHANGED = "the trigger was changed meanwhile: try again"


def order_partition(workspace: str) -> str:
    """An item for each trigger, in the order of creation, with its `name`."""
    return keys.partition(workspace, "triggers")


def job_partition(workspace: str, job: str) -> str:
    """An item for each trigger that has ever named the job."""
    return keys.partition(workspace, "job_triggers", job)


def status(item: Trigger) -> str:
    return "paused" if item["status"] == "active" and "pause" in item else item["status"]


def references(trigger: TriggerDefinition, called: names.Names) -> dict[str, str | None]:
    """The fields that name other things, by the names of today."""
    source, when = trigger["source"], trigger["when"]
    return {
        "job": called.shown("job", trigger["job"]),
        "source": source and called.shown("source", source),
        "when": when and called.shown_origins(when),
    }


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
    if stored and before and (stored["version"], stored["managed_by"]) == (version, managed_by):
        return None
    changes: Trigger = {"definition": catalog.dump(trigger), "version": version, "managed_by": managed_by}
    changes |= {"changed_at": now, "changed_by": by, "edit": engine.stamp()}
    if stored and (left := catalog.definition(stored)["source"]) and left != trigger["source"]:
        changes["former_sources"] = sorted({left, *stored.get("former_sources", ())})
    writes: list[Write] = [catalog.archiving(engine, workspace, trigger)]
    writes.append(Put(Key(job_partition(workspace, trigger["job"]), name), {}))
    if stored is None:
        changes["created_at"] = now
        writes.append(Put(Key(order_partition(workspace), engine.stamp()), {"name": name}))
    if managed_by == "api":  # A deploy changes the routes of all its triggers together.
        if before and before["source"] and before["source"] != trigger["source"]:
            writes.append(Delete(sources.route_key(workspace, before["source"], name)))
        writes += sources.routing(workspace, trigger, catalog.job(engine, workspace, trigger["job"]))
    watch = waits.keeping(engine, workspace, trigger)
    watch.set = {**watch.set, "v": _WITH_EVERY_OR_DATA if trigger["every"] else MARKED}
    changes["v"] = _WITH_EVERY_OR_DATA if trigger["every"] or trigger["data"] is not None else MARKED
    unchanged = {field: (stored or {}).get(field) for field in ("edit", "fired_at")}
    is_retimed = stored and any(catalog.definition(stored)[field] != trigger[field] for field in _TIMING)
    if stored and is_retimed and "last_real" in stored:
        changes["retimed_at"] = now
    if before is None or is_retimed:
        if stored and _has_fired(engine, stored, now):
            return save(engine, workspace, trigger, _again(engine, at, stored), managed_by, by=by)
        unchanged["next_at"] = (stored or {}).get("next_at")
        first = schedules.first(trigger, now)
        # A one-time trigger does not fire again when a rollback restores it.
        spent = first is not None and stored is not None and first == stored.get("fired_at")
        first = None if spent else first
        changes |= Trigger(status="disabled" if spent else "active") | schedules.position(at, first)
        expected = max(first or now, now)
        watch.set = {**watch.set, "expect": first and expected, "read_to": None, "pending": None}
        watch.set = {**watch.set, "due_at": expected + trigger["expect_within"]}
    if stored:  # It may have runs that wait.
        watch.set = {**watch.set, "waited_at": now, "due_at": now}
    recall = recalls.storing(engine, workspace, "trigger", stored and catalog.definition(stored), trigger)
    if not engine.table.attempt(Update(at, changes, expect=unchanged), *writes, watch, *recall):
        return save(engine, workspace, trigger, _again(engine, at, stored), managed_by, by=by)
    recalls.stored(engine, recall)
    if recall:
        lines.reopen(engine, lines.key(workspace, name))
    engine.cache.clear()
    return due.set_timer(engine, at, changes.get("due_at"))


def archive(engine: Engine, stored: Trigger, *, by: str) -> None:
    """No new run is made. Those that it has go on, or wait if it is paused, and are still watched."""
    if stored["status"] == "archived":
        return
    workspace, at, trigger = keys.workspace_of(stored), key_of(stored), catalog.definition(stored)
    _has_fired(engine, stored, engine.now())
    changes = {"status": "archived", "changed_at": engine.now(), "changed_by": by, "edit": engine.stamp()}
    own = Update(at, changes | schedules.position(at, None) | {"v": MARKED}, expect={"edit": stored["edit"]})
    watch = waits.keeping(engine, workspace, trigger, archived=True)
    watch.set = {**watch.set, "expect": None, "waited_at": engine.now(), "v": MARKED}
    if not engine.table.attempt(
        own, watch, *(Delete(each.key) for each in sources.routing(workspace, trigger))
    ):
        raise Conflict(_CHANGED)
    engine.cache.clear()


def _has_fired(engine: Engine, stored: Trigger, now: int) -> bool:
    """Fire an occurrence that is due, which a change to the schedule would otherwise pass over."""
    if is_due := stored.get("next_at", due.NEVER) <= now:
        schedules.on_due(engine, stored)
    return is_due


def _again(engine: Engine, at: Key, stored: Trigger | None) -> Trigger:
    """The trigger as it now is, if all that has happened to it is that it fired."""
    current: Trigger = engine.table.get(at) or Trigger()
    if stored is None or current.get("edit") != stored["edit"]:
        raise Conflict(_CHANGED)
    return current
