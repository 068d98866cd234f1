"""What every kind of wait has in common: it is looked at, runs out, is woken by a person, or is abandoned."""

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import Key, Update, key_of
from runbell.core.durable import event_waits, maps, questions, waking
from runbell.core.runs import attempts, journal, moves
from runbell.core.store import due, keys, run_items, states
from runbell.core.store.durable_records import Step
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict
from runbell.core.store.hints import DueHint
from runbell.core.store.records import Effect, Run


def look(engine: Engine, step: Step) -> Step:
    """End the wait if it is over, and return it as it then is. The caller sees to its run."""
    if step["status"] != "waiting":
        return step
    if step["kind"] == "wait":
        if (step := event_waits.look(engine, step))["status"] != "waiting":
            event_waits.forget(engine, step)
    elif engine.now() >= step["until"]:
        if step["kind"] == "sleep":
            return waking.end(engine, step, "done")
        if step["kind"] == "ask":
            return questions.close(engine, step, "expired")
        maps.cut_short(engine, step, "expired")
    return step


def cancel(engine: Engine, step: Step) -> Step:
    """Returns the step as it then is, which it may have come to by itself."""
    if step["kind"] == "ask":
        return questions.close(engine, step, "cancelled")
    if step["kind"] == "map":
        maps.cut_short(engine, step, "cancelled")
    step = waking.end(engine, step, "cancelled")
    if step["kind"] == "wait":
        event_waits.forget(engine, step)
    return step


def abandon(engine: Engine, workspace: str, effect: Effect) -> None:
    """The effect of a run's end on what it was still waiting for."""
    run = run_items.find(engine, workspace, effect["run"])
    if run is None or run["status"] not in states.ENDED:
        return
    if "lease_until" in run:
        journal.seal(engine, run)
    waits = (Key(journal.partition(run), position) for position in run.get("open_waits", ()))
    for step in engine.table.get_many(waits).values():
        if step["run"] == run["sk"]:
            waking.wake(engine, cancel(engine, step))  # A settlement may have resumed it meanwhile.


def awaited(engine: Engine, run: Run) -> Step | None:
    return engine.table.get(Key(journal.partition(run), run["waits_for"])) if "waits_for" in run else None


def on_run_due(engine: Engine, run: Run) -> None:
    """A wait ends at its time, even if its run is paused or must queue for a slot."""
    step = awaited(engine, run) if run.get("wake_at", due.NEVER) <= engine.now() else None
    if step and look(engine, step)["status"] == "waiting":  # A map's cases are being cancelled.
        at = key_of(run)
        engine.table.attempt(Update(at, due.recheck(engine, due.WORK, at), expect={"rev": run["rev"]}))
    else:
        attempts.on_due(engine, run)


def wake(engine: Engine, run: Run) -> Run:
    """For a person: end a sleep, a postponement or a retry's wait now."""
    if run["status"] != "waiting" or run["reason"] not in states.WAKES or "wake_at" not in run:
        state = ": ".join(filter(None, (run["status"], run.get("reason"))))
        raise Conflict(
            f"run {run['sk']} is {state}: only a sleep, a postponement or a retry's wait can be woken"
        )
    if step := awaited(engine, run):
        waking.end(engine, step, "done")
    try:
        return moves.move(engine, run, attempts.waking(engine, run))
    except ConditionFailed:
        return run_items.get(engine, keys.workspace_of(run), run["sk"])


def work(engine: Engine, hint: DueHint) -> None:
    item = engine.table.get(Key(*hint["due"]))
    if item and "due_at" in item:
        (maps.on_due if keys.kind_of(item) == "map" else event_waits.on_due)(engine, item)
