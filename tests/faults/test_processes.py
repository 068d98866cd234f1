"""What only real worker processes can show: they are stopped, are killed and race. One stack serves all."""

import psutil
import pytest

from tests.benchmarks.live import live, outcomes
from tests.dev.client import eventually

SOON = {"retry": {"attempts": 2, "initial": "1s", "max": "1s"}}
STUCK = {"timeout": "2s", "retry": {"attempts": 1}}
TRIGGERS = {
    "hold_the_gil": STUCK,
    "catch_everything": STUCK,
    "crash_once": SOON | {"concurrency": {"limit": 1}},
    "pay": SOON,
    "count": {"concurrency": {"limit": 20}},
    "spend": {"concurrency": {"limit": 30}, "budget": {"daily": {"cost_usd": 1}, "overflow": "skip"}},
}


@pytest.fixture(scope="module")
def dev():
    with live({name: {"job": name} | each for name, each in TRIGGERS.items()}, workers=8) as running:
        # These spend most of their time waiting, so they wait side by side.
        for name in ("hold_the_gil", "catch_everything"):
            running.post(name, "stuck")
        for how in ("exit", "sigkill"):
            running.post("crash_once", how, type=how)
        for point in ("before", "unpaid", "paid", "after"):
            running.post("pay", point, type=point)
        running.burst("spend", range(30))
        yield running


def run_of(dev, trigger, event_id, status):
    path = f"/v1/runs?trigger={trigger}&event_id={event_id}&status={status}"
    [run] = eventually(lambda: dev.api("GET", path)["items"], 60)
    return dev.api("GET", f"/v1/runs/{run['id']}")


def marks_of(dev, trigger, event_id):
    return [mark["what"] for mark in dev.marks(trigger) if mark["event"] == event_id]


@pytest.mark.parametrize("job", ["hold_the_gil", "catch_everything"])
@pytest.mark.faults
def test_a_job_that_will_not_stop_is_ended_with_its_process_and_keeps_its_log(dev, job):
    run = run_of(dev, job, "stuck", "dead")
    [attempt], [start] = run["history"], dev.marks(job, "start")
    assert run["reason"] == "timeout"
    assert "going in" in attempt["log"]
    assert f"in {job}" in attempt["log"]  # where it was stuck
    assert ("caught" in marks_of(dev, job, "stuck")) == (job == "catch_everything")
    assert (psutil.pid_exists(start["pid"]), psutil.pid_exists(start["worker"])) == (False, True)


@pytest.mark.parametrize("how", ["exit", "sigkill"])
def test_a_run_whose_process_ends_is_tried_again_in_another_and_frees_its_slot(dev, how):
    run = run_of(dev, "crash_once", how, "succeeded")
    assert [attempt["outcome"] for attempt in run["history"]] == ["crash", "succeeded"]
    assert "attempt 1" in run["history"][0]["log"]
    first, second = (mark["pid"] for mark in dev.marks("crash_once") if mark["event"] == how)
    assert first != second
    eventually(lambda: not dev.has_slots_in_use("crash_once"))


@pytest.mark.parametrize(("point", "marks"), [("before", ["killed", "paid"]), ("after", ["paid", "killed"])])
def test_a_kill_beside_an_action_needs_nobody_and_pays_once(dev, point, marks):
    run = run_of(dev, "pay", point, "succeeded")
    assert (run["attempts"], run["result"]) == (2, "receipt")
    assert marks_of(dev, "pay", point) == marks


@pytest.mark.parametrize(("point", "happened"), [("unpaid", False), ("paid", True)])
def test_a_kill_inside_an_action_asks_a_person_and_pays_once(dev, point, happened):
    run = run_of(dev, "pay", point, "escalated")
    assert run["reason"] == "outcome_unknown"
    told = eventually(lambda: [each for each in dev.stack.alerts() if run["id"] in each["NewStateReason"]])
    assert (told[0]["kind"], told[0]["NewStateValue"]) == ("escalated", "ALARM")
    assert marks_of(dev, "pay", point).count("paid") == happened

    settled = {"happened": True, "result": "receipt"} if happened else {"happened": False}
    dev.api("POST", f"/v1/jobs/pay/actions/{point}/settle", settled)
    assert run_of(dev, "pay", point, "succeeded")["result"] == "receipt"
    assert marks_of(dev, "pay", point).count("paid") == 1


@pytest.mark.faults
def test_twenty_runs_that_race_to_add_one_end_at_twenty(dev):
    dev.burst("count", range(20))
    runs = dev.ended("count", 20)
    assert sorted(run["result"] for run in runs) == list(range(1, 21))
    assert len(dev.marks("count")) > 20  # Some were overtaken,
    assert {run["attempts"] for run in runs} == {1}  # at no cost in attempts.


def test_thirty_runs_that_race_for_a_dollar_spend_exactly_that(dev):
    runs = dev.ended("spend", 30)
    assert len(dev.marks("spend", "spent")) == 10
    assert outcomes(runs) == {"succeeded": 10, "skipped: budget": 20}
    assert sum(run["usage"]["cost_microusd"] for run in runs) == 1_000_000
