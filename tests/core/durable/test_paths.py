"""A function that takes another way through its kept calls loses nothing, and repeats nothing."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest

from runbell import Fail, Retry
from tests.core.delivery.support import act, listed, register
from tests.core.durable.support import answer, begin, do, latest, unexplained
from tests.support import emitted, send, states

pytestmark = pytest.mark.on_both_hosts


def failing_once(*names):
    left = set(names)

    def work(name):
        if name in left:
            left.remove(name)
            raise OSError
        return name

    return work


def test_what_follows_a_step_that_succeeds_only_at_a_retry_takes_effect_once(app):
    charge, ticks = failing_once("a", "c"), count()

    def job(run):
        failed = False
        for name in "abcd":
            try:
                run.step(name, charge, name)
            except OSError:
                failed = True
            else:
                run.emit("out", "charged", [name, next(ticks)])
                run.propose("bank", name)
        if failed:
            raise Retry
        run.sleep("first", "1s"), run.sleep("second", "1s")

    h = begin(app, job)
    register(h), send(h, 1)
    h.advance("10m")
    assert (states(h), sorted(name for name, _ in emitted(h))) == (["succeeded"], [*"abcd"])
    assert sorted(each["payload"] for each in listed(h)) == [*"abcd"]


def test_calls_in_another_order_lose_no_emit(app):
    orders, work = iter(["abc", "bac"]), failing_once("c")

    def job(run):
        for name in next(orders):
            run.step(name, work, name)
            run.emit("out", "done", name)

    h = begin(app, job, 1)
    h.advance("10m")
    assert (states(h), sorted(emitted(h))) == (["succeeded"], [*"abc"])


@pytest.mark.faults
def test_a_case_that_a_replay_reruns_has_its_emit_though_a_later_call_is_kept(app):
    bad = {2}

    def job(run):
        outcomes = run.map("m", "q", [1, 2, 3])
        for each in outcomes:
            if each.status == "succeeded":
                run.emit("out", "billed", each.item)
        run.sleep("settle", "1s")
        if bad:
            raise Fail

    h = begin(app, job, 1, case=lambda run: run.escalate("no") if run.event.data in bad else None)
    h.advance("1m")
    bad.clear(), do(h, "replay")
    assert (states(h, "t"), sorted(emitted(h))) == (["dead:failed", "succeeded"], [1, 2, 3])


@pytest.mark.faults
def test_an_emit_before_a_step_that_raised_is_not_made_again_when_that_step_succeeds(app):
    work, ticks = failing_once("a"), count()

    def job(run):
        run.emit("out", "began", next(ticks))
        with suppress(OSError):
            run.step("a", work, "a")
        run.sleep("z", "1s")

    h = begin(app, job, 1)
    h.advance("1m")
    assert (states(h), emitted(h)) == (["succeeded"], [0])


@pytest.mark.faults
def test_a_wait_that_is_begun_again_still_knows_the_emits_before_it(app):
    calls = []

    def job(run):
        run.emit("out", "began", 1)
        for name in calls:
            run.step(name, int)
        run.ask("q", "Go on?")

    h = begin(app, job, 1)
    do(h, "cancel"), do(h, "replay")
    calls.append("added")
    answer(h, "yes")
    assert (latest(h)["status"], emitted(h)) == ("succeeded", [1])


async def fetch():
    return 1


@pytest.mark.faults
def test_a_step_that_gave_a_coroutine_gives_one_again(app):
    def job(run):
        given = asyncio.run(run.step("f", lambda: fetch()))
        run.sleep("z", "1s")
        return given

    h = begin(app, job, 1)
    h.advance("1s")
    assert latest(h)["result"] == 1


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_step_that_is_never_awaited_fails_its_run(app):
    misuses = [
        (lambda run: run.step("f", fetch) and None, "await run.step"),
        (lambda run: run.sleep("z", True), "such as '3d'"),
        (lambda run: run.ask("q", " "), "must be text"),
    ]
    assert unexplained(app, misuses) == []


@pytest.mark.faults
def test_a_needless_await_names_its_fix(app):
    async def job(run):
        await run.sleep("z", 0)

    assert "await only run.step" in latest(begin(app, job, 1))["error"]


@pytest.mark.faults
def test_identical_emits_count_one_by_one_though_the_way_changes(app):
    charge = failing_once("a")

    def job(run):
        charged = 0
        for name in "abc":
            with suppress(OSError):
                charged += bool(run.step(name, charge, name))
                run.emit("out", "charged", 500)
        if charged < 3:
            raise Retry
        run.sleep("first", "1s"), run.sleep("second", "1s")

    h = begin(app, job, 1)
    h.advance("10m")
    assert (states(h), emitted(h)) == (["succeeded"], [500] * 3)


@pytest.mark.faults
def test_an_emit_after_a_new_step_that_raises_takes_effect_once(app):
    added, ticks = [], count()

    def job(run):
        run.step("a", int)
        for name in added:
            try:
                run.step(name, int, name)
            except ValueError:
                run.emit("out", "failed", next(ticks))
        run.sleep("first", "1s"), run.sleep("second", "1s")

    h = begin(app, job, 1)
    added.append("b")
    h.advance("1m")
    assert (states(h), emitted(h)) == (["succeeded"], [0])


@pytest.mark.faults
def test_a_replay_that_is_settled_still_owes_a_rejected_proposal(app):
    unsure = []

    def job(run):
        for key in unsure:
            run.once(key, lambda: 1 / 0)
        run.propose("bank", 1)
        run.sleep("z", "1h")

    h = begin(app, job)
    register(h), send(h, 1), h.drain()
    act(h, listed(h)[0], "reject"), do(h, "cancel"), unsure.append("k"), do(h, "replay")
    h.api("POST", "/v1/jobs/j/actions/k/settle", {"happened": True})
    h.advance("1h")
    assert (latest(h)["status"], sorted(each["status"] for each in listed(h))) == (
        "succeeded",
        ["proposed", "rejected"],
    )
