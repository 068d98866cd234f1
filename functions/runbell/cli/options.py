"""Options that many commands share, and the readers of their values."""

import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from runbell.cli.errors import Failure, UsageError
from runbell.core.store import states
from runbell.parsing import bodies
from runbell.parsing.draft import MAX_BODY
from runbell.parsing.text import decode
from runbell.parsing.times import format_time, parse_duration, parse_time

_CONFIGS = (Path("runbell.yaml"), Path("functions/app/runbell.yaml"), Path("automation/runbell.yaml"))
_LONGEST_SECRET = 16 * 1024
_WHEN = "an ISO time, or a duration ago such as 2h."

Config = Annotated[
    Path | None,
    Option("--config", metavar="FILE", help="Default: runbell.yaml here, in functions/app or in automation."),
]
Limit = Annotated[int, Option(min=0, metavar="N", help="How many to list; 0 for all.")]
Since = Annotated[str | None, Option(metavar="TIME", help=f"From {_WHEN}")]
Until = Annotated[str | None, Option(metavar="TIME", help=f"Up to {_WHEN}")]
Trigger = Annotated[str | None, Option(metavar="NAME", help="Only this trigger.")]
Job = Annotated[str | None, Option(metavar="NAME", help="Only this job.")]
DryRun = Annotated[bool, Option("--dry-run", help="Count what would be done, and do nothing.")]
Name = Annotated[str, Argument(metavar="NAME")]
Run = Annotated[str, Argument(metavar="RUN", help="A run's id.")]
Note = Annotated[str | None, Option(metavar="TEXT", help="Kept with your name.")]


@dataclass
class RunFilters:
    id: Annotated[str | None, Argument(metavar="ID", help="One run, in place of filters.")] = None
    trigger: Trigger = None
    job: Job = None
    status: states.Status | None = None
    reason: Annotated[states.Reason | None, Option(metavar="R", help="Such as error, paused or answer.")] = (
        None
    )
    event_id: Annotated[str | None, Option(metavar="ID", help="Only runs of this event.")] = None
    since: Since = None
    until: Until = None
    unresolved: Annotated[bool, Option("--unresolved", help="Dead or escalated, and not dealt with.")] = False
    cause: Annotated[str | None, Option(metavar="ID", help="From `runbell failures`.")] = None
    as_of: Annotated[str | None, Option(metavar="TIME", help="Leave out runs made or ended after it.")] = None

    def query(self) -> dict[str, Any]:
        """The filters that were given, as the API takes them."""
        chosen = {name: value for name, value in asdict(self).items() if value not in (None, False)}
        if chosen.pop("id", None) is not None and chosen:
            raise UsageError("Give a run's id or filters, not both.")
        chosen |= {} if self.as_of is None else {"as_of": _moment(self.as_of, "--as-of")}
        return chosen | span(self.since, self.until)


def find_config(given: Path | None) -> Path | None:
    return given or next((each for each in _CONFIGS if each.exists()), None)


def config_path(given: Path | None) -> Path:
    if path := find_config(given):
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
        raise UsageError(f"{option}: {text!r} is not {_WHEN}") from None


def read_data(given: str, most: int = MAX_BODY) -> bytes:
    """The bytes of an argument, of `@FILE`, or of stdin for `-`."""
    if given in ("-", "@-"):
        data = sys.stdin.buffer.read(most + 1)
    elif given.startswith("@"):
        try:
            with Path(given[1:]).expanduser().open("rb") as file:
                data = file.read(most + 1)
        except OSError as error:
            raise UsageError(f"Cannot read {given[1:]}: {error.strerror}.") from None
    else:
        data = given.encode(errors="surrogateescape")
    if len(data) > most:
        raise UsageError(f"The input is over the limit of {most:,} bytes.")
    return data


def read_json(given: str, option: str) -> Any:
    try:
        data = read_data(given)
        return bodies.read(data if data.strip() else b"(empty)", "application/json")[1]
    except bodies.BodyError as error:
        raise UsageError(f"{option} takes JSON, @FILE or -, and {error}.") from None


def read_secret(prompt: str) -> str:
    """From a hidden prompt or stdin, as arguments show in `ps` and the shell's history."""
    if sys.stdin.isatty():
        return str(typer.prompt(prompt, hide_input=True, err=True))
    try:
        text = decode(read_data("-", _LONGEST_SECRET), newline="")
    except UnicodeDecodeError:
        raise UsageError("The secret is not UTF-8 or UTF-16 text. Encode it, as with base64.") from None
    if not (text := text.removesuffix("\n").removesuffix("\r")):
        raise UsageError("The secret is empty. Pipe it to stdin, or run this in a terminal.")
    return text
