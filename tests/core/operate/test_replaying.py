import pytest

from runbell.core.store import due
from runbell.parsing.times import DAY
from tests.core.delivery.support import act, listed, register
from tests.support import config, emitted, expire, full, jobs, redeploy, replay, send, start, states, told

PAGES = """
    from runbell import Fail
    broken_at, meanwhile = None, []
    def job(run):
        page = run.memory.get(run.event.id, 0)
        for what in ("began", "began", page):
            run.emit("out", "e", what)
        run.propose("bank", "began")
        run.memory[run.event.id] = page + 1
        while meanwhile:
            meanwhile.pop()()
        if page == broken_at:
            raise Fail
        if page < 2:
            run.postpone("1m")
"""
FAILS = "def job(run):\n    assert run.now.hour"
ONE_TRY = "retry: {attempts: 1}, "


@pytest.fixture
def paging(app):
    def start(broken_at=None, trigger="", code=PAGES):
        h = app(config(trigger, "endpoints: [bank]").replace("sources:\n", "sources:\n  out: {}\n"), code)
        register(h)
        send(h, 1)
        h.drain()
        jobs().broken_at = broken_at
        return h

    return start


def mend(h, index=-1, broken_at=None, **body):
    jobs().broken_at = broken_at
    assert replay(h, index, **body).status == 201
    h.advance("5m")


def test_what_a_run_kept_stands_when_it_dies_and_its_replay_goes_on_from_there(paging):
    h = paging(broken_at=1)
    h.advance("5m")
    assert (states(h), emitted(h), len(full(h)["proposals"])) == (["dead:failed"], ["began", "began", 0], 1)
    mend(h)
    assert (emitted(h), len(listed(h))) == (["began", "began", 0, 1, 2], 1)
    assert (states(h), told(h, "dead_run")[-1]) == (["dead:failed", "succeeded"], "OK dead_run t")


def test_what_a_run_kept_stands_when_it_is_cancelled(paging):
    h = paging()
    h.api("POST", f"/v1/runs/{h.runs()[0]['id']}/cancel")
    assert emitted(h) == ["began", "began", 0]
    mend(h)
    assert emitted(h) == ["began", "began", 0, 1, 2]
    assert replay(h, 0).status == 409


def test_a_fresh_replay_and_a_replay_of_a_success_start_over(paging):
    h = paging(broken_at=1)
    h.advance("5m")
    mend(h, fresh=True)
    assert (emitted(h).count("began"), len(listed(h))) == (4, 2)
    mend(h)
    assert (emitted(h).count("began"), len(listed(h))) == (6, 3)


def test_replaying_the_first_run_again_also_goes_on_from_what_its_replay_kept(paging):
    code = PAGES.replace('("began", "began", page)', "range(page + 1)")
    h = paging(broken_at=1, code=code)
    h.advance("5m")
    mend(h, broken_at=2)
    mend(h, 0)
    assert (states(h), emitted(h)) == (["dead:failed", "dead:failed", "succeeded"], [0, 1, 2])


@pytest.mark.parametrize("forgotten", [False, True])
@pytest.mark.parametrize("fate", ["rejected", "expired", "dismissed", "dead"])
def test_a_proposal_that_will_never_be_sent_is_made_again(paging, fate, forgotten):
    h = paging(broken_at=1)
    h.receiver = lambda delivery: 400
    [proposal] = listed(h)
    if fate == "rejected":
        act(h, proposal, "reject")
    elif fate != "expired":
        act(h, proposal, "approve", payload_hash=proposal["payload_hash"])
    h.advance("5m")
    h.advance("8d" if fate == "expired" else "0s", outage=True)
    if fate == "dismissed":
        act(h, proposal, "dismiss")
    if forgotten:
        h.drain()
        h.advance("31d", outage=True)
        expire(h)
    mend(h)
    assert len(listed(h, "proposed")) == (fate != "dead")


