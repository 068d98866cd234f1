"""The examples of docs/sources.md and docs/providers.md, as they are printed there."""

import base64
import hashlib
import hmac
import json
from email.message import EmailMessage
from unittest.mock import Mock

import urllib3

from runbell import providers
from runbell.providers import table
from tests.manual.pages import example
from tests.support import config, full, states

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


def logged(h):
    [run] = h.runs()
    assert run["status"] == "succeeded", run
    return full(h)["history"][0]["log"]


def test_a_job_reads_a_mails_attachment(app):
    yaml, code = example("sources", "AWS sources", "yaml"), example("sources", "Mail", "python")
    h, mail = app(yaml + LISTENER % "inbox", code + "job = invoices"), EmailMessage()
    mail["From"] = "ada@example.com"
    mail.add_attachment(bytes(4321), "application", "pdf", filename="march.pdf")
    h.mail("inbox", mail)
    h.drain()
    assert "march.pdf" in logged(h) and "4321" in logged(h)


def test_a_job_reads_an_uploaded_file(app):
    code = example("providers", "File uploads", "python") + "job = upload"
    h = app(config(source="provider: token, secret: k"), code, secrets={"k": "dummy-secret"})
    body, kind = urllib3.encode_multipart_formdata({"scan": ("march.pdf", bytes(4321)), "note": "Paid."})
    h.post("/hooks/default/s", body, {"Authorization": "Bearer dummy-secret", "Content-Type": kind})
    h.drain()
    assert "march.pdf" in logged(h) and "4321" in logged(h)


def test_a_file_and_a_mail_are_sent_as_the_page_on_testing_sends_them(app):
    listeners = LISTENER % "inbox" + "  u: {source: price-lists, job: j}\n"
    h = app(example("sources", "AWS sources", "yaml") + listeners, JOB)
    exec(example("testing", "Files and mail", "python"), {"h": h})
    assert states(h) == ["succeeded"] * 2
    assert {run["result"][1] for run in h.runs()} == {"object.created", "email.received"}


def test_a_new_row_verifies_and_reads_its_senders_request(monkeypatch):
    names = {"ROWS": {}, "Provider": table.Provider}
    exec(example("providers", "Adding a provider", "python"), names)
    monkeypatch.setitem(table.ROWS, "acme", names["ROWS"]["acme"])
    monkeypatch.setattr(providers, "NAMES", (*providers.NAMES, "acme"))
    body = json.dumps({"id": "7", "action": "paid", "user": {"login": "ada"}}).encode()
    signature = base64.b64encode(hmac.digest(b"dummy-secret", body, "sha256")).decode()
    headers = {"x-acme-signature": f"sha256={signature}", "x-acme-event": "invoice"}
    request = providers.Request("POST", "/", headers | {"content-type": "application/json"}, body)
    [draft] = providers.receive({"provider": "acme"}, request, ["dummy-secret"], 0).drafts
    assert (draft.id, draft.type, draft.origin) == ("7", "invoice.paid", "ada")
