"""Reading runs: a list, a summary, or one in full."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

from runbell.cli import grouping, options
from runbell.cli.errors import Code, Failure
from runbell.cli.output import Item, Output, dollars, plural, shorten, state, when
from runbell.cli.target import Target, given, path
from runbell.core.store.states import BAD, REASONS

Id = Annotated[str | None, Argument(metavar="ID", help="One run, in place of filters.")]
Status = Annotated[str | None, Option(metavar="S", help=f"{', '.join(REASONS)}.")]
Reason = Annotated[str | None, Option(metavar="R", help="Such as error, timeout or paused.")]
EventId = Annotated[str | None, Option(metavar="ID", help="Only runs of this event.")]
Unresolved = Annotated[bool, Option("--unresolved", help="Dead or escalated, and not yet dealt with.")]

_GROUPS = ("error", "status", "trigger", "job")
_LISTED, _GROUPED = 20, 10_000
_LOG_LINES = 60
_FIELDS = (
    *("trigger", "job", "error", "note", "escalated_to", "attempts"),
    *("scheduled_for", "created_at", "ended_at", "wake_at", "related", "replay_of", "replayed_by"),
    *("resolved_by", "by", "cancelled_by", "dismissed_by"),
)


def filters(
    id: str | None, since: str | None, until: str | None, unresolved: bool, **plain: str | None
) -> Item:
    options.one_of(plain["status"], REASONS, "--status")
    chosen = given(**plain, **options.span(since, until), unresolved=unresolved or None)
    if id is not None and chosen:
        raise Failure("Give a run's id or filters, not both.", Code.USAGE)
    return chosen


def runs(
    out: Output,
    target: Target,
    id: Id = None,
    trigger: options.Trigger = None,
    job: options.Job = None,
    status: Status = None,
    reason: Reason = None,
    event_id: EventId = None,
    since: options.Since = None,
    until: options.Until = None,
    unresolved: Unresolved = False,
    group: Annotated[str | None, Option(metavar="BY", help=f"Sum up by {', '.join(_GROUPS)}.")] = None,
    limit: Annotated[
        int | None,
        Option(min=0, metavar="N", help=f"Default: {_LISTED}, or {_GROUPED:,} to sum up. 0 for all."),
    ] = None,
    logs: Annotated[bool, Option("--logs", help="With ID: the whole of every log.")] = False,
) -> None:
    """List runs, sum up their failures, or show one."""
    plain = {"trigger": trigger, "job": job, "status": status, "reason": reason, "event_id": event_id}
    query = filters(id, since, until, unresolved, **plain)
    options.one_of(group, _GROUPS, "--group")
    if id is not None:
        run = target.get(path("runs", id))
        out.result(run, lambda: _show(out, target, run, logs))
    elif group:
        _sum_up(out, target, query, group, _GROUPED if limit is None else limit)
    else:
        page = target.page("runs", _LISTED if limit is None else limit, **query)
        if not page["items"]:
            check_names(target, query)
        out.listing(page, "runs", ("run", "status", "made", "why"), _row)


def check_names(target: Target, query: Item) -> None:
    """A mistyped name must not read as "nothing is wrong"."""
    if "trigger" in query:
        target.get(path("triggers", query["trigger"]))
    if "job" in query and all(each["name"] != query["job"] for each in target.items("jobs")):
        raise Failure(f"there is no job {query['job']!r}", Code.NOT_FOUND)


def _row(run: Item) -> tuple[str | None, ...]:
    return run["id"], state(run), when(run["created_at"]), shorten(_why(run), 150)


def _why(run: Item) -> str:
    if run["status"] in BAD and not run["unresolved"]:
        return f"dismissed by {run['dismissed_by']}" if run["dismissed_by"] else "resolved by a replay"
    return str(run["error"] or run["note"] or "").strip().partition("\n")[0]


def _sum_up(out: Output, target: Target, query: Item, by: str, limit: int) -> None:
    read, complete = 0, True

    def reading() -> Iterator[Item]:
        nonlocal read, complete
        with out.progress() as progress:
            for run in target.items("runs", **query):
                if limit and read == limit:
                    complete = False
                    return
                read += 1
                if read % 500 == 0:
                    progress(f"Read {read} runs...")
                yield run

    groups = grouping.group(reading(), by)
    if not read:
        check_names(target, query)

    def show() -> None:
        total = sum(each["count"] for each in groups)
        noun = "failure" if by == "error" else "run"
        out.line(f"{plural(total, noun)} in {plural(len(groups), 'group')}." if groups else f"No {noun}s.")
        for each in groups:
            _show_group(out, each, by)
        if groups:
            out.suggest(target.command("runs", groups[0]["sample"]))

    out.result({"items": groups, "runs": read, "complete": complete}, show)
    if not complete:
        out.note(f"Only the latest {read} runs were read: raise --limit, or give 0 for all.")


def _show_group(out: Output, group: Item, by: str) -> None:
    out.line()
    out.line(f"{group['count']:>5}  {shorten(group[by] or state(group), 300)}")
    triggers = shorten([f"{name} ({count})" for name, count in group["triggers"].most_common()])
    details = {"status": state(group), "triggers": triggers}
    details |= {
        "made": f"first {when(group['first_at'])}, last {when(group['last_at'])}",
        "sample": group["sample"],
    }
    out.fields(details, indent=7)


def summary(run: Item) -> Item:
    usage = run["usage"]
    used = [f"{count} {unit}" for unit, count in usage.items() if count and unit != "cost_microusd"]
    used += [dollars(usage["cost_microusd"])] if usage["cost_microusd"] else []
    head = {"run": run["id"], "status": state(run) + (" (unresolved)" if run["unresolved"] else "")}
    return (
        head | {name: run[name] for name in _FIELDS} | {"usage": used, "result": shorten(run["result"], 2000)}
    )


def _show(out: Output, target: Target, run: Item, logs: bool) -> None:
    out.fields(summary(run) | {"job_version": (run["snapshot"] or {}).get("job_version")})
    if event := run["event"]:
        out.line()
        out.line("Event")
        shown = {name: event[name] for name in ("id", "source", "type", "time", "entity", "origin")}
        out.fields(shown | {"data": shorten(event["data"], 500)}, indent=2)
    for attempt in run["history"]:
        _show_attempt(out, attempt, logs, latest=attempt is run["history"][-1])
    if run["actions"]:
        out.line()
        out.table(("state", "at", "action"), ((a["state"], when(a["at"]), a["key"]) for a in run["actions"]))
    out.suggest(*_next_steps(target, run))


def _show_attempt(out: Output, attempt: Item, logs: bool, latest: bool) -> None:
    out.line()
    error = f" ({shorten(attempt['error'], 150)})" if attempt["error"] and not latest else ""
    out.line(f"Attempt {attempt['attempt']}, {attempt['started_at']}: {attempt['outcome']}{error}")
    lines = attempt["log"].rstrip("\n").split("\n") if attempt["log"] else []
    shown = lines if logs else lines[-_LOG_LINES:] if latest else []
    if len(shown) < len(lines):
        out.line(f"  ({plural(len(lines) - len(shown), 'line')} left out: add --logs)")
    for line in shown:
        out.block(line, indent=2)


def _next_steps(target: Target, run: Item) -> list[str]:
    if not run["unresolved"]:
        return []
    unknown = [action["key"] for action in run["actions"] if action["state"] == "unknown"]
    outcomes = ("--happened", "--did-not-happen")
    settling = [target.command("settle", run["job"], key, flag) for key in unknown for flag in outcomes]
    return settling or [target.command(verb, run["id"]) for verb in ("replay", "dismiss")]
