"""Which triggers have had runs since some moment, or which sources events, without asking each.

The `list` index has every run in time order, and every event that was stored without one. A feed folds what
has settled of it into the newest few stamps of each trigger or source, so a reader has only the rest to read.
It begins once there are more than a few, or with its first reader, and the heartbeat keeps it up. Like the
index, it is a hint that may lag.
"""

import heapq
import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from runbell.aws.writes import ABSENT, Key, Put, Update
from runbell.core.store import catalog, due, keys, records
from runbell.core.store.engine import Engine
from runbell.core.store.records import Row, Trigger
from runbell.core.store.telemetry import recoverable
from runbell.parsing.times import HOUR, MINUTE, SECOND

PARTITION = keys.partition("", "feed")
FEW = 5
"""So many triggers or sources are simply queried, which is no dearer and never lags."""
SETTLED = 90 * SECOND
"""A run is stamped before it is stored, by a function that can last a minute, and then the index lags."""
NEWEST = 21
"""How many stamps of each trigger or source are kept."""
FOLD = 500
"""So many stamps share one write."""
MAX_KEPT = 5000
MAX_READ = 20_000
_MIN_RETENTION = HOUR
_OVERLAP = 20 * MINUTE
"""A worker of the release before can go on emitting for a quarter of an hour after an upgrade."""

Stamps = dict[str, list[str]]
"""By trigger or source, newest first. A source's may also have some that no event of its own has."""


class Topic(NamedTuple):
    workspace: str
    kind: Literal["runs", "events"]

    @property
    def key(self) -> Key:
        return Key(PARTITION, self.workspace if self.kind == "runs" else f"{self.workspace}#events")


class News(NamedTuple):
    stamps: list[str]
    """Newest first."""
    whole: bool
    """Otherwise there may be older ones too."""


@dataclass(frozen=True)
class Feed:
    since: str
    read_to: str
    """Nothing that sorts before this is yet to appear, so a reader can take it as its position."""
    folded: Stamps
    rest: Stamps | None
    """None if there was too much to read."""

    def covers(self, position: str) -> bool:
        return self.rest is not None and position >= self.since

    def after(self, name: str, position: str) -> News | None:
        """What the trigger or source has had since then, or None if the feed cannot say."""
        if self.rest is None or not self.covers(position):
            return None
        folded = [each for each in self.folded.get(name, ()) if each > position]
        return News(
            [each for each in self.rest.get(name, ()) if each > position] + folded, len(folded) < NEWEST
        )


def settled(engine: Engine) -> str:
    return keys.floor(engine.now() - SETTLED)


def indexed_from(engine: Engine, deploys: Mapping[str, Any], mark: str) -> int:
    """For a deploy to put on `catalog.WORKSPACES`, given that item: when all code will be indexing events.

    An earlier release puts the item without it, so after a rollback the wait begins again.
    """
    return int(deploys.get(mark, engine.now() + _OVERLAP if deploys["names"] else 0))


def begin(engine: Engine, topic: Topic, count: int) -> None:
    """Call this before a workspace comes to have so many triggers or sources, and it has their whole past."""
    if count > FEW and engine.table.get(topic.key) is None:
        _start(engine, topic, records.Feed(dormant=True))


def read(engine: Engine, topic: Topic) -> Feed:
    item: records.Feed = engine.table.get(topic.key) or records.Feed()
    if "dormant" in item:
        with recoverable("waking a feed"):
            item |= engine.table.write(Update(topic.key, {"dormant": ABSENT}))
    return _follow(engine, topic, item)


def keep_up(engine: Engine) -> dict[Topic, Feed]:
    """Every feed that has been begun, but for those that can go on sleeping."""
    stored = {
        Topic(each["sk"].partition("#")[0], "events" if "#" in each["sk"] else "runs"): each
        for each in engine.table.query(PARTITION)
        if "dormant" not in each or _is_stale(engine, each)
    }
    followed = engine.each(lambda topic: _follow(engine, topic, stored[topic]), stored)
    return dict(zip(stored, followed, strict=True))


class _Index:
    """What the `list` index has on one topic."""

    def __init__(self, engine: Engine, topic: Topic) -> None:
        self._engine, self._topic = engine, topic
        self._triggers: dict[Key, Trigger] = {}
        self.since, self._routed_at = "", 0
        if topic.kind == "events":
            deploys = engine.table.get(catalog.WORKSPACES) or {}
            self.since = keys.floor(deploys.get("indexed_from", due.NEVER))
            self._routed_at = deploys.get("finished_at", due.NEVER)

    def stamps(self, entries: list[Row]) -> Stamps:
        if self._topic.kind == "events":
            wanted = {self._trigger_key(each) for each in entries if keys.kind_of(each) == "run"}
            self._triggers |= self._engine.table.get_many(wanted - self._triggers.keys())
        found: dict[str, set[str]] = {}
        for entry in entries:
            for name in self._subjects(entry):
                found.setdefault(name, set()).add(entry["sk"][: keys.STAMP])
        return {name: sorted(stamps, reverse=True) for name, stamps in found.items()}

    def _trigger_key(self, run: Row) -> Key:
        return catalog.key(self._topic.workspace, "trigger", keys.trigger_of(run["sk"]))

    def _subjects(self, entry: Row) -> Iterable[str]:
        if self._topic.kind == "runs":
            return [keys.trigger_of(entry["sk"])]
        if keys.kind_of(entry) == "event":
            return [keys.source_of(entry["sk"])]
        if (trigger := self._triggers.get(self._trigger_key(entry))) is None:
            return []
        # An old route is in use until the deploy that moves it has finished, and then in ingest's cache.
        may_be_old = keys.time_of(entry["sk"]) < max(trigger["changed_at"], self._routed_at) + SETTLED
        former = trigger.get("former_sources", ()) if may_be_old else ()
        return filter(None, [catalog.definition(trigger)["source"], *former])


