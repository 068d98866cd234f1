from urllib.parse import quote

from runbell.core.operate import bulk


def ids(runs):
    return [each["id"] for each in runs]


def test_runs_are_listed_newest_first_filtered_and_read_in_full(api, h):
    for n in range(5):
        h.send("orders", "x", {"fail": n % 2, "result": n}, id=f"e{n}")
        h.drain()
        h.advance("1s", outage=True)
    every = h.runs()[::-1]
    assert list(api.pages("/runs?limit=2")) == [every[:2], every[2:4], every[4:]]
    for query, expected in {
        "status=dead&reason=failed&job=work": "e3 e1",
        "unresolved=true&trigger=on-order&limit=1": "e3 e1",
        "unresolved=false": "e4 e2 e0",
        "event_id=e2": "e2",
        "since=2027-01-01T00:00:01Z&until=2027-01-01T00:00:02Z": "e2 e1",
        "trigger=on-case": "",
    }.items():
        assert [each["event_id"] for each in api.all(f"/runs?{query}")] == expected.split()
    run = api.get(f"/runs/{every[1]['id']}")
    assert (run["event"]["data"]["result"], run["snapshot"]["handler"]) == (3, "jobs:work")
    assert "broken" in run["history"][0]["error"]


def test_one_run_is_replayed_cancelled_or_dismissed_and_says_by_whom(api, h):
    h.send("orders", "x", {"fail": True})
    run = h.runs()[0]["id"]
    assert "has not ended" in api.post(f"/runs/{run}/replay", None, 409)
    assert "only a dead" in api.post(f"/runs/{run}/dismiss", None, 409)
    assert api.post(f"/runs/{run}/cancel")["cancelled_by"] == "harness"
    api.post(f"/runs/{run}/cancel", None, 409)
    replay = api.post(f"/runs/{run}/replay", None, 201)
    assert (replay["replay_of"], replay["by"]) == (run, "harness")
    h.drain()
    dismissed = api.post(f"/runs/{replay['id']}/dismiss")
    assert (dismissed["status"], dismissed["unresolved"], dismissed["dismissed_by"]) == (
        "dead",
        False,
        "harness",
    )


def test_bulk_replay_ends_while_its_replays_die_and_passes_over_what_is_done(api, h, monkeypatch):
    monkeypatch.setattr(bulk, "BATCH", 2)
    for _ in range(6):
        h.send("orders", "x", {"fail": True})
    h.drain()
    first = ids(h.runs())
    api.post(f"/runs/{first[0]}/dismiss")
    assert api.post("/runs/replay", {"status": "dead", "dry_run": True})["done"] == 0
    done, cursor = [], None
    while not done or cursor:
        answer = api.post("/runs/replay", {"status": "dead", "trigger": "on-order", "cursor": cursor})
        done, cursor = [*done, answer["done"]], answer["next"]
        h.drain()
    assert done == [2, 2, 1]
    assert sorted(each["replay_of"] for each in h.runs()[6:]) == first[1:]
    monkeypatch.setattr(bulk, "BATCH", 200)
    h.send("orders", "x", {"mend": True})
    h.drain()
    assert api.post("/runs/replay", {"status": "dead"}) == {"matched": 5, "done": 5, "next": None}
    assert api.post("/runs/replay", {"status": "dead"}) == {"matched": 0, "done": 0, "next": None}
    h.drain()
    assert api.all("/runs?unresolved=true") == []


def test_bulk_cancel_and_dismiss_and_what_they_refuse(api, h):
    api.post("/triggers", {"name": "extra", "source": "orders", "job": "work", "when": "abs(type)"}, 201)
    h.send("orders", "x", {"fail": True})
    h.drain()
    h.send("orders", "x")
    assert "status" in api.post("/runs/cancel", {}, 422)
    assert "only to dead, escalated" in api.post("/runs/dismiss", {"status": "succeeded"}, 422)
    assert api.post("/runs/cancel", {"status": "queued"})["done"] == 2
    api("PATCH", "/triggers/extra", {"when": "`false`"})
    answer = api.post("/runs/replay", {"status": "dead"})
    assert (answer["matched"], answer["done"]) == (2, 1)
    assert "no longer matches" in answer["refused"][0]["message"]
    assert [api.post("/runs/dismiss", {"status": "dead"})["done"] for _ in range(2)] == [2, 0]


def test_a_chain_has_the_causes_and_the_effects(api, h):
    last = [["orders", "last", {}]]
    h.send("orders", "first", {"emit": [["spare", "unheard", {}], ["cases", "middle", {"emit": last}]]})
    h.drain()
    first, middle, final = ids(h.runs())
    chain = api.get(f"/runs/{middle}/chain")
    assert (ids(chain["before"]), ids(chain["after"]), chain["truncated"]) == ([first], [final], False)
    assert [each["parent_run"] for each in api.get(f"/runs/{first}/chain")["after"]] == [first, middle]
    assert ids(api.get(f"/runs/{final}/chain")["before"]) == [first, middle]


def test_settling_takes_any_key_and_resumes_the_run(api, h):
    keys = ["pay/inv 7:é", "a%2Fb/settle", "why?"]
    for key in keys:
        h.send("orders", "x", {"once": key})
    h.drain()
    assert {each["reason"] for each in h.runs()} == {"outcome_unknown"}
    api.post("/jobs/work/actions/other/settle", {"happened": True}, 404)
    assert "happened" in api.post("/jobs/work/actions/other/settle", {}, 422)
    for key in keys[:2]:
        path = f"/jobs/work/actions/{quote(key, safe='')}/settle"
        action = api.post(path, {"happened": True, "result": key})
        assert (action["key"], action["settled_by"]) == (key, "harness")
        api.post(path, {"happened": False}, 409)
    api.post("/jobs/work/actions/-/settle", {"happened": True, "result": keys[2], "key": keys[2]})
    h.drain()
    assert [each["result"] for each in h.runs()] == keys
