"""`runbell run`: one job, in this process, on a given event or a stored run's."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from runbell.cli import local, options
from runbell.cli.errors import Failure, NotFound, UsageError
from runbell.cli.output import Item, Output, exact, shorten, state
from runbell.cli.target import Target, given
from runbell.parsing import bodies
from runbell.parsing.times import format_time

if TYPE_CHECKING:
    from runbell.config.compiled import JobDefinition
    from runbell.config.loader import Config
    from runbell.testing.playing import Played
    from runbell.testing.shapes import Given

HELD = 6
"""The exit code when the job was stopped before an action."""
_DATA = "Inline, @FILE or - for stdin. Default: a schedule's data, else {}."
_REAL = "Real: whatever the job itself calls, with this machine's connections{}."
_NOT_REAL = "Not real: AWS, emits, proposals, memory and waits. They stay in this process."


def run(
    out: Output,
    target: Target,
    job: Annotated[str, Argument(metavar="JOB")],
    inline: Annotated[str | None, Argument(metavar="DATA", help=_DATA)] = None,
    data: Annotated[str | None, Option("--data", "-d", metavar="DATA", help="Or as an option.")] = None,
    type: Annotated[str | None, Option("--type", metavar="TYPE", help="Such as issues.opened.")] = None,
    id: Annotated[str | None, Option("--id", metavar="ID", help="The event's.")] = None,
    entity: Annotated[str | None, Option(metavar="ID", help="What the event is about.")] = None,
    content_type: Annotated[str | None, Option(metavar="MEDIA", help="Default: JSON.")] = None,
    trigger: Annotated[str | None, Option(metavar="NAME", help="Default: the first that fits.")] = None,
    example: Annotated[Path | None, Option(metavar="FILE", help="Take what an example gives.")] = None,
    from_run: Annotated[str | None, Option(metavar="ID", help="Take what a stored run had.")] = None,
    fresh: Annotated[bool, Option("--fresh", help="Without the steps that it had kept.")] = False,
    act: Annotated[
        list[str] | None, Option(metavar="KEY", help="Really take this `once` action. A glob; repeatable.")
    ] = None,
    pdb: Annotated[bool, Option("--pdb", help="Open the debugger where the job raises.")] = False,
    config: options.Config = None,
) -> None:
    """Run a job here and now, where a debugger can stop in it."""
    from runbell.core.store import secrets
    from runbell.testing.shapes import Given

    labels = given(type=type, id=id, entity=entity)
    is_typed = bool(labels or given(inline=inline, data=data, content_type=content_type))
    if None not in (inline, data) or is_typed + (example is not None) + (from_run is not None) > 1:
        raise UsageError("Give one event: as data, with --example or with --from-run.")
    with local.in_app(out, config) as path:
        loaded = local.load(out, path)
    workspace, stored, notes = target.workspace, None, list[str]()
    definitions = _named(loaded, job)
    if from_run is not None:
        from runbell.cli import stored_runs

        target.reads_only = True
        read = stored_runs.read(target, from_run)
        stored, notes, workspace = read.run, read.notes, target.me["workspace"]
        start: Given = read.example
    elif example is not None:
        start = _example(example)
    else:
        typed = data if inline is None else inline
        body = _scheduled(loaded, job, trigger) if typed is None else options.read_data(typed)
        start = _typed(body, content_type, labels)
    definition = definitions.get(workspace or "") or next(iter(definitions.values()))
    if stored and stored["job"] not in (job, definition["renamed_from"]):
        raise UsageError(f"Run {stored['id']} is of the job {stored['job']}, not {job}.")
    start = start.model_copy(update=given(trigger=trigger, steps=[] if fresh else None))
    may_act = ["*"] if stored is None and example is None and not act else act or []
    with local.in_app(out, config):
        real = {name: os.environ.get(secrets.variable(name), "") for name in definition["connections"]}
        for note in (*_preface(definition, real, may_act), *notes):
            out.note(note)
        played, held = _play(out, loaded, job, start, workspace, real, may_act, pdb)
    _report(out, played, held)
    has_succeeded = played.run.status == "succeeded"
    if held:
        raise Exit(HELD)
    if stored and stored["unresolved"]:
        saving = ("runs", stored["id"], "--save-example", _file_for(loaded, definition, stored["id"]))
        out.suggest(target.command(*(("replay", stored["id"]) if has_succeeded else saving)))
    if not has_succeeded:
        raise Exit(Failure.code)


def _named(loaded: "Config", job: str) -> dict[str, "JobDefinition"]:
    """By workspace."""
    from runbell.testing import playing

    try:
        return {workspace["name"]: definition for workspace, definition in playing.jobs(loaded, job)}
    except ValueError as error:
        raise NotFound(str(error)) from None


def _scheduled(loaded: "Config", job: str, trigger: str | None) -> bytes:
    """The data when none is given, as standard input is left to the debugger: a schedule's, or else `{}`."""
    from runbell.core.runs.schedules import data_of

    triggers = (each for workspace in loaded.workspaces for each in workspace["triggers"].values())
    own = [each for each in triggers if each["job"] == job and trigger in (None, each["name"])]
    return bodies.dump(data_of(own[0]) if own and not any(each["source"] for each in own) else {})


