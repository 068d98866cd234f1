"""Puts a run in its trigger's line, and what the tick does for that line each minute."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from runbell.aws.table import ConditionFailed, pause
from runbell.aws.writes import ABSENT, Delete, Update, key_of
from runbell.core.runs import lines, moves, slots, waits
from runbell.core.runs.lines import Stop
from runbell.core.runs.moves import Move
from runbell.core.store import catalog, due, keys, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.hints import Baton
from runbell.core.store.keys import GateId
from runbell.core.store.records import Line, Run, Trigger
from runbell.parsing.times import SECOND

_BATCH = 1000


def join(
    engine: Engine, run: Run, line: Line, stop: Stop | None, move: Move | None, make: Callable[[Move], object]
) -> bool:
    """`make` carries out the run's own `move`, if it needs one. Returns whether the line's item was written.

    Raises `ConditionFailed` if the run or that item is no longer as it was read.
    """
    update, standing = lines.joining(engine, run, line, stop), lines.standing(run, line)
    together = update if move and standing != "fresh" else None
    if update and not together:
        engine.table.write(update)  # First, as the run's own due time is about to go.
        lines.joined(engine, update)
    if move:
        make(replace(move, in_line=standing, writes=[*move.writes, *filter(None, [together])]))
        lines.joined(engine, together)
    return update is not None


def send_back(engine: Engine, run: Run, places: Collection[GateId] | None = None) -> None:
    """Put a run in line without trying it, unless it moves meanwhile. A worker will say why it waits."""
    workspace, name = keys.workspace_of(run), keys.name_of(run)
    at = lines.key(workspace, name)
    run_items.note_pool(engine, run)
    for tries in range(10):
        trigger: Trigger = engine.cached(
            ("parking", at), SECOND, partial(catalog.get, engine, workspace, "trigger", name)
        )
        line = engine.cached(("line", at), SECOND, partial(lines.read, engine, at))
        move = Move("waiting", run.get("reason", "capacity"), {}, slots.keys_held(run), places=places)
        move.writes = waits.watching_any(engine, trigger)
        try:
            if join(engine, run, line, None, move, partial(moves.move, engine, run)):
                engine.cache.pop(("line", at), None)
                if not lines.is_open(line):
                    lines.call(engine, at, Baton(at=engine.now()))
            return
        except ConditionFailed as failure:
            if key_of(run) in failure.failed:
                return
            engine.cache.pop(("line", at), None)
            pause(tries)
    raise TimeoutError(f"could not put run {run['sk']} in line")


def on_due(engine: Engine, line: Line) -> None:
    """Find what `front` has passed, make good a lost hint, and have a stopped line tried again."""
    at, now = key_of(line), engine.now()
    run_items.note_pool(engine, line)
    runs = lines.scan(engine, line, line["checked"], 20) if "checked" in line else ()
    first = next(filter(lines.is_fresh, runs), Run())
    if not first and not lines.is_open(line):
        engine.table.attempt(Delete(at, expect={"seq": line["seq"]}))
        return
    changes: Line = {"checked": min(filter(None, (first.get("sk"), line.get("front"))), default=ABSENT)}
    if "in_line" in first and first["sk"] < line.get("front", "~"):
        changes |= {"front": first["sk"], "seq": engine.stamp()}
    changes["pinned_to"], pin_at = _pin(engine, line, first) if first else (ABSENT, due.NEVER)
    is_open, unanswered = lines.is_open(line | changes), line.get("unanswered", 0)
    changes["unanswered"] = unanswered + 1 if is_open else ABSENT
    quiet_until = min(pin_at, line.get("until", due.NEVER)) if is_open else ABSENT
    changes |= due.at(due.WORK, at, now + due.RECHECK, quiet_until)
    written = engine.table.attempt(Update(at, changes, expect={"seq": line["seq"]}))
    # Ever less often, so that batons do not pile up while the workers are down.
    if (unanswered in (0, 1, 2, 4, 8) or unanswered % 15 == 0) and (is_open or not written):
        for head in lines.first(engine, at, 1)[1]:
            lines.call(engine, at, Baton(at=now), head)
        if "tickets" in line:
            lines.hurry(engine, at)


def _pin(engine: Engine, line: Line, first: Run) -> tuple[str, int]:
    """Pin the events of runs that have waited long. Returns how far that has gone, and when to go on."""
    start, now = max(first["sk"], line.get("pinned_to", "")), engine.now()
    if moves.pin_at(first) > now:
        return start, moves.pin_at(first)
    aged: list[Run] = []
    following = due.NEVER
    for run in lines.scan(engine, line, start, 20):
        if moves.pin_at(run) > now or len(aged) == _BATCH:
            following = moves.pin_at(run)
            break
        aged.append(run)

    def pin(run: Run) -> bool:
        try:
            moves.move(engine, run, Move("waiting", run["reason"], in_line="fresh"))
        except ConditionFailed:
            return False
        return True

    if not all(
        engine.each(pin, (run for run in aged if run.get("in_line") == "fresh" and "pinned" not in run))
    ):
        return start, now
    return f"{aged[-1]['sk']} " if aged else start, following
