"""Twilio signs the URL and the form's fields. Any other body is covered by a hash in the URL."""

import hashlib
import re
from typing import Any

from runbell.parsing import bodies
from runbell.providers.base import Provider, batch
from runbell.providers.messages import Receipt, Reply, Request, not_authentic
from runbell.providers.signatures import mac, raw, require_header, require_match

_HASH = "bodySHA256"
_NO_INSTRUCTIONS = '<?xml version="1.0" encoding="UTF-8"?><Response/>'


class Twilio(Provider):
    methods = ("POST", "GET")

    def verify(self, request: Request, secrets: list[str], now: int) -> None:
        offered = require_header(request, self.header)
        settings = request.headers.get("x-twilio-webhooks-signature-settings", "")
        digest = "sha256" if "algorithm=HMAC_SHA256" in settings else "sha1"
        form = _signed_fields(request)
        urls = _with_and_without_port(request.url)
        expected = (mac(raw(secret), raw(url + form), digest, "base64") for secret in secrets for url in urls)
        require_match(self.header, [offered], expected)

    def read(self, request: Request) -> Receipt:
        body = request.raw_query if request.method == "GET" else request.body
        is_form = request.method == "GET" or request.query(_HASH) is None
        format, data = ("form", bodies.parse(body, "form")) if is_form else self.parse(request)
        if isinstance(data, list):
            receipt = batch(data, lambda item: _STREAM.draft(request, bodies.dump(item), "json", item))
        else:
            receipt = Receipt([self.draft(request, body, format, data)])
        # Twilio reads the answer as TwiML, and logs an error for JSON.
        receipt.reply = Reply(200, {"content-type": "text/xml"}, _NO_INSTRUCTIONS)
        return receipt

    def label(self, request: Request, data: Any, type: str | None, id: str | None) -> Any:
        if isinstance(data, list):
            return [_STREAM.label(request, item, type, id) for item in data]
        return super().label(request, data, type, id)

    def sign(self, request: Request, secret: str, now: int) -> None:
        if not request.is_form:
            joint = "&" if "?" in request.url else "?"
            request.url += f"{joint}{_HASH}={hashlib.sha256(request.body).hexdigest()}"
        signed = raw(request.url + _signed_fields(request))
        request.headers[self.header] = mac(raw(secret), signed, "sha1", "base64")


def _signed_fields(request: Request) -> str:
    """What follows the URL under the signature. No part of a body is read unless it is covered."""
    if request.method == "GET":
        return ""
    if (promised := request.query(_HASH)) is not None:
        require_match(_HASH, [promised], [hashlib.sha256(request.body).hexdigest()])
        return ""
    if request.body and not request.is_form:
        raise not_authentic(f"a body that is not a form needs {_HASH} in the URL")
    form = bodies.parse(request.body, "form")
    return "".join(
        name + value
        for name, values in sorted(form.items())
        for value in (sorted(set(values)) if isinstance(values, list) else [values])
    )


def _with_and_without_port(url: str) -> set[str]:
    """Twilio signs some requests with the port and some without."""
    if not (match := re.fullmatch(r"(https?://[^/?:]+)(:[0-9]+)?(.*)", url)):
        return {url}
    host, port, rest = match.groups()
    return {host + rest, host + (port or (":443" if host.startswith("https") else ":80")) + rest}


PROVIDER = Twilio(
    header="x-twilio-signature",
    id="headers.i-twilio-idempotency-token",  # A message's or call's SID repeats in each status callback.
    type="message.{data.MessageStatus} | message.{data.SmsStatus} | recording.{data.RecordingStatus}"
    " | call.{data.CallStatus} | data.EventType | data.type",
    entity="data.ConversationSid | data.MessageSid | data.SmsSid | data.CallSid",
    origin="data.From | data.Author",
)
# Event Streams posts a list of CloudEvents.
_STREAM = Provider(id="data.id", type="data.type", time="data.time")
