"""What today's definitions ask of a run before it starts, and the words for why it cannot."""

from dataclasses import dataclass

from runbell.config.compiled import Concurrency, Overflow, Rate
from runbell.core.runs import backfills, budgets, gates, moves, pauses, screening
from runbell.core.runs.facts import Facts
from runbell.core.runs.gates import Limit
from runbell.core.runs.lines import Stop
from runbell.core.runs.moves import Move
from runbell.core.store import due, places, run_items, secrets
from runbell.core.store.keys import GateId
from runbell.core.store.records import Effect


@dataclass(frozen=True)
class Hold:
    """What stops every run of the trigger alike: a pause, a missing connection or a used-up budget."""

    stop: Stop
    skips: bool
    alert: Effect | None = None


@dataclass(frozen=True)
class Limits:
    """In the order in which they are tried. The first two go by a key, so they stop only some runs."""

    keys: list[Limit]
    keyed_rates: list[Limit]
    rates: list[Limit]
    trigger: Limit
    job: Limit | None


def hold(facts: Facts) -> Hold | None:
    skips = screening.may_skip(facts)
    if note := pauses.describe([facts.workspace_item, facts.job_item, facts.trigger_item]):
        return Hold(Stop("paused", note), skips)
    wanted = facts.job["connections"]
    if wanted and (missing := secrets.missing(facts.engine, facts.workspace, wanted)):
        return Hold(Stop("connection", f"the secret {missing[0]} is not set"), skips)
    for scope in facts.scopes:
        meter = scope.counters(facts.items, facts.now)
        if short := budgets.used_up(scope, meter, facts.now, started=facts.started):
            skips = skips or _overflow(facts, short.overflow) == "skip"
            return Hold(Stop("budget", str(short), short.until), skips, short.alert(facts.trigger["owner"]))
    return None


def _overflow(facts: Facts, written: Overflow) -> Overflow:
    """Work that has begun, or that a person has asked for again, is not dropped."""
    return "queue" if facts.started or run_items.is_after_the_fact(facts.run) else written


def of(facts: Facts) -> Limits:
    """Raises `ExprError` if a key fails."""
    own, shared = GateId("trigger", facts.trigger["name"]), GateId("job", facts.job["name"])
    rules = [(own, facts.trigger["concurrency"]), (shared, facts.job["concurrency"])]
    rates: dict[GateId, Limit] = {}
    for owner, listed in () if facts.started else ((own, facts.trigger["rate"]), (shared, facts.job["rate"])):
        rates |= {(limit := _rate(facts, owner, each)).gate: limit for each in sorted(listed, key=_loosest)}
    turns = [Limit(backfills.gate(own.owner), 1)] if "takes_turns" in facts.run else []
    return Limits(
        turns + [_key(facts, owner, rule) for owner, rule in rules if rule and rule["key"] is not None],
        [each for each in rates.values() if each.gate.key],
        [each for each in rates.values() if not each.gate.key],
        _slots(facts, own, facts.trigger["concurrency"]),
        facts.job["concurrency"] and _slots(facts, shared, facts.job["concurrency"]),
    )


def _loosest(rule: Rate) -> int:
    """Of two rates that count at one gate, the stricter comes last, and stands."""
    return -rule["runs"]


def _slots(facts: Facts, owner: GateId, rule: Concurrency) -> Limit:
    return Limit(owner, rule["limit"], _overflow(facts, rule["overflow"]))


def _key(facts: Facts, owner: GateId, rule: Concurrency) -> Limit:
    return Limit(places.keyed(owner, facts.key("concurrency", rule)), 1, _overflow(facts, rule["overflow"]))


def _rate(facts: Facts, owner: GateId, rule: Rate) -> Limit:
    gate = gates.rate(owner, rule["runs"], rule["per"])
    gate = gate if rule["key"] is None else places.keyed(gate, [rule["key"], facts.key("rate", rule)])
    return Limit(gate, rule["runs"], _overflow(facts, rule["overflow"]))


def stop(facts: Facts, limit: Limit, until: int = due.NEVER) -> Stop:
    owner = f"{limit.gate.scope} {facts.shown('job' if limit.gate.scope == 'job' else 'trigger')}"
    if limit.gate.kind == "rate":
        return Stop("rate", f"{owner} is at its rate", until)
    if backfills.is_gate(limit.gate):
        return Stop("backfill", backfills.NOTE)
    if limit.gate.kind == "key":
        return Stop("capacity", f"another run of {owner} has its key")
    return Stop("capacity", f"{owner} is at its concurrency limit")


def no_runner(facts: Facts) -> Stop:
    return Stop("runner", f"no runner of the pool {facts.job['runner']} has taken it yet")


def refusal(facts: Facts, limit: Limit) -> Move:
    """What becomes of a run that finds no room."""
    why = stop(facts, limit)
    if limit.overflow == "skip":
        return moves.skip(why.reason, why.note)
    return Move("waiting", why.reason, {"note": why.note})
