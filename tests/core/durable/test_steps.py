import asyncio
import contextvars
import dataclasses
import datetime as dt
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from uuid import UUID

import pydantic
import pytest

from runbell import Fail, Retry
from runbell.jobs import steps
from runbell.parsing.times import DAY
from tests.core.delivery.support import listed, register
from tests.core.durable.support import SECRET, begin, do, latest, results, ship, timeline, unexplained
from tests.support import counting, emitted, expire, full, send, states

pytestmark = pytest.mark.on_both_hosts


def test_a_kept_step_answers_at_once_whatever_its_arguments_and_one_that_raised_is_called_again(app):
    calls = []

    def note(what, *, name="", fn=""):
        calls.append(what)
        if calls == [1, "b"]:
            raise OSError("not now")
        return f"{what}{name}{fn}"

    def job(run):
        first = run.step("a", note, run.attempt, name="n", fn="f")
        return [first, run.step("none", lambda: None), run.step("b", note, "b")]

    h = begin(app, job, 1)
    assert (states(h), timeline(h)) == (["waiting:retry"], ["step a done", "step none done"])
    h.advance("1m")
    assert (results(h), calls) == ([["1nf", None, "b"]], [1, "b", "b"])
    assert [each["result"] for each in h.steps(latest(h)["id"])] == ["1nf", None, "b"]
    send(h, 2)
    h.drain()
    assert calls[3:] == [1, "b"], "another run has steps of its own"


@dataclasses.dataclass
class Line:
    price: Decimal
    tags: set


class Invoice(pydantic.BaseModel):
    id: UUID
    due: dt.date


def test_a_result_is_the_same_json_the_first_time_and_later_and_the_caller_cannot_change_it(app):
    seen = []

    def job(run):
        value = (Line(Decimal("1.10"), {2, 1}), Invoice(id=UUID(int=1), due=dt.date(2027, 2, 3)), {7: 1e100})
        kept = run.step("a", lambda: value)
        seen.append(list(kept))
        kept.clear()
        run.sleep("z", "1s")

    begin(app, job, 1).advance("1s")
    invoice = {"id": str(UUID(int=1)), "due": "2027-02-03"}
    assert seen == [[{"price": "1.10", "tags": [1, 2]}, invoice, {"7": 1e100}]] * 2


def test_a_nested_name_is_within_its_step_and_a_wait_there_runs_that_function_again(app):
    calls = []

    def job(run):
        def outer(who):
            calls.append(who)
            inner = run.step("x", lambda: calls.append(f"{who}.x") or who)
            run.sleep("z", "1s")
            return inner

        return [run.step("a", outer, "a"), run.step("b", outer, "b"), run.step("a/x", lambda: "own")]

    h = begin(app, job, 1)
    h.advance("2s")
    assert (results(h), calls) == ([["a", "b", "own"]], ["a", "a.x", "a", "b", "b.x", "b"])
    assert timeline(h)[:3] == ["step a/x done", "sleep a/z done", "step a done"]


def in_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def test_each_misuse_is_a_fail_that_names_the_fix(app):
    async def side_by_side(run):
        await asyncio.gather(*(run.step(name, asyncio.sleep, 0) for name in "ab"))

    def deep(run):
        return run.step("a", deep, run)

    def held_memory(run):
        memory = run.memory
        run.step("a", int)
        memory["n"] = 1
        run.sleep("z", 1)

    misuses = [
        (lambda run: [run.step("a", int) for _ in "12"], "used twice"),
        (lambda run: (run.step("a", int), run.sleep("a", 1)), "used twice"),
        (lambda run: run.step("a", int()), "run.step(name, fn"),  # noqa: UP018
        (lambda run: run.step(len, "abc"), "run.step(name, fn"),
        (lambda run: run.step(7, int), "name"),
        (lambda run: run.step("", int), "name"),
        (lambda run: run.step("x" * 201, int), "200 characters"),
        (lambda run: run.step(SECRET, int), "connection 'key'"),
        (lambda run: run.step("a", bytes), "bytes"),
        (lambda run: run.step("a", lambda: "x" * (4 << 20)), "4 MB"),
        (lambda run: run.step("a", in_thread, run.step, "b", int), "run.map"),
        (side_by_side, "run.map"),
        (lambda run: run.once("k", run.step, "a", int), "run.map"),
        (lambda run: run.idempotent("i", run.sleep, "a", 1), "run.map"),
        (lambda run: run.once("t", in_thread, run.sleep, "a", 1), "inside the action 't'"),
        (lambda run: run.once("u", in_thread, run.step, "a", int), "inside the action 'u'"),
        (lambda run: (run.memory.get("n"), run.step("a", int)), "in a step"),
        (lambda run: run.step("a", lambda: (run.memory.get("n"), run.sleep("z", 1))), "in a step"),
        (held_memory, "in a step"),
        (deep, "nested"),
    ]
    assert unexplained(app, misuses) == []


