import sys

import pytest

from tests.support import another_worker, config, send, states

pytestmark = pytest.mark.on_both_hosts


def test_memory_is_kept_on_success_or_postpone_and_not_on_failure(app):
    code = """
        def job(run):
            run.memory.setdefault("seen", []).append([run.event.data, run.attempt])
            if run.event.data == "fails":
                raise ValueError
            if len(run.memory["seen"]) == 1:
                run.postpone("1h")
            return dict(run.memory)
    """
    h = app(config("retry: {attempts: 1}"), code)
    send(h, "fails", "waits")
    h.advance("59m")
    assert states(h) == ["dead:error", "waiting:postponed"]
    h.advance("1m")
    assert h.runs()[1]["result"] == {"seen": [["waits", 1], ["waits", 1]]}


@pytest.mark.parametrize(("inner", "calls"), [("n", 3), ("other", 2)])
def test_only_a_change_to_a_key_that_was_read_runs_the_attempt_again(app, inner, calls):
    code = """
        calls = []
        def job(run):
            calls.append(run.id)
            n = run.memory.get(run.event.data, 0)
            if len(calls) == 1:
                meanwhile()
            run.memory[run.event.data] = n + 1
            return n + 1
    """
    h = app(config("retry: {attempts: 1}"), code)
    jobs = __import__("jobs")
    jobs.meanwhile = lambda: (send(h, inner), another_worker(h))
    send(h, "n")
    h.drain()
    assert (len(jobs.calls), h.runs()[0]["result"], h.runs()[0]["attempts"]) == (calls, calls - 1, 1)
    assert "jobs" in sys.modules


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("run.memory['k'] = 'x' * 300_000", "the limit is 256 KB"),
        ("run.memory.update({str(n): 'x' * 250_000 for n in range(20)})", "the limit is 4 MB"),
        ("run.memory['k'] = {1}", "not JSON"),
        ("run.memory.setdefault('k', []).append({1})", "not JSON"),
        ("run.memory[1] = 1", "must be text"),
    ],
)
def test_what_cannot_be_kept_says_why(app, statement, cause):
    h = app(config("retry: {attempts: 1}"), f"def job(run):\n    {statement}")
    send(h, 1)
    h.drain()
    assert cause in h.runs()[0]["error"]


def test_last_success_at_passes_over_failures_and_replays(app):
    code = """
        def job(run):
            assert run.now.hour != 2
            return run.last_success_at and run.last_success_at.hour
    """
    h = app(config("cron: '0 * * * *', retry: {attempts: 1}"), code)
    h.advance("3h30m")
    h.api("POST", f"/v1/runs/{h.runs()[1]['id']}/replay")
    h.advance("30m")
    assert [(r["result"], r["started_at"][11:16]) for r in h.runs()] == [
        (None, "01:00"),
        (None, "02:00"),
        (1, "03:00"),
        (3, "03:30"),
        (3, "04:00"),
    ]


def test_a_run_cannot_postpone_for_ever(app, monkeypatch):
    monkeypatch.setattr("runbell.core.runs.attempts.MAX_DEFERRALS", 3)
    h = app(config(), "def job(run):\n    run.postpone('0s')")
    send(h, 1)
    h.drain()
    assert (states(h), h.runs()[0]["error"]) == (["dead:failed"], "the run was put off more than 3 times")


def test_memory_can_be_used_as_any_dict(app):
    code = """
        import copy, json
        def job(run):
            memory = run.memory
            memory |= {"a": [1], "b": 2}
            del memory["b"]
            assert json.loads(json.dumps(memory)) == copy.deepcopy(memory) == memory.copy() == {**memory}
            return {"seen": memory}
    """
    h = app(config(), code)
    send(h, 1)
    h.drain()
    assert h.runs()[0]["result"] == {"seen": {"a": [1]}}
