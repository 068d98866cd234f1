"""What goes into a provider, and what comes out."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from runbell.parsing import bodies
from runbell.parsing.draft import Draft


@dataclass(eq=False, repr=False)
class Request:
    """It has no repr, as its URL, headers and body may each hold a secret."""

    method: str
    url: str
    """The full public URL, with its raw query."""
    headers: dict[str, str]
    """Names are lower-cased."""
    body: bytes

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "")

    @property
    def is_form(self) -> bool:
        return bodies.media_type(self.content_type) == bodies.FORM_TYPE

    @property
    def raw_query(self) -> bytes:
        return self.url.partition("?")[2].encode("utf-8", "replace")

    def query(self, name: str) -> str | None:
        value: Any = bodies.parse(self.raw_query, "form").get(name)
        return value if isinstance(value, str) else None


class Rejected(Exception):
    """The message is shown to the caller and logged, so it quotes nothing from the request."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message


class Mismatch(Rejected):
    """The signature or token is there, but is not the right one."""

    def __init__(self, message: str) -> None:
        super().__init__(401, "not_authentic", message)


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: str


@dataclass
class Receipt:
    """What a provider made of a request."""

    drafts: list[Draft] = field(default_factory=list)
    reply: Reply | None = None
    """Sent once the drafts are stored. None means the standard JSON answer."""
    problems: list[str] = field(default_factory=list)
    fresh_until: int | None = None
    """When the request's signed time will be refused, if it has one."""


def not_authentic(message: str) -> Rejected:
    return Rejected(401, "not_authentic", message)


def plain(text: str = "") -> Reply:
    """A reply that no browser will take for a page, as it may echo a stranger's text."""
    headers = {"content-type": "text/plain; charset=utf-8", "x-content-type-options": "nosniff"}
    return Reply(200, headers, text.encode("utf-8", "replace").decode())
