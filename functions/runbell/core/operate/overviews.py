"""Workspaces, jobs, triggers, sources and alerts as the API shows them. `views` has runs and events."""

from collections.abc import Iterator

from runbell.aws.writes import Item
from runbell.core.alerting import alerts, watches
from runbell.core.delivery import proposals
from runbell.core.deploy import triggers
from runbell.core.intake import events
from runbell.core.operate import browsing, views
from runbell.core.runs import budgets
from runbell.core.store import catalog, keys, sources
from runbell.core.store.engine import Engine
from runbell.parsing.times import format_duration, format_if_set

RECENT = 20
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


def declared(engine: Engine, workspace: str) -> Item:
    """The workspace's definition, in which `sources` and `jobs` are lists of names."""
    return catalog.definition(catalog.get(engine, workspace, "workspace", workspace))


def pause(item: Item) -> Item:
    state = item.get("pause")
    if state is None:
        return {"status": "active", "pause": None}
    shown = {"by": state["by"], "reason": state.get("reason"), "at": format_if_set(state["at"])}
    return {"status": "paused", "pause": shown}


def workspace(item: Item) -> Item:
    return {"workspace": item["sk"], **pause(item)}


def job(item: Item) -> Item:
    own = catalog.definition(item)
    kind = next(each for each in ("handler", "lambda", "agent") if own[each])
    shown = {name: own[name] for name in ("name", "owner", "version", "role", "connections", "endpoints")}
    return (
        shown | {"kind": kind, "target": own[kind]["model"] if kind == "agent" else own[kind]} | pause(item)
    )


def usage(engine: Engine, item: Item) -> Item:
    """Of a workspace or a trigger."""
    scope, now = (
        budgets.Scope(keys.workspace_of(item), keys.kind_of(item), catalog.definition(item)),
        engine.now(),
    )
    return budgets.usage(scope, scope.counters(engine.table.get_many(scope.keys(now)), now), now)


def trigger(engine: Engine, item: Item, *, card: bool = False) -> Item:
    own, name, space = catalog.definition(item), item["sk"], keys.workspace_of(item)
    recent = browsing.recent_runs(engine, space, name, RECENT if card else 1)
    shown = {
        "name": name,
        **_as_written(own),
        **pause(item),
        "status": triggers.status(item),
        "next_run_at": format_if_set(item.get("next_at")),
        "last_run": views.run(engine, recent[0]) if recent else None,
        "managed_by": item["managed_by"],
        "job_version": catalog.definition(catalog.get(engine, space, "job", own["job"]))["version"],
        "created_at": format_if_set(item["created_at"]),
        "changed_at": format_if_set(item["changed_at"]),
        "changed_by": item["changed_by"],
    }
    if card:
        shown |= {"recent": [_brief(run) for run in recent], "usage": usage(engine, item)}
        shown["pending_proposals"] = proposals.pending(engine, space, name)
    return shown


def _as_written(trigger: Item) -> Item:
    """What the user left out is its default, in a form that can be sent back."""
    retry = trigger["retry"]
    defaults = {name: value for name, value in trigger.items() if name != "written"} | {
        "late": format_duration(trigger["late"]) if trigger["cron"] else None,
        "timeout": format_duration(trigger["timeout"]),
        "retry": retry | {name: format_duration(retry[name]) for name in ("initial", "max")},
        "concurrency": {name: trigger["concurrency"][name] for name in ("limit", "overflow")},
        "rate": None,
        "expect_within": format_duration(trigger["expect_within"]),
    }
    written = {name: value for name, value in trigger["written"].items() if value is not None}
    return defaults | written | {name: trigger[name] for name in ("job", "source")}


def _brief(run: Item) -> Item:
    times = {name: format_if_set(run.get(name)) for name in ("created_at", "started_at", "ended_at")}
    return {"id": run["sk"], "status": run["status"], "reason": run.get("reason"), **times}


def source(engine: Engine, workspace: str, name: str) -> Item:
    own = sources.get(engine, workspace, name, age=0, archived=True)
    definition, base = own.definition, engine.settings.get("RUNBELL_PUBLIC_URL", "").rstrip("/")
    at = [watches.key(workspace, each, name) for each in ("silence", "rejections")]
    found = engine.table.get_many(at)
    silence, refusals = (found.get(each, {}) for each in at)
    latest = events.last_arrival(engine, workspace, name) or silence.get("last")
    return {field: definition[field] for field in ("name", "kind", "provider", "owner", "secrets")} | {
        "url": f"{base}/hooks/{workspace}/{name}" if definition["provider"] else None,
        "triggers": [route["name"] for route in own.routes],
        "created_at": format_if_set(own.created_at),
        "last_arrival_at": format_if_set(keys.time_of(latest) if latest else None),
        "heartbeat": definition["heartbeat"] and _heartbeat(definition["heartbeat"], silence),
        "rejections": refusals.get("seq", 0),
    }


def _heartbeat(rule: Item, watch: Item) -> Item:
    active = rule["active"] and {
        "days": [_DAYS[day] for day in rule["active"]["days"]],
        "hours": "-".join(f"{minute // 60:02}:{minute % 60:02}" for minute in rule["active"]["hours"]),
        "timezone": rule["active"]["timezone"],
    }
    return {
        "expect_every": format_duration(rule["expect_every"]),
        "active": active,
        "silent": "alerting" in watch,
    }


def rejection(item: Item) -> Item:
    shown = {name: item.get(name) for name in ("status", "code", "message", "sender", "size")}
    return {"at": format_if_set(keys.time_of(item["stamp"])), **shown}


def every_alert(engine: Engine, workspace: str) -> Iterator[Item]:
    """As `alerts.view` gives them. There is at most one for each kind and subject."""
    stored = engine.table.query(alerts.key(workspace, "", "").pk)
    return (alerts.view(each) for each in stored if not keys.expired(each, engine.now()))
