"""What a workspace holds besides runs and triggers."""

import json
from typing import Annotated, Literal

from typer import Argument, Option

from runbell.cli import bulk, finding, options
from runbell.cli.errors import NotFound, UsageError
from runbell.cli.output import Item, Output, dollars, paused, plural, shorten, state, tally, time_or, when
from runbell.cli.target import Target, given, path
from runbell.core.store import states

_UNITS = ("runs", "tokens", "cost_microusd")


def list_events(
    out: Output,
    target: Target,
    source: Annotated[str | None, Option(metavar="NAME", help="Only this source.")] = None,
    id: Annotated[str | None, Option("--id", metavar="ID", help="Find the events of this id.")] = None,
    entity: Annotated[str | None, Option(metavar="TEXT", help="Find the events about this.")] = None,
    since: options.Since = None,
    until: options.Until = None,
    limit: options.Limit = 20,
) -> None:
    """List stored events with their runs, or find one and see why a trigger made none."""
    if id is not None or entity is not None:
        query = given(source=source, id=id, entity=entity, **options.span(since, until))
        finding.show(out, target, limit, query)
        return
    out.listing(
        target.page("events", limit, source=source, **options.span(since, until)),
        "events",
        event="id",
        type=lambda event: shorten(event["type"], 40),
        came="received_at",
        runs=lambda event: [f"{run['id']} ({state(run)})" for run in event["runs"]] or "no run",
    )


def replay_events(
    out: Output,
    target: Target,
    trigger: Annotated[str, Option(metavar="NAME", help="The trigger to match them against.")],
    source: Annotated[str | None, Option(metavar="NAME", help="Default: the trigger's.")] = None,
    since: options.Since = None,
    until: options.Until = None,
    dry_run: options.DryRun = False,
) -> None:
    """Make runs of stored events that have none on a trigger."""
    if not (source := source or target.get(path("triggers", trigger))["source"]):
        raise UsageError(f"The trigger {trigger} has a schedule, not a source.")
    body = {"source": source, "trigger": trigger, **options.span(since, until)}
    total = bulk.make_runs(out, target, "events/replay", dry_run, **body)
    would = f"Would make {plural(total['matched'], 'run')}. Nothing was changed."
    out.result(total, would if dry_run else f"Made {plural(total['done'], 'run')}.")


def list_sources(out: Output, target: Target, limit: options.Limit = 0) -> None:
    """List sources, with their last arrival."""
    out.listing(
        target.page("sources", limit),
        "sources",
        source="name",
        kind=lambda source: source["provider"] or source["kind"],
        last_event=_last_event,
        trouble=_trouble,
        url="url",
    )


def _trouble(source: Item) -> str:
    counts = (
        ("rejections", "refusal", "refusals"),
        ("bad_items", "bad item", "bad items"),
        ("failed_passes", "failed pass", "failed passes"),
        ("never_arrived", "finding of missing items", "findings of missing items"),
    )
    least = "at least " if source["at_least"] else ""
    said = [f"{least}{n} {one if n == 1 else many}" for field, one, many in counts if (n := source[field])]
    return ", ".join(["failing", *said] if source["failing"] else said)


def _last_event(source: Item) -> str:
    heard = when(source["last_arrival_at"]) or "never"
    return f"silent: {heard}" if source["heartbeat"] and source["heartbeat"]["silent"] else heard


def rejections(
    out: Output, target: Target, source: Annotated[str, Argument(metavar="SOURCE")], limit: options.Limit = 20
) -> None:
    """List what a source last refused or dropped, and its failed passes."""
    page = target.page(path("sources", source, "rejections"), limit)
    out.listing(page, "refusals", when="at", status="status", code="code", sender="sender", why="message")


def cases(
    out: Output,
    target: Target,
    queue: Annotated[str, Argument(metavar="QUEUE")],
    status: states.Status | None = None,
    limit: options.Limit = 20,
) -> None:
    """List a queue's cases, each with its outcome, its cost and what is left to do."""
    out.listing(
        target.page(path("queues", queue, "cases"), limit, status=status),
        "cases",
        case="id",
        status=lambda case: state(case["outcome"]) if case["outcome"] else "no run",
        cost=lambda case: dollars(case["cost_microusd"]) if case["cost_microusd"] else None,
        came=lambda case: when(case["event"]["received_at"]),
        run=lambda case: case["outcome"] and case["outcome"]["run"],
        outcome=_case_outcome,
    )


