"""A trigger's line: its runs that wait for what stops them all alike, and one item that says what that is.

The runs already lie in order in the trigger's partition, so the line is a cursor there, `front`. A run that
is behind it, has begun or is an occurrence gets a ticket, and tickets go first. Nothing is set aside for a
run in line, and none is written to when the line stops or moves: a worker comes for the first, and tries it
by today's limits.

`front` moves on without care, and may pass a run that was stored late. `checked` follows it once a minute,
over runs that were read after `front` had passed them, and the item lasts until that finds nothing.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, EXISTS, Key, Update, Write, key_of
from runbell.core.runs import slots
from runbell.core.store import due, keys, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.hints import Baton, RunHint
from runbell.core.store.keys import GateId
from runbell.core.store.records import InLine, Line, Row, Run
from runbell.core.store.states import Reason
from runbell.parsing.times import SECOND

_STRIDE = 10
"""`front` is written once so many runs have left the line."""
_LONG_PAGE = 500


@dataclass(frozen=True)
class Stop:
    """Why the first in line cannot start, and when the clock may change that."""

    reason: Reason
    note: str
    until: int = due.NEVER


def key(workspace: str, trigger: str) -> Key:
    return Key(keys.partition(workspace, "line", trigger), "#line")  # It sorts before its tickets.


def ticket_key(run: Run, standing: InLine) -> Key:
    return Key(key(keys.workspace_of(run), keys.name_of(run)).pk, f"{standing}#{run['sk']}")


def read(engine: Engine, at: Key) -> Line:
    return engine.table.get(at) or Line()


def is_open(line: Line) -> bool:
    return "front" in line or "tickets" in line


def stop_of(line: Line) -> Stop | None:
    stopped = is_open(line) and "reason" in line
    return Stop(line["reason"], line["note"], line.get("until", due.NEVER)) if stopped else None


def standing(run: Run, line: Line) -> InLine:
    """The cursor goes back only for a new run, as it has not passed many since."""
    if "in_line" in run:
        return run["in_line"]
    if run_items.is_express(run):
        return "again"
    is_ahead = line.get("front", "~") <= run["sk"]
    return "fresh" if run["status"] == "queued" and (is_ahead or run["rev"] == 0) else "ticket"


def joining(engine: Engine, run: Run, line: Line, stop: Stop | None) -> Update | None:
    """What the line's item, as it was read, needs before the run can wait there. `stop` is what it found.

    Often that is nothing, which is safe: `checked` passes no run that is queued, so this one will be found.
    """
    changes: Line = {}
    if "in_line" not in run and standing(run, line) != "fresh":
        changes["tickets"] = True
    elif standing(run, line) == "fresh" and run["sk"] < line.get("front", "~"):
        changes |= {"front": run["sk"], "checked": min(run["sk"], line.get("checked", "~"))}
    if run.get("pool") != line.get("pool"):
        changes["pool"] = run.get("pool") or ABSENT
    return _updating(engine, key(keys.workspace_of(run), keys.name_of(run)), line, changes, stop)


def halt(engine: Engine, at: Key, stop: Stop) -> None:
    """Stop a line for what was found by a run that has left it."""
    line = read(engine, at)
    if is_open(line) and (update := _updating(engine, at, line, {}, stop)) and engine.table.attempt(update):
        joined(engine, update)


def _updating(engine: Engine, at: Key, line: Line, changes: Line, stop: Stop | None) -> Update | None:
    now = engine.now()
    if stop and stop.until < now + due.HORIZON and not now < line.get("timer", 0) < stop.until + SECOND:
        changes["timer"] = now - (now - stop.until) // SECOND * SECOND  # SQS delays by whole seconds.
    if stop and (changes or not _is_same(stop, stop_of(line), now)):
        changes |= _stopping(at, stop)
    if not changes:
        return None
    changes |= {"seq": engine.stamp(), "quiet_until": ABSENT}
    visit = {name: value for name, value in due.recheck(engine, due.WORK, at).items() if name not in changes}
    return Update(at, changes, default=visit, expect={"seq": line.get("seq")})


def _is_same(stop: Stop, stored: Stop | None, now: int) -> bool:
    """A rate that opens soon opens again and again, and its timer is all that need be written."""
    if stored and stop.until < now + due.HORIZON and stop.reason == "rate":
        return (stop.reason, stop.note) == (stored.reason, stored.note)
    return stop == stored


def _stopping(at: Key, stop: Stop | None) -> Line:
    if stop is None:
        return {"reason": ABSENT, "note": ABSENT, "until": ABSENT, "list": ABSENT}
    held = keys.partition(keys.workspace_of(at._asdict()), "held") if stop.reason in states.HOLDS else ABSENT
    return {"reason": stop.reason, "note": stop.note, "until": stop.until, "list": held}


def joined(engine: Engine, update: Update | None) -> None:
    """Call this once that has been written."""
    if update and "timer" in update.set:
        call(engine, update.key, Baton(at=update.set["timer"]))


def call(engine: Engine, at: Key, baton: Baton | None = None, head: str | None = None) -> None:
    """Ask for a worker: with a baton to look for room, and without one to go on in this worker's slot."""
    workspace, trigger = keys.workspace_of(at._asdict()), keys.name_of(at._asdict())
    hint: RunHint = {"workspace": workspace, "run": head or nobody(at), "line": True}
    if baton:
        hint["baton"] = baton
    elif spare := slots.pop_spare(engine, workspace, GateId("trigger", trigger)):
        hint["spare"] = spare
    run_items.post(engine, [hint], after=baton["at"] - engine.now() if baton else 0)


def nobody(at: Key) -> str:
    """Stands in a hint for the first in line, where that is not known."""
    return keys.run_id("0" * keys.STAMP, keys.name_of(at._asdict()))


