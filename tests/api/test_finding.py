"""Finding events, what came of them, and what a source counts."""

import pytest

from runbell.aws.writes import ABSENT, Update, key_of
from runbell.core.operate import fates
from runbell.core.store import paging
from tests.api.conftest import Client
from tests.faults.promises import stored
from tests.support import counting, earlier_release, redeploy

YAML = """
sources:
  orders: {entity: data.order, dedupe_window: 1m}
  rows: {queue: {}}
  hook: {provider: token, secret: hook}
  feed: {poll: {handler: "jobs:poll", every: 1d}}
jobs: {work: {handler: "jobs:work"}}
triggers:
  audit: {source: orders, job: work, types: ["order.*"]}
  big: {source: orders, job: work, when: "data.order && data.total > `100`"}
  rows: {source: rows, job: work}
"""
CODE = """
from runbell import Fail

def work(run):
    run.spend(cost_usd=0.25)
    if run.event.data.get("fail") == run.trigger:
        raise Fail("no such account")

def poll(poll):
    raise OSError("down")
"""


@pytest.fixture
def api(app):
    return Client(app(YAML, CODE, secrets={"hook": "hook-secret-value"}))


def why(api, id):
    [event] = api.get(f"/events?id={id}")["items"]
    return {each["trigger"]: (each["reason"], each["why"]) for each in event["no_run"]}


def test_it_says_why_each_trigger_made_no_run_and_no_more_than_is_known(api, h):
    for name in ("gone", "edited"):
        api.post("/triggers", {"name": name, "source": "orders", "job": "work", "types": "x"}, 201)
    api("DELETE", "/triggers/gone")
    h.send("orders", "refund", {"order": 7, "total": 5}, "r1")
    h.advance("1s")
    api("PATCH", "/triggers/edited", {"types": "y"})
    api.post("/triggers", {"name": "new", "source": "orders", "job": "work"}, 201)
    said = why(api, "r1")
    reasons = {"audit": "types", "big": "when", "gone": "archived", "edited": "changed", "new": "made_later"}
    assert {name: reason for name, (reason, _) in said.items()} == reasons
    assert said["big"][1].endswith("does not hold: data.total > `100`")
    assert said["new"][1].endswith("its filter matches the event")
    api.post("/events/replay", {"source": "orders", "trigger": "new"})
    redeploy(h, "  big: {", "  large: {renamed_from: big, ")
    assert why(api, "r1").keys() == {"audit", "large", "gone", "edited"}
    assert api.get("/events?id=never-sent") == {"items": [], "next": None}


def test_a_trigger_that_listens_is_explained_however_many_others_there_are(api, h, monkeypatch):
    monkeypatch.setattr(fates, "_MOST_TRIGGERS", 1)
    h.send("orders", "refund", {"order": 7, "total": 5}, "r1")
    assert why(api, "r1").keys() == {"audit", "big"}


def test_an_id_is_found_each_time_that_it_came_and_a_page_says_how_far_it_looked(api, h, monkeypatch):
    for _ in range(3):
        for id in ("again", None, None):
            h.send("orders", "x", {}, id)
        h.advance("2m", outage=True)
    unnamed = h.send("rows", "x", {}).json()["events"][0]["id"]
    assert [each["source"] for each in api.all(f"/events?id={unnamed}")] == ["rows"]
    assert api.all("/events?id=again&source=rows") == []
    monkeypatch.setattr(paging, "MAX_READ", 2)
    first = api.get("/events?id=again&limit=1")
    assert (len(first["items"]), first["searched_to"]) == (1, "2027-01-01T00:02:00Z")
    assert [each["received_at"][14:16] for each in api.all("/events?id=again&limit=1")] == ["04", "02", "00"]


def test_a_page_of_an_id_s_runs_does_not_read_all_that_came_between_its_arrivals(api, h, monkeypatch):
    monkeypatch.setattr(paging, "MAX_READ", 2)
    for _ in range(3):
        h.send("orders", "order.paid", {"fail": "audit"}, "again")
        h.send("orders", "order.paid", {"fail": "audit"}), h.send("orders", "unheard", {})
        h.advance("2m")
    own = [run["id"] for run in h.runs() if run["event_id"] == "again"]
    replay = api.post(f"/runs/{own[1]}/replay", None, 201)["id"]
    read, query = [], h.engine.table.query

    def noting(*given, **options):
        return (read.append(each["pk"]) or each for each in query(*given, **options))

    monkeypatch.setattr(h.engine.table, "query", noting)
    assert api.get("/runs?event_id=again&limit=1")["next"]
    assert sum("#event#" in each or "#run#" in each for each in read) <= 2
    assert [run["id"] for run in api.all("/runs?event_id=again&limit=1")] == [replay, *own[::-1]]
    assert api.post("/runs/replay", {"event_id": "again", "status": "dead"})["done"] == 2


