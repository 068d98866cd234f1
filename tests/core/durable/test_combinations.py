"""Durable calls beside the engine's other features."""

import os
from collections import Counter

import pytest

from runbell import Fail
from runbell.jobs import processes
from tests.core.delivery.support import act, listed, register
from tests.core.durable.support import answer, begin, do, latest, pay, results, ship, timeline
from tests.jobs.loopback import Model, Say, call, serving
from tests.support import (
    config,
    counting,
    emitted,
    end,
    expire,
    full,
    hints,
    redeploy,
    send,
    start,
    states,
    told,
)

pytestmark = pytest.mark.faults

WAITS = {
    "sleep": lambda run: run.sleep("w", "2h"),
    "event": lambda run: run.wait("w", "pay", entity="x", timeout="2h"),
    "answer": lambda run: run.ask("w", "Go on?", timeout="2h"),
    "cases": lambda run: len(run.map("w", "q", [1], timeout="2h")),
}


def slow(run):
    run.sleep("z", "30d")


def naps(length):
    def job(run):
        run.sleep("z", length)
        return run.now.strftime("%H:%M")

    return job


@pytest.mark.parametrize("reason", WAITS)
def test_a_waiting_run_keeps_its_key_holds_no_slot_and_is_not_overdue(app, reason):
    def job(run):
        if run.event.data["waits"]:
            WAITS[reason](run)
        return run.now.hour

    datas = [{"key": key, "waits": waits} for key, waits in (("a", True), ("b", False), ("a", False))]
    h = begin(app, job, *datas[:2], case=slow, trigger="concurrency: {limit: 1, key: data.key}")
    h.advance("90m")
    send(h, datas[2])
    h.drain()
    assert states(h, "t") == [f"waiting:{reason}", "succeeded", "waiting:capacity"]
    h.advance("31m")
    assert (results(h), told(h, "missing_result")) == ([2, 0, 2], [])


def test_a_run_behind_a_key_that_a_waiting_run_holds_alerts_and_a_cancel_frees_it(app):
    h = begin(app, lambda run: run.event.data and slow(run), 1, 0, trigger="concurrency: {key: source}")
    h.advance("65m")
    assert told(h) == ["ALARM missing_result t"]
    do(h, "cancel", h.runs()[0])
    assert states(h) == ["cancelled", "succeeded"]


def test_a_handed_over_run_keeps_its_key(app):
    order = []

    def job(run):
        def work():
            order.append(run.event.data)
            h.now += 31_000

        for name in "ab":
            run.step(name, work)

    h = begin(app, job, trigger="timeout: 1m, concurrency: {key: source}")
    send(h, 1, 2)
    h.advance("5m")
    assert order == [1, 1, 2, 2]


def test_a_run_that_goes_on_takes_no_share_of_a_rate_or_of_a_cap_on_runs(app):
    limits = "rate: {runs: 1, per: 1h, overflow: skip}, budget: {hourly: {runs: 1}}, max_runs_per_chain: 1"
    h = begin(app, naps("1m"), 1, trigger=limits, job="rate: {runs: 1, per: 1h}")
    h.advance("1m")
    assert results(h) == ["00:01"]


def test_a_run_that_wakes_to_find_no_slot_waits_and_is_not_skipped(app):
    h = begin(app, naps("10s"), 1, trigger="concurrency: {limit: 1, overflow: skip}")
    send(h, 2)
    [running] = start(h)
    h.advance("20s")
    assert states(h) == ["waiting:capacity", "running"]
    end(h, running)
    h.drain()
    assert states(h) == ["succeeded"] * 2


def test_a_kept_step_is_not_charged_again_and_a_runs_budget_spans_its_waits(app):
    def job(run):
        for n in range(3):
            run.step(f"s{n}", run.spend, tokens=4)
            run.sleep(f"z{n}", "1s")

    h = begin(app, job, 1, trigger="budget: {run: {tokens: 10}}")
    h.advance("3s")
    assert (states(h), latest(h)["usage"]["tokens"], len(timeline(h))) == (["dead:budget"], 12, 4)


