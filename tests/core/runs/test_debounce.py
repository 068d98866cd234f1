from contextlib import nullcontext
from unittest.mock import patch

import pytest

from runbell.core.intake import events
from runbell.core.runs import debounce, moves
from runbell.jobs import execution
from runbell.parsing.times import DAY
from tests.support import BURST, config, expire, hints, send, states


def test_a_debounce_hands_one_run_every_event_after_the_quiet(app):
    h = app(config("debounce: {period: 1m, max_wait: 1h, key: 'data[0]'}"), BURST)
    for data in (["a", 1], ["b", 1], ["a", 2], ["a", 3]):
        send(h, data)
        h.advance("20s")
    h.advance("39s")
    assert states(h) == ["waiting:debounce", "succeeded", "skipped:debounce", "skipped:debounce"]
    h.advance("1s")
    assert h.runs()[0]["result"] == [["a", 1], ["a", 2], ["a", 3]]
    h.api("POST", f"/v1/runs/{h.runs()[0]['id']}/replay")
    h.drain()
    assert h.runs()[-1]["result"] == h.runs()[0]["result"]


def test_a_debounce_waits_no_longer_than_max_wait(app):
    h = app(config("debounce: {period: 1m, max_wait: 2m}"), BURST)
    for n in range(5):
        send(h, n)
        h.advance("50s")
    assert [r["result"] for r in h.runs() if r["status"] != "skipped"] == [[0, 1, 2], None]


def test_a_backlog_does_not_change_a_burst(app):
    h = app(config("debounce: {period: 30s}"), BURST)
    for n in range(63):
        send(h, n)
        h.advance("31s" if n == 59 else "100ms", outage=True)
    execution.work(h.engine, hints(h)[0])  # It screens some. The other hints are lost.
    h.advance("5m")
    assert [r["result"] for r in h.runs() if r["status"] != "skipped"] == [[*range(60)], [60, 61, 62]]


def test_a_burst_ends_at_its_bytes(app, monkeypatch):
    monkeypatch.setattr(debounce, "MAX_BYTES", 2500)
    h = app(config("debounce: {period: 30s}"), "def job(run):\n    return len(run.events)")
    send(h, *["x" * 1000] * 5)
    h.advance("1m")
    assert [r["result"] for r in h.runs() if r["status"] != "skipped"] == [2, 2, 1]


@pytest.mark.parametrize("crashes", [False, True])
def test_a_replay_keeps_the_whole_of_its_burst_from_expiring_until_it_ends(app, monkeypatch, crashes):
    monkeypatch.setattr(moves, "_PINS", 1)
    h = app(config("debounce: {period: 30s}", top="retention: 1h"), BURST)
    send(h, 1, 2, 3)
    h.advance("1m")
    h.api("POST", "/v1/triggers/t/pause")
    with patch.object(moves, "pin_burst") if crashes else nullcontext():
        h.api("POST", f"/v1/runs/{h.runs()[0]['id']}/replay")
    if crashes:
        h.drain()
    h.now += 4 * DAY
    expire(h)
    h.api("POST", "/v1/triggers/t/resume")
    h.drain()
    assert [(run["status"], run["result"]) for run in h.runs()] == [("succeeded", [1, 2, 3])]
    h.now += 4 * DAY
    expire(h)
    assert not list(h.engine.table.query(events.stream("default", "s")))
