"""Pages of runs. Each filter has keys or an index of its own, so no page reads the history."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Self

from runbell.core.deploy import triggers
from runbell.core.intake import events
from runbell.core.operate import todo
from runbell.core.runs import causes, waits
from runbell.core.store import keys, paging, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.paging import Page
from runbell.core.store.records import Row, Run, Seen
from runbell.core.store.states import Reason, Status

MAX_MERGED = 30


@dataclass(frozen=True)
class Filters:
    trigger: str | None = None
    job: str | None = None
    status: Status | None = None
    reason: Reason | None = None
    event_id: str | None = None
    since: int | None = None
    until: int | None = None
    """Both are of `created_at`, and inclusive."""
    unresolved: bool | None = None
    cause: str | None = None
    as_of: int | None = None
    """Leaves out the runs that were made, or ended, after this time."""

    def implied(self) -> Self:
        """A cause has one status, and stands for unresolved runs unless others are asked for."""
        if self.cause is None:
            return self
        status = causes.status_of(self.cause)
        unresolved = status in states.BAD if self.unresolved is None else self.unresolved
        return replace(self, status=self.status or status, unresolved=unresolved)

    def admit(self, run: Run) -> bool:
        actual = {
            "trigger": keys.name_of(run),
            "job": run["job"],
            "status": run["status"],
            "reason": run.get("reason"),
            "unresolved": "unresolved" in run,
            "event_id": run.get("event_id", run["event"]),
        }
        return (
            all(getattr(self, name) in (None, value) for name, value in actual.items())
            and (self.as_of is None or run.get("ended_at", run["created_at"]) <= self.as_of)
            and (self.cause is None or ((cause := causes.of(run)) is not None and cause.id == self.cause))
        )


def found(engine: Engine, workspace: str, ids: Iterable[str]) -> dict[str, Run]:
    """The runs to show of these ids, each with the reason for which it waits now."""
    stored = run_items.many(engine, workspace, ids).values()
    return {run["sk"]: run for run in waits.as_of_now(engine, stored) if not keys.expired(run, engine.now())}


def runs(
    engine: Engine, workspace: str, filters: Filters, limit: int, cursor: str | None = None
) -> Page[Run]:
    filters = filters.implied()
    page = 100 if filters.cause else 0  # Its runs may be few among many.
    rows = entries(engine, workspace, filters, cursor, max(limit + 2, page))
    return paging.page(rows, partial(_admitted, engine, workspace, filters), limit, None)


def oldest_runs(
    engine: Engine, workspace: str, filters: Filters, limit: int, cursor: str | None
) -> Page[Run]:
    """Oldest first. The cursor also names the newest run that there was at first, where the pages end."""
    filters = filters.implied()
    if cursor:
        after, _, last = cursor.partition(",")
    else:
        after, last = "", next((each["sk"] for each in entries(engine, workspace, filters, None, 1)), "")
    low = max(keys.between(filters.since, None, None)[0], after)
    if low > last:
        return [], None
    candidates = _candidates(engine, workspace, filters, low, last, limit + 2, reverse=False)
    rows = (each for each in candidates if low <= each["sk"] <= last and each["sk"] != after)
    kept, following = paging.page(rows, partial(_admitted, engine, workspace, filters), limit, None)
    return kept, following and f"{following},{last}"


def going_on_at(first: str, newest: str, following: str | None) -> str:
    """The cursor for the rest of a page of `oldest_runs`, from the run `first` on."""
    return f"{first[:-1]},{following.partition(',')[2] if following else newest}"


def _admitted(engine: Engine, workspace: str, filters: Filters, batch: list[Row]) -> list[Run]:
    stored = found(engine, workspace, (each["sk"] for each in batch)).values()
    kept = [run for run in stored if filters.admit(run)]
    if filters.cause and filters.unresolved:  # As a cause is counted: each event once.
        return [each.run for each in todo.of_each(engine, kept) if each.todo != "replaced"]
    return kept


def entries(engine: Engine, workspace: str, filters: Filters, cursor: str | None, page: int) -> Iterator[Row]:
    """The keys of the runs that `filters` may admit, newest first."""
    low, high = keys.between(filters.since, filters.until, cursor)
    return (
        each for each in _candidates(engine, workspace, filters, low, high, page) if low <= each["sk"] < high
    )


def _candidates(
    engine: Engine, workspace: str, filters: Filters, low: str, high: str, page: int, *, reverse: bool = True
) -> Iterator[Row]:
    def stream(partition: str, index: str | None) -> Iterator[Row]:
        return engine.table.query(partition, index=index, low=low, high=high, reverse=reverse, page=page)

    if filters.event_id is not None:
        if (since := _scattered_since(engine, workspace, filters.event_id)) is None:
            named = events.find(engine, workspace, filters.event_id)
            ids = {each for event in named for each in events.run_ids(engine, event)}
            return (Row(sk=each) for each in sorted(ids, reverse=reverse))
        low = max(low, since)
    if filters.status in ("queued", "running"):
        return iter(
            sorted(run_items.in_hand(engine, workspace), key=lambda each: each["sk"], reverse=reverse)
        )
    labels, owners = _labels(filters), _triggers(engine, workspace, filters)
    if owners is not None and len(owners) > 1 and len(owners) * len(labels or [None]) > MAX_MERGED:
        owners = None
    if labels is None and owners is None:
        streams = [stream(keys.partition(workspace, "runs"), "list")]
    elif labels is None:
        streams = [stream(run_items.runs_partition(workspace, name), None) for name in owners or ()]
    elif owners is None:
        streams = [stream(keys.state_partition(workspace, label), "state") for label in labels]
    else:
        partitions = (keys.state_partition(workspace, label, name) for label in labels for name in owners)
        streams = [stream(partition, "trigger_state") for partition in partitions]
    return heapq.merge(*streams, key=lambda each: each["sk"], reverse=reverse)


def _scattered_since(engine: Engine, workspace: str, event_id: str) -> str | None:
    """None if a page can find all the events of an id. Otherwise its runs are sought among those since.

    A dedupe claim names only the first and the latest arrival, and all between them would have to be read.
    """
    most = paging.MAX_READ
    stored = list(islice(engine.table.query(events.seen_partition(workspace, event_id), page=most), most))
    if len(stored) == most:
        return ""
    claims: list[Seen] = [each for each in stored if "event" in each]
    again = [each for each in claims if each["first"] != each["event"]]
    for claim in again:
        stream = events.key(workspace, claim["event"]).pk
        if not engine.table.count(stream, claim["first"], claim["event"], most // len(again)).whole:
            return min(each["first"] for each in claims)[: keys.STAMP]
    return None


def _labels(filters: Filters) -> list[str] | None:
    """The partitions of the state indexes that hold the answer, or None if they do not hold all of it."""
    labels = [
        states.label(status, reason, unresolved)
        for status, reasons in states.REASONS.items()
        for reason in reasons
        for unresolved in ((False, True) if status in states.BAD else (False,))
        if filters.status in (None, status)
        and (filters.reason in (None, reason) or _may_become(status, reason, filters))
        if filters.unresolved in (None, unresolved)
    ]
    return None if None in labels else [label for label in dict.fromkeys(labels) if label]


def _may_become(status: Status, reason: Reason | None, filters: Filters) -> bool:
    """A run in line is indexed under the reason that it had when it joined."""
    return status == "waiting" and reason in states.BLOCKED and filters.reason in states.BLOCKED


def _triggers(engine: Engine, workspace: str, filters: Filters) -> list[str] | None:
    if filters.trigger is not None:
        return [filters.trigger] if keys.is_name(filters.trigger) else []
    if filters.job is None:
        return None
    if not keys.is_name(filters.job):
        return []
    named = engine.table.query(triggers.job_partition(workspace, filters.job), page=MAX_MERGED + 1)
    return [each["sk"] for each in islice(named, MAX_MERGED + 1)]
