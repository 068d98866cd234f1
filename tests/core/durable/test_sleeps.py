from contextlib import suppress
from datetime import datetime, timedelta, timezone

import pytest

from runbell.core.runs import attempts
from runbell.parsing.times import format_time
from tests.core.durable.support import after, begin, do, latest, results, ship, timeline, unexplained
from tests.support import counting, emitted, hints, send, states, told

pytestmark = pytest.mark.on_both_hosts


def naps(length):
    def job(run):
        run.sleep("z", length)
        return run.now.isoformat()

    return job


def test_a_sleep_is_a_duration_or_a_time_and_ends_on_time(app):
    def job(run):
        lisbon_summer = timezone(timedelta(hours=1))
        lengths = ["1h", 30, 1.5, timedelta(minutes=1), datetime(2027, 1, 1, 4, tzinfo=lisbon_summer)]
        lengths.append(run.step("due", lambda: lengths[-1] + timedelta(seconds=5)))
        woke = []
        for n, length in enumerate(lengths):
            run.sleep(f"z{n}", length)
            woke.append(run.step(f"woke{n}", lambda: run.now.time()))
        return woke

    h = begin(app, job, 1)
    assert (states(h), latest(h)["wake_at"]) == (["waiting:sleep"], format_time(after("1h")))
    assert [(each["status"], each["until"]) for each in h.steps(latest(h)["id"])[1:]] == [
        ("waiting", format_time(after("1h")))
    ]
    h.advance("4h")
    assert results(h) == [
        ["01:00:00", "01:00:30", "01:00:31.500000", "01:01:31.500000", "03:00:00", "03:00:05"]
    ]
    assert (latest(h)["note"], latest(h)["wake_at"], h.alerts()) == (None, None, [])


@pytest.mark.faults
def test_a_sleep_that_is_over_as_it_begins_does_not_leave_the_function(app):
    passes = []

    def job(run):
        passes.append(1)
        for n, length in enumerate([0, "0s", timedelta(hours=-1), run.now - timedelta(days=400), run.now]):
            run.sleep(f"z{n}", length)

    h = begin(app, job, 1)
    assert (states(h), passes, len(timeline(h))) == (["succeeded"], [1], 5)


def test_each_misuse_is_a_fail_that_names_the_fix(app):
    def sleeps(length):
        return lambda run: run.sleep("z", length)

    misuses = [
        (sleeps("367d"), "366 days"),
        (lambda run: run.sleep("z", run.now + timedelta(days=367)), "366 days"),
        (sleeps(datetime.max.replace(tzinfo=timezone.min)), "366 days"),
        (sleeps(datetime(2027, 2, 1)), "time zone"),  # noqa: DTZ001
        (sleeps("3 days"), "30s"),
        (sleeps("2027-02-01T00:00:00"), "time zone"),
        (lambda run: run.sleep("z", run.now.date()), "datetime"),
        (sleeps(None), "30s"),
        (sleeps(float("inf")), "30s"),
        (sleeps(float("nan")), "30s"),
    ]
    assert unexplained(app, misuses) == []


@pytest.mark.faults
def test_a_sleep_keeps_its_end_when_the_function_asks_for_another_length(app):
    h = begin(app, naps("1h"), 1)
    ship(naps("5h"))
    h.advance("1h")
    assert results(h) == ["2027-01-01T01:00:00+00:00"]


@pytest.mark.faults
def test_a_sleep_uses_no_attempt_and_no_deferral(app, monkeypatch):
    monkeypatch.setattr(attempts, "MAX_DEFERRALS", 1)

    def job(run):
        for n in range(3):
            run.sleep(f"z{n}", "1s")
        return run.attempt

    h = begin(app, job, 1, trigger="retry: {attempts: 1}")
    h.advance("3s")
    assert (results(h), latest(h)["attempts"]) == ([1], 1)


def test_wake_ends_a_sleep_and_only_that_one(app):
    h = begin(app, lambda run: (run.sleep("a", "1h"), run.sleep("b", "2h")), 1)
    h.wake(latest(h)["id"])
    h.drain()
    assert timeline(h) == ["sleep a done", "sleep b waiting"]
    h.advance("119m")
    assert states(h) == ["waiting:sleep"]
    h.advance("1m")
    assert states(h) == ["succeeded"]


