"""Asks a due watch's judge for its verdict, and opens or clears the alert to match."""

from collections.abc import Callable
from typing import Any

from runbell.aws.writes import ABSENT, EXISTS, Key, Update, key_of
from runbell.core.alerting import alerts, standing, watches
from runbell.core.alerting.watches import Verdict
from runbell.core.checks import expect_within, heartbeat, monitors, runners
from runbell.core.intake import rejections
from runbell.core.store import catalog, due, feeds, keys
from runbell.core.store.engine import Engine
from runbell.core.store.records import Watch

_JUDGES: dict[str, Callable[[Engine, Any, Any], Verdict]] = {
    "silence": heartbeat.judge,
    "result": expect_within.judge,
    "monitor": monitors.judge,
    "rejections": rejections.judge,
    "pool": runners.judge,
}


def on_due(engine: Engine, item: Watch) -> None:
    workspace, at, rule = keys.workspace_of(item), key_of(item), catalog.definition(item)
    kind = watches.ALERTS[keys.name_of(item)]
    before = feeds.settled(engine)
    verdict = _JUDGES[keys.name_of(item)](engine, item, rule)
    told = item.get("owners", set())
    untold = sorted((verdict.owners or set()) - told)
    if verdict.problem and (untold or item.get("alerting") != "open"):
        # Marked first, so that whatever happens next, a later look that finds no problem clears the alert.
        if not engine.table.attempt(Update(at, {"alerting": "opening"}, when=EXISTS)):
            return
        for owner in untold or [rule["owner"]]:
            alerts.open_(
                engine, workspace, kind, at.sk, verdict.problem, owner=owner, commands=verdict.commands
            )
        alerts.flush(engine, workspace, kind, at.sk)
    elif "alerting" in item and not verdict.problem:
        engine.table.attempt(Update(at, {"alerting": "opening"}, when=EXISTS))
        alerts.clear(engine, workspace, kind, at.sk)
        alerts.flush(engine, workspace, kind, at.sk)
    state: Watch = {"alerting": "open" if verdict.problem else ABSENT}
    if told or untold:
        state["owners"] = {*told, *untold} if verdict.problem else ABSENT
    unchanged = {"due_at": item["due_at"], "definition": item["definition"], "seq": item.get("seq")}
    changes = state | (verdict.remember or {}) | _next_look(engine, at, verdict)
    noted = [standing.noting(at, verdict.grounds, before)] if verdict.problem or "alerting" in item else []
    engine.table.attempt(Update(at, changes, expect=unchanged), *noted)


def _next_look(engine: Engine, at: Key, verdict: Verdict) -> Any:
    if verdict.problem:
        return standing.next_look(engine, at, verdict.grounds, verdict.again or due.NEVER)
    if verdict.again is None:
        return due.CLEAR
    return due.at(due.WATCH, at, verdict.again, due.NEVER if verdict.idle else None)
