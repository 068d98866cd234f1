"""Where definitions are stored, and how they are read back. `definitions` writes them."""

import json
from functools import lru_cache

from runbell.aws.writes import Item, Key, Put
from runbell.core.store import blobs, keys
from runbell.core.store.engine import Engine
from runbell.core.store.errors import NotFound
from runbell.parsing.times import DAY

WORKSPACES = keys.stack_key("workspaces")


def key(workspace: str, word: str, name: str) -> Key:
    """Of a `workspace`, `job` or `trigger`. Its pause is on the same item, beside the definition."""
    return Key(keys.partition(workspace, word), name)


def workspace_key(workspace: str) -> Key:
    return key(workspace, "workspace", workspace)


def get(engine: Engine, workspace: str, word: str, name: str) -> Item:
    item = engine.table.get(key(workspace, word, name)) if keys.is_name(name) else None
    if item is None:
        raise NotFound(f"there is no {word} {name[:80]!r}")
    return item


def definition(item: Item) -> Item:
    """Shared between callers: do not change it."""
    return _parse(item["definition"])


@lru_cache(maxsize=1024)
def _parse(text: str) -> Item:
    return dict(json.loads(text))


def dump(definition: Item) -> str:
    return json.dumps(definition, sort_keys=True, separators=(",", ":"))


def workspaces(engine: Engine) -> list[str]:
    """In the order of the file."""
    return list((engine.table.get(WORKSPACES) or {}).get("names", ()))


def version_of(definition: Item) -> str:
    return keys.digest(definition, 12)


def archiving(engine: Engine, workspace: str, definition: Item) -> Put:
    """Every definition is kept under its hash, so a run's snapshot is two short names."""
    at = Key(keys.partition(workspace, "version"), version_of(definition))
    return Put(at, {"content": blobs.pack_json(engine, at, definition)})


def version(engine: Engine, workspace: str, name: str) -> Item:
    def load() -> Item:
        item = engine.table.get(Key(keys.partition(workspace, "version"), name))
        assert item is not None, "a version is stored with or before whatever names it"
        return dict(blobs.unpack_json(engine, item["content"]))

    return engine.cached(("version", workspace, name), DAY, load)


def policy(job: Item, trigger: Item) -> Item:
    granted = {name: job[name] for name in ("role", "connections", "endpoints")}
    return granted | {name: trigger[name] for name in ("approval", "on_crash")}
