import ssl
from http.client import BadStatusLine

import pytest

from runbell.core.delivery import deliveries, endpoints, holds, paused
from runbell.parsing.times import parse_time
from tests.core.delivery.support import JOB, act, answering, approve, listed, propose, read, register
from tests.support import counting, hints, states, told

MANY = "def job(run):\n    for n in range(run.event.data):\n        run.propose('bank', n)"


class Killed(BaseException):
    pass


def test_each_answer_is_delivered_retried_or_dead(bank):
    passing = [408, 429, 500, 503, TimeoutError(), ConnectionResetError(), ssl.SSLError(), BadStatusLine("x")]
    final = [301, (307, {"Location": "https://b.example/"}), 400, 401, 404, 410]
    answers = [200, 204, *passing, *final]
    h = bank("approval: auto", MANY)
    h.receiver = lambda sent: answering(answers[sent.json()])(sent)
    propose(h, len(answers))
    statuses = [each["status"] for each in reversed(listed(h))]
    assert statuses == ["delivered"] * 2 + ["retrying"] * len(passing) + ["dead"] * len(final)
    assert len(h.deliveries()) == len(answers)
    assert told(h) == ["ALARM dead_delivery bank"]


def test_tries_follow_the_triggers_retry_and_a_dead_one_can_be_retried_by_hand(bank):
    h = bank("approval: auto, retry: {attempts: 3, initial: 1m}")
    h.receiver = answering(503, 503, 503, 503, 200)
    proposal = propose(h)
    assert act(h, proposal, "retry").status == 409
    h.advance("30m")
    first, second, third = (int(each.headers["webhook-timestamp"]) for each in h.deliveries())
    assert (30 <= second - first <= 61, 60 <= third - second <= 121) == (True, True)
    assert read(h, proposal).items() >= {"status": "dead", "attempts": 3, "last_status": 503}.items()
    [alert] = h.alerts()
    assert (alert["kind"], alert["subject"], alert["owner"]) == ("dead_delivery", "bank", "ops@example.com")

    assert [act(h, proposal, "retry").status for _ in range(2)] == [200, 409]
    h.advance("2m")
    ended = {"status": "delivered", "attempts": 5, "error": None, "retried_by": "harness"}
    assert read(h, proposal).items() >= ended.items()
    assert {each.headers["webhook-id"] for each in h.deliveries()} == {proposal["id"]}
    assert h.runs()[0]["usage"]["external_calls"] == 5
    assert told(h) == ["ALARM dead_delivery bank", "OK dead_delivery bank"]


def test_a_dead_delivery_is_kept_until_it_is_dismissed(bank):
    h = bank("approval: auto", top="retention: 1d")
    h.receiver = answering(410)
    proposal = propose(h)
    h.advance("3d", outage=True)
    assert act(h, proposal, "dismiss").json().items() >= {"status": "dead", "dismissed_by": "harness"}.items()
    h.drain()
    assert told(h, "dead_delivery") == ["ALARM dead_delivery bank", "OK dead_delivery bank"]
    h.advance("1d", outage=True)
    assert listed(h) == []


