"""Every change of a run's state goes through `move`, conditional on the revision that was read.

The revision is also the lease's token: whoever moved the run last is the only one who can move it next.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, Delete, Key, Put, Update, Write, key_of, present
from runbell.core.intake import events
from runbell.core.runs import gates
from runbell.core.store import due, keys, names, outbox, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.keys import GateId
from runbell.core.store.records import Effect, Run
from runbell.core.store.states import Reason, Status
from runbell.core.store.telemetry import log, recoverable


@dataclass
class Move:
    status: Status
    reason: Reason | None = None
    changes: Run = field(default_factory=Run)
    holds: Collection[GateId] = ()
    """The gates that the run keeps. It gives up all others."""
    taken: Collection[GateId] = ()
    """Gates acquired since the run was read."""
    park_at: gates.Limit | None = None
    held_until: int | None = None
    """Parked for a reason that stops the whole trigger, at least until then or until something changes."""
    wake_at: int | None = None
    writes: Sequence[Write] = ()
    effects: Sequence[Effect] = ()


def unresolved_key(run: Run) -> Key:
    """Marks an unresolved run where the alert can read it consistently."""
    return Key(keys.state_partition(keys.workspace_of(run), run["status"], keys.name_of(run)), run["sk"])


def references(run: Run) -> list[str]:
    """The run's event, then those that a debounce gave it."""
    return [run["event"], *sorted(run.get("absorbed", ()))]


def move(engine: Engine, run: Run, to: Move) -> Run:
    """The run as it then is. Raises `ConditionFailed` if it has moved, or one of `to.writes` is refused."""
    states.check(run["status"], to.status, to.reason)
    workspace = keys.workspace_of(run)
    changes = _changes(engine, run, to)
    moved = present(run | changes)
    in_line = [keys.gate_id(run["ticket"])] if "ticket" in run else []
    given_up = {*gates.held_by(run), *to.taken, *in_line} - {*to.holds}
    # Nobody may be due to visit a key, so it is freed with the run. Other gates are too busy to join in.
    with_run = {gate for gate in gates.held_by(run) if gate in given_up and gate.key}
    effects = list(to.effects)
    if moved.get("unresolved") and not run.get("unresolved"):
        effects.append({"do": "report", "run": run["sk"], "rev": moved["rev"]})
    stored = [outbox.store(engine, workspace, effects)] if effects else []
    writes = [
        Update(key_of(run), changes, expect={"rev": run["rev"]}),
        *_markers(run, moved),
        *(gates.releasing(engine, moved, gate, run["rev"]) for gate in sorted(with_run)),
        *stored,
        *to.writes,
    ]
    moved = _commit(engine, writes, run, moved) or moved
    if (run["status"], run.get("reason")) != (moved["status"], moved.get("reason")):
        announce(engine, moved)
    with recoverable("following up a run's move"):
        _follow_up(engine, run, moved, to, given_up - with_run, with_run)
    for each in stored:
        outbox.flush(engine, each)
    return moved


def _changes(engine: Engine, run: Run, to: Move) -> Run:
    key, now = key_of(run), engine.now()
    ending = to.status in states.ENDED and run["status"] != to.status
    unresolved = to.status in states.BAD and (ending or to.changes.get("unresolved", run.get("unresolved")))
    changes: Run = {
        "status": to.status,
        "reason": to.reason or ABSENT,
        "rev": run["rev"] + 1,
        "holds": sorted(map(str, to.holds)) or ABSENT,
        "ticket": str(to.park_at.gate) if to.park_at else ABSENT,
        "wake_at": to.wake_at or ABSENT,
    }
    changes |= to.changes | run_items.state_keys(key, to.status, to.reason, bool(unresolved))
    changes["unresolved"] = unresolved or ABSENT
    if to.status in states.ENDED:
        # A cooldown reads the run that started it, so the record must last as long.
        kept = max(now + run["retention"], (run | changes).get("cooldown_until") or 0)
        changes |= {
            "ended_at": now if ending else run["ended_at"],
            "ttl": ABSENT if unresolved else keys.ttl(kept),
        }
    elif run["status"] in states.ENDED:
        changes |= {"ended_at": ABSENT, "ttl": ABSENT}
    if to.status == "waiting" or unresolved:
        changes["pinned"] = True
    elif to.status in states.ENDED:
        changes["pinned"] = ABSENT
    changes |= _due(engine, run | changes, to)
    return changes


def _due(engine: Engine, run: Run, to: Move) -> Any:
    key, now = key_of(run), engine.now()
    if to.wake_at is not None:
        return due.at(due.TIMER, key, to.wake_at)
    if to.status == "running":
        # Moving a due time costs two index writes, and most runs end before the one they have.
        if run.get("due_lane", "").startswith(due.WORK) and run["due_at"] <= run["lease_until"]:
            return {}
        return due.at(due.WORK, key, run["lease_until"])
    if to.status not in states.ENDED:
        return due.at(due.WORK, key, now + run_items.HINT_GRACE)
    return due.at(due.WORK, key, run["lease_until"]) if to.holds else due.CLEAR


def _markers(run: Run, moved: Run) -> list[Write]:
    writes: list[Write] = []
    if run.get("ticket") not in (None, moved.get("ticket")):
        writes.append(Delete(gates.ticket_key(run, run["ticket"])))
    if "ticket" in moved:
        writes.append(Put(gates.ticket_key(run, moved["ticket"]), {"rev": moved["rev"]}))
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


def _follow_up(
    engine: Engine, run: Run, moved: Run, to: Move, release: set[GateId], freed: set[GateId]
) -> None:
    key, workspace = key_of(run), keys.workspace_of(run)
    if to.park_at:
        # Arm before the run's own due time goes, so that one of the two always brings it back.
        gate = gates.arm(engine, moved, to.park_at, to.held_until)
        engine.table.attempt(Update(key, due.CLEAR, expect={"rev": moved["rev"]}))
        if to.park_at.gate not in release:
            gates.fill(engine, gate)
    for gate_id in sorted(release):
        gates.release(engine, moved, gate_id, run["rev"])
    for gate in engine.table.get_many(gates.key(workspace, each) for each in sorted(freed)).values():
        gates.fill(engine, gate)
    if to.status == "queued":
        run_items.send_hints(engine, [key])
    due.set_timer(engine, key, to.wake_at)
    if run.get("pinned") and not moved.get("pinned"):
        engine.each(
            lambda each: events.unpin(engine, workspace, each, key.sk, run["retention"]), references(run)
        )


def amend(engine: Engine, run: Run, changes: Run, writes: Sequence[Write] = ()) -> Run:
    """Change the record of an ended run."""
    return move(
        engine, run, Move(run["status"], run.get("reason"), changes, gates.held_by(run), writes=writes)
    )


def skip(reason: Reason, note: str, related: str | None = None) -> Move:
    return Move("skipped", reason, {"note": note, "related": related or ABSENT})
