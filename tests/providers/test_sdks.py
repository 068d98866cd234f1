"""Requests signed by the senders' own libraries, and ours checked by them."""

import json
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from cloudevents.core.bindings import http
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent
from hubspot.utils.signature import Signature
from slack_sdk.signature import SignatureVerifier
from standardwebhooks import Webhook
from stripe import WebhookSignature
from twilio.request_validator import RequestValidator

from runbell.parsing.bodies import FORM_TYPE
from tests.providers.support import NOW, SECONDS, SECRET, URL, only, receive, refusal, request, signed

MOMENT = datetime.fromtimestamp(SECONDS, UTC)


def test_stripe():
    event = {"id": "evt_1", "type": "invoice.paid", "created": 1700000000, "data": {"object": {"id": "in_é"}}}
    body = json.dumps(event, ensure_ascii=False, indent=2)
    header = WebhookSignature.generate_signature_header(body, SECRET, SECONDS)
    draft = only("stripe", request(body, {"Stripe-Signature": header.replace(",", ",v1=00,") + ",v0=00"}))
    assert (draft.id, draft.type, draft.entity, draft.time) == (
        "evt_1",
        "invoice.paid",
        "in_é",
        1700000000000,
    )
    assert signed("stripe", body).headers["stripe-signature"] == header
    assert refusal("stripe", request(body, {"Stripe-Signature": header.replace("v1", "v0")})).status == 401


def slack(body, content_type="application/json"):
    signature = SignatureVerifier(SECRET).generate_signature(timestamp=str(SECONDS), body=body)
    headers = {"X-Slack-Signature": signature, "X-Slack-Request-Timestamp": str(SECONDS)}
    return receive("slack", request(body, headers, content_type=content_type))


def test_slack_event():
    event = {"type": "message", "user": "U1", "bot_id": "B1", "channel": "C1"}
    receipt = slack(json.dumps({"type": "event_callback", "event_id": "Ev1", "event": event}))
    assert [(d.id, d.type, d.origin, d.entity) for d in receipt.drafts] == [("Ev1", "message", "U1", "C1")]
    assert receipt.reply is None


@pytest.mark.parametrize(
    ("form", "type"),
    [
        ({"command": "/deploy", "trigger_id": "t1", "user_id": "U1"}, "/deploy"),
        ({"payload": '{"type":"block_actions","trigger_id":"t1","user":{"id":"U1"}}'}, "block_actions"),
    ],
)
def test_slack_commands_and_interactions_get_an_empty_answer(form, type):
    receipt = slack(urlencode(form), FORM_TYPE)
    (draft,) = receipt.drafts
    assert (draft.id, draft.type, draft.origin, draft.body) == ("t1", type, "U1", urlencode(form).encode())
    assert (receipt.reply.status, receipt.reply.body) == (200, "")
    again = only("slack", signed("slack", urlencode(form), content_type=FORM_TYPE, type="other", id="t2"))
    assert (again.id, again.type) == ("t2", "other")


def test_slack_handshakes():
    body = '{"type":"url_verification","challenge":"<b>"}'
    receipt = slack(body)
    assert (receipt.drafts, receipt.reply.body) == ([], "<b>")
    assert refusal("slack", request(body)).status == 401
    check = receive("slack", request("ssl_check=1&token=x", content_type=FORM_TYPE))
    assert (check.drafts, check.reply.status) == ([], 200)


@pytest.mark.parametrize("family", ["webhook", "svix"])
@pytest.mark.parametrize("secret", [SECRET, "whsec_YWJjZGVmZw", "test-secret"])
@pytest.mark.parametrize("body", ['{"type":"a.b"}', ""])
def test_standard(family, secret, body):
    signature = Webhook(secret).sign("msg_1", MOMENT, body)
    headers = {"id": "msg_1", "timestamp": str(SECONDS), "signature": f"v1a,AAAA v1,AAAA {signature}"}
    made = request(body, {f"{family}-{name}": value for name, value in headers.items()})
    assert only("standard", made, secrets=[secret]).id == "msg_1"
    assert signed("standard", body, secret=secret, id="msg_1").headers["webhook-signature"] == signature
    made.headers["webhook-id"] = "msg_2"
    assert refusal("standard", made, secrets=[secret]).status == 401


def standard_request(key):
    signature = Webhook(key).sign("m", MOMENT, "{}")
    return request(
        "{}", {"webhook-id": "m", "webhook-timestamp": str(SECONDS), "webhook-signature": signature}
    )


