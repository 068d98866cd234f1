"""A state machine over the whole engine, and proof that it notices when a condition is taken away."""

import random
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from runbell.aws.writes import Write
from runbell.core.store import keys, run_items, telemetry
from runbell.core.store.errors import Conflict
from runbell.parsing.times import DAY
from runbell.testing import Harness
from tests.faults import promises
from tests.faults.world import World, side_by_side, take_turn
from tests.support import expire

LIMITS = {"plain": 2, "keyed": 2, "rated": 1}
YAML = """
sources: {s: {}}
jobs: {j: {handler: "jobs:job", concurrency: {limit: 3}}, note: {handler: "jobs:note"}}
triggers:
  plain: {source: s, types: [plain], job: j, prompt: PROMPT, timeout: 30s, concurrency: {limit: 2}}
  keyed: {source: s, types: [keyed], job: j, timeout: 30s, concurrency: {limit: 2, key: data.key}}
  rated:
    source: s
    types: [rated]
    job: j
    timeout: 30s
    concurrency: {limit: 1}
    rate: {runs: 2, per: 1m}
    budget: {daily: {runs: 5}, overflow: skip}
  timed: {cron: "*/5 0 1 1 *", job: note, prompt: PROMPT, timeout: 30s}
"""
CODE = """
paid = []

def pay(key):
    take_turn()
    paid.append(key)

def job(run):
    take_turn()
    what = run.event.data["what"]
    if what == "fail" or (what == "flaky" and run.attempt == 1):
        raise ValueError
    if what == "pay":
        run.once(run.event.data["key"], pay, run.event.data["key"])
    if what == "count":
        run.memory["n"] = run.memory.get("n", 0) + 1
        return run.memory["n"]

def note(run):
    take_turn()
"""
SEEDS = st.integers(0, 2**32)
MOVES = {}


def move(**choices):
    """A rule, with the values that each of its arguments can take, for Hypothesis and for `wander`."""

    def declare(method):
        MOVES[method.__name__] = choices
        return rule(**{name: st.sampled_from(values) for name, values in choices.items()})(method)

    return declare


