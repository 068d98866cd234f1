"""From an alert to its end: the API says what the causes are, what is left, and what an operation does."""

import pytest

from runbell.core.operate import bulk, failures
from runbell.core.runs import actions
from runbell.core.store import paging
from tests.api.conftest import Client
from tests.support import BURST, config, counting, end, jobs, redeploy, replay, send
from tests.support import start as begin

ONCE = {"once": "k"}


def fail(h, *said):
    for each in said:
        h.send("orders", "x", {"say": each})
    h.drain()


def causes(api, query=""):
    return {each["error"]: each for each in api.get(f"/failures?{query}")["items"]}


def left(api, query=""):
    found = causes(api, query).items()
    return {error: {name: n for name, n in each["left"].items() if n} for error, each in found}


def choose(api, verb, **filters):
    return {"chosen": api.post(f"/runs/{verb}", filters | {"dry_run": True})["chosen"]}


def effects(api, id):
    return {each["do"]: each["effect"] for each in api.get(f"/runs/{id}")["allowed"]}


def test_a_cause_is_listed_replayed_and_dismissed_alone(api, h):
    fail(h, "status_code=429 for order 1", "status_code=400 for order 2", "status_code=429 for order 3")
    busy, bad = causes(api).values()
    assert (busy["error"], busy["count"], busy["triggers"]) == (
        "status_code=429 for order <n>",
        2,
        {"on-order": 2},
    )
    listed = api.all(f"/runs?cause={busy['id']}&limit=1")
    assert [(run["error"][-1], run["cause"]) for run in listed] == [("3", busy["id"]), ("1", busy["id"])]
    assert bad["id"] == "dead-fc142cb5ad73", "an id outlasts releases, as people keep links and scripts"
    assert api.post("/runs/replay", {"cause": busy["id"]})["done"] == 2
    offered = [
        api.get(f"/runs?{each}").get("in_bulk") for each in (f"cause={bad['id']}", "status=queued", "")
    ]
    assert offered == [["replay", "dismiss"], ["cancel"], None]
    assert list(left(api).values()) == [{"replaying": 2}, {"replay": 1}]
    assert api.post("/runs/dismiss", {"cause": bad["id"]})["done"] == 1
    assert list(causes(api)) == [busy["error"]]
    assert api.get("/failures", workspace="other")["items"] == []
    assert "cause" in api.get("/runs?cause=429", 422)
    assert "always unresolved" in api.get("/failures?unresolved=false", 422)


def test_an_event_counts_once_whatever_became_of_its_replays(api, h):
    fail(h, "no", "no", "no")
    api.post("/runs/replay", {"status": "dead"})
    api.post(f"/runs/{h.runs()[-1]['id']}/cancel")
    h.drain()
    page = api.get("/failures")
    [cause] = page["items"]
    assert (cause["count"], page["replaced"], left(api)) == (3, 2, {"no": {"replay_again": 3}})
    assert len(api.all(f"/runs?cause={cause['id']}")) == 3
    api.post(f"/runs/{cause['sample']}/dismiss")
    assert left(api) == {"no": {"replay_again": 2}}, "its first run went with it"
    assert api.post("/runs/replay", {"status": "dead"})["done"] == 2
    h.drain()
    assert api.post("/runs/dismiss", choose(api, "dismiss", status="dead"))["done"] == 2
    h.advance("2m")
    assert (api.all("/runs?unresolved=true"), api.get("/alerts?state=open")["items"]) == ([], [])


def test_only_what_was_chosen_is_taken_and_only_once(api, h):
    fail(h, "a", "b", "c")
    seen, first = api.get("/failures")["as_of"], h.runs()[0]["id"]
    h.advance("1s")
    fail(h, "later")
    chosen = choose(api, "replay", status="dead", as_of=seen)
    api.post(f"/runs/{first}/dismiss")
    reply = api.post("/runs/replay", chosen)
    assert (reply["matched"], reply["done"]) == (3, 2)
    assert "dismissed by harness" in reply["refused"][0]["message"]
    for after in (lambda: api.post(f"/runs/{h.runs()[-1]['id']}/cancel"), h.drain):
        after()
        again = api.post("/runs/replay", chosen)
        assert (again["done"], again["already"], len(h.runs())) == (0, 2, 6)
    assert api.post("/runs/dismiss", chosen)["done"] == 0, "they have been replayed since"
    assert "leave out status" in api.post("/runs/dismiss", chosen | {"status": "dead"}, 422)
    assert "dry run" in api.post("/runs/dismiss", {"chosen": [first]}, 422)
    assert "no run" in api.post("/runs/replay", chosen, workspace="other")["refused"][0]["message"]


