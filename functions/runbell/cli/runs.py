"""Reading runs: a list, a summary, or one in full."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from runbell.cli import grouping, options, steps
from runbell.cli.errors import NotFound
from runbell.cli.output import Item, Output, dollars, plural, shorten, state, when
from runbell.cli.target import Target, path
from runbell.core.store.states import BAD, WAITS_FOR

_LISTED, _GROUPED = 20, 10_000
_LIMIT = f"Default: {_LISTED}, or {_GROUPED:,} to sum up. 0 for all."
_LOG_LINES, _ATTEMPTS = 60, 20
_FIELDS = (
    *("trigger", "job", "error", "note", "escalated_to", "attempts"),
    *("scheduled_for", "created_at", "ended_at", "wake_at", "related", "replay_of", "replayed_by"),
    *("resolved_by", "by", "cancelled_by", "dismissed_by"),
)


def runs(
    out: Output,
    target: Target,
    filters: options.RunFilters,
    group: Annotated[Literal["error", "status", "trigger", "job"] | None, Option(help="Sum them up.")] = None,
    limit: Annotated[int | None, Option(min=0, metavar="N", help=_LIMIT)] = None,
    logs: Annotated[bool, Option("--logs", help="With ID: every attempt, with its whole log.")] = False,
    save_example: Annotated[Path | None, Option(metavar="FILE", help="With ID: save it for `test`.")] = None,
) -> None:
    """List runs, sum up their failures, or show one."""
    query = filters.query()
    if save_example is not None:
        from runbell.cli import saving  # It loads pydantic, which the rest do without.

        saving.save_example(out, target, filters.id, save_example)
    elif filters.id is not None:
        _show(out, target, target.get(path("runs", filters.id)), logs)
    elif group:
        _sum_up(out, target, filters, group, _GROUPED if limit is None else limit)
    else:
        page = target.page("runs", _LISTED if limit is None else limit, **query)
        if not page["items"]:
            check_names(target, filters)
        out.listing(page, "runs", run="id", status=state, made="created_at", why=_why)


def check_names(target: Target, filters: options.RunFilters) -> None:
    """A mistyped name must not read as "nothing is wrong"."""
    if filters.trigger is not None:
        target.get(path("triggers", filters.trigger))
    if filters.job is not None and all(each["name"] != filters.job for each in target.items("jobs")):
        raise NotFound(f"there is no job {filters.job!r}")


def _why(run: Item) -> str:
    if run["status"] in BAD and not run["unresolved"]:
        return f"dismissed by {run['dismissed_by']}" if run["dismissed_by"] else "resolved by a replay"
    why = shorten((run["error"] or run["note"] or "").strip().partition("\n")[0], 150)
    return f"{why}, until {run['wake_at']}" if run["reason"] in WAITS_FOR.values() else why


def _sum_up(out: Output, target: Target, filters: options.RunFilters, by: str, limit: int) -> None:
    every, read = target.items("runs", **filters.query()), 0

    def counted() -> Iterator[Item]:
        nonlocal read
        with out.progress() as progress:
            for read, run in enumerate(islice(every, limit or None), 1):
                if read % 500 == 0:
                    progress(f"Read {read} runs...")
                yield run

    groups, complete = grouping.group(counted(), by), next(every, None) is None
    if not read:
        check_names(target, filters)
    out.result({"items": groups, "runs": read, "complete": complete})
    total, noun = sum(each["count"] for each in groups), "failure" if by == "error" else "run"
    out.line(f"{plural(total, noun)} in {plural(len(groups), 'group')}." if groups else f"No {noun}s.")
    for group in groups:
        out.line()
        out.line(f"{group['count']:>5}  {shorten(group[by] or state(group), 300)}")
        triggers = shorten([f"{name} ({count})" for name, count in group["triggers"].most_common()])
        made = f"first {when(group['first_at'])}, last {when(group['last_at'])}"
        out.fields({"status": state(group), "triggers": triggers, "made": made, "sample": group["sample"]}, 7)
    if groups:
        out.suggest(target.command("runs", groups[0]["sample"]))
    if not complete:
        out.note(f"Only the latest {read} runs were read: raise --limit, or give 0 for all.")


def _show(out: Output, target: Target, run: Item, logs: bool) -> None:
    out.result(run)
    used = [f"{count} {unit}" for unit, count in run["usage"].items() if count and unit != "cost_microusd"]
    used += [dollars(cost)] if (cost := run["usage"]["cost_microusd"]) else []
    head = {"run": run["id"], "status": state(run) + (" (unresolved)" if run["unresolved"] else "")}
    version = (run["snapshot"] or {}).get("job_version")
    tail = {"usage": used, "result": shorten(run["result"], 2000), "job_version": version}
    fields = {name: run[name] for name in _FIELDS} | {name: run.get(name) for name in ("pool", "runner")}
    if step := run.get("waits_for"):  # An earlier release's API lacks it.
        head |= {"waits": fields.pop("note"), **steps.awaited(step)}
        del fields["wake_at"]
    out.fields(head | fields | tail)
    if event := run["event"]:
        out.block("\nEvent")
        shown = {name: event[name] for name in ("id", "source", "type", "time", "entity", "origin")}
        out.fields(shown | {"data": shorten(event["data"], 500)}, indent=2)
    _show_history(out, run["history"], logs)
    if run["actions"]:
        out.line()
        out.table(("state", "at", "action"), ((a["state"], when(a["at"]), a["key"]) for a in run["actions"]))
    if run["unresolved"]:
        unknown = [(each["job"], each["key"]) for each in run["actions"] if each["state"] == "unknown"]
        outcomes = ("--happened", "--did-not-happen")
        settling = [target.command("settle", *action, flag) for action in unknown for flag in outcomes]
        debugging = target.command("run", run["job"], "--from-run", run["id"], "--pdb")
        verbs = [target.command(verb, run["id"]) for verb in ("replay", "dismiss")]
        out.suggest(*settling or [*([debugging] if run["status"] == "dead" else ()), *verbs])
    elif step:
        out.suggest(*steps.commands(target, step), target.command("steps", run["id"]))


def _show_history(out: Output, history: list[Item], logs: bool) -> None:
    """A run that waits or is handed over goes on under the same attempt's number."""
    first = 0 if logs else max(len(history) - _ATTEMPTS, 0)
    if first:
        out.block(f"\n({first} earlier in its history left out: add --logs)")
    for at, attempt in enumerate(history[first:], first):
        goes_on = at and history[at - 1]["attempt"] == attempt["attempt"]
        title = f"Attempt {attempt['attempt']}{', continued' if goes_on else ''}"
        _show_attempt(out, title, attempt, logs, latest=attempt is history[-1])


def _show_attempt(out: Output, title: str, attempt: Item, logs: bool, latest: bool) -> None:
    out.line()
    error = f" ({shorten(attempt['error'], 150)})" if attempt["error"] and not latest else ""
    out.line(f"{title}, {attempt['started_at']}: {attempt['outcome'].replace('_', ' ')}{error}")
    lines = attempt["log"].rstrip("\n").split("\n") if attempt["log"] else []
    shown = lines if logs else lines[-_LOG_LINES:] if latest else []
    if len(shown) < len(lines):
        out.line(f"  ({plural(len(lines) - len(shown), 'line')} left out: add --logs)")
    for line in shown:
        out.block(line, indent=2)
