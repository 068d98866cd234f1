"""Runs that are ready to go on and cannot: since when, why, and the watch that makes sure someone hears."""

from collections.abc import Iterable
from typing import Any, Final

from runbell.aws.writes import Key, Update
from runbell.config.compiled import TriggerDefinition
from runbell.core.alerting import watches
from runbell.core.runs import gates, pauses
from runbell.core.store import catalog, keys
from runbell.core.store.engine import Engine
from runbell.core.store.keys import GateId
from runbell.core.store.records import Gate, Run

HOLDS: Final = ("paused", "connection", "budget")
"""The reasons that stop all the runs of a trigger alike."""
BLOCKED: Final = ("capacity", "rate", *HOLDS)
"""Those of a run that is ready. The others are waits that the run or its trigger asked for."""


def ready_at(run: Run) -> int:
    return run.get("ready_at") or run["created_at"]


def keeping(engine: Engine, workspace: str, trigger: TriggerDefinition, *, archived: bool = False) -> Update:
    """Start the watch behind a trigger's `expect_within`, or change its rule."""
    starts = {name: None if archived else trigger.get(name) for name in ("source", "cron", "at")}
    rule = starts | {name: trigger.get(name) for name in ("job", "owner", "expect_within", "timezone")}
    return watches.keeping(engine, workspace, "result", trigger["name"], rule)


def watching(engine: Engine, workspace: str, trigger: TriggerDefinition) -> Update:
    """Have that watch look for waiting runs until it finds none. Format 1 dropped an archived trigger's."""
    watch = keeping(engine, workspace, trigger, archived=True)
    changes = {**watch.set, "waited_at": engine.now()}
    rule = {"definition": changes.pop("definition")}
    return Update(watch.key, changes, default={**watch.default, **rule}, add={"seq": 1})


def as_of_now(engine: Engine, runs: Iterable[Run]) -> list[Run]:
    """These runs of one workspace, with the reason for which each waits now.

    A line is held or let go as a whole, and its runs are not written to, so a stored reason can be stale.
    """
    runs = list(runs)
    lined_up = {keys.name_of(run) for run in runs if "ticket" in run}
    if not lined_up:
        return runs
    workspace = keys.workspace_of(runs[0])
    triggers = engine.table.get_many(catalog.key(workspace, "trigger", name) for name in lined_up).values()
    wanted = {
        each["sk"]: (
            gates.key(workspace, GateId("trigger", each["sk"])),
            catalog.workspace_key(workspace),
            catalog.key(workspace, "job", catalog.definition(each)["job"]),
        )
        for each in triggers
    }
    items: dict[Key, Any] = engine.table.get_many(at for each in wanted.values() for at in each)
    lines = {}
    for each in triggers:
        gate, whole, job = (items.get(at, {}) for at in wanted[each["sk"]])
        lines[each["sk"]] = gate, pauses.describe([whole, job, each])
    return [run | _reason(run, *lines[keys.name_of(run)]) if "ticket" in run else run for run in runs]


def _reason(run: Run, gate: Gate, pause: str | None) -> Run:
    if pause:
        return {"reason": "paused", "note": pause}
    held_for = gate.get("held_for", run["reason"]) if "held" in gate else None
    if held_for in ("connection", "budget") and run["ticket"] == keys.name_of(gate):
        return {"reason": held_for, "note": gate.get("note") or run.get("note", "")}
    return {"reason": "capacity", "note": "it is in line"} if run["reason"] in HOLDS else {}
