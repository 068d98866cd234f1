"""The one place that decides whether a run starts, waits, is skipped or cannot run at all."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from runbell.aws.table import ConditionFailed, pause
from runbell.aws.writes import ABSENT, Key, Write, key_of
from runbell.core.alerting import alerts
from runbell.core.runs import (
    backfills,
    budgets,
    cases,
    claims,
    gates,
    limits,
    lines,
    loops,
    moves,
    parking,
    pauses,
    pools,
    screening,
    slots,
    waits,
)
from runbell.core.runs import facts as facts_
from runbell.core.runs.claims import Taker
from runbell.core.runs.facts import Facts
from runbell.core.runs.gates import Limit, Look
from runbell.core.runs.limits import Hold, Limits
from runbell.core.runs.lines import Stop
from runbell.core.runs.moves import Move
from runbell.core.store import keys, places, states
from runbell.core.store.engine import Engine
from runbell.core.store.keys import GateId
from runbell.core.store.records import Event, Run
from runbell.core.store.telemetry import recoverable
from runbell.parsing import exprs
from runbell.parsing.times import SECOND

LEASE_GRACE = 10 * SECOND
"""After the timeout: time to stop the job and to record its end, before anyone else may."""

Refusal = Literal["gone", "moved", "stopped", "behind", "unattended", "elsewhere"]
"""Why a worker has no attempt to make.

The run is `gone` if another has seen to it, and `moved` if it has ended or waits at a gate. Otherwise it is
in its trigger's line, which has `stopped`, or has others that it is `behind`, or may have room `unattended`.
One that is for a Lambda worker is `elsewhere` to any other caller.
"""
Caller = Literal["worker", "usher"] | Taker
"""A worker starts the runs of Lambda's jobs, and a runner those of its pool. An usher starts none.

