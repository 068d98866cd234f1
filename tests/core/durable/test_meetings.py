"""Where durable calls meet secrets, a queue's consumer, polls and retention."""

import os

import pytest

from runbell import Fail
from runbell.core.runs import attempts
from runbell.core.store import keys
from tests.core.durable.support import SECRET, begin, do, latest, results, timeline
from tests.faults.promises import stored
from tests.support import config, emitted, expire, full, jobs, redeploy, send, states

pytestmark = pytest.mark.faults


def insisting(run):
    if (outcome := run.map("m", "q", [1])[0]).status != "succeeded":
        raise Fail(outcome.error or outcome.status)
    return outcome.result


def test_a_kept_secret_stays_hidden_after_it_is_rotated(app):
    def job(run):
        url = run.step("url", lambda: f"?key={run.secret('key')}")
        run.sleep("z", "1h")
        print(url)
        run.emit("out", "e", url)

    h = begin(app, job, 1)
    h.set_secret("key", "another-dummy-key")
    h.advance("1h")
    assert "connection 'key'" in latest(h)["error"] and emitted(h) == []
    assert SECRET not in str([full(h), h.steps(latest(h)["id"])])


def test_a_cases_result_that_holds_a_secret_is_refused_and_not_altered(app):
    h = begin(app, insisting, 1, case=lambda run: run.secret("key"), case_job="connections: [key]")
    assert "connection 'key'" in latest(h)["error"]


def test_a_map_refuses_a_consumer_that_debounces(app):
    h = begin(app, insisting, 1, consumer="debounce: {period: 10s}")
    assert "`debounce`" in latest(h)["error"] and states(h, "each") == []


def test_a_replay_gives_a_failed_case_to_the_queues_new_consumer(app):
    h = begin(app, insisting, 1, case=lambda run: run.trigger if run.trigger == "new" else run.escalate("no"))
    redeploy(h, "each: {source: q", "new: {source: q")
    do(h, "replay")
    assert results(h) == [None, "new"]


def test_a_replay_waits_for_a_case_that_a_settlement_has_resumed(app):
    done = []

    def case(run):
        run.once("k", lambda: 1 / 0)
        run.sleep("z", "1h")
        run.step("work", done.append, 1)

    h = begin(app, insisting, 1, case=case)
    h.api("POST", f"/v1/runs/{latest(h, 'each')['id']}/replay")
    do(h, "cancel", latest(h, "each"))
    h.api("POST", "/v1/jobs/c/actions/k/settle", {"happened": True})
    do(h, "replay")
    h.advance("1h")
    assert (latest(h)["status"], done) == ("succeeded", [1])


def test_cases_are_counted_in_their_chain_but_share_no_transaction_on_it(app, monkeypatch):
    h, shared = begin(app, lambda run: len(run.map("m", "q", range(5)))), []
    write = h.engine.table.write

    def noting(*writes):
        shared.extend(each for each in writes if writes[1:] and keys.kind_of(each.key._asdict()) == "chain")
        return write(*writes)

    monkeypatch.setattr(h.engine.table, "write", noting)
    send(h, 1)
    h.drain()
    assert (results(h), len(shared), [each["runs"] for each in stored(h, "chain")]) == ([5], 1, [6])


def test_an_event_is_found_though_its_pass_began_before_the_deploy_that_awaits_it(app):
    code = """
        during = []
        def poll(poll):
            if during:
                during.pop()()
                yield {"id": "1", "entity": "x"}
        def job(run):
            run.sleep("z", "10m")
            return bool(run.wait("w", "pay", entity="x", timeout="1h"))
    """
    source = "sources:\n  pay: {poll: {handler: 'jobs:poll', every: 5m, backlog: true}}\n"
    h = app(config().replace("sources:\n", source), code)
    send(h, 1)
    h.drain()

    def deploy():
        redeploy(h, "'jobs:job', ", "'jobs:job', waits_on: [pay]")
        h.now += 120_000

    jobs().during.append(deploy)
    h.advance("15m")
    assert results(h) == [True]


def test_steps_go_with_a_run_that_was_cancelled_early_in_a_long_sleep(app):
    h = begin(app, lambda run: [run.step("s", int), run.sleep("z", "360d")], 1, top="retention: 7d")
    h.advance("8d")
    do(h, "cancel")
    assert timeline(h) == ["step s done", "sleep z cancelled"]
    for _ in range(2):
        h.advance("9d")
        expire(h)
    assert h.runs() == stored(h, "step") == stored(h, "journal") == []


def test_a_long_history_keeps_its_first_and_latest_attempts_and_large_results_come_back(app, monkeypatch):
    monkeypatch.setattr(attempts, "_MOST_CHUNKS", 3)
    large = os.urandom(20_000).hex()

    def job(run):
        for n in range(10):
            assert run.step(f"s{n}", lambda n=n: print(n, large) or [n, large]) == [n, large]
            run.sleep(f"z{n}", "1s")

    h = begin(app, job, 1)
    h.advance("10s")
    assert states(h) == ["succeeded"]
    assert [each["log"][:1] for each in full(h)["history"]] == ["0", "8", "9", ""]
