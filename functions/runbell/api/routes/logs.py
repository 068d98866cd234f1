"""A run's log, read on from where the caller left off."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from aws_lambda_powertools.event_handler.api_gateway import Router
from pydantic import Field

from runbell.api import pages
from runbell.api.access import Call
from runbell.api.inputs import Input, Query
from runbell.core.operate.views import Time, View
from runbell.core.runs import live_logs, waits
from runbell.core.store import blobs, records, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Refused
from runbell.jobs import logs
from runbell.parsing.times import format_time, parse_time

router = Router()

_MOST = 200_000
"""Characters after which a reply ends. As JSON, each may take 12 bytes."""


class LogQuery(Input):
    cursor: str | None = Field(None, max_length=400, description="The `cursor` of the reply before.")


class LogPart(View):
    attempt: int = 0
    started_at: Time
    begins: bool = Field(description="Whether this is the first that the caller hears of this attempt.")
    log: str = Field(description="What is new. While the attempt goes on, whole lines only.")
    outcome: str = Field(description="`running`, until the attempt's last part.")
    error: str | None = None


class Log(View):
    items: list[LogPart] = Field(description="Oldest first.")
    cursor: str = Field(description="Ask again with it for what comes after.")
    more: bool = Field(description="Whether more can be had at once.")
    ended: bool = Field(description="Whether the run has ended and all its log has been given.")
    status: states.Status
    reason: states.Reason | None = None
    note: str | None = None
    wake_at: Time | None = None


class _Place(NamedTuple):
    """An attempt is known by its start, since a long history drops some and several may share a number."""

    started_at: int = 0
    nth: int = 0
    """Among those that started in that millisecond."""
    read: int = -1
    """Characters, or -1 if the caller has not heard of it."""


def _place(given: str | None) -> _Place:
    if given is None:
        return _Place()
    if not re.fullmatch(r"\d{1,15},\d{1,9},(-1|\d{1,15})", given):
        raise Refused("cursor: this is not the `cursor` of an earlier reply")
    return _Place(*map(int, given.split(",")))


def _attempts(engine: Engine, run: records.Run, since: int) -> Iterator[tuple[int, dict[str, Any]]]:
    """Those that started at or after a time, each with its start. Older history is not read."""
    found: list[dict[str, Any]] = []
    for chunk in reversed(run.get("history", [])):
        found[:0] = blobs.entries(engine, [chunk])
        if parse_time(found[0]["started_at"]) < since:
            break
    if run_items.is_under_way(run):
        begun = {"attempt": run["attempts"], "started_at": format_time(run_items.attempt_at(run))}
        found.append(begun | {"outcome": "running", "log": live_logs.get(engine, run)})
    return ((at, each) for each in found if (at := parse_time(each["started_at"])) >= since)


def _parts(engine: Engine, run: records.Run, start: _Place) -> Iterator[tuple[LogPart, _Place]]:
    """Each with the place after it."""
    last, nth = None, 0
    for at, attempt in _attempts(engine, run, start.started_at):
        last, nth = at, nth + 1 if at == last else 0
        if (at, nth) < start[:2]:
            continue
        read, goes_on = start.read if (at, nth) == start[:2] else -1, attempt["outcome"] == "running"
        text, reached = logs.after(attempt.get("log", ""), max(read, 0), goes_on=goes_on)
        if text or read < 0 or not goes_on:
            place = _Place(at, nth, reached) if goes_on else _Place(at, nth + 1)
            yield LogPart.build(attempt, log=text, begins=read < 0), place


@router.get("/v1/runs/<id>/log")
def get_log(call: Call, id: str, query: Query[LogQuery]) -> Log:
    """Read what a run's attempts have logged, or with a cursor, what they have logged since."""
    engine, place = call.engine, _place(pages.position(call, query.cursor))
    (run,) = waits.as_of_now(engine, [run_items.get(engine, call.workspace, id[:120])])
    items: list[LogPart] = []
    size, more = 0, False
    for part, following in _parts(engine, run, place):
        if more := size > _MOST:
            break
        items.append(part)
        size, place = size + len(part.log) + len(part.error or "") + 20, following
    ended = run["status"] in states.ENDED and not more and not run_items.is_under_way(run)
    cursor = pages.cursor(call, ",".join(map(str, place)))
    return Log.build(run, items=items, cursor=cursor, more=more, ended=ended)
