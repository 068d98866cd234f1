"""Reading runs: a list, a summary, or one in full."""

from pathlib import Path
from typing import Annotated

from typer import Option

from runbell.cli import failures, options, steps
from runbell.cli.output import Item, Output, dollars, plural, shorten, state, when
from runbell.cli.target import Target, path
from runbell.core.store.states import BAD, WAITS_FOR
from runbell.parsing.text import uncoloured

_LISTED = 20
_LIMIT = f"Default: {_LISTED}, or {failures.MOST:,} to sum up. 0 for all."
_STILL_RUNNING = "its code is still running, but can decide nothing"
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
    group: Annotated[failures.By | None, Option(help="Sum them up.")] = None,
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
        failures.show(out, target, filters, group, failures.MOST if limit is None else limit)
    else:
        page = target.page("runs", _LISTED if limit is None else limit, **query)
        if not page["items"]:
            failures.check_names(target, filters)
        out.listing(page, "runs", run="id", status=state, made="created_at", why=_why)
        if filters.event_id is not None and not page["items"]:
            out.suggest(target.command("events", "--id", filters.event_id))


def _why(run: Item) -> str:
    if run["status"] in BAD and not run["unresolved"]:
        return f"dismissed by {run['dismissed_by']}" if run["dismissed_by"] else "resolved by a replay"
    if run.get("still_running"):
        return _STILL_RUNNING
    why = shorten(uncoloured(run["error"] or run["note"] or "").strip().partition("\n")[0], 150)
    return f"{why}, until {run['wake_at']}" if run["reason"] in WAITS_FOR.values() else why


def _show(out: Output, target: Target, run: Item, logs: bool) -> None:
    out.result(run)
    used = [f"{count} {unit}" for unit, count in run["usage"].items() if count and unit != "cost_microusd"]
    used += [dollars(cost)] if (cost := run["usage"]["cost_microusd"]) else []
    head = {"run": run["id"], "status": state(run) + (" (unresolved)" if run["unresolved"] else "")}
    version = (run["snapshot"] or {}).get("job_version")
    tail = {"usage": used, "result": shorten(run["result"], 2000), "job_version": version}
    fields = {name: run[name] for name in _FIELDS} | {name: run.get(name) for name in ("pool", "runner")}
    fields["error"] = run["error"] and uncoloured(run["error"])
    fields |= {"note": _STILL_RUNNING} if run.get("still_running") else {}
    head |= {"cause": run["cause"]}
    if step := run["waits_for"]:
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
    if unsettled := [each for each in run["allowed"] if each["do"] == "settle"]:
        out.block(f"\nOnce it is settled: {unsettled[0]['effect']}")
        out.suggest(*failures.settling(target, unsettled))
    elif run["left"] in ("replaced", "replaying"):
        out.suggest(target.command("runs", "--trigger", run["trigger"], "--event-id", run["event_id"]))
    elif run["left"]:
        verbs = (each["do"] for each in run["allowed"] if each["do"] in ("replay", "dismiss"))
        debugging = target.command("run", run["job"], "--from-run", run["id"], "--pdb")
        first = [debugging] if run["status"] == "dead" else []
        out.suggest(*first, *(target.command(verb, run["id"]) for verb in verbs))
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
    error = f" ({shorten(uncoloured(attempt['error']), 150)})" if attempt["error"] and not latest else ""
    out.line(f"{title}, {attempt['started_at']}: {attempt['outcome'].replace('_', ' ')}{error}")
    lines = uncoloured(attempt["log"]).rstrip("\n").split("\n") if attempt["log"] else []
    shown = lines if logs else lines[-_LOG_LINES:] if latest else []
    if len(shown) < len(lines):
        out.line(f"  ({plural(len(lines) - len(shown), 'line')} left out: add --logs)")
    for line in shown:
        out.block(line, indent=2)