def test_a_run_that_changed_since_it_was_shown_is_left_alone(api, h):
    fail(h, "a")
    run = api.get(f"/runs/{h.runs()[0]['id']}")
    api.post(f"/runs/{run['id']}/replay", {"mark": run["mark"]}, 201)
    assert list(effects(api, run["id"])) == ["dismiss"]
    h.drain()
    for verb in ("replay", "dismiss"):
        assert "has been replayed as" in api.post(f"/runs/{run['id']}/{verb}", {"mark": run["mark"]}, 409)
    assert "replayed already: that run is dead" in effects(api, run["id"])["replay"]


def test_a_waiting_run_that_has_begun_is_not_cancelled_and_a_running_one_says_that_it_runs_on(api, h):
    api.post("/pause")
    h.send("orders", "x")
    h.drain()
    chosen = choose(api, "cancel", status="waiting")
    api.post("/resume")
    assert [run["reason"] for run in api.all("/runs?status=waiting")] == ["capacity"]
    [claimed] = begin(h)
    assert "has begun" in api.post("/runs/cancel", chosen)["refused"][0]["message"]
    assert "still running" in effects(api, claimed["sk"])["cancel"]
    assert api.post(f"/runs/{claimed['sk']}/cancel")["still_running"]
    assert [each["outcome"] for each in api.get(f"/runs/{claimed['sk']}")["history"]] == ["running"]
    end(h, claimed)
    run = api.get(f"/runs/{claimed['sk']}")
    assert ("still_running" in run, len(run["history"])) == (False, 1)


def test_a_run_that_begins_within_the_call_is_not_cancelled(api, h, monkeypatch):
    h.send("orders", "x")
    plan = bulk.plan
    monkeypatch.setattr(bulk, "plan", lambda *given: (plan(*given), begin(h))[0])
    assert api.post("/runs/cancel", {"status": "queued"})["done"] == 0
    assert h.runs()[0]["status"] == "running"


@pytest.mark.parametrize("dismissed", [False, True])
def test_settling_says_whether_the_run_resumes(api, h, dismissed):
    h.send("orders", "x", ONCE)
    h.drain()
    id, [cause] = h.runs()[0]["id"], causes(api).values()
    assert (cause["left"]["settle"], cause["unsettled"]) == (1, [{"run": id, "job": "work", "key": "k"}])
    passed = api.post("/runs/replay", {"status": "escalated", "dry_run": True})
    assert (passed["matched"], passed["left"]["settle"]) == (0, 1)
    if dismissed:
        api.post(f"/runs/{id}/dismiss")
    promised = effects(api, id)["settle"]
    assert ("needs a replay" if dismissed else "The run resumes") in promised
    assert api.post("/jobs/work/actions/-/settle", {"key": "k", "happened": True})["effect"] == promised
    h.drain()
    assert h.runs()[0]["status"] == ("escalated" if dismissed else "succeeded")


def test_the_action_of_a_cancelled_run_is_said_to_need_a_replay(api, h):
    h.send("orders", "x", ONCE)
    [run] = begin(h)
    actions.begin(h.engine, run, actions.of_run(h.engine, run, ["k"])[0], "k", "", ["k"])
    api.post(f"/runs/{run['sk']}/cancel")
    assert "settle" not in effects(api, run["sk"]), "its code may yet finish the action"
    end(h, run)
    assert "it is cancelled. To finish its work, it needs a replay" in effects(api, run["sk"])["settle"]


