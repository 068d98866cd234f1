import pytest

from runbell.core.store import tokens
from tests.api.conftest import YAML, Client
from tests.support import states

CODE = """
from runbell import Retry

def work(run):
    data = run.event.data
    if data == "steps":
        for n in range(5):
            run.step(f"s{n}", lambda: n)
            run.sleep(f"z{n}", n % 2)
    elif data == "postpone" and not run.now.minute:
        run.postpone("1h")
    elif data == "retry" and run.attempt == 1:
        raise Retry("not yet", after="1h")
    elif data == "sleep":
        run.sleep("z", "1h")
    elif data == "wait":
        run.wait("w", "orders", entity="x", timeout="1h")
    elif data == "all":
        run.step("outer", run.map, "m", "spare", [1])
        run.ask("q", "Go on?")
    elif isinstance(data, dict):
        return run.ask("q", "Go on?", **data)
"""


@pytest.fixture
def api(app):
    yaml = YAML.replace('"jobs:work"}\n', '"jobs:work", waits_on: [orders]}\n', 1)
    return Client(app(yaml.replace("theirs: {}", "orders: {}").replace("attempts: 1", "attempts: 2"), CODE))


def run_each(h, *datas):
    for data in datas:
        h.send("orders", "e", data)
    h.drain()
    return [run["id"] for run in h.runs("on-order")]


def test_steps_are_listed_oldest_first_in_pages(api, h):
    run, other, none = run_each(h, "steps", "all", None)
    h.advance("2s")
    pages = list(api.pages(f"/runs/{run}/steps?limit=3"))
    assert [[each["name"] for each in page] for page in pages] == [
        ["s0", "z0", "s1"],
        ["z1", "s2", "z2"],
        ["s3", "z3", "s4"],
        ["z4"],
    ]
    assert [pages[1][0][key] for key in ("kind", "status", "started_at", "ended_at", "result")] == [
        *("sleep", "done", "2027-01-01T00:00:00Z", "2027-01-01T00:00:01Z", None)
    ]
    mapped, _, asked = api.all(f"/runs/{other}/steps")
    assert (mapped["name"], mapped["cases"]["ended"], mapped["cases"]["succeeded"]) == ("outer/m", 1, 0)
    assert (asked["status"], asked["question"]) == ("waiting", h.questions()[0]["id"])
    assert api.all(f"/runs/{none}/steps") == []

    newest = api.all(f"/runs/{run}/steps?limit=4&order=newest")
    assert newest == [each for page in pages for each in page][::-1]
    assert (api.get(f"/runs/{other}")["waits_for"], api.get(f"/runs/{run}")["waits_for"]) == (asked, None)
    assert (mapped["cases"]["queue"], len({each["number"] for each in newest})) == ("spare", 10)
    for query in ("limit=0", "limit=101", "cursor=nonsense", "status=done", "order=up"):
        api.get(f"/runs/{run}/steps?{query}", 422)
    api.get("/runs/nope/steps", 404)


def test_wake_ends_a_sleep_a_postponement_or_a_retrys_wait_and_nothing_else(api, h):
    *wakeable, waits, asks = run_each(h, "sleep", "postpone", "retry", "wait", {})
    h.advance("1m")
    assert [api.post(f"/runs/{run}/wake")["status"] for run in wakeable] == ["queued"] * 3
    assert "queued" in api.post(f"/runs/{wakeable[0]}/wake", status=409)
    h.drain()
    for run in (waits, asks, wakeable[0]):
        assert "only a sleep" in api.post(f"/runs/{run}/wake", status=409)
    api.post("/runs/nope/wake", status=404)
    assert states(h) == [*["succeeded"] * 3, "waiting:event", "waiting:answer"]
    with pytest.raises(ValueError, match="only a sleep"):
        h.wake(waits)


