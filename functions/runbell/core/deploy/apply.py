"""Applies `runbell.yaml`: creates, changes and archives what the file owns. It is safe to repeat."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Final

from runbell.aws.writes import ConditionCheck, Delete, Put, Update, Write, key_of
from runbell.config.compiled import JobDefinition, SourceDefinition, WorkspaceDefinition
from runbell.core.alerting import alerts, watches
from runbell.core.checks import monitors, runners
from runbell.core.deploy import renames, safeguards, triggers, waits_on
from runbell.core.intake import passes
from runbell.core.runs import pauses, recalls
from runbell.core.store import catalog, feeds, keys, names, places, sources
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict
from runbell.core.store.records import Job, Trigger, Workspace

_PARTS: Final = ("sources", "jobs", "triggers", "monitors")
_FILE = "runbell.yaml"
_LISTED = 3


def definitions(engine: Engine, workspaces: Sequence[WorkspaceDefinition]) -> list[WorkspaceDefinition]:
    """`workspaces` are compiled by `runbell.config`. One that is no longer among them is archived.

    Returns them with identities in place of names.
    """
    listed, digest = [each["name"] for each in workspaces], keys.digest(workspaces)
    began = engine.stamp()
    before = engine.table.get(catalog.WORKSPACES) or {"names": []}
    gone = engine.table.get_many(
        catalog.workspace_key(name) for name in before["names"] if name not in listed
    )
    dropped = [emptied(catalog.definition(item)) for item in gone.values()]
    plans = [renames.plan(engine, each, began) for each in [*workspaces, *dropped]]
    # To refuse one of the last two deploys, in a rollback or a retry, would leave the stack stuck.
    deploys: list[str] = before.get("deploys", [])
    if digest not in (*deploys, before.get("begun")):
        found = (each for plan in plans for each in safeguards.problems(engine, plan))
        if refusal := "; and ".join(islice(found, _LISTED)):
            raise Conflict(refusal)
    if "indexed_from" not in before:  # The last deploy was of format 1 or 2, perhaps as a rollback.
        engine.each(partial(recalls.from_every_gate, engine), before["names"])
    every = [each.item["sk"] for each in plans]
    kept = {mark: feeds.indexed_from(engine, before, mark) for mark in ("indexed_from", "entities_from")}
    engine.table.write(Put(catalog.WORKSPACES, kept | {"names": every, "deploys": deploys, "begun": digest}))
    for plan in plans:
        _apply(engine, plan)
    deploys = [*(each for each in deploys if each != digest), digest][-2:]
    finished = {"names": listed, "deploys": deploys, "finished_at": engine.now()}
    engine.table.write(Put(catalog.WORKSPACES, kept | finished))
    engine.cache.clear()
    return [plan.wanted for plan in plans[: len(listed)]]


def aside(engine: Engine, workspace: WorkspaceDefinition) -> None:
    """Apply a workspace that is not in the file, and that deploys will leave alone."""
    _apply(engine, renames.plan(engine, workspace, engine.stamp()))


def emptied(workspace: WorkspaceDefinition) -> WorkspaceDefinition:
    """Applying this archives all that the file gave it."""
    return workspace | {"sources": {}, "jobs": {}, "triggers": {}, "monitors": {}, "people": []}


def _apply(engine: Engine, plan: renames.Plan) -> None:
    """A source takes events only while its routes are in place, and a route only leads to what is there."""
    workspace, stored = plan.wanted, plan.stored
    name, own = workspace["name"], key_of(plan.item)
    if "definition" not in plan.item:
        _save_workspace(engine, plan.item, emptied(workspace))
    feeds.begin(engine, feeds.Topic(name, "runs"), len({*stored["trigger"], *workspace["triggers"]}))
    feeds.begin(engine, feeds.Topic(name, "events"), len(workspace["sources"]))
    named = catalog.workspace(engine, name)
    if joining := sorted({*workspace["people"]} - {*named["people"]}):  # Or their first letters are dropped.
        engine.table.write(
            Update(own, {"definition": catalog.dump(named | {"people": named["people"] + joining})})
        )
    if adding := sorted(workspace["sources"].keys() - plan.live("source").keys()):
        engine.table.write(Update(own, {"adding": [*plan.item.get("adding", ()), *adding]}))
    for identity, problem in safeguards.api_conflicts(plan):  # Only going back gets this far with any.
        pauses.stop(
            engine, name, identity, plan.following_its_job(stored["trigger"][identity])["owner"], problem
        )
    names.write(engine, plan.item, plan.after)
    waits_on.start(engine, plan)
    engine.each(
        lambda job: _save_job(engine, name, job, stored["job"].get(job["name"])), workspace["jobs"].values()
    )
    for source in plan.dropped("source"):
        engine.table.write(Update(sources.key(name, source), {"archived": True}))
        watches.drop(engine, name, "silence", source)
    engine.each(
        lambda each: triggers.save(engine, name, each, stored["trigger"].get(each["name"]), "file", by=_FILE),
        workspace["triggers"].values(),
    )
    _route(engine, plan)
    engine.each(partial(_follow_job, engine, plan), plan.live("trigger").values())
    engine.each(lambda source: _save_source(engine, plan, source), workspace["sources"].values())
    engine.each(lambda each: triggers.archive(engine, each, by=_FILE), plan.dropped("trigger").values())
    passes.keep(engine, workspace)
    monitors.keep(engine, workspace)
    runners.keep(engine, workspace)
    for job in plan.dropped("job").values():
        engine.table.write(Update(key_of(job), {"archived": True}))
    waits_on.stop(engine, plan)
    if leaving := {*named["people"]} - {*workspace["people"]}:
        alerts.disown(engine, name, leaving)
    _save_workspace(engine, plan.item, workspace)


def _route(engine: Engine, plan: renames.Plan) -> None:
    """A source's routes change together, so an event meets the old triggers or the new, and never neither."""
    workspace, wanted = plan.wanted["name"], plan.wanted["triggers"]
    owned = {*wanted, *(id for id, each in plan.stored["trigger"].items() if each["managed_by"] == "file")}
    routes: dict[str | None, list[Put]] = {
        name: [] for name in (*plan.stored["source"], *plan.wanted["sources"], None)
    }
    for trigger in wanted.values():
        routes[trigger["source"]] += sources.routing(workspace, trigger, plan.wanted["jobs"][trigger["job"]])

    def change(source: str) -> None:
        stored = engine.table.query(
            sources.key(workspace, source).pk, low=sources.route_key(workspace, source, "").sk
        )
        before = {key_of(each): each["definition"] for each in stored}
        writes: list[Write] = [
            put for put in routes[source] if before.pop(put.key, None) != put.item["definition"]
        ]
        writes += [
            Delete(at) for at, route in before.items() if catalog.parse("route", route)["name"] in owned
        ]
        engine.table.write_many(writes)  # If one transaction cannot hold them, new routes come first.

    engine.each(change, filter(None, routes))


