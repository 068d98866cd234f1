"""Gates: the slots of a concurrency limit, a key or a rate, and the line of runs that wait for one.

A gate is one item, with `used` of `limit` slots taken, and a ticket in its partition for each parked run.
Slots are named: the attribute `h:<run id>` holds the revision at which that run took it. The run is the
truth. A slot is stale exactly when its run has a later revision and does not list the gate in `holds`, so
a crash can leak one only until somebody waits for it: an armed gate is reconciled each minute.

A rate's slot is not freed when its run starts, but counted in `s:<time>` until that time.
Runs take gates in one order and, while they wait at one, keep only earlier ones. So nothing deadlocks.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, Key, Update, key_of
from runbell.config.compiled import Overflow
from runbell.core.store import due, keys, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.keys import GateId
from runbell.core.store.records import Gate, Grant, Run, RunHint

_HAS_ROOM = "attribute_not_exists($slot) AND (attribute_not_exists(#used) OR #used < :limit)"


@dataclass(frozen=True)
class Limit:
    """What a run needs at a gate: one of `size` slots."""

    gate: GateId
    size: int
    overflow: Overflow = "queue"


def keyed(gate: GateId, value: Any) -> GateId:
    return gate._replace(key=keys.digest(value, 20))


def rate(trigger: str, runs: int, per: int) -> GateId:
    # Starts are kept to the millisecond, or in 100 buckets where there could be more than that.
    return GateId("trigger", trigger, per=per, grain=1 if runs <= 100 else max(1, per // 100))


def held_by(run: Run) -> list[GateId]:
    return [keys.gate_id(each) for each in run.get("holds", ())]


def keys_held(run: Run) -> list[GateId]:
    """Its concurrency keys, which a run keeps across its retries."""
    return [gate for gate in held_by(run) if gate.kind == "key"]


def key(workspace: str, gate: GateId | str) -> Key:
    return Key(keys.partition(workspace, "gate", str(gate)), "gate")


def ticket_key(run: Run, name: str) -> Key:
    return Key(key(keys.workspace_of(run), name).pk, f"ticket#{run['sk']}")


def holders(item: Mapping[str, Any]) -> dict[str, int]:
    return {name[2:]: rev for name, rev in item.items() if name.startswith("h:")}


def _starts(item: Mapping[str, Any]) -> dict[int, int]:
    return {int(name[2:]): count for name, count in item.items() if name.startswith("s:")}


def is_full(engine: Engine, workspace: str, limit: Limit) -> bool:
    item = engine.table.get(key(workspace, limit.gate)) or {}
    recent = sum(count for until, count in _starts(item).items() if until > engine.now())
    return len(holders(item)) + recent >= limit.size


def acquire(engine: Engine, run: Run, limit: Limit) -> bool:
    """Take a slot if one was granted, or if one is free and nobody waits. Safe to repeat."""
    at, slot = key(keys.workspace_of(run), limit.gate), f"h:{run['sk']}"
    take = Update(
        at,
        {slot: run["rev"], "limit": limit.size, "ttl": None},
        add={"used": 1},
        expect={"waiting": None} if limit.overflow == "queue" else {},
        when=_HAS_ROOM,
        values={"slot": slot, "limit": limit.size},
    )
    for last in (False, True):
        try:
            engine.table.write(take)
            return True
        except ConditionFailed as failure:
            item = failure.old
        if slot in item:
            if _renew(engine, item, run["sk"], run["rev"], limit):
                return True
        elif last or not _made_room(engine, item, limit):
            break
    return False


def _renew(engine: Engine, item: Gate, run_id: str, rev: int, limit: Limit) -> bool:
    if holders(item)[run_id] >= rev and item["limit"] == limit.size:
        return True
    slot = f"h:{run_id}"
    renew = Update(
        key_of(item),
        {slot: rev, "limit": limit.size},
        when="$slot <= :rev",
        values={"slot": slot, "rev": rev},
    )
    renewed = _write(engine, renew)
    if limit.size > item["limit"] and renewed.get("waiting"):
        fill(engine, renewed)
    return holders(renewed).get(run_id) == rev


def _made_room(engine: Engine, item: Gate, limit: Limit) -> bool:
    if limit.overflow == "skip":  # A skip is final, so it must not rest on a leaked slot.
        item, _ = _reconcile(engine, item)
    elif item.get("waiting"):
        return False
    return _expire_starts(engine, item).get("used", 0) < limit.size


def releasing(engine: Engine, run: Run, gate: GateId, rev: int) -> Update:
    """Free the slot that `run`, given as it is now, took at `rev` or before."""
    at, slot = key(keys.workspace_of(run), gate), f"h:{run['sk']}"
    changes: Gate = {}
    add = {"used": -1}
    if gate.kind == "rate" and run.get("started_at"):
        add = {f"s:{-(-(run['started_at'] + gate.per) // gate.grain) * gate.grain}": 1}
    if (gate.scope, gate.kind) == ("trigger", "slots") and _counts_as_success(run):
        changes["last_success_at"] = run["started_at"]  # Rides on a write that is made anyway.
    if gate.key:  # It may have no due time: see `on_due`.
        changes |= Gate(seq=engine.stamp()) | due.recheck(engine, due.WORK, at)
    return Update(
        at, {**changes, slot: None}, add=add, when="$slot <= :rev", values={"slot": slot, "rev": rev}
    )


def _counts_as_success(run: Run) -> bool:
    return run.get("status") == "succeeded" and not run.get("replay_of")


def last_success_at(engine: Engine, workspace: str, trigger: str) -> int | None:
    item = engine.table.get(key(workspace, GateId("trigger", trigger))) or {}
    # A worker that died between ending its run and freeing the slot has not written its time here.
    others = run_items.many(engine, workspace, holders(item))
    times = [run["started_at"] for run in others.values() if _counts_as_success(run)]
    return max([*times, item.get("last_success_at", 0)]) or None


def _write(engine: Engine, update: Update) -> Gate:
    """The gate as it is after this write, whether or not it applied."""
    try:
        item: Gate = engine.table.write(update)
    except ConditionFailed as failure:
        item = failure.old
    return item


def release(engine: Engine, run: Run, gate: GateId, rev: int) -> None:
    item = _write(engine, releasing(engine, run, gate, rev))
    if item.get("waiting") or (item and gate.key):
        fill(engine, item)


def arm(engine: Engine, run: Run, limit: Limit, held_until: int | None = None) -> Gate:
    """Say that the run's ticket was written. A held gate grants nothing but one probe a minute."""
    at = key(keys.workspace_of(run), limit.gate)
    changes: Gate = {"waiting": True, "seq": engine.stamp(), "limit": limit.size, "ttl": ABSENT}
    changes |= _held(run if held_until else None)
    if held_until:
        return _write(engine, Update(at, changes | due.recheck(engine, due.WORK, at, held_until)))
    return _write(engine, Update(at, changes, default=due.recheck(engine, due.WORK, at)))