def test_an_attempt_that_loses_a_memory_race_keeps_nothing(app):
    code = """
        meanwhile = []
        def job(run):
            if run.event.data not in run.memory:
                number = run.memory[run.event.data] = run.memory["last"] = run.memory.get("last", 0) + 1
                run.emit("out", "e", [run.event.data, number])
                while meanwhile:
                    meanwhile.pop()()
                run.postpone("1m")
    """
    h = app(config().replace("sources:\n", "sources:\n  out: {}\n"), code)
    h.api("POST", "/v1/triggers/t/test")
    send(h, "first")
    h.advance("2m")
    jobs().meanwhile.append(lambda: (send(h, "b"), h.deliver("runs")))
    send(h, "a")
    h.advance("2m")
    assert emitted(h) == [["first", 1], ["b", 2], ["a", 3]]


def test_the_limits_are_on_each_attempt_and_not_on_the_run(app, monkeypatch):
    monkeypatch.setattr("runbell.jobs.outgoing.MAX_EMITS", 2)
    code = """
        def job(run):
            page = run.memory["page"] = run.memory.get("page", 0) + 1
            for n in range(page * 2 + (page == 3)):
                run.emit("out", "e", n)
            run.postpone("1m")
    """
    h = app(config().replace("sources:\n", "sources:\n  out: {}\n"), code)
    send(h, 1)
    h.advance("5m")
    assert (emitted(h), states(h)) == ([0, 1, 2, 3], ["dead:failed"])
    assert "an attempt or a step may emit 2" in h.runs()[0]["error"]


def test_a_long_record_of_what_was_kept_outlives_the_run_that_made_it(paging, monkeypatch):
    monkeypatch.setattr("runbell.core.store.blobs.INLINE", 10)
    h = paging(broken_at=1)
    h.advance("5m")
    h.api("POST", "/v1/triggers/t/pause")
    replay(h), h.api("POST", f"/v1/runs/{h.runs()[0]['id']}/dismiss"), h.drain()
    h.advance("40d", outage=True)
    expire(h)
    h.drain()
    assert not list(due.between(h.engine, due.WORK, None, h.now - DAY))
    jobs().broken_at = None
    h.api("POST", "/v1/triggers/t/resume")
    h.advance("5m")
    assert (states(h), emitted(h)) == (["succeeded"], [1, 2])


def test_the_chain_shows_what_a_postponed_run_set_off(app):
    code = (
        "def job(run):\n    if run.trigger == 't':\n        run.emit('s', 'next')\n        run.postpone('1h')"
    )
    h = app(config("types: [e]") + "  u: {source: s, job: j, types: [next]}\n", code)
    send(h, 1)
    h.drain()
    after = h.api("GET", f"/v1/runs/{h.runs('t')[0]['id']}/chain").json()["after"]
    assert [run["trigger"] for run in after] == ["u"]


def test_one_replay_at_a_time_and_none_of_a_resolved_run_unless_fresh(app):
    h = app(config(ONE_TRY), FAILS)
    send(h, 1)
    h.drain()
    assert [replay(h, 0).status, replay(h, 0).status, replay(h, 0, fresh=True).status] == [201, 409, 409]
    h.advance("1h")
    assert [replay(h, 0).status, replay(h, 1).status] == [201, 409]
    h.drain()
    assert [replay(h, index).status for index in (0, 1)] == [409, 409]
    assert "fresh" in replay(h, 0).text and replay(h, 0, fresh=True).status == 201


def test_two_replays_that_race_make_one_run(app):
    h = app(config(ONE_TRY), FAILS)
    send(h, 1)
    h.drain()
    replay(h), h.drain()
    hooks, rival = h.engine.clients("dynamodb").meta.events, []

    def overtake(**_):
        hooks.unregister("before-call.dynamodb.TransactWriteItems", overtake)
        rival.append(replay(h, 1).status)

    hooks.register("before-call.dynamodb.TransactWriteItems", overtake)
    assert (replay(h, 0).status, rival, len(h.runs())) == (409, [201], 3)


