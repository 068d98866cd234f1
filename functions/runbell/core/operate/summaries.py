"""The newest items of many partitions, without a query for each.

A reader that has queried a partition stores a summary of what it found. Later readers take a hundred
summaries in one call, and add what the workspace's feed has had since. Nothing else writes them, and
one that cannot be trusted only means that the partition is queried again. So does one that is missing,
unless the feed is older than the partition and so has all of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from runbell.aws.writes import Key, Put
from runbell.core.store import blobs, catalog, due, feeds, keys, records, sources
from runbell.core.store.engine import Engine
from runbell.core.store.telemetry import recoverable
from runbell.parsing.times import HOUR

_WORTH_STORING = 50
"""Items that later readers would be spared."""

Note = dict[str, Any] | None
"""What is known of an item: empty if it has not been read, and None if it is never to be shown."""


@dataclass
class Summary:
    notes: dict[str, Note]
    """By stamp, newest first, with no item left out between them."""
    more: bool
    """The partition may have older items."""
    position: str
    queried_at: int
    until: int

    def stamps(self) -> list[str]:
        return [stamp for stamp, note in self.notes.items() if note is not None]

    def trim(self) -> None:
        if len(stamps := self.stamps()) > feeds.NEWEST:
            self.notes = {each: note for each, note in self.notes.items() if each > stamps[feeds.NEWEST]}
            self.more = True


def _as_first_made(engine: Engine, topic: feeds.Topic, names: Sequence[str]) -> dict[str, Summary]:
    """Each trigger or source had nothing then. The margin is for another machine's clock."""
    if topic.kind == "runs":
        field, at = "created_at", {catalog.key(topic.workspace, "trigger", name): name for name in names}
    else:
        field, at = "first_at", {sources.key(topic.workspace, name): name for name in names}
    made = {at[key]: item[field] for key, item in engine.table.get_many(at).items() if field in item}
    return {
        name: Summary({}, False, keys.floor(time - feeds.SETTLED), time, due.NEVER)
        for name, time in made.items()
    }


class Summaries:
    """Those of one request. `known` has the ones that are up to date."""

    def __init__(self, engine: Engine, topic: feeds.Topic, names: Sequence[str]) -> None:
        self._engine = engine
        self._partition = keys.partition(topic.workspace, "summary", topic.kind)
        self._feed = feeds.read(engine, topic)  # Before any query, whose position it is.
        self._changed: set[str] = set()
        self._worth = 0
        stored = engine.table.get_many(Key(self._partition, name) for name in names)
        past = {at.sk: self._opened(item) for at, item in stored.items()}
        new = _as_first_made(engine, topic, [name for name in names if name not in past])
        caught_up = {name: self._catch_up(name, each) for name, each in (past | new).items()}
        self.known = {name: summary for name, summary in caught_up.items() if summary}
        for name in new.keys() & self.known.keys():
            self._made(name)
        # The index may have lagged by more than was allowed for, so each request checks the stalest.
        stalest = min(self.known, key=lambda name: self.known[name].queried_at, default=None)
        if stalest and engine.now() - self.known[stalest].queried_at > HOUR:
            del self.known[stalest]

    def _opened(self, item: records.Summary) -> Summary:
        notes = dict(blobs.unpack_json(self._engine, item["notes"]))
        return Summary(notes, item["more"], item["position"], item["queried_at"], item["until"])

    def _catch_up(self, name: str, past: Summary) -> Summary | None:
        news = self._feed.after(name, past.position)
        if news is None or past.until <= self._engine.now():
            return None
        stamps = sorted({*news.stamps, *(past.notes if news.whole else ())}, reverse=True)
        summary = replace(
            past,
            notes={stamp: past.notes.get(stamp, {}) for stamp in stamps},
            more=past.more or not news.whole,
            position=max(past.position, self._feed.read_to),
        )
        summary.trim()
        return summary

    def note(self, name: str, stamp: str, note: Note, *, spares: bool) -> None:
        """`spares` says that a later reader who has this need not read the item."""
        notes = self.known[name].notes
        if spares and notes[stamp] != note:
            self._changed.add(name)
            self._worth += 1
        notes[stamp] = note

    def queried(self, name: str, notes: dict[str, Note], *, more: bool, until: int = due.NEVER) -> None:
        self.known[name] = Summary(notes, more, self._feed.read_to, self._engine.now(), until)
        self.known[name].trim()
        self._made(name)

    def _made(self, name: str) -> None:
        self._changed.add(name)
        self._worth += _WORTH_STORING

    def store(self) -> None:
        """Each is true as of its own position, so it does not matter which of two readers writes last."""
        if self._worth < _WORTH_STORING or not self._feed.covers(self._feed.read_to):
            return
        with recoverable("storing summaries"):
            puts = [self._putting(name, self.known[name]) for name in sorted(self._changed)]
            self._engine.table.write_many(puts)

    def _putting(self, name: str, summary: Summary) -> Put:
        at = Key(self._partition, name)
        # What is never shown is remembered only for as long as the feed would bring it up again.
        notes = [
            [each, note]
            for each, note in summary.notes.items()
            if note is not None or each > summary.position
        ]
        item: records.Summary = {"notes": blobs.pack_json(self._engine, at, notes), "more": summary.more}
        item |= {"position": summary.position}
        return Put(at, item | {"queried_at": summary.queried_at, "until": summary.until})
