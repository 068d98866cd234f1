"""Options that many commands share, and the readers of their values."""

import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from runbell.cli.errors import Code, Failure
from runbell.parsing.draft import MAX_BODY
from runbell.parsing.times import format_time, parse_duration, parse_time

_CONFIGS = (Path("runbell.yaml"), Path("functions/app/runbell.yaml"))
_LONGEST_SECRET = 16 * 1024
_WHEN = "an ISO time, or a duration ago such as 2h."

Config = Annotated[
    Path | None,
    Option("--config", metavar="FILE", help="Default: runbell.yaml, then functions/app/runbell.yaml."),
]
Limit = Annotated[int, Option(min=0, metavar="N", help="How many to list; 0 for all.")]
Since = Annotated[str | None, Option(metavar="TIME", help=f"From {_WHEN}")]
Until = Annotated[str | None, Option(metavar="TIME", help=f"Up to {_WHEN}")]
Trigger = Annotated[str | None, Option(metavar="NAME", help="Only this trigger.")]
Job = Annotated[str | None, Option(metavar="NAME", help="Only this job.")]
DryRun = Annotated[bool, Option("--dry-run", help="Count what would be done, and do nothing.")]


def config_path(given: Path | None) -> Path:
    if path := given or next((each for each in _CONFIGS if each.exists()), None):
        return path
    raise Failure(
        "There is no runbell.yaml here. Name one with --config, or start one with `runbell init DIR`."
    )


def now() -> int:
    return time.time_ns() // 1_000_000


def span(since: str | None, until: str | None) -> dict[str, str]:
    given = {"since": since, "until": until}
    return {name: _moment(text, f"--{name}") for name, text in given.items() if text is not None}


def _moment(text: str, option: str) -> str:
    try:
        return format_time(max(now() - parse_duration(text), 0) if text[-1:] in "smhd" else parse_time(text))
    except (ValueError, OverflowError):
        raise Failure(f"{option}: {text!r} is not {_WHEN}", Code.USAGE) from None


def read_data(given: str, most: int = MAX_BODY) -> bytes:
    """The bytes of an argument, of `@FILE`, or of stdin for `-`."""
    if given in ("-", "@-"):
        data = sys.stdin.buffer.read(most + 1)
    elif given.startswith("@"):
        try:
            with Path(given[1:]).expanduser().open("rb") as file:
                data = file.read(most + 1)
        except OSError as error:
            raise Failure(f"Cannot read {given[1:]}: {error.strerror}.", Code.USAGE) from None
    else:
        data = given.encode(errors="surrogateescape")
    if len(data) > most:
        raise Failure(f"The input is over the limit of {most:,} bytes.", Code.USAGE)
    return data


def read_json(given: str, option: str) -> Any:
    from runbell.parsing import bodies

    try:
        data = read_data(given)
        return bodies.read(data if data.strip() else b"(empty)", "application/json")[1]
    except bodies.BodyError as error:
        raise Failure(f"{option} takes JSON, @FILE or -, and {error}.", Code.USAGE) from None


def read_secret(prompt: str) -> str:
    """From a hidden prompt or stdin, as arguments show in `ps` and the shell's history."""
    import json

    import typer

    if sys.stdin.isatty():
        return str(typer.prompt(prompt, hide_input=True, err=True))
    data = read_data("-", _LONGEST_SECRET)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise Failure(
            "The secret is not UTF-8 or UTF-16 text. Encode it, as with base64.", Code.USAGE
        ) from None
    if not (text := text.removesuffix("\n").removesuffix("\r")):
        raise Failure("The secret is empty. Pipe it to stdin, or run this in a terminal.", Code.USAGE)
    return text


def one_of(value: str | None, choices: Collection[str], option: str) -> None:
    if value is not None and value not in choices:
        raise Failure(f"{option} is one of {', '.join(choices)}, not {value!r}.", Code.USAGE)
