import hashlib
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from runbell.core.alerting import alerts
from runbell.core.delivery import proposals
from runbell.core.store import tokens
from tests.core.delivery.support import act, approve, listed, propose, read, register, signed_by
from tests.support import config, counting, expire, send, states, told


def test_a_proposal_waits_for_approval_and_then_its_very_bytes_are_sent(bank):
    h = bank()
    payload = {"to": "Zoë ☃", "amount": 10**20 + 1}
    proposal = propose(h, payload)
    [run] = h.runs()
    expected = {
        "status": "proposed",
        "run_id": run["id"],
        "trigger": "t",
        "payload": payload,
        "endpoint": "bank",
        "endpoint_id": h.bank["id"],
        "expires_at": "2027-01-08T00:00:00Z",
    }
    assert proposal.items() >= expected.items()
    assert (proposal["policy"]["approval"], proposal["policy"]["endpoints"]) == ("required", ["bank"])
    assert h.api("GET", f"/v1/runs/{run['id']}").json()["proposals"] == [proposal]
    h.advance("10m")
    [alert] = h.alerts()
    assert (alert["kind"], alert["subject"], alert["owner"]) == ("approval", "t", "ops@example.com")
    assert "Zo" not in json.dumps(alert)
    assert [
        act(h, proposal, "approve", payload_hash="0" * 64).status,
        act(h, proposal, "approve").status,
    ] == [409, 422]
    h.drain()
    assert (h.deliveries(), proposals.pending(h.engine, "default", "t")) == ([], 1)

    assert approve(h, proposal, reason="checked").json()["status"] == "queued"
    h.drain()
    [sent] = h.deliveries()
    assert (sent.body.decode(), sent.json()) == (proposal["body"], payload)
    assert hashlib.sha256(sent.body).hexdigest() == proposal["payload_hash"]
    assert (sent.headers["webhook-id"], sent.headers["webhook-timestamp"]) == (
        proposal["id"],
        str(h.now // 1000),
    )
    assert signed_by(sent, h.bank["secret"])
    ended = {"status": "delivered", "approved_by": "harness", "reason": "checked", "attempts": 1}
    assert read(h, proposal).items() >= ended.items()
    assert told(h) == ["ALARM approval t", "OK approval t"]
    assert proposals.pending(h.engine, "default", "t") == 0
    assert {
        approve(h, proposal).status,
        *(act(h, proposal, each).status for each in ("reject", "retry", "dismiss")),
    } == {409}


def test_of_twenty_approvals_that_all_read_it_as_proposed_one_counts(bank, monkeypatch):
    h = bank()
    proposal = propose(h)
    stale = proposals.get(h.engine, "default", proposal["id"])
    monkeypatch.setattr(proposals, "get", lambda *_: stale)
    with ThreadPoolExecutor(20) as pool:
        statuses = sorted(pool.map(lambda _: approve(h, proposal).status, range(20)))
    assert statuses == [200, *[409] * 19]
    assert act(h, proposal, "reject").status == 409
    h.drain()
    assert len(h.deliveries()) == 1


def test_the_alert_resolves_with_the_last_decision(bank):
    h = bank()
    first, second = propose(h), propose(h)
    rejected = act(h, first, "reject", reason="wrong account").json()
    assert (
        rejected.items()
        >= {"status": "rejected", "rejected_by": "harness", "reason": "wrong account"}.items()
    )
    assert approve(h, first).status == 409
    h.advance("2m")
    assert told(h) == ["ALARM approval t"]
    act(h, second, "reject")
    h.drain()
    assert (told(h), h.deliveries()) == (["ALARM approval t", "OK approval t"], [])


def test_a_proposal_expires_at_its_time_whether_or_not_the_tick_has_run(bank):
    h = bank()
    proposal = propose(h)
    h.advance("6d23h59m59s", outage=True)
    assert (listed(h, "proposed"), listed(h, "expired")) == ([proposal], [])
    h.advance("1s", outage=True)
    [expired] = listed(h, "expired")
    assert (approve(h, proposal).status, listed(h, "proposed")) == (409, [])
    assert proposals.pending(h.engine, "default", "t") == 0
    h.drain()
    assert listed(h, "expired") == [expired]
    assert told(h, "approval") == ["ALARM approval t", "OK approval t"]
    h.advance("30d", outage=True)
    assert (listed(h), h.api("GET", f"/v1/proposals/{proposal['id']}").status) == ([], 404)


def test_deciding_needs_the_approve_scope_in_that_workspace(app):
    one = config(job="endpoints: [bank]")
    h = app(f"{one}---\nworkspace: other\n{one}", "def job(run):\n    run.propose('bank', 1)")
    register(h)
    proposal = propose(h)

    def approving(workspace, name, scopes):
        headers = {"authorization": f"Bearer {tokens.create(h.engine, workspace, name, scopes)}"}
        body = json.dumps({"payload_hash": proposal["payload_hash"]})
        return h.post(f"/v1/proposals/{proposal['id']}/approve", body, headers).status

    assert approving("default", "operator", ["read", "emit", "operate"]) == 403
    assert approving("other", "stranger", tokens.SCOPES) == 404
    assert (
        h.api("DELETE", f"/v1/endpoints/{read(h, proposal)['endpoint_id']}", workspace="other").status == 404
    )
    assert approving("default", "treasurer", ["approve"]) == 200
    assert read(h, proposal)["approved_by"] == "treasurer"


def test_only_the_attempt_that_succeeds_proposes_and_only_once(bank, failures, monkeypatch):
    code = """
        def job(run):
            run.propose("bank", {"attempt": run.attempt})
            assert run.attempt > 1
    """
    h = bank(code=code)
    send(h, 1)
    h.drain()
    assert listed(h) == []
    with monkeypatch.context() as patch:  # The effect is cut short, and so is carried out again.
        patch.setattr(alerts, "open_", lambda *_, **__: 1 / 0)
        h.advance("10s")
    failures.clear()
    h.advance("1m")
    assert [each["payload"] for each in listed(h)] == [{"attempt": 2}]
    assert told(h) == ["ALARM approval t"]


def test_a_bad_proposal_fails_the_run_with_its_cause(bank):
    cases = {
        "'shop', 1": "'shop': the job j does not list it",
        "'https://a.example/t0ken', 1": "to that: the job j does not list it",
        "'bank', {1}": "not JSON",
        "'bank', float('nan')": "NaN",
        "'bank', 'x' * 262_143": "262,145 bytes, and the limit is 256 KB",
    }
    h = bank(code="def job(run):\n    run.propose('bank', 'fine')\n    run.propose(*eval(run.event.data))")
    send(h, *cases)
    h.drain()
    for run, cause in zip(h.runs(), cases.values(), strict=True):
        assert (run["reason"], cause in run["error"]) == ("failed", True), run["error"]
    assert listed(h) == []


def test_an_endpoint_that_is_not_registered_yet_loses_nothing(bank):
    h = bank()
    h.api("DELETE", f"/v1/endpoints/{h.bank['id']}")
    send(h, "pay")
    h.drain()
    [run] = h.runs()
    assert "register that endpoint, then replay" in run["error"]
    assert (states(h), told(h)) == (["dead:failed"], ["ALARM dead_run t"])
    register(h)
    h.api("POST", f"/v1/runs/{run['id']}/replay")
    h.drain()
    assert [each["payload"] for each in listed(h, "proposed")] == ["pay"]


def test_a_large_proposal_outlives_its_run(bank):
    h = bank(top="retention: 1d")
    payload = random.Random(0).randbytes(131_071).hex()
    proposal = propose(h, payload)
    assert proposal["size"] == 256 * 1024
    h.advance("5d")
    expire(h)
    assert (h.runs(), approve(h, proposal).status) == ([], 200)
    h.drain()
    assert ([each.json() for each in h.deliveries()], h.runs()) == ([payload], [])


@pytest.mark.parametrize("status", ["", "&status=proposed"])
def test_pages_are_newest_first_and_read_no_history(bank, status):
    h = bank(code="def job(run):\n    for n in range(7):\n        run.propose('bank', n)")
    propose(h)
    seen, cursor = [], ""
    while cursor is not None:
        page = h.api("GET", f"/v1/proposals?limit=3&cursor={cursor}{status}").json()
        seen, cursor = [*seen, [each["payload"] for each in page["items"]]], page["next"]
    assert seen == [[6, 5, 4], [3, 2, 1], [0]]
    with counting(h) as calls:
        assert proposals.page(h.engine, "default", "dead", 50) == ([], None)
    assert calls == {"Query": 1}
    assert h.api("GET", "/v1/proposals?status=done").status == 422