@pytest.mark.parametrize("status", ["dead", "succeeded", "cancelled"])
def test_bulk_replay_makes_one_run_for_each_event(app, status):
    h = app(config(ONE_TRY), FAILS, now=f"2027-01-01T0{int(status == 'succeeded')}:00:00Z")
    send(h, 1, 2)
    for count in (4, 6, 8):
        if status == "cancelled":
            h.api("POST", "/v1/runs/cancel", {"status": "queued"})
        h.drain()
        reply = h.api("POST", "/v1/runs/replay", {"status": status}).json()
        assert (reply["matched"], reply["done"], len(h.runs())) == (2, 2, count)


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ("concurrency: {limit: 1, overflow: skip}", "capacity"),
        ("rate: {runs: 1, per: 1h, overflow: skip}", "rate"),
        ("budget: {hourly: {runs: 1}, overflow: skip}", "budget"),
    ],
)
def test_a_replay_waits_where_a_new_run_is_skipped(app, limit, reason):
    h = app(config(limit))
    send(h, 1, 2)
    start(h)
    replay(h), h.drain()
    assert states(h) == ["running", f"skipped:{reason}", f"waiting:{reason}"]


def test_settling_does_not_resume_a_run_beside_a_replay(app):
    h = app(config(), "def job(run):\n    return run.once('k', lambda: 1 / 0)")
    send(h, 1)
    h.drain()
    replay(h), h.drain()
    replay(h, 0)
    h.api("POST", "/v1/jobs/j/actions/k/settle", {"happened": True})
    h.drain()
    assert states(h) == ["escalated:outcome_unknown"] * 2 + ["succeeded"]
    assert not any(run["unresolved"] for run in h.runs())


def test_an_archived_triggers_runs_can_be_replayed_while_their_job_exists(app):
    h = app(config(ONE_TRY), FAILS)
    send(h, 1, 2)
    h.advance("1h")
    redeploy(h, "triggers:\n  t:", "#")
    replay(h, 0), h.drain()
    assert states(h)[-1] == "succeeded"
    redeploy(h, "jobs:\n  j:", "#")
    assert (replay(h, 1).status, "no longer in runbell.yaml" in replay(h, 1).text) == (409, True)


@pytest.mark.parametrize("first", [0, 1])
def test_a_burst_and_one_of_its_events_are_not_replayed_together(app, first):
    code = """
        def job(run):
            for event in run.events:
                run.emit("out", "e", event.data)
            assert run.memory.get(run.id) is None or run.now.hour
            if run.memory.setdefault(run.id, run.now.minute) == run.now.minute:
                run.postpone("1m")
    """
    h = app(config(ONE_TRY + "debounce: {period: 1m}").replace("sources:\n", "sources:\n  out: {}\n"), code)
    send(h, "a", "b")
    h.advance("1h")
    assert [replay(h, first).status, replay(h, 1 - first).status] == [201, 409]
    h.advance("5m")
    assert (states(h), emitted(h)) == (["dead:error", "skipped:debounce", "succeeded"], ["a", "b"])


def test_a_settled_run_does_not_repeat_what_its_cancelled_replay_kept(app):
    code = """
        def job(run):
            run.emit("out", "e")
            if run.now.minute == 1:
                run.postpone("1h")
            run.once("k", lambda: 1 / 0)
    """
    h = app(config().replace("sources:\n", "sources:\n  out: {}\n"), code)
    send(h, 1)
    h.advance("1m")
    replay(h), h.advance("1m")
    h.api("POST", "/v1/runs/cancel", {"status": "waiting"})
    h.api("POST", "/v1/jobs/j/actions/k/settle", {"happened": True})
    h.drain()
    assert (states(h), len(emitted(h))) == (["succeeded", "cancelled"], 1)
