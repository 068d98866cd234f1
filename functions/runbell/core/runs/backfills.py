"""A backfill's runs go one at a time, through a concurrency key that is the trigger's own.

An occurrence that falls due meanwhile takes that key too, ahead of them. `operate.backfilling` makes them.
"""

from runbell.core.runs import slots
from runbell.core.runs.facts import Facts
from runbell.core.runs.moves import Move
from runbell.core.store import keys, places, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.keys import GateId
from runbell.core.store.records import Run, Trigger
from runbell.parsing.times import MINUTE, SECOND

NOTE = "a backfill's runs go one at a time, and it is not its turn"
_KEY = "backfill"
"""Any other key is a digest."""
_REQUEST = MINUTE
"""A request has made all its runs by so long after it marked the trigger."""


def gate(trigger: str) -> GateId:
    return GateId("trigger", trigger, _KEY)


def is_gate(gate: GateId) -> bool:
    return gate.key == _KEY


def taking_turns(trigger: str) -> Run:
    """For a new run."""
    return {"takes_turns": True, "places": places.names([gate(trigger)])}


def is_under_way(engine: Engine, trigger: Trigger) -> bool:
    if "backfilled_at" not in trigger:
        return False
    if engine.now() < trigger["backfilled_at"] + _REQUEST:
        return True
    own, waiting = places.front(engine, keys.workspace_of(trigger), gate(trigger["sk"]), 1)
    return bool(waiting or slots.holders(own))


def going_first(trigger: str, occurrence: int) -> Run:
    """For the schedule's own occurrence, which must not wait for the whole of a backfill."""
    return taking_turns(trigger) | {"order": f"!{keys.floor(occurrence)}_{trigger}"}


def overlap(facts: Facts) -> Move | None:
    """An occurrence from before the backfill has no key to hand on, so the first in turn keeps looking."""
    if "backfill" not in facts.run or facts.started or "last_real" not in facts.trigger_item:
        return None
    last = run_items.find(facts.engine, facts.workspace, facts.trigger_item["last_real"])
    if not last or "takes_turns" in last or not run_items.is_unended(last):
        return None
    wait = min(max((facts.now - facts.run["created_at"]) // 10, 5 * SECOND), 5 * MINUTE)
    changes: Run = {"note": f"run {last['sk']} has not ended"}
    own = [gate(keys.name_of(facts.run))]  # With a place at another key, it could hold up that very run.
    return Move("waiting", "backfill", changes, places=own, wake_at=facts.now + wait)
