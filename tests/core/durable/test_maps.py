from collections import Counter
from decimal import Decimal
from unittest.mock import patch

import pytest

from runbell import Fail, Outcome
from runbell.core.durable import joins, waiting
from runbell.core.durable import maps as core
from runbell.core.store import run_items
from runbell.runtime import waits
from tests.core.durable.support import SECRET, begin, do, latest, results, ship, timeline, unexplained
from tests.support import emitted, expire, full, hints, redeploy, send, states, told

pytestmark = pytest.mark.on_both_hosts


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(joins, "BATCH", 2)


def maps(**given):
    """A job that maps its event's data, and gives each result, or else how the case ended."""

    def job(run):
        outcomes = run.map("m", "q", run.event.data, **given)
        return [each.result if each.status == "succeeded" else each.status for each in outcomes]

    return job


def naps(run):
    """A case that takes as many minutes as its item says."""
    run.sleep("z", run.event.data * 60)
    return run.event.data


def cases(h):
    return h.steps(latest(h)["id"])[-1]["cases"]


def test_outcomes_come_in_the_items_order_once_all_have_ended_and_the_run_resumes_once(app):
    h = begin(app, maps(), [2, 0, 1, 0, 0], case=naps)
    assert (states(h, "t"), timeline(h)) == (["waiting:cases"], ["map m waiting"])
    assert (cases(h)["total"], cases(h)["ended"], cases(h)["succeeded"]) == (5, 3, 3)
    h.advance("2m")
    assert (results(h), cases(h)["ended"]) == ([[2, 0, 1, 0, 0]], 5)
    assert len(h.api("GET", f"/v1/runs/{latest(h)['id']}").json()["history"]) == 2
    assert len(h.api("GET", "/v1/queues/q/cases").json()["items"]) == 5


def test_a_case_is_an_event_of_the_runs_chain_and_the_outcomes_are_a_sequence(app):
    def case(run):
        event = run.event
        return [event.type, event.data, event.entity, event.depth, event.origin, event.correlation_id]

    def job(run):
        outcomes = run.map("m", "q", ({"id": n, "due": Decimal("1.10")} for n in (7, 8, 9)), type="customer")
        assert (len(outcomes), outcomes[1:], outcomes[0].item["id"]) == (3, [*outcomes][1:], 7)
        assert isinstance(outcomes[0], Outcome)
        assert outcomes[-1].result[-1] == run.event.correlation_id
        assert (list(run.map("none", "q", [])), len(run.step("kept", lambda: outcomes))) == ([], 3)
        return outcomes[-1].result[:-1]

    h = begin(app, job, 1, case=case, queue="entity: data.id")
    assert results(h) == [["customer", {"id": 9, "due": "1.10"}, "9", 1, "trigger:t"]]


def test_a_case_that_ends_badly_or_gets_no_run_is_reported_and_not_raised(app):
    def case(run):
        if run.event.data == "fail":
            raise Fail("no such customer")
        if run.event.data == "escalate":
            run.escalate("look at this")
        if run.event.data == "cancel":
            h.api("POST", f"/v1/runs/{run.id}/cancel")
        assert run.event.data != "raise", "broken"
        assert run.attempt > 1
        return "mended"

    def job(run):
        items = ["fail", "escalate", "cancel", "raise", "retry", "unwanted"]
        return [[each.status, each.reason, each.result, each.error] for each in run.map("m", "q", items)]

    h = begin(app, job, case=case, consumer="retry: {attempts: 2}, when: \"data != 'unwanted'\"")
    send(h, 1)
    h.advance("1m")
    [found] = results(h)
    assert [each[:3] for each in found] == [
        ["dead", "failed", None],
        ["escalated", "job", None],
        ["cancelled", None, None],
        ["dead", "error", None],
        ["succeeded", None, "mended"],
        ["skipped", "no_run", None],
    ]
    assert [found[n][3] for n in (0, 1, 4)] == ["no such customer", "look at this", None]
    assert ("broken" in found[3][3], "no trigger" in found[5][3]) == (True, True)