def _held(by: Run | None) -> Gate:
    if by is None:
        return {"held": ABSENT, "held_for": ABSENT, "note": ABSENT, "list": ABSENT}
    listed = keys.partition(keys.workspace_of(by), "held")
    return {"held": True, "held_for": by["reason"], "note": by["note"], "list": listed}


def reopen(engine: Engine, at: Key) -> None:
    """Let a held line move again. If the hold still stands, the first runs through restore it."""
    item = _write(engine, Update(at, _held(None), expect={"held": True}))
    if item.get("waiting"):
        fill(engine, item)


def reopen_all(engine: Engine, workspace: str) -> None:
    held = engine.table.query(keys.partition(workspace, "held"), index="list")
    engine.each(lambda entry: reopen(engine, key_of(entry)), held)


def fill(engine: Engine, item: Gate) -> None:
    """Grant free slots to the oldest tickets."""
    seq = item.get("seq")
    item, line = _grant(engine, _expire_starts(engine, item), probe=False)
    at = key_of(item)
    if line == "empty":
        _disarm(engine, item, seq)
    elif line == "granted":  # Newcomers may pass again, but the due time stays to cover a lost hint.
        engine.table.attempt(Update(at, {"waiting": None}, expect={"seq": seq, "waiting": True}))
    elif (frees := min(_starts(item), default=due.NEVER)) < due.NEVER and _is_due_after(item, frees):
        sooner = due.at(due.TIMER, at, min(frees, item["due_at"]), frees)
        if engine.table.attempt(Update(at, sooner, expect={"due_at": item["due_at"]})):
            due.set_timer(engine, at, sooner["due_at"])


def _is_due_after(item: Gate, instant: int) -> bool:
    return "due_at" in item and max(item["due_at"], item.get("quiet_until", 0)) > instant


