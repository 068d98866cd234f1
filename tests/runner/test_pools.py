"""A pool's runs wait for a runner, under every limit that holds on Lambda."""

import pytest

from runbell.aws import table
from runbell.core.store import run_items
from runbell.jobs import execution
from tests.runner.support import DONE, by_hand, pooled, take, work
from tests.support import config, counting, full, hints, redeploy, replay, send, states, told

WAITING = "waiting:runner"


def test_a_run_waits_for_a_runner_and_never_for_a_worker(app):
    h = app(pooled())
    runner = by_hand(h)
    send(h, 1)
    assert hints(h) == hints(h, "express") == []
    h.deliver("timers")
    assert (states(h), h.runs()[0]["note"]) == ([WAITING], "no runner of the pool box has taken it yet")
    for reason, count in (("runner", 1), ("capacity", 0)):
        assert len(h.api("GET", f"/v1/runs?reason={reason}").json()["items"]) == count
    work(h, runner)
    assert [(run["result"], run["pool"], run["runner"]) for run in h.runs()] == [(1, "box", "one")]


@pytest.mark.parametrize("scope", ["trigger", "job"])
def test_a_limit_holds_and_a_freed_slot_is_there_for_the_very_next_poll(app, scope):
    h = app(pooled(**{scope: "concurrency: {limit: 2}"}))
    runner = by_hand(h)
    send(h, *range(4))
    first, _ = take(h, runner)
    assert states(h) == ["running"] * 2 + ["waiting:capacity"] * 2
    first.finish(DONE)
    assert runner.claim(()).work["run"] == h.runs()[2]["id"]
    assert runner.claim(()) is None


@pytest.mark.faults
@pytest.mark.parametrize("scope", ["trigger", "job"])
def test_overflow_skips_only_for_want_of_a_slot(app, scope):
    h = app(pooled(**{scope: "concurrency: {limit: 1, overflow: skip}"}))
    runner = by_hand(h)
    send(h, 1)
    h.advance("2m")
    assert states(h) == [WAITING]
    take(h, runner)
    send(h, 2)
    h.drain()
    assert states(h) == ["running", "skipped:capacity"]


@pytest.mark.faults
def test_runs_of_one_key_go_one_at_a_time_in_order_and_keep_it_through_a_retry(app):
    h = app(pooled("concurrency: {key: data.k}, retry: {initial: 1s}"))
    runner = by_hand(h)
    send(h, {"k": "a"}, {"k": "a"}, {"k": "b"})
    ids = [run["id"] for run in h.runs()]
    a, b = take(h, runner)
    assert [a.work["run"], b.work["run"]] == [ids[0], ids[2]]
    a.finish({"kind": "error", "error": "once"})
    h.advance("1s")
    (again,) = take(h, runner)
    again.finish(DONE)
    assert [again.work["run"], *(each.work["run"] for each in take(h, runner))] == ids[:2]


@pytest.mark.faults
@pytest.mark.parametrize("rate", ["{runs: 2, per: 10s}", "{runs: 2, per: 10s, key: type}"])
@pytest.mark.parametrize("scope", ["trigger", "job"])
def test_a_rate_counts_starts_on_the_runner_and_not_arrivals(app, scope, rate):
    h = app(pooled(**{scope: f"rate: {rate}"}))
    runner = by_hand(h)
    send(h, *range(5))
    h.advance("30s")
    for done in (2, 4, 5):
        work(h, runner)
        assert states(h) == ["succeeded"] * done + ["waiting:rate"] * (5 - done)
        h.advance("10s")


@pytest.mark.faults
def test_a_pause_a_missing_connection_and_a_budget_stop_runs_that_were_already_offered(app):
    h = app(pooled("budget: {daily: {runs: 1}}", "connections: [crm]"), secrets={"crm": "a-long-secret"})
    runner = by_hand(h)
    send(h, 1, 2)
    h.drain()
    h.api("POST", "/v1/jobs/j/pause")
    assert (take(h, runner), states(h)) == ([], ["waiting:paused"] * 2)
    h.engine.clients("ssm").delete_parameter(Name=f"{h.engine.settings['RUNBELL_SECRETS']}/default/crm")
    h.engine.cache.clear()
    h.api("POST", "/v1/jobs/j/resume")
    assert (take(h, runner), states(h)) == ([], ["waiting:connection"] * 2)
    h.set_secret("crm", "another-secret")
    h.advance("1m")
    work(h, runner)
    assert states(h) == ["succeeded", "waiting:budget"]


@pytest.mark.faults
def test_screens_and_schedules_do_not_wait_for_a_runner(app):
    h = app(pooled("cooldown: {period: 1h}") + "  n: {cron: '*/5 * * * *', job: j, late: 1m}\n")
    runner = by_hand(h)
    send(h, 1, 2)
    h.advance("5m")
    assert (states(h, "t"), states(h, "n")) == ([WAITING, "skipped:cooldown"], [WAITING])
    h.advance("2m")
    work(h, runner)
    assert (states(h, "t")[0], states(h, "n")) == ("succeeded", ["skipped:missed"])