@pytest.mark.faults
def test_equal_items_are_each_a_case_and_so_are_those_of_another_map(app):
    def job(run):
        return [[each.result for each in run.map(name, "q", [{"id": 1}] * 2)] for name in "ab"]

    h = begin(app, job, 1, case=lambda run: run.id, queue="id: data.id, dedupe_window: 1d")
    assert len({id for each in results(h)[0] for id in each}) == 4


@pytest.mark.faults
def test_the_items_are_those_of_the_first_pass(app):
    h = begin(app, maps(), [1, 0], case=naps)
    ship(lambda run: [[each.item, each.result] for each in run.map("m", "q", [5, 6, 7])])
    h.advance("1m")
    assert (results(h), len(h.runs("each"))) == ([[[1, 1], [0, 0]]], 2)


@pytest.mark.faults
def test_cases_run_under_their_consumers_rate(app):
    h = begin(app, maps(), [0] * 5, case=lambda run: run.now.minute, consumer="rate: {runs: 2, per: 1m}")
    h.advance("3m")
    assert Counter(results(h)[0]) == {0: 2, 1: 2, 2: 1}


@pytest.mark.parametrize(
    ("limit", "ends"),
    [
        ("cooldown: {period: 1h}", {0: 1, "skipped": 2}),
        ("rate: {runs: 1, per: 1h, overflow: skip}", {0: 1, "skipped": 2}),
        ("budget: {hourly: {runs: 1}, overflow: skip}", {0: 1, "skipped": 2}),
        ("max_runs_per_chain: 2", {0: 1, "skipped": 2}),
        ("concurrency: {key: data.missing}", {"dead": 3}),
    ],
    ids=lambda each: str(each).partition(":")[0],
)
@pytest.mark.faults
def test_a_case_that_a_limit_stops_is_counted(app, limit, ends):
    h = begin(app, maps(), [0, 0, 0], consumer=limit)
    h.advance("1m")
    assert Counter(results(h)[0]) == ends


def test_the_timeout_cancels_the_cases_that_have_not_ended(app):
    h = begin(app, maps(timeout="5m"), [0, 9, 1, 9, 9], case=naps)
    h.advance("5m")
    assert (results(h), timeline(h)) == ([[0, "cancelled", 1, "cancelled", "cancelled"]], ["map m expired"])
    assert Counter(states(h, "each")) == {"succeeded": 2, "cancelled": 3}


@pytest.mark.faults
def test_the_timeout_cancels_cases_that_wait_behind_a_pause_and_does_not_wait_for_their_runs(app):
    h = begin(app, maps(timeout="5m"))
    h.api("POST", "/v1/triggers/each/pause")
    send(h, [1, 2, 3])
    h.advance("5m")
    assert (results(h), states(h, "each")) == ([["cancelled"] * 3], ["cancelled"] * 3)


@pytest.mark.faults
def test_a_map_with_no_time_cancels_all_and_runs_none(app):
    h = begin(app, maps(timeout=0), [1, 2, 3])
    h.advance("3m")
    assert (results(h), set(states(h, "each")) - {"cancelled"}) == ([["cancelled"] * 3], set())


@pytest.mark.faults
def test_cancelling_the_run_cancels_its_cases_and_theirs_and_their_questions(app):
    def case(run):
        if isinstance(run.event.data, list):
            return run.step("inner", lambda: len(run.map("m", "q2", run.event.data)))
        return run.event.data and run.ask("q", "Go on?")

    h = begin(app, maps(), case=case)
    redeploy(h, "  out: {}", "  q2: {queue: {}}", "triggers:", "triggers:\n  inner: {source: q2, job: c}")
    send(h, [0, [0, 1], 1])
    h.drain()
    assert len(h.questions()) == 2
    do(h, "cancel")
    assert (Counter(states(h)), h.questions()) == ({"succeeded": 2, "cancelled": 4}, [])
    assert timeline(h) == ["map m cancelled"]


@pytest.mark.parametrize("handed", [0, 2])
@pytest.mark.faults
def test_a_cancel_as_the_cases_are_handed_out_leaves_none_and_the_replay_runs_each_once(app, handed):
    ran = []
    h = begin(app, maps(), case=lambda run: ran.append(run.event.data) or run.event.data)
    send(h, [*range(7)])
    for _ in range(handed + 1):
        h.deliver("runs")
    do(h, "cancel")
    h.advance("3m")
    assert set(states(h)) <= {"succeeded", "cancelled"}
    do(h, "replay")
    assert (results(h)[-1], sorted(ran)) == ([*range(7)], [*range(7)])


