"""An event as its source hands it over, before it is stored."""

from dataclasses import dataclass
from typing import Any, NamedTuple

MAX_BODY = 4 * 1024 * 1024
MAX_NESTING = 100

Format = str
"""How to read a body: `json`, `form`, `text`, `payload` (a form whose `payload` field holds JSON) or
`cloudevent` (an envelope around the data). A declared charset follows a semicolon, as in `text;cp1252`.
`multipart` is followed by its boundary instead."""


class Seal(NamedTuple):
    signed: bytes
    """A digest of what the sender signed."""
    until: int


@dataclass
class Draft:
    """What `events.accept` takes."""

    type: str
    body: bytes
    """What is stored and what a job reads as `event.body`: the raw bytes, less any secret."""
    data: Any
    """Always equal to `bodies.parse(body, format)`, as only the body is stored."""
    format: Format = "json"
    id: str | None = None
    version: str | None = None
    time: int | None = None
    entity: str | None = None
    origin: str | None = None
    correlation_id: str | None = None
    causation_id: str | None = None
    depth: int = 0
    strict: bool = False
    """Whether the same id with another body is a conflict. Otherwise it is a duplicate."""
    fingerprint: str | None = None
    """Stands for the content where the body's hash will not do, as when a retry changes the body."""
    parent_run: str | None = None
    ancestors: list[str] | None = None
    case: str | None = None
    seal: Seal | None = None
    """Makes the same request a duplicate, where its id would not."""
