"""Every change of a run's state goes through `move`, conditional on the revision that was read.

The revision is also the lease's token: whoever moved the run last is the only one who can move it next.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from runbell.aws.table import TRANSACTION, ConditionFailed
from runbell.aws.writes import ABSENT, ConditionCheck, Delete, Key, Put, Update, Write, key_of, present
from runbell.core.intake import events
from runbell.core.runs import gates, journal, lines, pools, slots
from runbell.core.store import due, keys, names, outbox, places, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.keys import GateId
from runbell.core.store.records import Effect, InLine, Run
from runbell.core.store.states import Reason, Status
from runbell.core.store.telemetry import log, recoverable
from runbell.parsing.times import DAY

_PINS = TRANSACTION - 1


@dataclass
class Move:
    status: Status
    reason: Reason | None = None
    changes: Run = field(default_factory=Run)
    holds: Collection[GateId] = ()
    """The slots and keys that the run keeps. It gives up all others."""
    taken: Collection[GateId] = ()
    """Slots taken since the run was read."""
    places: Collection[GateId] | None = None
    """The gates at which it has a place. None leaves those at its keys and screens as they are."""
    in_line: InLine | None = None
    waits_at: gates.Limit | None = None
    wake_at: int | None = None
    writes: Sequence[Write] = ()
    effects: Sequence[Effect] = ()
    goes_on: bool = False
    """The caller will itself see to the trigger's line."""


def unresolved_key(run: Run) -> Key:
    """Marks an unresolved run where the alert can read it consistently."""
    return Key(keys.state_partition(keys.workspace_of(run), run["status"], keys.name_of(run)), run["sk"])


def references(run: Run) -> list[str]:
    """The run's event, then those that a debounce gave it."""
    return [run["event"], *sorted(run.get("absorbed", ()))]


def pin_at(run: Run) -> int:
    """Most leave their line within a day. Until then, an event with days to live needs no pin."""
    return keys.time_of(run["sk"]) + (DAY if run["retention"] > events.MIN_LIFE + DAY else 0)


def pin_burst(engine: Engine, replay: Run) -> None:
    """Its own event was pinned as it was stored. The rest can be too many for that transaction."""
    others = references(replay)[1:]
    unended = ConditionCheck(key_of(replay), expect={"pinned": True})  # Or nothing would take them off.
    for start in range(0, len(others), _PINS):
        batch = others[start : start + _PINS]
        pins = (events.pinning(keys.workspace_of(replay), each, replay["sk"]) for each in batch)
        engine.table.attempt(*pins, unended)


def move(engine: Engine, run: Run, to: Move) -> Run:
    """The run as it then is. Raises `ConditionFailed` if it has moved, or one of `to.writes` is refused."""
    states.check(run["status"], to.status, to.reason)
    workspace = keys.workspace_of(run)
    changes = _changes(engine, run, to)
    moved = present(run | changes)
    if run["rev"] == 0 and run.get("pinned") and moved.get("pinned"):
        pin_burst(engine, run)  # Whoever made this replay may have died before doing so.
    effects = [*to.effects, *_effects(run, moved, engine.now())]
    stored = [outbox.store(engine, workspace, effects)] if effects else []
    others, stirred = _at_gates(engine, run, moved, to)
    writes = [
        Update(key_of(run), changes, expect={"rev": run["rev"]}),
        *_markers(run, moved),
        *others,
        *_at_journal(engine, run, moved),
        *stored,
    ]
    # A transaction does not answer with the run, so there is no telling that it was not `wanted`.
    moved = _commit(engine, writes, run, moved) or moved | {"wanted": True}
    # On AWS a line costs a hundredth of a run, and a start that nothing delayed says no more than its end.
    is_routine = (run["rev"], to.status) == (0, "running") and not engine.local
    if (run["status"], run.get("reason")) != (moved["status"], moved.get("reason")) and not is_routine:
        announce(engine, moved)
    with recoverable("following up a run's move"):
        _follow_up(engine, run, moved, to, stirred)
    for each in stored:
        outbox.flush(engine, each)
    return moved


def _at_journal(engine: Engine, run: Run, moved: Run) -> list[Update]:
    if "journal" not in run:
        return [journal.keeping(engine, moved)] if "journal" in moved else []
    return journal.releasing(engine, run) if "ended_at" in moved and "ended_at" not in run else []


def _effects(run: Run, moved: Run, now: int) -> Iterator[Effect]:
    if moved.get("unresolved") and not run.get("unresolved"):
        yield {"do": "report", "run": run["sk"], "rev": moved["rev"]}
    if "waits_for" in run and run_items.is_occurrence(run) and now < run.get("wake_at", 0):
        yield {"do": "rejudge", "run": run["sk"]}
    if moved["status"] in states.ENDED and run["status"] not in states.ENDED:
        # One that is cancelled as it runs may have begun a wait since it was read.
        if "open_waits" in moved or "lease_until" in moved:
            yield {"do": "abandon", "run": run["sk"]}
        if "case" in run:
            yield {"do": "count_case", "run": run["sk"]}


