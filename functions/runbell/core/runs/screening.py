"""What is settled before any limit: whether a run can happen at all, and its loops, cooldown and debounce.

The last two go by arrivals, so their runs are screened in the order of their places, by whoever comes first.
"""

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, key_of
from runbell.core.runs import cooldown, debounce, gates, loops, moves, schedules, slots
from runbell.core.runs import facts as facts_
from runbell.core.runs.facts import Facts
from runbell.core.runs.moves import Move
from runbell.core.store import keys, places, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.keys import GateId
from runbell.core.store.records import Place, Run
from runbell.parsing import exprs

_AT_A_GO = 50
"""Then the next is hinted, so that a flood does not keep one worker from the run that it came for."""


def verdict(facts: Facts, *, claim: bool = True) -> Move | None:
    """None if the run may go on to its limits."""
    try:
        return _impossible(facts) or _screen(facts, claim)
    except exprs.ExprError as error:
        return failed(error)


def failed(error: exprs.ExprError) -> Move:
    return Move("dead", "expression", {"error": str(error)[:500]})


def may_skip(facts: Facts) -> bool:
    """An occurrence is skipped where an event's run would wait, unless it has begun its work."""
    return run_items.is_occurrence(facts.run) and not facts.started


def _impossible(facts: Facts) -> Move | None:
    run = facts.run
    if not facts.event:
        return Move("dead", "error", {"error": "the run's event has expired"})
    if "archived" in facts.job_item:
        return Move("dead", "error", {"error": f"the job {facts.shown('job')} is no longer in runbell.yaml"})
    if "fault" in run:
        raise exprs.ExprError(run["fault"])
    if may_skip(facts) and schedules.is_missed(facts.trigger, run, facts.now):
        return schedules.missing(facts.trigger)
    return None


def _screen(facts: Facts, claim: bool) -> Move | None:
    if "screened" in facts.run:
        return None
    if "replay_of" in facts.run:
        cooldown.check(facts)  # A replay is never skipped, but later events are within its period.
        return None
    return loops.check(facts) or _repeats(facts, claim)


def _repeats(facts: Facts, claim: bool) -> Move | None:
    """The cooldown comes first, unless it shares the debounce's key and would leave it nothing."""
    cooling, gathering = facts.trigger["cooldown"], facts.trigger["debounce"]
    burst = debounce.check(facts)
    if burst and burst.status == "skipped" and cooling and gathering and cooling["key"] == gathering["key"]:
        return burst
    return cooldown.check(facts, claim=claim) or burst


def record(facts: Facts, move: Move) -> Run:
    """Make a move that was decided on these facts, and note them on the run."""
    run, trigger = facts.run, facts.trigger
    move.changes |= {"screened": True, "job": trigger["job"]}
    if facts.job["runner"] or "pool" in run:
        move.changes["pool"] = facts.job["runner"] or ABSENT
    if facts.started and run["job"] != trigger["job"]:
        move.changes["earlier_jobs"] = {run["job"], *run.get("earlier_jobs", ())}
    if move.status == "running" or "versions" not in run:
        move.changes["versions"] = f"{facts.job_item['version']} {facts.trigger_item['version']}"
    if run.get("reason") == "backfill" and move.reason in states.BLOCKED:
        move.changes["ready_at"] = facts.now  # Its turn has only now come.
    if trigger["cooldown"] and move.status != "skipped":
        move.changes["cooldown_until"] = run["created_at"] + trigger["cooldown"]["period"]
    return moves.move(facts.engine, run, move)


def arrivals(run: Run) -> set[GateId]:
    return {gate for gate in places.of(run) if gate.kind == "arrivals" and "screened" not in run}


def catch_up(engine: Engine, workspace: str, behind: set[GateId], own: Facts | None = None) -> Place | None:
    """Screen the runs at these gates, oldest first. Returns the first that is left for someone else.

    Whoever screens a run looks again afterwards. So a worker that finds it is not alone can leave.
    """
    for turn in range(_AT_A_GO + 1):
        firsts = [
            (each, gate) for gate in sorted(behind) for each in places.front(engine, workspace, gate, 1)[1]
        ]
        if not firsts:
            return None
        place, gate = min(firsts, key=lambda each: each[0]["sk"])
        at = run_items.run_key(workspace, place["run"])
        if turn == _AT_A_GO:
            run_items.send_hints(engine, {run_items.run_key(workspace, each["run"]) for each, _ in firsts})
            break
        is_own = own is not None and at == key_of(own.run)
        facts = own if is_own and turn == 0 else facts_.read(engine, at)
        if facts is None or gate not in arrivals(facts.run):
            gates.drop_if_stale(engine, gate, place, engine.table.get(at))
        elif not arrivals(facts.run) <= behind:
            behind = behind | arrivals(facts.run)
        elif _was_beaten(facts, hint=not is_own):
            break
    return place


def _was_beaten(facts: Facts, *, hint: bool) -> bool:
    run = facts.run
    passing = Move(run["status"], run.get("reason"), {}, slots.held_by(run), in_line=run.get("in_line"))
    try:
        moved = record(facts, verdict(facts) or passing)
    except ConditionFailed as failure:
        return "screened" in failure.failed.get(key_of(run), {})
    if hint and moved["status"] == "queued":  # Its own may have come already, and left it to this worker.
        run_items.send_hints(facts.engine, [key_of(run)])
    return False


def has_caught_up(engine: Engine, run: Run) -> bool:
    """A burst is not over while an event that arrived in time has yet to be screened."""
    if "gathers_at" not in run:
        return True
    left = catch_up(engine, keys.workspace_of(run), {keys.gate_id(run["gathers_at"])})
    return left is None or keys.time_of(left["run"]) >= run["wake_at"]
