"""Gates at which runs wait by their places: a concurrency key, a rate, and the slots of a job.

A key or a share of a rate is taken in the transaction that claims the run, so none is held by a run that
has not begun. Places are in one order at every gate, so nothing deadlocks. Whatever may let the next run
through makes the gate due in the same transaction, and then wakes it.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, Delete, Update, key_of
from runbell.config.compiled import Overflow
from runbell.core.runs import slots
from runbell.core.store import due, keys, places, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.hints import RunHint, Spare
from runbell.core.store.keys import GateId
from runbell.core.store.records import Gate, Place, Run

AT_ONCE = 10
"""However much room a rate has, only so many of its places are let through at a time."""
_MOST_DROPPED = 40
"""In one write, as an expression holds 4 KB."""


@dataclass(frozen=True)
class Limit:
    """What a run needs at a gate: one of `size` slots or shares."""

    gate: GateId
    size: int
    overflow: Overflow = "queue"


def rate(owner: GateId, runs: int, per: int) -> GateId:
    # Starts are kept to the millisecond, or in 100 buckets where there could be more than that.
    return owner._replace(per=per, grain=1 if runs <= 100 else max(1, per // 100))


def _starts(item: Mapping[str, Any]) -> dict[int, int]:
    """How many starts count until each time."""
    return {int(name[2:]): count for name, count in item.items() if name.startswith("s:")}


def room(limit: Limit, item: Gate, now: int) -> int:
    if limit.gate.kind == "key":
        return 1 - len(slots.holders(item))
    return limit.size - sum(count for until, count in _starts(item).items() if until > now)


def frees_at(limit: Limit, item: Gate, now: int) -> int:
    """When a rate that has no room next has some."""
    short = 1 - room(limit, item, now)
    for until, count in sorted(_starts(item).items()):
        if until > now and (short := short - count) <= 0:
            return until
    return now


@dataclass(frozen=True)
class Look:
    """The gate of a key or a rate as one run found it."""

    limit: Limit
    item: Gate
    places: list[Place]
    is_turn: bool


def look(engine: Engine, run: Run, limit: Limit) -> Look:
    item, first = places.front(engine, keys.workspace_of(run), limit.gate, min(limit.size, AT_ONCE))
    ahead = sum(each["sk"] < places.key(run, limit.gate).sk for each in first)
    # A skip is final, so at a rate it rests on starts alone, and not on runs that may never make one.
    ahead = 0 if (limit.overflow, limit.gate.kind) == ("skip", "rate") else ahead
    has_tickets = bool(limit.gate.key) and "waiting" in item
    return Look(limit, item, first, ahead < min(room(limit, item, engine.now()), AT_ONCE) and not has_tickets)


def taking(run: Run, look: Look, now: int) -> Update:
    """Joins the claim of a run that starts `now`."""
    limit, item, gate = look.limit, look.item, look.limit.gate
    at = places.gate_key(keys.workspace_of(run), gate)
    if gate.kind == "key":
        changes: dict[str, Any] = {f"h:{run['sk']}": run["rev"], "limit": 1, "ttl": ABSENT}
        return Update(at, changes, add={"used": 1}, when="NOT #used >= :one", values={"one": 1})
    over = [f"s:{until}" for until in _starts(item) if until <= now]
    over += [f"h:{id}" for id in slots.holders(item)]  # Earlier formats set shares aside.
    dropped = over[:_MOST_DROPPED]
    until = -(-(now + gate.per) // gate.grain) * gate.grain
    left = {name: value for name, value in item.items() if name not in dropped}
    changes = {**dict.fromkeys(dropped), "limit": limit.size}
    changes["used"] = sum(_starts(left).values()) + len(slots.holders(left)) + 1
    # Room only grows with time, so it is enough that others have not used up what there was.
    update = Update(at, changes, add={f"s:{until}": 1, "starts": 1}, when="NOT #starts >= :most")
    update.values = {"most": item.get("starts", 0) + room(limit, item, now)}
    if gate.key and "due_at" not in item:
        update.set, update.expect = changes | {"ttl": keys.ttl(until)}, {"due_at": ABSENT}
    return update


def arming(engine: Engine, update: Update, size: int | None) -> Update:
    """This write to a gate, which also makes it due."""
    changes: Gate = {"seq": engine.stamp(), "ttl": ABSENT, "unanswered": ABSENT}
    changes |= due.recheck(engine, due.WORK, update.key) | ({"limit": size} if size else {})
    return replace(update, set={**update.set, **changes})


def releasing(run: Run, gate: GateId) -> Update:
    """Gives up a concurrency key that the run holds."""
    slot = f"h:{run['sk']}"
    return Update(places.gate_key(keys.workspace_of(run), gate), {slot: ABSENT}, add={"used": -1})


def wake(engine: Engine, workspace: str, gate: GateId) -> None:
    """Hint the runs whose turn it is, and say when the gate is next to be looked at."""
    while True:
        item, first = places.front(engine, workspace, gate, AT_ONCE if gate.kind != "key" else 1)
        if "waiting" in item:  # Its tickets are of an earlier format, and `recalls` gives them places.
            return
        runs = run_items.many(engine, workspace, (each["run"] for each in first))
        if not [each for each in first if drop_if_stale(engine, gate, each, runs.get(each["run"]))]:
            break
    waiting = [runs[each["run"]] for each in first]
    if gate.kind == "slots":
        _wake_for_a_slot(engine, workspace, gate, item, waiting)
        return
    if gate.kind == "key" and waiting and slots.holders(item):
        item = _without_stale_holders(engine, workspace, gate, item)
    limit, now = Limit(gate, item.get("limit", 1)), engine.now()
    free = max(room(limit, item, now), 0)
    passed_over = (run for run in waiting[free:] if gate.kind == "key" and "skips" in run)
    called = [run for run in (*waiting[:free], *passed_over) if run.get("waits_at") == str(gate)]
    later = frees_at(limit, item, now) if gate.kind == "rate" and waiting and not free else None
    _look_again(engine, gate, item, bool(called), later, idle=not waiting)
    _call(engine, gate, called)


def drop_if_stale(engine: Engine, gate: GateId, place: Place, run: Run | None) -> bool:
    """Code of an earlier format moves a run without giving up its places, as in an upgrade."""
    passed = run and (gate in slots.held_by(run) or (gate.kind == "arrivals" and "screened" in run))
    if run and not passed and run["status"] not in states.ENDED and gate in places.of(run):
        return False
    engine.table.attempt(Delete(key_of(place), expect={"w": place["w"]}))
    return True


def _without_stale_holders(engine: Engine, workspace: str, gate: GateId, item: Gate) -> Gate:
    """An earlier format granted a key before its run was claimed."""
    shard = slots.Shard.read(engine, workspace, gate, item)
    if not shard.stale:
        return item
    with suppress(ConditionFailed):
        slots.free(engine, shard)
    return engine.table.get(key_of(item)) or item


def _wake_for_a_slot(engine: Engine, workspace: str, gate: GateId, item: Gate, waiting: list[Run]) -> None:
    """One run is called, with this worker's spare. If it finds room of its own, it calls the next."""
    if not waiting:
        _look_again(engine, gate, item, called=False, later=None, idle=True)
    elif run := next((run for run in waiting if run.get("waits_at") == str(gate)), None):
        _call(engine, gate, [run], slots.pop_spare(engine, workspace, gate))


