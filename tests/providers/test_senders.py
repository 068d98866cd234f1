"""Senders with no library that signs: signatures are worked out here from their documentation."""

import base64
import hmac
import json
from urllib.parse import urlencode

import pytest

from runbell.parsing.bodies import FORM_TYPE
from tests.providers.support import NOW, SECRET, URL, encode, only, receive, refusal, request, signed

STAMP = "2027-01-01T00:00:00Z"


def hexed(body, digest="sha256"):
    return hmac.new(SECRET.encode(), body, digest).hexdigest()


def based(body, digest="sha256"):
    return base64.b64encode(bytes.fromhex(hexed(body, digest))).decode()


PULL = {
    "action": "opened",
    "pull_request": {"number": 7},
    "repository": {"full_name": "a/b"},
    "sender": {"login": "bot"},
}
# The body, its headers, and the id, type, entity and origin that they should give.
SENDERS = {
    "github": (
        PULL,
        lambda b: {
            "X-Hub-Signature-256": f"sha256={hexed(b)}",
            "X-GitHub-Event": "pull_request",
            "X-GitHub-Delivery": "d",
        },
        ("d", "pull_request.opened", "a/b#7", "bot"),
    ),
    "shopify": (
        {"id": 5},
        lambda b: {
            "X-Shopify-Hmac-Sha256": based(b),
            "X-Shopify-Topic": "orders/paid",
            "X-Shopify-Webhook-Id": "d",
        },
        ("d", "orders/paid", "5", None),
    ),
    "shopify events": (
        {},
        lambda b: {"Shopify-Hmac-Sha256": based(b), "Shopify-Topic": "Product", "Shopify-Webhook-Id": "d"},
        ("d", "Product", None, None),
    ),
    "gitlab": (
        {
            "object_kind": "issue",
            "object_attributes": {"action": "open", "url": "u"},
            "user": {"username": "bot"},
        },
        lambda b: {"X-Gitlab-Token": SECRET, "Idempotency-Key": "d", "X-Gitlab-Event-UUID": "shared"},
        ("d", "issue.open", "u", "bot"),
    ),
    "linear": (
        {
            "type": "Issue",
            "action": "create",
            "data": {"id": "i"},
            "actor": {"id": "u"},
            "webhookTimestamp": NOW,
        },
        lambda b: {"Linear-Signature": hexed(b), "Linear-Delivery": "d"},
        ("d", "Issue.create", "i", "u"),
    ),
    "zendesk event": (
        {"id": "e", "type": "zen:event-type:user.created", "subject": "zen:user:1"},
        lambda b: zendesk(b),
        ("e", "zen:event-type:user.created", "zen:user:1", None),
    ),
    "zendesk trigger": ({"id": "a ticket's"}, lambda b: zendesk(b), ("d", "event", None, None)),
    "pagerduty": (
        {"event": {"id": "e", "event_type": "incident.triggered", "data": {"id": "P1"}, "agent": None}},
        lambda b: {"X-PagerDuty-Signature": f"v1=00, v1={hexed(b)}"},
        ("e", "incident.triggered", "P1", None),
    ),
    "sentry": (
        {"action": "created", "data": {"issue": {"id": "9"}}, "actor": {"id": "sentry"}},
        lambda b: {
            "Sentry-Hook-Signature": hexed(b),
            "Sentry-Hook-Resource": "issue",
            "Request-ID": "random",
        },
        (None, "issue.created", "9", "sentry"),
    ),
    "typeform": (
        {"event_id": "e", "event_type": "form_response", "form_response": {"token": "t"}},
        lambda b: {"Typeform-Signature": f"sha256={based(b)}"},
        ("e", "form_response", "t", None),
    ),
    "meta": (
        {"object": "page", "entry": [{"messaging": [{"sender": {"id": "u"}, "message": {"mid": "m"}}]}]},
        lambda b: {"X-Hub-Signature-256": f"sha256={hexed(b)}"},
        ("m", "page", "u", "u"),
    ),
    "hmac": (
        {"type": {"not": "text"}},
        lambda b: {"X-Signature": hexed(b).upper(), "Idempotency-Key": " "},
        (None, "event", None, None),
    ),
    "token": (
        {"type": 3},
        lambda b: {"Authorization": f"bearer {SECRET}", "Idempotency-Key": "k"},
        ("k", "3", None, None),
    ),
}


