"""A tool's JSON lines, read from output that may hold anything else between them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

LONGEST = 16 * 1024 * 1024
"""Bytes. A longer line is passed over, so that output with no line end cannot fill the memory."""
_MOST = 10**12


class Lines:
    def __init__(self) -> None:
        self._begun = bytearray()
        self._is_too_long = False

    def feed(self, chunk: bytes) -> Iterator[dict[str, Any]]:
        """The objects whose lines end in this chunk."""
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            self._extend(end)
            line, self._begun, self._is_too_long = self._begun, bytearray(), False
            if isinstance(found := _parse(line), dict):
                yield found
        self._extend(rest)

    def _extend(self, piece: bytes) -> None:
        self._is_too_long |= len(self._begun) + len(piece) > LONGEST
        if self._is_too_long:
            self._begun.clear()
        else:
            self._begun += piece


def _parse(line: bytearray) -> object:
    if b'"type"' in line:
        with suppress(ValueError, RecursionError):
            return json.loads(line.decode("utf-8-sig", "replace"))
    return None


def number(holder: Any, key: str) -> float:
    """Zero for what is missing, or is no amount."""
    found = holder.get(key) if isinstance(holder, dict) else None
    return found if isinstance(found, int | float) and 0 < found < _MOST else 0


def count(holder: Any, key: str) -> int:
    return int(number(holder, key))


def objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
