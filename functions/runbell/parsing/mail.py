"""Reads mail as it is really sent: with charsets that are wrong or unknown, and MIME that is broken.

It uses the standard library's lenient policy, as the modern one raises on some malformed headers.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from email.errors import MessageError
from email.header import decode_header
from email.message import Message
from email.parser import BytesHeaderParser, BytesParser
from email.policy import Compat32
from email.utils import getaddresses
from html.parser import HTMLParser
from typing import NamedTuple

from runbell.parsing import bodies

Headers = list[tuple[str, str]]
"""Lower-cased names and unfolded values, from the top."""

_HEAD = 1024 * 1024
_LONGEST_HEADER = 16 * 1024
_MOST_ADDRESSES = 500
_WORD = r"=\?[\w*.-]+\?[qQbB]\?[ ->@-~]*\?="
_ENCODED = re.compile(rf"{_WORD}(?:\s*{_WORD})*", re.ASCII)
# Mail that claims the first of each pair is often written in the second, which contains it.
_WIDER = {"gb2312": "gb18030", "iso-8859-1": "cp1252", "ks_c_5601-1987": "cp949", "shift_jis": "cp932"}


class Attachment(NamedTuple):
    filename: str | None
    content_type: str
    content: bytes


class _Lenient(Compat32):
    def header_fetch_parse(self, name: str, value: str) -> str:
        """Bytes outside ASCII do not belong in a header, but senders put them there."""
        if name.lower() == "content-type":  # Its boundary must stay as the body spells it.
            return value[:_LONGEST_HEADER]
        return "".join(_unescape(value[:_LONGEST_HEADER]).split("\r")).replace("\n", "").strip()


def headers(raw: bytes) -> Headers:
    message = BytesHeaderParser(policy=_Lenient()).parsebytes(raw[:_HEAD])
    return [(name.lower(), value) for name, value in message.items()]


def first(headers: Headers, name: str) -> str:
    return next((value for each, value in headers if each == name), "")


def addresses(headers: Headers, name: str) -> list[str]:
    found: list[str] = []
    for value in (value for each, value in headers if each == name):
        with suppress(RecursionError):  # Comments nest.
            found += [address[:320] for _, address in getaddresses([value]) if "@" in address]
    return found[:_MOST_ADDRESSES]


def words(value: str) -> str:
    """A header's text, with its encoded words decoded."""
    return _ENCODED.sub(lambda run: _decode_words(run[0]), value)


def _decode_words(run: str) -> str:
    """Given plain text as well, `decode_header` would mangle its backslashes."""
    try:
        pieces = decode_header(run)
    except (MessageError, ValueError):
        return run
    return "".join(each if isinstance(each, str) else _decode(each, charset) for each, charset in pieces)


def content(raw: bytes) -> tuple[str, Iterator[Attachment]]:
    """The text, from the HTML if there is no other, and every other part."""
    try:
        leaves = list(_leaves(BytesParser(policy=_Lenient()).parsebytes(raw)))
    except (RecursionError, ValueError, TypeError):
        return "", iter([Attachment(None, "message/rfc822", raw)])
    plain: list[Message] = []
    html: list[Message] = []
    others: list[Message] = []
    for part in leaves:
        kind = part.get_content_type()
        if _filename(part) or part.get_content_disposition() == "attachment":
            others.append(part)
        elif kind == "text/plain" or kind.startswith("multipart/"):  # One whose boundary never came.
            plain.append(part)
        else:
            (html if kind == "text/html" else others).append(part)
    text = "\n".join(map(_text, plain)).strip() or _without_tags("\n".join(map(_text, html)))
    return text, (Attachment(_filename(each), _kind(each), _bytes(each)) for each in others)


def _leaves(part: Message) -> Iterator[Message]:
    """A forwarded message is one leaf."""
    if part.is_multipart() and part.get_content_maintype() == "multipart":
        for each in part.get_payload():
            assert isinstance(each, Message)
            yield from _leaves(each)
    else:
        yield part


def _kind(part: Message) -> str:
    return _unescape(part.get_content_type())[:100]


def _filename(part: Message) -> str | None:
    """The last step of its path, so that a job that saves it stays in its folder."""
    try:
        name = words(_unescape(part.get_filename() or ""))
    except (ValueError, TypeError):
        return None
    name = "".join(each for each in name.replace("\\", "/").rpartition("/")[2] if each.isprintable())
    return name[-255:] if name.strip(". ") else None


def _bytes(part: Message) -> bytes:
    if not part.is_multipart():
        payload = part.get_payload(decode=True)
        return payload if isinstance(payload, bytes) else b""
    with suppress(RecursionError, MessageError, ValueError):
        inner = (each for each in part.get_payload() if isinstance(each, Message))
        return b"".join(each.as_bytes(policy=Compat32(max_line_length=0)) for each in inner)
    return b""


def _text(part: Message) -> str:
    charset = None
    with suppress(ValueError, TypeError):
        charset = part.get_content_charset()
    return _decode(_bytes(part), charset).replace("\r\n", "\n")


def _decode(raw: bytes, charset: str | None) -> str:
    name = (charset or "").partition("*")[0].lower()  # A language may follow the star.
    if known := bodies.charset_of(f";charset={_WIDER.get(name, name)}"):
        return raw.decode(known, "replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("utf-8" if name == "utf-8" else "cp1252", "replace")


def _unescape(text: str) -> str:
    """The parser keeps each byte outside ASCII as a surrogate."""
    return _decode(text.encode("utf-8", "surrogateescape"), None)


class _Stripper(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in ("br", "p", "div", "tr", "li", "h1", "h2", "h3", "blockquote"):
            self.pieces.append("\n")
        elif tag in ("td", "th"):
            self.pieces.append(" ")

    def handle_data(self, data: str) -> None:
        if self.cdata_elem is None:  # Not in a script or a style.
            self.pieces.append(data.replace("\n", " "))


def _without_tags(html: str) -> str:
    stripper = _Stripper()
    with suppress(AssertionError, ValueError):  # What it raises on some malformed declarations.
        stripper.feed(html + "<p>")  # The tag flushes the last of the text.
    lines = (" ".join(line.split()) for line in "".join(stripper.pieces).split("\n"))
    return "\n".join(filter(None, lines))
