"""Triggers: those in runbell.yaml can be read and run, and the API's own can also be changed."""

from collections.abc import Callable
from typing import Annotated, Literal

from typer import Option

from runbell.cli import options
from runbell.cli.activity import activity
from runbell.cli.backfill import backfill
from runbell.cli.errors import UsageError
from runbell.cli.local import in_words
from runbell.cli.options import Name
from runbell.cli.output import Item, Output, holds, state, when
from runbell.cli.target import Target, given, path

Type = Annotated[str | None, Option("--type", metavar="TYPE", help="The event's type. Default: manual.")]
Data = Annotated[str | None, Option(metavar="JSON", help="The event's data: JSON, @FILE or - for stdin.")]
Entity = Annotated[str | None, Option(metavar="TEXT", help="What the event is about.")]
Origin = Annotated[str | None, Option(metavar="TEXT", help="Who or what caused the event.")]
Status = Literal["active", "paused", "disabled", "archived"]
_NOT_SHOWN = ("held_by", "written", "recent", "usage")
_FIELDS = "Any of a trigger's fields: JSON, @FILE or -. null unsets one."


def list_(out: Output, target: Target, status: Status | None = None, limit: options.Limit = 100) -> None:
    """List triggers, with their next and last run. Archived ones need --status archived."""
    out.listing(
        target.page("triggers", limit, status=status, archived=None if status else False),
        "triggers",
        trigger="name",
        status=_status,
        next=_next,
        last_run=lambda row: (run := row["last_run"]) and f"{state(run)}, {when(run['created_at'])}",
    )


def _status(trigger: Item) -> str:
    wider = [each["scope"] for each in trigger["held_by"] if each["scope"] != "trigger"]
    return f"paused: {wider[0]}" if wider and trigger["status"] == "active" else str(trigger["status"])


def _next(trigger: Item) -> str | None:
    if trigger["next_run_at"] and trigger["held_by"]:
        return "skipped while paused"
    return when(trigger["next_run_at"]) or (trigger["source"] and f"on {trigger['source']}")


def _show(out: Output, trigger: Item) -> None:
    last, cron = trigger["last_run"], trigger["cron"]
    spelled = {
        "cron": cron and f"{cron} ({in_words(cron)})",
        "status": _status(trigger),
        "pause": holds(trigger["held_by"]),
        "next_run_at": (at := trigger["next_run_at"])
        and at + " (skipped while paused)" * bool(trigger["held_by"]),
        "last_run": last and f"{last['id']} ({state(last)})",
    }
    first = ("name", "status", "pause", "job", "source", "cron", "every", "start", "at")
    out.result(trigger)
    out.fields(
        dict.fromkeys((*first, "next_run_at", "last_run")) | trigger | spelled | dict.fromkeys(_NOT_SHOWN)
    )


def show(out: Output, target: Target, name: Name) -> None:
    """Show a trigger with all its limits."""
    _show(out, target.get(path("triggers", name), cards=True))


def _writing(verb: str, about: str) -> Callable[..., None]:
    def write(
        out: Output,
        target: Target,
        name: Name,
        job: Annotated[str | None, Option(metavar="NAME")] = None,
        source: Annotated[str | None, Option(metavar="NAME")] = None,
        cron: Annotated[str | None, Option("--cron", metavar="CRON")] = None,
        every: Annotated[str | None, Option(metavar="DURATION", help="Such as 90m or 14d.")] = None,
        start: Annotated[str | None, Option(metavar="ISO", help="The first occurrence of --every.")] = None,
        data: Annotated[str | None, Option(metavar="JSON", help="A schedule's: JSON, @FILE or -.")] = None,
        at: Annotated[str | None, Option(metavar="ISO", help="Once, at this time.")] = None,
        timezone: Annotated[str | None, Option(metavar="ZONE")] = None,
        types: Annotated[list[str] | None, Option(metavar="GLOB", help="Repeat it for more.")] = None,
        when: Annotated[str | None, Option(metavar="EXPR")] = None,
        prompt: Annotated[str | None, Option(metavar="TEXT")] = None,
        timeout: Annotated[str | None, Option(metavar="DURATION")] = None,
        fields: Annotated[str | None, Option(metavar="JSON", help=_FIELDS)] = None,
    ) -> None:
        body = {} if fields is None else options.read_json(fields, "--fields")
        if not isinstance(body, dict):
            raise UsageError('--fields takes an object, such as {"retry": {"attempts": 5}}.')
        body |= given(job=job, source=source, cron=cron, at=at, timezone=timezone, types=types or None)
        body |= given(when=when, prompt=prompt, timeout=timeout, every=every, start=start)
        body |= {} if data is None else {"data": options.read_json(data, "--data")}
        if verb == "create":
            return _show(out, target.post("triggers", body | {"name": name}))
        if not body:
            raise UsageError("Give a field to change, such as --cron or --fields.")
        return _show(out, target.call("PATCH", path("triggers", name), body))

    write.__name__, write.__doc__ = verb, about
    return write


create = _writing("create", "Make a trigger for a job that runbell.yaml declares.")
update = _writing("update", "Change a trigger that was made through the API.")


def archive(out: Output, target: Target, name: Name, dry_run: options.DryRun = False) -> None:
    """Archive a trigger that was made through the API."""
    trigger = target.call("DELETE", path("triggers", name) + "?dry_run=true" * dry_run)
    said = f"If {name} is archived:" if dry_run else f"Archived {name}."
    out.result(trigger, f"{said} {trigger['effect']}")


def _event(data: str | None, **fields: str | None) -> object:
    return given(**fields) | ({} if data is None else {"data": options.read_json(data, "--data")})


def run(
    out: Output,
    target: Target,
    name: Name,
    type: Type = None,
    data: Data = None,
    entity: Entity = None,
    origin: Origin = None,
) -> None:
    """Start a run now."""
    started = target.post(
        path("triggers", name, "run"), _event(data, type=type, entity=entity, origin=origin)
    )
    out.result(started, f"Run {started['id']} is {state(started)}.")
    out.suggest(target.command("runs", started["id"]))


def test(
    out: Output,
    target: Target,
    name: Name,
    type: Type = None,
    data: Data = None,
    entity: Entity = None,
    origin: Origin = None,
) -> None:
    """Say what would happen to an event, and call no job."""
    tried = target.post(path("triggers", name, "test"), _event(data, type=type, entity=entity, origin=origin))
    out.result(tried)
    out.fields(tried["result"])


COMMANDS = (list_, show, activity, create, update, archive, run, test, backfill)