def test_an_entity_is_found_by_an_index_and_an_earlier_release_s_by_a_scan(api, h):
    def find():
        h.engine.cache.clear()
        with counting(h) as calls:
            return [each["id"] for each in api.get("/events?entity=7")["items"]], calls.total()

    for id, order in (("a", 7), ("b", 8), ("c", "7")):
        h.send("orders", "x", {"order": order}, id)
    found, calls = find()
    for _ in range(5):
        h.send("orders", "x", {})
    assert (found, calls) == find() and found == ["c", "a"]
    assert [each["id"] for each in stored(h, "event") if "state_key" in each] == ["a", "b", "c"]
    with earlier_release(h):
        h.engine.table.write(Update(key_of(stored(h, "event")[0]), {"state_key": ABSENT}))
    h.deploy()
    assert find()[0] == ["c", "a"]


def test_an_event_s_outcome_is_that_of_the_run_which_needs_a_person(api, h):
    h.send("orders", "order.paid", {"order": 1, "total": 500, "fail": "audit"}), h.drain()
    [event] = api.get("/events?source=orders")["items"]
    assert [run["status"] for run in event["runs"]] == ["dead", "succeeded"]
    left = {
        "run": event["runs"][0]["id"],
        "status": "dead",
        "reason": "failed",
        "left": "replay or dismiss it",
    }
    assert event["outcome"] == left


def test_a_case_has_its_cost_and_what_is_left_to_do(api, h):
    def case():
        [found] = api.get("/queues/rows/cases")["items"]
        return found["outcome"]["status"], found["outcome"]["left"], found["cost_microusd"]

    h.send("rows", "row", {"fail": "rows"}), h.drain()
    first = h.runs()[0]["id"]
    replay = api.post(f"/runs/{first}/replay", None, 201)["id"]
    assert case() == ("queued", None, 250_000)
    api.post(f"/runs/{replay}/cancel")
    assert case() == ("dead", "replay or dismiss it", 250_000)
    replay = api.post(f"/runs/{first}/replay", None, 201)["id"]
    h.drain()
    api.post("/runs/dismiss", {"status": "dead"})
    assert case() == ("dismissed", None, 500_000)


def test_an_action_that_has_been_settled_is_no_longer_left_to_do(start):
    api = start()

    def left():
        [event], [case] = api.get("/events")["items"], api.get("/queues/cases/cases")["items"]
        assert event["outcome"] == case["outcome"]
        return event["outcome"]["left"]

    api.h.send("cases", "x", {"once": "k"}), api.h.drain()
    assert left() == "settle its action"
    replay = api.post(f"/runs/{api.h.runs()[0]['id']}/replay", None, 201)["id"]
    api.post("/jobs/work/actions/k/settle", {"happened": True})
    api.post(f"/runs/{replay}/cancel")
    assert left() == "replay or dismiss it"


def test_a_dead_case_is_listed_after_its_trigger_has_left_the_queue(api, h):
    h.send("rows", "row", {"fail": "rows"}), h.drain()
    redeploy(h, "  rows: {source: rows,", "  rows: {source: hook, job: work}\n  heir: {source: rows,")
    assert [each["status"] for each in api.all("/queues/rows/cases?status=dead")] == ["dead"]


def test_a_flood_of_refusals_is_at_least_so_many_and_a_failed_pass_is_no_refusal(api, h):
    def counts():
        fields = ("rejections", "at_least", "failed_passes", "failing")
        return {each["name"]: tuple(each[field] for field in fields) for each in api.all("/sources")}

    h.drain(), h.post("/hooks/default/hook", "{}")
    assert (counts()["hook"], counts()["feed"]) == ((1, False, 0, False), (0, False, 1, True))
    for _ in range(31):
        h.post("/hooks/default/hook", "{}")
    assert counts()["hook"] == (30, True, 0, False)
    assert [each["kind"] for each in api.all("/sources/feed/rejections")] == ["failed_pass"]
