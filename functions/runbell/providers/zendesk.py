"""Zendesk's event subscriptions, and its triggers, whose bodies are whatever an admin typed."""

from typing import Any

from runbell.parsing.draft import Draft, Format
from runbell.parsing.times import SECOND, format_time
from runbell.providers import fields
from runbell.providers.base import Provider
from runbell.providers.messages import Request
from runbell.providers.signatures import raw, require_header

_STAMP = "x-zendesk-webhook-signature-timestamp"


class Zendesk(Provider):
    def signed_bytes(self, request: Request) -> bytes:
        return raw(require_header(request, _STAMP)) + request.body

    def draft(self, request: Request, body: bytes, format: Format, data: Any) -> Draft:
        draft = super().draft(request, body, format, data)
        # In a trigger's body, `id` is as likely to be the ticket's, which many events share.
        if _is_subscribed(data):
            draft.id = fields.text(data.get("id")) or draft.id
        return draft

    def compose(self, request: Request, type: str | None, id: str | None, now: int) -> None:
        super().compose(request, type, id, now)
        self.edit(request, lambda data: data | {"id": id} if id and _is_subscribed(data) else data)

    def sign(self, request: Request, secret: str, now: int) -> None:
        request.headers[_STAMP] = format_time(now - now % SECOND)
        super().sign(request, secret, now)


def _is_subscribed(data: Any) -> bool:
    return isinstance(data, dict) and ("zendesk_event_version" in data or str(data.get("type"))[:4] == "zen:")


PROVIDER = Zendesk(
    header="x-zendesk-webhook-signature",
    encoding="base64",
    id="headers.x-zendesk-webhook-invocation-id",
    type="data.type",
    entity="data.subject",
    origin="data.detail.actor_id",
    time="data.time",
)
