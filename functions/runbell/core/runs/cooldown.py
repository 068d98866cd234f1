"""`cooldown`: skips an event that follows a run too closely."""

from runbell.aws.writes import Put
from runbell.core.runs import moves
from runbell.core.runs.facts import Facts
from runbell.core.runs.moves import Move
from runbell.core.store import due, keys, run_items
from runbell.core.store.records import Run


def check(facts: Facts, *, claim: bool = True) -> Move | None:
    """The period is measured between arrivals, so a backlog does not change who is skipped."""
    rule, run = facts.trigger["cooldown"], facts.run
    if rule is None:
        return None
    at, arrived = facts.claim_key("cooldown", rule), run_items.arrival(run)
    while True:
        held, earlier = facts.holder(at)
        if held.get("run") == run["sk"]:
            return None
        # Another worker may have taken a later event first, so an earlier one can be within its period too.
        if abs(arrived - held.get("at", -due.NEVER)) < rule["period"] and _did_or_may_run(earlier):
            return moves.skip("cooldown", f"within the cooldown of run {held['run']}", held["run"])
        if not claim or held.get("at", 0) > arrived + rule["period"]:
            return None
        mine = {
            "run": run["sk"],
            "at": arrived,
            "ttl": keys.ttl(facts.now + rule["period"] + run["retention"]),
        }
        if facts.engine.table.attempt(Put(at, mine, expect={"run": held.get("run")})):
            return None


def _did_or_may_run(run: Run) -> bool:
    if run.get("status") == "skipped":
        return run["reason"] == "debounce"
    return run.get("status") not in ("dead", "cancelled")
