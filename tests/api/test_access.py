import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from runbell.api import app
from runbell.core.store import tokens

SCOPED = {"/v1/events": "emit", "/v1/triggers/preview": "read"}


def bearer(h, name, scopes, workspace="default", pool=None):
    return {"authorization": f"Bearer {tokens.create(h.engine, workspace, name, scopes, pool=pool)}"}


def test_every_route_needs_a_token_and_its_own_scope(h):
    without = {each: bearer(h, f"no-{each}", set(tokens.SCOPES) - {each}) for each in tokens.SCOPES}
    only = {each: bearer(h, each, [each]) for each in tokens.SCOPES}
    without["run"], only["run"] = bearer(h, "no-run", tokens.SCOPES), bearer(h, "run", ["run"], pool="box")
    for route in app.Api().routes:
        path = re.sub("<.+?>", "x", route.path)
        scope = "read" if route.method == "GET" else SCOPED.get(path, "operate")
        scope = "approve" if path.endswith(("/approve", "/reject", "/answer")) else scope
        scope = "run" if path.startswith("/v1/runners/") else scope
        assert h.request(route.method, path).status == 401, path
        assert scope == "run" or h.request(route.method, path, headers=only["run"]).status == 403, path
        refused = h.request(route.method, path, headers=without[scope])
        assert (refused.status, scope in refused.text) == (403, True), path
        assert h.request(route.method, f"{path}?nope=1", headers=only[scope]).status == 422, path


def test_a_token_names_itself_until_it_is_revoked(h):
    headers = bearer(h, "ada", ["read"])
    me = h.request("GET", "/v1/me", headers=headers).json()
    assert me == {
        "name": "ada",
        "scopes": ["read"],
        "workspace": "default",
        "status": "active",
        "pause": None,
    }
    tokens.revoke(h.engine, "default", "ada")
    refused = h.request("GET", "/v1/me", headers=headers)
    assert (refused.status, refused.headers["www-authenticate"]) == (401, "Bearer")
    for value in ("", "Bearer", "Basic abc", "Bearer \ud800", "Bearer " + "x" * 9000):
        assert h.request("GET", "/v1/me", headers={"authorization": value}).status == 401
    assert h.request("GET", "/health").json() == {"status": "ok"}


def test_a_token_is_confined_to_its_workspace(api, h):
    h.send("orders", "x", {"fail": True})
    h.send("orders", "x")
    h.drain()
    run, there = h.runs()[0]["id"], {"workspace": "other"}
    for path in (
        "/runs",
        "/failures",
        "/triggers",
        "/events",
        "/alerts",
        "/runs?trigger=on-order",
        "/runs?status=dead",
    ):
        assert api.get(path)["items"] and api.get(path, **there)["items"] == []
    for path in (f"/runs/{run}", f"/runs/{run}/chain", "/triggers/on-order", "/events?source=orders"):
        api.get(path, 404, **there)
    api.get(f"/runs/{run}/inputs", 404, **there)
    api.get("/queues/cases/cases", 404, **there)
    api.get("/sources/hook/rejections", 404, **there)
    for path in (f"/runs/{run}/replay", f"/runs/{run}/dismiss", "/triggers/on-order/run", "/jobs/work/pause"):
        api.post(path, None, 404, **there)
    api.post("/events", {"source": "orders", "type": "x"}, 404, **there)
    api.post("/triggers", {"name": "t", "source": "theirs", "job": "work"}, 422, **there)
    api.get(f"/runs?cursor={api.get('/runs?limit=1')['next']}", 422, **there)
    assert api.post("/runs/dismiss", {"status": "dead"}, **there)["matched"] == 0
    api.post("/pause", **there)
    assert api.get("/me")["pause"] is None


def test_bad_input_is_refused_with_its_cause(api, h):
    headers = bearer(h, "ada", tokens.SCOPES)
    event = '{"source": "orders", "type": "x", %s}'
    for body, status, cause in [
        ("{", 422, "not JSON"),
        ("[]", 422, "object"),
        (b"\xff\xfe\xfd", 422, "not JSON"),
        ("{}", 422, "source is missing"),
        (event % '"colour": 1', 422, "unknown field 'colour'"),
        (event % '"\\ud800": 1', 422, "field"),
        (event % '"data": NaN', 422, "NaN"),
        (event % '"data": 1e999', 422, "out of range"),
        (event % f'"data": {"[" * 5000}{"]" * 5000}', 422, "deeper than 100"),
        (event % f'"depth": {"9" * 400}', 422, "depth"),
        (event % '"depth": "1"', 422, "depth"),
        (event % '"id": "\\ud800"', 422, "id"),
        (event % f'"id": "{"x" * 3000}"', 422, "512"),
        (event % f'"data": "{"x" * (4 << 20)}"', 413, "4 MB"),
    ]:
        response = h.post("/v1/events", body, headers)
        assert response.status == status, response.text
        assert cause in response.json()["error"]["message"]
    for query in ("limit=0", "limit=101", "limit=x", "status=ded", "since=soon", "cursor=abc", "cursor=%ff"):
        assert api.get(f"/runs?{query}", 422).startswith(query.partition("=")[0])
    assert "twice" in api.get("/runs?job=a&job=b", 422)
    for query in ("since=0001-01-01T00:00:00%2B23:00", "until=9999-12-31", "trigger=%23%00", "event_id=%ff"):
        assert api.get(f"/runs?{query}")["items"] == []
    for path in ("/nope", f"/runs/{'x' * 5000}", f"/triggers/{'é' * 5000}", "/triggers/%00%ff%0a"):
        assert len(api.get(path, 404)) < 200
    refused = h.api("PUT", "/v1/triggers/on-order")
    assert (refused.status, refused.headers["allow"]) == (405, "DELETE, GET, PATCH")
    assert (
        h.post("/v1/events", (event % '"id": 7').encode("utf-16"), headers).json()["events"][0]["id"] == "7"
    )