def test_the_limits_on_calls_and_on_their_size_count_over_attempts(app, monkeypatch):
    monkeypatch.setattr(steps, "MAX_CALLS", 4)
    monkeypatch.setattr(steps, "MAX_SIZE", 1 << 20)

    def job(run):
        count, size = run.event.data
        for n in range(count):
            run.step(f"s{n}", lambda: "x" * size)
            if n == 0:
                run.sleep("z", "1s")

    h = begin(app, job, [3, 1], [4, 1], [2, 600_000])
    h.advance("1s")
    assert states(h) == ["succeeded", "dead:failed", "dead:failed"]
    assert ("4 durable calls" in h.runs()[1]["error"], "1 MB" in h.runs()[2]["error"]) == (True, True)


@pytest.mark.faults
def test_results_of_nearly_4_mb_are_kept_and_listed(app):
    def job(run):
        sizes = [len(run.step(name, lambda: "x" * ((4 << 20) - 2))) for name in "ab"]
        run.sleep("z", "1s")
        return sizes

    h = begin(app, job, 1)
    h.advance("1s")
    assert results(h) == [[(4 << 20) - 2] * 2]
    assert timeline(h) == ["step a done", "step b done", "sleep z done"]


def test_emits_proposals_and_memory_take_effect_with_a_step_and_only_once(app):
    def job(run):
        def work(name):
            run.emit("out", "e", name)
            run.propose("bank", name)
            run.memory["n"] = run.memory.get("n", 0) + 1
            if (name, run.attempt) == ("b", 1):
                raise OSError
            return run.memory["n"]

        run.emit("out", "e", f"before, in attempt {run.attempt}")
        run.propose("bank", f"before, in attempt {run.attempt}")
        run.step("a", work, "a")
        run.emit("out", "e", "between")
        run.step("b", work, "b")
        run.emit("out", "e", "between")
        return run.memory["n"]

    h = begin(app, job)
    register(h)
    send(h, 1)
    h.drain()
    assert (sorted(emitted(h)), len(listed(h))) == (["a", "before, in attempt 1"], 2)
    h.advance("1m")
    assert sorted(emitted(h)) == ["a", "b", "before, in attempt 1", "between", "between"]
    assert (results(h), len(listed(h))) == ([2], 3)


@pytest.mark.faults
def test_a_step_whose_error_is_caught_keeps_nothing_of_its_own(app):
    def job(run):
        def broken():
            run.emit("out", "e", "broken")
            run.memory["list"].append("broken")
            run.memory["more"] = 1
            raise OSError

        run.step("first", lambda: run.memory.update(list=["first"]))
        run.emit("out", "e", "before")
        with suppress(OSError):
            run.step("a", broken)
        run.sleep("z", "1s")
        return dict(run.memory)

    h = begin(app, job, 1)
    h.advance("1s")
    assert (results(h), emitted(h)) == ([{"list": ["first"]}], ["before"])


@pytest.mark.faults
def test_an_emit_after_a_step_that_failed_once_is_not_lost_to_a_later_call_that_is_kept(app):
    tries = []

    def job(run):
        def flaky():
            tries.append(1)
            run.emit("out", "e", "mended")
            assert tries[1:]

        with suppress(AssertionError):
            run.step("a", flaky)
        run.sleep("z", "1s")

    h = begin(app, job, 1)
    h.advance("1s")
    assert (states(h), emitted(h)) == (["succeeded"], ["mended"])