class Engine(RuleBasedStateMachine):
    jobs_do = ("ok", "count", "count", "pay", "flaky", "fail")

    @initialize(seed=SEEDS)
    def begin(self, seed):
        self.stack = ExitStack()
        self.path = Path(self.stack.enter_context(tempfile.TemporaryDirectory()), "runbell.yaml")
        self.path.write_text(YAML)
        self.path.with_name("jobs.py").write_text(CODE)
        # Waiting would only slow the test, which sets the order.
        self.stack.enter_context(side_by_side())
        self.stack.enter_context(patch("runbell.aws.table.time.sleep"))
        self.failures = self.stack.enter_context(patch.object(telemetry.logger, "log"))
        self.h = self.stack.enter_context(Harness(self.path))
        self.h.api("GET", "/v1/runs")
        self.jobs = __import__("jobs")
        self.jobs.take_turn = take_turn
        self.chance = random.Random(seed)
        self.world = World(self.h, self.chance)
        self.stack.callback(self.kill_all)
        self.acknowledged, self.sent, self.ended = {}, 0, {}
        self.deploys = {}  # For each under way, whether it has overlapped another.

    def work(self, calls):
        world, chance = self.world, self.chance
        for n in range(calls):
            if n % 4 == 0:
                world.collect()
            if world.messages and chance.random() < 0.5:
                world.deliver(copies=2 if chance.random() < 0.25 else 1)
            world.step()
            self.check_limits()

    @move(trigger=list(LIMITS), count=[1, 2, 3, 4])
    def send(self, trigger, count):
        for _ in range(count):
            self.sent += 1
            what = self.chance.choice(self.jobs_do)
            data, id = {"what": what, "key": self.chance.choice("ab")}, f"e{self.sent}"
            for _ in range(self.chance.choice([1, 1, 2])):
                self.world.spawn(lambda data=data, id=id: self.post(trigger, data, id))
        self.work(50)

    def post(self, trigger, data, id):
        if self.h.send("s", trigger, data, id).status == 200:
            self.acknowledged[id] = [trigger]

    @move(seconds=[1, 10, 45, 61, 300], ticks=[1, 2])
    def time_passes(self, seconds, ticks):
        self.h.advance(f"{seconds}s", outage=True)
        for function in ["tick"] * ticks + ["heartbeat"]:
            self.world.invoke(function)
        self.work(70)

    @move(mishap=["kill", "stall", "wake", "lose", "expire", "edit"])
    def mishap(self, mishap):
        world = self.world
        if mishap == "kill":
            world.kill(world.pick())
        elif mishap == "stall":
            world.stalled += filter(None, [world.pick()])
        elif mishap == "wake":
            world.running, world.stalled = world.running + world.stalled, []
        elif mishap == "lose":
            world.collect()
            world.messages = world.messages[::3]
        elif mishap == "expire":
            expire(self.h)
        else:
            self.path.write_text(YAML.replace("PROMPT", f"p{self.chance.random()}"))
            world.spawn(self.deploy)
        self.work(15)

    def deploy(self):
        """A deploy may be refused only if it overlaps another, which CloudFormation itself does not allow."""
        self.deploys[mine := object()] = False
        if len(self.deploys) > 1:
            self.deploys = dict.fromkeys(self.deploys, True)
        try:
            self.h.deploy()
        except Conflict:
            if not self.deploys[mine]:
                raise
        finally:
            del self.deploys[mine]

    @move(action=["pause", "resume", "resume", "cancel", "replay", "dismiss"])
    def operate(self, action):
        runs = self.runs()
        if action in ("pause", "resume"):
            self.world.spawn(lambda: self.h.api("POST", f"/v1/jobs/j/{action}"))
        elif runs:
            path = f"/v1/runs/{self.chance.choice(runs)['sk']}/{action}"
            self.world.spawn(lambda: self.h.api("POST", path))
        self.work(25)

    def runs(self):
        partitions = [run_items.runs_partition("default", name) for name in (*LIMITS, "timed")]
        return [run for partition in partitions for run in promises.peek(self.h, partition)]

    def check_limits(self):
        runs = self.runs()
        busy = [run for run in runs if "lease_until" in run and run["job"] == "j"]
        assert len(busy) <= 3, "the job's limit"
        for trigger, count in Counter(map(keys.name_of, busy)).items():
            assert count <= LIMITS[trigger], "a trigger's limit"
        held = Counter(name for run in runs for name in run.get("holds", ()) if "/=" in name)
        assert set(held.values()) <= {1}, "one run at a time for each key"
        starts = sorted(
            run["started_at"] for run in runs if keys.name_of(run) == "rated" and "started_at" in run
        )
        assert all(n <= 5 for n in Counter(start // DAY for start in starts).values()), "the budget"
        assert all(later - first >= 60_000 for first, later in zip(starts, starts[2:], strict=False)), (
            "the rate"
        )
        assert set(Counter(self.jobs.paid).values()) <= {1}, "at most once"
        for run in runs:
            if run["status"] in ("succeeded", "dead", "skipped", "cancelled"):
                self.ended.setdefault(run["sk"], run["status"])
            assert self.ended.get(run["sk"], run["status"]) == run["status"], "an ended run stays ended"

    def teardown(self):
        if not hasattr(self, "stack"):
            return
        with self.stack:
            self.settle()

    def kill_all(self):
        for each in self.world.running + self.world.stalled:
            self.world.kill(each)

    def settle(self):
        self.world.finish()
        self.h.api("POST", "/v1/jobs/j/resume")
        for _ in range(12):
            self.h.advance("2m")
            self.check_limits()
            left = [run for run in self.runs() if "ended_at" not in run or "holds" in run]
            if not left:
                break
            # A replay waits for tomorrow's budget, where any other run is skipped.
            if all(run.get("reason") == "budget" and "replay_of" in run for run in left):
                self.h.advance("1d", outage=True)
        self.h.api("POST", "/v1/triggers/timed/pause")
        self.h.advance("2m")
        promises.check(self.h, self.acknowledged)
        counts = sorted(run["result"] for run in self.h.runs() if run["result"])
        assert counts == list(range(1, len(counts) + 1)), "no update to memory is lost"
        assert not [call.args[1] for call in self.failures.call_args_list if call.args[0] >= 40]


def explore(examples, steps=14):
    quiet = {
        "suppress_health_check": list(HealthCheck),
        "phases": [Phase.generate],
        "report_multiple_bugs": False,
    }
    run_state_machine_as_test(
        Engine, settings=settings(max_examples=examples, stateful_step_count=steps, **quiet)
    )


def wander(seed, moves=MOVES, jobs_do=Engine.jobs_do, steps=12):
    """One example that follows from its seed and PYTHONHASHSEED. Hypothesis also draws on the source."""
    machine, chance = Engine(), random.Random(seed)
    machine.jobs_do = jobs_do
    machine.begin(seed=seed)
    with machine.stack:
        for _ in range(steps):
            name = chance.choice(list(moves))
            getattr(machine, name)(**{each: chance.choice(values) for each, values in moves[name].items()})
        machine.settle()


def test_the_promises_hold():
    explore(3)


def test_a_replay_that_meets_a_spent_budget_runs_the_next_day():
    machine = Engine()
    machine.jobs_do = ["ok"]
    machine.begin(seed=0)
    with machine.stack:
        machine.send("rated", 6)
        machine.world.finish()
        machine.h.advance("4m")
        (skipped,) = [run for run in machine.runs() if run["status"] == "skipped"]
        machine.h.api("POST", f"/v1/runs/{skipped['sk']}/replay")
        machine.settle()
        (replay,) = [run for run in machine.runs() if "replay_of" in run]
        assert (replay["status"], replay["started_at"] // DAY) == (
            "succeeded",
            skipped["ended_at"] // DAY + 1,
        )


@pytest.mark.soak
def test_the_promises_hold_at_length():
    explore(120, steps=25)


def without(word, attribute):
    """Drop, from writes to items of this word, each condition that names the attribute."""
    original = Write._conditions

    def weakened(self, terms, stamp):
        conditions = original(self, terms, stamp)
        name = terms._names.get(attribute)
        if keys.kind_of(self.key._asdict()) != word:
            return conditions
        # `OR true` keeps every placeholder in use.
        always = "attribute_exists(pk) OR attribute_not_exists(pk)"
        return [f"({each} OR {always})" if name and f"{name} " in each + " " else each for each in conditions]

    return patch.object(Write, "_conditions", weakened)


CONDITIONS = {
    "run.rev": {},
    "seen.until": {},
    "gate.used": {},
    # A walk over every move seldom comes upon these two races, so theirs keep to the moves that cause them.
    "trigger.next_at": {"moves": {"time_passes": {"seconds": [300], "ticks": [2]}}},
    "memory.w": {
        "moves": {"send": {"trigger": ["plain", "keyed"], "count": [4]}},
        "jobs_do": ["count"],
        "steps": 4,
    },
}
TRIES = 40
"""About half the seeds or more show each missing condition, so 40 do not all miss it by chance."""


@pytest.mark.faults
@pytest.mark.parametrize("condition", CONDITIONS)
def test_the_machine_notices_a_missing_condition(condition):
    with without(*condition.split(".")), pytest.raises(AssertionError) as caught:
        for seed in range(TRIES):
            wander(seed, **CONDITIONS[condition])
    print(f"without {condition}, seed {seed}: {str(caught.value).splitlines()[0][:200]}")
    assert "ValidationException" not in str(caught.value), "it noticed only that the request was malformed"
    wander(seed, **CONDITIONS[condition])  # With the condition, the same walk is sound.