def zendesk(body):
    return {
        "X-Zendesk-Webhook-Signature": based(STAMP.encode() + body),
        "X-Zendesk-Webhook-Signature-Timestamp": STAMP,
        "X-Zendesk-Webhook-Invocation-Id": "d",
    }


@pytest.mark.parametrize("case", SENDERS)
def test_fields(case):
    data, headers, expected = SENDERS[case]
    draft = only(case.split()[0], request(data, headers(encode(data))))
    assert (draft.id, draft.type, draft.entity, draft.origin) == expected
    assert (draft.body, draft.data) == (encode(data), data)


def test_github_form():
    body = urlencode({"payload": json.dumps(PULL)}).encode()
    draft = only("github", request(body, SENDERS["github"][1](body), content_type=FORM_TYPE))
    assert (draft.type, draft.data, draft.body) == ("pull_request.opened", PULL, body)


def test_hmac_settings():
    settings = {"header": "X-Sig", "prefix": "S1 ", "digest": "sha512", "encoding": "base64"}
    body = b"\xff raw"
    made = request(body, {"X-Sig": f"S1 {based(body, 'sha512')}"}, content_type="")
    assert only("hmac", made, hmac=settings).body == body
    made.headers["x-sig"] = based(body, "sha512")
    assert refusal("hmac", made, hmac=settings).status == 401


def test_sign_keeps_bytes_that_need_no_change_and_says_what_it_cannot_carry():
    body = b'{ "type": "a" }\n'
    assert signed("stripe", body, type="a").body == body
    assert only("github", signed("github", "words", content_type="text/plain", type="a.b")).type == "a.b"
    with pytest.raises(ValueError, match="JSON object"):
        signed("stripe", [1], type="a")


def test_handshakes_echo_plain_text_and_store_nothing():
    subscribe = f"{URL}?hub.mode=subscribe&hub.challenge=%3Cb%3E+1&hub.verify_token="
    for name, made in [
        ("msgraph", request(url=f"{URL}?validationToken=%3Cb%3E+1")),
        ("meta", request(method="GET", url=subscribe + SECRET)),
    ]:
        receipt = receive(name, made)
        assert (receipt.drafts, receipt.reply.status, receipt.reply.body) == ([], 200, "<b> 1")
        assert receipt.reply.headers["content-type"].startswith("text/plain")
        assert receipt.reply.headers["x-content-type-options"] == "nosniff"
    assert refusal("meta", request(method="GET", url=subscribe + "other")).status == 401


def test_cloudevents_handshake():
    receipt = receive("cloudevents", request(b"", {"WebHook-Request-Origin": "a.example"}, method="OPTIONS"))
    assert receipt.reply.headers["webhook-allowed-origin"] == "a.example"
    split = request(b"", {"WebHook-Request-Origin": "a\r\nb: c"}, method="OPTIONS")
    assert refusal("cloudevents", split).status == 405


def test_cloudevents_batch():
    good = {"id": "1", "source": "a", "type": "t", "data": {"n": 1}}
    items = [good, 5, {"source": "a", "type": "t"}, good | {"data_base64": "!"}, good | {"source": "b"}]
    made = request(
        items, url=f"{URL}?access_token={SECRET}", content_type="application/cloudevents-batch+json"
    )
    receipt = receive("cloudevents", made)
    assert [(d.id, d.version, d.data) for d in receipt.drafts] == [("1", "a", {"n": 1}), ("1", "b", {"n": 1})]
    for problem, words in zip(
        receipt.problems, [("2", "object"), ("3", "`id`"), ("4", "base64")], strict=True
    ):
        assert all(word in problem for word in words)
    assert refusal("cloudevents", made, secrets=["other"]).status == 401


