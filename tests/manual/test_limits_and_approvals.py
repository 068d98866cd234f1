"""The first apps of docs/limits.md and docs/approvals.md do what those pages say."""

from datetime import UTC, datetime

from tests.core.delivery.support import JOB, approve, propose, register
from tests.manual.pages import example
from tests.support import config, states


def test_a_ticket_is_answered_once_it_is_quiet_and_its_spending_is_recorded(app):
    yaml, code = example("limits", "Limits on runs", "yaml"), example("limits", "Budgets", "python")
    h = app(yaml, code, secrets={"zendesk": "dummy-secret", "crm": "dummy-crm-key"})
    for id in ("first", "second"):
        h.send("tickets", "updated", {"detail": {"id": 1, "requester_id": 2}}, id=id)
    h.advance("29s")
    assert sorted(states(h)) == ["skipped:debounce", "waiting:debounce"]
    h.advance("2s")
    [usage] = [run["usage"] for run in h.runs() if run["status"] == "succeeded"]
    assert (usage["tokens"], usage["external_calls"]) == (1830, 1)


def test_the_test_of_an_approval_passes(tmp_path, monkeypatch):
    (tmp_path / "runbell.yaml").write_text(example("approvals", "Approvals and deliveries", "yaml"))
    (tmp_path / "jobs.py").write_text(example("approvals", "Approvals and deliveries", "python"))
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example("approvals", "Testing", "python"), names)
    assert names["delivery"].url == "https://hooks.bank.example/pay"


def test_a_receiver_verifies_a_delivery(app):
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"  # The library reads the wall clock.
    h = app(config(job="endpoints: [bank]"), JOB, now=now)
    secret = register(h)["secret"]
    approve(h, propose(h, {"amount": 5}))
    h.drain()
    [delivery] = h.deliveries()
    names = {"secret": secret, "raw_body": delivery.body, "headers": delivery.headers}
    exec(example("approvals", "Deliveries", "python"), names)
    assert names["payload"] == {"amount": 5}
