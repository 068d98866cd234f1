"""A page of any list, newest first, that reads a bounded amount however few items it keeps."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T", bound=Mapping[str, Any])
Page = tuple[list[T], str | None]
"""The items, and the cursor of the next page if there may be one."""

MAX_READ = 1000
"""A page that has read so many without filling up is returned as it is, with a cursor."""


def page(
    entries: Iterable[Any], load: Callable[[list[Any]], Iterable[T]], limit: int, cursor: str | None
) -> Page[T]:
    """`entries` descend by `sk`, and `load` turns a batch of them into the items to keep."""
    unread = (each for each in entries if each["sk"] < (cursor or "~"))
    found: list[T] = []
    read = 0
    while batch := list(islice(unread, 100 if read else limit + 1)):
        found += load(batch)
        if len(found) > limit:
            return found[:limit], found[limit - 1]["sk"]
        if (read := read + len(batch)) >= MAX_READ:
            return found, batch[-1]["sk"]
    return found, None
