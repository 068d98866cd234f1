"""Checks what a job gives `sleep`, `wait`, `ask` and `map`, and makes it plain data."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import islice
from typing import Any
from uuid import UUID

from runbell.errors import Fail
from runbell.parsing import bodies
from runbell.parsing.spelling import SLACK_ADDRESS
from runbell.parsing.times import from_datetime, to_duration
from runbell.runtime import results
from runbell.runtime.protocol import Asked

MAX_QUESTION = 4000
MAX_CHOICES = 20
MAX_ITEMS = 10_000
MAX_ITEMS_SIZE = 32 * 1024 * 1024
_ADDRESS = r"[!-?A-~]{1,64}@[A-Za-z0-9.-]{1,190}|" + SLACK_ADDRESS


def duration(value: Any) -> int:
    """One that is worked out from a deadline is negative once that has passed."""
    if isinstance(value, bool):
        raise Fail(f"a wait needs a length, such as '3d', and not {value}")
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    try:
        return 0 if isinstance(seconds, int | float) and seconds < 0 else to_duration(value)
    except ValueError as error:
        raise Fail(f"a wait needs a length: {error}") from None


def length_or_end(until: Any) -> tuple[int, int | None]:
    if isinstance(until, str) and re.match(r"\d{4}-", until):  # As a step gives a datetime back.
        with suppress(ValueError):
            until = datetime.fromisoformat(until)
    if isinstance(until, date) and not isinstance(until, datetime):
        raise Fail(f"{until} is a whole day: give a datetime, with its time zone")
    if not isinstance(until, datetime):
        return duration(until), None
    if until.utcoffset() is None:
        raise Fail(f"{until} has no time zone: give a datetime that has one, as run.now has")
    return 0, from_datetime(until)


def entity(value: Any) -> str:
    """As a source would give it."""
    from runbell.providers import fields  # It loads the providers, which most jobs do not need.

    if (text := fields.text(str(value) if isinstance(value, UUID) else value)) is None:
        raise Fail(f"an entity is text or a number, such as an invoice's id, and not {repr(value)[:80]}")
    return text


def text(what: str, value: Any, most: int = 512) -> str:
    if not isinstance(value, str) or not value.strip() or len(value) > most:
        raise Fail(f"{what} must be text of 1 to {most:,} characters")
    return value


def is_address(to: Any) -> bool:
    return isinstance(to, str) and bool(re.fullmatch(_ADDRESS, to))


def asked(question: Any, to: Any, data: Any, choices: Any) -> Asked:
    if to is not None and not is_address(to):
        raise Fail(f"cannot ask: {repr(to)[:80]} is neither an email address nor slack:SECRET")
    if choices is not None:
        if not isinstance(choices, list | tuple) or not 0 < len(choices) <= MAX_CHOICES:
            raise Fail(f"cannot ask: choices must be a list of 1 to {MAX_CHOICES} texts")
        choices = list(dict.fromkeys(text("each choice", each, 200) for each in choices))
    try:
        data = results.kept(data)
    except bodies.BodyError as error:
        raise Fail(f"cannot ask: its data cannot be kept: {error}") from None
    return Asked(question=text("a question", question, MAX_QUESTION), to=to, data=data, choices=choices)


def items(given: Any) -> list[Any]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise Fail(f"run.map takes a list of items, and not a {type(given).__name__}")
    listed, size = list(islice(given, MAX_ITEMS + 1)), 0
    if len(listed) > MAX_ITEMS:
        raise Fail(f"a map takes {MAX_ITEMS:,} items: split them over several maps, or give each case a few")
    for number, item in enumerate(listed):
        try:
            listed[number] = results.kept(item)
        except bodies.BodyError as error:
            raise Fail(f"item {number} of the map cannot be kept: {error}") from None
        if (size := size + len(bodies.encode(listed[number]))) > MAX_ITEMS_SIZE:
            raise Fail(
                f"a map's items may come to {MAX_ITEMS_SIZE >> 20} MB: give ids, and let the cases load them"
            )
    return listed
