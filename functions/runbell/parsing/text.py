"""Users' text: from the bytes that they saved, and on its way to a terminal."""

import io
import json
import re
from urllib.parse import quote

COLOURS = {
    **dict.fromkeys(("succeeded", "active", "delivered", "resolved", "ok", "OK", "up", "passed"), "green"),
    **dict.fromkeys(("dead", "open", "problem", "down", "failed", "failure", "silent"), "red"),
    **dict.fromkeys(("escalated", "waiting", "paused", "proposed", "retrying", "unchecked"), "yellow"),
}
"""The colour in which a terminal shows each status."""


def decode(raw: bytes, errors: str = "strict", newline: str | None = None) -> str:
    """Reads UTF-8, UTF-16 or UTF-32, with or without a byte order mark. The options are `open`'s."""
    return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw), errors, newline).read()


def spellings(secret: str) -> set[str]:
    """As it is, and as JSON, `repr` and a URL would spell it."""
    quoted = json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret)
    return {secret, secret.strip(), quote(secret, safe=""), *(each[1:-1] for each in quoted)}


def uncoloured(text: str) -> str:
    """Less the codes by which a program colours its output. Any other escape stays, to be spelled out."""
    return re.sub(r"\x1b\[[\d;:]*[mK]", "", text)


def printable(text: str) -> str:
    """One line, with control and invisible characters spelled out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
