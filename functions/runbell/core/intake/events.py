"""Accept: an event and its runs are stored in one conditional transaction, however the event came.

A stored event is found by its reference. One that came without an id has its reference as its id.
"""

from __future__ import annotations

import base64
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from runbell.aws.table import TRANSACTION, ConditionFailed
from runbell.aws.writes import (
    ABSENT,
    EXISTS,
    FREE,
    Key,
    Put,
    Update,
    claiming,
    creating,
    key_of,
    present,
)
from runbell.core.intake import pointers, seals
from runbell.core.store import blobs, due, keys, places, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict
from runbell.core.store.sources import Source
from runbell.core.store.telemetry import recoverable
from runbell.parsing import bodies, exprs
from runbell.parsing.draft import Draft
from runbell.parsing.times import DAY, format_time

if TYPE_CHECKING:
    from runbell.config.compiled import Matching, Route
    from runbell.core.store.hints import DueHint, RunHint
    from runbell.core.store.names import Names
    from runbell.core.store.records import Event, Run, Seen


Document = dict[str, Any]
"""An event's public fields, as exprs, jobs and the API see them."""

MAX_DIRECT_RUNS = 25
_MOST_WRITES = TRANSACTION - 4
"""The others are the event, its dedupe claim, its seal and its pointer."""
_INLINE = 6 * 1024
"""A transaction bills each KB twice, so a larger body is cheaper in S3."""
MIN_LIFE = 3 * DAY
"""However short the retention, an event must outlast an outage in which its runs stay queued."""
_AS_DRAFTED: Final = (
    "id", "type", "version", "time", "entity", "origin", "correlation_id", "causation_id", "parent_run",
    "ancestors", "format", "case",
)  # fmt: skip


class Accepted(NamedTuple):
    id: str
    status: str
    runs: Sequence[Key] = ()
    pointers: Sequence[Key] = ()


def for_job(event: Event, body: bytes, called: Names) -> Any:
    """As it travels to a job's process: a `Shown` of the runtime's protocol."""
    envelope = dict(shown(event, called))
    return {"envelope": envelope, "body": base64.b64encode(body).decode(), "format": event["format"]}


def stream(workspace: str, source: str) -> str:
    return keys.partition(workspace, "event", keys.stream(source))


def key(workspace: str, reference: str) -> Key:
    return Key(keys.partition(workspace, "event", keys.stream_of(reference)), reference)


def get(engine: Engine, workspace: str, reference: str) -> Event | None:
    return engine.table.get(key(workspace, reference))


def seen_partition(workspace: str, event_id: str) -> str:
    return keys.partition(workspace, "seen", keys.digest(event_id))


def entity_partition(workspace: str, entity: str) -> str:
    return keys.partition(workspace, "entity", keys.digest(entity, 16))


def seen_key(source: Source, event_id: str, version: str | None) -> Key:
    """The claim that makes a second arrival a duplicate, until its `until`."""
    return Key(seen_partition(source.workspace, event_id), f"{source.name}#{keys.digest(version, 16)}")


def build(engine: Engine, workspace: str, stream: str, draft: Draft, retention: int) -> Event:
    at, now = key(workspace, keys.reference(engine.stamp(), stream)), engine.now()
    event: Event = {"pk": at.pk, "sk": at.sk, "retention": retention}
    for name in _AS_DRAFTED:
        event[name] = getattr(draft, name)
    event |= {"depth": draft.depth or ABSENT, "fingerprint": draft.fingerprint or keys.digest(draft.body)}
    if draft.entity is not None:
        event["state_key"] = entity_partition(workspace, draft.entity)
    life = max(retention, MIN_LIFE)
    event["body"] = blobs.pack(engine, at, draft.body, inline=_INLINE, lasts=life + 3 * DAY)
    event["ttl"] = keys.ttl(now + life)
    return present(event)


