"""Runs that are ready to go on and cannot: since when, why, and the watch that makes sure someone hears."""

from collections.abc import Iterable
from typing import Any

from runbell.aws.writes import Key, Update, Write
from runbell.config.compiled import TriggerDefinition
from runbell.core.alerting import watches
from runbell.core.runs import lines, pauses
from runbell.core.store import catalog, keys, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.records import Line, Run, Trigger

_STARTS = ("source", "cron", "every", "start", "at")


def ready_at(run: Run) -> int:
    return run.get("ready_at") or run["created_at"]


def keeping(engine: Engine, workspace: str, trigger: TriggerDefinition, *, archived: bool = False) -> Update:
    """Start the watch behind a trigger's `expect_within`, or change its rule."""
    starts = {name: None if archived else trigger.get(name) for name in _STARTS}
    rule = starts | {name: trigger.get(name) for name in ("job", "owner", "expect_within", "timezone")}
    return watches.keeping(engine, workspace, "result", trigger["name"], rule)


def watching(engine: Engine, workspace: str, trigger: TriggerDefinition) -> Update:
    """Have that watch look for waiting runs until it finds none. Format 1 dropped an archived trigger's."""
    watch = keeping(engine, workspace, trigger, archived=True)
    changes = {**watch.set, "waited_at": engine.now()}
    rule = {"definition": changes.pop("definition")}
    return Update(watch.key, changes, default={**watch.default, **rule}, add={"seq": 1})


def watching_any(engine: Engine, trigger: Trigger) -> list[Write]:
    """A trigger that listens to a source is looked at routinely. Any other is told that a run waits."""
    own = catalog.definition(trigger)
    is_routine = own["source"] and trigger["status"] != "archived"
    return [] if is_routine else [watching(engine, keys.workspace_of(trigger), own)]


def as_of_now(engine: Engine, runs: Iterable[Run]) -> list[Run]:
    """These runs of one workspace, with the reason for which each waits now.

    A line stops and moves as a whole, and its runs are not written to, so a stored reason can be stale.
    """
    runs = list(runs)
    lined_up = {keys.name_of(run) for run in runs if run_items.is_parked(run)}
    if not lined_up:
        return runs
    workspace = keys.workspace_of(runs[0])
    triggers = engine.table.get_many(catalog.key(workspace, "trigger", name) for name in lined_up).values()
    wanted = {
        each["sk"]: (
            lines.key(workspace, each["sk"]),
            catalog.workspace_key(workspace),
            catalog.key(workspace, "job", catalog.definition(each)["job"]),
        )
        for each in triggers
    }
    items: dict[Key, Any] = engine.table.get_many(at for each in wanted.values() for at in each)
    causes = {}
    for each in triggers:
        line, whole, job = (items.get(at, {}) for at in wanted[each["sk"]])
        causes[each["sk"]] = line, pauses.describe([whole, job, each])
    return [
        run | _reason(run, *causes[keys.name_of(run)]) if run_items.is_parked(run) else run for run in runs
    ]


def _reason(run: Run, line: Line, pause: str | None) -> Run:
    if pause:
        return {"reason": "paused", "note": pause}
    if "in_line" not in run and run["reason"] != "paused":
        return {}
    stop = lines.stop_of(line)
    if stop and stop.reason != "paused" and not (stop.reason == "rate" and "started_at" in run):
        return {"reason": stop.reason, "note": stop.note}
    return {"reason": "runner" if "pool" in line else "capacity", "note": "it is in line"}
