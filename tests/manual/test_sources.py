"""The examples of docs/sources.md and docs/providers.md, as they are printed there."""

import hashlib
import hmac
import json
from unittest.mock import Mock

import urllib3

from tests.manual.pages import example

LISTENER = "jobs:\n  j: {handler: 'jobs:job'}\ntriggers:\n  t: {source: %s, job: j}\n"
JOB = "\ndef job(run):\n    return [run.event.id, run.event.type]\n"


def test_the_poll_runs_for_a_changed_ticket_and_not_for_those_that_it_first_saw(app, monkeypatch):
    tickets = [{"id": 1, "updated_at": "monday"}, {"id": 2, "updated_at": "monday"}]
    monkeypatch.setattr(urllib3, "request", Mock(return_value=Mock(json=lambda: {"tickets": tickets})))
    yaml, code = example("sources", "Polls", "yaml"), example("sources", "Polls", "python")
    h = app(yaml + LISTENER % "tickets", code + JOB, secrets={"helpdesk": "dummy-secret"})
    h.advance("1m")
    tickets[1]["updated_at"] = "tuesday"
    h.advance("10m")
    assert [run["result"] for run in h.runs()] == [["2", "ticket.changed"]]


def test_an_hmac_source_finds_the_id_and_type_where_it_is_told(app):
    yaml = example("providers", "Overriding fields", "yaml")
    h = app(yaml + LISTENER % "billing", JOB, secrets={"billing": "dummy-secret"})
    body = json.dumps({"invoice": {"id": "INV-1"}})
    signature = hmac.new(b"dummy-secret", body.encode(), hashlib.sha256).hexdigest()
    h.post(
        "/hooks/default/billing",
        body,
        {"X-Billing-Signature": f"sha256={signature}", "X-Billing-Event": "paid"},
    )
    h.drain()
    assert [run["result"] for run in h.runs()] == [["INV-1", "paid"]]
