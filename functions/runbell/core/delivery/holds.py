"""A hold keeps deliveries back, each with a ticket. Only the hold is due, however many wait behind it."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from runbell.aws.writes import Delete, Key, Put, Update, Write, key_of
from runbell.core.delivery import proposals
from runbell.core.store import due, keys, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.records import Proposal

BATCH = 100
_TICKET = "ticket#"


def parking(hold: Key, proposal: Proposal) -> list[Write]:
    """Put these in a transaction that makes the hold due."""
    return [
        Update(key_of(proposal), {"held": True, **due.CLEAR}, expect={"w": proposal["w"]}),
        Put(Key(hold.pk, _TICKET + proposal["sk"]), {"endpoint_id": proposal["endpoint_id"]}),
    ]


def tickets(engine: Engine, hold: Key, count: int) -> list[Mapping[str, Any]]:
    """The oldest."""
    return list(islice(engine.table.query(hold.pk, low=_TICKET, page=count), count))


def take(engine: Engine, ticket: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Enough of the proposal for a hint, or None if another took it. It is due again, lest nobody try it."""
    at = proposals.key(keys.workspace_of(ticket), ticket["sk"].removeprefix(_TICKET))
    changes = {"held": None, **due.at(due.WORK, at, engine.now() + run_items.HINT_GRACE)}
    is_taken = engine.table.attempt(Update(at, changes, expect={"held": True}), Delete(key_of(ticket)))
    return {**ticket, **at._asdict()} if is_taken else None


def let_go(engine: Engine, hold: Key) -> bool:
    """Put a batch back on the queue. Returns whether that was all of them, and else has the tick go on."""

    def release(ticket: Mapping[str, Any]) -> None:
        if taken := take(engine, ticket):
            proposals.send_hint(engine, taken)

    batch = tickets(engine, hold, BATCH)
    engine.each(release, batch)
    if len(batch) == BATCH:
        wake(engine, hold)
    return len(batch) < BATCH


def wake(engine: Engine, hold: Key) -> None:
    """Have the tick look now, and not within the minute."""
    now = engine.now()
    if engine.table.attempt(Update(hold, due.at(due.WORK, hold, now), when="attribute_exists(#due_at)")):
        due.set_timer(engine, hold, now)