@pytest.mark.faults
def test_a_replay_at_once_after_a_cancel_waits_for_the_cancel_to_finish(app):
    h = begin(app, maps(), [1, 0, 1, 1, 1], case=naps)
    h.api("POST", f"/v1/runs/{latest(h)['id']}/cancel")
    do(h, "replay")
    h.advance("3m")
    assert results(h) == [None, [1, 0, 1, 1, 1]]


def all_or_fail(run):
    found = maps()(run)
    if "dead" in found:
        raise Fail("some died")
    return found


def test_a_replay_reruns_only_the_cases_that_did_not_succeed_and_each_goes_on_from_its_steps(app):
    calls, broken = [], {1, 2}

    def case(run):
        run.step("a", calls.append, run.event.data)
        if run.event.data in broken:
            raise Fail
        return run.event.data

    h = begin(app, all_or_fail, [0, 1, 2], case=case)
    for mended in (1, 2):
        broken.remove(mended)
        do(h, "replay")
    assert (results(h), sorted(calls), len(h.runs("each"))) == ([None, None, [0, 1, 2]], [0, 1, 2], 6)
    assert not any(run["unresolved"] for run in h.runs())
    do(h, "replay")
    assert (results(h)[-1], len(calls)) == ([0, 1, 2], 6)


@pytest.mark.faults
def test_a_replay_takes_the_outcome_of_a_case_that_a_person_has_replayed(app):
    h = begin(app, all_or_fail, [0, 1], case=lambda run: 1 / 0, consumer="retry: {attempts: 1}")
    ship(case=naps)
    for run in h.runs("each"):
        do(h, "replay", run)
    do(h, "replay")
    h.advance("1m")
    assert (results(h), len(h.runs("each"))) == ([None, [0, 1]], 4)


@pytest.mark.faults
def test_a_dead_case_that_is_replayed_while_its_map_waits_counts_once(app):
    def case(run):
        assert run.event.data
        return naps(run)

    h = begin(app, maps(), [0, 1], case=case, consumer="retry: {attempts: 1}")
    ship(case=naps)
    do(h, "replay", next(run for run in h.runs("each") if run["status"] == "dead"))
    assert (states(h, "t"), cases(h)["ended"]) == (["waiting:cases"], 1)
    h.advance("1m")
    assert results(h) == [["dead", 1]]


@pytest.mark.faults
def test_a_step_after_a_map_whose_cases_a_replay_reran_is_still_kept(app):
    def job(run):
        outcomes = run.map("m", "q", [0, 1])
        total = run.step("sum", lambda: sum(each.status == "succeeded" for each in outcomes))
        assert len(h.runs("t")) > 1
        return [total, [each.status for each in outcomes]]

    once = "retry: {attempts: 1}"
    h = begin(app, job, case=lambda run: 1 / run.event.data, consumer=once, trigger=once)
    send(h, 1)
    h.drain()
    ship(case=naps)
    do(h, "replay")
    assert results(h) == [None, [1, ["succeeded", "succeeded"]]]


def test_a_case_that_needs_a_key_that_an_ancestor_holds_is_reported(app):
    def job(run):
        if run.event.data == "a":
            return [[each.status, each.error] for each in run.map("m", "q", ["a", "b"])]
        return "case"

    h = begin(app, job, job="concurrency: {key: data}")
    redeploy(h, "source: q, job: c", "source: q, job: j")
    send(h, "a")
    h.advance("1m")
    [[(status, error), other]] = results(h)
    assert (status, "concurrency key" in error, other) == ("dead", True, ["succeeded", None])


@pytest.mark.faults
def test_a_case_that_needs_the_key_of_its_maps_own_parent_is_reported(app):
    def job(run):
        below = {0: ("q", "b"), 1: ("q2", "a")}.get(run.event.depth)
        return below and [each.result or each.status for each in run.map("m", below[0], [below[1]])]

    h = begin(app, job, job="concurrency: {key: data}")
    redeploy(h, "  out: {}", "  q2: {queue: {}}", "q, job: c, }", "q, job: j}\n  inner: {source: q2, job: j}")
    send(h, "a")
    h.advance("1m")
    assert results(h) == [[["dead"]]]


