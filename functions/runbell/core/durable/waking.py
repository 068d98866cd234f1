"""Ends a wait, whoever finds that it is over, and has its run go on."""

from typing import Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, Key, Update, key_of
from runbell.core.runs import attempts
from runbell.core.store import blobs, due, keys, run_items
from runbell.core.store.durable_records import Step, StepStatus
from runbell.core.store.engine import Engine
from runbell.parsing import bodies


def result(engine: Engine, at: Key, value: Any) -> Step:
    if value is None:
        return {}
    raw = bodies.encode(value)
    return {"result": blobs.pack(engine, at, raw), "size": len(raw)}


def ending(engine: Engine, step: Step, status: StepStatus, changes: Step | None = None) -> Update:
    """Only the first applies, so every attempt finds the same end."""
    ended: Step = {"status": status, "ended_at": engine.now(), "given": ABSENT}
    return Update(key_of(step), ended | due.CLEAR | (changes or {}), expect={"status": "waiting"})


def end(engine: Engine, step: Step, status: StepStatus, changes: Step | None = None) -> Step:
    """Returns the step as it then is. The caller must see to it that `wake` follows."""
    try:
        ended: Step = engine.table.write(ending(engine, step, status, changes))
    except ConditionFailed as failure:
        ended = failure.old or step | {"status": "cancelled"}
    return ended


def wake(engine: Engine, step: Step) -> None:
    """A run that is not waiting for the step will see for itself that it has ended."""
    run = run_items.find(engine, keys.workspace_of(step), step["run"])
    if run and run.get("waits_for") == step["sk"] and "wake_at" in run:
        attempts.wake(engine, run)
