"""Where a sender puts an event's id, type and other fields.

A place is a path into `{headers, data}`, such as `data.event.id`, or a template of paths, such as
`{headers.x-github-event}.{data.action}`. Places are joined by ` | `, and the first that is whole wins.
"""

import hashlib
import re
from functools import cache, partial
from typing import Any

from runbell.parsing import times

MAX_TEXT = 512

_LAST_INSTANT = 253_402_300_799_999  # The end of year 9999.
_LAST_SECOND = 10**11  # As seconds this is year 5138, and as milliseconds 1973.


def text(value: Any) -> str | None:
    """A string or number as bounded, valid UTF-8 text. Values that differ stay different."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    raw = str(value).encode("utf-8", "backslashreplace")
    clean = raw.decode()
    if len(clean) > MAX_TEXT:
        return f"{clean[: MAX_TEXT - 65]}~{hashlib.sha256(raw).hexdigest()}"
    return clean if clean.strip() else None


def instant(value: str | None) -> int | None:
    """An ISO 8601 time, or Unix seconds or milliseconds. Anything else is no time."""
    if value is None:
        return None
    if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", value):
        number = float(value)
        found = round(number * times.SECOND if number < _LAST_SECOND else number)
    else:
        try:
            found = times.parse_time(value)
        except ValueError:
            return None
    return found if 0 <= found <= _LAST_INSTANT else None


def dig(value: Any, path: str) -> Any:
    for key in path.split("."):
        if isinstance(value, list) and key == "0" and value:
            value = value[0]
        elif isinstance(value, dict):
            value = value.get(key)
        else:
            return None
    return value


def find(places: str, document: dict[str, Any]) -> str | None:
    for pieces in _templates(places):
        values = [text(dig(document, path)) for path in pieces[1::2]]
        if all(values):
            return text(pieces[0] + "".join(f"{a}{b}" for a, b in zip(values, pieces[2::2], strict=True)))
    return None


def put(places: str, value: str, document: dict[str, Any]) -> None:
    """The reverse of `find`: write a value to the first place whose shape it has."""
    if find(places, document) == value:
        return
    for pieces in _templates(places):
        match = re.fullmatch("(.+?)".join(map(re.escape, pieces[::2])), value, re.DOTALL)
        if match and all(map(partial(_set, document), pieces[1::2], match.groups())):
            return
    raise ValueError(f"this provider carries {value!r} in the body ({places}), so send a JSON object")


def _set(target: Any, path: str, value: str) -> bool:
    *parents, last = path.split(".")
    for key in parents:
        if not isinstance(target := target.setdefault(key, {}), dict):
            return False
    target[last] = value
    return True


@cache
def _templates(places: str) -> list[list[str]]:
    """Each place as literal text and paths in turn, beginning and ending with text."""
    return [
        re.split(r"[{}]", place) if "{" in place else ["", place, ""]
        for place in places.split(" | ")
        if place
    ]
