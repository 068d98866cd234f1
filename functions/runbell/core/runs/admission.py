"""The one place that decides whether a run starts, waits, is skipped or cannot run at all."""

from dataclasses import replace

from runbell.aws.table import ConditionFailed, is_newer, pause
from runbell.aws.writes import ABSENT, Write, key_of
from runbell.config.compiled import Overflow, TriggerDefinition
from runbell.core.runs import budgets, cooldown, debounce, gates, loops, moves, pauses, schedules, waits
from runbell.core.runs import facts as facts_
from runbell.core.runs.facts import Facts
from runbell.core.runs.gates import Limit
from runbell.core.runs.moves import Move
from runbell.core.store import due, keys, run_items, secrets
from runbell.core.store.engine import Engine
from runbell.core.store.keys import GateId
from runbell.core.store.records import Event, Grant, Run, RunHint
from runbell.core.store.states import Reason
from runbell.parsing import exprs
from runbell.parsing.times import SECOND, format_duration

LEASE_GRACE = 10 * SECOND
"""After the timeout: time to stop the job and to record its end, before anyone else may."""


def admit(engine: Engine, hint: RunHint, worker: str | None = None) -> Facts | None:
    """Returns the facts, with the claimed run, if the caller is now to make an attempt.

    The claim names `worker`, so that the attempt can be ended as soon as that process is known to be dead.
    """
    at, grant = run_items.run_key(hint["workspace"], hint["run"]), hint.get("grant")
    taken: dict[GateId, int] = {keys.gate_id(grant["gate"]): grant["rev"]} if grant else {}
    for tries in range(20):
        items = engine.table.get_many(facts_.first_keys(engine, at))
        run: Run = items.get(at, at._asdict())
        if is_newer(run):
            return None
        _give_back(engine, run, taken)
        if run.get("status") != "queued" and "ticket" not in run:
            return None
        facts = facts_.gather(engine, run, items)
        move = _decide(facts, taken, grant)
        if not taken and _is_in_line(facts, move):
            return None
        if move.status == "running":
            # A `lambda` job goes on when the worker dies, so only the lease can say that it is over.
            move.changes["worker"] = worker if worker and not facts.job["lambda"] else ABSENT
        if claimed := _carry_out(facts, move, taken):
            return replace(facts, run=claimed) if claimed["status"] == "running" else None
        pause(tries)
    return None  # Its due time or its gate brings it back.


def _is_in_line(facts: Facts, move: Move) -> bool:
    """Whether the move would only park the run where it is, as when its hint comes after the tick did."""
    run, trigger = facts.run, facts.trigger
    if move.park_at is None or move.holds or "holds" in run or "due_at" in run:
        return False
    if "screened" not in run and (trigger["cooldown"] or trigger["debounce"]):
        return False  # That it has passed them must be recorded.
    place = (run.get("ticket"), run.get("reason"), run.get("held_until"))
    return place == (str(move.park_at.gate), move.reason, move.held_until)


def unanswered(engine: Engine, run: Run) -> Move:
    """Parks a run whose hint is overdue. To park it for capacity would set a paused line moving."""
    facts = facts_.gather(engine, run, engine.table.get_many(facts_.first_keys(engine, key_of(run))))
    limit, move = slots(facts.trigger), _paused(facts)
    if move is None or move.park_at is None:
        move = Move("waiting", run.get("reason", "capacity"), {}, gates.keys_held(run), park_at=limit)
    move.taken, move.writes = [limit.gate], _watching(facts)
    return move


def _watching(facts: Facts) -> list[Write]:
    """A trigger that listens to a source is looked at routinely. Any other is told that a run waits."""
    if facts.trigger["source"] and facts.trigger_item["status"] != "archived":
        return []
    return [waits.watching(facts.engine, facts.workspace, facts.trigger)]


def _give_back(engine: Engine, run: Run, taken: dict[GateId, int]) -> None:
    """Forget the slots taken for a revision that has passed, and free those that the run did not keep."""
    for gate, rev in list(taken.items()):
        if run.get("rev") != rev:
            del taken[gate]
            if gate not in gates.held_by(run):
                gates.release(engine, run, gate, rev)


