"""Schedules with `every`, and their `data`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runbell.aws import table
from runbell.config.problems import ConfigError
from runbell.core.clock import ticks
from runbell.core.store import catalog
from runbell.parsing import cron, intervals
from runbell.parsing.times import DAY, parse_time
from tests.support import config, redeploy, states, told

NINETY = "every: 90m, start: 2026-12-31T23:00"


def test_occurrences_count_from_the_start_and_carry_the_data(app):
    h = app(config(f"{NINETY}, data: {{regions: [eu, null], n: 1.5}}"))
    h.advance("2h")
    h.api("POST", "/v1/triggers/t/run"), h.drain()
    assert [run["scheduled_for"] for run in h.runs()] == [
        "2027-01-01T00:30:00Z",
        "2027-01-01T02:00:00Z",
        None,
    ]
    assert [run["result"] for run in h.runs()] == [{"regions": ["eu", None], "n": 1.5}] * 3
    h.advance("200m", outage=True), h.advance("2m")
    assert (states(h)[3:], h.runs()[3]["missed"]) == (["skipped:missed"], 2)


def test_each_occurrence_is_expected_to_succeed(app):
    h = app(config(f"{NINETY}, retry: {{attempts: 1}}"), "def job(run):\n    assert run.now.hour != 2")
    h.advance("135m")
    assert told(h, "missing_result") == ["ALARM missing_result t"]


def test_an_edit_from_cron_loses_no_occurrence_that_is_due(app):
    h = app(config("cron: '0 * * * *'"))
    h.advance("61m", outage=True)
    redeploy(h, "cron: '0 * * * *'", NINETY)
    h.advance("1h")
    assert [(run["scheduled_for"][11:16], run["status"]) for run in h.runs()] == [
        ("01:00", "succeeded"),
        ("02:00", "succeeded"),
    ]


@pytest.mark.parametrize("schedule", [NINETY, "cron: '30 0 * * *', data: 0"])
def test_format_5_leaves_such_a_trigger_alone_until_it_is_plain_again(app, monkeypatch, schedule):
    h = app(config(schedule))
    h.advance("31m", outage=True)
    with monkeypatch.context() as older:
        older.setattr(table, "FORMAT", 5)
        ticks.tick(h.engine)
    assert h.runs() == []
    redeploy(h, schedule, "cron: '@daily'")
    assert (len(h.runs()), catalog.get(h.engine, "default", "trigger", "t")["v"]) == (1, 2)


def test_the_api_previews_checks_and_changes_one(app):
    h = app(config())
    fields = {"job": "j", "every": "14d", "start": "2027-03-01T09:00", "timezone": "America/New_York"}
    times = h.api("POST", "/v1/triggers/preview", fields).json()["times"]
    assert times[:2] == ["2027-03-01T14:00:00Z", "2027-03-15T13:00:00Z"]
    made = h.api("POST", "/v1/triggers", fields | {"name": "u", "data": {"a": None, "b": 1}}).json()
    assert (made["every"], made["late"], made["data"]) == ("14d", "10m", {"a": None, "b": 1})
    assert h.api("PATCH", "/v1/triggers/u", {"data": {"c": 2}}).json()["data"] == {"c": 2}
    for patch, cause in [
        ({"start": None}, "needs a `start`"),
        ({"every": "2m"}, "less than min_interval"),
        ({"cron": "@daily"}, "cannot be used together"),
        ({"every": None, "cron": "@daily"}, "applies only to a trigger with `every`"),
        ({"data": "x" * 70_000}, "limit is 64 KB"),
        ({"every": None, "start": None, "timezone": None, "source": "s"}, "data: applies only to a schedule"),
    ]:
        assert cause in h.api("PATCH", "/v1/triggers/u", patch).json()["error"]["message"]


@given(
    st.sampled_from(["America/New_York", "Europe/London", "Australia/Lord_Howe", "America/Santiago"]),
    st.sampled_from(["00:00", "01:30", "02:15", "23:30"]),
    st.sampled_from(["03-13", "03-27", "04-02", "09-03", "10-01", "10-30", "11-06"]),
    st.integers(0, 2 * DAY),
)
def test_one_day_fires_when_a_daily_cron_does_as_clocks_change(zone, clock, day, later):
    after, daily = parse_time(f"2027-{day}") + later, f"{clock[3:]} {clock[:2]} * * *"
    assert intervals.next_after(DAY, f"2020-01-05T{clock}", zone, after) == cron.next_after(
        daily, zone, after
    )


def test_data_and_a_prompt_that_together_would_not_fit_are_refused_before_the_deploy(app):
    with pytest.raises(ConfigError, match="bytes as it is stored"):
        app(config(f"cron: '@daily', data: {'é' * 30_000}, prompt: {'é' * 10_000}"))
