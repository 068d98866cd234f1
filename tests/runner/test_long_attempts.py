"""What may change while a runner's attempt goes on for hours, and what it must not cost other runs."""

import pytest

from runbell.errors import Fail
from runbell.runtime import arguments
from runbell.runtime.link import Link, Shed
from tests.runner.support import DONE, by_hand, pooled, take, work
from tests.support import full, redeploy, send, states

SECRET = "the-crm's-secret"
CAP = "budget: {daily: {tokens: 100}}"


def held(h):
    """A runner, the attempt that it holds, and that attempt's operations."""
    runner = by_hand(h)
    send(h, 1)
    (hold,) = take(h, runner)
    return runner, hold, Link(hold._exchange)


def test_a_run_that_waits_for_a_long_action_looks_less_and_less_often(app):
    h = app(pooled("timeout: 24h"), "def job(run): return run.once('k', lambda: 'mine')")
    runner, hold, engine = held(h)
    send(h, 2)
    token = engine.begin_action("k", False, arguments.describe((), {}))["token"]
    for _ in range(20):
        h.advance("1m", outage=True)
        hold.call("renew", {}, 0)
    for _ in range(3):
        work(h, runner)
        h.advance("1m", outage=True)
        hold.call("renew", {}, 0)
    assert [each["outcome"] for each in full(h)["history"]] == ["busy"]
    engine.record_action(token, True, "theirs")
    hold.finish(DONE)
    work(h, runner)
    assert h.runs()[1]["result"] == "theirs"


def test_a_connection_that_its_job_has_lost_can_no_longer_be_read(app):
    h = app(pooled(job="connections: [crm, mail]"), secrets={"crm": SECRET, "mail": "m", "new": "n"})
    *_, engine = held(h)
    assert engine.secret("crm") == SECRET
    redeploy(h, "[crm, mail]", "[mail, new]")
    assert engine.secret("mail") == "m"
    for name in ("crm", "new"):
        with pytest.raises(Fail, match="may not read"):
            engine.secret(name)


def test_a_cancelled_attempt_is_told_no_secret_and_may_still_say_what_it_spent(app):
    h = app(pooled(job="connections: [crm]"), secrets={"crm": SECRET})
    _, hold, engine = held(h)
    step = {"within": [], "name": "a"}
    engine.record_action(engine.begin_action("k", False, "")["token"], True, SECRET)
    engine.begin_step(step), engine.keep_step(step, SECRET, False, None, [])
    assert engine.begin_step(step)["result"] == engine.begin_action("k", False, "")["result"] == SECRET
    h.api("POST", f"/v1/runs/{hold.work['run']}/cancel")
    for read in (lambda: engine.secret("crm"), engine.memory):
        with pytest.raises(Fail, match="cancelled"):
            read()
    assert engine.begin_step(step).keys() == engine.begin_action("k", False, "").keys() == {"leave"}
    engine.spend({"tokens": 3})
    assert full(h)["usage"]["tokens"] == 3


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (pooled(CAP), pooled("budget: {daily: {tokens: 5}}")),
        pytest.param(pooled(), pooled(job="budget: {hourly: {tokens: 5}}"), marks=pytest.mark.faults),
        pytest.param(pooled(), pooled(top="budget: {daily: {tokens: 5}}"), marks=pytest.mark.faults),
    ],
    ids=["trigger", "job", "workspace"],
)
def test_an_attempt_meets_a_cap_that_is_lowered_or_set_under_it(app, before, after):
    h = app(before)
    _, hold, engine = held(h)
    redeploy(h, before, after)
    with pytest.raises(Shed, match="5 tokens") as shed:
        engine.spend({"tokens": 50})
    hold.finish({"kind": "shed", "error": str(shed.value)})
    h.drain()
    assert states(h) == ["waiting:budget"]


@pytest.mark.faults
@pytest.mark.parametrize("then", ["", "budget: {daily: {tokens: 900}}"])
def test_a_run_does_not_wait_for_a_cap_that_was_lifted_as_it_stopped(app, then):
    h = app(pooled("retry: {attempts: 1}", CAP))
    runner, hold, engine = held(h)
    with pytest.raises(Shed) as shed:
        engine.spend({"tokens": 101})
    redeploy(h, CAP, then)
    h.drain()
    hold.finish({"kind": "shed", "error": str(shed.value)})
    work(h, runner)
    assert states(h) == ["succeeded"]