def _typed(body: bytes, content_type: str | None, labels: dict[str, str]) -> "Given":
    from runbell.testing.shapes import Content, Event, Given

    try:
        format = bodies.read(body, content_type or "application/json")[0]
    except bodies.BodyError as error:
        raise UsageError(f"Nothing was run: {error}. For other data, give --content-type.") from None
    event = Event.model_validate(labels | {"body": Content.of(body), "format": format})
    return Given(event=event, now=format_time(options.now()))


def _example(file: Path) -> "Given":
    from runbell.testing import example_files

    try:
        return example_files.read(file.resolve())
    except ValueError as error:
        raise UsageError(f"{file}: {error}") from None


def _preface(job: "JobDefinition", real: dict[str, str], may_act: list[str]) -> Iterator[str]:
    from runbell.core.store import secrets

    taken = "its actions" if "*" in may_act else f"the actions {', '.join(may_act)}"
    yield _REAL.format(f", and {taken}" if may_act else ". It is stopped before any new `once` action")
    yield _NOT_REAL
    for name in (name for name, value in real.items() if not value):
        yield f"The connection {name} is a dummy. For a real one, put {secrets.variable(name)} in .env."
    if job["lambda"] and not os.environ.get("AWS_ENDPOINT_URL_LAMBDA"):
        yield "Its function cannot be reached from here: serve it locally, and set AWS_ENDPOINT_URL_LAMBDA."
    if (agent := job["agent"]) and agent["model"].startswith("bedrock:") and not agent["base_url"]:
        yield "Bedrock cannot be reached from here, so the agent will fail at its next call to the model."


def _play(
    out: Output,
    loaded: "Config",
    job: str,
    start: "Given",
    workspace: str | None,
    real: dict[str, str],
    may_act: list[str],
    pdb: bool,
) -> tuple["Played", list[str]]:
    from runbell.testing.holding import actions_held
    from runbell.testing.playing import play

    with chdir(loaded.folder), redirect_stdout(sys.stderr), actions_held(may_act) as held:
        try:
            played = play(
                loaded, job, start, workspace=workspace, real=real, echo=not out.as_json, post_mortem=pdb
            )
            return played, held
        except ValueError as error:
            raise UsageError(str(error)) from None


def _report(out: Output, played: "Played", held: list[str]) -> None:
    ended = played.run.model_dump(mode="json")
    if held:
        ended |= {"status": "held", "reason": None}
    elif (ended["status"], ended["reason"]) == ("waiting", "retry"):  # Only a stack goes on to try again.
        ended |= {"status": "dead", "reason": ended["history"][-1]["outcome"]}
    report: Item = {name: ended[name] for name in ("status", "reason", "error", "note", "result", "usage")}
    report |= {
        "log": "".join(each["log"] or "" for each in ended["history"]),
        "transcript": [entry for each in ended["history"] for entry in each["transcript"] or ()],
        "emits": [each.model_dump(include={"source", "type", "entity", "data"}) for each in played.emits],
        "proposals": [{name: each[name] for name in ("endpoint", "payload")} for each in ended["proposals"]],
    }
    out.result(report | {"memory": played.memory, "held": held, "remarks": played.remarks})
    for text in filter(None, (report["log"], *played.remarks)):  # Only a command's log is yet to be shown.
        out.block(text)
    head = {"status": state(report), "error": report["error"], "note": report["note"]}
    out.fields(head | {"result": exact(report["result"], 2), "memory": shorten(played.memory, 2000)})
    for each in report["emits"]:
        out.line(f"Would emit {each['type']} to {each['source']}: {shorten(exact(each['data']), 2000)}")
    for each in report["proposals"]:
        out.line(f"Would propose to {each['endpoint']}: {shorten(exact(each['payload']), 2000)}")
    for key in held[:1]:
        out.line("Production may have taken that action, or may yet, and would not know of this.")
        out.line(f"To really take it from here, add: --act {shlex.quote(key)}")


def _file_for(loaded: "Config", job: "JobDefinition", run_id: str) -> str:
    folder = loaded.folder / (job["examples"] or f"examples/{job['name']}")
    return os.path.relpath(folder / f"{run_id}.yaml")