@pytest.mark.parametrize("trigger", ["", "cron: '1 0 * * *', expect_within: 1d, "], ids=["event", "schedule"])
def test_a_run_that_has_kept_a_step_waits_for_a_budget_however_many_windows_it_takes(app, trigger):
    def job(run):
        def work():
            with run.reserve(tokens=6):
                run.spend(tokens=6)
            return run.now.hour

        return [run.step(f"s{n}", work) for n in range(4)]

    h = begin(app, job, trigger=trigger + "budget: {hourly: {tokens: 10}, overflow: skip}")
    if not trigger:
        send(h, 1)
    h.advance("2m")
    assert states(h) == ["waiting:budget"]
    h.advance("3h")
    assert results(h) == [[0, 1, 2, 3]]


@pytest.mark.parametrize("trigger", ["", "cron: '1 0 * * *', "], ids=["event", "schedule"])
def test_a_run_that_wakes_to_a_used_up_budget_or_a_pause_waits_and_is_not_skipped(app, trigger):
    def job(run):
        run.step("a", run.spend, tokens=10)
        return naps("10m")(run)

    h = begin(app, job, trigger=trigger + "budget: {hourly: {tokens: 10}, overflow: skip}")
    if not trigger:
        send(h, 1)
    h.advance("15m")
    assert states(h) == ["waiting:budget"]
    h.api("POST", "/v1/triggers/t/pause")
    h.advance("1h")
    assert states(h) == ["waiting:paused"]
    h.api("POST", "/v1/triggers/t/resume")
    h.drain()
    assert results(h) == ["01:15"]


def test_a_reservation_around_a_wait_is_not_held_through_it(app):
    def job(run):
        with run.reserve(tokens=10):
            if run.event.data:
                run.sleep("z", "10m")

    h = begin(app, job, 1, 0, trigger="budget: {hourly: {tokens: 10}}")
    assert states(h) == ["waiting:sleep", "succeeded"]


def test_a_pause_holds_a_run_whose_wait_is_over_and_changes_nothing_of_what_it_is_given(app):
    def job(run):
        event = run.wait("w", "pay", entity=run.event.data, timeout="10m")
        return event and event.data

    h = begin(app, job, "early", "late")
    h.api("POST", "/v1/pause")
    pay(h, "in time", entity="early")
    h.drain()
    assert states(h) == ["waiting:paused", "waiting:event"]
    h.advance("20m")
    pay(h, "too late", entity="late")
    h.advance("2h")
    assert (states(h), h.alerts()) == (["waiting:paused"] * 2, [])
    h.api("POST", "/v1/resume")
    h.drain()
    assert results(h) == ["in time", None]


def test_a_run_whose_wait_is_over_and_that_cannot_go_on_alerts(app):
    h = begin(app, naps("3h"), 1)
    redeploy(h, "connections: [key]", "connections: [key, unset]")
    h.advance("3h50m")
    assert (states(h), told(h, "missing_result")) == (["waiting:connection"], [])
    h.advance("15m")
    assert told(h, "missing_result") == ["ALARM missing_result t"]


def test_a_debounced_run_has_its_burst_after_a_wait_and_a_later_event_begins_another(app):
    def job(run):
        run.sleep("z", "10m")
        return [event.data for event in run.events]

    h = begin(app, job, 1, 2, trigger="debounce: {period: 10s}")
    h.advance("1m")
    send(h, 3)
    h.advance("11m")
    assert results(h) == [[1, 2], None, [3]]


def test_a_cooldown_counts_a_waiting_run_from_its_arrival(app):
    h = begin(app, naps("1h"), 1, 2, trigger="cooldown: {period: 10m}")
    h.advance("11m")
    send(h, 3)
    h.drain()
    assert states(h) == ["waiting:sleep", "skipped:cooldown", "waiting:sleep"]


