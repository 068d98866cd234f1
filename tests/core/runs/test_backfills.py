import pytest

from runbell.aws import table
from runbell.aws.writes import Delete, Put, key_of
from runbell.core.clock import ticks
from runbell.core.operate import backfilling
from runbell.core.store import keys, run_items
from tests.faults.promises import stored
from tests.support import config, counting, end, expire, redeploy, send, start, states, told

HOURLY = "cron: '0 * * * *'"
EVE = {"since": "2026-12-31T21:00:00Z", "until": "2026-12-31T23:00:00Z"}
TODAY = {"since": "2027-01-01T01:00:00Z", "until": "2028-01-01T00:00:00Z"}
SLOW = "def job(run):\n    run.sleep('work', '25m')\n    return [run.event.time, run.event.data]"
BROKEN_AT_TWO = """
from runbell import Fail

def job(run):
    if run.event.time[11:13] == "02" and run.now.hour == 2:
        raise Fail("broken")
    return run.last_success_at and run.last_success_at.hour
"""


def backfill(h, span, status=200, name="t", **more):
    reply = h.api("POST", f"/v1/triggers/{name}/backfill", span | more)
    assert reply.status == status, reply.text
    return reply.json()


def counts(reply):
    return reply["matched"], reply["done"]


def times(h, field):
    return [run[field] and run[field][11:16] for run in h.runs()]


@pytest.mark.on_both_hosts
def test_runs_go_oldest_first_and_one_at_a_time_and_the_schedule_keeps_its_own(app):
    h = app(config(f"{HOURLY}, data: {{region: eu}}, expect_within: 55m"), SLOW)
    h.advance("20m")
    assert counts(backfill(h, EVE, dry_run=True)) == (3, 0) and h.runs() == []
    assert counts(backfill(h, EVE)) == (3, 3)
    h.drain()
    assert states(h) == ["waiting:sleep", "waiting:backfill", "waiting:backfill"]
    assert counts(backfill(h, EVE)) == (0, 0)
    h.advance("130m")
    assert times(h, "scheduled_for") == ["21:00", "22:00", "23:00", "01:00", "02:00"]
    # The 01:00 waits past its `late` for the run in hand, and then goes before the last of the backfill.
    assert times(h, "started_at") == ["00:20", "00:45", "01:35", "01:10", "02:00"]
    assert h.runs()[0]["result"] == [EVE["since"], {"region": "eu"}]
    assert (set(states(h)), told(h), counts(backfill(h, EVE))) == ({"succeeded"}, [], (0, 0))


def test_it_waits_for_an_occurrence_that_had_begun(app):
    h = app(config(HOURLY), SLOW)
    h.advance("80m")
    assert counts(backfill(h, TODAY | {"since": "2027-01-01T00:00:00Z"})) == (1, 1)
    h.advance("4m")
    assert states(h) == ["waiting:sleep", "waiting:backfill"]
    h.advance("2m")
    assert states(h) == ["succeeded", "waiting:sleep"]


def test_only_what_did_not_succeed_is_run_and_a_dead_run_is_resolved(app):
    h = app(config(HOURLY), BROKEN_AT_TWO)
    h.advance("3h")
    h.advance("150m", outage=True)
    # 04:00 and 05:00 are due, and have not been looked at.
    assert counts(backfill(h, TODAY)) == (3, 3)
    h.advance("3m")
    *_, dead, _, missed, two, four, five = h.runs()
    assert [run["scheduled_for"][11:13] for run in (two, four, five)] == ["02", "04", "05"]
    assert (dead["resolved_by"], five["replay_of"], four["backfill"]) == (two["id"], missed["id"], True)
    assert [run["result"] for run in (two, four, five)] == [3, 3, 3], "a backfill is no last success"
    assert counts(backfill(h, TODAY)) == (0, 0)
    assert told(h, "dead_run")[-1] == "OK dead_run t"


