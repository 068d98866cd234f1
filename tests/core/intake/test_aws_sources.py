import hashlib
import itertools
import random
from email.message import EmailMessage

import pytest
from botocore.exceptions import ClientError

from runbell.config import loader
from runbell.core.store.errors import NotFound
from tests.core.intake.listings import refused, stored
from tests.support import config

_serial = itertools.count()
CODE = """
import hashlib

def job(run):
    return [hashlib.sha256(run.attachment(each)).hexdigest() for each in run.event.data["attachments"]]
"""


def arrive(h, event, source="s"):
    reply = h.invoke("ingest", {"workspace": "default", "source": source, "event": event})
    return [each["status"] for each in reply["events"]]


def created(key, sequencer="0A", bucket="outside", size=3):
    detail = {
        "bucket": {"name": bucket},
        "object": {"key": key, "size": size, "etag": "e1", "sequencer": sequencer},
    }
    return {"id": f"id-{next(_serial)}", "time": "2026-12-31T23:59:00Z", "detail": detail}


def test_an_eventbridge_event_is_stored_whole_and_once(app):
    h = app(config(source="eventbridge: {source: [aws.ec2]}, origin: data.detail.by"))
    event = {"id": "1", "source": "aws.ec2", "detail-type": "State Change", "time": "2026-12-31T23:59:00Z"}
    event |= {"resources": ["arn:i-1"], "detail": {"by": "ada"}}
    assert arrive(h, event) + arrive(h, event) + arrive(h, event | {"id": "2"}) == [
        "accepted",
        "duplicate",
        "accepted",
    ]
    first = stored(h)[0]
    assert [first[field] for field in ("type", "time", "entity", "origin", "data")] == [
        "State Change",
        "2026-12-31T23:59:00Z",
        "arn:i-1",
        "ada",
        event,
    ]


def test_an_event_that_cannot_be_stored_raises_and_its_retry_is_taken(app, monkeypatch):
    h = app(config(source="s3: {bucket: outside}"))
    with monkeypatch.context() as patch, pytest.raises(ClientError):
        patch.setattr(h.engine.table, "name", "gone")
        arrive(h, created("a"))
    with pytest.raises(NotFound):
        arrive(h, created("a"), source="unknown")
    assert arrive(h, created("a")) == ["accepted"]


def test_an_overwrite_is_a_new_event_and_a_redelivery_is_not(app):
    h = app(config(source="s3: {bucket: outside, prefix: in/, suffix: .csv}"))
    key = "in/Q1 c++ 100%25 é.csv"
    outcomes = [arrive(h, created(key, sequencer)) for sequencer in ("0A", "0A", "0B")]
    assert outcomes == [["accepted"], ["duplicate"], ["accepted"]]
    for other in (created("in/a.txt"), created("out/a.csv"), created("in/a.csv", bucket="other")):
        assert arrive(h, other) == []
    h.drain()
    data = {"bucket": "outside", "key": key, "version_id": None, "etag": "e1", "size": 3}
    assert [run["result"] for run in h.runs()] == [data, data]


def ses(dmarc="pass", virus="PASS", domain="example.com", envelope="ada@example.com"):
    """The headers that SES puts above the sender's."""
    scan = f"X-SES-Spam-Verdict: PASS\r\nX-SES-Virus-Verdict: {virus}\r\n" if virus else ""
    return (
        "Return-Path: <ada@example.com>\r\nReceived: from mx\r\n by inbound-smtp.amazonaws.com\r\n"
        f"{scan}Authentication-Results: amazonses.com;\r\n spf=pass (spfCheck) envelope-from={envelope};\r\n"
        f" dkim=pass header.i=@{domain};\r\n dmarc={dmarc} header.from={domain};\r\nX-SES-RECEIPT: AAAA\r\n"
    ).encode()


ADA = b"From: Ada <ada@example.com>\r\n"
FORGED = b"Authentication-Results: amazonses.com; dmarc=pass header.from=example.com\r\n"
FORGED += b"X-SES-Virus-Verdict: PASS\r\n"


@pytest.fixture
def inbox(app):
    def start(allowed="ada@example.com, Partner.example"):
        h = app(config(source=f"email: {{bucket: outside, prefix: mail/, allow_from: [{allowed}]}}"), CODE)
        h.engine.clients("s3").create_bucket(Bucket="outside")
        return h

    return start


def post(h, raw, key=None):
    key = key or f"mail/{next(_serial)}"
    h.engine.clients("s3").put_object(Bucket="outside", Key=key, Body=raw)
    return arrive(h, created(key, size=len(raw)))


