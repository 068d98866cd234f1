"""Pause of a workspace, a job or a trigger. It lives beside the definition, and outlasts a deploy."""

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import EXISTS, Item, Update
from runbell.core.alerting import alerts
from runbell.core.store import catalog, keys
from runbell.core.store.engine import Engine
from runbell.core.store.telemetry import log

STRIKES = 3
"""Runs in a row that find a connection missing before the trigger pauses itself."""


def pause(engine: Engine, workspace: str, word: str, name: str, *, by: str, reason: str | None) -> Item:
    """`word` is `workspace`, `job` or `trigger`. Answers its item."""
    catalog.get(engine, workspace, word, name)
    state = {"by": by, "reason": reason, "at": engine.now()}
    log("paused", workspace=workspace, what=word, name=name, by=by)
    return engine.table.write(Update(catalog.key(workspace, word, name), {"pause": state}))


def in_force(engine: Engine, workspace: str, job: str, trigger: str) -> bool:
    scopes = {"workspace": workspace, "job": job, "trigger": trigger}
    items = engine.table.get_many(catalog.key(workspace, word, name) for word, name in scopes.items())
    return any("pause" in item for item in items.values())


def strike(engine: Engine, run: Item, owner: str | None, missing: str) -> None:
    """Count a run that found a connection missing. The same run counts once, however often it looks."""
    workspace, trigger = keys.workspace_of(run), keys.name_of(run)
    counting = Update(catalog.key(workspace, "trigger", trigger), add={"strikes": {run["sk"]}}, when=EXISTS)
    counting.expect = {"pause": None}
    try:
        strikes = engine.table.write(counting)["strikes"]
    except ConditionFailed:
        return
    if len(strikes) >= STRIKES:
        reason = f"{STRIKES} runs in a row found that {missing}"
        alerts.open_(
            engine, workspace, "auto_paused", trigger, f"{trigger} was paused: {reason}.", owner=owner
        )
        pause(engine, workspace, "trigger", trigger, by="runbell", reason=reason)


def forget_strikes(engine: Engine, trigger: Item) -> None:
    if "strikes" in trigger:
        engine.table.write(
            Update(catalog.key(keys.workspace_of(trigger), "trigger", trigger["sk"]), {"strikes": None})
        )
