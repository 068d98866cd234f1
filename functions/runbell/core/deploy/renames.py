"""Finds the identity of each job, trigger and source in runbell.yaml, and puts it in place of the name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from runbell.config.compiled import TriggerDefinition, WorkspaceDefinition
from runbell.core.store import catalog, keys, names, sources
from runbell.core.store.engine import Engine
from runbell.core.store.names import Names
from runbell.core.store.records import Trigger, Workspace

KINDS: tuple[names.Kind, ...] = ("job", "trigger", "source")


@dataclass
class Plan:
    """One workspace as it is, and as it is to be."""

    began: str
    """A stamp from before anything was read."""
    item: Workspace
    stored: dict[names.Kind, dict[str, Any]]
    """The items of each kind by identity, archived ones too."""
    before: Names
    after: Names
    wanted: WorkspaceDefinition
    """With identities in place of names."""
    merges: list[tuple[names.Kind, str, str]] = field(default_factory=list)
    """The kind, name and `renamed_from` of each that exists already beside the one that it names."""

    def entries(self, kind: names.Kind) -> Mapping[str, Any]:
        return self.wanted["jobs" if kind == "job" else "triggers" if kind == "trigger" else "sources"]

    def live(self, kind: names.Kind) -> dict[str, Any]:
        every = self.stored[kind].items()
        return {id: each for id, each in every if "archived" not in each and each.get("status") != "archived"}

    def dropped(self, kind: names.Kind) -> dict[str, Any]:
        gone = {id: each for id, each in self.live(kind).items() if id not in self.entries(kind)}
        return {id: each for id, each in gone.items() if each.get("managed_by") != "api"}

    def following_its_job(self, stored: Trigger) -> TriggerDefinition:
        """A trigger that was made through the API, with its job's new owner unless it names its own."""
        trigger = catalog.definition(stored)
        job = self.wanted["jobs"].get(trigger["job"])
        return trigger | {"owner": job["owner"]} if job and not trigger["written"].get("owner") else trigger


def plan(engine: Engine, workspace: WorkspaceDefinition, began: str) -> Plan:
    name, at = workspace["name"], catalog.workspace_key(workspace["name"])
    item: Workspace = engine.table.get(at) or Workspace(pk=at.pk, sk=at.sk)
    before, after = names.read(item), names.read(item)
    # Sources cannot be listed, so these are all that could be meant.
    known = [
        *(catalog.definition(item)["sources"] if "definition" in item else ()),
        *before.called.get("source", ()),
    ]
    known += item.get("adding", ())
    known += [
        word
        for each in workspace["sources"].values()
        for word in (each["name"], each["renamed_from"])
        if word
    ]
    stored: dict[names.Kind, dict[str, Any]] = {
        "job": {each["sk"]: each for each in engine.table.query(keys.partition(name, "job"))},
        "trigger": {each["sk"]: each for each in engine.table.query(keys.partition(name, "trigger"))},
        "source": {
            keys.name_of(each): each
            for each in engine.table.get_many(sources.key(name, each) for each in known).values()
        },
    }
    made = Plan(began, item, stored, before, after, workspace)
    ids = {kind: _identify(made, kind) for kind in KINDS}

    def translated(kind: names.Kind) -> dict[str, Any]:
        entries = made.entries(kind)
        return {ids[kind][each]: {**entries[each], "name": ids[kind][each]} for each in entries}

    jobs, triggers, senders = map(translated, KINDS)
    for trigger in triggers.values():
        trigger |= {"job": ids["job"][trigger["job"]], "source": ids["source"].get(trigger["source"])}
        trigger["when"] = trigger["when"] and after.in_origins(trigger["when"])
    for job in jobs.values():
        job["waits_on"] = [ids["source"][each] for each in job["waits_on"]]
    for source in senders.values():
        source["self"] = [after.in_origins(each) for each in source["self"]]
    made.wanted = workspace | {"jobs": jobs, "triggers": triggers, "sources": senders}
    return made


def _identify(plan: Plan, kind: names.Kind) -> dict[str, str]:
    """The identity of each name. It records them in `plan.after`."""
    entries, live, called = plan.entries(kind), plan.live(kind), plan.after.called.setdefault(kind, {})
    holders = {plan.before.shown(kind, id): id for id in (*plan.stored[kind], *called)}
    spoken_for = {*entries, *(each["renamed_from"] for each in entries.values())}
    found, former = {}, {}
    for name, entry in entries.items():
        own, old = holders.get(name), holders.get(entry["renamed_from"])
        undone = plan.before.former.get(kind, {}).get(name)
        if undone and plan.before.shown(kind, undone) in spoken_for:
            undone = None
        was = plan.stored[kind].get(own or "")
        is_applied = was and catalog.definition(was)["renamed_from"] == entry["renamed_from"]
        if own in live and (old in live or (old and not is_applied)):
            plan.merges.append((kind, name, entry["renamed_from"]))
        unused = plan.after.spare(kind, name) if name in called else name
        # An archived one is left behind for `old`, unless this is the `renamed_from` that it had already.
        archived = own if is_applied else old or own
        identity = next((each for each in (own, old) if each in live), None) or undone or archived or unused
        if own and own != identity:  # An archived one gives the name up.
            called[own] = plan.after.spare(kind, name)
        called[identity] = name
        if identity == name:
            del called[identity]
        found[name] = identity
        if entry["renamed_from"]:
            former[entry["renamed_from"]] = identity
    plan.after.former[kind] = former
    return found
