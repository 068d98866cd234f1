"""The deliveries that a paused workspace holds back. Only the hold is due, however many wait behind it."""

from itertools import islice

from runbell.aws.writes import Delete, Key, Put, Update, key_of
from runbell.core.delivery import proposals
from runbell.core.store import catalog, due, keys, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.records import Proposal, Row

BATCH = 100


def _key(workspace: str, name: str = "hold") -> Key:
    return Key(keys.partition(workspace, "hold"), name)


def park(engine: Engine, proposal: Proposal) -> None:
    workspace = keys.workspace_of(proposal)
    at = _key(workspace)
    engine.table.attempt(
        Update(key_of(proposal), {"held": True, **due.CLEAR}, expect={"w": proposal["w"]}),
        Put(_key(workspace, f"ticket#{proposal['sk']}"), {}),
        Update(at, due.recheck(engine, due.WORK, at)),
    )


def wake(engine: Engine, workspace: str) -> None:
    """Have the tick look now, and not within the minute."""
    at, now = _key(workspace), engine.now()
    if engine.table.attempt(Update(at, due.at(due.WORK, at, now), when="attribute_exists(#due_at)")):
        due.set_timer(engine, at, now)


def on_due(engine: Engine, hold: Row) -> None:
    workspace, at = keys.workspace_of(hold), key_of(hold)
    unchanged = {"w": hold["w"]}  # Else someone has parked or resumed since, and the hold stays due.
    if "pause" in catalog.get(engine, workspace, "workspace", workspace):
        engine.table.attempt(Update(at, due.recheck(engine, due.WORK, at), expect=unchanged))
        return
    tickets = list(islice(engine.table.query(at.pk, low="ticket#", page=BATCH), BATCH))
    engine.each(lambda ticket: _release(engine, ticket), tickets)
    if len(tickets) == BATCH:
        wake(engine, workspace)
    else:
        engine.table.attempt(Delete(at, expect=unchanged))


def _release(engine: Engine, ticket: Row) -> None:
    at = proposals.key(keys.workspace_of(ticket), ticket["sk"].removeprefix("ticket#"))
    changes = {"held": None, **due.at(due.WORK, at, engine.now() + run_items.HINT_GRACE)}
    if engine.table.attempt(Update(at, changes, expect={"held": True}), Delete(key_of(ticket))):
        proposals.send_hint(engine, at._asdict())
