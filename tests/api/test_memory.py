from urllib.parse import quote, urlencode

import pytest

from runbell.api.routes import memory as routes
from tests.api.conftest import Client
from tests.support import config, full, jobs, redeploy, send

MEMORY = "/jobs/j/memory"
SECRET = "a-dummy-value"
CODE = """
meanwhile = []

def job(run):
    count = run.memory.get("count", 0)
    while meanwhile:
        meanwhile.pop()()
    run.memory["count"] = count + 1
    if run.event.data == "remember":
        run.memory["login"] = {"token": run.secret("crm"), "n": 1}
        run.memory[f"of {run.secret('crm')}"] = 1
    return dict(run.memory.get("login", {})).get("token") == run.secret("crm")
"""
AS_TEXT = """
import json

def job(run):
    run.memory[run.event.data] = run.event.data == "a" and json.dumps([run.secret("crm")])
"""


@pytest.fixture
def api(app):
    return Client(app(config(job="connections: [crm]"), CODE, secrets={"crm": SECRET}))


def put(api, key, value, status=200):
    return api("PUT", f"{MEMORY}/-", {"key": key, "value": value}, status)


@pytest.mark.on_both_hosts
@pytest.mark.parametrize(
    ("key", "outcomes", "left"),
    [
        ("count", ["overtaken", "succeeded"], {"count": 11}),
        ("other", ["succeeded"], {"count": 1, "other": 10}),
    ],
)
def test_a_change_is_not_lost_to_an_attempt_under_way(api, h, key, outcomes, left):
    send(h, 0), h.drain()
    assert api("DELETE", f"{MEMORY}/count") == {"key": "count", "value": 1, "hidden": False}
    jobs().meanwhile.append(lambda: put(api, key, 10))
    send(h, 0), h.advance("5s")
    assert [each["outcome"] for each in full(h)["history"]] == outcomes
    assert api.get(MEMORY) == {"memory": left, "hidden": []}


def test_a_connection_s_value_is_hidden_even_once_rotated_and_is_never_written_over(api, h):
    send(h, "remember"), h.drain()
    shown = api.get(MEMORY)
    assert shown["memory"]["login"] == {"token": "[redacted]", "n": 1}
    assert "real one" in put(api, "login", shown["memory"]["login"] | {"n": 2}, 409)
    send(h, 0), h.drain()
    assert h.runs()[-1]["result"] is True
    h.set_secret("crm", "another-dummy-value")
    assert put(api, "typed", "another-dummy-value") == {"key": "typed", "value": "[redacted]", "hidden": True}
    shown = api.get(MEMORY)
    assert "dummy" not in str(shown) and len(shown["hidden"]) == 3
    api("DELETE", f"{MEMORY}/-?{urlencode({'key': shown['hidden'][1]})}")
    assert list(api.get(MEMORY)["memory"]) == ["count", "login", "typed"]


@pytest.mark.parametrize("secret", ['a "dummy" value', "a-dummy\nvalue", "a-dummy-valué"])
def test_a_value_within_json_text_stays_hidden_through_later_writes_and_a_rotation(app, secret):
    h = app(config(job="connections: [crm]"), AS_TEXT, secrets={"crm": secret})
    send(h, "a"), h.drain()
    h.set_secret("crm", "another-value")
    send(h, "b"), h.drain()
    assert Client(h).get(MEMORY) == {"memory": {"a": '["[redacted]"]', "b": False}, "hidden": ["a"]}


def test_any_key_can_be_set_and_deleted_and_outlasts_a_rename(api, h, monkeypatch):
    odd = ["", "-", "..", "50%", "%2F", "a/b", "a?b#c", "x/", "é"]
    for key in odd:
        put(api, key, None)
    assert api("PUT", f"{MEMORY}/{quote('a/b', safe='')}".replace("%2F", "%2f"), {"value": 1})["key"] == "a/b"
    redeploy(h, "  j: {", "  k: {renamed_from: j, ", "job: j", "job: k")
    assert "now called 'k'" in api.get(MEMORY, 404)
    monkeypatch.setattr(routes, "_ROOM", 80)
    first = api.get("/jobs/k/memory")
    rest = api.get(f"/jobs/k/memory?cursor={first['next']}")
    assert first["memory"] | rest["memory"] == dict.fromkeys(odd) | {"a/b": 1}
    for key in odd:
        api("DELETE", f"/jobs/k/memory/-?{urlencode({'key': key})}")
    assert "has no key" in api("DELETE", "/jobs/k/memory/x", None, 404)


def test_the_limits_are_a_job_s(api, monkeypatch):
    assert "limit is 256 KB" in put(api, "big", "x" * 300_000, 422)
    assert "value is missing" in api("PUT", f"{MEMORY}/a", {}, 422)
    monkeypatch.setattr(routes.in_a_job, "MAX_TOTAL", 100)
    put(api, "a", "x" * 60)
    assert "limit is 4 MB" in put(api, "b", "x" * 60, 422)
    assert list(api.get(MEMORY)["memory"]) == ["a"]