Whoever may not start a pool's run still takes it through its screens and limits, as far as its line.
"""


@dataclass
class Admission:
    """One worker's try at one run."""

    engine: Engine
    at: Key
    caller: Caller = "worker"
    turn: Literal["first", "early"] | None = None
    """Set if the run was picked from its line."""
    called: bool = False
    """Whether a gate has said that it is the run's turn."""
    along: list[Write] = field(default_factory=list)
    """Writes that go with the first claim, to save a call. Nothing may depend on their being made."""
    _taken: dict[GateId, int] = field(default_factory=dict)
    """The slots taken so far, each with the run's revision at the time."""

    def decide(self) -> Facts | Refusal:
        """The facts, with the claimed run, if the caller is now to make an attempt."""
        workspace, own = keys.workspace_of(self.at._asdict()), GateId("trigger", keys.trigger_of(self.at.sk))
        has_caught_up = False
        for tries in range(20):
            # A worker keeps its spare only if it found that nobody waited.
            with_line = self.turn is not None or not slots.has_spare(self.engine, workspace, own)
            if (facts := facts_.read(self.engine, self.at, with_line=with_line)) is None:
                return "gone"
            self._give_back(facts.run)
            if self.caller != "worker" and not facts.job["runner"]:
                return "elsewhere"
            try:
                if has_caught_up or not (behind := screening.arrivals(facts.run)):
                    return self._by_limits(facts)
                left = screening.catch_up(self.engine, workspace, behind, facts)
                if left and left["run"] <= self.at.sk:
                    return "gone"
                has_caught_up = True
            except ConditionFailed as failure:
                if (
                    isinstance(self.caller, Taker)
                    and claims.key(workspace, self.caller.claim) in failure.failed
                ):
                    raise claims.Repeated from None
                if run := failure.failed.get(self.at):
                    self._give_back(run)
                    if not facts_.is_admissible(run):
                        return "gone"
                pause(tries)
        return "gone"  # Its due time, its line or its gate brings it back.

    def _give_back(self, run: Run) -> None:
        """A slot that was taken for an earlier revision is spare, unless another's claim has it too."""
        for shard in [shard for shard, rev in self._taken.items() if rev < run["rev"]]:
            del self._taken[shard]
            if shard not in slots.held_by(run):
                slots.keep_spare(self.engine, keys.workspace_of(run), slots.spare_of(run, shard))

    def _by_limits(self, facts: Facts) -> Facts | Refusal:
        if move := screening.verdict(facts):
            return self._move(facts, move)
        if hold := limits.hold(facts):
            return self._hold(facts, hold)
        try:
            needed = limits.of(facts)
        except exprs.ExprError as error:
            return self._move(facts, screening.failed(error))
        if self._lacks_a_place(facts, needed):
            return self._fall_in(facts, needed)
        looks = []
        for limit in (*needed.keys, *needed.keyed_rates):
            if limit.gate not in slots.held_by(facts.run):
                looks.append(gates.look(self.engine, facts.run, limit))
                if not looks[-1].is_turn:
                    if move := cases.deadlock(self.engine, facts.run, needed.keys):
                        return self._move(facts, move)
                    return self._wait_for_turn(facts, needed, looks[-1])
        if move := backfills.overlap(facts):
            return self._move(facts, move)
        if self._meets_a_stopped_line(facts, needed):
            return self._fall_in(facts, needed)
        for limit in needed.rates:
            looks.append(gates.look(self.engine, facts.run, limit))
            if not looks[-1].is_turn:
                return self._wait_for_rate(facts, needed, looks[-1])
        if pool := facts.job["runner"]:
            return self._by_pool(facts, needed, looks, pool)
        return self._by_slots(facts, needed, looks)

    def _lacks_a_place(self, facts: Facts, needed: Limits) -> bool:
        """If it arrived before its key was set, only the line knows its order."""
        own = {*places.of(facts.run), *slots.held_by(facts.run)}
        lacking = [each for each in needed.keys if each.gate not in own and each.overflow == "queue"]
        return bool(lacking) and self.turn != "first" and lines.is_open(facts.line)

    def _meets_a_stopped_line(self, facts: Facts, needed: Limits) -> bool:
        """Then a newcomer need not try for itself, and takes no room from those before it."""
        # One with a place at its job's rate or slots has been through the line.
        at_job = any(not gate.key for gate in places.of(facts.run))
        has_passed = self.turn or at_job or (self.called and "in_line" in facts.run)
        if has_passed or not (needed.rates or facts.line_key in facts.items):
            return False
        stop = lines.stop_of(facts.line)
        applies = stop is not None and (stop.reason == "capacity" or (stop.reason == "rate" and needed.rates))
        return bool(applies) and all(each.overflow == "queue" for each in (needed.trigger, *needed.rates))

    def _by_slots(self, facts: Facts, needed: Limits, looks: list[Look]) -> Facts | Refusal:
        if (own := self._slot(facts, needed.trigger)) is None:
            if needed.trigger.overflow == "skip":
                return self._move(facts, limits.refusal(facts, needed.trigger))
            self._join(facts, needed, limits.stop(facts, needed.trigger))
            return "stopped" if self._is_full(facts, needed.trigger) else "unattended"
        if needed.job is None:
            return self._start(facts, needed, looks, [own])
        gate = needed.job.gate
        others = places.front(self.engine, facts.workspace, gate, 1)[1]
        may_try = not others or self.called or needed.job.overflow == "skip"
        had_spare = slots.has_spare(self.engine, facts.workspace, gate)
        if may_try and (shared := self._slot(facts, needed.job)):
            started = self._start(facts, needed, looks, [own, shared], wanted=bool(others))
            if others and not had_spare:  # There may be more room.
                gates.wake(self.engine, facts.workspace, gate)
            return started
        self._wait_at(facts, needed, needed.job, holding=[own])
        if needed.job.overflow == "queue" and not self._will_be_called(facts, needed.job, tried=may_try):
            gates.wake(self.engine, facts.workspace, gate)
        return "moved"

    def _by_pool(self, facts: Facts, needed: Limits, looks: list[Look], pool: str) -> Facts | Refusal:
        """Its job's slots stop its line too, as a run that a gate called would only go back there."""
        may_start = isinstance(self.caller, Taker) and self.caller.takes(facts.job, facts.names)
        ring = partial(
            pools.ring, self.engine, facts.workspace, pool, facts.trigger["name"], facts.job["name"]
        )
        # A newcomer behind others that wait for a runner need not count the slots again.
        is_behind = not self.turn and lines.stop_of(facts.line) == limits.no_runner(facts)
        held = []
        for limit in filter(None, (needed.trigger, needed.job)):
            if may_start and (slot := self._slot(facts, limit)):
                held.append(slot)
            elif not may_start and is_behind and limit.overflow == "queue":
                continue
            elif may_start or slots.is_full(self.engine, facts.workspace, limit.gate, limit.size):
                if limit.overflow == "skip":
                    return self._move(facts, limits.refusal(facts, limit))
                self._join(facts, needed, limits.stop(facts, limit))
                if limit is needed.job:
                    ring(resting=True)
                if self._is_full(facts, limit):
                    return "stopped"
                if may_start:
                    ring()
                return "unattended"
        if may_start:
            return self._start(facts, needed, looks, held)
        self._join(facts, needed, limits.no_runner(facts))
        ring()
        return "stopped"

    def _slot(self, facts: Facts, limit: Limit) -> GateId | None:
        had = (*slots.held_by(facts.run), *self._taken)
        if shard := next((each for each in had if each._replace(shard=0) == limit.gate), None):
            return shard
        if shard := slots.take(self.engine, facts.run, limit.gate, limit.size):
            self._taken[shard] = facts.run["rev"]
        return shard

    def _is_full(self, facts: Facts, limit: Limit) -> bool:
        return slots.ask(self.engine, facts.workspace, limit.gate, limit.size, chase=self.turn is not None)

    def _will_be_called(self, facts: Facts, limit: Limit, *, tried: bool) -> bool:
        if tried:
            return slots.ask(self.engine, facts.workspace, limit.gate, limit.size, chase=self.called)
        return any(
            each["run"] != self.at.sk for each in places.front(self.engine, facts.workspace, limit.gate, 1)[1]
        )

    def _move(self, facts: Facts, move: Move) -> Refusal:
        self._make(facts, move)
        return "moved"

    def _make(self, facts: Facts, move: Move) -> Run:
        move.taken, move.goes_on = list(self._taken), self.turn is not None
        if move.in_line or move.waits_at:
            move.writes = [*move.writes, *waits.watching_any(self.engine, facts.trigger_item)]
        return screening.record(facts, move)

    def _must_move(self, facts: Facts) -> bool:
        """Even to stay where it is: to let go of a slot, or to record that it has passed its screens."""
        is_unrecorded = "screened" not in facts.run and (
            facts.trigger["cooldown"] or facts.trigger["debounce"]
        )
        return bool(self._taken or self.called or is_unrecorded)

    def _hold(self, facts: Facts, hold: Hold) -> Refusal:
        if hold.skips:
            skip = moves.skip(hold.stop.reason, hold.stop.note)
            self._make(facts, replace(skip, effects=[hold.alert] if hold.alert else []))
        else:
            if hold.alert and hold.stop != lines.stop_of(facts.line):
                alerts.open_from(self.engine, facts.workspace, hold.alert)
            self._join(facts, None, hold.stop)
        if hold.stop.reason == "connection":
            pauses.count_missing(self.engine, facts.run, facts.trigger["owner"], hold.stop.note)
        return "moved" if hold.skips else "stopped"

    def _fall_in(self, facts: Facts, needed: Limits) -> Refusal:
        self._join(facts, needed, None)
        return "behind" if self.turn or lines.stop_of(facts.line) else "unattended"

    def _join(self, facts: Facts, needed: Limits | None, found: Stop | None) -> None:
        run, stop = facts.run, found or lines.stop_of(facts.line) or Stop("capacity", "it is in line")
        move = Move("waiting", stop.reason, {"note": stop.note}, slots.keys_held(run))
        if needed:
            # At its own trigger's rate it holds up only runs that this line would stop too.
            own = (each for each in needed.keyed_rates if each.gate.scope == "trigger")
            move.places = {*places.of(run)} & {each.gate for each in (*needed.keys, *own)}
        stays = "in_line" in run and not self._must_move(facts)
        if run.get("pool") != facts.job["runner"]:
            run, stays = run | {"pool": facts.job["runner"] or ABSENT}, False
        parking.join(self.engine, run, facts.line, found, None if stays else move, partial(self._make, facts))

    def _wait_for_turn(self, facts: Facts, needed: Limits, look: Look) -> Refusal:
        """A skip is final, so it rests on a key that is held, and not on a run that may never take it."""
        limit = look.limit
        if (limit.gate.kind, limit.overflow) == ("key", "skip") and not slots.holders(look.item):
            return self._wait_at(facts, needed, replace(limit, overflow="queue"), skips=True)
        return self._wait_at(facts, needed, limit)

    def _wait_at(
        self,
        facts: Facts,
        needed: Limits,
        limit: Limit,
        holding: Sequence[GateId] = (),
        *,
        skips: bool = False,
    ) -> Refusal:
        run, move = facts.run, limits.refusal(facts, limit)
        if move.status == "waiting":
            if run.get("waits_at") == str(limit.gate) and not self._must_move(facts):
                return "moved"
            # To hold one key while it waits for another could deadlock.
            kept = [] if limit.gate.kind == "key" else slots.keys_held(run)
            move.holds, move.waits_at = [*kept, *holding], limit
            move.changes["skips"] = skips or ABSENT
            # Until its turn, a backfill's run stays out of the way of others that share its keys.
            own = [] if backfills.is_gate(limit.gate) else needed.keys
            move.places = {limit.gate, *(each.gate for each in own)} - {*kept}
        return self._move(facts, move)

    def _wait_for_rate(self, facts: Facts, needed: Limits, look: Look) -> Refusal:
        """A job's triggers take turns at its rate, each through one run. The rest stay in line."""
        limit, now = look.limit, self.engine.now()
        stop = limits.stop(facts, limit, max(gates.frees_at(limit, look.item, now), now + 1))
        waiting = {each["run"] for each in look.places}
        has_one = self.at.sk not in waiting and keys.name_of(facts.run) in map(keys.trigger_of, waiting)
        if limit.overflow == "queue" and (limit.gate.scope == "trigger" or has_one):
            self._join(facts, needed, stop)
            return "stopped"
        self._wait_at(facts, needed, limit)
        if limit.overflow == "skip" or not self.turn:
            return "moved"
        lines.halt(self.engine, facts.line_key, stop)
        return "stopped"

    def _start(
        self, facts: Facts, needed: Limits, looks: list[Look], held: list[GateId], *, wanted: bool = False
    ) -> Facts | Refusal:
        engine, run, now = self.engine, facts.run, self.engine.now()
        line = facts.items.get(facts.line_key, {})
        changes: Run = {
            "attempts": run.get("failures", 0) + 1,
            "started_at": run.get("started_at", now),
            "attempt_at": now if facts.started else ABSENT,
            "lease_until": now + facts.timeout + LEASE_GRACE,
            "note": ABSENT,
        }
        if wanted or line or "in_line" in run:
            changes["wanted"] = True
        counters: list[Write] = [gates.taking(run, each, now) for each in looks]
        if isinstance(self.caller, Taker):
            # Its report may have to wait out a cut in the network.
            changes["lease_until"] += claims.LEASE
            changes |= {"alive_until": now + claims.LEASE, "claim": self.caller.claim}
            changes["runner"] = self.caller.name
            counters += claims.taking(engine, self.caller, run)
        elif "runner" in run:
            changes["runner"] = ABSENT
        chain = [] if facts.started else loops.counting_chain(facts)
        # A map's thousands of claims would collide on their one counter, and need it only under a cap.
        apart = [each for each in chain if "case" in run and not each.when]
        if not facts.started:
            counters += [each for scope in facts.scopes for each in budgets.counting_run(scope, facts.now)]
            counters += [] if apart else chain
        counters, self.along = counters + self.along, []
        holds = [*(each.gate for each in needed.keys), *held]
        try:
            claimed = self._make(facts, Move("running", None, changes, holds, places=(), writes=counters))
        except ConditionFailed as failure:
            if not loops.is_chain_full(facts, failure):
                raise
            note = f"its chain has already started {facts.trigger['max_runs_per_chain']} runs"
            return self._move(facts, loops.skip(facts, "chain", note))
        with recoverable("following up a claim"):
            engine.each(engine.table.write, apart)
            pauses.forget_missing(engine, facts.trigger_item)
            for limit in (each for each in needed.keys if each.overflow == "skip"):
                gates.wake(engine, facts.workspace, limit.gate)
            if line.get("reason") in states.HOLDS and not facts.started:
                lines.reopen(engine, facts.line_key)
        return replace(facts, run=claimed)


def preview(engine: Engine, run: Run, event: Event) -> Move:
    """What would become of a run that is not stored. Nothing is taken or written."""
    items = engine.table.get_many(facts_.first_keys(engine, key_of(run)))
    facts = facts_.gather(engine, run, items | {key_of(event): event})
    if move := screening.verdict(facts, claim=False):
        return move
    if hold := limits.hold(facts):
        return Move("skipped" if hold.skips else "waiting", hold.stop.reason, {"note": hold.stop.note})
    try:
        needed = limits.of(facts)
    except exprs.ExprError as error:
        return screening.failed(error)
    for limit in (*needed.keys, *needed.keyed_rates, *needed.rates):
        if not gates.look(engine, run, limit).is_turn:
            return limits.refusal(facts, limit)
    for limit in filter(None, (needed.trigger, needed.job)):
        if slots.is_full(engine, facts.workspace, limit.gate, limit.size):
            return limits.refusal(facts, limit)
    return Move("running")
