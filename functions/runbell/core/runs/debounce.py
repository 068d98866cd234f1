"""`debounce`: one run for a burst of events, once it has gone quiet."""

from runbell.aws.writes import Put, Update
from runbell.core.intake import events
from runbell.core.runs import moves
from runbell.core.runs.facts import Facts
from runbell.core.runs.moves import Move
from runbell.core.store import keys, run_items
from runbell.parsing.times import DAY

MAX_BURST = 500
"""A debounced run takes at most so many events. The next begins another burst."""


def check(facts: Facts) -> Move | None:
    """The first run of a burst waits. Each later one hands it its event and is skipped."""
    rule, run = facts.trigger["debounce"], facts.run
    if rule is None:
        return None
    at, arrived = facts.claim_key("debounce", rule), run_items.arrival(run)
    held, leader = facts.holder(at)
    gathering = (leader.get("status"), leader.get("reason")) == ("waiting", "debounce")
    if gathering and arrived < leader["wake_at"] and len(leader.get("absorbed", ())) < MAX_BURST - 1:
        quiet = min(
            max(leader["wake_at"], arrived + rule["period"]), run_items.arrival(leader) + rule["max_wait"]
        )
        joining = Update(
            run_items.run_key(facts.workspace, leader["sk"]),
            {"wake_at": quiet},
            add={"absorbed": {run["event"]}, "rev": 1},
            expect={"status": "waiting", "reason": "debounce"},
            when="#wake_at <= :quiet",
            values={"quiet": quiet},
        )
        move = moves.skip("debounce", f"its event was given to run {leader['sk']}", leader["sk"])
        move.writes = [joining, events.pinning(facts.workspace, run["event"], leader["sk"])]
        return move
    lasts = keys.ttl(facts.now + rule["max_wait"] + DAY)
    leading = Put(at, {"run": run["sk"], "ttl": lasts}, expect={"run": held.get("run")})
    return Move(
        "waiting", "debounce", wake_at=arrived + min(rule["period"], rule["max_wait"]), writes=[leading]
    )
