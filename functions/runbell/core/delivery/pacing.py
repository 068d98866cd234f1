"""Keeps an endpoint that is slow, or hangs, from taking all of the deliver function's concurrency.

An endpoint that has just answered promptly is not held at all. One that has been slow lately waits for the
`slow_lane`. Any other gets one try, its trial, and the rest of its deliveries wait to see how that goes.
Waiting uses up no try.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, Key, Update, key_of
from runbell.core.delivery import holds, slow_lane
from runbell.core.store import due, keys
from runbell.core.store.engine import Engine
from runbell.core.store.records import Hold, Proposal
from runbell.core.store.telemetry import recoverable
from runbell.parsing.times import MINUTE, SECOND

SLOW = SECOND
PROMPT_FOR = 10 * SECOND
_PENALTY, _MAX_PENALTY = 30, 10 * MINUTE
"""A slow try is held against its endpoint for so many times its length, so trials take little of a slot."""
_TRIAL = 45 * SECOND
"""Longer than a try, and over by the time that a hold is next due."""


@dataclass
class Turn:
    hold: Hold
    on_trial: bool = False
    in_lane: bool = False
    took: int | None = None
    """How long the request took, if one was made."""


def hold_key(workspace: str, endpoint_id: str) -> Key:
    return Key(keys.partition(workspace, "hold", endpoint_id), "hold")


def key(proposal: Proposal) -> Key:
    return hold_key(keys.workspace_of(proposal), proposal["endpoint_id"])


@contextmanager
def turn(engine: Engine, proposal: Proposal, hold: Hold, *, in_lane: bool) -> Iterator[Turn | None]:
    """Goes round a try. `hold` is its endpoint's, as just read. None means that the try is not to be made."""
    given = Turn(hold, in_lane=True) if in_lane else _admit(engine, proposal, hold)
    try:
        yield given
    finally:
        if given:
            with recoverable("noting an endpoint's pace"):
                _settle(engine, key(proposal), given)


def _admit(engine: Engine, proposal: Proposal, hold: Hold) -> Turn | None:
    at = key(proposal)
    while True:
        now = engine.now()
        is_slow = hold.get("slow_until", 0) > now
        if not is_slow and hold.get("prompt_until", 0) > now:
            return Turn(hold)
        try:
            if is_slow or hold.get("trial_until", 0) > now:
                _park(engine, proposal, hold)
                return None
            unchanged = {"trial_until": hold.get("trial_until"), "slow_until": hold.get("slow_until")}
            trial = Update(at, {"trial_until": now + _TRIAL}, expect=unchanged)
            return Turn(engine.table.write(trial), on_trial=True)
        except ConditionFailed as failure:
            if key_of(proposal) in failure.failed:
                return None
            hold = failure.old


def _park(engine: Engine, proposal: Proposal, hold: Hold) -> None:
    """The first to wait calls for the lane, unless there is a trial, whose end will."""
    at, is_first = key(proposal), "waiting" not in hold
    changes: Hold = {"waiting": engine.stamp()}
    if is_first:  # Later ones must not put off the look that makes good a lost hint.
        changes |= due.at(due.WORK, at, engine.now() + due.RECHECK)
    as_read = "attribute_not_exists(#waiting)" if is_first else "attribute_exists(#waiting)"
    arming = Update(at, changes, expect={"trial_until": hold.get("trial_until")}, when=as_read)
    engine.table.write(*holds.parking(at, proposal), arming)
    if is_first:
        with recoverable("calling for the slow lane"):
            _move_on(engine, hold | changes)


def _settle(engine: Engine, at: Key, turn: Turn) -> None:
    now, hold = engine.now(), turn.hold
    changes: Hold = {"trial_until": ABSENT} if turn.on_trial else {}
    if turn.took is not None and turn.took >= SLOW:
        until = max(now + min(_PENALTY * turn.took, _MAX_PENALTY), hold.get("slow_until", 0))
        changes |= {"slow_until": until, "prompt_until": ABSENT}
    elif turn.took is not None and not turn.in_lane and hold.get("prompt_until", 0) < now + PROMPT_FOR // 2:
        changes["prompt_until"] = now + PROMPT_FOR
    if changes and "waiting" in (hold := engine.table.write(Update(at, changes))) and not turn.in_lane:
        _move_on(engine, hold)


def lost(engine: Engine, proposal: Proposal) -> None:
    """A try that never reported back may have held its slot until the function was ended."""
    engine.table.write(Update(key(proposal), {"slow_until": engine.now() + _MAX_PENALTY}))


def _move_on(engine: Engine, hold: Hold) -> None:
    """Send those that wait wherever they now belong."""
    at, now = key_of(hold), engine.now()
    if hold.get("slow_until", 0) > now:
        slow_lane.join(engine, at)
    elif hold.get("trial_until", 0) <= now and holds.let_go(engine, at):
        engine.table.attempt(slow_lane.emptied(hold))


def on_due(engine: Engine, hold: Hold) -> None:
    """While any wait, this makes good each minute a hint that was lost, or a trial or round that died."""
    at = key_of(hold)
    again = Update(at, due.at(due.WORK, at, engine.now() + due.RECHECK), when="attribute_exists(#waiting)")
    if engine.table.attempt(again):
        _move_on(engine, hold)