def call_if_open(engine: Engine, at: Key) -> None:
    line, *tickets = list(islice(engine.table.query(at.pk, page=2), 2)) or [Line()]
    if is_open(line):
        run_items.note_pool(engine, line)
        call(engine, at)
    _hurry(engine, at, tickets)


def hurry(engine: Engine, at: Key) -> None:
    _hurry(engine, at, filter(None, [engine.table.first(at.pk, low="again#")]))


def _hurry(engine: Engine, at: Key, tickets: Iterable[Row]) -> None:
    """An occurrence or a retry that is first in line need not wait for an ordinary worker."""
    workspace, gate = keys.workspace_of(at._asdict()), GateId("trigger", keys.name_of(at._asdict()))
    ids = (each["sk"].removeprefix("again#") for each in tickets if each["sk"].startswith("again#"))
    run_items.post_express(engine, (run_items.hint(workspace, id) | {"called": str(gate)} for id in ids))


def reopen(engine: Engine, at: Key) -> None:
    """Let a stopped line move. If the cause still stands, the first in line finds it again."""
    with suppress(ConditionFailed):
        line = engine.table.write(Update(at, _stopping(at, None) | {"seq": engine.stamp()}, when=EXISTS))
        run_items.note_pool(engine, line)
        call(engine, at, Baton(at=engine.now()))


def reopen_all(engine: Engine, workspace: str) -> None:
    held = engine.table.query(keys.partition(workspace, "held"), index="list")
    engine.each(lambda each: reopen(engine, key_of(each)), (e for e in held if keys.kind_of(e) == "line"))


def first(engine: Engine, at: Key, count: int, along: list[Write] | None = None) -> tuple[Line, list[str]]:
    """The line's item, and the ids of up to `count` runs at its front. A line that is empty is closed.

    A move of `front` that has only just fallen due is added to `along`, for the caller to make or to drop.
    One that is overdue is made here: many workers may be at it, and their transactions would conflict.
    """
    while True:
        line, *tickets = list(islice(engine.table.query(at.pk, page=count + 1), count + 1)) or [{}]
        if tickets:
            kind = tickets[0]["sk"].partition("#")[0]  # Those that have begun may pass what stops the rest.
            return line, [id for each in tickets for of, id in [each["sk"].split("#")] if of == kind]
        if not is_open(line):
            return line, []
        if ids := _first_fresh(engine, line, count, along):
            return line, ids
        if _close(engine, line):
            return line, []


def _first_fresh(engine: Engine, line: Line, count: int, along: list[Write] | None) -> list[str]:
    """A few that are queued at the end are left to their own hints. More may hide one that is parked."""
    found: list[Run] = []
    began = 0
    page = count + 2 * _STRIDE
    for read, run in enumerate(scan(engine, line, line["front"], page) if "front" in line else (), 1):
        if is_fresh(run):
            if not found and read > _STRIDE:
                moving = Update(key_of(line), {"front": run["sk"]}, expect={"seq": line["seq"]})
                moving.when, moving.values = "#front < :front", {"front": run["sk"]}
                if along is not None and read == _STRIDE + 1:
                    along.append(moving)
                else:
                    engine.table.attempt(moving)
            began = began or read
            found.append(run)
        if found and (read == page or read - began >= page):
            return [each["sk"] for each in [each for each in found if "in_line" in each] or found][:count]
    return [each["sk"] for each in found if "in_line" in each][:count]


def _close(engine: Engine, line: Line) -> bool:
    """Newcomers then try for themselves. One that saw it open may yet join, so it is looked at twice more."""
    at, seq = key_of(line), engine.stamp()
    changes = _stopping(at, None) | {"front": ABSENT, "tickets": ABSENT, "seq": seq, "quiet_until": ABSENT}
    if not engine.table.attempt(Update(at, changes, expect={"seq": line["seq"]})):
        return False
    runs = scan(engine, line, line["front"], 2 * _STRIDE) if "front" in line else ()
    left = list(islice(filter(is_fresh, runs), _LONG_PAGE))
    if any("in_line" in run for run in left):
        go_back(engine, at, left[0]["sk"])
        return False
    if left:
        call(engine, at, Baton(at=engine.now() + SECOND, back=True), left[0]["sk"])
    return True


def go_back(engine: Engine, at: Key, run_id: str) -> None:
    """Take `front` back to a run that `checked` has not passed."""
    back = Update(at, {"front": run_id, "seq": engine.stamp()}, values={"id": run_id})
    back.when = "#checked <= :id AND NOT #front <= :id"
    engine.table.attempt(back)


def look_back(engine: Engine, at: Key, run_id: str) -> bool:
    """Whether a run that was queued as the line closed has joined it after all."""
    runs = islice(scan(engine, Line(pk=at.pk), run_id, 4 * _STRIDE), 4 * _STRIDE)
    if late := next((run for run in runs if run.get("in_line") == "fresh"), None):
        go_back(engine, at, late["sk"])
    return late is not None


def is_fresh(run: Run) -> bool:
    """A run that is queued may be about to join, so it counts as in line."""
    return run["status"] == "queued" or run.get("in_line") == "fresh"


def scan(engine: Engine, line: Line, start: str, page: int) -> Iterator[Run]:
    """The trigger's runs from `start` on. Pages double, so no more than twice what is needed is read."""
    partition = run_items.runs_partition(keys.workspace_of(line), keys.name_of(line))
    while True:
        runs = list(islice(engine.table.query(partition, low=start, page=page), page))
        yield from runs
        if len(runs) < page:
            return
        start, page = f"{runs[-1]['sk']} ", min(2 * page, _LONG_PAGE)
