"""The example app, as it is deployed."""

import hmac
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from standardwebhooks import Webhook

from runbell.config import loader
from runbell.parsing.times import to_datetime
from runbell.testing import Harness
from runbell.testing.examples import run_examples
from tests.jobs.loopback import Model, Say, call, serving

CONFIG = Path(__file__).parents[2] / "functions/app/runbell.yaml"
SECRET = "whsec_ZXhhbXBsZS1leGFtcGxlLWV4YW1wbGU="
PAPER = {"supplier": "paper-mill", "number": "INV-1", "order": "PO-1001", "total": "240.00"}
FREIGHT = {"supplier": "freight-line", "number": "F-7", "order": "PO-1002", "total": "4800.00"}


@pytest.fixture
def h(failures):
    monday = "2027-01-04T09:00:00Z"
    with Harness(CONFIG, now=monday, secrets={"invoices": SECRET, "github": SECRET}) as harness:
        yield harness


def invoice(h, id, data):
    body = json.dumps({"type": "invoice.received", **data})
    headers = {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": str(h.now // 1000),
        "webhook-signature": Webhook(SECRET).sign(id, to_datetime(h.now), body),
    }
    assert h.post("/hooks/default/invoices", body, headers).status == 200
    h.drain()
    return h.runs("invoice")[-1]


def test_it_needs_no_variable_and_its_examples_pass(failures):
    assert loader.load(CONFIG, environ={}).warnings == []
    assert [(each.passed, each.diff) for each in run_examples(CONFIG)] == [(True, "")] * 7


def test_an_invoice_is_paid_once_however_it_comes_again(h):
    first = invoice(h, "m1", PAPER)
    assert first["result"]["outcome"] == "paid"
    again = invoice(h, "m2", PAPER)
    assert (again["reason"], again["related"]) == ("cooldown", first["id"])
    assert invoice(h, "m3", PAPER | {"number": "inv-1 ", "total": 240})["result"]["outcome"] == "seen before"
    assert "already billed" in invoice(h, "m4", PAPER | {"number": "INV-2"})["error"]
    h.api("POST", f"/v1/runs/{first['id']}/replay")
    h.drain()
    assert [run["usage"]["actions"] for run in h.runs("invoice")] == [1, 0, 0, 0, 0]


def test_purchasing_is_asked_about_a_wrong_total_and_no_answer_pays_it_twice(h):
    wrong = invoice(h, "m1", PAPER | {"total": "420.00"})
    assert (wrong["reason"], wrong["usage"]["actions"]) == ("answer", 0)
    assert "is for 420.00, but PO-1001 is for 240.00" in h.messages("purchasing@example.com")[0].text
    assert invoice(h, "m2", PAPER | {"total": "245.00"})["reason"] == "answer"
    for question in reversed(h.questions()):
        h.answer(question["id"], "pay")
        h.drain()
    assert [run["result"] for run in h.runs("invoice")] == [
        {"invoice": "paper-mill/INV-1", "outcome": "seen before"},
        {"invoice": "paper-mill/INV-1", "outcome": "paid", "total": "245.00"},
    ]


def test_what_cannot_be_paid_goes_to_a_person(h):
    assert invoice(h, "m1", PAPER | {"order": "PO-1002"})["escalated_to"] == "purchasing@example.com"
    for total in ("a lot", "NaN", "-240.00"):
        assert invoice(h, total, PAPER | {"total": total})["reason"] == "failed"
    invoice(h, "m2", PAPER | {"total": "420.00"})
    h.advance("5d", outage=True)
    h.drain()
    assert "Purchasing did not say" in h.runs("invoice")[-1]["error"]


def test_a_week_proposes_the_payment_run_once_and_notes_what_is_new(h):
    h.api("POST", "/v1/endpoints", {"name": "bank", "url": "https://93.184.216.34/"})
    invoice(h, "m1", PAPER)
    invoice(h, "m2", FREIGHT)
    for wait in ("25h", "45h", "123h", "45h"):  # To Tuesday's run and Thursday's note, twice.
        h.advance(wait, outage=True)
        h.drain()
    (proposal,) = h.api("GET", "/v1/proposals").json()["items"]
    payments = [{"invoice": "freight-line/F-7", "total": "4800.00"}]
    assert proposal["payload"] == {"payments": payments, "total": "4800.00"}
    assert [run["result"]["proposed"] for run in h.runs("payment-run")] == [1, 0]
    assert [run["result"]["note"] for run in h.runs("thursday-note")] == [
        "So far: 1 paid (240.00), 1 proposed (4800.00), 0 due (0.00).",
        "Since 07 January: 0 paid (0.00), 0 proposed (0.00), 0 due (0.00).",
    ]
    notes = [each.text for each in h.messages("payables@example.com") if "thursday-note" in each.title]
    assert [text.partition(": 0 ")[0].partition(": 1 ")[0] for text in notes] == [
        "note: So far",
        "note: Since 07 January",
    ]


def test_a_burst_of_pushes_is_one_review_and_a_draft_is_none(h):
    for n, (action, draft, lines) in enumerate(
        [("opened", False, 900), ("synchronize", False, 9), ("opened", True, 1)]
    ):
        pull = {"id": 1 + draft, "number": 5, "draft": draft, "body": "Why.", "additions": lines}
        body = json.dumps(
            {"action": action, "pull_request": pull, "repository": {"full_name": "example/shop"}}
        )
        headers = {
            "content-type": "application/json",
            "x-github-event": "pull_request",
            "x-github-delivery": str(n),
            "x-hub-signature-256": "sha256=" + hmac.new(SECRET.encode(), body.encode(), "sha256").hexdigest(),
        }
        assert h.post("/hooks/default/github", body, headers).status == 200
    h.advance("10s")
    ready = {"pull_request": "example/shop#5", "ready": True, "findings": []}
    assert [run["result"] for run in h.runs("review-prs")] == [ready, None]


def test_the_agent_answers_from_the_books_within_its_budget(h, monkeypatch):
    with serving(Model(call("purchase_order", number="PO-1003"), Say("It is for 96.50."))) as (url, requests):
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", url)
        h.send(
            "supplier-questions", "question", {"supplier": "coffee-roasters", "text": "What is PO-1003 for?"}
        )
        h.drain()
    (run,) = h.runs("answer-suppliers")
    assert run["result"] == "It is for 96.50."
    assert run["usage"]["cost_microusd"] > 0
    assert "Coffee beans" in json.dumps(requests[1].body)


def test_release_notes_come_from_a_checkout_and_a_tag_is_only_ever_a_tag(tmp_path, failures):
    def git(*arguments):
        author = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
        subprocess.run(["git", *author, *arguments], cwd=tmp_path, check=True, capture_output=True)

    config = shutil.copytree(CONFIG.parent, tmp_path / "app") / CONFIG.name
    config.write_text(config.read_text().replace("/srv/git/shop.git", str(tmp_path)))
    git("init")
    for subject, tag in (("Open", "v1.0"), ("Add a café", None), ("Mend the till", "v1.1"), ("Later", None)):
        git("commit", "--allow-empty", "-m", subject)
        if tag:
            git("tag", "--no-sign", tag)
    with Harness(config) as h:
        for tag in ("v1.1", "--help"):
            h.send("releases", "published", {"tag": tag})
            h.drain()
        good, bad = h.runs("describe-release")
    assert good["result"] == {"tag": "v1.1", "commits": 2, "changes": ["Mend the till", "Add a café"]}
    assert (bad["reason"], bad["error"]) == ("failed", "the repository has no tag '--help'")