def _at_gates(engine: Engine, run: Run, moved: Run, to: Move) -> tuple[list[Write], set[GateId]]:
    """`to.writes` with those to places and gates, and the gates at which it may now be another's turn."""
    workspace, before, after = keys.workspace_of(run), {*places.of(run)}, {*places.of(moved)}
    writes = {each.key: each for each in to.writes}
    freed = {gate for gate in slots.keys_held(run) if gate not in to.holds}
    writes |= {each.key: each for each in (gates.releasing(run, gate) for gate in sorted(freed))}
    left = {gate for gate in before - after if gate.kind != "arrivals"}
    stirred = (freed | left) - {gate._replace(shard=0) for gate in to.holds} | (
        {to.waits_at.gate} if to.waits_at else set()
    )
    for gate in sorted(stirred):
        at = places.gate_key(workspace, gate)
        size = to.waits_at.size if to.waits_at and to.waits_at.gate == gate else None
        writes[at] = gates.arming(engine, cast(Update, writes.get(at) or Update(at)), size)
    dropped = (Delete(places.key(run, gate)) for gate in sorted(before - after))
    taken = (places.taking(moved, gate) for gate in sorted(after - before))
    return [*writes.values(), *dropped, *taken], stirred


def _places(run: Run, to: Move) -> Iterable[GateId]:
    if to.places is not None or to.status in states.ENDED:
        return to.places or ()
    kinds = ("key",) if "screened" in run | to.changes else ("key", "arrivals")
    return (gate for gate in places.of(run) if gate.kind in kinds)


def _changes(engine: Engine, run: Run, to: Move) -> Run:
    key, now = key_of(run), engine.now()
    ending = to.status in states.ENDED and run["status"] != to.status
    unresolved = to.status in states.BAD and (ending or to.changes.get("unresolved", run.get("unresolved")))
    changes: Run = {
        "status": to.status,
        "reason": to.reason or ABSENT,
        "rev": run["rev"] + 1,
        "holds": places.names(to.holds) or ABSENT,
        "places": places.names(_places(run, to)) or ABSENT,
        "in_line": to.in_line or ABSENT,
        "waits_at": str(to.waits_at.gate) if to.waits_at else ABSENT,
        "wake_at": to.wake_at or ABSENT,
    }
    if "ticket" in run:
        changes |= {"ticket": ABSENT, "held_until": ABSENT}
    if "waits_for" in run:
        waited = run.get("waited", 0) + min(now, run.get("wake_at", now)) - run["waits_since"]
        changes |= {"waits_for": ABSENT, "waits_since": ABSENT, "waited": max(waited, 0), "note": ABSENT}
    changes |= to.changes | run_items.state_keys(key, to.status, to.reason, bool(unresolved))
    changes["unresolved"] = unresolved or ABSENT
    changes |= run_items.durable(run) if changes.get("journal") else {}
    changes |= run_items.POOLED if changes.get("pool") and "backfill" not in run else {}
    if "claim" in run and "lease_until" in changes:
        changes |= {"claim": ABSENT, "alive_until": ABSENT}
    if to.status in states.ENDED:
        # A cooldown reads the run that started it, so the record must last as long.
        kept = max(now + run["retention"], (run | changes).get("cooldown_until") or 0)
        changes |= {
            "ended_at": now if ending else run["ended_at"],
            "ttl": ABSENT if unresolved else keys.ttl(kept),
        }
    elif run["status"] in states.ENDED:
        changes |= {"ended_at": ABSENT, "ttl": ABSENT}
    if unresolved or _needs_a_pin(run, to, now):
        changes["pinned"] = True
    elif to.status in states.ENDED:
        changes["pinned"] = ABSENT
    changes |= _due(engine, run | changes | {"status": run["status"]}, to)
    return changes


def _needs_a_pin(run: Run, to: Move, now: int) -> bool:
    """A run that hands over from attempt to attempt can outlast its event without ever waiting."""
    if to.in_line == "fresh" or (run["status"], to.status) == ("running", "queued"):
        return pin_at(run) <= now
    return to.status == "waiting"


