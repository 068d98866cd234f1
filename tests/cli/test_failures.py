"""The command line shows the API's causes, and says no more of an operation than is known."""

import re

import pytest
from werkzeug import Response

from runbell.core.operate import backfilling, bulk, failures
from runbell.core.store import paging
from tests.support import config, redeploy, send, start, states

ONE_TRY = config("retry: {attempts: 1}")
FAILS = "def job(run):\n    print(run.event.data)\n    raise ValueError(run.event.data)"


def test_causes_add_up_over_pages_and_each_is_acted_on_alone(stack, runbell, monkeypatch):
    monkeypatch.setattr(paging, "MAX_READ", 2)
    monkeypatch.setattr(failures, "_AT_ONCE", 2)
    h = stack(ONE_TRY, FAILS, token=True)
    send(h, "\x1b[31mwith 401\x1b[0m", *(f"order {n} failed with 503" for n in range(3)))
    h.drain()
    common, rare = runbell("failures --json").json()["items"]
    assert (common["count"], common["left"]["replay"], common["triggers"]) == (3, 3, {"t": 3})
    grouped = runbell("runs --group error --json").json()["items"]
    assert [(each["id"], each["count"]) for each in grouped] == [(common["id"], 3), (rare["id"], 1)]
    assert "At least 2 failures" in runbell("failures --limit 2").out
    shown = runbell("runs", rare["sample"]).out + runbell("runs").out
    assert [line.split()[0] for line in shown.splitlines() if "x1b" in line] == ["data"]

    redeploy(h, "  t: {", "  u: {renamed_from: t, ")
    assert "Replayed 3 runs" in runbell("replay --trigger u --cause", common["id"]).out
    assert "Passed over: 3 being replayed" in runbell("replay --status dead --dry-run").out
    assert "Dismissed 1 run" in runbell("dismiss --cause", rare["id"]).out
    h.drain()
    said = runbell("runs --unresolved --group error").out
    assert re.search(r"3 failures in 1 group(?s:.*)3 to replay again\n +triggers +u \(3\)", said)


def test_what_a_slow_batch_did_not_reach_is_sent_again(stack, runbell, monkeypatch):
    monkeypatch.setattr(bulk, "_PATIENCE", 0)
    h = stack(config("retry: {attempts: 1}, concurrency: {key: type}"), FAILS, token=True)
    send(h, *"ab")
    h.drain()
    assert "Replayed 2 runs.\n" in runbell("replay --status dead").out


@pytest.mark.parametrize("status", [504, 500])
def test_a_lost_reply_doubles_nothing_and_is_not_miscounted(stack, serve, runbell, monkeypatch, status):
    monkeypatch.setattr(bulk, "BATCH", 2)
    h, sent = stack(ONE_TRY, FAILS, token=True), []
    send(h, *"abcde")
    h.drain()

    def answer(request):
        h.advance("1s")  # The replays die at once.
        reply = h.request(request.method, request.full_path, request.get_data(), dict(request.headers))
        if "chosen" in request.json:
            sent.append(request)
            if len(sent) == 2:
                return Response("", status)
        return Response(reply.text, reply.status)

    monkeypatch.setenv("RUNBELL_URL", serve(answer))
    if status == 504:
        assert "Replayed 3 runs.\n2 more had just been replayed" in runbell("replay --status dead").out
    else:
        said = runbell("replay --status dead", code=3).err
        assert "Stopped with 2 replayed, and up to 2 more may have been" in said
        assert "Replayed 1 run." in runbell(f"replay --status dead {re.search('--as-of .*', said)[0]}").out
    assert sorted(run["replay_of"] for run in h.runs()[5:]) == [run["id"] for run in h.runs()[:5]]


def test_any_key_is_settled_and_a_dismissed_run_is_said_to_need_a_replay(stack, runbell):
    keys = ["..", ".", "-", "a/../b//", "why?50%#%2F"]
    h = stack(config(), "def job(run):\n    return run.once(run.event.data, lambda: 1 / 0)", token=True)
    send(h, *keys)
    h.drain()
    assert "5 to settle" in (said := runbell("failures").out) and "runbell settle j 'why?" in said
    runbell("dismiss", h.runs()[0]["id"])
    assert "needs a replay" in runbell("runs", h.runs()[0]["id"]).out
    told = [runbell("settle j", key, "--happened").out for key in keys]
    assert ["needs a replay" in each for each in told] == [True, False, False, False, False]
    h.drain()
    assert states(h) == ["escalated:outcome_unknown"] + ["succeeded"] * 4


def test_cancelling_a_running_run_says_that_it_is_still_running(stack, runbell):
    h = stack(config(), token=True)
    send(h, 1)
    [run] = start(h)
    for line in ("cancel", "runs"):
        assert "still running" in runbell(line, run["sk"]).out


def test_events_that_are_replayed_are_all_counted_though_a_reply_is_lost(stack, serve, runbell, monkeypatch):
    h, lost = stack(config(), token=True), []
    send(h, *"abc")
    h.api("POST", "/v1/triggers", {"name": "late", "source": "s", "job": "j"})

    def answer(request):
        reply = h.request(request.method, request.full_path, request.get_data(), dict(request.headers))
        if not (request.json["dry_run"] or lost):
            lost.append(request)
            return Response("", 504)
        return Response(reply.text, reply.status)

    monkeypatch.setenv("RUNBELL_URL", serve(answer))
    said = runbell("events replay --trigger late --source s")
    assert "Made 3 runs." in said.out and "3 had just been made" in said.err
    assert len(h.runs("late")) == 3


def test_a_dry_run_says_what_a_replay_repeats_and_waits_for(stack, runbell):
    h = stack(ONE_TRY, FAILS, token=True)
    send(h, "no")
    h.drain()
    runbell("pause --trigger t")
    assert "repeats its steps" in runbell("replay --status dead --fresh --dry-run").out
    assert "The trigger t is paused" in runbell("replay --status dead").out


def test_a_backfill_that_is_cut_off_says_what_is_in_doubt(stack, serve, runbell, monkeypatch):
    h = stack(config(), "def job(run): pass", token=True)
    runbell("triggers create sync --job j --every 90m --start 2026-12-31T20:00")

    def answer(request):
        reply = h.request(request.method, request.full_path, request.get_data(), dict(request.headers))
        return Response(reply.text, reply.status) if request.json.get("dry_run") else Response("", 500)

    monkeypatch.setenv("RUNBELL_URL", serve(answer))
    said = runbell("triggers backfill sync --since 1d", code=3).err
    assert "Stopped with 0 made, and up to 3 more may have been. To go on, run the same command." in said


def test_occurrences_that_a_slow_batch_did_not_reach_are_not_counted_as_made(stack, runbell, monkeypatch):
    h, make = stack(config(), "def job(run): pass", token=True), backfilling._Maker.make

    def slowly(*given):
        h.now += 8000
        return make(*given)

    monkeypatch.setattr(backfilling._Maker, "make", slowly)
    runbell("triggers create sync --job j --every 90m --start 2026-12-31T20:00")
    total = runbell("triggers backfill sync --since 1d --json").json()
    assert (total["matched"], total["done"], total["already"], len(h.runs())) == (3, 3, 0, 3)
