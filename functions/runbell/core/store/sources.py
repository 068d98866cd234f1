"""A source and the triggers that listen to it, which share a partition so that one query finds them."""

import json
from dataclasses import dataclass

from runbell.aws.writes import Item, Key
from runbell.core.store import keys
from runbell.core.store.engine import Engine
from runbell.core.store.errors import NotFound
from runbell.parsing.times import SECOND

MAX_AGE = 5 * SECOND


@dataclass(frozen=True)
class Source:
    workspace: str
    name: str
    definition: Item
    routes: list[Item]
    """Each listening trigger's `name`, `job`, `types` and `when`."""
    retention: int
    created_at: int
    archived: bool


def key(workspace: str, name: str) -> Key:
    return Key(keys.partition(workspace, "source", name), "source")


def route_key(workspace: str, source: str, trigger: str) -> Key:
    return Key(key(workspace, source).pk, f"trigger#{trigger}")


def route_of(trigger: Item) -> Item:
    return {field: trigger[field] for field in ("name", "job", "types", "when")}


def get(engine: Engine, workspace: str, name: str, *, age: int = MAX_AGE, archived: bool = False) -> Source:
    def load() -> Source | None:
        items = list(engine.table.query(key(workspace, name).pk))
        if not items or items[0]["sk"] != "source":
            return None
        definition, *routes = (json.loads(item["definition"]) for item in items)
        own = items[0]
        return Source(
            workspace, name, definition, routes, own["retention"], own["created_at"], "archived" in own
        )

    named = keys.is_name(workspace) and keys.is_name(name)
    source = engine.cached(("source", workspace, name), age, load) if named else None
    if source is None or (source.archived and not archived):
        raise NotFound(f"there is no source {name[:80]!r} in this workspace")
    return source
