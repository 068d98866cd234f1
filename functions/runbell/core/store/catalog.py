"""Where definitions are stored, and how they are read back. `deploy` writes them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, overload

from runbell.aws.writes import Key, Put
from runbell.core.store import blobs, defaults, keys
from runbell.core.store.engine import Engine
from runbell.core.store.errors import NotFound
from runbell.parsing.times import DAY

if TYPE_CHECKING:
    from runbell.config.compiled import JobDefinition, TriggerDefinition, WorkspaceDefinition
    from runbell.core.store.records import Defined, Job, Trigger, Workspace


WORKSPACES = keys.stack_key("workspaces")
DRILL = "runbell-drill"
"""The workspace of `runbell doctor --drill`, which is not among them."""


def key(workspace: str, kind: keys.Definition, name: str) -> Key:
    """A pause is on the same item, beside the definition."""
    return Key(keys.partition(workspace, kind), name)


def workspace_key(workspace: str) -> Key:
    return key(workspace, "workspace", workspace)


def get(engine: Engine, workspace: str, kind: keys.Definition, name: str) -> Any:
    item = engine.table.get(key(workspace, kind, name)) if keys.is_name(name) else None
    if item is None:
        raise NotFound(f"there is no {kind} {name[:80]!r}")
    return item


def workspace(engine: Engine, name: str) -> WorkspaceDefinition:
    item: Workspace = get(engine, name, "workspace", name)
    return definition(item)


def trigger(engine: Engine, workspace: str, name: str) -> TriggerDefinition:
    item: Trigger = get(engine, workspace, "trigger", name)
    return definition(item)


def job(engine: Engine, workspace: str, name: str) -> JobDefinition:
    item: Job = get(engine, workspace, "job", name)
    return definition(item)


@overload
def definition(item: Trigger) -> TriggerDefinition: ...  # type: ignore[overload-overlap]
@overload
def definition(item: Job) -> JobDefinition: ...  # type: ignore[overload-overlap]
@overload
def definition(item: Workspace) -> WorkspaceDefinition: ...
@overload
def definition(item: Defined) -> Any: ...
def definition(item: Defined) -> Any:
    """With today's defaults. It is shared between callers: do not change it."""
    kind = keys.kind_of(item)
    return parse(keys.name_of(item) if kind == "watch" else kind, item["definition"])


@lru_cache(maxsize=1024)
def parse(section: str, text: str) -> Any:
    return defaults.fill(section, json.loads(text))


def dump(definition: Mapping[str, object]) -> str:
    return json.dumps(definition, sort_keys=True, separators=(",", ":"))


def kept_from(item: Workspace, now: int) -> int:
    """No run that was made since then has expired."""
    return max(now - definition(item)["retention"], item.get("kept_from", 0))


def workspaces(engine: Engine) -> list[str]:
    """In the order of the file."""
    return list((engine.table.get(WORKSPACES) or {}).get("names", ()))


def version_of(definition: Mapping[str, object]) -> str:
    return keys.digest(definition, 12)


def archiving(engine: Engine, workspace: str, definition: Mapping[str, object]) -> Put:
    """Every definition is kept under its hash, so a run's snapshot is two short names."""
    at = Key(keys.partition(workspace, "version"), version_of(definition))
    return Put(at, {"content": blobs.pack_json(engine, at, definition)})


def version(engine: Engine, workspace: str, name: str) -> Any:
    def load() -> Any:
        item = engine.table.get(Key(keys.partition(workspace, "version"), name))
        assert item is not None, "a version is stored with or before whatever names it"
        stored = blobs.unpack_json(engine, item["content"])
        return defaults.fill("trigger" if "job" in stored else "job", stored)

    return engine.cached(("version", workspace, name), DAY, load)


def policy(job: JobDefinition, trigger: TriggerDefinition) -> dict[str, object]:
    """What a run is allowed, as its snapshot and its proposals record it."""
    granted = {"role": job["role"], "connections": job["connections"], "endpoints": job["endpoints"]}
    return {**granted, "approval": trigger["approval"], "on_crash": trigger["on_crash"]}