def test_retry_after_is_honoured_within_a_bound(bank):
    waits = {"120": 120, "Fri, 01 Jan 2027 00:05:00 GMT": 300, "86400": 3600, "9" * 30: 3600}
    waits |= dict.fromkeys(
        ("0", "-5", "soon", "Fri, 01 Jan 1999 00:00:00 GMT", "Fri, 99 Jan 2027 00:00:00 GMT"), 1
    )
    h = bank("approval: auto, retry: {initial: 1s}", MANY)
    h.receiver = lambda sent: (429, {"Retry-After": list(waits)[sent.json()]})
    propose(h, len(waits))
    assert [-((h.now - parse_time(each["wake_at"])) // 1000) for each in reversed(listed(h))] == [
        *waits.values()
    ]


def test_the_runs_cap_covers_the_job_and_all_its_deliveries(bank, tmp_path):
    code = MANY + "\n    run.spend(external_calls=1)"
    h = bank("approval: auto, budget: {run: {external_calls: 4}}", code)
    h.receiver = answering(503, 503, 503, 200)
    proposal = propose(h, 2)
    h.advance("5m")
    assert (len(h.deliveries()), h.runs()[0]["usage"]["external_calls"]) == (3, 4)
    assert [each["error"] for each in listed(h, "dead")] == [
        "the run's budget of 4 external calls is used up"
    ] * 2
    refused = act(h, proposal, "retry")
    assert (refused.status, "raise budget.run.external_calls" in refused.text) == (409, True)
    file = tmp_path / "runbell.yaml"
    file.write_text(file.read_text().replace("external_calls: 4", "external_calls: 5"))
    h.deploy()
    act(h, proposal, "retry")
    h.drain()
    assert (read(h, proposal)["status"], states(h)) == ("delivered", ["succeeded"])


def test_a_paused_workspace_sends_nothing_at_a_fixed_cost_and_goes_on_at_resume(bank, monkeypatch):
    monkeypatch.setattr(holds, "BATCH", 3)
    h = bank(code=MANY)
    propose(h, 7)
    h.api("POST", "/v1/pause")

    def minute_after_approving(some):
        for each in some:
            approve(h, each)
        h.drain()
        h.advance("1m", outage=True)
        with counting(h) as calls:
            h.invoke("tick")
        return calls

    one, *others = listed(h)
    assert minute_after_approving([one]) == minute_after_approving(others)
    h.advance("2d")
    assert (h.deliveries(), len(listed(h, "queued"))) == ([], 7)
    h.api("POST", "/v1/resume")
    h.drain()
    assert sorted(each.json() for each in h.deliveries()) == [*range(7)]


def test_a_pause_holds_a_retry_and_uses_up_no_try(bank, monkeypatch):
    h = bank("approval: auto, retry: {attempts: 2}")
    h.receiver = answering(503, 200)
    proposal = propose(h)
    h.api("POST", "/v1/pause")
    h.advance("1h")
    assert len(h.deliveries()) == 1
    with monkeypatch.context() as patch:  # The process dies before it can wake the hold.
        patch.setattr(paused, "wake", lambda *_: None)
        h.api("POST", "/v1/resume")
    h.advance("1m")
    assert read(h, proposal)["status"] == "delivered"


def test_a_hint_that_names_no_endpoint_is_still_served(bank):
    h = bank()
    approve(h, proposal := propose(h))
    hints(h, "deliveries")
    h.engine.queue("deliveries").send({"workspace": "default", "proposal": proposal["id"]})
    h.deliver("deliveries")
    assert read(h, proposal)["status"] == "delivered"


def test_hints_may_be_lost_or_doubled(bank):
    h = bank()
    proposal = propose(h)
    h.engine.queue("deliveries").send({"workspace": "default", "proposal": proposal["id"]})
    h.drain()
    assert h.deliveries() == []
    approve(h, proposal)
    [hint] = hints(h, "deliveries")

    def receiver(sent):
        deliveries.deliver(h.engine, hint)  # While the try is under way.
        return 503 if len(h.deliveries()) == 1 else 200

    h.receiver = receiver
    h.advance("1m")
    deliveries.deliver(h.engine, hint)  # During the wait.
    assert len(h.deliveries()) == 1
    h.advance("1m")
    deliveries.deliver(h.engine, hint)  # After the end.
    assert (len(h.deliveries()), read(h, proposal)["status"]) == (2, "delivered")


def test_a_try_that_dies_is_counted_and_made_again(bank):
    h = bank("retry: {attempts: 2}")
    proposal = propose(h)
    approve(h, proposal)
    h.receiver = answering(Killed())
    for _ in range(2):
        with pytest.raises(Killed):
            h.advance("5m")
    h.advance("10m")
    assert (len(h.deliveries()), h.runs()[0]["usage"]["external_calls"]) == (2, 2)
    assert "may have arrived" in listed(h, "dead")[0]["error"]
    assert told(h, "dead_delivery") == ["ALARM dead_delivery bank"]


def test_a_try_that_outlasts_its_lease_decides_nothing(bank):
    h = bank("approval: auto")

    def slow(sent):
        h.receiver = answering(200)
        h.advance("2m")
        return 400

    h.receiver = slow
    assert propose(h).items() >= {"status": "delivered", "attempts": 2}.items()
    assert told(h) == []


def test_trouble_in_kms_uses_up_no_try(bank, failures, monkeypatch):
    h = bank("approval: auto, retry: {attempts: 1}")
    with monkeypatch.context() as patch:
        patch.setattr(endpoints, "reveal", lambda *_: 1 / 0)
        proposal = propose(h)
    failures.clear()
    h.advance("1m")
    assert read(h, proposal).items() >= {"status": "delivered", "attempts": 1}.items()


def test_the_chain_crosses_a_delivery_to_our_own_hook(app, no_sockets):
    secret = "whsec_b3VyLW93bi1ob29rLXNlY3JldA=="
    yaml = """
        sources: {s: {provider: standard, secret: hook}}
        jobs: {j: {handler: "jobs:job", endpoints: [bank]}}
        triggers: {t: {source: s, job: j, approval: auto, max_depth: 1}}
    """
    h = app(yaml, JOB, secrets={"hook": secret})
    register(h, url="https://runbell.test/hooks/default/s", secret=secret)
    h.receiver = lambda sent: h.post(sent.path, sent.body, sent.headers).status
    odd = "ordre n°7, 100%20 ☃"
    h.api("POST", "/v1/events", {"source": "s", "type": "e", "data": {}, "id": odd, "correlation_id": odd})
    h.drain()
    assert states(h) == ["succeeded", "succeeded", "skipped:depth"]
    event = h.api("GET", f"/v1/runs/{h.runs()[1]['id']}").json()["event"]
    assert (event["correlation_id"], event["causation_id"], event["depth"]) == (odd, odd, 1)
    assert all(value.isascii() for each in h.deliveries() for value in each.headers.values())
