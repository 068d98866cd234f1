"""The latest events of many sources, from their summaries."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from runbell.core.intake import events
from runbell.core.operate import browsing
from runbell.core.operate.summaries import Note, Summaries
from runbell.core.store import feeds, keys, paging
from runbell.core.store.engine import Engine
from runbell.core.store.paging import Page
from runbell.core.store.records import Event


def last_arrivals(engine: Engine, workspace: str, sources: Sequence[str]) -> dict[str, str | None]:
    """`events.last_arrival` for each."""
    if len(sources) > feeds.FEW:
        return _Streams(engine, workspace, sources).last_arrivals()
    queried = engine.each(lambda name: events.last_arrival(engine, workspace, name), sources)
    return dict(zip(sources, queried, strict=True))


def page(engine: Engine, workspace: str, span: browsing.Span, limit: int) -> Page[Event]:
    """The same as `browsing.stored_events`."""
    if len(span.sources) > feeds.FEW:
        return _Streams(engine, workspace, span.sources).page(span, limit)
    return browsing.stored_events(engine, workspace, span, limit)


def _note(event: Event | None) -> Note:
    """There is no event for the stamp of a replay, or of a run that an operator started."""
    return None if event is None else {"arrived": "via" not in event}


class _Streams:
    def __init__(self, engine: Engine, workspace: str, sources: Sequence[str]) -> None:
        self._engine, self._workspace, self._sources = engine, workspace, sources
        self._summaries = Summaries(engine, feeds.Topic(workspace, "events"), sources)
        self._read: dict[str, Event] = {}

    def last_arrivals(self) -> dict[str, str | None]:
        """Each event is read, as it may have been deleted."""
        known = self._summaries.known
        heads = {name: self._last_arrival(name) for name in known}
        self._fetch(filter(None, heads.values()))

        def is_sure(name: str) -> bool:
            return (
                name in known
                and heads[name] == self._last_arrival(name)
                and bool(heads[name] or not known[name].more)
            )

        def query(name: str) -> list[Event]:
            read = []
            for event in self._query(name, 2):
                read.append(event)
                if "via" not in event:
                    break
            return read

        unsure = [name for name in self._sources if not is_sure(name)]
        for name, read in zip(unsure, self._engine.each(query, unsure), strict=True):
            heads[name] = next((each["sk"] for each in read if "via" not in each), None)
            self._summarise(name, read, more=heads[name] is not None)
        self._summaries.store()
        return heads

    def page(self, span: browsing.Span, limit: int) -> Page[Event]:
        engine, known = self._engine, self._summaries.known
        (low, high), now = keys.between(span.since, span.until, span.cursor), engine.now()
        shallow = [
            name
            for name in self._sources
            if name not in known or (known[name].more and len(known[name].stamps()) < feeds.NEWEST // 2)
        ]
        queried = engine.each(
            lambda name: list(islice(self._query(name, feeds.NEWEST), feeds.NEWEST)), shallow
        )
        for name, read in zip(shallow, queried, strict=True):
            self._summarise(name, read, more=len(read) == feeds.NEWEST)

        def stream(name: str) -> Iterator[Event]:
            """First the references that are known. Only a busy source gets to the end of those."""
            references = [keys.reference(stamp, keys.stream(name)) for stamp in known[name].stamps()]
            yield from (Event(sk=each) for each in references if low <= each <= high)
            if known[name].more:
                last = min([high, *references[-1:]])
                size = limit // 2 + 2 if references and references[-1] < high else span.share(limit)
                yield from (
                    each for each in self._query(name, size, low, last) if each["sk"] not in references
                )

        def load(batch: list[Event]) -> Iterator[Event]:
            self._read |= {each["sk"]: each for each in batch if "pk" in each}
            self._fetch(each["sk"] for each in batch)
            stored = (self._read[each["sk"]] for each in batch if each["sk"] in self._read)
            return (each for each in stored if not events.is_expired(each, now))

        found = paging.page(browsing.newest_first(engine, map(stream, span.sources)), load, limit, high)
        self._summaries.store()
        return found

    def _last_arrival(self, name: str) -> str | None:
        notes = self._summaries.known[name].notes.items()
        stamps = (stamp for stamp, note in notes if note is not None and note.get("arrived", True))
        return next((keys.reference(stamp, keys.stream(name)) for stamp in stamps), None)

    def _query(
        self, name: str, size: int, low: str | None = None, high: str | None = None
    ) -> Iterator[Event]:
        partition = events.stream(self._workspace, name)
        return self._engine.table.query(partition, low=low, high=high, reverse=True, page=size)

    def _fetch(self, references: Iterable[str]) -> None:
        wanted = [events.key(self._workspace, each) for each in references if each not in self._read]
        stored = self._engine.table.get_many(wanted)
        self._read |= {at.sk: event for at, event in stored.items()}
        for at in wanted:
            note = _note(stored.get(at))
            self._summaries.note(keys.source_of(at.sk), at.sk[: keys.STAMP], note, spares=note is None)

    def _summarise(self, name: str, read: list[Event], *, more: bool) -> None:
        self._read |= {each["sk"]: each for each in read}
        notes = {each["sk"][: keys.STAMP]: _note(each) for each in read}
        self._summaries.queried(name, notes, more=more)
