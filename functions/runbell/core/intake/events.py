"""Accept: an event and its runs are stored in one conditional transaction, however the event came.

A stored event is found by its reference: its stamp, then `_source`, or `.trigger` for the events that a
schedule or an operator makes for one trigger. An event that came without an id has its reference as its id.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import EXISTS, NEW, Item, Key, Put, Update, Write, key_of
from runbell.core.store import blobs, due, keys, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict
from runbell.core.store.sources import Source
from runbell.parsing import bodies, exprs
from runbell.parsing.draft import Draft
from runbell.parsing.times import DAY, format_time

MAX_DIRECT_RUNS = 25
MIN_LIFE = 3 * DAY
"""However short the retention, an event must outlast an outage in which its runs stay queued."""


@dataclass(frozen=True)
class Accepted:
    id: str
    status: str
    runs: Sequence[Key] = ()


def stream(workspace: str, source: str) -> str:
    return keys.partition(workspace, "event", f"_{source}")


def key(workspace: str, reference: str) -> Key:
    return Key(keys.partition(workspace, "event", reference[keys.STAMP :]), reference)


def seen_partition(workspace: str, event_id: str) -> str:
    return keys.partition(workspace, "seen", keys.digest(event_id))


def seen_key(source: Source, event_id: str, version: str | None) -> Key:
    """The claim that makes a second arrival a duplicate, until its `until`."""
    return Key(seen_partition(source.workspace, event_id), f"{source.name}#{keys.digest(version, 16)}")


def build(engine: Engine, workspace: str, suffix: str, draft: Draft, retention: int) -> Item:
    at, now = key(workspace, engine.stamp() + suffix), engine.now()
    item = at._asdict() | {
        "id": draft.id,
        "type": draft.type,
        "version": draft.version,
        "time": draft.time,
        "entity": draft.entity,
        "origin": draft.origin,
        "correlation_id": draft.correlation_id,
        "causation_id": draft.causation_id,
        "depth": draft.depth or None,
        "parent_run": draft.parent_run,
        "fingerprint": _fingerprint(draft),
        "format": draft.format,
        "body": blobs.pack(engine, at, draft.body),
        "retention": retention,
        "ttl": keys.ttl(now + max(retention, MIN_LIFE)),
    }
    return {name: value for name, value in item.items() if value is not None}


def _fingerprint(draft: Draft) -> str:
    return draft.fingerprint or keys.digest(draft.body)


def envelope(event: Item) -> Item:
    """The event's public fields, but for `data`."""
    return {
        "id": event.get("id", event["sk"]),
        "source": event["sk"][keys.STAMP + 1 :],
        "type": event["type"],
        "version": event.get("version"),
        "time": format_time(event.get("time", keys.time_of(event["sk"]))),
        "entity": event.get("entity"),
        "fingerprint": event["fingerprint"],
        "origin": event.get("origin"),
        "correlation_id": event.get("correlation_id", event["sk"]),
        "causation_id": event.get("causation_id"),
        "depth": event.get("depth", 0),
    }


def content(engine: Engine, event: Item) -> tuple[bytes, Any]:
    body = blobs.unpack(engine, event["body"])
    return body, bodies.parse(body, event["format"])


def document(engine: Engine, event: Item) -> Item:
    """The event as an expr sees it."""
    return envelope(event) | {"data": content(engine, event)[1]}


def run_ids(event: Item) -> list[str]:
    """Oldest first. `triggers` matched on arrival, and `later` holds replays."""
    first = [run_items.run_id(event["sk"], trigger) for trigger in event.get("triggers", ())]
    return first + sorted(event.get("later", ()))


def is_expired(event: Item, now: int) -> bool:
    return "ttl" in event and keys.time_of(event["sk"]) + event["retention"] <= now


def match(route: Item, event: Item) -> Item | None:
    """None if the trigger does not want this document. Otherwise, what its run starts out with."""
    if route["types"] is not None and not any(fnmatchcase(event["type"], each) for each in route["types"]):
        return None
    try:
        return {} if route["when"] is None or exprs.holds(route["when"], event) else None
    except exprs.ExprError as error:
        return {"fault": f"when: {error}"[:500]}  # Admission turns this into a dead run.


def accept(
    engine: Engine,
    source: Source,
    drafts: Sequence[Draft],
    *,
    window: int | None = None,
    via: str | None = None,
) -> list[Accepted]:
    """Store each draft, or find it a duplicate. Raises `Conflict` for a strict id with another body.

    `window` overrides the source's dedupe window. `via` marks what did not come from the sender, and so
    is no sign that the sender is alive.
    """
    results = engine.each(lambda draft: _accept(engine, source, draft, window, via), drafts)
    hints = [run for result in results for run in result.runs]
    engine.each(lambda n: run_items.send_hints(engine, hints[n : n + 10]), range(0, len(hints), 10))
    return results


