"""A provider is a plain HMAC sender until a subclass says otherwise."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, ClassVar
from urllib.parse import urlencode

from runbell.parsing import bodies
from runbell.parsing.draft import Draft, Format
from runbell.providers import fields, packing
from runbell.providers.messages import Mismatch, Receipt, Rejected, Reply, Request
from runbell.providers.signatures import bearer, mac, raw, require_header, require_match

DEFAULT_TYPE = "event"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Provider:
    """How one sender signs its requests, and where it puts an event's fields."""

    header: str = ""
    """The header that authenticates. Other names for it follow ` | `."""
    prefix: str = ""
    digest: str = "sha256"
    encoding: str = "hex"
    separator: str | None = None
    """What parts several signatures in the header, during a rotation."""

    # Places, as `fields` describes them.
    id: str = ""
    type: str = ""
    entity: str = ""
    origin: str = ""
    time: str = ""

    payload_form: bool = False
    """Whether the JSON may come in a form's `payload` field."""
    strict: bool = False
    unsigned_id: bool = False
    """Whether a request with a signed time could be sent again under another id."""

    methods: ClassVar[tuple[str, ...]] = ("POST",)

    def handshake(self, request: Request, secrets: list[str]) -> Reply | None:
        """Answer a request that tests the URL and carries no signature."""
        return None

    def receive(self, request: Request, secrets: list[str], now: int) -> Receipt:
        try:
            until = self.verify(request, secrets, now)
        except Mismatch as mismatch:  # Some senders sign a body before they compress it, and some after.
            if not packing.is_packed(request):
                raise
            try:
                request = packing.unpacked(request)
            except Rejected as refusal:
                raise Mismatch(f"{mismatch}. Also, {refusal}") from None
            until = self.verify(request, secrets, now)
        return replace(self.read(packing.unpacked(request)), fresh_until=until)

    def verify(self, request: Request, secrets: list[str], now: int) -> int | None:
        """Raise unless it is authentic. If it has a signed time, return when that will be refused."""
        names = self.header.split(" | ")
        value = require_header(request, *names)
        offered = [part.strip() for part in value.split(self.separator)] if self.separator else [value]
        offered = [part.removeprefix(self.prefix) for part in offered if part.startswith(self.prefix)]
        if self.encoding == "hex":
            offered = [part.lower() for part in offered]
        require_match(names[0], offered, (self.signature(request, secret) for secret in secrets))
        return None

    def signed_bytes(self, request: Request) -> bytes:
        return request.body

    def signature(self, request: Request, secret: str) -> str:
        return mac(raw(secret), self.signed_bytes(request), self.digest, self.encoding)

    def read(self, request: Request) -> Receipt:
        return Receipt([self.draft(request, request.body, *self.parse(request))])

    def parse(self, request: Request) -> tuple[Format, Any]:
        read = bodies.read_payload if self.payload_form else bodies.read
        return read(request.body, request.content_type)

    def draft(self, request: Request, body: bytes, format: Format, data: Any) -> Draft:
        document = {"headers": request.headers, "data": data}
        return Draft(
            type=fields.find(self.type, document) or DEFAULT_TYPE,
            body=body,
            data=data,
            format=format,
            id=fields.find(self.id, document),
            time=fields.instant(fields.find(self.time, document)),
            entity=fields.find(self.entity, document),
            origin=fields.find(self.origin, document),
            strict=self.strict,
        )

    # The sender's side, for `runbell send` and tests.

    def compose(self, request: Request, type: str | None, id: str | None, now: int) -> None:
        """Put the type and id where this sender does. A body that needs no change keeps its bytes."""
        if id is None and self.id.startswith("headers.") and not self.strict:
            fields.put(self.id, new_id(), {"headers": request.headers})  # The sender always has one.
        self.edit(request, lambda data: self.label(request, data, type, id))

    def label(self, request: Request, data: Any, type: str | None, id: str | None) -> Any:
        document = {"headers": request.headers, "data": data}
        if type and (type != DEFAULT_TYPE or fields.find(self.type, document)):
            fields.put(self.type, type, document)
        if id and self.id:
            fields.put(self.id, id, document)
        return data

    def edit(self, request: Request, change: Callable[[Any], Any]) -> None:
        format, before = "text", None  # Broken JSON can still be signed, to see it refused.
        with suppress(bodies.BodyError):
            format, before = self.parse(request)
        if format.startswith("multipart"):  # It cannot be written back.
            before = None
        if not request.body:
            format, before = "form" if request.is_form else "json", {}
        after = change(deepcopy(before))
        if after == before:
            return
        if format.startswith(("form", "payload")) and isinstance(after, dict):
            form = {"payload": bodies.dump(after)} if format == "payload" else after
            request.body = urlencode(form, doseq=True).encode()
            request.headers["content-type"] = bodies.FORM_TYPE
        else:
            request.body = bodies.dump(after)

    def sign(self, request: Request, secret: str, now: int) -> None:
        request.headers[self.header.split(" | ")[0]] = self.prefix + self.signature(request, secret)


class Bearer(Provider):
    def verify(self, request: Request, secrets: list[str], now: int) -> None:
        require_match("the bearer token", [bearer(request)], secrets)

    def sign(self, request: Request, secret: str, now: int) -> None:
        request.headers["authorization"] = f"Bearer {secret}"


def new_id() -> str:
    return os.urandom(16).hex()


def batch(items: Iterable[Any], read: Callable[[dict[str, Any]], Draft]) -> Receipt:
    """One draft for each item. A malformed one becomes a problem and costs no other."""
    receipt = Receipt()
    for position, item in enumerate(items, 1):
        try:
            if not isinstance(item, dict):
                raise bodies.BodyError("it is not a JSON object")
            receipt.drafts.append(read(item))
        except bodies.BodyError as error:
            receipt.problems.append(f"item {position} of the batch was dropped: {error}")
    return receipt