def _call(engine: Engine, gate: GateId, runs: list[Run], spare: Spare | None = None) -> None:
    def hint(run: Run) -> RunHint:
        called = run_items.hint(keys.workspace_of(run), run["sk"]) | {"called": str(gate)}
        return called | {"spare": spare} if spare else called

    for each in runs:
        run_items.note_pool(engine, each)
    run_items.post(engine, map(hint, runs))
    run_items.post_express(engine, (hint(run) for run in runs if run_items.is_express(run)))


def _look_again(
    engine: Engine, gate: GateId, item: Gate, called: bool, later: int | None, *, idle: bool
) -> None:
    """There may be thousands of keys, so a gate is due only until its call is answered or its rate opens."""
    if "due_at" not in item or called:
        return
    at = key_of(item)
    changes = due.at(due.TIMER, at, later) if later else due.CLEAR
    if idle and gate.key and not slots.holders(item):
        changes = changes | {"ttl": keys.ttl(max([engine.now(), *_starts(item)]))}
    if engine.table.attempt(Update(at, changes, expect={"seq": item.get("seq"), "used": item.get("used")})):
        due.set_timer(engine, at, later)


def on_due(engine: Engine, item: Gate) -> None:
    """A rate has opened, or a crash or a lost hint has left the next run uncalled."""
    at, unanswered = key_of(item), item.get("unanswered", 0)
    again = due.at(due.WORK, at, engine.now() + run_items.patience(unanswered))
    engine.table.attempt(Update(at, again | {"unanswered": unanswered + 1}, expect={"seq": item.get("seq")}))
    wake(engine, keys.workspace_of(item), keys.gate_id(keys.name_of(item)))
