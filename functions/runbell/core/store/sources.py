"""A source and the triggers that listen to it, which share a partition so that one query finds them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from runbell.aws.writes import Key
from runbell.core.store import catalog, keys
from runbell.core.store.engine import Engine
from runbell.core.store.errors import NotFound
from runbell.parsing.times import SECOND

if TYPE_CHECKING:
    from runbell.config.compiled import Route, SourceDefinition, TriggerDefinition
    from runbell.core.store import records


MAX_AGE = 5 * SECOND


@dataclass(frozen=True)
class Source:
    workspace: str
    name: str
    definition: SourceDefinition
    routes: list[Route]
    retention: int
    created_at: int
    archived: bool


def key(workspace: str, name: str) -> Key:
    return Key(keys.partition(workspace, "source", name), "source")


def route_key(workspace: str, source: str, trigger: str) -> Key:
    return Key(key(workspace, source).pk, f"trigger#{trigger}")


def route_of(trigger: TriggerDefinition) -> Route:
    return {
        "name": trigger["name"],
        "job": trigger["job"],
        "types": trigger["types"],
        "when": trigger["when"],
    }


def get(engine: Engine, workspace: str, name: str, *, age: int = MAX_AGE, archived: bool = False) -> Source:
    def load() -> Source | None:
        items = list(engine.table.query(key(workspace, name).pk))
        if not items or items[0]["sk"] != "source":
            return None
        own: records.Source = items[0]
        definition = catalog.parse("source", own["definition"])
        routes = [catalog.parse("route", each["definition"]) for each in items[1:]]
        return Source(
            workspace, name, definition, routes, own["retention"], own["created_at"], "archived" in own
        )

    named = keys.is_name(workspace) and keys.is_name(name)
    source = engine.cached(("source", workspace, name), age, load) if named else None
    if source is None or (source.archived and not archived):
        raise NotFound(f"there is no source {name[:80]!r} in this workspace")
    return source
