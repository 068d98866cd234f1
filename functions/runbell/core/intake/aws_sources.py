"""Events that an EventBridge rule brings: a pattern's own, files dropped in S3, and mail that SES stored.

Whatever cannot be stored raises, so that Lambda tries again and then keeps it in the events' dead letters.
"""

from collections.abc import Mapping
from typing import Any

from runbell.core.intake import events, rejections
from runbell.core.store import sources
from runbell.core.store.engine import Engine
from runbell.core.store.errors import NotFound
from runbell.core.store.sources import Source
from runbell.parsing import bodies
from runbell.parsing.draft import Draft
from runbell.providers import Rejected, fields, overrides

AwsEvent = dict[str, Any]
"""As EventBridge sends it."""

_SES_PROBE = "AMAZON_SES_SETUP_NOTIFICATION"
"""What SES writes to see whether it may."""


def receive(engine: Engine, workspace: str, name: str, event: AwsEvent) -> list[events.Accepted]:
    source = sources.get(engine, workspace, name)
    read = _READERS.get(source.definition["kind"])
    if read is None:
        raise NotFound(f"the source {name!r} takes no events from AWS")
    draft = read(engine, source, event)
    if draft is None:
        return []
    draft.time = fields.instant(fields.text(event.get("time")))
    problems = overrides.lay_over(draft, source.definition)
    accepted = events.accept(engine, source, [draft])
    for problem in problems:
        rejections.record(engine, source, 200, "bad_item", f"an event {problem}")
    return accepted


def _eventbridge(engine: Engine, source: Source, event: AwsEvent) -> Draft:
    type = fields.text(event.get("detail-type")) or "event"
    entity, origin = fields.find("resources.0", event), fields.text(event.get("source"))
    return Draft(type, bodies.dump(event), event, id=fields.text(event["id"]), entity=entity, origin=origin)


def _object(place: Mapping[str, Any], event: AwsEvent) -> dict[str, Any] | None:
    """None unless it is a file in this place. Unlike S3's own notices, EventBridge gives the plain key."""
    bucket, found = event["detail"]["bucket"]["name"], event["detail"]["object"]
    key = found["key"]
    inside = bucket == place["bucket"] and key.startswith(place["prefix"] or "")
    is_folder = key.endswith("/") and not found.get("size")
    if not inside or is_folder or not key.endswith(place.get("suffix") or ""):
        return None
    about = {"version_id": found.get("version-id"), "etag": found.get("etag"), "size": found.get("size")}
    return {"bucket": bucket, "key": key, **about}


def _file(engine: Engine, source: Source, event: AwsEvent) -> Draft | None:
    data = _object(source.definition["s3"], event)
    if data is None:
        return None
    # The sequencer tells one write of a key from the next, even of the same bytes with no versioning.
    write = event["detail"]["object"].get("sequencer") or event["id"]
    version = fields.text(f"{write}:{data['version_id'] or data['etag']}")
    name = fields.text(f"{data['bucket']}/{data['key']}")
    return Draft("object.created", bodies.dump(data), data, id=name, version=version, entity=name)


def _mail(engine: Engine, source: Source, event: AwsEvent) -> Draft | None:
    from runbell.core.intake import inboxes  # Only this kind needs the MIME parser.

    stored = _object(source.definition["email"], event)
    if stored is None or stored["key"].endswith(_SES_PROBE):
        return None
    try:
        data = inboxes.read(engine, source, stored["key"])
    except Rejected as refusal:
        message = f"{refusal.message}. The mail is s3://{stored['bucket']}/{stored['key']}"
        rejections.record(engine, source, refusal.status, refusal.code, message, size=stored["size"])
        return None
    # SES names the object by its own id for the message. The Message-ID header is the sender's to forge.
    name = fields.text(stored["key"])
    return Draft("email.received", bodies.dump(data), data, id=name, origin=fields.text(data["from"]))


_READERS = {"eventbridge": _eventbridge, "s3": _file, "email": _mail}
