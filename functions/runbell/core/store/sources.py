"""A source and the triggers that listen to it, which share a partition so that one query finds them."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from runbell.aws.writes import Key, Put
from runbell.core.store import catalog, keys, names, places
from runbell.core.store.engine import Engine
from runbell.core.store.errors import NotFound
from runbell.parsing.times import SECOND

if TYPE_CHECKING:
    from runbell.config.compiled import JobDefinition, Route, SourceDefinition, TriggerDefinition
    from runbell.core.store import records


MAX_AGE = 5 * SECOND


class Source(NamedTuple):
    workspace: str
    name: str
    """Its identity. People know it as `shown`."""
    shown: str
    definition: SourceDefinition
    routes: list[Route]
    retention: int
    created_at: int
    archived: bool
    awaited_since: int | None = None


def key(workspace: str, name: str) -> Key:
    return Key(keys.partition(workspace, "source", name), "source")


def route_key(workspace: str, source: str, trigger: str) -> Key:
    return Key(key(workspace, source).pk, f"trigger#{trigger}")


def route_of(trigger: TriggerDefinition, job: JobDefinition | None = None) -> Route:
    """Without its `job`, the route only matches, and gives its runs no places."""
    called = trigger["written"].get("source")
    return {
        "name": trigger["name"],
        "job": trigger["job"],
        "types": trigger["types"],
        "when": trigger["when"],
        "called": called and str(called),
        "pool": job["runner"] if job else None,
        "ordering": places.ordering(trigger, job) if job else {},
    }


def routing(workspace: str, trigger: TriggerDefinition, job: JobDefinition | None = None) -> list[Put]:
    """The write that makes a trigger listen to its source, if it has one."""
    source, route = trigger["source"], {"definition": catalog.dump(route_of(trigger, job))}
    return [Put(route_key(workspace, source, trigger["name"]), route)] if source else []


def get(
    engine: Engine, workspace: str, identity: str, *, age: int = MAX_AGE, archived: bool = False
) -> Source:
    source = _find(engine, workspace, identity, age)
    if source is None or (source.archived and not archived):
        raise NotFound(f"there is no source {identity[:80]!r} in this workspace")
    return source


def named(engine: Engine, workspace: str, name: str, *, sure: bool = False) -> Source:
    """By the name that a sender or a job uses. If `sure`, the table is asked afresh before it is refused."""
    for age in (MAX_AGE, 0)[: 1 + sure] if keys.is_name(workspace) and keys.is_name(name) else ():
        source = _find(engine, workspace, name, age)
        if source is None or source.archived or source.shown != name:  # Only a rename costs more reads.
            identity = names.of(engine, workspace, age).find("source", name)
            source = _find(engine, workspace, identity, age) if identity else None
        if source and not source.archived:
            return source
    raise NotFound(f"there is no source {name[:80]!r} in this workspace")


def of(own: records.Source, routes: list[Route]) -> Source:
    workspace, name = keys.workspace_of(own), keys.name_of(own)
    definition, shown = catalog.parse("source", own["definition"]), own.get("called", name)
    life = own["retention"], own["created_at"], "archived" in own
    return Source(workspace, name, shown, definition, routes, *life, own.get("awaited_since"))


def _find(engine: Engine, workspace: str, name: str, age: int) -> Source | None:
    def load() -> Source | None:
        items = list(engine.table.query(key(workspace, name).pk))
        if not items or items[0]["sk"] != "source":
            return None
        return of(items[0], [catalog.parse("route", each["definition"]) for each in items[1:]])

    is_valid = keys.is_name(workspace) and keys.is_name(name)
    return engine.cached(("source", workspace, name), age, load) if is_valid else None
