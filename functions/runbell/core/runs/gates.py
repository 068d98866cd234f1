"""Gates: the slots of a concurrency limit, a key or a rate, and the line of runs that wait for one.

A gate is one item, with `used` of `limit` slots taken, and a ticket in its partition for each parked run.
Slots are named: the attribute `h:<run id>` holds the revision at which that run took it. The run is the
truth. A slot is stale exactly when its run has a later revision and does not list the gate in `holds`, so
a crash can leak one only until somebody waits for it: an armed gate is reconciled each minute.

A rate's slot is not freed when its run starts, but counted in `s:<time>` until that time.
Runs take gates in one order and, while they wait at one, keep only earlier ones. So nothing deadlocks.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import Item, Key, Update, key_of
from runbell.core.store import due, keys, run_items
from runbell.core.store.engine import Engine

_HAS_ROOM = "attribute_not_exists($slot) AND (attribute_not_exists(#used) OR #used < :limit)"


@dataclass(frozen=True)
class Gate:
    name: str
    limit: int
    overflow: str = "queue"

    @property
    def reason(self) -> str:
        return "rate" if self.name.startswith("rate/") else "capacity"


def slots(scope: str, name: str) -> str:
    return f"{scope}/{name}"


def keyed(name: str, key: Any) -> str:
    return f"{name}/={keys.digest(key, 20)}"


def rate(trigger: str, runs: int, per: int) -> str:
    # Starts are kept to the millisecond, or in 100 buckets where there could be more than that.
    return f"rate/{trigger}/{per}/{1 if runs <= 100 else max(1, per // 100)}"


def is_keyed(name: str) -> bool:
    return "/=" in name


def is_key(name: str) -> bool:
    """Whether this is a concurrency key, which a run keeps across its retries."""
    return is_keyed(name) and not name.startswith("rate/")


def key(workspace: str, name: str) -> Key:
    return Key(keys.partition(workspace, "gate", name), "gate")


def ticket_key(run: Item, name: str) -> Key:
    return Key(key(keys.workspace_of(run), name).pk, f"ticket#{run['sk']}")


def holders(item: Item) -> dict[str, int]:
    return {name[2:]: rev for name, rev in item.items() if name.startswith("h:")}


def _starts(item: Item) -> dict[int, int]:
    return {int(name[2:]): count for name, count in item.items() if name.startswith("s:")}


def is_full(engine: Engine, workspace: str, gate: Gate) -> bool:
    item = engine.table.get(key(workspace, gate.name)) or {}
    recent = sum(count for until, count in _starts(item).items() if until > engine.now())
    return len(holders(item)) + recent >= gate.limit


def acquire(engine: Engine, run: Item, gate: Gate) -> bool:
    """Take a slot if one was granted, or if one is free and nobody waits. Safe to repeat."""
    at, slot = key(keys.workspace_of(run), gate.name), f"h:{run['sk']}"
    take = Update(
        at,
        {slot: run["rev"], "limit": gate.limit, "ttl": None},
        add={"used": 1},
        expect={"waiting": None} if gate.overflow == "queue" else {},
        when=_HAS_ROOM,
        values={"slot": slot, "limit": gate.limit},
    )
    for last in (False, True):
        try:
            engine.table.write(take)
            return True
        except ConditionFailed as failure:
            item = failure.old
        if slot in item:
            if _renew(engine, item, slot, run["rev"], gate):
                return True
        elif last or not _made_room(engine, item, gate):
            break
    return False


def _renew(engine: Engine, item: Item, slot: str, rev: int, gate: Gate) -> bool:
    if item[slot] >= rev and item["limit"] == gate.limit:
        return True
    renew = Update(
        key_of(item),
        {slot: rev, "limit": gate.limit},
        when="$slot <= :rev",
        values={"slot": slot, "rev": rev},
    )
    renewed = _write(engine, renew)
    if gate.limit > item["limit"] and renewed.get("waiting"):
        pump(engine, renewed)
    return renewed.get(slot) == rev


def _made_room(engine: Engine, item: Item, gate: Gate) -> bool:
    if gate.overflow == "skip":  # A skip is final, so it must not rest on a leaked slot.
        item, _ = _reconcile(engine, item)
    elif item.get("waiting"):
        return False
    return bool(_expire_starts(engine, item).get("used", 0) < gate.limit)


def releasing(engine: Engine, run: Item, name: str, rev: int) -> Update:
    """Free the slot that `run`, given as it is now, took at `rev` or before."""
    at, slot = key(keys.workspace_of(run), name), f"h:{run['sk']}"
    changes: Item = {slot: None}
    add = {"used": -1}
    if name.startswith("rate/") and run.get("started_at"):
        per, grain = map(int, name.split("/")[2:4])
        add = {f"s:{-(-(run['started_at'] + per) // grain) * grain}": 1}
    if name.startswith("trigger/") and not is_keyed(name) and _counts_as_success(run):
        changes["last_success_at"] = run["started_at"]  # Rides on a write that is made anyway.
    if is_keyed(name):  # It may be asleep: see `on_due`.
        changes |= {"seq": engine.stamp(), **due.recheck(engine, due.WORK, at)}
    return Update(at, changes, add=add, when="$slot <= :rev", values={"slot": slot, "rev": rev})


def _counts_as_success(run: Item) -> bool:
    return run.get("status") == "succeeded" and not run.get("replay_of")


def last_success_at(engine: Engine, workspace: str, trigger: str) -> int | None:
    item = engine.table.get(key(workspace, slots("trigger", trigger))) or {}
    # A worker that died between ending its run and freeing the slot has not written its time here.
    others = engine.table.get_many(run_items.run_key(workspace, run_id) for run_id in holders(item))
    times = [run["started_at"] for run in others.values() if _counts_as_success(run)]
    return max([*times, item.get("last_success_at", 0)]) or None


def _write(engine: Engine, update: Update) -> Item:
    """The gate as it is after this write, whether or not it applied."""
    try:
        return engine.table.write(update)
    except ConditionFailed as failure:
        return failure.old


def release(engine: Engine, run: Item, name: str, rev: int) -> None:
    item = _write(engine, releasing(engine, run, name, rev))
    if item.get("waiting") or (item and is_keyed(name)):
        pump(engine, item)


def arm(engine: Engine, workspace: str, gate: Gate, held_until: int | None = None) -> Item:
    """Say that a ticket was written. A held gate grants nothing but one probe a minute."""
    at = key(workspace, gate.name)
    changes: Item = {"waiting": True, "seq": engine.stamp(), "limit": gate.limit, "ttl": None}
    changes |= _held(workspace if held_until else None)
    if held_until:
        return engine.table.write(Update(at, changes | due.recheck(engine, due.WORK, at, held_until)))
    return engine.table.write(Update(at, changes, default=due.recheck(engine, due.WORK, at)))


def _held(workspace: str | None) -> Item:
    return {"held": workspace and True, "list": workspace and keys.partition(workspace, "held")}


def reopen(engine: Engine, at: Key) -> None:
    """Let a held line move again. If the hold still stands, the first runs through restore it."""
    item = _write(engine, Update(at, _held(None), expect={"held": True}))
    if item.get("waiting"):
        pump(engine, item)


def reopen_all(engine: Engine, workspace: str) -> None:
    held = engine.table.query(keys.partition(workspace, "held"), index="list")
    engine.each(lambda entry: reopen(engine, key_of(entry)), held)


def pump(engine: Engine, item: Item) -> None:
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


def _is_due_after(item: Item, instant: int) -> bool:
    return "due_at" in item and max(item["due_at"], item.get("quiet_until", 0)) > instant


def _grant(engine: Engine, item: Item, probe: bool) -> tuple[Item, str]:
    """The gate afterwards, and whether its line is `empty`, all `granted`, or still `waiting`."""

    def room() -> int:
        return 0 if item.get("held") and not probe else int(item["limit"] - item.get("used", 0))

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


def _send_hints(engine: Engine, item: Item, grants: Iterable[tuple[str, int]]) -> None:
    grant = {"gate": keys.name_of(item), "limit": item["limit"], "probe": item.get("held", False)}
    workspace = keys.workspace_of(item)
    hints = (run_items.hint(workspace, run_id) | {"grant": grant | {"rev": rev}} for run_id, rev in grants)
    run_items.post(engine, hints)


def _expire_starts(engine: Engine, item: Item) -> Item:
    now = engine.now()
    while over := {f"s:{until}": count for until, count in _starts(item).items() if until <= now}:
        batch = dict(list(over.items())[:40])  # An expression holds 4 KB.
        drop = Update(key_of(item), dict.fromkeys(batch), add={"used": -sum(batch.values())}, expect=batch)
        item = _write(engine, drop) or {**key_of(item)._asdict(), "limit": item["limit"]}
    return item


def _disarm(engine: Engine, item: Item, seq: str | None) -> None:
    """Only after an empty read of the line, and only if nobody has armed the gate since before that read."""
    changes: Item = {"waiting": None, **_held(None), **due.CLEAR}
    if is_keyed(keys.name_of(item)) and not holders(item):
        idle = changes | {"ttl": keys.ttl(max([engine.now(), *_starts(item)]))}
        if engine.table.attempt(Update(key_of(item), idle, expect={"seq": seq, "w": item.get("w", "")})):
            return
    engine.table.attempt(Update(key_of(item), changes, expect={"seq": seq}))


def _reconcile(engine: Engine, item: Item) -> tuple[Item, dict[str, Item]]:
    """Free stale slots. Answers the gate and the runs whose slots stand."""
    workspace, name = keys.workspace_of(item), keys.name_of(item)
    taken = holders(item)
    found = engine.table.get_many(run_items.run_key(workspace, run_id) for run_id in taken)
    standing = {}
    for run_id, rev in taken.items():
        at = run_items.run_key(workspace, run_id)
        run = found.get(at, at._asdict())
        if run.get("rev") == rev or name in run.get("holds", ()):
            standing[run_id] = run
        else:
            item = _write(engine, releasing(engine, run, name, rev)) or item
    return item, standing


def on_due(engine: Engine, item: Item) -> None:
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
    # There may be thousands of keys. One whose holders all list it sleeps, as they wake it when they let go.
    asleep = is_keyed(name) and all(name in standing.get(each, {}).get("holds", ()) for each in holders(item))
    if frees < due.NEVER:
        again = due.at(due.TIMER, at, frees) if asleep else due.recheck(engine, due.TIMER, at, frees)
    else:
        again = due.CLEAR if asleep and holders(item) else due.recheck(engine, due.WORK, at)
    if engine.table.attempt(Update(at, again, expect={"seq": seq})) and frees < due.NEVER:
        due.set_timer(engine, at, again["due_at"])
    return None