def _accept(engine: Engine, source: Source, draft: Draft, window: int | None, via: str | None) -> Accepted:
    event = build(engine, source.workspace, f"_{source.name}", draft, source.retention)
    at, seen = key_of(event), envelope(event) | {"data": draft.data}
    matches = [(route, fields) for route in source.routes if (fields := match(route, seen)) is not None]
    event |= {"triggers": [route["name"] for route, _ in matches], "via": via}
    runs = []
    if len(matches) > MAX_DIRECT_RUNS:
        pending = [({"name": route["name"], "job": route["job"]}, fields) for route, fields in matches]
        event |= {"pending": blobs.pack_json(engine, at, pending), **due.at(due.TIMER, at, engine.now())}
    else:
        runs = [run_items.new(engine, event, route, at.sk, **fields) for route, fields in matches]
    try:
        engine.table.write(*_claim(engine, source, draft, event, window), Put(at, event, expect=NEW), *runs)
    except ConditionFailed as failure:
        if at not in failure.failed:  # Otherwise the write was repeated, and is in fact ours.
            return _duplicate(draft, failure.old)
    due.set_timer(engine, at, event.get("due_at"))
    return Accepted(seen["id"], "accepted", [run.key for run in runs])


def _claim(engine: Engine, source: Source, draft: Draft, event: Item, window: int | None) -> list[Write]:
    now = engine.now()
    if draft.id is not None:
        at = seen_key(source, draft.id, draft.version)
        window = source.definition["dedupe_window"] if window is None else window
    else:
        at = Key(keys.partition(source.workspace, "body", event["fingerprint"]), source.name)
        window = source.definition["body_window"] if window is None else window
        if not window:
            return []
    # A claim on an id outlives its window, because it is also how an event is found by that id.
    kept = max(window, source.retention) if draft.id is not None else window
    claim = {"event": event["sk"], "fingerprint": event["fingerprint"], "until": now + window}
    if event["via"] == "cross_check":  # The sender's own body may yet come, and is no conflict.
        claim["fingerprint"] = None
    free = "attribute_not_exists(#until) OR #until <= :now"
    changes = claim | {"ttl": keys.ttl(now + kept)}
    return [Update(at, changes, default={"first": event["sk"]}, when=free, values={"now": now})]


def _duplicate(draft: Draft, claim: Item) -> Accepted:
    if draft.strict and draft.id is not None and claim.get("fingerprint") not in (None, _fingerprint(draft)):
        raise Conflict(f"the id {draft.id!r} was already used for an event with another body")
    return Accepted(draft.id or claim["event"], "duplicate")


def on_due(engine: Engine, event: Item) -> None:
    """Make the runs of an event that matched too many triggers for one transaction."""

    def create(pending: tuple[Item, Item]) -> Key:
        run = run_items.new(engine, event, pending[0], event["sk"], **pending[1])
        run.expect = NEW
        engine.table.attempt(run)
        return run.key

    run_items.send_hints(engine, engine.each(create, blobs.unpack_json(engine, event["pending"])))
    engine.table.attempt(Update(key_of(event), {"pending": None, **due.CLEAR}, when=EXISTS))


def find(engine: Engine, workspace: str, event_id: str) -> Iterator[Item]:
    """The stored events that have this id: one for each source, version and dedupe window."""
    if keys.is_id(event_id) and (event := engine.table.get(key(workspace, event_id))) and "id" not in event:
        yield event
    for claim in engine.table.query(seen_partition(workspace, event_id)):
        if "event" in claim:
            span = engine.table.query(
                key(workspace, claim["event"]).pk, low=claim["first"], high=claim["event"]
            )
            for event in span:
                if event.get("id") == event_id and claim["sk"].endswith(
                    keys.digest(event.get("version"), 16)
                ):
                    yield event


def last_arrival(engine: Engine, workspace: str, source: str, after: str | None = None) -> str | None:
    """The reference of the latest event that the sender itself brought."""
    newest = engine.table.query(stream(workspace, source), low=after, reverse=True, page=2)
    return next((event["sk"] for event in newest if "via" not in event), None)


def pinning(workspace: str, reference: str, run_id: str) -> Update:
    """Keep an event from expiring while a run that needs it waits or is unresolved."""
    return Update(key(workspace, reference), {"ttl": None}, add={"pins": {run_id}}, when=EXISTS)


def unpin(engine: Engine, workspace: str, reference: str, run_id: str, retention: int) -> None:
    at, now = key(workspace, reference), engine.now()
    life = now - keys.time_of(reference) + retention  # It then lasts as long as the run's own record.
    last = {"pins": None, "retention": life, "ttl": keys.ttl(now + max(retention, MIN_LIFE))}
    if engine.table.attempt(Update(at, last, expect={"pins": {run_id}})):
        return
    if engine.table.attempt(Update(at, discard={"pins": {run_id}}, when="attribute_exists(#pins)")):
        engine.table.attempt(Update(at, last, expect={"pins": None}, when=EXISTS))
