import pytest

from runbell.aws.writes import Update
from runbell.core.clock import ticks
from runbell.core.runs import lines, slots
from runbell.core.runs.attempts import Outcome
from runbell.core.runs.shifts import Shift
from runbell.core.store import run_items
from runbell.parsing.times import SECOND
from tests.benchmarks.meter import metering
from tests.faults.promises import stored
from tests.support import config, counting, end, expire, hints, redeploy, send, start, states

DONE, WAITS = ["succeeded"], ["waiting:capacity"]


def test_a_limit_holds_across_its_items_and_when_it_is_lowered_and_raised(app):
    h = app(config("concurrency: {limit: 25}"))
    send(h, *range(60))
    running = start(h)
    assert len(running) == 25
    redeploy(h, "25", "3")
    for run in running[:22]:
        end(h, run)
        assert start(h) == []
    end(h, running[22])
    assert len(start(h)) == 1
    redeploy(h, "limit: 3", "limit: 14")
    assert len(start(h)) == 11


@pytest.mark.plain
@pytest.mark.parametrize("limit", [2, 30])
@pytest.mark.faults
def test_a_run_that_waits_costs_the_same_under_any_limit(app, limit):
    h = app(config(f"concurrency: {{limit: {limit}}}"))
    send(h, *range(limit + 1))
    running = start(h)
    with metering(h.engine) as usage:
        for n in range(20):
            send(h, n)
            assert start(h) == []
            end(h, running.pop(0))
            running += start(h)
    assert usage.write_units.total() / 20 <= 20


def _pass_on(h, shift, facts):
    """Its job takes 2 s, so the slot goes to the next in line by a message."""
    h.now += 2 * SECOND
    shift.finish(facts, Outcome("succeeded"))
    assert shift.claim() is None
    [hint] = hints(h)
    return (shift := Shift(h.engine, hint)), shift.claim()


def _long_line(app):
    """Twelve wait, and the first of them has been taken from the line."""
    h = app(config("concurrency: {limit: 1}"))
    send(h, *range(13))
    end(h, *start(h))
    [hint] = hints(h)
    return h, (shift := Shift(h.engine, hint)), shift.claim()


def test_a_run_that_waits_behind_slow_jobs_takes_nine_calls_after_ingest_and_the_front_keeps_up(app):
    h, *working = _long_line(app)
    send(h, *range(10))
    with counting(h) as calls:
        assert start(h) == []
        for _ in range(10):
            working = _pass_on(h, *working)
    del calls["ReceiveMessage"], calls["DeleteMessage"]
    assert calls.total() == 10 * 9
    assert lines.read(h.engine, lines.key("default", "t"))["front"] == working[1].run["sk"]


def test_a_run_starts_though_the_line_changes_under_the_move_that_goes_with_its_claim(app, monkeypatch):
    h, *working = _long_line(app)
    at, take = lines.key("default", "t"), slots.take
    for _ in range(9):
        working = _pass_on(h, *working)
    front = lines.read(h.engine, at)["front"]

    def meanwhile(*arguments):
        h.engine.table.write(Update(at, {"seq": h.engine.stamp()}))
        return take(*arguments)

    monkeypatch.setattr(slots, "take", meanwhile)
    working = _pass_on(h, *working)
    assert states(h) == [*DONE * 11, "running", *WAITS] and lines.read(h.engine, at)["front"] == front
    assert _pass_on(h, *working)[1].run["sk"] == lines.read(h.engine, at)["front"]


def test_a_backlog_under_a_rate_is_not_written_on_it(app):
    h = app(config("concurrency: {limit: 1}, rate: {runs: 50000, per: 1d}"))
    send(h, 0)
    start(h)
    [before] = [item for item in stored(h, "gate") if "rate/" in item["pk"]]
    send(h, *range(30))
    start(h)
    assert before in stored(h, "gate")


def test_a_worker_takes_the_next_in_line_for_a_moment_and_then_lets_others_go_first(app):
    h = app(config("concurrency: {limit: 1}"))
    send(h, *range(6))
    end(h, *start(h))
    [hint] = hints(h)
    shift, taken = Shift(h.engine, hint), 0
    while facts := shift.claim():
        taken += 1
        h.advance("400ms", outage=True)
        shift.finish(facts, Outcome("succeeded"))
    assert (taken, len(hints(h))) == (3, 1)


def test_a_retry_goes_before_a_backlog_and_past_its_rate(app):
    h = app(config("concurrency: {limit: 1}, rate: {runs: 2, per: 1h}, retry: {initial: 1s}"))
    send(h, *range(4))
    end(h, *start(h), "error")
    [second] = start(h)
    h.advance("1s")
    assert states(h) == [*WAITS, "running", *WAITS * 2]
    end(h, second)
    h.drain()
    assert states(h) == DONE * 2 + ["waiting:rate"] * 2


