"""Hands each due item to the module that knows its kind."""

from collections.abc import Callable, Mapping
from typing import Any

from runbell.aws.table import is_newer
from runbell.aws.writes import Key, Update, key_of
from runbell.core.alerting import alerts
from runbell.core.checks import judging
from runbell.core.delivery import deliveries, paused
from runbell.core.durable import event_waits, maps, questions, waiting
from runbell.core.intake import events, passes
from runbell.core.runs import escalations, journal, parking, recalls, schedules
from runbell.core.store import blobs, due, keys, outbox
from runbell.core.store.engine import Engine
from runbell.core.store.records import Row
from runbell.core.store.telemetry import log_failure
from runbell.parsing.times import MINUTE, SECOND

_HANDLERS: dict[keys.Kind, Callable[[Engine, Any], None]] = {
    "alert": alerts.on_due,
    "blob": blobs.on_due,
    "event": events.on_due,
    "gate": recalls.on_gate_due,
    "hold": paused.on_due,
    "journal": journal.on_due,
    "line": parking.on_due,
    "map": maps.on_due,
    "notice": escalations.on_due,
    "outbox": outbox.on_due,
    "pass": passes.on_due,
    "pointer": event_waits.on_due,
    "proposal": deliveries.on_due,
    "question": questions.on_due,
    "recall": recalls.on_due,
    "run": waiting.on_run_due,
    "step": event_waits.on_step_due,
    "trigger": schedules.on_due,
    "watch": judging.on_due,
}


def handle(engine: Engine, entry: Mapping[str, Any]) -> None:
    """Do what an item is due for, if it still is. One that fails backs off, and holds up no other."""
    # There is a blob for every large event, and its owner decides its fate, so a cheaper read will do.
    act(engine, entry, engine.table.get(key_of(entry), consistent=keys.kind_of(entry) != "blob"))


def act(engine: Engine, entry: Mapping[str, Any], item: Row | None) -> None:
    if item is None or "due_at" not in item or is_newer(item):
        return
    if item["due_at"] > engine.now():
        if entry.get("at") == item["due_at"]:  # Its own timer, early by another machine's clock.
            due.set_timer(engine, key_of(item), item["due_at"])
        return
    try:
        _HANDLERS[keys.kind_of(item)](engine, item)
    except Exception:
        log_failure("handling a due item", pk=item["pk"], sk=item["sk"])
        _back_off(engine, key_of(item))


def _back_off(engine: Engine, key: Key) -> None:
    now = engine.now()
    item: Row | None = engine.table.get(key)
    if item is None or item.get("due_at", due.NEVER) > now:
        return
    recent = now - item.get("stumbled_at", 0) < 30 * MINUTE
    failures = item.get("stumbles", 0) + 1 if recent else 1
    again = now + min(SECOND * 4 ** min(failures - 1, 8), 15 * MINUTE)
    changes = {"due_at": again, "quiet_until": None, "stumbles": failures, "stumbled_at": now}
    if not engine.table.attempt(Update(key, changes, expect={"w": item["w"]})):
        return
    if item["due_lane"].startswith(due.TIMER):
        due.set_timer(engine, key, again)
    if failures >= 5 and keys.kind_of(item) != "alert":
        workspace = keys.workspace_of(item)
        detail = f"Handling {key.pk} {key.sk} has failed {failures} times in a row. The logs have the cause."
        alerts.open_engine(engine, workspace, detail, again + 2 * MINUTE)
