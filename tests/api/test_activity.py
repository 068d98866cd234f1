"""A trigger's days must be true whether it has three runs a day or more than can be read."""

import pytest

from runbell.core.operate import activity
from tests.histories import store_day
from tests.support import config, counting, expire, redeploy, send

CODE = """
from runbell import Fail

def job(run):
    run.spend(cost_usd=0.25, tokens=10)
    if run.event.data == "fail":
        raise Fail("no")
"""


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(activity, "MAX_READ", 8)
    monkeypatch.setattr(activity, "MAX_COUNTED", 40)


def days(h, count=14, name="t"):
    reply = h.api("GET", f"/v1/triggers/{name}/activity?days={count}")
    assert reply.status == 200, reply.text
    return reply.json()["days"]


def tally(count, exact=True):
    return {"count": count, "exact": exact}


def test_a_quiet_trigger_is_counted_exactly_and_keeps_its_days_through_a_rename(app):
    h = app(config(), CODE)
    send(h, "ok", "fail", "ok")
    h.drain()
    h.api("POST", "/v1/triggers/t/test")
    h.advance("2d", outage=True)
    for took in (10, 30, 5000):
        store_day(h, 1, 1, took=took)
    redeploy(h, "  t: {", "  u: {renamed_from: t, ")
    first, second, today = days(h, 3, "u")
    assert (first["date"], first["runs"], first["failed"]) == ("2027-01-01", tally(3), tally(1))
    assert first["outcomes"] == {"succeeded": 2, "dead": 1}
    assert (first["cost_microusd"], first["tokens"], first["sampled"]) == (750_000, 30, False)
    assert second["durations"] == {"runs": 3, "median_ms": 30, "longest_ms": 5000}
    assert (today["runs"], today["durations"], today["expired"]) == (tally(0), None, False)
    assert [h.api("GET", f"/v1/triggers/u/activity?days={n}").status for n in (0, 31)] == [422, 422]


def test_a_busy_day_hides_neither_its_failures_nor_other_days_and_costs_no_more_as_it_grows(app, small):
    h = app(config(), CODE)
    h.advance("5d", outage=True)
    store_day(h, 4, 3)
    store_day(h, 3, 20)
    store_day(h, 3, 5, "skipped", "dry_run")
    store_day(h, 2, 60)
    store_day(h, 2, 2, "dead", "timeout", hours=(1, 2))
    store_day(h, 2, 1, "escalated", "job", hours=(7, 8))
    store_day(h, 1, 50, "dead", "error")
    days(h)
    with counting(h) as before:
        quiet, counted, flooded, failing, _ = days(h, 5)
    assert (quiet["runs"], quiet["sampled"]) == (tally(3), False)
    assert (counted["runs"], counted["failed"], counted["sampled"]) == (tally(20), tally(0), True)
    assert (flooded["runs"], flooded["failed"]) == (tally(40, False), tally(3))
    assert (flooded["outcomes"], flooded["sampled"]) == ({"succeeded": 8}, True)
    assert failing["failed"] == tally(40, False)
    store_day(h, 2, 300)
    with counting(h) as after:
        assert days(h, 5)[2]["failed"] == tally(3)
    assert after == before and set(after) <= {"Query", "BatchGetItem", "GetItem"}


def test_a_sample_is_drawn_from_the_whole_day(app, small):
    h = app(config(), CODE)
    h.advance("1d", outage=True)
    store_day(h, 1, 10, took=9000, hours=(0, 1))
    store_day(h, 1, 20, hours=(23, 24))
    assert days(h, 2)[0]["durations"]["longest_ms"] == 9000


def test_a_day_past_retention_is_not_a_day_without_runs_even_once_retention_is_raised(app):
    h = app(config(top="retention: 2d"), CODE)
    send(h, "ok")
    h.drain()
    h.advance("84h", outage=True)
    expire(h)
    for _ in range(2):
        unborn, gone, partly, kept, _ = days(h, 5)
        assert [day["expired"] for day in (unborn, gone, partly, kept)] == [False, True, True, False]
        assert (gone["runs"], gone["failed"], kept["runs"]) == (tally(0, False), tally(0, False), tally(0))
        assert gone["cost_microusd"] == 250_000
        redeploy(h, "retention: ", "retention: 3")
