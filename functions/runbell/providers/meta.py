"""Meta packs many updates into one envelope, and may pack them otherwise on a retry.

Each message, status or change becomes an event whose data is the envelope with that update alone.
"""

from collections.abc import Iterator
from typing import Any

from runbell.parsing import bodies
from runbell.parsing.draft import MAX_BODY, Draft
from runbell.providers import fields
from runbell.providers.base import DEFAULT_TYPE, Provider, batch
from runbell.providers.messages import Receipt, Reply, Request, plain
from runbell.providers.signatures import require_match

_ENTRY = "data.entry.0"
_VALUE = f"{_ENTRY}.changes.0.value"
_MESSAGE, _STATUS, _MESSAGING = f"{_VALUE}.messages.0", f"{_VALUE}.statuses.0", f"{_ENTRY}.messaging.0"
_MOST_REPEATED = 8 * MAX_BODY


class Meta(Provider):
    def handshake(self, request: Request, secrets: list[str]) -> Reply | None:
        if request.method != "GET" or request.query("hub.mode") != "subscribe":
            return None
        require_match("hub.verify_token", [request.query("hub.verify_token") or ""], secrets)
        return plain(request.query("hub.challenge") or "")

    def read(self, request: Request) -> Receipt:
        format, data = self.parse(request)
        whole = self.draft(request, request.body, format, data)
        if not (isinstance(data, dict) and isinstance(data.get("entry"), list)):
            return Receipt([whole])
        size = 0

        def read_update(envelope: dict[str, Any]) -> Draft:
            nonlocal size
            body = request.body if envelope == data and format == "json" else bodies.dump(envelope)
            if (size := size + len(body)) > _MOST_REPEATED:
                raise OverflowError
            return self._update(request, body, envelope)

        try:
            return batch(_updates(data), read_update)
        except OverflowError:
            whole.id = None  # It is only the first update's.
            return Receipt(
                [whole], problems=["the batch was kept as one event: its parts would be too large"]
            )

    def _update(self, request: Request, body: bytes, envelope: dict[str, Any]) -> Draft:
        draft, document = self.draft(request, body, "json", envelope), {"data": envelope}
        if fields.dig(document, _STATUS):  # Meta files these under `messages` too.
            draft.type = fields.text(draft.type.removesuffix(".messages") + ".statuses") or draft.type
        if draft.id and fields.dig(document, f"{_MESSAGING}.message.is_deleted"):
            draft.id = fields.text(f"{draft.id}:deleted")  # It bears the message's id.
        return draft

    def label(self, request: Request, data: Any, type: str | None, id: str | None) -> Any:
        if not isinstance(data, dict) or not (type or id):
            return super().label(request, data, type, id)
        if "entry" not in data:
            data = {"entry": [{"changes": [{"value": data}]}]}
        change = fields.dig(data, "entry.0.changes.0")
        if type and type != DEFAULT_TYPE:
            data["object"], _, field = type.partition(".")
            if field and isinstance(change, dict):
                change["field"] = "messages" if field == "statuses" else field
        if id and isinstance(value := fields.dig(change, "value"), dict):
            first = fields.dig(value, "statuses.0") or fields.dig(value.setdefault("messages", [{}]), "0")
            if isinstance(first, dict):
                first["id"] = id
        return data


def _updates(data: dict[str, Any]) -> Iterator[Any]:
    """An envelope for each update. What is malformed is passed on bare, for `batch` to report."""
    for entry in data["entry"]:
        for key, update, narrowed in _split(entry, "changes", "messaging", "standby"):
            if not isinstance(update, dict):
                yield None
            elif key == "changes" and isinstance(update.get("value"), dict):
                for value in _values(update["value"]):
                    changes = [update | {"value": value}]
                    yield None if value is None else data | {"entry": [narrowed | {"changes": changes}]}
            else:
                yield data | {"entry": [narrowed]}


def _values(value: dict[str, Any]) -> Iterator[Any]:
    """WhatsApp's messages and statuses one by one, each with its own contact."""
    contacts = value.get("contacts")
    several = contacts if isinstance(contacts, list) and len(contacts) > 1 else []
    by_number = {fields.text(fields.dig(contact, "wa_id")): contact for contact in several}
    for _, update, narrowed in _split(value, "messages", "statuses"):
        contact = by_number.get(fields.find("from | recipient_id", update) or "")
        yield narrowed | ({"contacts": [contact]} if contact else {}) if isinstance(update, dict) else None


def _split(parent: Any, *keys: str) -> Iterator[tuple[str | None, Any, Any]]:
    """Each item of the parent's lists, with a parent that holds it alone. With none, the parent itself."""
    lists = {key: items for key in keys if isinstance(items := fields.dig(parent, key), list) and items}
    if not lists:
        yield None, parent, parent
        return
    rest = {key: value for key, value in parent.items() if key not in lists}
    for key, items in lists.items():
        for item in items:
            yield key, item, rest | {key: [item]} if isinstance(item, dict) else None


PROVIDER = Meta(
    header="x-hub-signature-256",
    prefix="sha256=",
    # A message's statuses all bear its id.
    id=f"{_MESSAGE}.id | {{{_STATUS}.id}}:{{{_STATUS}.status}}:{{{_STATUS}.recipient_id}}"
    f" | {{{_STATUS}.id}}:{{{_STATUS}.status}} | {_MESSAGING}.message.mid | {_MESSAGING}.postback.mid",
    type=f"{{data.object}}.{{{_ENTRY}.changes.0.field}} | data.object",
    entity=f"{_MESSAGE}.from | {_STATUS}.recipient_id | {_MESSAGING}.sender.id | {_ENTRY}.id",
    origin=f"{_MESSAGE}.from | {_MESSAGING}.sender.id | {_VALUE}.from.id",
    time=f"{_MESSAGE}.timestamp | {_STATUS}.timestamp | {_MESSAGING}.timestamp | {_ENTRY}.time",
)