def with_runs(
    engine: Engine, event: Event, matches: Sequence[tuple[Matching, Run]]
) -> tuple[list[Put], list[Run]]:
    """The writes that store a new event with a run for each match, and those runs."""
    event["triggers"], direct = [route["name"] for route, _ in matches], matches
    if len(matches) > MAX_DIRECT_RUNS or sum(map(_writes_of, matches)) > _MOST_WRITES:
        at, ordered = key_of(event), [each for each in matches if "places" in each[1]]
        direct = ordered[: bisect_right(list(accumulate(map(_writes_of, ordered))), _MOST_WRITES)]
        pending = [({"name": route["name"], "job": route["job"]}, fields) for route, fields in matches]
        event["pending"] = blobs.pack_json(engine, at, pending)
        event |= due.at(due.TIMER, at, engine.now())
    runs = [run_items.new(engine, event, route, event["sk"], fields) for route, fields in direct]
    if not runs:  # A feed learns of any other event from its runs.
        event["list"] = keys.partition(keys.workspace_of(event), "runless")
    return [creating(event), *(put for run in runs for put in storing(run))], runs


def _writes_of(match: tuple[Matching, Run]) -> int:
    return 1 + len(match[1].get("places", ()))


def storing(run: Run) -> list[Put]:
    """A new run, then its places."""
    return [creating(run), *(places.taking(run, gate) for gate in places.of(run))]