@pytest.mark.faults
def test_a_case_that_needs_an_ancestors_key_is_reported_though_another_run_waits_for_it_first(app):
    def job(run):
        if run.event.source == "s":
            run.sleep("z", "1m")
            return [each.status for each in run.map("m", "q", ["a"])]
        return None

    h = begin(app, job, job="concurrency: {key: data}")
    redeploy(h, "source: q, job: c", "source: q, job: j")
    for _ in "12":
        send(h, "a")
        h.advance("1s")
    h.advance("5m")
    assert results(h) == [["dead"]] * 2


@pytest.mark.faults
def test_two_runs_whose_cases_need_each_others_keys_are_not_silent_and_end_at_the_timeout(app):
    def job(run):
        if run.event.source == "s":
            run.sleep("z", "1s")
            return [each.status for each in run.map("m", "q", [1 - run.event.data], timeout="2h")]
        return None

    h = begin(app, job, job="concurrency: {key: data}")
    redeploy(h, "source: q, job: c", "source: q, job: j")
    send(h, 0, 1)
    h.advance("2h5m")
    assert (states(h, "t"), told(h, "missing_result")[:1]) == (
        ["succeeded"] * 2,
        ["ALARM missing_result each"],
    )


@pytest.mark.faults
def test_cases_get_the_only_slot_of_the_job_that_waits_for_them(app):
    h = begin(app, lambda run: maps()(run) if run.event.source == "s" else 1, job="concurrency: {limit: 1}")
    redeploy(h, "source: q, job: c", "source: q, job: j")
    send(h, [1, 2, 3])
    h.drain()
    assert results(h) == [[1, 1, 1]]


@pytest.mark.faults
def test_a_case_that_maps_onto_its_own_queue_is_stopped_as_a_loop_and_reported(app):
    def job(run):
        return [each.result or [each.status, each.reason] for each in run.map("m", "q", [1])]

    h = begin(app, job, 1, case=job)
    assert results(h) == [[[["skipped", "self_origin"]]]]


def test_each_misuse_is_a_fail_that_names_the_fix(app, monkeypatch):
    monkeypatch.setattr(waits, "MAX_ITEMS_SIZE", 1 << 20)

    def mapping(items, queue="q", **given):
        return lambda run: run.map("m", queue, items, **given)

    misuses = [
        (mapping([1], "out"), "queue: {}"),
        (mapping([1], "nope"), "no source 'nope'"),
        (mapping([1], len), "a queue must be"),
        (mapping("abc"), "a list of items"),
        (mapping({"a": 1}), "a list of items"),
        (mapping(None), "a list of items"),
        (mapping(iter(int, 1)), "10,000 items"),
        (mapping([1, b"x"]), "item 1"),
        (mapping(["x" * 300_000]), "256 KB"),
        (mapping(["x" * 200_000] * 6), "give ids"),
        (mapping([1, {"key": SECRET}]), "connection 'key'"),
        (mapping([1], type=""), "type must be text"),
        (mapping([1], timeout="367d"), "366 days"),
    ]
    assert unexplained(app, misuses) == []


@pytest.mark.faults
def test_emits_before_a_map_and_in_the_generator_of_its_items_take_effect_once(app):
    def job(run):
        def items():
            run.emit("out", "e", "listing")
            yield 1

        run.emit("out", "e", "before")
        run.map("m", "q", items())
        run.emit("out", "e", "before")

    h = begin(app, job, 1)
    assert sorted(emitted(h)) == ["before", "before", "listing"]


@pytest.mark.faults
def test_memory_that_the_generator_of_the_items_uses_is_a_fail(app):
    def job(run):
        def items():
            run.memory["page"] = run.memory.get("page", 0) + 1
            yield 1

        run.map("m", "q", items())

    assert unexplained(app, [(job, "in a step")]) == []


@pytest.mark.faults
@pytest.mark.on_lambda("it plays the worker's queue")
def test_a_map_ends_though_every_hint_of_its_start_is_lost(app):
    h = begin(app, maps())
    send(h, [1, 2, 3])
    h.deliver("runs")
    assert hints(h)
    h.advance("5m")
    assert results(h) == [[2, 4, 6]]


