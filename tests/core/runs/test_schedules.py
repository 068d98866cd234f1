import pytest

from runbell.core.clock import ticks
from tests.support import config, counting, hints, redeploy, states, told

ECHO = "def job(run):\n    return [run.event.type, run.event.time, run.prompt]"
SLOW = "def job(run):\n    if run.now.hour == 1:\n        run.postpone('90m')"


def test_occurrences_run_at_their_time_beginning_with_the_next(app):
    h = app(config("cron: '0 * * * *', prompt: Go."), ECHO)
    h.advance("2h")
    times = ["2027-01-01T01:00:00Z", "2027-01-01T02:00:00Z"]
    assert [(r["scheduled_for"], r["started_at"], r["result"]) for r in h.runs()] == [
        (time, time, ["schedule", time, "Go."]) for time in times
    ]
    assert told(h) == []


def test_the_minute_tick_sends_one_timer_that_fires_on_the_second(app):
    h = app(config("at: '2027-01-01T00:10:17Z'"))
    for _ in range(10):
        h.advance("1m", outage=True)
        h.invoke("tick"), h.invoke("tick")
    h.advance("16s", outage=True)
    assert not h.deliver("timers")
    h.advance("1s", outage=True)
    (timer,) = hints(h, "timers")
    h.engine.queue("timers").send(timer, timer)
    h.deliver("timers"), h.deliver("runs")
    assert [r["started_at"] for r in h.runs()] == ["2027-01-01T00:10:17Z"]


def test_an_occurrence_is_skipped_while_the_last_has_not_ended(app):
    h = app(config("cron: '0 * * * *', expect_within: 3h"), SLOW)
    h.advance("3h")
    assert states(h) == ["succeeded", "skipped:overlap", "succeeded"]
    assert h.runs()[1]["related"] == h.runs()[0]["id"]


def test_an_outage_is_one_skip_with_a_count_and_the_latest_runs_if_in_time(app):
    h = app(config("cron: '0 * * * *'"))
    h.advance("5h5m", outage=True)
    h.drain()
    assert states(h) == ["skipped:missed", "succeeded"]
    assert [(r["missed"], r["scheduled_for"][11:16]) for r in h.runs()] == [(4, "04:00"), (None, "05:00")]
    h.advance("2h20m", outage=True)
    h.drain()
    assert (states(h)[2:], h.runs()[2]["missed"]) == (["skipped:missed"], 2)


def test_an_occurrence_that_no_worker_took_in_time_is_missed(app):
    h = app(config("cron: '0 * * * *', late: 5m"))
    h.advance("1h", outage=True)
    h.invoke("tick")
    h.advance("6m", outage=True)
    h.drain()
    assert states(h) == ["skipped:missed"]


def test_a_one_time_trigger_runs_however_late_and_only_once(app):
    h = app(config("at: '2027-01-01T01:00:00Z'"))
    h.advance("3d", outage=True)
    h.drain()
    h.deploy()
    h.advance("1h")
    assert states(h) == ["succeeded"]
    assert h.api("GET", "/v1/triggers/t").json()["status"] == "disabled"


def test_a_repeated_local_time_runs_once(app):
    h = app(config("cron: '30 1 * * *', timezone: Europe/London"), now="2027-10-30T12:00:00Z")
    h.advance("2d")
    assert [r["started_at"] for r in h.runs()] == ["2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]


def test_a_deploy_between_an_occurrence_and_its_tick_loses_nothing(app, tmp_path):
    h = app(config("cron: '0 * * * *'"), ECHO)
    h.advance("1h1s", outage=True)
    (tmp_path / "runbell.yaml").write_text(config("cron: '0 * * * *', prompt: New."))
    h.deploy()
    h.drain()
    assert [r["result"][1:] for r in h.runs()] == [["2027-01-01T01:00:00Z", "New."]]


def test_a_changed_cron_starts_afresh_and_a_removed_one_stops(app, tmp_path):
    h = app(config("cron: '0 * * * *'"))
    (tmp_path / "runbell.yaml").write_text(config("cron: '30 * * * *'"))
    h.deploy()
    h.advance("80m")
    (tmp_path / "runbell.yaml").write_text("jobs: {j: {handler: 'jobs:job'}}")
    h.deploy()
    h.advance("5h")
    assert [r["scheduled_for"][11:16] for r in h.runs()] == ["00:30"]
    assert told(h) == []


def test_idle_schedules_cost_the_tick_and_the_heartbeat_nothing(app, tmp_path):
    h = app(config("cron: '0 9 * * *'"))

    def cost():
        h.advance("1m", outage=True)
        with counting(h) as calls:
            h.invoke("tick"), h.invoke("heartbeat")
        return calls

    few = cost()
    more = "".join(f"  t{n}: {{cron: '0 9 * * *', job: j}}\n" for n in range(40))
    (tmp_path / "runbell.yaml").write_text(config("cron: '0 9 * * *'") + more)
    h.deploy()
    assert cost() == few


def test_more_overdue_than_a_tick_takes_itself_all_fire_once(app, monkeypatch):
    monkeypatch.setattr(ticks, "INLINE", 2)
    h = app(
        config("cron: '0 9 * * *'") + "".join(f"  t{n}: {{cron: '0 9 * * *', job: j}}\n" for n in range(5))
    )
    h.advance("9h")
    assert states(h) == ["succeeded"] * 6


def test_an_item_that_keeps_failing_backs_off_alerts_and_blocks_no_other(app, failures):
    from runbell.aws.writes import Update
    from runbell.core.store import catalog

    h = app(config("cron: '0 * * * *'") + "  good: {cron: '0 * * * *', job: j}\n")
    h.engine.table.write(Update(catalog.key("default", "trigger", "t"), {"definition": "{"}))
    h.advance("65m")
    assert (states(h, "good"), told(h), len(failures)) == (["succeeded"], ["ALARM engine default"], 5)
    failures.clear()


def test_a_one_time_trigger_that_is_restored_or_edited_does_not_fire_again(app, tmp_path):
    once = "at: '2027-01-01T01:00:00Z'"
    h = app(config(once))
    for text in ("jobs: {j: {handler: 'jobs:job'}}", config(once), config(f"{once}, timezone: Asia/Tokyo")):
        h.advance("2h")
        (tmp_path / "runbell.yaml").write_text(text)
        h.deploy()
    h.advance("2h")
    assert (states(h), told(h)) == (["succeeded"], [])


def test_skips_in_a_row_page(app):
    h = app(config("cron: '*/10 * * * *'"), "def job(run):\n    run.postpone('1d')")
    h.advance("1h")
    assert (states(h)[1:], told(h)) == (["skipped:overlap"] * 5, ["ALARM missing_result t"])


@pytest.mark.parametrize("edit", ["cron: '0 1,17 * * *'", "cron: '0 17 * * *'", "source: s"])
def test_an_edit_loses_no_occurrence_that_is_due(app, edit):
    h = app(config("cron: '0 1 * * *'"), now="2027-01-01T00:59:00Z")
    h.advance("70s", outage=True)
    redeploy(h, "cron: '0 1 * * *'", edit)
    h.advance("2h")
    assert [(run["status"], run["scheduled_for"]) for run in h.runs()] == [
        ("succeeded", "2027-01-01T01:00:00Z")
    ]


def test_a_schedules_skips_are_counted_for_the_metric(app):
    h = app(config("cron: '0 1 * * *'"))
    h.advance("2h", outage=True)
    ticks.tick(h.engine)
    assert (states(h), h.engine.counts["Skipped"]) == (["skipped:missed"], 1)
