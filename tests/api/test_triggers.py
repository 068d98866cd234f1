import json

from runbell.config.models import Trigger
from runbell.core.deploy import authoring
from runbell.core.store import tokens

DAILY = {"name": "daily", "cron": "0 9 * * *", "timezone": "Europe/Paris", "job": "work"}


def test_a_trigger_is_made_changed_and_archived(api, h):
    made = api.post(
        "/triggers", DAILY | {"budget": {"run": {"cost_usd": 0.5}}, "retry": {"attempts": 2}}, 201
    )
    assert made.items() >= (DAILY | {"timeout": "5m", "managed_by": "api", "changed_by": "harness"}).items()
    assert (made["next_run_at"], made["budget"]) == ("2027-01-01T08:00:00Z", {"run": {"cost_usd": 0.5}})
    api.post("/triggers", DAILY, 409)
    changed = api("PATCH", "/triggers/daily", {"timezone": None, "retry": {"max": "1m"}})
    assert (changed["next_run_at"], changed["retry"]) == (
        "2027-01-01T09:00:00Z",
        {"attempts": 2, "max": "1m"},
    )
    assert "renamed" in api("PATCH", "/triggers/daily", {"name": "other"}, 422)
    h.deploy()
    h.advance("9h")
    assert api.get("/triggers/daily")["last_run"]["status"] == "succeeded"
    archived = api("DELETE", "/triggers/daily")
    assert (archived["status"], archived["next_run_at"]) == ("archived", None)
    api("PATCH", "/triggers/daily", {"prompt": "x"}, 409)
    api.post("/triggers/daily/run", None, 409)
    assert len(api.all("/runs?trigger=daily")) == 1
    assert [each["name"] for each in api.all("/triggers?limit=1")] == ["daily", "on-case", "on-order"]
    assert [each["name"] for each in api.all("/triggers?status=active&limit=1")] == ["on-case", "on-order"]
    assert api.post("/triggers", DAILY, 201)["status"] == "active"


def test_only_an_approver_may_shape_a_trigger_that_approves_by_itself(api, h):
    headers = {"authorization": f"Bearer {tokens.create(h.engine, 'default', 'operator', ['operate'])}"}

    def status(method, path, body):
        return h.request(method, f"/v1/triggers{path}", json.dumps(body), headers).status

    assert status("POST", "", DAILY | {"approval": "auto"}) == 403
    api.post("/triggers", DAILY | {"approval": "auto"}, 201)
    assert status("PATCH", "/daily", {"prompt": "Pay twice."}) == 403
    assert status("PATCH", "/daily", {"approval": "required"}) == 200
    assert status("PATCH", "/daily", {"approval": "auto"}) == 403


def test_what_is_read_back_can_be_sent_again(api):
    api.post("/triggers", DAILY, 201)
    for name in ("daily", "on-order"):
        fields = {key: api.get(f"/triggers/{name}")[key] for key in Trigger.known_keys()}
        assert api.post("/triggers", fields | {"name": f"{name}-2"}, 201).items() >= fields.items()


def test_a_bad_trigger_is_refused_with_its_cause(api):
    on_queue = {"cron": None, "timezone": None, "source": "cases"}
    for change, cause in [
        ({"handler": "os:system"}, "unknown key"),
        ({"job": "wrok"}, "work"),
        ({"job": {"handler": "os:system"}}, "job"),
        ({"cron": "* * * * *"}, "min_interval"),
        ({"name": "No Good"}, "name"),
        ({"name": None}, "name"),
        ({"max_depth": 10**400}, "max_depth"),
        ({"prompt": "é" * 50_000}, "100,000"),
        (on_queue, "already has the trigger 'on-case'"),
    ]:
        assert cause in api.post("/triggers", DAILY | change, 422)
    assert len(api.all("/triggers")) == 2


def test_two_requests_cannot_both_give_a_queue_its_consumer(api, monkeypatch):
    fields, save = {"source": "spare", "job": "work"}, authoring.triggers.save

    def overtaken(*args, **options):
        api.post("/triggers", fields | {"name": "second"}, 409)
        save(*args, **options)

    monkeypatch.setattr(authoring.triggers, "save", overtaken)
    api.post("/triggers", fields | {"name": "first"}, 201)
    monkeypatch.undo()
    assert api("PATCH", "/triggers/first", {"prompt": "x"})["prompt"] == "x"


def test_the_files_trigger_is_paused_run_and_tested_but_not_edited(api, h):
    for method in ("PATCH", "DELETE"):
        assert "runbell.yaml" in api(method, "/triggers/on-order", None, 409)
    assert api.post("/triggers/on-order/pause", {"reason": "audit"})["pause"]["reason"] == "audit"
    said = api.post("/triggers/on-order/test", None, 201)["result"]
    assert (said["would"], said["reason"]) == ("wait", "paused")
    run = api.post("/triggers/on-order/run", {"type": "x", "data": {"result": 7, "spend": 3}}, 201)
    assert api.post("/triggers/on-order/resume")["status"] == "active"
    h.drain()
    api.post("/triggers/on-order/test", None, 201)
    card = api.get("/triggers?cards=true")["items"][1]
    assert ([each["id"] for each in card["recent"]], card["last_run"]["result"]) == ([run["id"]], 7)
    assert (card["usage"]["daily"]["tokens"], card["pending_proposals"]) == (3, 0)


def test_a_manual_run_with_a_key_is_made_once_for_a_day(h):
    token = tokens.create(h.engine, "default", "ada", ["operate"])

    def run(key, data=1, verb="run"):
        headers = {"authorization": f"Bearer {token}", "idempotency-key": key}
        return h.post(f"/v1/triggers/on-order/{verb}", json.dumps({"data": {"result": data}}), headers)

    dry, first = run("a", verb="test").json()["id"], run("a").json()["id"]
    assert dry != first == run("a").json()["id"] != run("b").json()["id"]
    assert run("a", data=2).status == 409
    h.advance("25h", outage=True)
    assert run("a").json()["id"] != first


def test_a_preview_gives_five_times_and_stores_nothing(api):
    times = api.post("/triggers/preview", {"cron": "0 9 * * mon", "job": "work"})["times"]
    assert times == [f"2027-{day}T09:00:00Z" for day in ("01-04", "01-11", "01-18", "01-25", "02-01")]
    assert api.post("/triggers/preview", {"at": "2027-05-01T00:00", "job": "work"})["times"] == [
        "2027-05-01T00:00:00Z"
    ]
    assert api.post("/triggers/preview", {"source": "orders", "job": "work"})["times"] == []
    assert "cron" in api.post("/triggers/preview", {"cron": "0 9 31 2 *", "job": "work"}, 422)
    assert len(api.all("/triggers")) == 2