@pytest.mark.parametrize("paused", [False, True])
def test_two_requests_at_once_make_each_run_once(app, monkeypatch, paused):
    h = app(config(HOURLY))
    if paused:
        h.api("POST", "/v1/pause"), h.advance("2h"), h.api("POST", "/v1/resume")
    span, read = TODAY if paused else EVE, backfilling._read

    def overtaken(*given):
        monkeypatch.setattr(backfilling, "_read", read)
        found = read(*given)
        assert backfill(h, span)["done"] == len(found) > 1
        h.drain()
        return found

    monkeypatch.setattr(backfilling, "_read", overtaken)
    assert backfill(h, span) == {"matched": 0, "done": 0, "next": None}
    assert states(h).count("succeeded") == (2 if paused else 3)


@pytest.mark.faults
def test_a_pause_and_a_budget_hold_it_and_skip_nothing(app):
    h = app(config("cron: '0 21-23 * * *', budget: {hourly: {runs: 2}, overflow: skip}"))
    h.api("POST", "/v1/triggers/t/pause")
    backfill(h, EVE)
    h.advance("15m")
    assert states(h) == ["waiting:paused"] * 3
    h.api("POST", "/v1/triggers/t/resume")
    h.advance("46m")
    assert times(h, "started_at") == ["00:15", "00:15", "01:00"]


@pytest.mark.faults
def test_an_old_occurrence_s_success_does_not_excuse_today_s(app):
    h = app(config("cron: '0 2,21-23 * * *'"), BROKEN_AT_TWO)
    h.advance("125m")
    backfill(h, EVE)
    h.advance("1h")
    assert told(h, "missing_result") == ["ALARM missing_result t"]
    backfill(h, TODAY)
    h.advance("3m")
    assert told(h, "missing_result")[1:] == ["OK missing_result t"]


def test_an_occurrence_whose_record_has_expired_is_run_only_if_asked(app):
    h = app(config("cron: '0 1,23 * * *'", top="retention: 1h"))
    backfill(h, EVE)
    h.advance("4h")
    expire(h)
    span = EVE | {"until": TODAY["until"]}
    refused = backfill(h, span)
    assert counts(refused) == (2, 0) and "may have succeeded" in refused["refused"][0]["message"]
    assert counts(backfill(h, span, forgotten=True)) == (2, 2)
    assert counts(backfill(h, span, forgotten=True)) == (0, 0)


def test_a_raised_retention_does_not_bring_back_what_has_expired(app):
    h = app(config("cron: '0 1 * * *'", top="retention: 1h"))
    h.advance("3h")
    expire(h)
    redeploy(h, "retention: 1h", "retention: 30d")
    assert counts(backfill(h, TODAY)) == (1, 0)


def test_an_expired_skip_that_is_still_stored_does_not_hide_its_replay_s_success(app):
    h = app(config("cron: '0 1 * * *'", top="retention: 1h"))
    h.advance("2h", outage=True)
    assert counts(backfill(h, TODAY)) == (1, 1)
    h.advance("2h")
    [success] = [run for run in stored(h, "run") if run["status"] == "succeeded"]
    h.engine.table.write(Delete(key_of(success)))  # TTL deletes in no order.
    assert counts(backfill(h, TODAY)) == (1, 0)


def test_moving_a_schedule_does_not_make_its_past_run_twice(app):
    h = app(config("cron: '0 1 * * *'"))
    h.advance("150m")
    redeploy(h, "0 1 * * *", "0 1,2,3 * * *")
    h.advance("150m", outage=True)
    reply = backfill(h, TODAY)
    assert counts(reply) == (2, 1) and h.runs()[-1]["scheduled_for"][11:16] == "03:00"
    assert "02:00:00Z is from before the schedule was changed" in reply["refused"][0]["message"]
    assert counts(backfill(h, TODAY, forgotten=True)) == (1, 1)


def test_a_schedule_that_had_never_fired_is_mended_and_backfilled(app):
    h = app(config("cron: '0 13 * * *'"))
    h.advance("90m", outage=True)
    redeploy(h, "0 13 * * *", "0 1 * * *")
    assert counts(backfill(h, TODAY)) == (1, 1)