@pytest.mark.faults
def test_equal_emits_in_a_loop_of_calls_each_count_once(app):
    def job(run):
        for n in range(3):
            run.emit("out", "e", "outside")
            run.step(f"s{n}", lambda: run.emit("out", "e", "inside"))
            run.sleep(f"z{n}", "1s")
        run.emit("out", "e", "outside")

    h = begin(app, job, 1)
    h.advance("3s")
    assert sorted(emitted(h)) == ["inside"] * 3 + ["outside"] * 4


@pytest.mark.faults
def test_the_limit_on_emits_applies_to_each_step(app, monkeypatch):
    monkeypatch.setattr("runbell.jobs.outgoing.MAX_EMITS", 2)

    def job(run):
        for n, count in enumerate((2, 2, 3)):
            run.step(f"s{n}", lambda count=count: [run.emit("out", "e", count) for _ in range(count)])

    h = begin(app, job, 1)
    assert (states(h), emitted(h)) == (["dead:failed"], [2] * 4)


@pytest.mark.faults
def test_emits_before_calls_that_are_kept_do_not_add_up_to_the_limit(app, monkeypatch):
    monkeypatch.setattr("runbell.jobs.outgoing.MAX_EMITS", 1)

    def job(run):
        for n in range(3):
            run.emit("out", "e", [n, run.now.second])
            run.sleep(f"z{n}", "1s")

    h = begin(app, job, 1)
    h.advance("3s")
    assert (states(h), emitted(h)) == (["succeeded"], [[0, 0], [1, 1], [2, 2]])


@pytest.mark.faults
def test_a_step_whose_memory_was_overtaken_runs_again_and_loses_no_update(app):
    def job(run):
        def count():
            run.memory["n"] = run.memory.get("n", 0) + 1
            if run.event.data == 1 and len(h.runs()) == 1:
                send(h, 2)
                contextvars.Context().run(h.deliver, "runs")
            return run.memory["n"]

        return [run.step("count", count), run.attempt]

    h = begin(app, job)
    send(h, 1)
    h.advance("2s")
    assert sorted(results(h)) == [[1, 1], [2, 1]]


def test_attempts_count_failures_since_the_last_call_that_was_newly_kept(app):
    calls = []

    def job(run):
        def flaky(name):
            calls.append(name)
            if calls.count(name) < 3 or name == "d":
                raise Retry("not yet", after="1s")

        for name in "abd":
            run.step(name, flaky, name)

    h = begin(app, job, 1, trigger="retry: {attempts: 3}")
    h.advance("10s")
    assert (states(h), "".join(calls)) == (["dead:error"], "aaabbbddd")


def test_a_step_after_half_the_timeout_is_handed_to_a_new_attempt_that_uses_none_up(app):
    calls = []

    def job(run):
        def slow(name):
            calls.append(name)
            h.now += 20_000

        h.now += 31_000 * (not calls)  # An attempt that has kept nothing goes on however late it is.
        for name in "abcde":
            run.step(name, slow, name)
        return run.attempt

    h = begin(app, job, trigger="timeout: 1m, retry: {attempts: 1}")
    send(h, 1)
    h.drain()
    assert (results(h), "".join(calls)) == ([1], "abcde")
    assert [each["outcome"] for each in full(h)["history"]] == ["handed_over", "handed_over", "succeeded"]


@pytest.mark.on_lambda("a pool's run waits in line between attempts, which holds its event")
def test_a_run_that_only_hands_over_outlasts_the_retention_of_its_event(app):
    def job(run):
        def slow(name):
            h.now += 31_000

        return [run.step(name, slow, name) or run.event.data for name in "ab"]

    h = begin(app, job, top="retention: 1h", trigger="timeout: 1m")
    send(h, 1)
    h.deliver("runs")
    assert states(h) == ["queued"]
    h.now += 4 * DAY  # As it would after 700 handovers of the longest timeout.
    expire(h)
    h.drain()
    assert results(h) == [[1, 1]]