def _grant(engine: Engine, item: Gate, probe: bool) -> tuple[Gate, str]:
    """The gate afterwards, and whether its line is `empty`, all `granted`, or still `waiting`."""

    def room() -> int:
        return 0 if item.get("held") and not probe else item["limit"] - item.get("used", 0)

    if room() <= 0:
        return item, "waiting"
    line, granted = "empty", []
    for ticket in engine.table.query(item["pk"], low="ticket#", page=min(room(), 200) + 10):
        run_id = ticket["sk"].removeprefix("ticket#")
        line, slot = "granted", f"h:{run_id}"
        if slot in item:
            continue
        values = {"slot": slot, "limit": item["limit"]}
        expect = {} if probe else {"held": None}
        grant = Update(key_of(item), {slot: ticket["rev"], "ttl": None}, add={"used": 1}, expect=expect)
        grant.when, grant.values = _HAS_ROOM, values
        try:
            item = engine.table.write(grant)
            granted.append((run_id, ticket["rev"]))
        except ConditionFailed as failure:
            item = failure.old
        if slot not in item or room() <= 0 or probe:
            line = "waiting"
            break
    _send_hints(engine, item, granted)
    return item, line


def _send_hints(engine: Engine, item: Gate, grants: Iterable[tuple[str, int]]) -> None:
    def hint(run_id: str, rev: int) -> RunHint:
        grant = Grant(gate=keys.name_of(item), limit=item["limit"], probe=item.get("held", False), rev=rev)
        return {"workspace": keys.workspace_of(item), "run": run_id, "grant": grant}

    run_items.post(engine, (hint(*each) for each in grants))


def _expire_starts(engine: Engine, item: Gate) -> Gate:
    now = engine.now()
    while over := {f"s:{until}": count for until, count in _starts(item).items() if until <= now}:
        batch = dict(list(over.items())[:40])  # An expression holds 4 KB.
        drop = Update(key_of(item), dict.fromkeys(batch), add={"used": -sum(batch.values())}, expect=batch)
        item = _write(engine, drop) or Gate(pk=item["pk"], sk=item["sk"], limit=item["limit"])
    return item


def _disarm(engine: Engine, item: Gate, seq: str | None) -> None:
    """Only after an empty read of the line, and only if nobody has armed the gate since before that read."""
    changes: Gate = _held(None) | Gate(waiting=ABSENT) | due.CLEAR
    if keys.gate_id(keys.name_of(item)).key and not holders(item):
        idle = changes | {"ttl": keys.ttl(max([engine.now(), *_starts(item)]))}
        if engine.table.attempt(Update(key_of(item), idle, expect={"seq": seq, "w": item.get("w", "")})):
            return
    engine.table.attempt(Update(key_of(item), changes, expect={"seq": seq}))


def _reconcile(engine: Engine, item: Gate) -> tuple[Gate, dict[str, Run]]:
    """Free stale slots. Returns the gate and the runs whose slots stand."""
    workspace, name = keys.workspace_of(item), keys.name_of(item)
    taken = holders(item)
    found = run_items.many(engine, workspace, taken)
    standing = {}
    for run_id, rev in taken.items():
        at = run_items.run_key(workspace, run_id)
        run = found.get(run_id) or Run(pk=at.pk, sk=at.sk)
        if run.get("rev") == rev or name in run.get("holds", ()):
            standing[run_id] = run
        else:
            item = _write(engine, releasing(engine, run, keys.gate_id(name), rev)) or item
    return item, standing


def on_due(engine: Engine, item: Gate) -> None:
    """Make good what crashes and lost messages left undone, and probe a held line."""
    at, name = key_of(item), keys.name_of(item)
    item, standing = _reconcile(engine, item)
    seq = item.get("seq")
    unclaimed = [(run_id, run["rev"]) for run_id, run in standing.items() if run.get("ticket") == name]
    _send_hints(engine, item, unclaimed)
    item, line = _grant(engine, _expire_starts(engine, item), probe=bool(item.get("held")))
    if line == "empty":
        return _disarm(engine, item, seq)
    frees = min(_starts(item), default=due.NEVER)
    # There may be thousands of keys. One whose holders all list it needs no visit: they make it due again.
    claimed = {run_id for run_id, run in standing.items() if name in run.get("holds", ())}
    unwatched = bool(keys.gate_id(name).key) and claimed >= holders(item).keys()
    if frees < due.NEVER:
        again = due.at(due.TIMER, at, frees) if unwatched else due.recheck(engine, due.TIMER, at, frees)
    else:
        again = due.CLEAR if unwatched and holders(item) else due.recheck(engine, due.WORK, at)
    if engine.table.attempt(Update(at, again, expect={"seq": seq})) and frees < due.NEVER:
        due.set_timer(engine, at, again["due_at"])
    return None