def _follow(engine: Engine, topic: Topic, item: records.Feed) -> Feed:
    index = _Index(engine, topic)

    def read_on(feed: Feed) -> Feed:
        entries = _entries(engine, topic, feed.read_to)
        rest = index.stamps(entries) if len(entries) < MAX_READ else None
        return replace(feed, since=max(feed.since, index.since), rest=rest)

    if not item or _has_lapsed(engine, topic.workspace, item):
        return read_on(_start(engine, topic, item))
    stored = Feed(item["since"], item["read_to"], json.loads(zlib.decompress(item["stamps"])), None)
    feed, limit = read_on(stored), settled(engine)
    ready = sum(each < limit for stamps in (feed.rest or {}).values() for each in stamps)
    is_behind = stored.read_to < index.since <= limit  # It would give readers a position that it cannot use.
    is_busy, is_dormant = feed.rest is None or ready >= FOLD, "dormant" in item
    # Whoever wakes a feed leaves its folding to the next beat.
    if (is_busy and not is_dormant) or is_behind or _is_stale(engine, item):
        _store(engine, topic, item, _fold(engine, topic, index, stored), dormant=is_dormant and not is_busy)
    return feed


def _start(engine: Engine, topic: Topic, item: records.Feed) -> Feed:
    """A little way back, for a caller whose position is from the beat before."""
    start = min(keys.floor(engine.now() - 5 * MINUTE), _complete_to(engine, topic.workspace))
    return _store(engine, topic, item, Feed(start, start, {}, None), dormant="dormant" in item)


def _is_stale(engine: Engine, item: records.Feed) -> bool:
    return _age(engine, item) > _MIN_RETENTION // 2


def _age(engine: Engine, item: records.Feed) -> int:
    return engine.now() - keys.time_of(item["read_to"])


def _has_lapsed(engine: Engine, workspace: str, item: records.Feed) -> bool:
    """Whether runs could have come and expired since it was last kept up."""
    age = _age(engine, item)
    return age > _MIN_RETENTION and age > catalog.workspace(engine, workspace)["retention"]


def _complete_to(engine: Engine, workspace: str) -> str:
    """An event that matched many triggers is due until the tick makes its runs, which take its stamp."""
    timers = due.between(engine, due.TIMER, None, engine.now() + 15 * MINUTE)
    unmade = (each["sk"] for each in timers if each["pk"].startswith(keys.partition(workspace, "event", "")))
    return min([settled(engine), *(keys.floor(keys.time_of(each)) for each in unmade)])


def _entries(engine: Engine, topic: Topic, low: str, high: str | None = None) -> list[Row]:
    def query(listing: keys.Listing) -> Iterable[Row]:
        partition = keys.partition(topic.workspace, listing)
        return engine.table.query(partition, index="list", low=low, high=high, page=MAX_READ)

    runless = query("runless") if topic.kind == "events" else ()
    return list(islice(heapq.merge(query("runs"), runless, key=itemgetter("sk")), MAX_READ))


def _fold(engine: Engine, topic: Topic, index: _Index, feed: Feed) -> Feed:
    """It reads the index afresh: only a read made after `_complete_to` has all that came before that."""
    read_to = max(_complete_to(engine, topic.workspace), feed.read_to)
    entries = _entries(engine, topic, feed.read_to, read_to)
    if len(entries) == MAX_READ:
        read_to = entries[-1]["sk"][: keys.STAMP]
    new = index.stamps([each for each in entries if each["sk"] < read_to])
    folded = {
        name: [*new.get(name, ()), *feed.folded.get(name, ())][:NEWEST] for name in {*new, *feed.folded}
    }
    newest = sorted((each for stamps in folded.values() for each in stamps), reverse=True)
    since = max([feed.since, *newest[MAX_KEPT : MAX_KEPT + 1]])
    kept = {name: [each for each in stamps if each > since] for name, stamps in folded.items()}
    return Feed(since, read_to, {name: stamps for name, stamps in kept.items() if stamps}, None)


def _store(engine: Engine, topic: Topic, before: records.Feed, feed: Feed, *, dormant: bool) -> Feed:
    """Whoever loses a race to store it can still use what they read."""
    packed = zlib.compress(json.dumps(feed.folded).encode())
    item: records.Feed = {"since": feed.since, "read_to": feed.read_to, "stamps": packed}
    if dormant:
        item["dormant"] = True
    with recoverable("storing a feed"):
        engine.table.attempt(Put(topic.key, item, expect={"w": before.get("w")}))
    return feed