def test_questions_are_listed_newest_first_by_status_and_in_pages(api, h):
    runs = run_each(h, {}, {}, {"timeout": "1s"}, {}, {}, {})
    by_run = {each["run"]: each["id"] for each in api.all("/questions")}
    api.post(f"/questions/{by_run[runs[0]]}/answer", {"value": {"a": 1}})
    api.post(f"/runs/{runs[1]}/cancel")
    h.advance("1s")

    def listed(status):
        return [runs.index(each["run"]) for each in api.all(f"/questions?limit=2&status={status}")]

    assert [*map(listed, ("answered", "cancelled", "expired", "open"))] == [[0], [1], [2], [5, 4, 3]]
    assert [each["run"] for each in api.all("/questions?limit=4")] == runs[::-1]
    answered = api.get(f"/questions/{by_run[runs[0]]}")
    assert [answered[key] for key in ("value", "answered_by", "trigger")] == [{"a": 1}, "harness", "on-order"]
    assert "open" in api.get("/questions?status=pending", 422)
    for id in ("nope", "0" * 20, "x" * 3000):
        api.get(f"/questions/{id}", 404)
        api.post(f"/questions/{id}/answer", {"value": 1}, 404)


def test_an_answer_is_one_of_the_choices_and_the_first_wins(api, h):
    run_each(h, {"choices": ["1", "no"]}, {})
    choice, free = (f"/questions/{each['id']}/answer" for each in h.questions())
    for value in ("maybe", "NO", 1, True, None, ["no"], {"no": 1}):
        assert '"1", "no"' in api.post(choice, {"value": value}, 422)
    assert "value is missing" in api.post(free, {}, 422)
    assert "unknown field" in api.post(free, {"value": 1, "by": "someone"}, 422)
    assert "256 KB" in api.post(free, {"value": "x" * 300_000}, 422)
    assert api.post(choice, {"value": "no"})["status"] == "answered"
    for value in ("no", "1", "maybe"):
        assert "answered by harness" in api.post(choice, {"value": value}, 409)
    h.drain()
    assert h.runs()[0]["result"] == {"value": "no", "by": "harness", "at": "2027-01-01T00:00:00+00:00"}


@pytest.mark.parametrize("value", ['"\\ud800"', "[" * 98 + "]" * 98, "9" * 60], ids=["half", "deep", "long"])
@pytest.mark.faults
def test_an_odd_answer_is_refused_or_reaches_the_run(api, h, value):
    run_each(h, {})
    headers = {"authorization": f"Bearer {tokens.create(h.engine, 'default', 'phone', ['approve'])}"}
    reply = h.post(f"/v1/questions/{h.questions()[0]['id']}/answer", f'{{"value": {value}}}', headers)
    h.drain()
    assert (reply.status, states(h)) in [(422, ["waiting:answer"]), (200, ["succeeded"])]
    assert len(h.questions(None)) == len(h.steps(h.runs()[0]["id"])) == 1


def test_each_route_needs_its_scope_and_sees_only_its_workspace(api, h):
    sleeps, asks, _ = run_each(h, "sleep", {}, "wait")
    question = h.questions()[0]["id"]
    routes = [
        ("GET", f"/v1/runs/{asks}/steps", "", "read"),
        ("GET", f"/v1/questions/{question}", "", "read"),
        ("POST", f"/v1/runs/{sleeps}/wake", "", "operate"),
        ("POST", f"/v1/questions/{question}/answer", '{"value": 1}', "approve"),
    ]

    def status(method, path, body, scopes, name, workspace="default"):
        token = tokens.create(h.engine, workspace, name, scopes)
        return h.request(method, path, body, {"authorization": f"Bearer {token}"}).status

    assert (
        api.all(
            "/questions",
        )
        and api.get("/questions", workspace="other")["items"] == []
    )
    for n, (*request, scope) in enumerate(routes):
        assert status(*request, set(tokens.SCOPES) - {scope}, f"without-{n}") == 403
        assert status(*request, tokens.SCOPES, f"theirs-{n}", "other") == 404
        assert status(*request, [scope], f"only-{n}") == 200
    api.post("/events", {"source": "orders", "type": "e", "entity": "x"}, workspace="other")
    h.drain()
    assert (states(h), h.runs()[1]["result"]["by"]) == (["succeeded", "succeeded", "waiting:event"], "only-3")
