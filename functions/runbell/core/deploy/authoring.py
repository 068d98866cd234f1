"""Triggers made, changed and archived through the API. They pass the same compiler as the file's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from runbell import config
from runbell.aws.writes import Delete, Key, claiming
from runbell.config.compiled import TriggerDefinition
from runbell.core.deploy import triggers
from runbell.core.store import catalog, keys, sources
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict, Refused
from runbell.core.store.records import Trigger
from runbell.parsing.times import MINUTE

Fields = dict[str, Any]
"""A trigger as its user wrote it."""

MAX_FIELDS = 100_000
"""Bytes of JSON. The item holds them twice, as written and compiled, and DynamoDB allows it 400 KB."""
_LISTED = 5


def compiled(engine: Engine, workspace: str, name: Any, fields: Fields) -> TriggerDefinition:
    if len(catalog.dump(fields)) > MAX_FIELDS:
        raise Refused(f"a trigger's fields may take {MAX_FIELDS:,} bytes: put long text in the job's spec")
    around = _surroundings(engine, workspace, fields)
    if name in around["monitors"]:
        raise Refused("name: a monitor has this name too, and the two would share one alert")
    try:
        return config.compile_trigger(name, fields, around, worker_timeout=engine.worker_timeout)
    except config.ConfigError as error:
        raise Refused("; ".join(map(str, error.problems[:_LISTED]))) from None


def _surroundings(engine: Engine, workspace: str, fields: Fields) -> Any:
    """The workspace as the compiler wants it, with only the job and the source that are named read in."""
    own: Any = catalog.workspace(engine, workspace)
    around = own | {"jobs": dict.fromkeys(own["jobs"]), "sources": dict.fromkeys(own["sources"])}
    around["triggers"] = {}
    if (job := str(fields.get("job"))) in own["jobs"] and "job" in fields:
        around["jobs"][job] = catalog.definition(catalog.get(engine, workspace, "job", job))
    if (name := str(fields.get("source"))) in own["sources"] and "source" in fields:
        source = sources.get(engine, workspace, name, age=0)
        around["sources"][name] = source.definition
        around["triggers"] = {route["name"]: {"source": name} for route in source.routes}
    return around


def create(engine: Engine, workspace: str, name: Any, fields: Fields, *, by: str) -> Trigger:
    """The name of an archived trigger can be used again, and its runs stay under it."""
    named = isinstance(name, str) and keys.is_name(name)
    stored = engine.table.get(catalog.key(workspace, "trigger", name)) if named else None
    if stored and stored["status"] != "archived":
        raise Conflict(f"there is a trigger named {name!r} already")
    if not isinstance(name, str):
        raise Refused("name: a trigger needs one, as text")
    return _save(engine, workspace, name, _merged({}, fields), stored, by)


def change(engine: Engine, workspace: str, name: str, patch: Fields, *, by: str) -> Trigger:
    stored = _own(engine, workspace, name)
    if stored["status"] == "archived":
        raise Conflict(f"the trigger {name!r} is archived: create it again")
    return _save(engine, workspace, name, _merged(catalog.definition(stored)["written"], patch), stored, by)


def archive(engine: Engine, workspace: str, name: str, *, by: str) -> Trigger:
    triggers.archive(engine, _own(engine, workspace, name), by=by)
    return _own(engine, workspace, name)


def _own(engine: Engine, workspace: str, name: str) -> Trigger:
    stored: Trigger = catalog.get(engine, workspace, "trigger", name)
    if stored["managed_by"] == "file":
        raise Conflict(
            f"the trigger {name!r} belongs to runbell.yaml: change it there and deploy, or pause it"
        )
    return stored


def _merged(before: Any, patch: Any) -> Any:
    """JSON Merge Patch: objects merge, null removes, and anything else replaces."""
    if not isinstance(patch, dict):
        return patch
    kept = before if isinstance(before, dict) else {}
    merged = kept | {name: _merged(kept.get(name), value) for name, value in patch.items()}
    return {name: value for name, value in merged.items() if value is not None}


def _save(
    engine: Engine, workspace: str, name: str, fields: Fields, stored: Trigger | None, by: str
) -> Trigger:
    trigger = compiled(engine, workspace, name, fields)
    source = trigger["source"]
    if source and sources.get(engine, workspace, source).definition["kind"] == "queue":
        with _alone(engine, workspace, source):
            trigger = compiled(engine, workspace, name, fields)  # It may have got a consumer meanwhile.
            triggers.save(engine, workspace, trigger, stored, "api", by=by)
    else:
        triggers.save(engine, workspace, trigger, stored, "api", by=by)
    return _own(engine, workspace, name)


@contextmanager
def _alone(engine: Engine, workspace: str, queue: str) -> Iterator[None]:
    """Keeps two requests from each giving a queue its one consumer. The claim outlasts any request."""
    at, now, holder = Key(keys.partition(workspace, "consumer"), queue), engine.now(), engine.stamp()
    if not engine.table.attempt(claiming(at, {"holder": holder, "until": now + MINUTE}, now)):
        raise Conflict(f"the trigger of the queue {queue!r} is being changed: try again")
    try:
        yield
    finally:
        engine.table.attempt(Delete(at, expect={"holder": holder}))
