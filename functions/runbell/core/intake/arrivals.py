"""Which ids have arrived on a source, as its cross-check's `match` sees them.

For `match: id` the dedupe claims say. For any other expr, each stored event leaves a mark under its value.
"""

from collections.abc import Iterable
from itertools import islice

from runbell.aws.writes import EXISTS, Key, Put, Update, key_of
from runbell.core.intake import events, polls
from runbell.core.store import keys
from runbell.core.store.engine import Engine
from runbell.core.store.leases import Lease
from runbell.core.store.records import Event, Pass, Seen
from runbell.core.store.sources import Source
from runbell.parsing import exprs
from runbell.parsing.times import SECOND
from runbell.providers import fields

_SETTLED = 40 * SECOND
"""An event is stamped before it is stored, by a request that can last for 29 s."""


class Arrivals:
    def __init__(self, engine: Engine, source: Source) -> None:
        self._engine, self._source = engine, source
        self._match: str = source.definition["cross_check"]["match"].strip()
        self.by_id = self._match == "id"

    @property
    def memory(self) -> int:
        """For how long an arrival is sure to leave a trace."""
        least = self._source.definition["dedupe_window"] if self.by_id else events.MIN_LIFE
        return max(least, self._source.retention)

    def among(self, ids: Iterable[str]) -> set[str]:
        """Those that arrived. Their traces are kept for as long as they are asked for."""
        engine, now = self._engine, self._engine.now()
        wanted = {each: self._key(each) for each in ids}
        stored = engine.table.get_many(wanted.values())
        traces = {each: stored[at] for each, at in wanted.items() if at in stored}
        if self.by_id:
            rest = [each for each in wanted if each not in traces]
            found = zip(rest, engine.each(self._any_version, rest), strict=True)
            traces |= {each: claim for each, claim in found if claim}
        longer = {"ttl": keys.ttl(now + polls.KEPT)}
        fading = [key_of(trace) for trace in traces.values() if polls.is_fading(trace, now)]
        engine.each(lambda at: engine.table.attempt(Update(at, longer, when=EXISTS)), fading)
        return set(traces)

    def add(self, ids: Iterable[str]) -> None:
        """With `match: id`, this also makes a later event with that id and no version a duplicate."""
        engine, now = self._engine, self._engine.now()

        def mark(at: Key) -> None:
            if self.by_id:
                until = now + polls.window(self._source, "cross_check")
                engine.table.write(polls.renewing(self._source, at, until))
            else:
                engine.table.write(Put(at, {"ttl": keys.ttl(now + max(polls.KEPT, self.memory))}))

        engine.each(mark, {self._key(each) for each in ids})

    def catch_up(self, lease: Lease[Pass]) -> None:
        """Mark the events stored since the last pass. A pass that is cut short keeps its place."""
        if self.by_id:
            return
        engine, settled = self._engine, keys.floor(self._engine.now() - _SETTLED)
        start = lease.item.get("read_to") if lease.item.get("read_for") == self._match else None
        unread = engine.table.query(events.stream(self._source.workspace, self._source.name), low=start)
        while batch := list(islice(unread, 100)):
            self.add(value for values in engine.each(self._values, batch) for value in values)
            place = min(batch[-1]["sk"] + "~", settled)
            engine.table.write(lease.holding({"read_to": place, "read_for": self._match}))

    def _values(self, event: Event) -> list[str]:
        try:
            found = exprs.evaluate(self._match, events.document(self._engine, event))
        except exprs.ExprError:  # An event of another shape matches no item.
            return []
        return [
            text for each in (found if isinstance(found, list) else [found]) if (text := fields.text(each))
        ]

    def _key(self, id: str) -> Key:
        if self.by_id:
            return events.seen_key(self._source, id, None)
        marks = keys.partition(self._source.workspace, "matched", keys.digest([self._match, id]))
        return Key(marks, self._source.name)

    def _any_version(self, id: str) -> Seen | None:
        name = self._source.name
        return self._engine.table.first(self._key(id).pk, low=f"{name}#", high=f"{name}#~")