@pytest.mark.parametrize("reason", ["sleep", "cases"])
def test_an_occurrences_wait_does_not_count_towards_its_default_expect_within(app, reason):
    h = begin(app, WAITS[reason], case=slow, trigger="cron: '1 0 * * *'")
    h.advance("5h")
    assert (states(h, "t"), told(h, "missing_result")) == (["succeeded"], [])


def test_an_expect_within_that_is_written_counts_the_wait(app):
    h = begin(app, naps("2h"), trigger="cron: '1 0 * * *', expect_within: 1h")
    h.advance("65m")
    assert told(h) == ["ALARM missing_result t"]
    h.advance("1h")
    assert told(h)[-1] == "OK missing_result t"


def test_an_occurrence_that_is_skipped_behind_a_waiting_one_alerts(app):
    h = begin(app, slow, trigger="cron: '1 */2 * * *'")
    h.advance("2h10m")
    assert (states(h), told(h)) == (["waiting:sleep", "skipped:overlap"], [])
    h.advance("30m")
    assert told(h) == ["ALARM missing_result t"]


@pytest.mark.parametrize("verb", ["wake", "cancel"])
def test_an_occurrence_whose_wait_is_cut_short_and_that_does_not_succeed_alerts_in_its_usual_time(app, verb):
    def job(run):
        run.sleep("z", "20h")
        run.postpone("10h")

    h = begin(app, job, trigger="cron: '1 0 * * *'")
    h.advance("1h")
    do(h, verb)
    h.advance("25m")
    assert told(h, "missing_result") == ["ALARM missing_result t"]


def test_bulk_operations_take_each_wait_by_its_reason_and_close_what_it_waited_for(app):
    h = begin(app, lambda run: WAITS[run.event.data](run), *WAITS, case=slow)
    for reason in WAITS:
        which = {"trigger": "t", "status": "waiting", "reason": reason}
        assert len(h.api("GET", f"/v1/runs?trigger=t&reason={reason}").json()["items"]) == 1
        assert h.api("POST", "/v1/runs/cancel", which).json()["done"] == 1
    h.drain()
    assert (states(h), h.questions()) == (["cancelled"] * 5, [])
    assert h.api("POST", "/v1/runs/replay", {"trigger": "t", "status": "cancelled"}).json()["done"] == 4
    h.drain()
    assert sorted(states(h, "t")[4:]) == sorted(f"waiting:{reason}" for reason in WAITS)
    assert h.api("POST", f"/v1/runs/{latest(h)['id']}/replay", {}).status == 409


def test_a_wait_that_begins_after_its_run_is_cancelled_leaves_nothing_open(app):
    def job(run):
        h.api("POST", f"/v1/runs/{run.id}/cancel")
        WAITS[run.event.data](run)

    h = begin(app, job, case=slow)
    send(h, *WAITS)
    h.advance("3m")
    assert (states(h), h.questions(None), h.alerts()) == (["cancelled"] * 4, [], [])


def test_a_deploy_that_drops_a_wait_or_breaks_the_job_strands_no_run(app):
    h = begin(app, lambda run: WAITS[run.event.data](run), *WAITS, case=slow)
    ship(lambda run: "new")
    h.advance("2h1m")
    assert (results(h), states(h, "each"), h.questions()) == (["new"] * 4, ["cancelled"], [])


def test_a_waiting_run_whose_job_is_removed_ends_loudly_and_closes_its_question(app):
    h = begin(app, lambda run: WAITS[run.event.data](run), "sleep", "answer")
    text = h._path.read_text().splitlines(keepends=True)
    redeploy(h, *(part for line in text if line.startswith(("  j:", "  t:")) for part in (line, "")))
    h.advance("4h")
    assert ({run["status"] for run in h.runs()}, h.questions()) == ({"dead"}, [])
    assert "ALARM dead_run t" in told(h)


