"""A durable run and its operator, interleaved one AWS call at a time, while workers stall and die."""

import random
from collections import Counter
from contextlib import nullcontext

import pytest

from runbell.core.durable import joins
from runbell.core.store import states
from runbell.jobs.outgoing import Outgoing
from tests.faults import durable_flows, promises
from tests.faults.world import World, side_by_side, take_turn
from tests.support import emitted, jobs

APP = durable_flows.app(job="waits_on: [paid]").replace("attempts: 4", "attempts: 20")
CODE = "def job(run):\n    return JOB(run)\ndef case(run):\n    return CASE(run)"
ITEMS = list(range(5))


class Race:
    def __init__(self, app, seed):
        self.chance, self.h = random.Random(seed), app(APP, CODE)
        self.h.api("GET", "/v1/runs")
        self.world, self.given = World(self.h, self.chance), {}
        self.paid = self.marks = 0
        jobs().JOB, jobs().CASE = self._job, lambda run: take_turn() or run.event.data

    def _mark(self, run):
        self.marks = mark = self.marks + 1
        run.emit("out", "marked", mark) if self.chance.random() < 0.5 else None
        take_turn()
        return mark

    def _job(self, run):
        calls = {
            "a": lambda: run.step("a", self._mark, run),
            "first": lambda: run.wait("first", "paid", entity=1, timeout="30d").id,
            "b": lambda: run.step("b", self._mark, run),
            "second": lambda: run.wait("second", "paid", entity=1, timeout="30d").id,
            "ask": lambda: run.ask("ask", "Go on?").value,
        }
        for name, call in calls.items():
            given = call()
            self.given.setdefault(name, set()).add(given)
        return [each.result for each in run.map("all", "q", ITEMS)]

    def operate(self, cancels):
        h, run = self.h, self.h.runs("t")[-1]
        if run["status"] == "cancelled":
            h.api("POST", f"/v1/runs/{run['id']}/replay")
        elif self.chance.random() < cancels:
            h.api("POST", f"/v1/runs/{run['id']}/cancel")
        elif questions := h.questions():
            h.api("POST", f"/v1/questions/{questions[0]['id']}/answer", {"value": h.engine.stamp()})
        elif self.paid < 3:
            self.paid += 1
            h.send("paid", "paid", {"n": 1}, f"p{self.paid}")

    def play(self, trouble):
        """Without trouble no tick runs, so a wake that is lost in a race is not made good."""
        world, chance, operator = self.world, self.chance, None
        self.h.send("s", "go", 1, "go")
        for _ in range(700):
            world.collect()
            if world.messages and chance.random() < 0.6:
                world.deliver(chance.choice([1, 1, 1, 2]))
            if (operator is None or operator.done) and chance.random() < 0.2:
                if self.h.runs("t")[-1]["status"] == "succeeded":
                    break
                world.spawn(lambda: self.operate(0.15 * trouble))
                operator = world.running[-1]
            for _ in range(chance.choice([1, 2, 6])):
                world.step()
            self.h.advance("1ms", outage=True)
            if chance.random() < 0.04 * trouble:
                self._go_wrong(operator)
        world.finish()
        return self

    def _go_wrong(self, operator):
        world, picked = self.world, self.world.pick()
        world.running += world.stalled
        world.stalled = [picked] if picked else []
        if picked is not operator and self.chance.random() < 0.5:
            world.kill(picked)
        if self.chance.random() < 0.5:
            self.h.advance("70s", outage=True)
            world.invoke("tick")

    def check(self):
        h = self.h
        *earlier, last = h.runs("t")
        assert (last["status"], last["result"]) == ("succeeded", ITEMS)
        assert {run["status"] for run in earlier} <= {"cancelled"}
        assert all(len(each) == 1 for each in self.given.values()), f"a call changed: {self.given}"
        assert (self.given["first"], self.given["second"]) == ({"p1"}, {"p2"})
        marks = Counter(emitted(h))
        assert marks.keys() <= self.given["a"] | self.given["b"] and max(marks.values(), default=1) == 1
        assert sorted(run["result"] for run in h.runs("c") if run["status"] == "succeeded") == ITEMS
        h.advance("5m")
        promises.check(h, {"go": ["t"]})
        durable_flows.check_no_wait_is_left(h)


@pytest.fixture(autouse=True)
def _interleaved(monkeypatch):
    monkeypatch.setattr(joins, "BATCH", 2)
    for each in (Outgoing._kept, Outgoing._withdrawn):  # Python 3.11's lock would keep other threads out.
        monkeypatch.setattr(each, "lock", nullcontext(), raising=False)
    with side_by_side():
        yield


def seeds(count):
    return [0, *(pytest.param(n, marks=pytest.mark.faults) for n in range(1, count))]


@pytest.mark.parametrize("seed", seeds(15))
def test_no_wait_needs_the_tick_to_see_its_end(app, seed):
    Race(app, seed).play(trouble=False).check()


@pytest.mark.parametrize("seed", seeds(40))
def test_each_call_has_one_result_through_stalls_kills_cancels_and_replays(app, seed):
    race = Race(app, seed).play(trouble=True)
    for _ in range(20):
        race.h.advance("2m")
        if race.h.runs("t")[-1]["status"] in states.ENDED - {"cancelled"}:
            break
        race.operate(cancels=0)
    race.check()
