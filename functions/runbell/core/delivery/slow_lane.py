"""One invocation at a time serves all the stack's slow endpoints, side by side, so that they share a slot."""

from collections.abc import Callable, Mapping
from typing import Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import Key, Update, claiming, key_of
from runbell.core.delivery import holds, proposals
from runbell.core.store import due, keys
from runbell.core.store.engine import Engine
from runbell.core.store.hints import DeliveryHint, SlowLaneHint
from runbell.core.store.records import Hold, SlowLane
from runbell.core.store.telemetry import recoverable
from runbell.parsing.times import SECOND

KEY = keys.stack_key("slow-lane")
ROUND = 20 * SECOND
"""For how long an invocation begins tries. The last can take as long again."""
AT_ONCE = 2
"""Tries at one endpoint, which is as many as the function's concurrency gives a prompt one."""
_LEASE = 70 * SECOND


def join(engine: Engine, hold: Key) -> None:
    lane: SlowLane = engine.table.write(Update(KEY, add={"holds": {" ".join(hold)}}))
    if lane.get("until", 0) <= engine.now():  # Otherwise the round that is under way asks for the next.
        _ask(engine)


def _ask(engine: Engine) -> None:
    with recoverable("sending the slow lane's hint"):
        engine.queue("deliveries").send(SlowLaneHint(slow_lane=True), tenant=lambda _: KEY.sk)


def emptied(hold: Hold) -> Update:
    """For after a read that found no ticket. It fails if a delivery has parked since `hold` was read."""
    return Update(key_of(hold), {"waiting": None, **due.CLEAR}, expect={"waiting": hold.get("waiting")})


def serve(engine: Engine, attempt: Callable[[DeliveryHint], None]) -> None:
    """One round. `attempt` makes a try at a proposal."""
    began = engine.now()
    held = {"until": began + _LEASE}
    try:
        lane: SlowLane = engine.table.write(claiming(KEY, held, began))
    except ConditionFailed:
        return

    def one(ticket: Mapping[str, Any]) -> None:
        if taken := holds.take(engine, ticket):
            attempt(proposals.hint_of(taken))

    def drain(name: str) -> None:
        at = Key(*name.split(" "))
        with recoverable("serving a slow endpoint"):
            while engine.now() < began + ROUND:
                hold: Hold = engine.table.get(at) or Hold()
                if batch := holds.tickets(engine, at, AT_ONCE):
                    engine.each(one, batch)
                elif engine.table.attempt(emptied(hold), Update(KEY, discard={"holds": {name}})):
                    return

    waiting = sorted(lane.get("holds", ()))
    engine.random.shuffle(waiting)  # There may be more of them than threads.
    engine.each(drain, waiting)
    try:
        lane = engine.table.write(Update(KEY, {"until": None}, expect=held))
    except ConditionFailed:
        return
    if lane.get("holds"):
        _ask(engine)
