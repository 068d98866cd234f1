"""The three flows of docs/durable.md, as they are printed there."""

import hashlib
import hmac
import json
import re
from pathlib import Path

import pytest

from tests.support import jobs, states

PAGE = (Path(__file__).parents[3] / "docs/durable.md").read_text()
BILLING = """
from runbell import Fail
done = []
def load_invoice(id): return {"id": id, "email": f"{id}@example.com"}
def load_order(id): return {"id": id, "cents": 500}
def customer_ids(): return [1, 2, 3]
def remind(email): done.append(email)
def refund(id): done.append(id)
def charge(id):
    if id == 2:
        raise Fail("the card was declined")
    return id * 100
"""


@pytest.fixture
def flow(app, tmp_path):
    def start(heading, **options):
        section = PAGE.partition(f"## {heading}\n")[2]
        (tmp_path / "billing.py").write_text(BILLING)
        yaml, code = (re.search(f"```{kind}\n(.*?)```", section, re.S)[1] for kind in ("yaml", "python"))
        return app(yaml, code, **options)

    return start


def test_an_invoice_is_chased_unless_it_is_paid_within_three_days(flow):
    h = flow("Wait for an event", secrets={"stripe": "dummy-secret"})
    for id in ("in_1", "in_2"):
        h.send("invoices", "issued", {"id": id})
    h.advance("2d")
    body, at = (
        json.dumps({"id": "evt_1", "type": "invoice.paid", "data": {"object": {"id": "in_1"}}}),
        h.now // 1000,
    )
    signature = hmac.new(b"dummy-secret", f"{at}.{body}".encode(), hashlib.sha256).hexdigest()
    assert h.post("/hooks/default/stripe", body, {"stripe-signature": f"t={at},v1={signature}"}).status == 200
    h.drain()
    assert states(h) == ["succeeded", "waiting:event"]
    h.advance("1d")
    assert [run["result"] for run in h.runs()] == ["paid", "chased"]
    assert (jobs().billing.done, h.alerts()) == (["in_2@example.com"], [])


def test_an_order_is_refunded_if_a_person_agrees(flow):
    h = flow("Ask a person")
    for id in (1, 2):
        h.send("refunds", "asked", {"id": id})
    h.drain()
    assert ["Refund this order?" in each.text for each in h.messages("finance@example.com")] == [True] * 2
    assert [each.title for each in h.messages("ops@example.com")] == [
        "ALARM: question: refund-orders has a question (default)"
    ]
    for question in h.questions():
        h.answer(question["id"], "yes" if question["data"]["id"] == 1 else "no")
    h.drain()
    assert [run["result"] for run in h.runs()] == ["refunded, as harness agreed", "not refunded"]
    assert jobs().billing.done == [1]


def test_every_customer_is_billed_and_the_sum_is_reported(flow):
    h = flow("Fan out and join")
    h.advance("6h1m")
    [report] = h.messages("finance@example.com")
    assert (report.text.splitlines()[0], h.runs("monthly")[0]["result"]["failed"]) == ("cents: 400", [2])
    assert [(each["kind"], each["subject"]) for each in h.alerts()] == [("dead_run", "each-customer")]
    chain = h.api("GET", f"/v1/runs/{h.runs('monthly')[0]['id']}/chain").json()
    assert [each["trigger"] for each in chain["after"]] == ["each-customer"] * 3