def _carry_out(facts: Facts, move: Move, taken: dict[GateId, int]) -> Run | None:
    """None if the facts changed before the move could be made."""
    engine, trigger = facts.engine, facts.trigger
    move.taken = list(taken)
    move.changes |= {"screened": True, "job": trigger["job"]}
    if facts.started and facts.run["job"] != trigger["job"]:
        move.changes["earlier_jobs"] = {facts.run["job"], *facts.run.get("earlier_jobs", ())}
    if move.park_at:
        move.writes = _watching(facts)
    if move.status == "running" or "versions" not in facts.run:
        move.changes["versions"] = f"{facts.job_item['version']} {facts.trigger_item['version']}"
    if trigger["cooldown"] and move.status != "skipped":
        move.changes["cooldown_until"] = facts.run["created_at"] + trigger["cooldown"]["period"]
    try:
        moved = moves.move(engine, facts.run, move)
    except ConditionFailed as failure:
        if loops.is_chain_full(facts, failure):
            note = f"its chain has already started {trigger['max_runs_per_chain']} runs"
            return _carry_out(facts, loops.skip(facts, "chain", note), taken)
        return None
    if move.reason == "connection":
        pauses.count_missing(engine, moved, trigger["owner"], moved["note"])
    elif move.status == "running":
        pauses.forget_missing(engine, facts.trigger_item)
    return moved


def _decide(facts: Facts, taken: dict[GateId, int], grant: Grant | None) -> Move:
    try:
        if move := _impossible(facts) or _screen(facts) or _hold(facts):
            return move
        needed = _limits(facts)
    except exprs.ExprError as error:
        return Move("dead", "expression", {"error": str(error)[:500]})
    if grant and grant["probe"]:
        gates.reopen(facts.engine, gates.key(facts.workspace, grant["gate"]))
    held: list[GateId] = []
    for limit in needed:
        gate = limit.gate
        granted = grant and (grant["gate"], grant["limit"]) == (str(gate), limit.size) and gate in taken
        if not granted and gate not in gates.held_by(facts.run):
            if not gates.acquire(facts.engine, facts.run, limit):
                return _blocked(facts, limit, held)
            taken[gate] = facts.run["rev"]
        held.append(gate)
    return _start(facts, held)


def _impossible(facts: Facts) -> Move | None:
    run = facts.run
    if not facts.event:
        return Move("dead", "error", {"error": "the run's event has expired"})
    if "archived" in facts.job_item:
        return Move("dead", "error", {"error": f"the job {facts.shown('job')} is no longer in runbell.yaml"})
    if "fault" in run:
        raise exprs.ExprError(run["fault"])
    if _may_skip(facts) and schedules.is_late(facts.trigger, run["scheduled_for"], facts.now):
        move = moves.skip("missed", f"it could not start within {format_duration(facts.trigger['late'])}")
        move.changes["missed"] = 1
        return move
    return None


def _may_skip(facts: Facts) -> bool:
    """An occurrence is skipped where an event's run would wait, unless it has begun its work."""
    return run_items.is_occurrence(facts.run) and not facts.started


def _screen(facts: Facts) -> Move | None:
    if "screened" in facts.run:
        return None
    if "replay_of" in facts.run:
        cooldown.check(facts)  # A replay is never skipped, but later events are within its period.
        return None
    return loops.check(facts) or _repeats(facts)


def _repeats(facts: Facts, *, claim: bool = True) -> Move | None:
    """The cooldown comes first, unless it shares the debounce's key and would leave it nothing."""
    cooling, gathering = facts.trigger["cooldown"], facts.trigger["debounce"]
    burst = debounce.check(facts)
    if burst and burst.status == "skipped" and cooling and gathering and cooling["key"] == gathering["key"]:
        return burst
    return cooldown.check(facts, claim=claim) or burst


def _hold(facts: Facts) -> Move | None:
    """What stops every run of the trigger alike: a pause, a missing connection or a used-up budget."""
    if move := _paused(facts):
        return move
    wanted = facts.job["connections"]
    if wanted and (missing := secrets.missing(facts.engine, facts.workspace, wanted)):
        return _held(facts, "connection", f"the secret {missing[0]} is not set")
    for scope in facts.scopes:
        meter = scope.counters(facts.items, facts.now)
        if short := budgets.used_up(scope, meter, facts.now, started=facts.started):
            move = _held(facts, "budget", str(short), short.until, short.overflow)
            if move.status == "skipped" or facts.run.get("held_until") != short.until:
                move.effects = [short.alert(facts.trigger["owner"])]
            return move
    return None


