"""Runs and events as the API shows them."""

from runbell.aws.writes import Item, key_of
from runbell.core.intake import events
from runbell.core.runs import actions, meters, moves
from runbell.core.store import blobs, catalog, keys, run_items
from runbell.core.store.engine import Engine
from runbell.parsing.times import format_if_set

_PLAIN = ("reason", "error", "note", "related", "missed", "replay_of", "replayed_by", "escalated_to")
_WHO = ("by", "cancelled_by", "dismissed_by", "resolved_by")
_TIMES = ("scheduled_for", "created_at", "started_at", "ended_at", "wake_at")
_LIMITS = (
    *("timeout", "retry", "late", "concurrency", "rate", "cooldown", "debounce"),
    *("max_depth", "max_runs_per_chain", "budget", "expect_within"),
)


def run(engine: Engine, item: Item) -> Item:
    return {
        "id": item["sk"],
        "trigger": keys.name_of(item),
        "job": item["job"],
        "event_id": item.get("event_id", item["event"]),
        "status": item["status"],
        "attempts": item.get("attempts", 0),
        "result": blobs.unpack_json(engine, item.get("result")),
        "usage": {unit: item.get(unit, 0) for unit in meters.USAGE},
        "unresolved": "unresolved" in item,
        **{name: item.get(name) for name in (*_PLAIN, *_WHO)},
        **{name: format_if_set(item.get(name)) for name in _TIMES},
    }


def run_in_full(engine: Engine, item: Item) -> Item:
    workspace = keys.workspace_of(item)
    own = engine.table.get(events.key(workspace, item["event"]))
    return run(engine, item) | {
        "event": own and event(engine, own),
        "event_refs": moves.references(item),
        "history": _history(engine, item),
        "actions": _actions(engine, item),
        "snapshot": _snapshot(engine, item),
    }


def event(engine: Engine, item: Item) -> Item:
    extras = {
        "ref": item["sk"],
        "received_at": format_if_set(keys.time_of(item["sk"])),
        "parent_run": item.get("parent_run"),
    }
    return events.document(engine, item) | extras


def _history(engine: Engine, item: Item) -> list[Item]:
    entries = [entry for chunk in item.get("history", ()) for entry in blobs.unpack_json(engine, chunk)]
    if item["status"] == "running":
        started = format_if_set(run_items.attempt_at(item))
        entries.append({"attempt": item["attempts"], "started_at": started, "outcome": "running"})
    blank = {"attempt": 0, "ended_at": None, "error": None, "log": "", "transcript": None}
    return [blank | entry for entry in entries]


def _actions(engine: Engine, item: Item) -> list[Item]:
    own = engine.table.query(actions.run_partition(item), index="list") if item.get("actions") else ()
    awaited = [actions.key(keys.workspace_of(item), item["job"], name) for name in item.get("unknown", ())]
    found = engine.table.get_many([*map(key_of, own), *awaited]).values()
    return [action(engine, each) for each in sorted(found, key=lambda each: each["token"])]


def action(engine: Engine, item: Item) -> Item:
    state = {"done": "happened", "undone": "did_not_happen"}.get(item["state"])
    return {
        "key": item["key"],
        "state": state or ("running" if actions.is_live(engine, item) else "unknown"),
        "run": item["run"],
        "at": format_if_set(item["at"]),
        "result": "[redacted]" if "secret" in item else blobs.unpack_json(engine, item.get("result")),
        "settled_by": item.get("settled_by"),
    }


def _snapshot(engine: Engine, item: Item) -> Item | None:
    if "versions" not in item:
        return None
    job, trigger = (
        catalog.version(engine, keys.workspace_of(item), name) for name in item["versions"].split()
    )
    return {
        "job_version": job["version"],
        "handler": job["handler"] or job["lambda"],
        "model": job["agent"] and job["agent"]["model"],
        "spec": job["spec"],
        "prompt": trigger["prompt"],
        "tools": job["agent"]["tools"] if job["agent"] else [],
        "limits": {name: trigger[name] for name in _LIMITS} | {"job_concurrency": job["concurrency"]},
        "policy": catalog.policy(job, trigger),
    }