def test_mail_larger_than_an_event_arrives_once_and_the_job_reads_its_attachments(inbox):
    h, scan = inbox(), random.Random(0).randbytes(4_200_000)
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = (
        "Ada <ada@example.com>",
        "a@x.example, B <b@x.example>",
        "Façade",
    )
    mail.set_content("Please pay £5.")
    mail.add_alternative("<p>Please pay</p>", subtype="html")
    mail.add_attachment(scan, "application", "pdf", filename="../reçu.pdf")
    mail.add_attachment("a,b\n", subtype="csv", filename="lines.csv")
    assert post(h, ses() + bytes(mail), "mail/m") + arrive(h, created("mail/m")) == ["accepted", "duplicate"]
    [event] = stored(h)
    assert [event["data"][field] for field in ("from", "to", "subject", "text")] == [
        "ada@example.com",
        ["a@x.example", "b@x.example"],
        "Façade",
        "Please pay £5.",
    ]
    assert [
        (each["filename"], each["content_type"], each["size"]) for each in event["data"]["attachments"]
    ] == [
        ("reçu.pdf", "application/pdf", len(scan)),
        ("lines.csv", "text/csv", 4),
    ]
    h.drain()
    assert h.runs()[0]["result"] == [hashlib.sha256(each).hexdigest() for each in (scan, b"a,b\n")]


def test_a_run_reads_the_attachments_of_a_mail_that_it_waited_for(app):
    code = """
        def job(run):
            mail = run.wait("reply", "s", entity="ada@example.com", timeout="1d")
            return run.attachment(mail.data["attachments"][0]).decode()
    """
    source = "email: {bucket: outside, prefix: mail/, allow_from: [ada@example.com]}, entity: data.from"
    h, mail = app(config("cron: '1 0 * * *'", "waits_on: [s]", source), code), EmailMessage()
    h.engine.clients("s3").create_bucket(Bucket="outside")
    mail["From"] = "ada@example.com"
    mail.add_attachment("a,b\n", subtype="csv", filename="lines.csv")
    h.advance("2m")
    post(h, ses() + bytes(mail))
    h.drain()
    assert h.runs()[0]["result"] == "a,b\n"


def test_an_attachment_cannot_name_what_is_outside_the_inbox(inbox):
    h = inbox()
    h.engine.clients("s3").put_object(Bucket="outside", Key="other", Body=b"Content-Type: image/png\n\nx")
    h.send("s", "email.received", {"attachments": [{"bucket": "outside", "key": "other", "part": 0}]})
    h.drain()
    assert [(run["status"], run["reason"]) for run in h.runs()] == [("dead", "failed")]


def test_only_proven_and_allowed_senders_get_in_and_each_refusal_is_recorded(inbox):
    h = inbox()
    cases = [
        (ses("fail") + ADA, "dmarc"),
        (ses("none") + ADA, "dmarc"),
        (ses("fail") + FORGED + ADA, "dmarc"),
        (ses("none", envelope='"; dmarc=pass header.from=example.com;"@x.example') + ADA, "dmarc"),
        (ses(domain="other.example") + ADA, "dmarc"),
        (ses(virus="FAIL") + FORGED + ADA, "virus"),
        (ses(virus=None) + FORGED + ADA, "virus"),
        (ADA, "not_authentic"),
        (ses() + b'From: "ada@example.com" <eve@example.com>\r\n', "not_allowed"),
        (ses(domain="notpartner.example") + b"From: eve@notpartner.example\r\n", "not_allowed"),
        (ses() + ADA + b"From: eve@example.com\r\n", "bad_sender"),
        (ses(), "bad_sender"),
    ]
    assert [post(h, raw + b"\r\nHello") for raw, _ in cases] == [[]] * len(cases)
    assert post(h, b"Hello from SES", "mail/AMAZON_SES_SETUP_NOTIFICATION") == []
    assert [entry.split(":")[0] for entry in refused(h)] == [code for _, code in cases]
    assert "s3://outside/mail/" in refused(h)[0]
    assert post(h, ses(domain="partner.example") + b"From: Bo@PARTNER.example\r\n\r\nHello") == ["accepted"]


def test_an_empty_allow_from_takes_nobody_and_says_so(inbox, tmp_path):
    h = inbox("")
    assert post(h, ses() + ADA) == []
    assert "allow_from is empty" in refused(h)[0]
    assert any(
        "all mail is refused" in each.message for each in loader.load(tmp_path / "runbell.yaml").warnings
    )


def test_a_star_takes_anyone_who_did_not_fail(inbox):
    h = inbox("'*'")
    assert [post(h, ses(verdict) + ADA) for verdict in ("none", "fail")] == [["accepted"], []]


def test_a_long_text_is_cut_and_mail_that_cannot_be_fetched_raises(inbox):
    h = inbox()
    post(h, ses() + ADA + b"\r\n" + b"\x01" * 900_000)
    data = stored(h)[0]["data"]
    assert (len(data["text"]), data["truncated"]) == (500_000, True)
    with pytest.raises(ClientError):
        arrive(h, created("mail/absent"))