@pytest.mark.faults
def test_a_map_follows_a_rename_of_its_queue_and_consumer(app):
    h = begin(app, maps(), case=naps)
    send(h, [1, 1, 1])
    h.deliver("runs")
    renames = (
        "  q: {",
        "  r: {renamed_from: q, ",
        "each: {source: q",
        "every: {renamed_from: each, source: r",
    )
    redeploy(h, *renames)
    h.advance("1m")
    assert (results(h), len(h.runs("every"))) == ([[1, 1, 1]], 3)


@pytest.mark.faults
@pytest.mark.on_lambda("it plays the worker's queue")
def test_a_map_ends_though_a_deploy_drops_its_queue_and_consumer_midway(app):
    h = begin(app, maps(), case=naps)
    send(h, [1] * 5)
    h.deliver("runs")
    h.deliver("runs")
    redeploy(h, "  q: {queue: {}, }\n", "", "  each: {source: q, job: c, }\n", "")
    h.advance("5m")
    assert (states(h, "t"), results(h)[0][:2]) == (["succeeded"], [1, 1])


@pytest.mark.faults
def test_outcomes_outlast_their_cases_runs_and_a_replay_reruns_one_that_has_expired(app):
    big = "".join(str(hash(n / 7)) for n in range(3000))

    def job(run):
        outcomes = run.map("m", "q", [big, 0], timeout="1m")
        run.sleep("z", "20d")
        assert [each.result for each in outcomes] == [big, 0]

    h = begin(app, job, 1, case=lambda run: run.event.data or run.sleep("z", "1h"), top="retention: 1h")
    h.advance("19d")
    expire(h)
    h.advance("2d")
    assert (states(h), "None" in full(h)["error"]) == (["dead:error"], True)
    ship(case=lambda run: run.event.data)
    do(h, "replay")
    assert (states(h, "t")[-1], results(h, "each")) == ("succeeded", [0])


@pytest.mark.faults
def test_a_schedule_works_through_more_customers_than_the_chains_cap_and_sums_up(app, monkeypatch):
    monkeypatch.setattr(joins, "BATCH", 50)

    def job(run):
        customers = run.step("list", lambda: list(range(55)))
        outcomes = run.map("bill", "q", customers)
        return {"billed": sum(each.result for each in outcomes), "of": len(outcomes)}

    h = begin(app, job, trigger="cron: '0 1 * * *', report_to: [cfo@example.com]")
    h.advance("61m")
    assert ([each.text.splitlines()[:2] for each in h.messages()], h.alerts()) == (
        [["billed: 2970", "of: 55"]],
        [],
    )


@pytest.mark.on_lambda("it hands the worker its messages one at a time")
def test_a_map_that_is_cancelled_after_its_worker_failed_to_join_it_can_be_replayed(app, failures):
    yaml = "sources: {s: {}, q: {queue: {}}}\njobs: {j: {handler: 'jobs:job'}}\n"
    yaml += "triggers: {t: {source: s, job: j}}"
    h = app(yaml, "def job(run):\n    return [each.reason for each in run.map('all', 'q', [1, 2])]")
    h.send("s", "go")
    with patch.object(joins, "_join", side_effect=OSError("cut off")):
        h.deliver("runs"), h.deliver("runs")
    assert failures
    failures.clear()
    first = h.runs()[0]["id"]
    assert h.api("POST", f"/v1/runs/{first}/cancel").status == 200
    h.drain()
    h.api("POST", f"/v1/runs/{first}/replay")
    h.advance("30s")
    assert h.runs()[-1]["result"] == ["no_run"] * 2


@pytest.mark.on_lambda("it plays the slower worker itself")
def test_a_worker_that_must_put_a_batch_off_leaves_alone_a_map_that_another_has_handed_out(app):
    h = begin(app, maps(), case=naps)
    send(h, [5, 5])
    h.deliver("runs")
    step = waiting.awaited(h.engine, run_items.get(h.engine, "default", latest(h)["id"]))
    stale = core.of(h.engine, step)
    h.drain()
    with patch.object(core, "_hand_out", side_effect=core._NotYet):
        core.on_due(h.engine, stale)
    h.advance("6m")
    assert (stale["handed"], results(h)) == (0, [[5, 5]])
