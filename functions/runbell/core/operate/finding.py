"""Finds stored events by their id or their entity. Like any page, each reads a bounded amount."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter

from runbell.core.intake import events
from runbell.core.operate.browsing import Span, newest_first
from runbell.core.store import catalog, due, keys, paging
from runbell.core.store.engine import Engine
from runbell.core.store.paging import Page
from runbell.core.store.records import Event, Seen

_MOST_CLAIMS = 1000
_SCANNED = 200
"""Events in one read of all the sources that are searched."""


def page(
    engine: Engine, workspace: str, span: Span, limit: int, *, id: str | None, entity: str | None
) -> Page[Event]:
    """Newest first. With no `span.sources`, of any source, archived or not."""
    search = _Search(engine, workspace, span)
    streams = search.by_id(id) if id is not None else search.by_entity(entity or "")

    def is_wanted(event: Event) -> bool:
        is_named = id in (None, event.get("id", event["sk"])) and entity in (None, event.get("entity"))
        return is_named and not events.is_expired(event, engine.now())

    def load(batch: list[Event]) -> Iterator[Event]:
        """An entry that a scan has not read is only a reference."""
        whole = engine.table.get_many(
            events.key(workspace, each["sk"]) for each in batch if "type" not in each
        )
        stored = (each if "type" in each else whole.get(events.key(workspace, each["sk"])) for each in batch)
        return filter(is_wanted, filter(None, stored))

    merged = newest_first(engine, streams)
    once = (next(same) for reference, same in groupby(merged, itemgetter("sk")) if reference >= search.low)
    return paging.page(once, lambda batch: load(list(filter(search.covers, batch))), limit, search.high)


class _Search:
    def __init__(self, engine: Engine, workspace: str, span: Span) -> None:
        self._engine, self._workspace, self._sources = engine, workspace, span.sources
        self.low, self.high = keys.between(span.since, span.until, span.cursor)

    def covers(self, event: Event) -> bool:
        return not self._sources or keys.stream_of(event["sk"]) in map(keys.stream, self._sources)

    def by_id(self, id: str) -> list[Iterator[Event]]:
        """A dedupe claim names the first and the latest event of an id. Any between them take a scan."""
        stored = self._engine.table.query(events.seen_partition(self._workspace, id), page=_MOST_CLAIMS + 1)
        claims: list[Seen] = [each for each in islice(stored, _MOST_CLAIMS + 1) if "event" in each]
        if len(claims) > _MOST_CLAIMS:
            return self._scans(self._every_source(), "", "~")
        named = {*(each["event"] for each in claims), *[id] * keys.is_id(id)}
        again = [
            each for each in claims if each["first"] != each["event"] and self.covers({"sk": each["event"]})
        ]
        ends = sorted(end for each in again for end in (each["first"], each["event"]))
        scans = self._scans({keys.source_of(each) for each in ends}, ends[0], ends[-1]) if ends else []
        return [(Event(sk=each) for each in sorted(named, reverse=True)), *scans]

    def by_entity(self, entity: str) -> list[Iterator[Event]]:
        """Earlier releases did not index events, so theirs take a scan for as long as they are kept."""
        engine, partition = self._engine, events.entity_partition(self._workspace, entity)
        indexed = engine.table.query(
            partition, index="state", low=self.low, high=self.high, reverse=True, page=102
        )
        since = (engine.table.get(catalog.WORKSPACES) or {}).get("entities_from", due.NEVER)
        if since + catalog.workspace(engine, self._workspace)["retention"] < engine.now():
            return [indexed]
        return [indexed, *self._scans(self._every_source(), "", keys.floor(since))]

    def _every_source(self) -> Iterable[str]:
        return self._sources or catalog.workspace(self._engine, self._workspace)["sources"]

    def _scans(self, sources: Iterable[str], low: str, high: str) -> list[Iterator[Event]]:
        partitions = [events.stream(self._workspace, each) for each in sources]
        low, high, size = max(low, self.low), min(high, self.high), _SCANNED // max(len(partitions), 1) + 10
        return [
            self._engine.table.query(each, low=low, high=high, reverse=True, page=size) for each in partitions
        ]
