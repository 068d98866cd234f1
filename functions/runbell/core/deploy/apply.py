"""Applies `runbell.yaml`: creates, changes and archives what the file owns. It is safe to repeat."""

from collections.abc import Sequence
from typing import Any, Final

from runbell.aws.writes import Key, Put, Update, key_of
from runbell.config.compiled import JobDefinition, SourceDefinition, WorkspaceDefinition
from runbell.core.alerting import watches
from runbell.core.checks import monitors
from runbell.core.deploy import triggers
from runbell.core.intake import passes
from runbell.core.store import catalog, keys, sources
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict
from runbell.core.store.records import Job, Trigger

_PARTS: Final = ("sources", "jobs", "triggers", "monitors")
_EMPTY: Any = {part: {} for part in _PARTS}


def definitions(engine: Engine, workspaces: Sequence[WorkspaceDefinition]) -> None:
    """`workspaces` are compiled by `runbell.config`. One that is no longer among them is archived."""
    names = [each["name"] for each in workspaces]
    before = catalog.workspaces(engine)
    gone = engine.table.get_many(catalog.workspace_key(name) for name in before if name not in names)
    emptied = [catalog.definition(item) | _EMPTY for item in gone.values()]
    plans = [(each, _stored(engine, each["name"], "trigger")) for each in [*workspaces, *emptied]]
    for workspace, stored in plans:
        _check(workspace, stored)
    _remember(engine, [*names, *(item["sk"] for item in gone.values())])
    for workspace, stored in plans:
        _apply(engine, workspace, stored)
    _remember(engine, names)
    engine.cache.clear()


def _remember(engine: Engine, names: list[str]) -> None:
    engine.table.write(Put(catalog.WORKSPACES, {"names": names}))


def _stored(engine: Engine, workspace: str, kind: keys.Definition) -> dict[str, Any]:
    return {item["sk"]: item for item in engine.table.query(keys.partition(workspace, kind))}


def _check(workspace: WorkspaceDefinition, stored: dict[str, Trigger]) -> None:
    """Refuse, before anything is written, a file that collides with a trigger made through the API."""
    queues = {name for name, source in workspace["sources"].items() if source["kind"] == "queue"}
    consumed = {trigger["source"] for trigger in workspace["triggers"].values()} & queues
    for name, item in stored.items():
        if item["managed_by"] == "file" or item["status"] == "archived":
            continue
        fix = f"Archive it first, with `runbell triggers archive {name}`"
        if name in workspace["triggers"]:
            raise Conflict(f"the trigger {name!r} was made through the API. {fix}, or use another name")
        if (source := catalog.definition(item)["source"]) in consumed:
            raise Conflict(f"the queue {source!r} already has a consumer made through the API. {fix}")


def _apply(engine: Engine, workspace: WorkspaceDefinition, stored: dict[str, Trigger]) -> None:
    """Whatever a trigger names is in place before the trigger, and goes only after it."""
    name = workspace["name"]
    own = catalog.workspace_key(name)
    before = catalog.definition(item) if (item := engine.table.get(own)) else dict.fromkeys(_PARTS, ())
    if item is None:
        _save_workspace(engine, own, workspace | _EMPTY)
    jobs = _stored(engine, name, "job")
    engine.each(lambda job: _save_job(engine, name, job, jobs.get(job["name"])), workspace["jobs"].values())
    engine.each(lambda source: _save_source(engine, workspace, source), workspace["sources"].values())
    dropped = [
        each for n, each in stored.items() if each["managed_by"] == "file" and n not in workspace["triggers"]
    ]
    engine.each(lambda each: triggers.archive(engine, each, by="runbell.yaml"), dropped)
    engine.each(
        lambda each: triggers.save(engine, name, each, stored.get(each["name"]), "file", by="runbell.yaml"),
        workspace["triggers"].values(),
    )
    passes.keep(engine, workspace)
    monitors.keep(engine, workspace)
    for source in set(before["sources"]) - set(workspace["sources"]):
        engine.table.write(Update(sources.key(name, source), {"archived": True}))
        watches.drop(engine, name, "silence", source)
    for job in jobs.values():
        if job["sk"] not in workspace["jobs"] and "archived" not in job:
            engine.table.write(Update(key_of(job), {"archived": True}))
    _save_workspace(engine, own, workspace)


def _save_workspace(engine: Engine, at: Key, workspace: WorkspaceDefinition) -> None:
    brief = {**workspace, **{part: list(workspace[part]) for part in _PARTS}, "triggers": []}
    engine.table.write(Update(at, {"definition": catalog.dump(brief)}))


def _save_job(engine: Engine, workspace: str, job: JobDefinition, stored: Job | None) -> None:
    version = catalog.version_of(job)
    if stored and stored["version"] == version and "archived" not in stored:
        return
    # Every run reads this item, so the spec stays in the version, which workers cache.
    changes = {"definition": catalog.dump(job | {"spec": None}), "version": version, "archived": None}
    update = Update(catalog.key(workspace, "job", job["name"]), changes, default={"created_at": engine.now()})
    engine.table.write(catalog.archiving(engine, workspace, job), update)


def _save_source(engine: Engine, workspace: WorkspaceDefinition, source: SourceDefinition) -> None:
    name, at = workspace["name"], sources.key(workspace["name"], source["name"])
    changes: dict[str, object] = {
        "definition": catalog.dump(source),
        "retention": workspace["retention"],
        "archived": None,
    }
    stored = engine.table.get(at) or {"archived": True}
    if all(stored.get(field) == value for field, value in changes.items()):
        return
    if "archived" in stored:
        changes["created_at"] = engine.now()
    if source["heartbeat"]:
        rule = source["heartbeat"] | {"owner": source["owner"]}
        engine.table.write(watches.keeping(engine, name, "silence", source["name"], rule))
    else:
        watches.drop(engine, name, "silence", source["name"])
    engine.table.write(Update(at, changes))