@pytest.mark.faults
@pytest.mark.on_both_hosts
def test_another_trigger_that_shares_the_job_s_key_does_not_wait_for_the_whole_of_it(app):
    h = app(
        config("cron: '0 21-23 * * *'", "concurrency: {key: \"'all'\"}") + "  u: {source: s, job: j}", SLOW
    )
    backfill(h, EVE), h.drain(), send(h, 1)
    h.advance("80m")
    assert times(h, "started_at") == ["00:00", "00:50", "01:15", "00:25"]


SETTLED = """
def lost():
    raise TimeoutError

def job(run):
    if run.event.time[11:13] == "01":
        run.once("k", lost)
    elif run.event.time[11:13] == "21":
        run.sleep("work", "5m")
"""


def test_a_settled_occurrence_and_a_backfill_do_not_wait_for_each_other(app):
    h = app(config("cron: '0 1,21-23 * * *'", "concurrency: {key: \"'all'\"}"), SETTLED)
    h.advance("65m")
    assert states(h) == ["escalated:outcome_unknown"]
    backfill(h, EVE), h.drain()
    assert h.api("POST", "/v1/jobs/j/actions/k/settle", {"happened": True}).status == 200
    h.advance("10m")
    assert states(h) == ["succeeded"] * 4


def _bury(h, time, count):
    """As an earlier backfill's runs lie in the trigger's history."""
    [run, *_] = stored(h, "run")
    for start_ in range(0, count, 100):
        ids = (f"{keys.floor(time + n):0<20}_t" for n in range(start_, start_ + 100))
        copy = {name: run[name] for name in ("status", "event", "job", "rev", "created_at")}
        copy |= {"backfill": True, "scheduled_for": 1}
        h.engine.table.write(*(Put(run_items.run_key("default", id), copy) for id in ids))


@pytest.mark.faults
def test_an_earlier_backfill_s_runs_are_not_read_a_few_at_a_time(app):
    h = app(config("cron: '0 1,2 * * *', expect_within: 30m"), BROKEN_AT_TWO)
    h.advance("121m")
    _bury(h, h.now - 30 * 60_000, 400), _bury(h, h.now, 400)
    with counting(h) as calls:
        assert counts(backfill(h, TODAY, dry_run=True)) == (1, 0)
    assert calls["Query"] <= 2
    h.advance("25m")
    with counting(h) as quiet:
        h.advance("3m")
    with counting(h) as judging:
        h.advance("3m")
    assert told(h, "missing_result") == ["ALARM missing_result t"]
    assert judging["Query"] < quiet["Query"] + 30


def test_batches_go_on_across_a_rename(app, monkeypatch):
    monkeypatch.setattr(backfilling, "BATCH", 2)
    h = app(config(HOURLY))
    first = backfill(h, EVE)
    redeploy(h, "  t: {", "  u: {renamed_from: t, ")
    assert counts(backfill(h, EVE, name="u")) == (0, 0)
    assert backfill(h, EVE, name="u", cursor=first["next"]) == {"matched": 1, "done": 1, "next": None}
    for hour in ("21", "22", "23"):
        [run] = start(h)
        assert h.api("GET", f"/v1/runs/{run['sk']}").json()["scheduled_for"][11:13] == hour
        end(h, run, "failed")


def test_what_cannot_be_backfilled_is_refused(app):
    h = app(config("cron: '*/5 * * * *'"))
    h.api("POST", "/v1/triggers", {"name": "once", "job": "j", "at": "2030-01-01"})
    for name, span, cause in [
        ("once", EVE, "only a trigger with `cron` or `every`"),
        ("t", {"since": EVE["until"], "until": EVE["since"]}, "after `until`"),
        ("t", EVE | {"since": "2026-01-01"}, "more than 10,000"),
        ("t", {"since": EVE["since"]}, "until is missing"),
    ]:
        assert cause in backfill(h, span, 422, name)["error"]["message"]
    assert counts(backfill(h, {"since": "9999-12-31", "until": "9999-12-31"})) == (0, 0)
    assert h.runs() == []


def test_format_5_leaves_its_runs_alone(app, monkeypatch):
    h = app(config(HOURLY))
    backfill(h, EVE)
    monkeypatch.setattr(table, "FORMAT", 5)
    assert start(h) == []
    h.advance("2m", outage=True)
    ticks.tick(h.engine)
    assert states(h) == ["queued"] * 3
