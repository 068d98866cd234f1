"""`debounce`: one run for a burst of events, once it has gone quiet."""

from runbell.aws.writes import Put, Update
from runbell.core.intake import events
from runbell.core.runs import moves
from runbell.core.runs.facts import Facts
from runbell.core.runs.moves import Move
from runbell.core.store import keys, places, run_items
from runbell.core.store.keys import GateId
from runbell.core.store.records import Run
from runbell.parsing.times import DAY

MAX_BURST = 500
"""A debounced run takes at most so many events. The next begins another burst."""
MAX_BYTES = 32 * 1024 * 1024
"""And so many bytes of them, as its worker must hold them all."""


def check(facts: Facts) -> Move | None:
    """The first run of a burst waits. Each later one hands it its event and is skipped."""
    rule, run = facts.trigger["debounce"], facts.run
    if rule is None:
        return None
    at, arrived = facts.claim_key("debounce", rule), run_items.arrival(run)
    held, leader = facts.holder(at)
    gathering = (leader.get("status"), leader.get("reason")) == ("waiting", "debounce")
    size = len(facts.body)
    fits = len(leader.get("absorbed", ())) < MAX_BURST - 1 and leader.get("gathered", 0) + size <= MAX_BYTES
    if gathering and arrived < leader["wake_at"] and fits:
        quiet = min(
            max(leader["wake_at"], arrived + rule["period"]), run_items.arrival(leader) + rule["max_wait"]
        )
        joining = Update(
            run_items.run_key(facts.workspace, leader["sk"]),
            {"wake_at": quiet},
            add={"absorbed": {run["event"]}, "gathered": size, "rev": 1},
            expect={"rev": leader["rev"]},
        )
        move = moves.skip("debounce", f"its event was given to run {leader['sk']}", leader["sk"])
        move.writes = [joining, events.pinning(facts.workspace, run["event"], leader["sk"])]
        return move
    lasts = keys.ttl(facts.now + rule["max_wait"] + DAY)
    leading = Put(at, {"run": run["sk"], "ttl": lasts}, expect={"run": held.get("run")})
    gate = places.keyed(GateId("debounce", facts.trigger["name"]), facts.key("debounce", rule))
    changes: Run = {"gathers_at": str(gate), "gathered": size}
    quiet = arrived + min(rule["period"], rule["max_wait"])
    return Move("waiting", "debounce", changes, wake_at=quiet, writes=[leading])
