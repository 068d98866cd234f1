"""Pointers find the events of a source that some job `waits_on` by their entity. `event_waits` reads them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runbell.aws.writes import Key, Put
from runbell.core.store import due, keys
from runbell.core.store.engine import Engine
from runbell.core.store.sources import Source
from runbell.parsing.times import DAY

if TYPE_CHECKING:
    from runbell.core.store.records import Event

_OUTLASTS = 2 * 366 * DAY
"""A pointer outlives its event, so that a wait which begins too late for that is told so."""


def partition(workspace: str, source: str, entity: str) -> str:
    """`entity` is a digest."""
    return keys.partition(workspace, "pointer", source, entity)


def pointing(engine: Engine, source: Source, event: Event) -> list[Put]:
    """For accept's transaction. It is due until someone has looked for runs that wait for it."""
    if source.awaited_since is None or "entity" not in event:
        return []
    at = Key(partition(source.workspace, source.name, keys.digest(event["entity"])), event["sk"])
    pointer = {"type": event["type"], "ttl": event["ttl"] + keys.ttl(_OUTLASTS)}
    return [Put(at, pointer | due.at(due.WORK, at, engine.now() + due.RECHECK))]
