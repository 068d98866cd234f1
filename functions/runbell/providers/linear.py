"""Linear signs the body alone, and puts the time of sending inside it."""

from typing import Any

from runbell.parsing.times import MINUTE
from runbell.providers import fields
from runbell.providers.base import Provider
from runbell.providers.messages import Receipt, Request
from runbell.providers.signatures import require_fresh

_STAMP = "webhookTimestamp"


class Linear(Provider):
    def receive(self, request: Request, secrets: list[str], now: int) -> Receipt:
        receipt = super().receive(request, secrets, now)
        if stamp := fields.text(fields.dig(receipt.drafts[0].data, _STAMP)):
            require_fresh(stamp, 1, now, MINUTE)
        return receipt

    def sign(self, request: Request, secret: str, now: int) -> None:
        def stamped(data: Any) -> Any:
            return data | {_STAMP: now} if isinstance(data, dict) else data

        self.edit(request, stamped)
        super().sign(request, secret, now)


PROVIDER = Linear(
    header="linear-signature",
    id="headers.linear-delivery",
    type="{data.type}.{data.action} | data.type | headers.linear-event",
    entity="data.data.issueId | data.data.id",
    origin="data.actor.id",
    time="data.createdAt",
)
