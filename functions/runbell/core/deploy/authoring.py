"""Triggers made, changed and archived through the API. They pass the same compiler as the file's."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo

from runbell.aws.writes import Delete, Key, claiming
from runbell.config.compiled import TriggerDefinition
from runbell.config.problems import ConfigError
from runbell.core.deploy import triggers
from runbell.core.store import catalog, feeds, keys, names, sources
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict, Refused
from runbell.core.store.records import Trigger, Workspace
from runbell.parsing.times import MINUTE, SECOND, format_time

Fields = dict[str, Any]
"""A trigger as its user wrote it."""

MAX_FIELDS = 100_000
"""Bytes of JSON. The item holds them twice, as written and compiled, and DynamoDB allows it 400 KB."""
_LISTED = 5
_JUST_NOW = MINUTE
"""An `at` may be so far in the past, for the sake of a slow request or another clock."""


def compiled(engine: Engine, workspace: str, name: Any, fields: Fields) -> TriggerDefinition:
    """Its job and source are identities. Its name is as given."""
    from runbell.config.triggers import compile_trigger  # It loads the file's models, which few calls need.

    if len(catalog.dump(fields)) > MAX_FIELDS:
        raise Refused(f"a trigger's fields may take {MAX_FIELDS:,} bytes: put long text in the job's spec")
    called = names.of(engine, workspace, age=0)
    around = _surroundings(engine, workspace, fields, called)
    if name in around["monitors"]:
        raise Refused("name: a monitor has this name too, and the two would share one alert")
    try:
        trigger = compile_trigger(name, fields, around, worker_timeout=engine.worker_timeout)
    except ConfigError as error:
        raise Refused("; ".join(map(str, error.problems[:_LISTED]))) from None
    source = trigger["source"] and called.find("source", trigger["source"])
    trigger["when"] = trigger["when"] and called.in_origins(trigger["when"])
    return trigger | {"job": names.identity(engine, workspace, "job", trigger["job"]), "source": source}


def _surroundings(engine: Engine, workspace: str, fields: Fields, called: names.Names) -> Any:
    """The workspace as the compiler wants it, with only the job and the source that are named read in."""
    own = catalog.workspace(engine, workspace)
    jobs = {called.shown("job", each): each for each in own["jobs"]}
    senders = {called.shown("source", each): each for each in own["sources"]}
    around: Any = {**own, "jobs": dict.fromkeys(jobs), "sources": dict.fromkeys(senders), "triggers": {}}
    if (job := str(fields.get("job"))) in jobs and "job" in fields:
        around["jobs"][job] = catalog.definition(catalog.get(engine, workspace, "job", jobs[job])) | {
            "name": job
        }
    if (name := str(fields.get("source"))) in senders and "source" in fields:
        source = sources.get(engine, workspace, senders[name], age=0)
        around["sources"][name] = source.definition
        around["triggers"] = {
            called.shown("trigger", each["name"]): {"source": name} for each in source.routes
        }
    return around


def written(trigger: TriggerDefinition, called: names.Names) -> Fields:
    """By the names of today."""
    fields = trigger["written"] | triggers.references(trigger, called)
    return {name: value for name, value in fields.items() if value is not None}


def _vacancy(engine: Engine, workspace: str, called: names.Names, name: Any) -> Trigger | None:
    """The archived trigger that has this name, if one does."""
    if not isinstance(name, str):
        raise Refused("name: a trigger needs one, as text")
    if name in called.former.get("trigger", ()):
        raise Conflict(
            f"a trigger in runbell.yaml has `renamed_from: {name}`: remove that, or use another name"
        )
    at = catalog.key(workspace, "trigger", called.find("trigger", name) or "")
    stored: Trigger | None = engine.table.get(at) if keys.is_name(at.sk) else None
    if stored and stored["status"] != "archived":
        raise Conflict(f"there is a trigger named {name!r} already")
    return stored


def create(engine: Engine, workspace: str, name: Any, fields: Fields, *, by: str) -> Trigger:
    """The name of an archived trigger can be used again, and its runs stay under it."""
    whole: Workspace = catalog.get(engine, workspace, "workspace", workspace)
    called = names.read(whole)
    stored, identity = _vacancy(engine, workspace, called, name), called.find("trigger", name)
    if identity is None:  # Another trigger was first called so.
        identity = called.spare("trigger", name)
        called.called["trigger"][identity] = name
        names.write(engine, whole, called)
    others = islice(engine.table.query(triggers.order_partition(workspace), page=feeds.FEW), feeds.FEW)
    feeds.begin(engine, feeds.Topic(workspace, "runs"), len(list(others)) + 1)
    return _save(engine, workspace, (name, identity), _merged({}, fields), stored, by)


def change(engine: Engine, workspace: str, identity: str, patch: Fields, *, by: str) -> Trigger:
    stored, name, fields = _changed(engine, workspace, identity, patch)
    return _save(engine, workspace, (name, identity), fields, stored, by)


def _changed(engine: Engine, workspace: str, identity: str, patch: Fields) -> tuple[Trigger, str, Fields]:
    """The trigger as it is, its name, and its fields as the patch would leave them."""
    stored, called = own(engine, workspace, identity), names.of(engine, workspace, age=0)
    name, patch = called.shown("trigger", identity), dict(patch)
    if stored["status"] == "archived":
        raise Conflict(f"the trigger {name!r} is archived: create it again")
    if patch.pop("revision", stored["version"]) != stored["version"]:
        who = f"by {stored['changed_by']}, at {format_time(stored['changed_at'])}"
        raise Conflict(f"the trigger {name!r} was changed since you read it, {who}: read it again")
    return stored, name, _merged(written(catalog.definition(stored), called), patch)


def rehearse(
    engine: Engine, workspace: str, name: Any, fields: Fields, *, is_change: bool
) -> tuple[TriggerDefinition, Trigger | None]:
    """What `create` or `change` would store, and the item that has the name now. It raises as they would."""
    if is_change:
        stored, name, fields = _changed(
            engine, workspace, names.identity(engine, workspace, "trigger", name), fields
        )
        return _checked(engine, workspace, name, fields, stored), stored
    archived = _vacancy(engine, workspace, names.of(engine, workspace, age=0), name) if name else None
    return _checked(engine, workspace, name or "preview", _merged({}, fields), archived), archived


def _checked(
    engine: Engine, workspace: str, name: str, fields: Fields, stored: Trigger | None
) -> TriggerDefinition:
    """A time that has passed is more likely a slip of the date or the zone than a wish to run at once."""
    trigger, now = compiled(engine, workspace, name, fields), engine.now()
    before = catalog.definition(stored)["at"] if stored and stored["status"] != "archived" else None
    if (at := trigger["at"]) is not None and at != before and at < now - _JUST_NOW:
        zone = trigger["timezone"]
        local = f"{datetime.fromtimestamp(now // SECOND, ZoneInfo(zone)):%Y-%m-%d %H:%M}"
        raise Refused(f"at: {fields['at']} has passed, as it is now {local} in {zone}: give a later time")
    return trigger


def archive(engine: Engine, workspace: str, name: str, *, by: str) -> Trigger:
    triggers.archive(engine, own(engine, workspace, name), by=by)
    return own(engine, workspace, name)


def own(engine: Engine, workspace: str, name: str) -> Trigger:
    stored: Trigger = catalog.get(engine, workspace, "trigger", name)
    if stored["managed_by"] == "file":
        raise Conflict("this trigger belongs to runbell.yaml: change it there and deploy, or pause it")
    return stored


def _merged(before: Any, patch: Any) -> Any:
    """JSON Merge Patch: objects merge, null removes, and anything else replaces, as does all `data`."""
    if not isinstance(patch, dict):
        return patch
    kept = before if isinstance(before, dict) else {}
    merged = kept | {
        name: value if name == "data" else _merged(kept.get(name), value) for name, value in patch.items()
    }
    return {name: value for name, value in merged.items() if value is not None}


def _save(
    engine: Engine, workspace: str, called: tuple[str, str], fields: Fields, stored: Trigger | None, by: str
) -> Trigger:
    name, identity = called
    trigger = _checked(engine, workspace, name, fields, stored)
    source = trigger["source"]
    with ExitStack() as stack:
        if source and sources.get(engine, workspace, source).definition["kind"] == "queue":
            stack.enter_context(_alone(engine, workspace, source))
            trigger = compiled(engine, workspace, name, fields)  # It may have got a consumer meanwhile.
        triggers.save(engine, workspace, trigger | {"name": identity}, stored, "api", by=by)
    return own(engine, workspace, identity)


@contextmanager
def _alone(engine: Engine, workspace: str, queue: str) -> Iterator[None]:
    """Keeps two requests from each giving a queue its one consumer. The claim outlasts any request."""
    at, now, holder = Key(keys.partition(workspace, "consumer"), queue), engine.now(), engine.stamp()
    if not engine.table.attempt(claiming(at, {"holder": holder, "until": now + MINUTE}, now)):
        raise Conflict("the trigger of that queue is being changed: try again")
    try:
        yield
    finally:
        engine.table.attempt(Delete(at, expect={"holder": holder}))
