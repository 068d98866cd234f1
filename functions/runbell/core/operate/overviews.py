"""Workspaces, jobs, triggers, sources, monitors, endpoints and alerts as the API shows them."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, Literal, Self, cast

from pydantic import ConfigDict, Field

from runbell.config import compiled
from runbell.config.compiled import Route, SourceDefinition, TriggerDefinition
from runbell.core.alerting import messages, watches
from runbell.core.checks import monitors
from runbell.core.delivery import endpoints, proposals, undelivered
from runbell.core.deploy import authoring, triggers
from runbell.core.operate import latest_events, latest_runs
from runbell.core.operate.views import Hold, Pause, Run, RunBrief, Time, View, optional
from runbell.core.runs import budgets
from runbell.core.store import catalog, feeds, keys, names, records, sources
from runbell.core.store.engine import Engine
from runbell.parsing.times import format_duration

TriggerStatus = Literal["active", "paused", "disabled", "archived"]

_MAX_TRIGGERS = 1000
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


class Workspace(View):
    workspace: str
    status: Literal["active", "paused"]
    pause: Pause | None = None

    @classmethod
    def of(cls, workspace: records.Workspace, **more: Any) -> Self:
        status = "paused" if "pause" in workspace else "active"
        return cls.build(workspace, workspace=workspace["sk"], status=status, **more)


class Job(View):
    name: str
    kind: Literal["handler", "lambda", "agent", "command"]
    target: str = Field(description="The handler, the function's ARN, the model, or the command.")
    protocol: Literal["json", "claude", "codex"] | None = Field(description="Only a command has one.")
    runner: str | None = Field(description="The pool that runs it, if Lambda does not.")
    owner: str | None
    version: str
    role: str | None
    connections: list[str]
    endpoints: list[str]
    status: Literal["active", "paused"]
    pause: Pause | None

    @classmethod
    def of(cls, engine: Engine, job: records.Job) -> Self:
        own, pause = catalog.definition(job), job.get("pause")
        kind, target = compiled.work_of(own)
        name = names.shown(engine, keys.workspace_of(job), "job", job["sk"])
        return cls.build(
            own,
            name=name,
            kind=kind,
            target=target,
            protocol=own["protocol"] if own["command"] else None,
            status="paused" if pause else "active",
            pause=pause,
        )


class Window(View):
    runs: int | None = Field(None, description="Counted only where a budget caps them.")
    tokens: int
    cost_microusd: int
    budget: dict[str, int | None] | None
    resets_at: Time


class Usage(View):
    daily: Window
    hourly: Window

    @classmethod
    def of_each(cls, engine: Engine, holders: Sequence[records.Defined]) -> list[Self]:
        """Of workspaces, jobs or triggers."""
        now = engine.now()
        scopes = [
            budgets.Scope(
                keys.workspace_of(each), cast(keys.Definition, keys.kind_of(each)), catalog.definition(each)
            )
            for each in holders
        ]
        counted = [
            scope.keys(now) if budgets.counting_run(scope, now) else [scope.key(now)] for scope in scopes
        ]
        meters = engine.table.get_many(at for each in counted for at in each)
        return [cls._of(engine, scope, scope.counters(meters, now), now) for scope in scopes]

    @classmethod
    def _of(cls, engine: Engine, scope: budgets.Scope, counters: budgets.Counters, now: int) -> Self:
        own = scope.definition
        units = [unit for unit in budgets.UNITS if unit != "runs" or budgets.counting_run(scope, now)]

        def window(name: str, length: int) -> Window:
            used = {unit: counters.get(budgets.counter(name, unit, now), 0) for unit in units}
            budget = own["budget"] and own["budget"].get(name)
            return Window.build(used, budget=budget, resets_at=(now // length + 1) * length)

        kind: names.Kind = "job" if scope.kind == "job" else "trigger"
        is_whole = scope.kind == "workspace"
        shown = own["name"] if is_whole else names.shown(engine, scope.workspace, kind, own["name"])
        return cls.build(
            {"name": shown}, **{name: window(name, length) for name, length in budgets.WINDOWS.items()}
        )


class TriggerState(View):
    """It also has every field of a trigger in runbell.yaml, as written or as its default."""

    model_config = ConfigDict(extra="allow")

    name: str
    job: str
    status: TriggerStatus
    next_run_at: Time | None
    last_run: Run | None
    managed_by: Literal["file", "api"]
    job_version: str
    pause: Pause | None = Field(description="Its own.")
    held_by: list[Hold] = Field(
        description="Every pause that stops its runs, so also its job's and workspace's."
    )
    revision: str = Field(description="Changes with its fields. A `PATCH` that gives an old one is a 409.")
    created_at: Time
    changed_at: Time
    changed_by: str
    recent: list[RunBrief] | None = optional("Only with `cards`.")
    usage: Usage | None = optional("Only with `cards`.")
    pending_proposals: int | None = optional("Only with `cards`.")
    dead_deliveries: int | None = optional("Only with `cards`. Those that nobody has dismissed.")
    written: dict[str, Any] | None = optional("Its fields without the defaults. A list leaves this out.")

    @classmethod
    def of(cls, engine: Engine, trigger: records.Trigger, *, cards: bool = False) -> "TriggerState":
        workspace = keys.workspace_of(trigger)
        shown = cls.viewer(engine, workspace, [trigger], cards=cards)(trigger)
        shown.written = authoring.written(catalog.definition(trigger), names.of(engine, workspace))
        return shown

    @classmethod
    def viewer(
        cls, engine: Engine, workspace: str, page: Sequence[records.Trigger], *, cards: bool = False
    ) -> Callable[[records.Trigger], "TriggerState"]:
        """Reads what these triggers need in batches, and returns the function that shows each."""
        identities = [each["sk"] for each in page]
        runs = latest_runs.of(engine, workspace, identities, latest_runs.RECENT if cards else 1)
        job_of = {each["sk"]: catalog.key(workspace, "job", catalog.definition(each)["job"]) for each in page}
        above = engine.table.get_many([whole := catalog.workspace_key(workspace), *job_of.values()])
        called = names.prime(engine, above[whole])
        usage = dict(zip(identities, Usage.of_each(engine, page), strict=True)) if cards else {}
        pending = proposals.pending_of(engine, workspace, identities) if cards else {}
        dead = undelivered.by_trigger(engine, workspace) if cards else None

        def view(trigger: records.Trigger) -> TriggerState:
            name, stored = trigger["sk"], ("managed_by", "pause", "created_at", "changed_at", "changed_by")
            return cls.build(
                _as_written(catalog.definition(trigger), called)
                | {field: trigger.get(field) for field in stored},
                status=triggers.status(trigger),
                next_run_at=trigger.get("next_at"),
                last_run=Run.of(engine, runs[name][0]) if runs[name] else None,
                job_version=catalog.definition(above[job_of[name]])["version"],
                held_by=Hold.among(trigger, above[job_of[name]], above[whole]),
                revision=trigger["version"],
                recent=[RunBrief.build(run, id=run["sk"]) for run in runs[name]] if cards else None,
                usage=usage.get(name),
                pending_proposals=pending.get(name, 0) if cards else None,
                dead_deliveries=None if dead is None else dead[name],
            )

        return view


def _as_written(trigger: TriggerDefinition, called: names.Names) -> dict[str, Any]:
    """What the user left out is its default, in a form that can be sent back."""
    retry = trigger["retry"]
    defaults = {name: value for name, value in trigger.items() if name != "written"} | {
        "late": format_duration(trigger["late"]) if trigger["cron"] or trigger["every"] else None,
        "timeout": format_duration(trigger["timeout"]),
        "retry": {
            **retry,
            "initial": format_duration(retry["initial"]),
            "max": format_duration(retry["max"]),
        },
        "concurrency": {name: value for name, value in trigger["concurrency"].items() if name != "key"},
        "rate": None,
        "expect_within": format_duration(trigger["expect_within"]),
    }
    name = called.shown("trigger", trigger["name"])
    return (
        defaults | authoring.written(trigger, called) | triggers.references(trigger, called) | {"name": name}
    )


class Source(View):
    name: str
    kind: str
    provider: str | None
    owner: str | None
    url: str | None = Field(description="Where a webhook's sender posts.")
    secrets: list[str] = Field(description="Their names.")
    triggers: list[str]
    created_at: Time
    last_arrival_at: Time | None
    heartbeat: dict[str, Any] | None
    rejections: int = Field(description="How many requests it has refused, as far as they were recorded.")

    @classmethod
    def viewer(cls, engine: Engine, workspace: str, page: Sequence[str]) -> Callable[[str], "Source"]:
        """Reads what these sources need in batches, and returns the function that shows each."""
        stored = _sources(engine, workspace, page)
        arrivals = latest_events.last_arrivals(engine, workspace, page)
        at = {
            name: [watches.key(workspace, each, name) for each in ("silence", "rejections")] for name in page
        }
        watched = engine.table.get_many(each for both in at.values() for each in both)
        called, base = names.of(engine, workspace), engine.settings.get("RUNBELL_PUBLIC_URL", "").rstrip("/")

        def view(name: str) -> Source:
            source, own = stored[name], stored[name].definition
            silence, refusals = (watched.get(each, {}) for each in at[name])
            latest = arrivals[name] or silence.get("last")
            return cls.build(
                own,
                name=source.shown,
                url=f"{base}/hooks/{workspace}/{source.shown}" if own["provider"] else None,
                triggers=[called.shown("trigger", route["name"]) for route in source.routes],
                created_at=source.created_at,
                last_arrival_at=keys.time_of(latest) if latest else None,
                heartbeat=own["heartbeat"] and _heartbeat(own, silent="alerting" in silence),
                rejections=refusals.get("seq", 0),
            )

        return view


def _sources(engine: Engine, workspace: str, page: Sequence[str]) -> dict[str, sources.Source]:
    routes = _routes(engine, workspace) if len(page) > feeds.FEW else None
    if routes is None:
        found = engine.each(lambda name: sources.get(engine, workspace, name, age=0, archived=True), page)
    else:
        items = engine.table.get_many(sources.key(workspace, name) for name in page).values()
        found = [sources.of(item, routes.get(keys.name_of(item), [])) for item in items]
    return {source.name: source for source in found}


def _routes(engine: Engine, workspace: str) -> dict[str | None, list[Route]] | None:
    """By source. None where the triggers are so many that it is cheaper to ask each source."""
    stored = engine.table.query(keys.partition(workspace, "trigger"), page=_MAX_TRIGGERS + 1)
    every: list[records.Trigger] = list(islice(stored, _MAX_TRIGGERS + 1))
    found: dict[str | None, list[Route]] = {}
    for trigger in (catalog.definition(each) for each in every if each["status"] != "archived"):
        found.setdefault(trigger["source"], []).append(sources.route_of(trigger))
    return found if len(every) <= _MAX_TRIGGERS else None


def _heartbeat(source: SourceDefinition, *, silent: bool) -> dict[str, Any]:
    rule = source["heartbeat"]
    active = rule["active"] and {
        "days": [_DAYS[day] for day in rule["active"]["days"]],
        "hours": "-".join(f"{minute // 60:02}:{minute % 60:02}" for minute in rule["active"]["hours"]),
        "timezone": rule["active"]["timezone"],
    }
    return {"expect_every": format_duration(rule["expect_every"]), "active": active, "silent": silent}


class Monitor(View):
    name: str
    owner: str | None
    cron: str | None
    timezone: str | None
    every: str | None
    grace: str
    status: Literal["new", "up", "running", "late", "down"]
    expected_at: Time | None = Field(description="When the next success is due, before its grace.")
    started_at: Time | None = Field(None, description="The start that has yet to finish.")
    last_ping_at: Time | None
    last_success_at: Time | None
    last_failure_at: Time | None
    last_refused_at: Time | None = Field(description="When a ping last lacked the secret, to the minute.")
    exit_code: int | None = Field(None, description="Of the last failure, if it gave one.")

    @classmethod
    def of(cls, engine: Engine, watch: records.Watch) -> Self:
        rule = catalog.definition(watch)
        expected = monitors.expected_at(watch, rule)
        return cls.build(
            {**watch, **rule},
            every=rule["every"] and format_duration(rule["every"]),
            grace=format_duration(rule["grace"]),
            status=monitors.status(engine, watch, rule, expected),
            expected_at=expected,
            last_ping_at=watch.get("pinged_at"),
            last_success_at=watch.get("succeeded_at"),
            last_failure_at=watch.get("failed_at"),
            last_refused_at=watch.get("refused_at"),
            started_at=monitors.started_at(watch),
        )


class Endpoint(View):
    id: str
    name: str
    created_at: Time
    created_by: str
    rotated_at: Time | None = None
    overlap_until: Time | None = Field(description="Until when an earlier secret also signs.")
    secret: str | None = optional("Only in the reply to the request that generated it.")

    @classmethod
    def of(cls, engine: Engine, endpoint: records.Endpoint, new_secret: str | None = None) -> Self:
        until = max((each["until"] for each in endpoints.still_signing(engine, endpoint)), default=None)
        return cls.build(endpoint, id=endpoint["sk"], overlap_until=until, secret=new_secret)


class Alert(View):
    kind: messages.Kind
    subject: str
    state: Literal["open", "resolved"]
    count: int
    owner: str | None = None
    detail: str
    opened_at: Time
    resolved_at: Time | None = None

    @classmethod
    def of(cls, engine: Engine, alert: records.Alert) -> Self:
        kind, subject = keys.pair_of(alert)
        subject = messages.shown(engine, keys.workspace_of(alert), kind, subject)
        count, opened_at = alert.get("count") or alert["last_count"], alert.get("since") or alert["opened_at"]
        return cls.build(alert, kind=kind, subject=subject, count=count, opened_at=opened_at)