@pytest.mark.parametrize("job", ["", pytest.param("concurrency: {limit: 1}", marks=pytest.mark.faults)])
def test_triggers_take_turns(app, job):
    h = app(pooled("types: [flood]", job) + "  u: {source: s, job: j, types: [rare]}\n")
    runner, order = by_hand(h), []
    send(h, *range(4), type="flood"), send(h, 1, 2, type="rare")
    h.drain()
    while hold := runner.claim(()):
        order.append(hold.work["run"][-1])
        assert not job or runner.claim(()) is None
        hold.finish(DONE)
    assert "".join(order) == "tututt"


@pytest.mark.faults
def test_more_triggers_than_a_page_each_get_a_turn_before_any_gets_two(app):
    h = app(pooled() + "".join(f"  u{n}: {{source: s, job: j}}\n" for n in range(29)))
    runner = by_hand(h)
    send(h, 1, 2)
    h.drain()
    assert len({runner.claim(()).work["run"][21:] for _ in range(30)}) == 30


@pytest.mark.faults
def test_a_poll_and_a_run_cost_the_same_whatever_waits_or_is_past(app):
    h = app(pooled())
    runner, costs = by_hand(h), []
    with counting(h) as idle:
        runner.claim(())
    for more in (15, 120):
        send(h, *range(more))
        h.drain()
        runner.claim(()).finish(DONE)
        with counting(h) as calls:
            for _ in range(11):
                runner.claim(()).finish(DONE)
        costs.append(calls.total())
    assert abs(costs[1] - costs[0]) <= 2
    work(h, runner)
    with counting(h) as later:
        runner.claim(())
    assert idle == later == {"GetItem": 1, "Query": 1}


@pytest.mark.faults
def test_a_deploy_moves_waiting_runs_and_lets_a_running_one_finish_where_it_is(app):
    h = app(pooled("concurrency: {limit: 1}"))
    box = by_hand(h)
    send(h, 1, 2, 3)
    (held,) = take(h, box)
    redeploy(h, "runner: box", "runner: rack")
    held.finish(DONE)
    assert take(h, box) == []
    (held,) = take(h, by_hand(h, "rack", "two"))
    redeploy(h, "runner: rack, ", "")
    h.advance("10s")
    assert states(h) == ["succeeded", "running", "waiting:capacity"]
    held.finish(DONE)
    h.advance("1m")
    assert [(run["status"], run.get("runner")) for run in h.runs()] == [
        ("succeeded", name) for name in ("one", "two", None)
    ]


@pytest.mark.faults
def test_runs_that_wait_for_lambda_go_to_the_pool_that_a_deploy_gives_their_job(app):
    h = app(config("rate: {runs: 1, per: 1m}"))
    send(h, 1, 2)
    h.drain()
    redeploy(h, "handler:", "runner: box, handler:")
    h.advance("1m")
    assert [(run["status"], run.get("runner")) for run in h.runs()] == [
        ("succeeded", None),
        ("succeeded", "harness"),
    ]


@pytest.mark.faults
def test_a_run_that_outlives_its_runner_and_its_trigger_gets_a_timeout_that_fits_a_worker(app):
    h = app(pooled("timeout: 2h"), "import time\ndef job(run): return run.order['timeout']")
    by_hand(h)
    send(h, 1)
    h.drain()
    redeploy(h, "runner: box, ", "", "triggers:\n  t: {source: s, job: j, timeout: 2h}\n", "")
    h.advance("1m")
    assert h.runs()[0]["result"] == 870_000


def test_a_runner_that_dies_is_a_crash_within_90_s_with_its_log_and_frees_what_it_reserved(app):
    h = app(pooled("timeout: 24h, retry: {initial: 1s}, budget: {daily: {tokens: 100}}"))
    runner = by_hand(h)
    send(h, 1)
    (hold,) = take(h, runner)
    hold._exchange({"do": "reserve", "with": [{"tokens": 100}, False]})
    for _ in range(3):
        h.advance("1m")
        hold.call("renew", {"log": '"so far"'}, 0)
    assert [(each["outcome"], each["log"]) for each in full(h)["history"]] == [("running", "so far")]
    h.now += 75_000
    h.deliver("timers"), h.deliver("timers")  # No tick runs.
    (first,) = full(h)["history"]
    assert (first["outcome"], first["log"], "the runner one stopped" in first["error"]) == (
        "crash",
        "so far",
        True,
    )
    h.advance("1s")
    (again,) = take(h, runner)
    assert "answer" in again._exchange({"do": "reserve", "with": [{"tokens": 100}, False]})


@pytest.mark.faults
def test_with_its_timer_lost_the_tick_notices(app):
    h = app(pooled("timeout: 24h"))
    runner = by_hand(h)
    send(h, 1)
    take(h, runner)
    h.advance("2m", outage=True)
    assert len(hints(h, "timers")) == 1
    h.invoke("tick")
    assert states(h) == ["waiting:retry"]