def _due(engine: Engine, run: Run, to: Move) -> Any:
    key, now = key_of(run), engine.now()
    if to.wake_at is not None:
        return due.at(due.TIMER, key, to.wake_at)
    if run.get("alive_until"):
        return due.at(due.WORK, key, run_items.held_until(run))
    if to.status == "running":
        # Moving a due time costs two index writes, and most runs end before the one they have.
        if run.get("due_lane", "").startswith(due.WORK) and run["due_at"] <= run["lease_until"]:
            return {}
        return due.at(due.WORK, key, run["lease_until"])
    if to.in_line or to.waits_at:
        return due.CLEAR
    if (run["status"], to.status) == ("queued", "queued"):
        return {}
    if to.status not in states.ENDED:
        return due.at(due.WORK, key, now + run_items.HINT_GRACE)
    return due.at(due.WORK, key, run["lease_until"]) if to.holds else due.CLEAR


def _markers(run: Run, moved: Run) -> list[Write]:
    writes: list[Write] = []
    before, after = run.get("in_line", "fresh"), moved.get("in_line", "fresh")
    if before not in ("fresh", after):
        writes.append(Delete(lines.ticket_key(run, before)))
    if after not in ("fresh", before):
        writes.append(Put(lines.ticket_key(run, after), {}))
    if "ticket" in run:
        gate = places.gate_key(keys.workspace_of(run), keys.gate_id(run["ticket"]))
        writes.append(Delete(Key(gate.pk, f"ticket#{run['sk']}")))
    if moved.get("unresolved") and not run.get("unresolved"):
        writes.append(Put(unresolved_key(moved), {}))
    if run.get("unresolved") and not moved.get("unresolved"):
        writes.append(Delete(unresolved_key(run)))
    return writes


def _commit(engine: Engine, writes: list[Write], run: Run, moved: Run) -> Any:
    if not moved.get("pinned") or run.get("pinned"):
        return engine.table.write(*writes)
    pin = events.pinning(keys.workspace_of(run), run["event"], run["sk"])
    try:
        return engine.table.write(*writes, pin)
    except ConditionFailed as failure:
        if list(failure.failed) != [pin.key]:
            raise
        return engine.table.write(*writes)  # The event is gone already, and the run must still end.


def announce(engine: Engine, run: Run) -> None:
    """Log a run's new state, and count it for the metrics."""
    if run["status"] in ("succeeded", "dead", "skipped"):
        engine.counts[run["status"].capitalize()] += 1
    with recoverable("logging a run"):
        called = names.of(engine, keys.workspace_of(run), names.PRIMED)
        fields: dict[str, Any] = {name: run.get(name) for name in ("status", "reason", "attempts", "error")}
        fields |= {
            "trigger": called.shown("trigger", keys.name_of(run)),
            "job": called.shown("job", run["job"]),
        }
        log("run", workspace=keys.workspace_of(run), run=run["sk"], **fields)


def _follow_up(engine: Engine, run: Run, moved: Run, to: Move, stirred: set[GateId]) -> None:
    key, workspace = key_of(run), keys.workspace_of(run)
    run_items.note_pool(engine, moved)
    given_up = {gate for gate in (*slots.held_by(run), *to.taken) if gate.kind == "slots"} - {*to.holds}
    for shard in sorted(given_up):
        slots.keep_spare(engine, workspace, slots.spare_of(moved, shard))
    if to.status == "queued" and run["status"] != "queued":
        # Thousands of durable runs may go on at once, and must not keep the express workers busy.
        is_routine = "waits_for" in run or run["status"] == "running"
        run_items.send_hints(engine, [key], express=run_items.is_express(run) and not is_routine)
    wanted = {shard._replace(shard=0) for shard in given_up if "wanted" in moved}
    # At a job's slots, the run that has just found them full, or come in behind others, changes nothing.
    quiet = {to.waits_at.gate} if to.waits_at and to.waits_at.gate.kind == "slots" else set()
    for gate in sorted((stirred | wanted) - quiet):
        if (gate.scope, gate.kind) != ("trigger", "slots"):
            gates.wake(engine, workspace, gate)
            if "pool" in moved and gate.kind == "slots":
                pools.stir(engine, workspace, moved["pool"], gate.owner)
        elif not to.goes_on:
            lines.call_if_open(engine, lines.key(workspace, gate.owner))
    due.set_timer(engine, key, to.wake_at or moved.get("alive_until"))
    if run.get("pinned") and not moved.get("pinned"):
        engine.each(
            lambda each: events.unpin(engine, workspace, each, key.sk, run["retention"]), references(run)
        )


def amend(engine: Engine, run: Run, changes: Run, writes: Sequence[Write] = ()) -> Run:
    """Change the record of an ended run."""
    return move(
        engine, run, Move(run["status"], run.get("reason"), changes, slots.held_by(run), writes=writes)
    )


def skip(reason: Reason, note: str, related: str | None = None) -> Move:
    return Move("skipped", reason, {"note": note, "related": related or ABSENT})
