"""Files and mail in the emulator's buckets, and what AWS would say of them."""

from typing import Any

from runbell.core.store.engine import Engine
from runbell.parsing import mail
from runbell.parsing.times import format_time


def put(engine: Engine, bucket: str, key: str, body: bytes) -> dict[str, Any]:
    """The bucket is made if need be. Returns the event that S3 would send to EventBridge."""
    s3, stamp = engine.clients("s3"), engine.stamp()
    s3.create_bucket(Bucket=bucket)  # In the emulator's region, it is no error if it exists.
    etag = s3.put_object(Bucket=bucket, Key=key, Body=body)["ETag"].strip('"')
    stored = {"key": key, "size": len(body), "etag": etag, "sequencer": stamp.upper()}
    return {
        "id": stamp,
        "source": "aws.s3",
        "detail-type": "Object Created",
        "time": format_time(engine.now()),
        "detail": {"bucket": {"name": bucket}, "object": stored, "reason": "PutObject"},
    }


def as_received(raw: bytes, dmarc: str, virus: str) -> bytes:
    """With the verdicts that SES puts on top. A mail that was taken from SES's bucket has its own."""
    if mail.first(mail.headers(raw), "authentication-results").lower().startswith("amazonses.com"):
        return raw
    verdicts = f"X-SES-Virus-Verdict: {virus.upper()}\r\nAuthentication-Results: amazonses.com; dmarc={dmarc}"
    return f"{verdicts}\r\nX-SES-RECEIPT: harness\r\n".encode() + raw
