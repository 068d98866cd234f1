"""Mail that SES stored in a bucket: who may send it, its event's data, and its attachments."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice, takewhile
from typing import Any

from botocore.exceptions import ClientError

from runbell.core.store import sources
from runbell.core.store.engine import Engine
from runbell.core.store.errors import NotFound
from runbell.core.store.sources import Source
from runbell.errors import Fail
from runbell.parsing import mail
from runbell.providers import Rejected

MAX_MAIL = 41 * 1024 * 1024
"""SES stores 40 MB at most, and adds its headers."""
MAX_TEXT = 500_000
MAX_ATTACHMENTS = 200
MAX_ADDRESSES = 500
ANYONE = "*"


def read(engine: Engine, source: Source, key: str) -> dict[str, Any]:
    """The event's data. Raises `Rejected`, having read only the headers."""
    inbox = source.definition["email"]
    raw = _fetch(engine, inbox["bucket"], key)
    headers = mail.headers(raw)
    sender = _screen(headers, inbox["allow_from"])
    subject = mail.first(headers, "subject")
    problems = [
        f"the subject may be garbled, as its charset {label[:40]!r} is unknown"
        for label in mail.unknown_charsets(subject)
    ]
    text, parts = mail.content(raw, problems.append)
    people = {name: mail.addresses(headers, name.replace("_", "-")) for name in ("to", "cc", "reply_to")}
    is_long = len(text) > MAX_TEXT or any(len(each) > MAX_ADDRESSES for each in people.values())
    place = {"bucket": inbox["bucket"], "key": key}
    attachments = [
        {"filename": part.filename, "content_type": part.content_type, "size": len(part.content)}
        | place
        | {"part": position}
        for position, part in enumerate(islice(parts, MAX_ATTACHMENTS))
    ]
    return {
        "from": sender,
        **{name: each[:MAX_ADDRESSES] for name, each in people.items()},
        "subject": mail.words(subject),
        "message_id": mail.first(headers, "message-id") or None,
        "in_reply_to": next(iter(mail.message_ids(headers, "in-reply-to")), None),
        "references": mail.message_ids(headers, "references"),
        "automatic": mail.is_automatic(headers),
        "text": text[:MAX_TEXT],
        "attachments": attachments,
        "truncated": is_long or next(parts, None) is not None,
        "problems": sorted(set(problems))[:10],
        **place,
    }


def attachment(engine: Engine, workspace: str, among: list[str], entry: Mapping[str, Any]) -> bytes:
    """The API can post any data to a source, so the entry may name only what is in these sources' inboxes."""
    match entry:
        case {"bucket": bucket, "key": str(key), "part": int(position)} if position >= 0:
            if any(_is_in_inbox(engine, workspace, source, bucket, key) for source in among):
                parts = mail.content(_fetch(engine, bucket, key))[1]
                if part := next(islice(parts, position, None), None):
                    return part.content
    raise Fail("run.attachment takes one of the `attachments` of an email source's event")


def attachments(engine: Engine, workspace: str, source: str, data: Mapping[str, Any]) -> Iterator[bytes]:
    """All those of an event. It has none if it is not a mail, or if that can no longer be read."""
    bucket, key = data.get("bucket"), data.get("key")
    if isinstance(key, str) and _is_in_inbox(engine, workspace, source, bucket, key):
        try:
            raw = _fetch(engine, str(bucket), key)
        except Rejected:
            return
        except ClientError as error:  # S3 says 403 of a missing key to a role that may not list the bucket.
            if error.response["ResponseMetadata"]["HTTPStatusCode"] not in (403, 404):
                raise
            return
        yield from (part.content for part in islice(mail.content(raw)[1], MAX_ATTACHMENTS))


def _is_in_inbox(engine: Engine, workspace: str, source: str, bucket: Any, key: str) -> bool:
    try:
        inbox = sources.get(engine, workspace, source, archived=True).definition["email"]
    except NotFound:  # An occurrence's event has no source.
        return False
    return inbox is not None and bucket == inbox["bucket"] and key.startswith(inbox["prefix"] or "")


def _fetch(engine: Engine, bucket: str, key: str) -> bytes:
    reply = engine.clients("s3").get_object(Bucket=bucket, Key=key)
    if reply["ContentLength"] > MAX_MAIL:
        reply["Body"].close()
        raise Rejected(413, "too_large", "the mail is over 40 MB")
    return bytes(reply["Body"].read())


def _screen(headers: mail.Headers, allowed: list[str]) -> str:
    """Returns the sender's address."""
    # SES puts its headers on top and ends them with its receipt. Any below that are the sender's.
    trusted = list(takewhile(lambda header: header[0] != "x-ses-receipt", headers))
    results = mail.first(trusted, "authentication-results").lower()
    if not re.match(r"amazonses\.com\s*;", results):
        raise Rejected(401, "not_authentic", "SES's verdicts are not there: turn off the rule's encryption")
    virus = mail.first(trusted, "x-ses-virus-verdict").upper()
    if virus != "PASS":
        unscanned = "SES did not scan it for viruses: turn on the receipt rule's ScanEnabled"
        raise Rejected(403, "virus", f"the virus scan's verdict is {virus[:20]!r}" if virus else unscanned)
    # The header also quotes the envelope, where a sender can write a verdict but not remove SES's own.
    verdicts = re.findall(r";\s*dmarc=(\w+)(?:[^;]*?\sheader\.from=([^\s;]+))?", results)
    if any(verdict == "fail" for verdict, _ in verdicts):
        raise Rejected(401, "dmarc", "it failed DMARC")
    senders = mail.addresses(headers, "from")
    if len(senders) != 1 or sum(name == "from" for name, _ in headers) != 1:
        raise Rejected(400, "bad_sender", "it does not have exactly one From address")
    if ANYONE not in allowed:
        _check_sender(senders[0].lower(), allowed, verdicts)
    return senders[0]


def _check_sender(sender: str, allowed: list[str], verdicts: list[tuple[str, str]]) -> None:
    domain = sender.rpartition("@")[2]
    if not allowed:
        raise Rejected(403, "not_allowed", 'allow_from is empty: list the senders, or "*" for anyone')
    if not {sender, domain, f"@{domain}", f"*@{domain}"} & {each.lower() for each in allowed}:
        raise Rejected(403, "not_allowed", f"{sender[:100]!r} is not in allow_from")
    if verdicts not in ([("pass", domain)], [("pass", "")]):
        raise Rejected(401, "dmarc", f"DMARC did not pass, so anyone could have written {sender[:100]!r}")