def test_the_waiting_runs_of_an_archived_trigger_go_on(app):
    h = begin(app, lambda run: WAITS[run.event.data](run), *WAITS, case=naps("1m"))
    redeploy(h, "  t: {source: s, job: j, }\n", "")
    pay(h)
    answer(h, "yes")
    h.advance("2h")
    assert states(h) == ["succeeded"] * 5


def test_a_run_keeps_its_steps_when_its_trigger_is_given_another_job(app):
    def named(name):
        def job(run):
            first = run.step("load", lambda: name)
            run.sleep("z", "1m")
            return [name, first]

        return job

    h = begin(app, named("j"), 1, case=named("c"))
    redeploy(h, "source: s, job: j", "source: s, job: c")
    h.advance("3m")
    assert results(h) == [["c", "j"]]


def test_a_proposal_before_a_wait_is_made_once_and_a_replay_makes_it_again_if_it_was_rejected(app):
    def job(run):
        run.propose("bank", "pay")
        run.sleep("z", "1s")
        run.sleep("y", "1h")

    h = begin(app, job)
    register(h)
    send(h, 1)
    h.advance("1m")
    [proposal] = listed(h)
    do(h, "cancel")
    do(h, "replay")
    assert len(listed(h)) == 1
    assert act(h, proposal, "reject").status == 200
    do(h, "cancel")
    do(h, "replay")
    h.advance("1h")
    assert [each["status"] for each in listed(h)] == ["proposed", "rejected"]


def test_a_rejected_proposal_inside_a_kept_step_is_made_again_only_by_a_fresh_replay(app):
    h = begin(app, lambda run: (run.step("a", run.propose, "bank", "pay"), run.escalate("look")))
    register(h)
    send(h, 1)
    h.drain()
    act(h, listed(h)[0], "reject")
    do(h, "replay")
    assert len(listed(h)) == 1
    do(h, "replay", fresh=True)
    assert len(listed(h)) == 2


def test_a_report_is_sent_once_at_the_end_and_last_success_is_when_the_run_began(app):
    def job(run):
        run.sleep("z", "10m")
        return f"since {run.last_success_at}"

    h = begin(app, job, 1, trigger="report_to: [cfo@example.com]")
    h.advance("11m")
    send(h, 2)
    h.advance("11m")
    assert [each.text.splitlines()[0] for each in h.messages()] == [
        "since None",
        "since 2027-01-01 00:00:00+00:00",
    ]


def test_emits_in_steps_are_stopped_as_a_loop(app):
    def job(run):
        run.step("a", run.emit, "q", "e")
        run.sleep("z", "1s")

    h = begin(app, job, 1, case=lambda run: run.step("a", run.emit, "s", "e"), trigger="max_depth: 3")
    h.advance("3s")
    assert Counter(states(h, "t")) == {"succeeded": 2, "skipped:depth": 1}


def test_what_a_run_kept_lasts_while_it_waits_or_is_unresolved_and_then_goes(app):
    calls = []
    big = "".join(str(hash(n / 7)) for n in range(3000))

    def job(run):
        assert run.step("a", lambda: calls.append(1) or big) == big
        run.map("m", "q", [big])
        run.wait("w", "pay", entity="x", timeout="20d")
        if run.now.month == 1:
            raise Fail

    def stored():
        items = h.engine.clients("dynamodb").scan(TableName=h.engine.table.name)["Items"]
        kinds = {item["pk"]["S"].split("#")[1] for item in items if "#" in item["pk"]["S"]}
        return kinds & {"step", "journal", "map", "batch", "tally", "case", "waiter", "pointer", "blob"}

    h = begin(app, job, 1, top="retention: 2d")
    for _ in range(4):
        h.advance("10d")
        expire(h)
    do(h, "replay")
    assert (states(h, "t"), calls, len(timeline(h))) == (["dead:failed", "succeeded"], [1], 3)
    for _ in range(3):
        h.advance("5d")
        expire(h)
    assert (h.runs(), stored()) == ([], set())


