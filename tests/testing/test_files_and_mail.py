from email.message import EmailMessage

import pytest

from tests.support import redeploy

YAML = """
sources:
  orders: {}
  prices: {s3: {bucket: drops, prefix: prices/, suffix: .csv}}
  inbox: {email: {bucket: mail, prefix: in/, allow_from: [supplier.example]}}
jobs:
  load: {handler: "jobs:load", role: "arn:aws:iam::111122223333:role/reader"}
  bare: {handler: "jobs:load"}
  read: {handler: "jobs:read"}
triggers:
  load: {source: prices, job: load}
  bare: {source: prices, job: bare}
  read: {source: inbox, job: read}
"""
CODE = """
def load(run):
    data = run.event.data
    found = run.aws.client("s3").get_object(Bucket=data["bucket"], Key=data["key"])
    return [data["key"], data["size"], found["ETag"].strip('"') == data["etag"], found["Body"].read().decode()]

def read(run):
    data = run.event.data
    return [data["from"], data["subject"], [run.attachment(each).hex() for each in data["attachments"]]]
"""


def test_a_dropped_file_is_read_through_the_jobs_role(app):
    h = app(YAML, CODE)
    for _ in range(2):  # An overwrite is new, even with the same bytes.
        assert [each["status"] for each in h.drop("prices", "prices/a b+é.csv", "thé,3")] == ["accepted"]
    assert h.drop("prices", "prices/a.txt", b"") == h.drop("prices", "a.csv", b"") == []
    h.drain()
    assert [run["result"] for run in h.runs("load")] == [["prices/a b+é.csv", 6, True, "thé,3"]] * 2
    assert "run.aws needs a role" in h.runs("bare")[0]["error"]


def test_a_mail_is_screened_and_its_attachment_read(app):
    h, mail = app(YAML, CODE), EmailMessage()
    mail["From"], mail["Subject"] = "Ada <ada@supplier.example>", "Café"
    mail.set_content("Attached.")
    mail.add_attachment(b"\xff\x00", "application", "pdf", filename="a.pdf")
    plain = "From: bob@supplier.example\nSubject: Hi\n\nHello."
    assert len(h.mail("inbox", mail) + h.mail("inbox", plain)) == 2
    stored = (
        b"Authentication-Results: amazonses.com; dmarc=fail\nX-SES-Virus-Verdict: PASS\n" + plain.encode()
    )
    assert h.mail("inbox", plain.replace("supplier", "other")) == h.mail("inbox", stored) == []
    assert h.mail("inbox", plain, virus="fail") == h.mail("inbox", plain, dmarc="none") == []
    h.drain()
    assert [run["result"] for run in h.runs()] == [
        ["ada@supplier.example", "Café", ["ff00"]],
        ["bob@supplier.example", "Hi", []],
    ]


def test_a_source_that_does_not_exist_raises_with_the_nearest_name(app):
    h = app(YAML, CODE)
    redeploy(h, "  prices: {", "  lists: {renamed_from: prices, ", "source: prices", "source: lists")
    for mistake, words in {
        lambda: h.send(
            "order", "placed"
        ): "no source 'order' in the workspace default: did you mean 'orders'",
        lambda: h.send("Orders ", "placed"): "did you mean 'orders'",
        lambda: h.drop("list", "a", b""): "did you mean 'lists'",
        lambda: h.mail("inbx", ""): "did you mean 'inbox'",
        lambda: h.mail("lists", ""): "not an `email` source",
        lambda: h.drop("lists", "a", b"", workspace="defalt"): "did you mean 'default'",
    }.items():
        with pytest.raises(ValueError, match=words):
            mistake()
    assert h.send("orders", "").status == 422
    assert len(h.drop("lists", "prices/a.csv", b"")) == 1