@pytest.mark.faults
def test_a_cancelled_run_keeps_its_slot_until_its_runner_has_stopped_it_and_can_be_replayed(app):
    h = app(pooled("concurrency: {limit: 1}"))
    runner = by_hand(h)
    send(h, 1, 2)
    (hold,) = take(h, runner)
    h.api("POST", f"/v1/runs/{hold.work['run']}/cancel")
    assert (hold.call("renew", {}, 0), take(h, runner)) == ({"cancelled": True}, [])
    hold.finish(DONE)
    replay(h, 0)
    work(h, runner)
    assert states(h) == ["cancelled", "succeeded", "succeeded"]


def test_a_pool_with_work_and_no_runner_tells_each_owner_and_recovers(app):
    yaml = pooled("owner: ann@example.com") + "  u: {source: s, job: j, owner: bo@example.com}\n"
    h = app(yaml)
    runner = by_hand(h)
    h.advance("1h")
    send(h, 1)
    h.advance("4m")
    assert told(h, "no_runner") == []
    h.advance("2m")
    alerts = [each for each in h.alerts() if each["kind"] == "no_runner"]
    assert {each["owner"] for each in alerts} == {"ann@example.com", "bo@example.com"}
    assert "pool box" in alerts[0]["NewStateReason"] and "no runner is taking" in alerts[0]["NewStateReason"]
    runner.report("serving", ())
    h.advance("1m")
    assert told(h, "no_runner")[-1] == "OK no_runner box"


@pytest.mark.parametrize("late", ["2m", pytest.param("7m", marks=pytest.mark.faults)])
def test_occurrences_missed_for_want_of_a_runner_keep_one_alert_open_until_it_is_back(app, late):
    h = app(pooled(f"cron: '*/10 * * * *', late: {late}"))
    runner = by_hand(h)
    for _ in range(13):
        h.advance("3m")
    assert (states(h), told(h, "no_runner")) == (["skipped:missed"] * 3, ["ALARM no_runner box"])
    runner.report("serving", ())
    h.advance("1m")
    assert told(h, "no_runner") == ["ALARM no_runner box", "OK no_runner box"]


@pytest.mark.faults
@pytest.mark.parametrize("swap", [("cron: '0 * * * *', late: 2m", "source: s"), ("runner: box,", "")])
def test_the_alert_for_missed_occurrences_ends_with_the_schedules_need_of_the_pool(app, swap):
    yaml = pooled("cron: '0 * * * *', late: 2m")
    h = app(yaml.replace("jobs:\n", "jobs:\n  k: {handler: 'jobs:job', runner: box }\n"))
    by_hand(h)
    h.advance("1h"), h.advance("3m"), h.advance("7m")
    redeploy(h, *swap)
    h.advance("2m")
    assert told(h, "no_runner") == ["ALARM no_runner box", "OK no_runner box"]


def test_an_occurrence_that_was_left_waiting_through_an_outage_does_not_cost_the_next(app):
    h = app(pooled("cron: '0 * * * *', late: 10m"))
    runner = by_hand(h)
    h.advance("1h")
    h.advance("1h", outage=True)
    work(h, runner)
    assert states(h) == ["skipped:missed", "succeeded"]


@pytest.mark.faults
@pytest.mark.parametrize("then", ["cancel", "pause", "busy"])
def test_no_alert_is_for_work_that_is_gone_or_paused_or_whose_runners_are_busy(app, then):
    h = app(pooled())
    runner = by_hand(h)
    send(h, 1)
    h.drain()
    if then != "busy":
        h.api("POST", f"/v1/runs/{h.runs()[0]['id']}/cancel" if then == "cancel" else "/v1/pause")
    for _ in range(12):
        h.advance("1m")
        if then == "busy":
            runner.report("serving", ())
    assert told(h, "no_runner") == []


@pytest.mark.faults
def test_the_code_of_format_4_can_start_no_run_of_a_pool_however_it_was_made(app, monkeypatch):
    h = app(pooled() + "  n: {cron: '0 1 * * *', job: j}\n", "def job(run): run.sleep('z', '1s')")
    send(h, "has a journal")
    h.advance("59m")
    by_hand(h)
    h.api("POST", "/v1/triggers", {"name": "made", "source": "s", "job": "j"})
    replay(h), send(h, 1), h.api("POST", "/v1/triggers/t/run")
    h.advance("1m", outage=True)
    h.invoke("tick")
    keys = [run_items.run_key("default", run["id"]) for run in h.runs()]
    before = h.engine.table.get_many(keys)
    assert [run["v"] for run in before.values()] == [5] * 6
    monkeypatch.setattr(table, "FORMAT", 4)
    for at in keys:
        execution.work(h.engine, run_items.hint("default", at.sk))
    assert h.engine.table.get_many(keys) == before