@pytest.mark.parametrize(("outage", "error"), [("3d", None), ("10d", "replay it with --fresh")])
def test_steps_outlast_an_outage_of_three_days_and_their_loss_in_a_longer_one_is_loud(app, outage, error):
    calls = []

    def job(run):
        run.step("a", calls.append, 1)
        run.sleep("z", "1h")

    h = begin(app, job, 1, top="retention: 1h")
    h.advance(outage, outage=True)
    expire(h)
    h.advance("1m")
    assert (states(h), calls) == (["dead:failed" if error else "succeeded"], [1])
    assert not error or error in latest(h)["error"]


def test_a_handover_whose_hint_is_lost_goes_on(app):
    def job(run):
        run.step("a", lambda: setattr(h, "now", h.now + 31_000))
        return run.step("b", str, 1)

    h = begin(app, job, trigger="timeout: 1m")
    send(h, 1)
    h.deliver("runs")
    assert (states(h), len(hints(h))) == (["queued"], 1)
    h.advance("3m")
    assert results(h) == ["1"]


def test_an_attempt_that_has_lost_its_lease_keeps_nothing(app):
    def job(run):
        def stalls():
            run.emit("out", "e", run.attempt)
            h.now += 600_000 * (run.attempt == 1)
            return run.attempt

        run.step("a", int)
        return run.step("b", stalls)

    h = begin(app, job)
    send(h, 1)
    h.advance("15m")
    assert (results(h), emitted(h)) == ([2], [2])


def test_an_agent_goes_on_from_a_wait_in_its_tool(app):
    code = "def check(run, order: int) -> str:\n    return run.ask(f'q{order}', 'Go on?').value"
    with serving(Model(call("check", order=1), Say("done"))) as (url, requests):
        agent = (
            f"agent: {{model: 'openai:gpt-4o', connection: key, base_url: '{url}', tools: ['jobs:check']}}"
        )
        h = app(config().replace("handler: 'jobs:job'", agent), code, secrets={"key": "a-dummy-key"})
        send(h, 1)
        h.drain()
        answer(h, "carry on")
    assert (results(h), len(requests), latest(h)["usage"]["actions"]) == (["done"], 2, 1)
    assert requests[1].body["messages"][-1]["content"] == "carry on"


APART = """
    import asyncio, os, pathlib, time

    def note(what):
        with open("calls", "a") as calls:
            calls.write(what)
        return pathlib.Path("calls").read_text().count(what)

    def dies(name):
        if note(name) == 1:
            os._exit(1)

    def job(run):
        for name in "ab":
            run.step(name, dies, name)
        run.step("memory", lambda: run.memory.update(n=1))
        big = run.step("big", lambda: "x" * 3_000_000)
        try:
            run.sleep("z", "1m")
        finally:
            print("left")
        event = run.wait("w", "s", entity="x", timeout="1m")
        reply = run.ask("q", "Go on?")
        outcomes = run.map("m", "q", [1, 2])
        return [len(big), event, reply.value, [each.result for each in outcomes], run.memory["n"]]

    async def case(run):
        async def nap():
            run.sleep("z", "1s")
            return run.event.data
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(run.step("nap", nap))
        return task.result()
"""


@pytest.fixture
def apart(app):
    def start(code, trigger):
        yaml = config(trigger, "waits_on: [s]").replace("sources:\n", "sources:\n  q: {queue: {}}\n")
        yaml = yaml.replace("jobs:\n", "jobs:\n  c: {handler: 'jobs:case'}\n") + "  c: {source: q, job: c}\n"
        h = app(yaml, code)
        h.engine.owns_process = True
        return h

    yield start
    processes._make_room(0)


