"""The slots of a concurrency limit, ten to an item, so that a write costs the same under any limit.

A slot is the attribute `h:<run id>`, with the revision at which that run took it. Nobody gives one back: it
is free once its run has a later revision and does not list it in `holds`. So a crash leaks none, and a
worker reuses the slot of its last run, its spare, in the one write that takes it for the next.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from runbell.aws.table import ConditionFailed, pause
from runbell.aws.writes import ABSENT, Update, key_of
from runbell.core.store import keys, places, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.hints import Spare
from runbell.core.store.keys import GateId
from runbell.core.store.records import Gate, Run

SHARD = 10
_MOST_FREED = 30
"""In one write, as an expression holds 4 KB."""


def holders(item: Mapping[str, Any]) -> dict[str, int]:
    return {name[2:]: rev for name, rev in item.items() if name.startswith("h:")}


def held_by(run: Run) -> list[GateId]:
    return [keys.gate_id(each) for each in run.get("holds", ())]


def keys_held(run: Run) -> list[GateId]:
    """Its concurrency keys, which a run keeps across its retries."""
    return [gate for gate in held_by(run) if gate.kind == "key"]


@dataclass
class Shard:
    """One item's slots, with the run of each holder that is still stored."""

    gate: GateId
    item: Gate
    runs: dict[str, Run]

    @classmethod
    def read(cls, engine: Engine, workspace: str, gate: GateId, item: Gate) -> "Shard":
        return cls(gate, item, run_items.many(engine, workspace, holders(item)))

    @property
    def live(self) -> list[Run]:
        taken = holders(self.item)
        return [r for id, r in self.runs.items() if r["rev"] == taken[id] or self.gate in held_by(r)]

    @property
    def stale(self) -> dict[str, int]:
        live = {run["sk"] for run in self.live}
        return {id: rev for id, rev in holders(self.item).items() if id not in live}


def _items(engine: Engine, workspace: str, gate: GateId) -> dict[GateId, Gate]:
    """A trigger's gate has no places, so its partition is read whole."""
    at = places.gate_key(workspace, gate)
    if gate.scope == "trigger":
        found = list(engine.table.query(at.pk, high="slots#~"))
    else:
        found = [
            *filter(None, [engine.table.get(at)]),
            *engine.table.query(at.pk, low="slots#", high="slots#~"),
        ]
    return {gate._replace(shard=int(each["sk"].partition("#")[2] or 0)): each for each in found}


def _shards(engine: Engine, workspace: str, gate: GateId) -> list[Shard]:
    items = _items(engine, workspace, gate)
    runs = run_items.many(engine, workspace, (id for item in items.values() for id in holders(item)))
    return [
        Shard(at, item, {id: runs[id] for id in holders(item) if id in runs}) for at, item in items.items()
    ]


def _size(limit: int, shard: GateId) -> int:
    return max(0, min(SHARD, limit - shard.shard * SHARD))


def keep_spare(engine: Engine, workspace: str, spare: Spare) -> None:
    engine.cache[_spare_key(workspace, keys.gate_id(spare["gate"]))] = (engine.now(), spare)


def pop_spare(engine: Engine, workspace: str, gate: GateId) -> Spare | None:
    spare: Spare | None = engine.cache.pop(_spare_key(workspace, gate), (0, None))[1]
    return spare


def has_spare(engine: Engine, workspace: str, gate: GateId) -> bool:
    return _spare_key(workspace, gate) in engine.cache


def _spare_key(workspace: str, gate: GateId) -> object:
    return "spare", workspace, gate.scope, gate.owner


def spare_of(run: Run, shard: GateId) -> Spare:
    """`run` is as it was read after it took the slot, and does not hold it."""
    spare = Spare(gate=str(shard), run=run["sk"], rev=run["rev"] - 1)
    return spare | {"succeeded_at": run["started_at"]} if _is_success(run) else spare


