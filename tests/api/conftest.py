import pytest

from runbell.api import app as api_app
from runbell.api.replies import Failure

ROUTES = api_app.Api().routes
YAML = """
owner: ops@example.com
sources:
  orders: {}
  cases: {queue: {}}
  spare: {queue: {}}
  hook: {provider: token, secret: hook, heartbeat: {expect_every: 1h, active: {days: mon-fri}}}
jobs:
  work: {handler: "jobs:work"}
triggers:
  on-order: {source: orders, job: work, retry: {attempts: 1}}
  on-case: {source: cases, job: work}
---
workspace: other
sources: {theirs: {}}
jobs: {their-job: {handler: "jobs:work"}}
"""
CODE = """
from runbell import Fail

def lose(): raise OSError("no answer")

def work(run):
    data = run.event.data if isinstance(run.event.data, dict) else {}
    if data.get("fail") and not run.memory.get("mended"):
        raise Fail("broken")
    if "say" in data:
        print(data["say"])
        raise Fail(data["say"])
    if "mend" in data:
        run.memory["mended"] = True
    if "once" in data:
        return run.once(data["once"], lose)
    if "spend" in data:
        run.spend(tokens=data["spend"])
    for each in data.get("emit", ()):
        run.emit(*each)
    return data.get("result")
"""


class Client:
    """Expects a status of each call, and holds each reply to the model that OpenAPI gives it."""

    def __init__(self, harness):
        self.h = harness

    def __call__(self, method, path, body=None, status=200, **options):
        response = self.h.api(method, f"/v1{path}", body, **options)
        assert response.status == status, response.text
        reply = response.json()
        model = Failure if status >= 400 else self._model(method, f"/v1{path}".partition("?")[0])
        if path != "/openapi.json":
            shown = model.model_validate(reply, strict=True, extra=None if "/triggers" in path else "forbid")
            assert shown.model_dump() == reply
        return reply["error"]["message"] if status >= 400 else reply

    def _model(self, method, path):
        route = next(each for each in ROUTES if each.method == method and each.rule.match(path))
        return route.func.__annotations__["return"]

    def get(self, path, status=200, **options):
        return self("GET", path, None, status, **options)

    def post(self, path, body=None, status=200, **options):
        return self("POST", path, body, status, **options)

    def pages(self, path):
        page = self.get(path)
        yield page["items"]
        while page["next"]:
            page = self.get(f"{path}{'&' if '?' in path else '?'}cursor={page['next']}")
            yield page["items"]

    def all(self, path):
        return [each for page in self.pages(path) for each in page]


@pytest.fixture
def start(app):
    return lambda yaml=YAML: Client(app(yaml, CODE, secrets={"hook": "hook-secret-value"}))


@pytest.fixture
def api(start):
    return start()


@pytest.fixture
def h(api):
    return api.h
