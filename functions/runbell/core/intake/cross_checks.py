"""A cross-check's items: find those that never arrived, say so, and take them in.

An item that is missing but within its grace is stored as awaited, as the next pass may not list it.
"""

from dataclasses import asdict, replace
from itertools import islice

from runbell import providers
from runbell.aws.writes import Delete, Item, Key, Put
from runbell.core.alerting import alerts
from runbell.core.intake import events, polls, rejections
from runbell.core.intake.arrivals import Arrivals
from runbell.core.store import blobs, keys
from runbell.core.store.engine import Engine
from runbell.core.store.leases import Lease
from runbell.core.store.records import Pass
from runbell.core.store.sources import Source
from runbell.parsing import bodies
from runbell.parsing.draft import MAX_BODY, Draft
from runbell.parsing.times import format_duration
from runbell.providers import overrides

_BATCH = 100
_NAMED = 10


class Checking:
    """One pass. Everything is judged as of its start."""

    def __init__(self, engine: Engine, source: Source, lease: Lease[Pass]) -> None:
        self._engine, self._source, self._rule = engine, source, source.definition["cross_check"]
        self._now: int = lease.item["began_at"]
        self._good_at: int = lease.item.get("good_at", 0)
        self._arrivals = Arrivals(engine, source)
        self._arrivals.catch_up(lease)
        self._oldest = max(source.created_at, self._now - self._arrivals.memory)
        self._partition = keys.partition(source.workspace, "awaited", source.name)
        self._awaited: dict[str, int] = {
            each["id"]: each["since"] for each in engine.table.query(self._partition)
        }
        self._unlisted = set(self._awaited)
        self._overdue: dict[str, Draft] = {}
        self._missing = self._repaired = 0
        self._examples: list[str] = []

    def prepare(self, draft: Draft) -> list[str]:
        """Only an item that is repaired needs more than its id."""
        return []

    def take(self, drafts: list[Draft]) -> None:
        listed = {each.id or "": each for each in drafts if each.time is None or each.time >= self._oldest}
        self._unlisted -= listed.keys()
        arrived = self._arrivals.among(listed)
        self._forget(list(arrived))
        for id, draft in listed.items():
            if id not in arrived:
                self._judge(id, draft)
        if len(self._overdue) >= _BATCH or sum(len(each.body) for each in self._overdue.values()) > MAX_BODY:
            self._report()

    def finish(self) -> None:
        # Those that were overdue at the last good pass were reported then.
        cutoff = self._good_at - self._rule["grace"]
        self._forget([id for id in self._unlisted if self._awaited[id] <= cutoff])
        waiting = iter(sorted(self._unlisted & self._awaited.keys()))
        while batch := list(islice(waiting, 10)):
            self.take(
                [self._draft(each) for each in self._engine.table.get_many(map(self._key, batch)).values()]
            )
        self._report()
        if not self._missing:
            alerts.clear(self._engine, self._source.workspace, "drift", self._source.name)
            return
        message = f"{self._missing:,} never arrived, such as {', '.join(self._examples)}"
        rejections.record(self._engine, self._source, 404, "never_arrived", message, noted=True)

    def _judge(self, id: str, draft: Draft) -> None:
        since: int = self._awaited.get(id, self._now) if draft.time is None else draft.time
        if since + self._rule["grace"] <= self._now:
            self._overdue[id] = draft
        elif self._awaited.get(id) != since:
            at = self._key(id)
            described = asdict(replace(draft, body=b"", data=None))
            item: Item = {"id": id, "since": since, "draft": described}
            item["body"] = blobs.pack(self._engine, at, draft.body)
            item["ttl"] = keys.ttl(self._now + self._rule["grace"] + polls.KEPT)
            self._engine.table.write(Put(at, item))
            self._awaited[id] = since

    def _draft(self, awaited: Item) -> Draft:
        body = blobs.unpack(self._engine, awaited["body"])
        return Draft(**awaited["draft"] | {"body": body, "data": bodies.parse(body, "json")})

    def _report(self) -> None:
        """The alert comes first: after the repair, a pass that was cut short would find nothing to tell."""
        overdue, self._overdue = self._overdue, {}
        if not overdue:
            return
        mended = {id: draft for id, draft in overdue.items() if draft.type and self._rule["repair"]}
        self._missing += len(overdue)
        self._repaired += len(mended)
        self._examples += [repr(id[:60]) for id in islice(overdue, _NAMED - len(self._examples))]
        source, grace = self._source, format_duration(self._rule["grace"])
        alerts.open_(
            self._engine,
            source.workspace,
            "drift",
            source.name,
            f"{self._missing:,} of the items that the cross-check of {source.shown} lists had not arrived "
            f"after {grace}. It takes in {self._repaired:,} of them.",
            owner=source.definition["owner"],
            commands=[f"sources rejections {source.shown}", f"events --source {source.shown}"],
        )
        drafts = [self._as_sent(draft) for draft in mended.values()]
        window = polls.window(source, "cross_check")
        events.accept(self._engine, source, drafts, window=window, via="cross_check")
        self._arrivals.add(mended)
        self._forget(list(mended))

    def _as_sent(self, draft: Draft) -> Draft:
        """Triggers' keys and the source's `self` must treat it as they would have treated the webhook."""
        definition, id, version = self._source.definition, draft.id, draft.version
        if definition["provider"]:
            providers.describe(definition, draft)
        for problem in overrides.lay_over(draft, definition):
            rejections.record(self._engine, self._source, 200, "bad_item", f"a repaired item {problem}")
        return replace(draft, id=id, version=version) if self._arrivals.by_id else draft

    def _key(self, id: str) -> Key:
        return Key(self._partition, keys.digest(id))

    def _forget(self, ids: list[str]) -> None:
        gone = [self._key(id) for id in ids if self._awaited.pop(id, None) is not None]
        self._engine.each(lambda at: self._engine.table.write(Delete(at)), gone)