def _paused(facts: Facts) -> Move | None:
    note = pauses.describe([facts.workspace_item, facts.job_item, facts.trigger_item])
    return _held(facts, "paused", note) if note else None


def _held(
    facts: Facts, reason: Reason, note: str, until: int = due.NEVER, overflow: Overflow = "queue"
) -> Move:
    if _may_skip(facts) or _overflow(facts, overflow) == "skip":
        return moves.skip(reason, note)
    changes: Run = {"note": note, "held_until": until}
    holds = gates.keys_held(facts.run) if facts.started else ()
    return Move("waiting", reason, changes, holds, park_at=slots(facts.trigger), held_until=until)


def _overflow(facts: Facts, written: Overflow) -> Overflow:
    """Work that has begun, or that a person has asked for again, is not dropped."""
    return "queue" if facts.started or "replay_of" in facts.run else written


def slots(trigger: TriggerDefinition) -> Limit:
    return Limit(GateId("trigger", trigger["name"]), trigger["concurrency"]["limit"])


def _limits(facts: Facts) -> list[Limit]:
    """In the order in which they are taken: keys, rates, then slots."""
    by_key, by_rate, by_slot = [], {}, []
    own, shared = GateId("trigger", facts.trigger["name"]), GateId("job", facts.job["name"])
    for gate, rule in ((own, facts.trigger["concurrency"]), (shared, facts.job["concurrency"])):
        if rule:
            overflow = _overflow(facts, rule["overflow"])
            by_slot.append(Limit(gate, rule["limit"], overflow))
            if rule["key"] is not None:
                by_key.append(Limit(gates.keyed(gate, facts.key("concurrency", rule)), 1, overflow))
    for rate in () if facts.started else sorted(facts.trigger["rate"], key=lambda each: -each["runs"]):
        gate = gates.rate(facts.trigger["name"], rate["runs"], rate["per"])
        gate = gate if rate["key"] is None else gates.keyed(gate, [rate["key"], facts.key("rate", rate)])
        by_rate[gate] = Limit(gate, rate["runs"], _overflow(facts, rate["overflow"]))
    # A run that waits for its own key's rate must not sit on a share of the rate that all keys have.
    return [
        *by_key,
        *sorted(by_rate.values(), key=lambda each: (not each.gate.key, str(each.gate))),
        *by_slot,
    ]


def _blocked(facts: Facts, limit: Limit, held: list[GateId]) -> Move:
    owner = f"{limit.gate.scope} {facts.shown(limit.gate.scope)}"
    note = {
        "key": f"another run of {owner} has its key",
        "rate": f"{owner} is at its rate",
        "slots": f"{owner} is at its concurrency limit",
    }[limit.gate.kind]
    reason: Reason = "rate" if limit.gate.kind == "rate" else "capacity"
    if limit.overflow == "skip":
        return moves.skip(reason, note)
    return Move("waiting", reason, {"note": note}, held, park_at=limit)


def _start(facts: Facts, held: list[GateId]) -> Move:
    run, now = facts.run, facts.engine.now()
    changes: Run = {
        "attempts": run.get("failures", 0) + 1,
        "started_at": run.get("started_at", now),
        "attempt_at": now if facts.started else ABSENT,
        "lease_until": now + facts.trigger["timeout"] + LEASE_GRACE,
        "note": ABSENT,
        "held_until": ABSENT,
    }
    counters: list[Write] = []
    if not facts.started:
        counters += [each for scope in facts.scopes for each in budgets.counting_run(scope, facts.now)]
        counters += loops.counting_chain(facts)
    return Move("running", None, changes, [gate for gate in held if gate.kind != "rate"], writes=counters)


def preview(engine: Engine, run: Run, event: Event) -> Move:
    """What would become of a run that is not stored. Nothing is taken or written."""
    items = engine.table.get_many(facts_.first_keys(engine, key_of(run)))
    facts = facts_.gather(engine, run, items | {key_of(event): event})
    try:
        screened = loops.check(facts) or _repeats(facts, claim=False)
        if move := _impossible(facts) or screened or _hold(facts):
            return move
        full = next((each for each in _limits(facts) if gates.is_full(engine, facts.workspace, each)), None)
    except exprs.ExprError as error:
        return Move("dead", "expression", {"error": str(error)[:500]})
    return _blocked(facts, full, []) if full else Move("running")
