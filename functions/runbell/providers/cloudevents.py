"""CloudEvents over HTTP, in binary, structured and batch mode, with a bearer token."""

import re
from typing import Any
from urllib.parse import quote, unquote

from runbell.parsing import bodies
from runbell.parsing.draft import Draft, Format
from runbell.providers import fields
from runbell.providers.base import DEFAULT_TYPE, Bearer, batch, new_id
from runbell.providers.messages import Receipt, Reply, Request, plain
from runbell.providers.signatures import require_match

_STRUCTURED = "application/cloudevents"
_BATCH = "application/cloudevents-batch"


class CloudEvents(Bearer):
    def handshake(self, request: Request, secrets: list[str]) -> Reply | None:
        origin = request.headers.get("webhook-request-origin", "")
        if request.method != "OPTIONS" or not re.fullmatch(r"[!-~]{1,255}", origin):
            return None
        reply = plain()
        reply.headers.update({"allow": "POST", "webhook-allowed-origin": origin, "webhook-allowed-rate": "*"})
        return reply

    def verify(self, request: Request, secrets: list[str], now: int) -> None:
        if "authorization" not in request.headers and (token := request.query("access_token")):
            require_match("access_token", [token], secrets)
        else:
            super().verify(request, secrets, now)

    def read(self, request: Request) -> Receipt:
        media = bodies.media_type(request.content_type)
        if not media.startswith(_STRUCTURED):
            headers = request.headers.items()
            attributes = {name[3:]: unquote(value) for name, value in headers if name.startswith("ce-")}
            return Receipt([_draft(attributes, request.body, *self.parse(request))])
        data = bodies.read(request.body, "application/json")[1]
        if media.startswith(_BATCH):
            if not isinstance(data, list):
                raise bodies.BodyError("a batch of CloudEvents must be a JSON array")
            return batch(
                data, lambda item: _draft(item, bodies.dump(item), "cloudevent", bodies.unwrap(item))
            )
        if not isinstance(data, dict):
            raise bodies.BodyError("a structured CloudEvent must be a JSON object")
        return Receipt([_draft(data, request.body, "cloudevent", bodies.unwrap(data))])

    def compose(self, request: Request, type: str | None, id: str | None, now: int) -> None:
        if bodies.media_type(request.content_type).startswith(_STRUCTURED):
            super().compose(request, type, id, now)
            return
        attributes = {
            "specversion": "1.0",
            "source": "runbell",
            "type": type or DEFAULT_TYPE,
            "id": id or new_id(),
        }
        request.headers |= {f"ce-{name}": quote(value) for name, value in attributes.items()}


def _draft(attributes: dict[str, Any], body: bytes, format: Format, data: Any) -> Draft:
    id, source, type = (_required(attributes, name) for name in ("id", "source", "type"))
    return Draft(
        type=type,
        body=body,
        data=data,
        format=format,
        id=id,
        version=source,  # An id is unique only within its source; deduplication is by id and version.
        time=fields.instant(fields.text(attributes.get("time"))),
        entity=fields.text(attributes.get("subject")),
        origin=source,
    )


def _required(attributes: dict[str, Any], name: str) -> str:
    if value := fields.text(attributes.get(name)):
        return value
    raise bodies.BodyError(f"the CloudEvent has no `{name}` (in binary mode, the ce-{name} header)")


PROVIDER = CloudEvents(id="data.id", type="data.type")