@pytest.mark.faults
def test_a_cancelled_sleep_stays_cancelled_and_its_replay_sleeps_for_what_is_left(app):
    h = begin(app, naps("1h"), 1, 2)
    first, second = h.runs()
    for run in (first, second):
        do(h, "cancel", run)
    assert timeline(h) == ["sleep z cancelled"]
    h.advance("10m")
    do(h, "replay", first)
    h.advance("2h")
    do(h, "replay", second)
    assert states(h)[:2] == ["cancelled"] * 2
    assert results(h)[2:] == ["2027-01-01T01:00:00+00:00", "2027-01-01T02:10:00+00:00"]


@pytest.mark.faults
def test_a_sleep_is_not_caught_as_an_exception_and_stands_if_it_is_caught_as_any(app):
    went_on = []

    def job(run):
        with suppress(Exception if run.event.data == 1 else BaseException):
            run.sleep("z", "1s")
        run.emit("out", "e", run.now.second)
        if run.event.data == 2:
            run.step("next", went_on.append, run.now.second)
        if run.event.data == 3:
            run.once("next", went_on.append, run.now.second)
        if run.event.data == 4 and not run.now.second:
            raise OSError
        if run.event.data == 5 and not run.now.second:
            run.escalate("it caught the wait")

    h = begin(app, job, 1, 2, 3, 4, 5)
    assert (states(h), went_on, emitted(h)) == (["waiting:sleep"] * 5, [], [])
    h.advance("1s")
    assert (states(h), went_on, emitted(h)) == (["succeeded"] * 5, [1, 1], [1] * 5)


def test_a_finally_block_takes_effect_only_when_the_function_really_ends(app):
    cleaned = []

    def job(run):
        try:
            run.sleep("z", "1s")
        finally:
            run.emit("out", "e", run.now.second)
            run.step("clean", cleaned.append, run.now.second)
            run.once("clean", cleaned.append, run.now.second)
            run.memory["cleaned"] = run.now.second

    h = begin(app, job, 1)
    h.advance("1s")
    assert (states(h), cleaned, emitted(h)) == (["succeeded"], [1, 1], [1])


@pytest.mark.faults
def test_waiting_runs_add_no_call_to_an_idle_minute(app):
    def job(run):
        [
            lambda: run.sleep("z", "1d"),
            lambda: run.wait("w", "pay", entity="x", timeout="1d"),
            lambda: run.map("m", "q", [0]),
        ][run.event.data]()

    def idle_minute():
        h.advance("10m")
        h.now += 60_000
        with counting(h) as calls:
            h.invoke("tick")
            h.invoke("heartbeat")
        return calls.total()

    h = begin(app, job, case=naps("1d"))
    before = idle_minute()
    send(h, 0, 1, 2)
    assert idle_minute() == before
    assert sorted(states(h, "t")) == ["waiting:cases", "waiting:event", "waiting:sleep"]


@pytest.mark.faults
def test_a_sleep_ends_though_its_timer_is_lost_or_nothing_runs_at_its_time(app):
    h = begin(app, lambda run: (run.sleep("a", "30s"), run.sleep("b", "1h")), 1)
    h.advance("30s", outage=True)
    assert hints(h, "timers")
    h.advance("3m")
    assert timeline(h) == ["sleep a done", "sleep b waiting"]
    h.advance("5d", outage=True)
    h.advance("1m")
    assert states(h) == ["succeeded"]


@pytest.mark.faults
def test_a_sleep_that_a_deploy_drops_holds_its_run_no_longer_than_it_would_have(app):
    h = begin(app, naps("1h"), 1)
    ship(lambda run: "new")
    h.advance("1h")
    assert (results(h), timeline(h)) == (["new"], ["sleep z done"])


@pytest.mark.faults
def test_a_sleep_may_last_366_days_and_raises_no_alert(app):
    h = begin(app, naps("366d"), 1, top="retention: 400d")
    h.advance("366d")
    assert (results(h), told(h)) == (["2028-01-02T00:00:00+00:00"], [])
