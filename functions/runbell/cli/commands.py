"""Makes a command of a function: it gains the shared options, and its failures become one line."""

import inspect
import io
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from typer import Exit
from typer.core import TyperCommand, TyperGroup

from runbell.cli.errors import Failure
from runbell.cli.options import RunFilters
from runbell.cli.output import Output
from runbell.cli.target import Target

_CLOSED_PIPE = 141
_SHARED = {kind: inspect.signature(kind).parameters for kind in (RunFilters, Target, Output)}


def command(function: Callable[..., None]) -> Callable[..., None]:
    """A parameter of a shared type, such as `Target`, is made from the options of that type's constructor."""
    own = inspect.signature(function).parameters
    shared = {name: kind for name, each in own.items() for kind in _SHARED if each.annotation is kind}

    def run(**given: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            for name, kind in shared.items():
                given[name] = kind(**{option: given.pop(option) for option in _SHARED[kind]})
            function(**given)
            sys.stdout.flush()
        except Failure as failure:
            Output().note(f"Error: {failure}")
            raise Exit(failure.code) from None
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit.
            raise Exit(_CLOSED_PIPE) from None

    parameters: list[inspect.Parameter] = []
    for name in sorted(own, key=lambda name: (name == "out", name == "target")):  # Help lists these last.
        parameters += _SHARED[shared[name]].values() if name in shared else [own[name]]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    run.__doc__ = function.__doc__
    return run


class ListByDefault(TyperGroup):
    """`runbell events --source S` is `runbell events list --source S`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args:  # While completing, the next word may yet be any subcommand.
            return super().parse_args(ctx, [] if ctx.resilient_parsing else ["list"])
        bare = args[0].startswith("-") and args[0] not in ctx.help_option_names
        return super().parse_args(ctx, ["list", *args] if bare else args)

    def shell_complete(self, ctx: Any, incomplete: str) -> list[Any]:
        if incomplete.startswith("-"):
            return self.commands["list"].shell_complete(ctx, incomplete)
        return super().shell_complete(ctx, incomplete)


class AnyKey(TyperCommand):
    """A job chooses its keys, so the one in an alert's `settle JOB KEY` may begin with a dash."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        job, key = [*args, "", ""][:2]
        options = {name for each in self.get_params(ctx) for name in each.opts if name.startswith("-")}
        if not job.startswith("-") and key.startswith("-") and key.partition("=")[0] not in {"--", *options}:
            args = [*args[2:], "--", *args[:2]]
        return super().parse_args(ctx, args)


class AnyValue(TyperCommand):
    """An answer such as `-5` is no option. A mistyped `--option` is still refused, and answers nothing."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for at, word in enumerate(args):
            is_dashed = re.match("-[^-]", word) and word not in ctx.help_option_names
            if is_dashed and "--" not in args and args[at - 1] != "--data":
                return super().parse_args(ctx, [*args[:at], *args[at + 1 :], "--", word])
        return super().parse_args(ctx, args)
