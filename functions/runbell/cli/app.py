"""Every command, in the order of `runbell --help`. A command's name is the first word of its function's."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

import typer

from runbell.cli import (
    credentials,
    deliveries,
    doctor,
    failures,
    lists,
    local,
    logs,
    mcp,
    memory,
    operations,
    questions,
    run,
    runners,
    runs,
    send,
    skip,
    steps,
    triggers,
)
from runbell.cli.commands import AnyKey, AnyValue, ListByDefault, command

Function = Callable[..., None]

_COMMANDS: tuple[Function, ...] = (
    *(local.init, local.validate, local.test, run.run, local.dev, skip.skip),
    *(local.demo, local.next_, local.upgrade),
    *(send.send, doctor.doctor, lists.alerts, failures.failures, runs.runs, logs.logs, steps.steps),
    *(operations.replay, operations.cancel, operations.dismiss, operations.settle, operations.wake),
    *(questions.questions, questions.answer, lists.counts),
    *(operations.pause, operations.resume, operations.process),
    *(lists.jobs, lists.cases, lists.monitors, lists.usage, lists.templates, lists.whoami, lists.openapi),
    *(runners.runner, runners.runners, mcp.mcp),
)
_GROUPS: dict[str, tuple[str, tuple[Function, ...]]] = {
    "triggers": ("List, show, make, change, run and test triggers.", triggers.COMMANDS),
    "events": ("List stored events, or match them again.", (lists.list_events, lists.replay_events)),
    "sources": ("List sources, and what they refused.", (lists.list_sources, lists.rejections)),
    "memory": ("List, get, set and delete what a job remembers.", memory.COMMANDS),
    "proposals": ("List, approve, reject and retry deliveries.", deliveries.PROPOSAL_COMMANDS),
    "endpoints": ("List, add, remove and rotate endpoints.", deliveries.ENDPOINT_COMMANDS),
    "secret": ("Set, list and delete a stack's secrets.", credentials.SECRET_COMMANDS),
    "token": ("Create, list and revoke a stack's API tokens.", credentials.TOKEN_COMMANDS),
}
_PARSING: dict[Function, dict[str, Any]] = {
    operations.settle: {"cls": AnyKey},
    memory.get: {"cls": AnyKey},
    memory.delete: {"cls": AnyKey},
    memory.set_: {"context_settings": {"ignore_unknown_options": True}},
    questions.answer: {"cls": AnyValue},
    credentials.set_secret: {"context_settings": {"allow_extra_args": True}},
}
_ABOUT = """Start, limit and watch unattended jobs.

Aim a command with --stack NAME and your AWS credentials, or with RUNBELL_URL and RUNBELL_TOKEN.
Every command takes --json.
"""


@cache
def build() -> Any:
    app = _group(_COMMANDS, help=_ABOUT, no_args_is_help=True)
    app.callback()(_options)
    for name, (about, functions) in _GROUPS.items():
        app.add_typer(_group(functions, help=about, cls=ListByDefault), name=name)
    return typer.main.get_command(app)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"runbell {version('runbell')}")
        raise typer.Exit


def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _group(functions: tuple[Function, ...], **settings: Any) -> typer.Typer:
    # Plain help, as loading rich would double the time that it takes.
    app = typer.Typer(
        rich_markup_mode=None, context_settings={"help_option_names": ["--help", "-h"]}, **settings
    )
    for function in functions:
        name = function.__name__.partition("_")[0]
        app.command(name, **_PARSING.get(function, {}))(command(function))
    return app
