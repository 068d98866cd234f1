"""Pages of events, cases and triggers, newest first. Like `listing`, each reads a bounded amount."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter

from runbell.aws.writes import Item
from runbell.core.deploy import triggers
from runbell.core.intake import events
from runbell.core.operate import listing
from runbell.core.store import catalog, keys, paging
from runbell.core.store.engine import Engine
from runbell.core.store.paging import Page
from runbell.core.store.records import Event, Run, Trigger
from runbell.core.store.states import Status


@dataclass(frozen=True)
class Span:
    sources: Sequence[str]
    since: int | None = None
    until: int | None = None
    """Both are of the arrival, and inclusive."""
    cursor: str | None = None

    def share(self, limit: int) -> int:
        """How many events to read from each source at a time."""
        return max(limit // max(len(self.sources), 1), 10) + 2


def newest_first(engine: Engine, streams: Iterable[Iterator[Event]]) -> Iterator[Event]:
    """Merges streams that are each newest first. Their first reads go side by side."""
    begun = engine.each(lambda stream: chain(list(islice(stream, 1)), stream), streams)
    return iter(heapq.merge(*begun, key=itemgetter("sk"), reverse=True))


def stored_events(engine: Engine, workspace: str, span: Span, limit: int) -> Page[Event]:
    (low, high), now = keys.between(span.since, span.until, span.cursor), engine.now()
    size = span.share(limit)
    streams = [
        engine.table.query(events.stream(workspace, name), low=low, high=high, reverse=True, page=size)
        for name in span.sources
    ]
    newest = newest_first(engine, streams)
    return paging.page(newest, lambda batch: (e for e in batch if not events.is_expired(e, now)), limit, high)


def oldest_events(engine: Engine, workspace: str, span: Span, limit: int) -> Page[Event]:
    """Of one source."""
    low, high = keys.between(span.since, span.until, None)
    after = max(low, f"{span.cursor} " if span.cursor else "")
    stored = engine.table.query(events.stream(workspace, *span.sources), low=after, high=high, page=limit + 1)
    found = list(islice(stored, limit + 1))
    live = [each for each in found[:limit] if not events.is_expired(each, engine.now())]
    return live, found[limit - 1]["sk"] if len(found) > limit else None


@dataclass(frozen=True)
class _OfQueue(listing.Filters):
    queue: str = ""

    def admit(self, run: Run) -> bool:
        return (
            super().admit(run)
            and keys.stream_of(run["event"]) == keys.stream(self.queue)
            and "replayed_by" not in run
        )


def cases(
    engine: Engine, workspace: str, queue: str, status: Status | None, limit: int, cursor: str | None
) -> Page[Item]:
    """Each case is its `event`, its `runs` oldest first, and its position as `sk`."""
    if status is None:
        stored, following = stored_events(engine, workspace, Span([queue], cursor=cursor), limit)
        found: list[Item] = [{"sk": event["sk"], "event": event, "read": {}} for event in stored]
    else:
        found, following = _cases_by_run(engine, workspace, queue, status, limit, cursor)
    ids = [events.run_ids(engine, case["event"]) for case in found]
    runs = {id: run for case in found for id, run in case["read"].items()}
    runs |= listing.found(engine, workspace, [each for own in ids for each in own if each not in runs])
    return [
        case | {"runs": [runs[each] for each in own if each in runs]}
        for case, own in zip(found, ids, strict=True)
    ], following


def _cases_by_run(
    engine: Engine, workspace: str, queue: str, status: Status, limit: int, cursor: str | None
) -> Page[Item]:
    """Runs are indexed by status, so ten dead cases are found without reading a million that succeeded."""
    every = engine.table.query(keys.partition(workspace, "trigger"))
    consumers = [
        each["sk"]
        for each in every
        if queue in (catalog.definition(each)["source"], *each.get("former_sources", ()))
    ]
    filters = _OfQueue(trigger=consumers[0] if len(consumers) == 1 else None, status=status, queue=queue)
    runs, following = listing.runs(engine, workspace, filters, limit, cursor)
    stored = engine.table.get_many(events.key(workspace, run["event"]) for run in runs)
    return [
        {"sk": run["sk"], "event": event, "read": {run["sk"]: run}}
        for run in runs
        if (event := stored.get(events.key(workspace, run["event"])))
        and events.run_ids(engine, event)[-1] == run["sk"]
    ], following


def stored_triggers(
    engine: Engine, workspace: str, admit: Callable[[Trigger], bool], limit: int, cursor: str | None
) -> Page[Item]:
    """Each is the `trigger`'s item, and its position as `sk`."""

    def load(entries: list[Item]) -> Iterator[Item]:
        at = {catalog.key(workspace, "trigger", each["name"]): each["sk"] for each in entries}
        stored = engine.table.get_many(at).items()
        return ({"sk": at[key], "trigger": item} for key, item in stored if admit(item))

    order = engine.table.query(triggers.order_partition(workspace), high=cursor, reverse=True, page=limit + 2)
    return paging.page(order, load, limit, cursor)