@pytest.mark.faults
def test_a_handover_inside_a_step_goes_on_with_its_nested_steps(app):
    calls = []

    def job(run):
        def slow(name):
            calls.append(name)
            run.emit("out", "e", name)
            h.now += 31_000

        def outer():
            run.emit("out", "e", "outer")
            return [run.step(name, slow, name) for name in "abc"]

        run.step("outer", outer)

    h = begin(app, job, trigger="timeout: 1m, retry: {attempts: 1}")
    send(h, 1)
    h.drain()
    assert (states(h), calls, sorted(emitted(h))) == (["succeeded"], [*"abc"], [*"abc", "outer"])


def test_async_steps_are_awaited_whether_or_not_they_are_kept(app):
    calls = []

    async def fetch(what):
        await asyncio.sleep(0)
        calls.append(what)
        return what

    async def job(run):
        async def outer():
            inner = await run.step("inner", fetch, "inner")
            run.sleep("nap", "1s")
            return inner

        found = [await run.step("a", fetch, "a"), await run.step("b", lambda: fetch("b"))]
        found += [run.step("plain", str, 1), await asyncio.wait_for(run.step("outer", outer), 60)]
        found += [await asyncio.to_thread(run.step, "thread", str, 2)]
        run.sleep("z", "1s")
        return found

    h = begin(app, job, 1)
    h.advance("2s")
    assert (results(h), calls) == ([["a", "b", "1", "inner", "2"]], ["a", "b", "inner"])


@pytest.mark.faults
def test_a_call_from_another_thread_is_fine_while_none_is_under_way_and_a_step_may_use_threads(app):
    def job(run):
        run.step("threads", lambda: in_thread(run.emit, "out", "e", "from a thread"))
        first = in_thread(run.step, "a", str, 1)
        in_thread(run.sleep, "z", "1s")
        return first

    h = begin(app, job, 1)
    h.advance("1s")
    assert (results(h), emitted(h)) == (["1"], ["from a thread"])


@pytest.mark.faults
def test_a_step_may_be_made_beside_an_action_of_another_thread_or_task(app):
    async def job(run):
        inside, done = threading.Event(), threading.Event()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(run.once, "thread", lambda: (inside.set(), done.wait(10)))
            inside.wait(10)
            first = in_thread(run.step, "a", str, 1)
            done.set()
        acting, stepping = run.once("task", asyncio.sleep, 0), run.step("b", asyncio.sleep, 0, "2")
        return [first, *await asyncio.gather(acting, stepping), in_thread(run.step, "c", str, 3)]

    assert results(begin(app, job, 1)) == [["1", None, "2", "3"]]


@pytest.mark.faults
def test_two_threads_that_each_begin_a_step_are_told_of_map(app):
    def job(run):
        inside, done = threading.Event(), threading.Event()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(run.step, "a", lambda: (inside.set(), done.wait(10)))
            inside.wait(10)
            try:
                run.step("b", int)
            finally:
                done.set()

    assert unexplained(app, [(job, "run.map")]) == []


def test_a_result_with_a_connections_value_is_kept_whole_and_shown_without_it(app):
    def job(run):
        kept = run.step("a", lambda: {"header": f"Bearer {run.secret('key')}"})
        run.sleep("z", "1s")
        return kept == {"header": f"Bearer {SECRET}"}

    h = begin(app, job, 1)
    h.advance("1s")
    assert (results(h), h.steps(latest(h)["id"])[0]["result"]) == ([True], {"header": "Bearer [redacted]"})