def test_a_schedule_and_a_retry_need_no_worker_that_a_flood_can_reach(app):
    more = "  u: {cron: '1 0 * * *', job: j, retry: {initial: 1s}}\n"
    h = app(config() + more, "def job(run):\n    assert run.attempt == 2")
    h.invoke("tick")
    send(h, *range(60))
    h.advance("60s", outage=True)
    h.invoke("tick")
    assert {each["sk"] for each in hints(h, "timers")} == {"u"}, "the flood sends no timers"
    for _ in range(2):
        h.deliver("timers"), h.deliver("express")
        h.advance("1s", outage=True)
    assert (states(h, "u"), states(h, "t")) == (DONE, WAITS * 60)


def test_a_tick_that_runs_out_of_time_has_seen_to_every_trigger(app):
    h = app(config("types: [e]") + "  u: {source: s, types: [other], job: j}\n")
    send(h, *range(110))
    h.advance("1s", outage=True)
    send(h, 1, type="other")
    h.advance("2m", outage=True)
    time = iter([True, False])
    ticks.tick(h.engine, lambda: next(time))
    assert (states(h, "u"), states(h, "t").count("queued")) == (WAITS, 11)


@pytest.mark.faults
def test_hints_do_not_pile_up_while_the_workers_are_down(app):
    h = app(config())
    send(h, *range(10))
    for _ in range(120):
        h.advance("1m", outage=True)
        h.invoke("tick")
    assert len(hints(h)) < 10 + 15
    h.advance("16m")
    assert states(h) == DONE * 10


def test_a_baton_that_finds_the_line_moving_adds_no_worker_to_it(app):
    h = app(config())
    send(h, *range(4))
    hints(h)
    h.advance("1m", outage=True)
    h.invoke("tick")
    [baton] = hints(h)
    assert Shift(h.engine, baton).claim()
    [passed] = hints(h)
    assert Shift(h.engine, run_items.hint("default", passed["run"])).claim()
    h.advance("3s", outage=True)
    assert Shift(h.engine, passed).claim() is None
    h.advance("5s", outage=True)
    assert len(start(h)) == 2, "it comes back, and is then on time"


def test_a_run_that_the_front_has_passed_is_found_within_a_minute(app):
    h = app(config("concurrency: {limit: 1}"))
    send(h, *range(3))
    [first] = start(h)
    h.engine.table.write(Update(lines.key("default", "t"), {"front": h.runs()[2]["id"]}))
    end(h, first)
    h.drain()
    assert states(h) == DONE + WAITS + DONE
    h.advance("1m")
    assert states(h) == DONE * 3


@pytest.mark.parametrize("retention", ["1d", "5d"])
def test_a_run_in_line_keeps_its_event_however_long_it_waits(app, retention):
    h = app(config(top=f"retention: {retention}"))
    h.api("POST", "/v1/triggers/t/pause")
    for n in range(3):
        send(h, n)
        h.advance("2d")
        expire(h)
    h.advance("9d")
    expire(h)
    h.api("POST", "/v1/triggers/t/resume")
    h.drain()
    assert [run["result"] for run in h.runs()] == [0, 1, 2]


def test_the_last_success_is_the_latest_however_slots_are_reused(app):
    h = app(config("concurrency: {limit: 3}"))
    latest = None
    for turn in range(4):
        running = []
        for n in range(3):
            h.advance("1s", outage=True)
            send(h, n)
            running += start(h)
            assert slots.last_success_at(h.engine, "default", "t") == latest
        for run in reversed(running):
            end(h, run, "failed" if turn > 1 else "succeeded")
        latest = latest if turn > 1 else running[-1]["started_at"]
    [gate] = stored(h, "gate")
    assert sum(name.startswith("t:") for name in gate) <= 2


def test_the_runs_of_an_event_that_matches_many_do_not_each_read_the_list(app):
    more = "".join(f"  trigger-number-{n}: {{source: s, job: j}}\n" for n in range(40))
    h = app(config() + more)
    send(h, 1)
    h.drain()
    [event] = stored(h, "event")
    assert len(repr(event)) < 600
    assert len(h.api("GET", "/v1/events").json()["items"][0]["runs"]) == 41


def test_a_retry_that_had_to_wait_needs_no_ordinary_worker_either(app):
    h = app(config("concurrency: {limit: 1}, retry: {initial: 1s}"))
    send(h, 0, 1)
    end(h, *start(h), "error")
    [second] = start(h)
    h.advance("1s", outage=True)
    h.deliver("timers"), h.deliver("express")
    end(h, second)
    h.deliver("express")
    assert states(h) == DONE * 2