def test_every_call_works_from_a_real_process_that_dies_midway(apart, tmp_path):
    h = apart(APART, "retry: {attempts: 2}")
    send(h, 1)
    h.advance("5m")
    answer(h, "yes")
    h.advance("1s")
    assert (results(h), (tmp_path / "calls").read_text()) == ([[3_000_000, None, "yes", [1, 2], 1]], "aabb")
    assert [each["outcome"] for each in full(h, 0)["history"]][:3] == ["crash", "crash", "waiting"]


def test_a_wait_leaves_the_process_warm(apart):
    code = "import os\ndef case(run): ...\ndef job(run):\n    pid = run.step('a', os.getpid)\n"
    h = apart(code + "    run.sleep('z', '1s')\n    return [pid, os.getpid()]", "")
    send(h, 1)
    h.advance("1s")
    [[first, second]] = results(h)
    assert first == second != os.getpid()


def test_large_events_items_and_outcomes_reach_a_real_process(apart):
    code = """
        def case(run): return run.event.data
        def job(run):
            event = run.wait("w", "s", entity="x", timeout="1m")
            outcomes = run.map("m", "q", ["x" * 250_000] * 8)
            return [len(event.data), sum(len(each.result) for each in outcomes)]
    """
    h = apart(code, "types: [e]")
    send(h, 1)
    pay(h, "x" * 4_000_000, source="s")
    h.drain()
    assert (results(h), timeline(h)) == ([[4_000_000, 2_000_000]], ["wait w done", "map m done"])


def test_a_burst_outlasts_retention_while_its_run_sleeps(app):
    def job(run):
        run.sleep("z", "20d")
        return [event.data for event in run.events]

    h = begin(app, job, 1, 2, trigger="debounce: {period: 10s}", top="retention: 1h")
    h.advance("19d")
    expire(h)
    h.advance("1d1m")
    assert results(h) == [[1, 2]]


def test_a_one_time_trigger_may_sleep_past_retention_with_no_alert(app):
    h = begin(app, naps("20d"), top="retention: 1h")
    redeploy(h, "source: s, job: j", "at: '2027-01-01T01:00:00Z', job: j, retry: {attempts: 100}")
    h.advance("19d")
    expire(h)
    h.advance("1d90m")
    assert (results(h), h.alerts()) == (["01:00"], [])


def test_an_occurrence_costs_no_more_for_waiting_longer(app):
    h = begin(app, slow, trigger="cron: '1 0 1 * *'")
    h.advance("1h")

    def cost(duration):
        with counting(h) as calls:
            h.advance(duration)
        return calls.total()

    assert cost("8h") <= 2 * cost("1h")


def test_an_occurrence_that_waits_again_and_again_raises_no_alert(app):
    def job(run):
        for n in range(4):
            run.sleep(f"z{n}", "30m")

    h = begin(app, job, trigger="cron: '1 0 * * *'")
    h.advance("3h")
    assert (states(h), h.alerts()) == (["succeeded"], [])


def test_a_replay_of_an_occurrence_may_wait_and_resolves_its_alert_when_it_succeeds(app):
    h = begin(app, lambda run: 1 / 0, trigger="cron: '1 0 * * *', retry: {attempts: 1}")
    h.advance("1h")
    ship(naps("2h"))
    do(h, "replay")
    h.advance("2h2m")
    assert told(h, "missing_result") == ["ALARM missing_result t"] * 2 + ["OK missing_result t"], (
        "one reminder"
    )


def test_a_replay_of_an_escalated_run_goes_on_from_its_steps_and_joins_the_back_of_its_key(app):
    calls = []

    def job(run):
        run.step("a", calls.append, run.event.data)
        if len(h.runs()) == 1:
            run.escalate("look at this")
        return naps("1m")(run)

    h = begin(app, job, trigger="concurrency: {key: source}")
    for data in (1, 2):
        send(h, data)
        h.drain()
    do(h, "replay", h.runs()[0])
    h.advance("2m")
    assert (results(h), calls) == ([None, "00:01", "00:02"], [1, 2])
