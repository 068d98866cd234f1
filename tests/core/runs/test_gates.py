import random

import pytest

from runbell.core.runs import slots
from runbell.core.runs.shifts import Shift
from runbell.core.store import keys
from tests.support import config, counting, end, hints, send, start, states, told

DONE, WAITS = ["succeeded"], ["waiting:capacity"]


def test_the_limit_is_ten_by_default_and_slots_go_to_the_oldest(app):
    h = app(config())
    send(h, *range(12))
    running = start(h)
    assert states(h) == ["running"] * 10 + WAITS * 2
    end(h, running[3])
    assert [run["sk"] for run in start(h)] == [h.runs()[10]["id"]]


def test_overflow_skip_records_the_skip(app):
    h = app(config("concurrency: {limit: 1, overflow: skip}"))
    send(h, 1, 2)
    start(h)
    assert states(h) == ["running", "skipped:capacity"]


def test_a_leaked_slot_never_causes_a_skip(app):
    h = app(config("concurrency: {limit: 1, overflow: skip}"))
    send(h, 1)
    (run,) = start(h)
    end(h, run)
    assert slots.take(h.engine, run, keys.GateId("trigger", "t"), 1)  # A late twin, which then dies.
    send(h, 2)
    h.drain()
    assert states(h) == DONE * 2


def test_a_key_runs_one_at_a_time_and_is_kept_across_retries(app):
    h = app(config("concurrency: {key: data.k}"))
    send(h, {"k": 7}, {"k": "7"}, {"k": 8}, {})
    first, _ = start(h)
    assert states(h) == ["running", "waiting:capacity", "running", "dead:expression"]
    end(h, first, "error")
    assert start(h) == []
    h.advance("10s")
    assert states(h)[:2] == DONE * 2


def test_a_jobs_limit_is_shared_by_its_triggers_without_deadlock(app):
    more = "  u: {source: s, job: j, concurrency: {limit: 1, key: data}}\n"
    h = app(config("concurrency: {limit: 2}", "concurrency: {limit: 2, key: data}") + more)
    send(h, *[n % 3 for n in range(6)])
    chance, running, ended = random.Random(1), [], 0
    while running := running + start(h):
        assert len(running) <= 2 and sum(run["sk"].endswith("_u") for run in running) <= 1
        end(h, running.pop(chance.randrange(len(running))))
        ended += 1
    assert ended == 12


def test_lost_grants_and_dead_holders_strand_nothing(app):
    h = app(config("concurrency: {limit: 2}, timeout: 5s"))
    send(h, *range(6))
    first, _dead = start(h)
    end(h, first)
    assert len(hints(h)) == 1
    h.advance("2m")
    assert states(h) == DONE * 6


def test_a_raised_limit_takes_effect_on_a_backlog(app, tmp_path):
    h = app(config("concurrency: {limit: 1}"))
    send(h, *range(5))
    (run,) = start(h)
    (tmp_path / "runbell.yaml").write_text(config("concurrency: {limit: 4}"))
    h.deploy()
    end(h, run)
    assert len(start(h)) == 4


def started(h):
    return [run["started_at"] and run["started_at"][14:19] for run in h.runs()]


def test_a_rate_is_a_sliding_window(app):
    h = app(config("rate: {runs: 2, per: 1m}"))
    send(h, 0)
    h.advance("40s")
    send(h, 1, 2, 3, 4)
    h.drain()
    assert states(h) == DONE * 2 + ["waiting:rate"] * 3
    h.advance("3m")
    assert started(h) == ["00:00", "00:40", "01:00", "01:40", "02:00"]


def test_several_rates_hold_at_once(app):
    h = app(config("rate: [{runs: 1, per: 10s}, {runs: 3, per: 5m}]"))
    send(h, *range(5))
    h.advance("10m")
    assert started(h) == ["00:00", "00:10", "00:20", "05:00", "05:10"]


def test_one_keys_rate_holds_up_no_other_key(app):
    h = app(config("rate: {runs: 1, per: 10m, key: data}, concurrency: {limit: 1}"))
    send(h, "a", "a", "a", "b")
    h.advance("30m")
    assert started(h) == ["00:00", "10:00", "20:00", "00:00"]


def test_a_rate_can_skip_and_does_not_count_retries(app):
    h = app(config("rate: {runs: 1, per: 1h, overflow: skip}"), "def job(run):\n    assert run.attempt == 2")
    send(h, 1, 2)
    h.advance("1h")
    send(h, 3)
    h.advance("10s")
    assert states(h) == ["succeeded", "skipped:rate", "succeeded"]


def test_a_rate_holds_when_a_pause_ends(app):
    h = app(config("rate: {runs: 1, per: 1m}"))
    send(h, 0, 1, 2)
    h.drain()
    h.api("POST", "/v1/pause")
    h.advance("10m")
    h.api("POST", "/v1/resume")
    h.advance("5m")
    assert started(h) == ["00:00", "10:00", "11:00"]