def test_graph_checks_each_item_and_keeps_no_secret():
    item = {"changeType": "created", "resource": "me/messages/1", "clientState": SECRET}
    items = [
        item | {"id": "n1"},
        item | {"clientState": "guess"},
        item,
        item | {"resourceData": {"@odata.etag": "W"}},
    ]
    receipt = receive("msgraph", request({"value": items, "validationTokens": ["jwt"]}))
    assert [draft.id for draft in receipt.drafts] == ["n1", None, "created:me/messages/1:W"]
    assert receipt.drafts[1].data == {"changeType": "created", "resource": "me/messages/1"}
    assert [problem[:6] for problem in receipt.problems] == ["item 2"]
    assert not any(secret in repr(receipt) for secret in (SECRET, "guess", "jwt"))


def test_hubspot_tells_a_retry_from_another_event_with_the_same_event_id():
    item = {"eventId": 1, "portalId": 2, "objectId": 4, "occurredAt": NOW, "attemptNumber": 0}
    items = [item, item | {"attemptNumber": 1}, item | {"objectId": 5}, "junk", {"portalId": 2}]
    receipt = receive("hubspot", signed("hubspot", items))
    first, retry, other, nameless = receipt.drafts
    assert (first.id, first.fingerprint, first.time) == (retry.id, retry.fingerprint, NOW)
    assert first.id != other.id
    assert nameless.id is None
    assert receipt.problems == ["item 4 of the batch was dropped: it is not a JSON object"]


def test_problems_are_bounded():
    receipt = receive("hubspot", signed("hubspot", [0] * 1000 + [{}]))
    assert (len(receipt.drafts), len(receipt.problems), receipt.problems[-1]) == (1, 101, "and 900 more")


def whatsapp(**value):
    change = {"field": "messages", "value": {"metadata": {"phone_number_id": "p"}, **value}}
    return {"object": "whatsapp_business_account", "entry": [{"id": "w", "changes": [change]}]}


def test_meta_makes_an_event_of_each_message_and_status():
    messages, contacts = (
        [{"id": "m1", "from": "1"}, {"id": "m2", "from": "2"}],
        [{"wa_id": "1"}, {"wa_id": "2"}],
    )
    statuses = [{"id": "m0", "status": "sent"}, {"id": "m0", "status": "read"}]
    receipt = receive(
        "meta", signed("meta", whatsapp(messages=[*messages, 0], contacts=contacts, statuses=statuses))
    )
    assert [(draft.id, draft.type.split(".")[1]) for draft in receipt.drafts] == [
        ("m1", "messages"),
        ("m2", "messages"),
        ("m0:sent", "statuses"),
        ("m0:read", "statuses"),
    ]
    assert receipt.drafts[1].data == whatsapp(messages=messages[1:], contacts=contacts[1:])
    assert [problem[:6] for problem in receipt.problems] == ["item 3"]


def test_meta_tells_a_deletion_from_its_message():
    updates = [{"message": {"mid": "m"}}, {"message": {"mid": "m", "is_deleted": True}}]
    receipt = receive("meta", signed("meta", {"object": "instagram", "entry": [{"messaging": updates}]}))
    assert [draft.id for draft in receipt.drafts] == ["m", "m:deleted"]


def test_meta_keeps_a_batch_whole_rather_than_multiply_it():
    data = whatsapp(messages=[{"id": str(n)} for n in range(1000)], padding="x" * 2**20)
    receipt = receive("meta", signed("meta", data))
    assert [(draft.id, draft.data) for draft in receipt.drafts] == [(None, data)]
    assert "one event" in receipt.problems[0]
