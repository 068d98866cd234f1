"""Outbox: what must follow a change is stored with it, carried out, and only then forgotten.

An effect is JSON whose `do` names its row below. Each is safe to carry out twice.
"""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from runbell.aws.writes import Delete, Key, Put, key_of
from runbell.core.store import blobs, due, keys
from runbell.core.store.engine import Engine
from runbell.core.store.records import Effect
from runbell.core.store.telemetry import recoverable

# The core's only upward calls, so they go by name. A handler loads just those that it carries out.
EFFECTS = {
    "abandon": "durable.waiting:abandon",
    "alert": "alerting.alerts:open_from",
    "closed": "durable.questions:follow_close",
    "count_case": "durable.joins:count",
    "emit": "intake.emits:publish",
    "emit_early": "intake.emits:publish",
    "propose": "delivery.proposals:store",
    "rejudge": "alerting.watches:rejudge",
    "report": "runs.unresolved:report",
    "report_to": "runs.reports:post",
    "resume": "runs.actions:resume",
    "supersede": "runs.unresolved:supersede",
}


def store(engine: Engine, workspace: str, effects: list[Effect]) -> Put:
    """Put this in the transaction that makes the change, then `flush` it."""
    key = Key(keys.partition(workspace, "outbox", engine.stamp()), "outbox")
    packed = blobs.pack_json(engine, key, effects)
    return Put(key, {"effects": packed, **due.at(due.WORK, key, engine.now() + due.RECHECK)})


def flush(engine: Engine, stored: Put) -> None:
    with recoverable("carrying out effects"):
        on_due(engine, {**stored.item, **stored.key._asdict()})


def on_due(engine: Engine, item: Mapping[str, Any]) -> None:
    for effect in blobs.unpack_json(engine, item["effects"]):
        resolve_name(f"runbell.core.{EFFECTS[effect['do']]}")(engine, keys.workspace_of(item), effect)
    engine.table.write(Delete(key_of(item)))