def test_a_replay_goes_on_from_the_steps_and_a_fresh_one_or_that_of_a_success_starts_over(app):
    calls, broken = [], ["b", "c"]

    def job(run):
        def work(name):
            if name in broken[:1]:
                raise Fail(broken.pop(0))
            calls.append(name)
            run.emit("out", "e", name)

        run.emit("out", "e", "top")
        for name in "abc":
            run.step(name, work, name)

    h = begin(app, job, 1)
    first = latest(h)
    do(h, "replay")
    do(h, "replay", first)
    assert (states(h), calls, sorted(emitted(h))) == (
        ["dead:failed", "dead:failed", "succeeded"],
        [*"abc"],
        [*"abc", "top"],
    )
    assert [len(timeline(h, run)) for run in h.runs()] == [1, 2, 3]
    do(h, "replay")
    do(h, "replay", first, fresh=True)
    assert (calls, emitted(h).count("top")) == ([*"abc"] * 3, 3)


@pytest.mark.faults
def test_a_replay_after_a_fresh_one_that_died_goes_on_from_the_fresh_one(app):
    calls = []

    def job(run):
        kept = run.step("a", lambda: calls.append(1) or len(calls))
        if len(h.runs()) < 3:
            raise Fail
        return kept

    h = begin(app, job)
    send(h, 1)
    h.drain()
    do(h, "replay", fresh=True)
    do(h, "replay")
    assert results(h) == [None, None, 2]


def test_a_run_that_is_cancelled_as_it_runs_stops_at_its_next_call_and_its_replay_goes_on(app):
    calls = []

    def job(run):
        run.step("a", calls.append, "a")
        if len(h.runs()) == 1:
            h.api("POST", f"/v1/runs/{run.id}/cancel")
        run.step("b", lambda: run.emit("out", "e", run.id))
        run.step("c", calls.append, "c")

    h = begin(app, job)
    send(h, 1)
    h.drain()
    assert (states(h), calls, timeline(h), emitted(h)) == (["cancelled"], ["a"], ["step a done"], [])
    do(h, "replay")
    assert (calls, emitted(h)) == (["a", "c"], [latest(h)["id"]])


@pytest.mark.faults
def test_a_deploy_may_add_move_and_drop_calls_under_a_waiting_run(app):
    calls = []

    def plan(*names):
        def job(run):
            for name in names:
                if name == "z":
                    run.sleep("z", "1m")
                else:
                    run.step(name, lambda name=name: calls.append(name) or run.emit("out", "e", name))

        return job

    h = begin(app, plan(*"abczd"), 1)
    ship(plan(*"ncazde"))
    h.advance("1m")
    assert (states(h), calls, sorted(emitted(h))) == (["succeeded"], [*"abcnde"], [*"abcden"])


@pytest.mark.faults
def test_a_name_that_a_deploy_gives_to_another_kind_of_call_is_a_new_call(app):
    h = begin(app, lambda run: (run.step("a", str, 1), run.sleep("b", "1s")), 1)
    ship(lambda run: [run.sleep("a", "1s"), run.step("b", str, 2)])
    h.advance("2s")
    assert results(h) == [[None, "2"]]


@pytest.mark.faults
def test_a_postponement_inside_a_step_keeps_its_memory_and_calls_it_again(app):
    def job(run):
        def page():
            run.memory["page"] = run.memory.get("page", 0) + 1
            run.emit("out", "e", "began")
            if run.memory["page"] < 3:
                run.postpone("1s")
            return run.memory["page"]

        run.emit("out", "e", "top")
        return run.step("pages", page)

    h = begin(app, job, 1)
    h.advance("2s")
    assert (results(h), sorted(emitted(h))) == ([3], ["began", "top"])


@pytest.mark.faults
def test_once_inside_a_step_is_not_repeated_when_the_step_is(app):
    paid = []

    def job(run):
        def work():
            receipt = run.once("pay", lambda: paid.append(1) or "receipt")
            assert run.attempt > 1
            return receipt

        return run.step("a", work)

    h = begin(app, job, 1)
    h.advance("1m")
    assert (results(h), paid) == (["receipt"], [1])


@pytest.mark.faults
def test_a_run_that_a_settlement_resumes_goes_on_from_its_steps(app):
    calls = []

    def job(run):
        run.step("a", calls.append, "a")
        return run.step("b", run.once, "pay", lambda: 1 / 0)

    h = begin(app, job, 1)
    assert states(h) == ["escalated:outcome_unknown"]
    h.api("POST", "/v1/jobs/j/actions/pay/settle", {"happened": True, "result": "receipt"})
    h.drain()
    assert (results(h), calls) == (["receipt"], ["a"])