def take(engine: Engine, run: Run, gate: GateId, limit: int) -> GateId | None:
    """The shard in which the run now has a slot, or None if all are in use. Safe to repeat."""
    workspace, known = keys.workspace_of(run), None
    if spare := pop_spare(engine, workspace, gate):
        shard = keys.gate_id(spare["gate"])
        try:
            _write(engine, _swapping(engine, run, shard, spare, limit))
            return shard
        except ConditionFailed as failure:
            if holders(failure.old).get(run["sk"]) == run["rev"]:  # Another worker has the same idea.
                keep_spare(engine, workspace, spare)
                return shard
            known = _whole(gate, limit, failure)
    for tries in range(8):
        try:
            return _find(
                engine, run, gate, limit, known or _items(engine, workspace, gate), sparing=bool(spare)
            )
        except ConditionFailed as failure:
            known = _whole(gate, limit, failure)
            pause(tries - 2)
    return None


def _whole(gate: GateId, limit: int, failure: ConditionFailed) -> dict[GateId, Gate] | None:
    """A small limit has one item, which the failed write has just shown."""
    return {gate: failure.old} if limit <= SHARD and failure.old.get("fits") == limit else None


def _swapping(engine: Engine, run: Run, shard: GateId, spare: Spare, limit: int) -> Update:
    at, old, new = places.gate_key(keys.workspace_of(run), shard), f"h:{spare['run']}", f"h:{run['sk']}"
    seen = engine.cache.get(("successes", at), (0, ()))[1]
    changes = _noting(seen, [spare["succeeded_at"]] if "succeeded_at" in spare else []) | {old: ABSENT}
    expect = {"fits": limit} | ({} if old == new else {new: ABSENT})
    values = {"old": old, "rev": spare["rev"]}
    return Update(at, changes | {new: run["rev"]}, expect=expect, when="$old <= :rev", values=values)


def _write(engine: Engine, update: Update) -> None:
    engine.cache["successes", update.key] = (engine.now(), _successes(engine.table.write(update)))