def _case_outcome(case: Item) -> str | None:
    if case["run"] is None:
        return None
    said, left = finding.said(case["run"]), case["outcome"]["left"]
    return " ".join(filter(None, (said, left and f"(to do: {left})")))


def jobs(out: Output, target: Target, limit: options.Limit = 0) -> None:
    """List jobs."""
    page = target.page("jobs", limit)
    out.listing(page, "jobs", job="name", status="status", kind="kind", version="version", runs=_runs)


def _runs(job: Item) -> str:
    pool = job["runner"] and f"on the pool {job['runner']}"
    return ", ".join(filter(None, (job["target"], pool, paused(job["pause"]))))


def usage(out: Output, target: Target, limit: options.Limit = 0) -> None:
    """Show this hour's and day's use against budgets."""
    page = target.page("usage", limit)
    jobs = (each | {"name": f"job:{each['name']}"} for each in page["jobs"])
    scopes = [page["workspace"] | {"name": "(workspace)"}, *jobs, *page["items"]]
    rows = [
        (scope["name"], label, *(_used(unit, window[unit], window["budget"] or {}) for unit in _UNITS))
        for scope in scopes
        for label, window in (("hour", scope["hourly"]), ("day", scope["daily"]))
        if scope is scopes[0] or window["budget"] or window["tokens"] or window["cost_microusd"]
    ]
    out.result(page)
    out.table(("trigger", "this", "runs", "tokens", "cost"), rows)
    resets = [when(page["workspace"][window]["resets_at"]) for window in ("hourly", "daily")]
    out.block(f"\nAmounts are used/budget. The UTC hour ends {resets[0]}, and the day {resets[1]}.")


def _used(unit: str, amount: int | None, budget: dict[str, int | None]) -> str:
    amounts = [each for each in (amount, budget.get(unit)) if each is not None]
    return "/".join(
        dollars(each, budget.get(unit)) if unit == "cost_microusd" else f"{each:,}" for each in amounts
    )


def alerts(
    out: Output,
    target: Target,
    state: Literal["open", "resolved"] | None = None,
    kind: Annotated[states.AlertKind | None, Option(metavar="K", help="Such as dead_run.")] = None,
    limit: options.Limit = 20,
) -> None:
    """List alerts."""
    page = target.page("alerts", limit, state=state, kind=kind)
    columns = {name: name for name in ("kind", "subject", "state", "count")}
    out.listing(page, "alerts", **columns, opened="opened_at", detail="detail")


def counts(out: Output, target: Target) -> None:
    """Count the alerts, proposals, questions and dead deliveries that await a person."""
    counted = target.get("counts")
    out.result(counted)
    out.fields({name.replace("_", " "): tally(each) for name, each in counted.items()})


def monitors(out: Output, target: Target, limit: options.Limit = 0) -> None:
    """List the monitors of jobs that run elsewhere."""
    out.listing(
        target.page("monitors", limit),
        "monitors",
        monitor="name",
        status="status",
        last_success=time_or("last_success_at", "never"),
        due="expected_at",
        schedule=lambda row: f"{row['cron']} ({row['timezone']})" if row["cron"] else f"every {row['every']}",
        refused="last_refused_at",
    )


def templates(
    out: Output,
    target: Target,
    name: Annotated[str | None, Argument(metavar="NAME", help="Print this one, to save or import.")] = None,
) -> None:
    """List or print the starters for n8n and Zapier."""
    page = target.get("templates")
    if name is None:
        out.listing(page, "templates", template="name", about="description")
        return
    found = next((each for each in page["items"] if name in (each["name"], each["filename"])), None)
    if found is None:
        raise NotFound(f"There is no template {name!r}. List them with `runbell templates`.")
    content = found["content"]
    out.result(found)
    out.block(content if isinstance(content, str) else json.dumps(content, indent=2))


def whoami(out: Output, target: Target) -> None:
    """Show who you are to the API, and where."""
    me = {"url": target.url, **target.me}
    out.result(me)
    out.fields(me | {"pause": paused(me["pause"])})


def openapi(out: Output, target: Target) -> None:
    """Print the API's OpenAPI document."""
    Output(as_json=True).result(target.get("openapi.json"))