@pytest.mark.on_lambda("it counts the worker's calls")
def test_a_small_step_is_one_call(app):
    h = begin(app, lambda run: [run.step(f"s{n}", int) for n in range(run.event.data)], 1)

    def cost(count):
        send(h, count)
        with counting(h) as calls:
            h.deliver("runs")
        return calls.total()

    assert cost(11) - cost(1) == 10


@pytest.mark.faults
def test_a_step_that_exits_with_0_as_a_click_command_does_has_returned(app):
    def job(run):
        def command():
            run.emit("out", "e", "exported")
            sys.exit(0)

        run.step("export", command)
        run.step("next", run.emit, "out", "e", "next")

    h = begin(app, job, 1)
    assert (states(h), emitted(h)) == (["succeeded"], ["exported", "next"])


@pytest.mark.faults
def test_memory_that_is_held_in_a_variable_serves_each_step(app):
    def job(run):
        memory = run.memory

        def count():
            memory.setdefault("seen", []).append(run.event.data)
            return len(memory["seen"])

        return [run.step(name, count) for name in "ab"]

    assert results(begin(app, job, 1, 2)) == [[1, 2], [3, 4]]


@pytest.mark.faults
def test_an_async_step_that_is_timed_out_or_cancelled_keeps_nothing_and_the_next_goes_on(app):
    async def job(run):
        async def hangs():
            run.emit("out", "e", "hung")
            await asyncio.Event().wait()

        with suppress(TimeoutError):
            await asyncio.wait_for(run.step("a", hangs), 0.01)
        return await run.step("b", asyncio.sleep, 0, "b")

    h = begin(app, job, 1)
    assert (results(h), timeline(h), emitted(h)) == (["b"], ["step b done"], [])


def test_waits_in_parallel_tasks_are_a_fail_and_do_not_wait_one_after_the_other_in_silence(app):
    async def job(run):
        async def branch(name):
            await asyncio.sleep(0)
            run.sleep("z", "1h")

        await asyncio.gather(*(run.step(name, branch, name) for name in "ab"))

    assert unexplained(app, [(job, "run.map")]) == []


@pytest.mark.faults
def test_steps_side_by_side_in_a_task_group_are_a_fail_too(app):
    async def job(run):
        async with asyncio.TaskGroup() as tasks:
            for name in "ab":
                tasks.create_task(run.step(name, asyncio.sleep, 0))

    assert unexplained(app, [(job, "run.map")]) == []


@pytest.mark.faults
def test_an_emit_of_another_task_is_not_dropped_with_a_step_that_fails_meanwhile(app):
    async def job(run):
        async def background():
            await asyncio.sleep(0)
            run.emit("out", "e", "background")

        async def broken():
            await task
            raise OSError

        task = asyncio.create_task(background())
        with suppress(OSError):
            await run.step("a", broken)

    h = begin(app, job, 1)
    assert (states(h), emitted(h)) == (["succeeded"], ["background"])


@pytest.mark.faults
def test_a_short_connections_value_is_left_in_a_name_a_result_and_a_question(app):
    h = begin(app, lambda run: run.ask("q", run.step("1234567", run.secret, "key")))
    h.set_secret("key", "1234567")
    send(h, 1)
    h.drain()
    assert (h.steps(latest(h)["id"])[0]["result"], h.questions()[0]["question"]) == ("1234567", "1234567")


@pytest.mark.faults
def test_postponements_count_since_the_last_call_that_was_newly_kept(app, monkeypatch):
    monkeypatch.setattr("runbell.core.runs.attempts.MAX_DEFERRALS", 2)

    def job(run):
        run.step(f"s{min(run.now.second, 3)}", int)
        run.postpone("1s")

    h = begin(app, job, 1)
    h.advance("4s")
    assert states(h) == ["waiting:postponed"]
    h.advance("1s")
    assert states(h) == ["dead:failed"]