def _find(
    engine: Engine, run: Run, gate: GateId, limit: int, items: dict[GateId, Gate], *, sparing: bool
) -> GateId | None:
    """It reads holders' runs only until it finds room.

    A worker whose spare was taken is `sparing`: it frees one slot, as the rest are likely others' spares.
    """
    workspace = keys.workspace_of(run)
    own = next((shard for shard, item in items.items() if run["sk"] in holders(item)), None)
    if own and holders(items[own])[run["sk"]] >= run["rev"]:
        return own
    for item in items.values():
        if item.get("fits", limit) != limit:  # Or a spare there would pass unchecked if that limit returns.
            engine.table.write(Update(key_of(item), {"fits": ABSENT}))
    if any(item.get("used", 0) > _size(limit, shard) for shard, item in items.items()):
        return _find_under_a_lower_limit(engine, run, gate, limit)
    usable = [gate._replace(shard=n) for n in range(-(-limit // SHARD))]
    engine.random.shuffle(usable)
    usable.sort(key=lambda shard: (shard != own, items.get(shard, {}).get("used", 0) >= _size(limit, shard)))
    for at in usable:
        item, size = items.get(at, {}), _size(limit, at)
        has_room = at != own and item.get("used", 0) < size
        shard = Shard.read(engine, workspace, at, {} if has_room else item)
        if len(shard.live) < size:
            stale = shard.stale
            if sparing and stale:
                one = run["sk"] if run["sk"] in stale else engine.random.choice(sorted(stale))
                stale = {one: stale[one]}
            _write(engine, _taking(run, shard, stale, size, {"fits": limit, "limit": limit}))
            return at
    return None


def _find_under_a_lower_limit(engine: Engine, run: Run, gate: GateId, limit: int) -> GateId | None:
    """Runs that began under the old limit count against the new, wherever their slots are."""
    workspace = keys.workspace_of(run)
    shards = {each.gate: each for each in _shards(engine, workspace, gate)}
    for shard in shards.values():
        free(engine, shard)
    room = limit - sum(len(each.live) for each in shards.values())
    for at in (gate._replace(shard=n) for n in range(-(-limit // SHARD)) if room > 0):
        used = len(shards[at].live) if at in shards else 0
        if used < _size(limit, at):
            most = min(used + room, _size(limit, at))
            _write(engine, _taking(run, Shard(at, {}, {}), {}, most, {"limit": limit}))
            return at
    return None


def _taking(run: Run, shard: Shard, stale: dict[str, int], size: int, changes: Gate) -> Update:
    slot, update = f"h:{run['sk']}", _freeing(keys.workspace_of(run), shard, stale)
    update.set = {**update.set, **changes, slot: run["rev"]}
    update.expect = {slot: ABSENT, **update.expect}
    update.add = {"used": 1 - len(stale)}
    update.when, update.values = "NOT #used >= :most", {"most": size + len(stale)}
    return update


def _freeing(workspace: str, shard: Shard, stale: Mapping[str, int]) -> Update:
    slots = {f"h:{id}": rev for id, rev in stale.items()}
    changes = _noting(_successes(shard.item), _times(shard.runs.values())) | dict.fromkeys(slots)
    return Update(places.gate_key(workspace, shard.gate), changes, add={"used": -len(slots)}, expect=slots)


def free(engine: Engine, shard: Shard) -> None:
    """Raises `ConditionFailed` if someone else has touched one of its stale slots."""
    stale = list(shard.stale.items())
    for start in range(0, len(stale), _MOST_FREED):
        batch = dict(stale[start : start + _MOST_FREED])
        engine.table.write(_freeing(keys.workspace_of(shard.item), shard, batch))


def is_full(engine: Engine, workspace: str, gate: GateId, limit: int) -> bool:
    return sum(len(each.live) for each in _shards(engine, workspace, gate)) >= limit


def ask(engine: Engine, workspace: str, gate: GateId, limit: int, *, chase: bool = False) -> bool:
    """Mark each holder as `wanted`, so that its end moves the line. False if a slot is free after all.

    With `chase`, a run that has a slot and has not begun is hinted: its worker may have died in between.
    """
    live = [(run, shard) for shard in _shards(engine, workspace, gate) for run in shard.live]

    def mark(holder: tuple[Run, Shard]) -> bool:
        run, shard = holder
        values = {"rev": holders(shard.item)[run["sk"]], "shard": str(shard.gate)}
        still = "#rev = :rev OR contains(#holds, :shard)"
        return "wanted" in run or engine.table.attempt(
            Update(key_of(run), {"wanted": True}, when=still, values=values)
        )

    if len(live) < limit or sum(engine.each(mark, live)) < limit:
        return False
    idle = (run for run, shard in live if chase and shard.gate not in held_by(run))
    run_items.post(engine, (run_items.hint(workspace, run["sk"]) | {"called": str(gate)} for run in idle))
    return True


def last_success_at(engine: Engine, workspace: str, trigger: str) -> int | None:
    """It is noted as a slot is reused, so until then the slot's run has it."""
    shards = _shards(engine, workspace, GateId("trigger", trigger))
    times = [
        time
        for each in shards
        for time in (each.item.get("last_success_at", 0), *_successes(each.item), *_times(each.runs.values()))
    ]
    return max(times, default=0) or None


def _is_success(run: Run) -> bool:
    return run["status"] == "succeeded" and not run_items.is_after_the_fact(run)


def _times(runs: Iterable[Run]) -> list[int]:
    return [run["started_at"] for run in runs if _is_success(run)]


def _successes(item: Mapping[str, Any]) -> list[int]:
    return [int(name[2:]) for name in item if name.startswith("t:")]


def _noting(seen: Iterable[int], more: Iterable[int]) -> dict[str, Any]:
    """DynamoDB has no `max`. So the latest time is an attribute's name, and those known to be earlier go."""
    times = sorted({*seen, *([max(more)] if more else [])})[-_MOST_FREED:]
    return {f"t:{time}": time == times[-1] or ABSENT for time in times}