def envelope(event: Event) -> Document:
    """The event's public fields, but for `data`. `source`, and a trigger in `origin`, are identities."""
    return {
        "id": event.get("id", event["sk"]),
        "source": keys.source_of(event["sk"]),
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


def shown(event: Event, called: Names) -> Document:
    """The envelope as people and jobs see it."""
    source = called.shown("trigger" if keys.is_direct(event["sk"]) else "source", keys.source_of(event["sk"]))
    origin = called.shown_origins(event["origin"]) if "parent_run" in event else event.get("origin")
    return envelope(event) | {"source": source, "origin": origin}


def data(engine: Engine, event: Event) -> Any:
    return bodies.parse(blobs.unpack(engine, event["body"]), event["format"])


def document(engine: Engine, event: Event) -> Document:
    """The event as an expr sees it."""
    return envelope(event) | {"data": data(engine, event)}


def run_ids(engine: Engine, event: Event) -> list[str]:
    """Oldest first. `triggers` matched on arrival, and `later` holds replays."""
    triggers = blobs.unpack_json(engine, event.get("wide")) or event.get("triggers", ())
    return [keys.run_id(event["sk"], trigger) for trigger in triggers] + sorted(event.get("later", ()))


def is_expired(event: Event, now: int) -> bool:
    return "ttl" in event and keys.time_of(event["sk"]) + event["retention"] <= now


def match(route: Route, event: Document) -> Run | None:
    """None if the trigger does not want this document. Otherwise, what its run starts out with."""
    if route["types"] is not None and not any(fnmatchcase(event["type"], each) for each in route["types"]):
        return None
    seen = event | {"source": route["called"] or event["source"]}
    try:
        return placed(route, event) if route["when"] is None or exprs.holds(route["when"], seen) else None
    except exprs.ExprError as error:
        return {"fault": f"when: {error}"[:500]}  # Admission turns this into a dead run.


def placed(route: Route, event: Document) -> Run:
    """Where a new run is to wait: its places, and its pool."""
    fields: Run = {"places": places.wanted(route["ordering"], event) or ABSENT}
    fields["pool"] = route["pool"] or ABSENT
    return present(fields)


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
    hints: list[RunHint | DueHint] = [
        *(run_items.hint(source.workspace, run.sk) for result in results for run in result.runs),
        *(run_items.due_hint(pointer) for result in results for pointer in result.pointers),
    ]

    def post(start: int) -> None:
        with recoverable("sending hints"):
            run_items.post(engine, hints[start : start + 10])

    engine.each(post, range(0, len(hints), 10))
    return results


def _accept(engine: Engine, source: Source, draft: Draft, window: int | None, via: str | None) -> Accepted:
    event = build(engine, source.workspace, keys.stream(source.name), draft, source.retention)
    at, seen, event["via"] = (
        key_of(event),
        envelope(event) | {"data": draft.data},
        via or ABSENT,
    )
    matches = [(route, fields) for route in source.routes if (fields := match(route, seen)) is not None]
    writes, runs = with_runs(engine, event, matches)
    claims = (_body_claim if draft.id is None else _id_claim)(engine, source, event, window)
    claims += seals.claims(source, draft, seen["id"], engine.now())
    pointing = pointers.pointing(engine, source, event)
    while True:
        try:
            engine.table.write(*claims, *writes, *pointing)
        except ConditionFailed as failure:
            if at in failure.failed:  # The write was repeated, and is in fact ours.
                break
            earlier = seals.repeated(source, draft, failure) or _repeated(engine, draft, event, failure.old)
            if earlier:
                blobs.let_go(engine, event["body"])
                return Accepted(earlier, "duplicate")
            claims = [replace(each, when=FREE) for each in claims]
        else:
            break
    pointed = [each.key for each in pointing]
    if "pending" not in event:
        return Accepted(seen["id"], "accepted", [key_of(run) for run in runs], pointed)
    # Order goes by acknowledgement, so the runs that have places cannot be left to the tick.
    _make_runs(engine, event, [each for each in matches if "places" in each[1]][len(runs) :])
    due.set_timer(engine, at, event["due_at"])
    return Accepted(seen["id"], "accepted", (), pointed)


def _id_claim(engine: Engine, source: Source, event: Event, window: int | None) -> list[Update]:
    now, window = engine.now(), source.definition["dedupe_window"] if window is None else window
    # It outlives its window, because it is also how an event is found by that id.
    claim: Seen = {
        "event": event["sk"],
        "until": now + window,
        "ttl": keys.ttl(now + max(window, source.retention)),
    }
    # After a cross-check's repair the sender's own body may yet come, and is no conflict.
    claim["fingerprint"] = ABSENT if event.get("via") == "cross_check" else event["fingerprint"]
    at = seen_key(source, event["id"], event.get("version"))
    return [replace(claiming(at, claim, now), default={"first": event["sk"]})]


def _body_claim(engine: Engine, source: Source, event: Event, window: int | None) -> list[Update]:
    """Each type has its own part of the claim. One of format 1 has a plain `until`, and did not say which."""
    now, window = engine.now(), source.definition["body_window"] if window is None else window
    at, type = Key(keys.partition(source.workspace, "body", event["fingerprint"]), source.name), _typed(event)
    changes = {f"until:{type}": now + window, f"event:{type}": event["sk"], "ttl": keys.ttl(now + window)}
    claim = claiming(at, changes, now, f"until:{type}")
    return [replace(claim, when=f"({FREE}) AND NOT #until > :now")] if window else []


def _typed(event: Event) -> str:
    return keys.digest(event["type"], 12)


def _repeated(engine: Engine, draft: Draft, event: Event, claim: Mapping[str, Any]) -> str | None:
    """The id of the event that this one repeats. None if the claim in its way is for another type."""
    if draft.id is not None:
        if draft.strict and claim.get("fingerprint") not in (None, event["fingerprint"]):
            raise Conflict(f"the id {draft.id!r} was already used for an event with another body")
        return draft.id
    if f"event:{_typed(event)}" in claim:
        return str(claim[f"event:{_typed(event)}"])
    earlier = get(engine, keys.workspace_of(event), claim["event"])
    return claim["event"] if earlier is None or earlier["type"] == event["type"] else None


def on_due(engine: Engine, event: Event) -> None:
    """Make the runs of an event that matched too many triggers for one transaction."""
    at, matches = key_of(event), blobs.unpack_json(engine, event["pending"])
    runs = _make_runs(engine, event, matches)
    # Each run reads the event, so the list of them all leaves it first.
    wide = blobs.pack(engine, at, bodies.encode(event["triggers"]), inline=0)
    made = {"pending": ABSENT, "triggers": ABSENT, "wide": wide, "matched": len(matches), **due.CLEAR}
    if engine.table.attempt(Update(at, made, expect={"wide": ABSENT}, when=EXISTS)):
        run_items.send_hints(engine, runs)


def _make_runs(engine: Engine, event: Event, matches: Sequence[tuple[Matching, Run]]) -> list[Key]:
    def make(match: tuple[Matching, Run]) -> Key:
        run = run_items.new(engine, event, match[0], event["sk"], match[1])
        engine.table.attempt(*storing(run))
        return key_of(run)

    return engine.each(make, matches)


def find(engine: Engine, workspace: str, event_id: str) -> Iterator[Event]:
    """The stored events that have this id: one for each source, version and dedupe window."""
    if keys.is_id(event_id) and (event := get(engine, workspace, event_id)) and "id" not in event:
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
