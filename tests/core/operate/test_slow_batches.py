"""A batch whose runs are made in turn stops before the gateway's 29 s, and says where to go on."""

import pytest

from tests.support import config, redeploy, send

KEYED = "concurrency: {key: type}, retry: {attempts: 1}"
FAILS = "def job(run):\n    raise ValueError"


def slowly(h, path, body):
    """Each transaction takes 8 s."""

    def wait(**_):
        h.now += 8000

    h.api("GET", "/v1/me")  # The first request makes the harness's token.
    hooks, began = h.engine.clients("dynamodb").meta.events, h.now
    hooks.register("before-call.dynamodb.TransactWriteItems", wait)
    reply = h.api("POST", f"/v1/{path}", body).json()
    hooks.unregister("before-call.dynamodb.TransactWriteItems", wait)
    assert h.now - began < 20_000
    return reply


def to_the_end(h, path, body):
    replies = [slowly(h, path, body)]
    while cursor := replies[-1]["next"]:
        h.drain()  # The replays die, and are not taken in their turn.
        replies.append(slowly(h, path, body | {"cursor": cursor}))
    return [(each["matched"], each["done"]) for each in replies]


@pytest.mark.parametrize("is_chosen", [False, True])
def test_runs(app, is_chosen):
    h = app(config(KEYED), FAILS)
    send(h, 0, 1, 2)
    h.drain()
    if is_chosen:
        chosen = h.api("POST", "/v1/runs/replay", {"status": "dead", "dry_run": True}).json()["chosen"]
        first = slowly(h, "runs/replay", {"chosen": chosen})
        assert first == {"matched": 2, "done": 2, "next": None, "rest": chosen[2:]}
        assert slowly(h, "runs/replay", {"chosen": first["rest"]}) == {"matched": 1, "done": 1, "next": None}
    else:
        assert to_the_end(h, "runs/replay", {"status": "dead"}) == [(2, 2), (1, 1)]
    runs = h.runs()
    assert [run["replay_of"] for run in runs[3:]] == [run["id"] for run in runs[:3]]


def test_events(app):
    h = app(config(f"types: typo, {KEYED}"))
    send(h, 0, 1, 2)
    redeploy(h, "types: typo, ", "")
    assert to_the_end(h, "events/replay", {"source": "s", "trigger": "t"}) == [(2, 2), (1, 1)]
    h.drain()
    assert [run["result"] for run in h.runs()] == [0, 1, 2]


def test_occurrences(app):
    h = app(config("cron: '0 * * * *'"))
    span = {"since": "2026-12-31T21:00:00Z", "until": "2026-12-31T23:00:00Z"}
    assert to_the_end(h, "triggers/t/backfill", span) == [(2, 2), (1, 1)]
    assert [run["scheduled_for"][11:13] for run in h.runs()] == ["21", "22", "23"]