def test_reads_are_bounded_and_a_rare_cause_is_reached_behind_a_common_one(api, h, monkeypatch):
    monkeypatch.setattr(paging, "MAX_READ", 4)
    monkeypatch.setattr(failures, "_AT_ONCE", 2)
    fail(h, "rare", *["common"] * 6)
    first = api.get("/failures")
    assert ([each["count"] for each in first["items"]], first["complete"]) == ([4], False)
    for query in ("", "limit=1"):
        counts = [(each["error"], each["count"]) for each in api.all(f"/failures?{query}".rstrip("?"))]
        assert counts == [("common", 4), ("common", 2), ("rare", 1)]
    assert [run["error"] for run in api.all(f"/runs?cause={h.runs()[0]['cause']}")] == ["rare"]


def test_replayed_runs_cost_no_calls_of_their_own(api, h):
    def calls():
        api.post("/runs/replay", {"status": "dead"})
        h.drain()
        with counting(h) as made:
            api.get("/failures")
        return made.total()

    fail(h, "no")
    few = calls()
    fail(h, *["no"] * 5)
    assert calls() == few


IN_ORDER = """
from runbell import Fail
mended, ran = [], []
def job(run):
    if not mended: raise Fail("no")
    ran.extend(each.data for each in run.events)
"""


def test_the_events_of_one_key_are_replayed_in_the_order_in_which_they_came(app, monkeypatch):
    monkeypatch.setattr(bulk, "BATCH", 3)
    api = Client(h := app(config("concurrency: {limit: 1, key: type}"), IN_ORDER))
    send(h, *range(5))
    h.drain()
    replay(h, 3)
    h.drain()

    def replay_all():
        cursor = ""
        while cursor is not None:
            cursor = api.post("/runs/replay", {"status": "dead", "cursor": cursor or None})["next"]
            h.drain()

    replay_all()
    assert len(h.runs()) == 11, "those that died again were not taken again"
    jobs().mended.append(True)
    # A pool's threads may start in any order.
    monkeypatch.setattr(
        type(h.engine), "each", lambda _, do, items: [do(one) for one in [*items][::-1]][::-1]
    )
    replay_all()
    assert jobs().ran == [0, 1, 2, 3, 4]


def test_replaying_skips_does_not_give_the_job_a_burst_twice(app):
    api = Client(h := app(config("debounce: {period: 10s}"), BURST))
    send(h, 1, 2)
    h.advance("1s")
    assert "other events of its burst" in effects(api, h.runs()[0]["id"])["cancel"]
    h.advance("1m")
    assert api.post("/runs/replay", {"status": "skipped"})["matched"] == 0
    named = api.post("/runs/replay", {"status": "skipped", "reason": "debounce", "dry_run": True})
    assert (named["matched"], "may get it twice" in named["effect"]) == (1, True)
    assert "may get it twice" in effects(api, h.runs()[1]["id"])["replay"]


def test_a_replay_says_what_it_repeats_and_which_pause_it_waits_for(api, h):
    h.send("orders", "x", ONCE)
    h.send("orders", "x")
    h.drain()
    unknown, done = (run["id"] for run in h.runs())
    tested = api.post("/triggers/on-order/test", None, 201)["id"]
    assert "calls the job for real" in effects(api, tested)["replay"]
    assert "paused" not in effects(api, done)["replay"]
    api.post("/jobs/work/pause")
    held = "The job work is paused, so its runs wait until it is resumed."
    assert held in effects(api, done)["replay"] and held in effects(api, unknown)["settle"]
    plan = api.post("/runs/replay", {"status": "succeeded", "dry_run": True})
    assert ("repeats its steps, emits and proposals" in plan["effect"], plan["holds"]) == (True, [held])


def test_an_old_alerts_link_does_not_read_as_no_failures(api, h):
    fail(h, "no")
    redeploy(h, "on-order: {", "orders-in: {renamed_from: on-order, ")
    assert "is now called 'orders-in'" in api.get("/failures?trigger=on-order", 404)
    assert "no trigger" in api.get("/failures?trigger=orders-in", 404, workspace="other")


def test_a_question_that_has_lapsed_is_listed_as_expired_before_it_is_closed(app):
    api = Client(h := app(config(), "def job(run):\n    run.ask('q', 'Well?', timeout=run.event.data)"))
    send(h, "1h", "1m", "1h", "1d")
    h.advance("2m")
    h.now += 3_600_000
    expired = api.all("/questions?status=expired&limit=1")
    assert [each["run"] for each in expired] == [run["id"] for run in h.runs()[2::-1]]
    assert len(api.all("/questions?status=open")) == 1
