"""What the API says of a trigger's pauses, filter, edits and archiving, which both of its clients show."""

import pytest

from runbell.parsing import exprs
from tests.histories import store_day

DAILY = {"name": "daily", "cron": "0 9 * * *", "job": "work"}


def scopes(thing):
    return [each["scope"] for each in thing["held_by"]]


def test_a_trigger_names_each_pause_that_holds_it_and_a_reused_name_its_old_one(api):
    api.post("/triggers", DAILY, 201)
    api.post("/triggers/daily/pause", {"reason": "audit"})
    assert [each["name"] for each in api.all("/triggers?held=true")] == ["daily"]
    api("DELETE", "/triggers/daily")
    assert api.post("/triggers/preview", DAILY)["held_by"][0]["reason"] == "audit"
    assert scopes(api.post("/triggers", DAILY, 201)) == ["trigger"]
    for place in ("/jobs/work", ""):
        api.post(f"{place}/pause")
        assert (len(api.all("/triggers?held=true")), api.all("/triggers?held=false")) == (3, [])
    assert scopes(api.get("/triggers/daily")) == ["trigger", "job", "workspace"]
    assert scopes(api.post("/jobs/work/resume") and api.get("/triggers/on-order")) == ["workspace"]


def test_archiving_says_first_what_it_then_does(api, h):
    api.post("/triggers", DAILY, 201)
    assert api("DELETE", "/triggers/daily?dry_run=true")["effect"].endswith("its runs are kept.")
    api.post("/triggers/daily/pause")
    for _ in range(2):
        api.post("/triggers/daily/run", None, 201)
    h.drain()
    asked = api("DELETE", "/triggers/daily?dry_run=true")
    assert "2 have not ended, and will wait until you resume the trigger" in asked["effect"]
    assert api.get("/triggers/daily")["status"] == "paused"
    assert api("DELETE", "/triggers/daily")["effect"] == asked["effect"]
    assert [each["name"] for each in api.get("/triggers?archived=false&limit=2")["items"]] == [
        "on-case",
        "on-order",
    ]
    api.post("/triggers/daily/resume")
    h.drain()
    assert [run["status"] for run in h.runs("daily")] == ["succeeded"] * 2


def test_the_check_refuses_what_saving_would(api, h):
    once = {"name": "once", "at": "2027-01-01T08:00", "timezone": "Asia/Tokyo", "job": "work"}
    for route in ("/triggers/preview", "/triggers"):
        assert "has passed, as it is now 2027-01-01 09:00 in Asia/Tokyo" in api.post(route, once, 422)
        assert "already" in api.post(route, DAILY | {"name": "on-order"}, 409)
    api.post("/triggers", once | {"at": "2027-01-01T09:30"}, 201)
    h.advance("1h")
    assert api("PATCH", "/triggers/once", {"prompt": "Its own time may be past."})["status"] == "disabled"
    assert "has passed" in api("PATCH", "/triggers/once", {"at": "2027-01-01T09:40"}, 422)
    change = "/triggers/preview?change=true"
    assert api.post(change, {"name": "once", "at": "2027-01-02T09:00"})["times"] == ["2027-01-02T00:00:00Z"]
    api.post(change, {"name": "on-order"}, 409)
    api.post(change, {"name": "nothing"}, 404)
    api.post(change, {}, 422)
    assert len(h.runs()) == 1


def test_an_edit_of_an_old_revision_changes_nothing(api):
    read = api.post("/triggers", DAILY, 201)
    assert read["written"] == {"cron": "0 9 * * *", "job": "work"}
    api.post("/triggers/daily/pause")
    api("PATCH", "/triggers/daily", {"prompt": "Hers.", "revision": read["revision"]})
    late = {"name": "daily", "prompt": "His.", "revision": read["revision"]}
    assert "changed since you read it, by harness" in api("PATCH", "/triggers/daily", late, 409)
    api.post("/triggers/preview?change=true", late, 409)
    assert api.get("/triggers/daily")["written"] == read["written"] | {"prompt": "Hers."}


def test_a_dry_run_names_the_part_of_the_filter_that_missed(api):
    when = "data.total > `100` && (entity == 'a' || entity == 'b') && origin != 'bot'"
    api.post(
        "/triggers", {"name": "big", "source": "orders", "job": "work", "types": "o.*", "when": when}, 201
    )
    event = {"type": "o.paid", "data": {"total": 101}, "entity": "b"}
    for change, part, why in [
        ({"type": "refund"}, "types", "'refund' matches none of the trigger's types: o.*"),
        ({"data": {"total": 5}}, "when", "hold: data.total > `100`"),
        ({"entity": 7}, "when", "hold: (entity == 'a' || entity == 'b')"),
        ({"origin": "bot"}, "when", "hold: origin != 'bot'"),
        ({}, None, "would run"),
    ]:
        result = api.post("/triggers/big/test", event | change, 201)["result"]
        assert (result.get("missed"), result["why"][-len(why) :]) == (part, why)


@pytest.mark.parametrize(
    "parts",
    [
        ["a || b && c"],
        ["(a && b)"],
        ["a | b && c"],
        ["a[?x && y]", "!b", "c == '&&'", "not_null(d && e)", "{k: a && b}"],
    ],
)
def test_an_expr_is_split_only_where_every_part_must_hold(parts):
    assert exprs.conditions(" && ".join(parts)) == parts


@pytest.mark.parametrize("others", [0, 5])
def test_dry_runs_do_not_hide_the_last_real_run(api, h, others):
    for n in range(others):
        api.post("/triggers", DAILY | {"name": f"other-{n}"}, 201)
    real = api.post("/triggers/on-order/run", None, 201)["id"]
    h.drain()
    h.advance("1d", outage=True)
    store_day(h, 1, 130, "skipped", "dry_run", hours=(1, 2), trigger="on-order")
    for _ in range(2):
        for query in ("", "cards=true"):
            assert api.get(f"/triggers?{query}")["items"][-1]["last_run"]["id"] == real