def _follow_job(engine: Engine, plan: renames.Plan, stored: Trigger) -> None:
    """A trigger made through the API has its job's owner, and in its route the job's key and pool."""
    if stored["managed_by"] != "api":
        return
    trigger, workspace = plan.following_its_job(stored), plan.wanted["name"]
    if trigger["owner"] != catalog.definition(stored)["owner"]:
        with suppress(Conflict):  # Whoever changed it meanwhile compiled it afresh.
            triggers.save(engine, workspace, trigger, stored, "api", by=_FILE)
    elif trigger["source"] and (job := plan.wanted["jobs"].get(trigger["job"])):
        before = plan.stored["job"].get(trigger["job"])
        versions = [job, *([catalog.definition(before)] if before else [])]
        if any(each["runner"] or places.ordering(trigger, each) for each in versions):
            unchanged = ConditionCheck(key_of(stored), expect={"edit": stored["edit"]})
            engine.table.attempt(unchanged, *sources.routing(workspace, trigger, job))


def _save_workspace(engine: Engine, stored: Workspace, workspace: WorkspaceDefinition) -> None:
    brief = {**workspace, **{part: list(workspace[part]) for part in _PARTS}, "triggers": []}
    before = catalog.definition(stored) if "definition" in stored else None
    recall = recalls.storing(engine, workspace["name"], "workspace", before, workspace)
    changes: dict[str, object] = {"definition": catalog.dump(brief), "adding": None}
    if before and before["retention"] < workspace["retention"]:
        changes["kept_from"] = catalog.kept_from(stored, engine.now())
    engine.table.write(Update(key_of(stored), changes), *recall)
    recalls.stored(engine, recall)


def _save_job(engine: Engine, workspace: str, job: JobDefinition, stored: Job | None) -> None:
    version = catalog.version_of(job)
    if stored and stored["version"] == version and "archived" not in stored:
        return
    # Every run reads this item, so the spec stays in the version, which workers cache.
    changes = {"definition": catalog.dump(job | {"spec": None}), "version": version, "archived": None}
    update = Update(
        catalog.key(workspace, "job", job["name"]),
        changes,
        default={"created_at": engine.now(), **({} if stored else {"acts": False})},
    )
    recall = recalls.storing(engine, workspace, "job", stored and catalog.definition(stored), job)
    engine.table.write(catalog.archiving(engine, workspace, job), update, *recall)
    recalls.stored(engine, recall)


def _save_source(engine: Engine, plan: renames.Plan, source: SourceDefinition) -> None:
    workspace = plan.wanted
    name, at = workspace["name"], sources.key(workspace["name"], source["name"])
    changes: dict[str, object] = {
        "definition": catalog.dump(source),
        "retention": workspace["retention"],
        "archived": None,
    }
    if source["name"] not in plan.stored["source"]:
        changes["first_at"] = engine.now()
    changes["called"] = plan.after.called["source"].get(source["name"])
    stored = plan.stored["source"].get(source["name"], {"archived": True})
    if all(stored.get(field) == value for field, value in changes.items()):
        return
    if "archived" in stored:
        changes["created_at"] = engine.now()
    if "definition" not in stored and source["name"] in waits_on.sources_of(workspace):
        changes["awaited_since"] = 0
    if source["heartbeat"]:
        rule = source["heartbeat"] | {"owner": source["owner"]}
        engine.table.write(watches.keeping(engine, name, "silence", source["name"], rule))
    else:
        watches.drop(engine, name, "silence", source["name"])
    engine.table.write(Update(at, changes))