@pytest.mark.faults
def test_a_held_backlog_costs_the_same_each_minute_whatever_its_size(app):
    h = app(config("concurrency: {key: data}"))
    h.api("POST", "/v1/triggers/t/pause")

    def minute_with(more):
        send(h, *[n // 2 for n in range(more)])
        h.drain()
        h.advance("1m", outage=True)
        with counting(h) as calls:
            h.drain()
        return calls

    assert minute_with(2) == minute_with(30)
    h.advance("2h")
    assert told(h) == []
    h.api("POST", "/v1/triggers/t/resume")
    h.drain()
    assert states(h) == DONE * 32


def test_a_busy_key_can_skip(app):
    h = app(config("concurrency: {key: data, overflow: skip}"))
    send(h, "a", "a", "b")
    start(h)
    assert states(h) == ["running", "skipped:capacity", "running"]


def test_a_note_names_the_trigger_whole(app):
    h = app(config("concurrency: {limit: 1}").replace("  t:", "  generate-report:"))
    send(h, 1, 2)
    start(h)
    assert h.runs()[1]["note"] == "trigger generate-report is at its concurrency limit"


OTHER = "  u: {source: s, job: j}\n"


def test_a_jobs_rate_is_shared_by_its_triggers(app):
    h = app(config(job="rate: {runs: 2, per: 1m}") + OTHER)
    send(h, 1, 2, 3)
    h.drain()
    assert sorted(states(h)) == DONE * 2 + ["waiting:rate"] * 4
    assert {run["note"] for run in h.runs()} == {None, "job j is at its rate"}
    h.advance("5m")
    assert sorted(start[:2] for start in started(h)) == ["00", "00", "01", "01", "02", "02"]


def test_a_paused_trigger_keeps_no_other_from_its_jobs_rate(app):
    h = app(config("types: [e]", "rate: {runs: 1, per: 1m}") + OTHER.replace("}", ", types: [u]}"))
    send(h, 1, 2, 3)
    h.drain()
    h.api("POST", "/v1/triggers/t/pause")
    send(h, 4, type="u")
    h.advance("61s")
    assert states(h) == DONE + ["waiting:paused"] * 2 + DONE


def test_a_jobs_budget_is_shared_by_its_triggers_and_has_an_alert_of_its_own(app):
    code = "def job(run):\n    run.spend(tokens=10)"
    h = app(config(job="budget: {hourly: {tokens: 30}}") + OTHER, code)
    send(h, 1, 2)
    h.advance("1m")
    assert (states(h), told(h)) == (DONE * 3 + ["waiting:budget"], ["ALARM budget job:j"])
    [job] = h.api("GET", "/v1/usage").json()["jobs"]
    assert (job["name"], job["hourly"]["tokens"]) == ("j", 30)
    h.advance("1h")
    assert (states(h), told(h)[1:]) == (DONE * 4, ["OK budget job:j"])


def test_a_run_that_waits_elsewhere_keeps_nobody_from_a_keyed_rate(app):
    h = app(config("rate: [{runs: 1, per: 10s, key: data.user}, {runs: 1, per: 1d, key: data.doc}]"))
    send(h, {"user": 1, "doc": 1}, {"user": 1, "doc": 1})
    h.advance("1m")
    send(h, {"user": 1, "doc": 2})
    h.drain()
    assert states(h) == [*DONE, "waiting:rate", *DONE]


def test_one_triggers_line_keeps_no_other_from_their_jobs_keyed_rate(app):
    own, shared = "types: [e], rate: {runs: 1, per: 1d}", "rate: {runs: 1, per: 10s, key: data}"
    h = app(config(own, shared) + OTHER.replace("}", ", types: [u]}"))
    send(h, "a", "a")
    h.advance("1m")
    send(h, "a", type="u")
    h.drain()
    assert states(h) == [*DONE, "waiting:rate", *DONE]


@pytest.mark.parametrize("first_runs", [True, False])
def test_a_skip_at_a_key_waits_to_see_whether_the_earlier_run_takes_it(app, first_runs):
    h = app(config("concurrency: {key: data, overflow: skip}"))
    send(h, "a", "a", "a")
    first, *later = hints(h)
    assert not any(Shift(h.engine, hint).claim() for hint in later)
    if first_runs:
        Shift(h.engine, first).claim()
    else:
        h.api("POST", f"/v1/runs/{first['run']}/cancel")
    start(h)
    skipped = "skipped:capacity"
    assert states(h) == (["running", skipped, skipped] if first_runs else ["cancelled", "running", skipped])


def test_a_retry_goes_first_at_its_jobs_slots_and_needs_no_ordinary_worker(app):
    more = OTHER.replace("}", ", types: [u], retry: {initial: 1s}}")
    h = app(config("types: [e]", "concurrency: {limit: 1}") + more)
    send(h, 0)
    [first] = start(h)
    older = [hint for _ in range(2) if not send(h, 1) for hint in hints(h)]
    send(h, 2, type="u")
    end(h, first)
    end(h, *start(h), "error")
    holder, _ = (Shift(h.engine, hint).claim() for hint in older)
    h.advance("1s", outage=True)
    h.deliver("timers"), h.deliver("express")
    end(h, holder.run)
    h.deliver("express")
    assert states(h) == DONE * 2 + WAITS + DONE
