import pytest

from runbell.core.operate import bulk
from runbell.core.runs.shifts import Shift
from runbell.jobs import execution
from tests.support import config, end, hints, jobs, redeploy, replay, send, start, states

KEYED = "concurrency: {key: data.k}"
NOTING = "began = []\ndef job(run):\n    began.append(run.event.data['n'])"


def backwards(h):
    """Each hint's worker is done before the one for the event before it begins."""
    for hint in reversed(hints(h)):
        execution.work(h.engine, hint)
    h.drain()


def events(count):
    return [{"k": "a", "n": n} for n in range(count)]


@pytest.mark.parametrize("where", ["trigger", "job"])
def test_runs_of_a_key_start_in_the_order_of_arrival_whatever_their_hints_do(app, where):
    h = app(config(**{where: KEYED}), NOTING)
    send(h, *events(4))
    backwards(h)
    assert jobs().began == [0, 1, 2, 3]


def test_a_jobs_key_keeps_order_across_triggers_of_the_file_and_of_the_api(app):
    h = app(config("types: [t]", "concurrency: {limit: 9}"), NOTING)
    h.api("POST", "/v1/triggers", {"name": "u", "source": "s", "job": "j", "types": ["u"]})
    redeploy(h, "concurrency: {limit: 9}", KEYED)
    for data, type in zip(events(4), "utut", strict=True):
        send(h, data, type=type)
    backwards(h)
    assert jobs().began == [0, 1, 2, 3]


@pytest.mark.faults
def test_order_holds_for_an_event_that_matches_more_keyed_triggers_than_a_transaction_takes(app):
    more = "".join(f"  u{n}: {{source: s, job: j, {KEYED}}}\n" for n in range(50))
    h = app(config(KEYED) + more)
    send(h, *events(1))
    assert len(states(h)) == 51, "each has its run, and so its place, by the time of the answer"
    h.drain()
    assert states(h) == ["succeeded"] * 51


def test_a_backlog_from_before_the_key_was_set_keeps_its_order(app):
    h = app(config("prompt: p"), NOTING)
    send(h, *events(4))
    h.advance("1m", outage=True)
    h.invoke("tick")
    redeploy(h, "prompt: p", KEYED)
    backwards(h)
    assert jobs().began == [0, 1, 2, 3]


def test_a_replay_joins_the_back(app):
    h = app(config(KEYED), NOTING)
    send(h, *events(3))
    end(h, *start(h), "failed")
    replay(h, 0)
    backwards(h)
    assert jobs().began == [1, 2, 0]


def test_a_settled_run_joins_the_back(app):
    code = "\n".join([NOTING, "    if not run.event.data['n']:\n        run.once('pay', lambda: 1 / 0)"])
    h = app(config(KEYED), code)
    send(h, *events(1))
    h.drain()
    send(h, *events(3)[1:])
    h.api("POST", "/v1/jobs/j/actions/pay/settle", {"happened": True})
    send(h, *events(4)[3:])
    backwards(h)
    assert jobs().began == [0, 1, 2, 0, 3]


def test_cancelling_the_first_lets_the_next_have_its_key(app):
    h = app(config(KEYED), NOTING)
    send(h, *events(2))
    assert Shift(h.engine, hints(h)[1]).claim() is None
    h.api("POST", f"/v1/runs/{h.runs()[0]['id']}/cancel")
    h.drain()
    assert jobs().began == [1]


def test_events_that_are_matched_late_run_oldest_first(app, monkeypatch):
    monkeypatch.setattr(bulk, "BATCH", 2)
    h = app(config(f"types: [typo], {KEYED}"), NOTING)
    send(h, *events(5))
    redeploy(h, "types: [typo], ", "")
    body = {"source": "s", "trigger": "t"}
    while cursor := h.api("POST", "/v1/events/replay", body).json()["next"]:
        body["cursor"] = cursor
    backwards(h)
    assert jobs().began == [0, 1, 2, 3, 4]
