"""Lists: their query, their cursors, and pages that end early when what they hold is large."""

import base64
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from runbell.api import replies
from runbell.api.inputs import Input
from runbell.api.routing import Call
from runbell.aws.writes import Item
from runbell.core.store import keys
from runbell.core.store.errors import Refused

T = TypeVar("T")

_ROOM = replies.MAX_REPLY - 100_000
_CHECK = 8


class Paging(Input):
    limit: int = Field(50, ge=1, le=100)
    cursor: str | None = Field(None, max_length=400, description="The `next` of the page before.")


class Page(BaseModel, Generic[T]):
    model_config = ConfigDict(defer_build=True)

    items: list[T]
    next: str | None = Field(description="Follow it until it is null: a page can be short, or empty.")


def cursor(call: Call, position: str | None) -> str | None:
    """The check catches a cursor that is damaged or from another workspace. It guards no secret."""
    if position is None:
        return None
    text = keys.digest([call.workspace, position], _CHECK) + position
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


def position(call: Call, given: str | None) -> str | None:
    if not given:
        return None
    with suppress(ValueError):
        found = base64.urlsafe_b64decode(f"{given}==").decode()[_CHECK:]
        if re.fullmatch("[!-~]+", found) and cursor(call, found) == given:
            return found
    raise Refused("cursor: this is not the `next` of an earlier page")


def page(
    call: Call,
    found: Sequence[T],
    following: str | None,
    view: Callable[[T], Item],
    place: Callable[[T], str] = itemgetter("sk"),  # type: ignore[assignment]
) -> Item:
    """`following` is the position after all that was `found`, and `place` gives the position after one."""
    items: list[Item] = []
    room = _ROOM
    for shown in _views(call, found, view):
        room -= replies.size(shown)
        if room < 0 and items:
            following = place(found[len(items) - 1])
            break
        items.append(shown)
    return {"items": items, "next": cursor(call, following)}


def _views(call: Call, found: Sequence[T], view: Callable[[T], Item]) -> Iterable[Item]:
    """A few at a time, as a view may read from the table or fetch megabytes from S3."""
    step = min(call.engine.threads, 10)
    for start in range(0, len(found), step):
        yield from call.engine.each(view, found[start : start + step])


def of_all(
    call: Call,
    query: Paging,
    every: Iterable[T],
    view: Callable[[T], Item],
    place: Callable[[T], str],
    *,
    reverse: bool = True,
) -> Item:
    """A page of a list that is bounded, and so is read whole. It is ordered by `place`."""
    start, ordered = position(call, query.cursor), sorted(every, key=place, reverse=reverse)
    if start is not None:
        ordered = [each for each in ordered if (place(each) < start if reverse else place(each) > start)]
    following = place(ordered[query.limit - 1]) if len(ordered) > query.limit else None
    return page(call, ordered[: query.limit], following, view, place)