@pytest.mark.parametrize("secret", ["pässword", "a", "!!!!", "abcd"])
def test_a_standard_secret_works_as_plain_text(secret):
    assert only("standard", standard_request(secret.encode()), secrets=[secret]).id == "m"


def test_a_secret_of_mostly_symbols_is_not_decoded_to_a_tiny_key():
    assert refusal("standard", standard_request(b"a"), secrets=["!@#$%^&*()YQ"]).status == 401


def test_gitlab_signing_token():
    made = standard_request(SECRET)
    assert only("gitlab", made).id == "m"
    assert refusal("gitlab", made, now=NOW + 301_000).status == 401
    assert refusal("gitlab", made, secrets=["other"]).status == 401
    made.headers["x-gitlab-token"] = "other"
    assert only("gitlab", made, secrets=["other"]).id == "m"


SMS = {"MessageSid": "SM1", "MessageStatus": "delivered", "From": "+15550100", "Body": "é & ü", "To": ""}


@pytest.mark.parametrize("algorithm", ["HMAC_SHA1", "HMAC_SHA256"])
@pytest.mark.parametrize("called", [URL, URL.replace(".test", ".test:443")])
def test_twilio_form(algorithm, called):
    headers = {
        "X-Twilio-Signature": RequestValidator(SECRET).compute_signature(called + "?a=%20", SMS, algorithm),
        "X-Twilio-Webhooks-Signature-Settings": f"key=k,algorithm={algorithm}",
    }
    made = request(urlencode(SMS), headers, url=URL + "?a=%20", content_type=FORM_TYPE)
    receipt = receive("twilio", made)
    assert [(d.id, d.type, d.entity, d.data) for d in receipt.drafts] == [
        (None, "message.delivered", "SM1", SMS)
    ]
    assert receipt.reply.headers["content-type"] == "text/xml"
    made.url = URL
    assert refusal("twilio", made).status == 401


def test_twilio_get_and_a_body_that_its_signature_does_not_cover():
    url = f"{URL}?CallSid=CA1&CallStatus=ringing"
    headers = {"X-Twilio-Signature": RequestValidator(SECRET).compute_signature(url, {})}
    draft = only("twilio", request({"forged": 1}, headers, method="GET", url=url))
    assert (draft.type, draft.data) == ("call.ringing", {"CallSid": "CA1", "CallStatus": "ringing"})
    assert refusal("twilio", request({"forged": 1}, headers, url=url)).status == 401


def test_twilio_json():
    made = signed("twilio", [{"id": "EZ1", "type": "com.twilio.a"}, {"id": "EZ2", "type": "com.twilio.b"}])
    assert RequestValidator(SECRET).validate(made.url, made.body.decode(), made.headers["x-twilio-signature"])
    assert [draft.id for draft in receive("twilio", made).drafts] == ["EZ1", "EZ2"]


@pytest.mark.parametrize("query", ["?to=a%40b%20c", "?to=a@b%20c"])
def test_hubspot(query):
    body = '[{"eventId":1,"subscriptionType":"contact.creation","objectId":7}]'
    signature = Signature.get_signature(SECRET, body, "v3", URL + query, "POST", str(NOW))
    headers = {"X-HubSpot-Signature-v3": signature, "X-HubSpot-Request-Timestamp": str(NOW)}
    draft = only("hubspot", request(body, headers, url=URL + "?to=a%40b%20c"))
    assert (draft.type, draft.entity) == ("contact.creation", "7")
    assert refusal("hubspot", request(body, headers)).status == 401


@pytest.mark.parametrize("mode", [http.to_binary, http.to_structured])
@pytest.mark.parametrize(
    ("content_type", "sent", "data"), [("application/json", {"a": 1}, {"a": 1}), ("text/plain", b"hi", "hi")]
)
def test_cloudevents_read_alike_in_both_modes(mode, content_type, sent, data):
    attributes = {"id": "1", "source": "/shop", "type": "a.b", "subject": "é 1", "time": MOMENT}
    message = mode(CloudEvent(attributes | {"datacontenttype": content_type}, sent), JSONFormat())
    draft = only(
        "cloudevents", request(message.body, message.headers | {"Authorization": f"Bearer {SECRET}"})
    )
    assert (draft.id, draft.version, draft.type, draft.entity, draft.time) == (
        "1",
        "/shop",
        "a.b",
        "é 1",
        NOW,
    )
    assert (draft.data, draft.body) == (data, message.body)