def test_engine_trouble_is_a_503_that_reveals_nothing(h, failures, monkeypatch):
    h.api("GET", "/v1/me")
    monkeypatch.setattr(h.engine.table, "name", "no-such-table")
    response = h.api("GET", "/v1/runs")
    assert (response.status, response.headers["retry-after"]) == (503, "5")
    assert "ResourceNotFound" in failures.pop() and "ResourceNotFound" not in response.text


def test_requests_in_flight_together_keep_their_own_token(h, monkeypatch):
    callers = {f"t{n}": bearer(h, f"t{n}", ["read"]) for n in range(6)}
    together, matching = threading.Barrier(len(callers), timeout=20), app.APIGatewayHttpResolver._resolve

    def meet(resolver):  # Every request has been handed to Powertools before any is routed.
        together.wait()
        return matching(resolver)

    monkeypatch.setattr(app.APIGatewayHttpResolver, "_resolve", meet)
    with ThreadPoolExecutor(len(callers)) as pool:
        names = pool.map(
            lambda each: h.request("GET", "/v1/me", headers=each).json()["name"], callers.values()
        )
    assert list(names) == list(callers)


def test_a_resolver_made_during_a_request_holds_nothing_of_it():
    busy = app.Api()
    busy.append_context(caller="ada")
    assert app.Api().context == {}


def test_the_token_is_checked_before_the_path_the_method_and_the_input(h):
    for method, path in [("GET", "/v1/nope"), ("PUT", "/v1/me"), ("GET", "/v1/runs?limit=0&a=1&a=2")]:
        assert h.request(method, path).status == 401
    assert h.post("/v1/events", "{").status == 401
    assert h.post("/v1/events", "{", bearer(h, "ada", ["read"])).status == 403


def test_a_body_is_json_whatever_its_label(h):
    headers, body = bearer(h, "ada", ["operate"]), '{"reason": "a=b&é"}'
    for label in ("application/x-www-form-urlencoded", "text/plain", "multipart/form-data"):
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            paused = h.post("/v1/pause", body.encode(encoding), headers | {"content-type": label})
            assert paused.json()["pause"]["reason"] == "a=b&é"
            assert h.post("/v1/resume", " ", headers | {"content-type": label}).json()["pause"] is None
    assert "unknown field 'reason'" in h.post("/v1/resume", body, headers).text


def test_a_query_value_may_hold_commas(api, h):
    h.send("orders", "x", id="a,b c,")
    assert [run["event_id"] for run in api.all("/runs?event_id=a,b+c,")] == ["a,b c,"]


def test_odd_data_is_returned_as_it_was_sent(api, h):
    odd = {"\ud800": ["\udfff", 10**400, 1.0, None]}
    h.send("orders", "x", {"result": odd})
    h.drain()
    [event] = api.all("/events")
    run = api.get(f"/runs/{event['runs'][0]['id']}")
    assert event["data"]["result"] == run["event"]["data"]["result"] == run["result"] == odd
    h.send("orders", "x", {"say": "a\ud800b"})
    h.drain()
    [dead] = api.all("/runs?status=dead")
    [attempt] = api.get(f"/runs/{dead['id']}")["history"]
    assert (attempt["error"], attempt["log"], dead["error"]) == ("a\ud800b", "a\ud800b\n", "a\\ud800b")
    assert [alert["kind"] for alert in api.all("/alerts")] == ["dead_run"]


def test_openapi_describes_every_route(api):
    document = api.get("/openapi.json")
    described = {(method.upper(), path) for path, methods in document["paths"].items() for method in methods}
    assert described == {
        (each.method, each.path.replace("<", "{").replace(">", "}")) for each in app.Api().routes
    }
    named = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document)))
    assert named and named <= set(document["components"]["schemas"])
    assert {"limit", "event_id"} <= {
        each["name"] for each in document["paths"]["/v1/runs"]["get"]["parameters"]
    }
    creating = document["paths"]["/v1/triggers"]["post"]
    assert "201" in creating["responses"]
    assert "cron" in creating["requestBody"]["content"]["application/json"]["schema"]["properties"]


def test_a_cold_start_loads_no_compiler_or_job_code():
    code = "import sys; from runbell.handlers import admin; admin.app.Api(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "runbell.api.routes.runs" in loaded.split()
    assert not {"ruamel.yaml", "runbell.config.models", "runbell.jobs.execution"} & set(loaded.split())


def test_the_console_needs_no_token(h):
    page = h.request("GET", "/console")
    assert (page.status, page.headers["content-type"].partition(";")[0]) == (200, "text/html")
