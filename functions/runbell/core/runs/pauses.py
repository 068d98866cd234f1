"""Pause of a workspace, a job or a trigger. It lives beside the definition, and outlasts a deploy."""

from collections.abc import Iterable
from typing import Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import EXISTS, Key, Update, key_of
from runbell.core.alerting import alerts
from runbell.core.store import catalog, keys, names
from runbell.core.store.engine import Engine
from runbell.core.store.records import Defined, Run, Trigger
from runbell.core.store.telemetry import log

AUTOMATIC = "runbell"
"""Who made a pause that no person did."""
MAX_MISSING = 3
"""Runs in a row that find a connection missing before the trigger pauses itself."""


def pause(
    engine: Engine, workspace: str, kind: keys.Definition, name: str, *, by: str, reason: str | None
) -> Any:
    """Returns the item that is paused."""
    catalog.get(engine, workspace, kind, name)
    state = {"by": by, "reason": reason, "at": engine.now()}
    log("paused", workspace=workspace, what=kind, name=name, by=by)
    return engine.table.write(Update(catalog.key(workspace, kind, name), {"pause": state}))


def over(engine: Engine, workspace: str, job: str, trigger: str) -> list[Any]:
    """The workspace, the job and the trigger: the items whose pause stops the trigger's runs."""
    scopes: dict[keys.Definition, str] = {"workspace": workspace, "job": job, "trigger": trigger}
    return list(engine.table.get_many(catalog.key(workspace, *each) for each in scopes.items()).values())


def wider(engine: Engine, workspace: str) -> set[Key]:
    """The keys of the workspace and of its jobs, where they are paused."""
    whole = catalog.get(engine, workspace, "workspace", workspace)
    jobs = engine.table.query(keys.partition(workspace, "job"))
    return {key_of(each) for each in (whole, *jobs) if "pause" in each}


def is_held(trigger: Trigger, paused: set[Key]) -> bool:
    """`paused` is from `wider`."""
    workspace, job = keys.workspace_of(trigger), catalog.definition(trigger)["job"]
    above = {catalog.workspace_key(workspace), catalog.key(workspace, "job", job)}
    return "pause" in trigger or not above.isdisjoint(paused)


def describe(items: Iterable[Defined]) -> str | None:
    paused = (f"{each['pause']['by']} paused the {keys.kind_of(each)}" for each in items if "pause" in each)
    return next(paused, None)


def count_missing(engine: Engine, run: Run, owner: str | None, missing: str) -> None:
    """Count a run that found a connection missing. The same run counts once, however often it looks."""
    workspace, trigger = keys.workspace_of(run), keys.name_of(run)
    counting = Update(catalog.key(workspace, "trigger", trigger), add={"strikes": {run["sk"]}}, when=EXISTS)
    counting.expect = {"pause": None}
    try:
        counted: Trigger = engine.table.write(counting)
    except ConditionFailed:
        return
    if len(counted["strikes"]) >= MAX_MISSING:
        stop(engine, workspace, trigger, owner, f"{MAX_MISSING} runs in a row found that {missing}")


def stop(engine: Engine, workspace: str, trigger: str, owner: str | None, reason: str) -> None:
    """Pause a trigger that cannot go on, and tell its owner."""
    detail = f"{names.shown(engine, workspace, 'trigger', trigger)} was paused: {reason}."
    alerts.open_(engine, workspace, "auto_paused", trigger, detail, owner=owner)
    pause(engine, workspace, "trigger", trigger, by=AUTOMATIC, reason=reason)


def forget_missing(engine: Engine, trigger: Trigger) -> None:
    if "strikes" in trigger:
        engine.table.write(Update(key_of(trigger), {"strikes": None}))
