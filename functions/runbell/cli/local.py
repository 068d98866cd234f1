"""Commands that need no stack."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

from typer import Argument, Exit, Option

from runbell.cli import options
from runbell.cli.errors import Failure, UsageError
from runbell.cli.output import Output, plural
from runbell.parsing.times import MINUTE, format_time, parse_duration, parse_time, to_datetime

if TYPE_CHECKING:
    from runbell.config.loader import Config

_SECTIONS = ("sources", "jobs", "triggers", "monitors")
Origin = Annotated[
    str | None,
    Option(metavar="URL", help="The path or URL that the app installs Runbell from. Default: this one's."),
]


@contextmanager
def reporting_problems(out: Output) -> Iterator[None]:
    from runbell.config.problems import ConfigError

    try:
        yield
    except ConfigError as error:
        for problem in error.problems:
            out.note(str(problem))
        out.result({"valid": False, "problems": [asdict(each) for each in error.problems]})
        raise Exit(Failure.code) from None


@contextmanager
def _failing_on(*errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except errors as error:
        raise Failure(str(error)) from None


@contextmanager
def in_app(out: Output, config: Path | None) -> Iterator[Path]:
    """Yields the path of runbell.yaml, with the variables of the `.env` beside it set."""
    from runbell.project import dotenv

    with reporting_problems(out), dotenv.applied(path := options.config_path(config)):
        yield path


def load(out: Output, config: Path | None) -> "Config":
    from runbell.config import loader

    with reporting_problems(out):
        return loader.load(options.config_path(config))


def dev(
    out: Output,
    config: options.Config = None,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="On 127.0.0.1; 0 picks one.")] = 8080,
    workers: Annotated[int, Option(min=1, metavar="N", help="Jobs at once, besides two express.")] = 4,
) -> None:
    """Run the app on this machine, with no AWS account."""
    from runbell.dev.server import DevError, serve

    with reporting_problems(out), _failing_on(DevError):
        serve(options.config_path(config), port, workers, out.as_json)


def demo(out: Output) -> None:
    """Watch Runbell handle a job unattended."""
    from runbell.dev.demo import demo

    raise Exit(demo(json_output=out.as_json))


def validate(out: Output, config: options.Config = None) -> None:
    """Check runbell.yaml, and say how to fix it."""
    with in_app(out, config) as path:
        loaded = load(out, path)
    for warning in loaded.warnings:
        out.note(f"Warning: {warning}")
    named = {each["name"]: {part: list(each[part]) for part in _SECTIONS} for each in loaded.workspaces}
    warnings = [asdict(each) for each in loaded.warnings]
    out.result({"valid": True, "problems": [], "warnings": warnings, "workspaces": named})
    out.line(f"{path} is valid.")
    for name, parts in named.items():
        out.line(f"  {name}: {', '.join(plural(len(names), part[:-1]) for part, names in parts.items())}")


def test(
    out: Output,
    job: Annotated[str | None, Argument(metavar="JOB", help="Only this job's.")] = None,
    config: options.Config = None,
) -> None:
    """Run the jobs' examples in the test harness."""
    from runbell.testing.examples import ExamplesError, run_examples

    with in_app(out, config) as path, _failing_on(ExamplesError), redirect_stdout(sys.stderr):
        results = run_examples(path, job)
    failed = sum(not each.passed for each in results)
    out.result({"passed": len(results) - failed, "failed": failed, "items": [*map(asdict, results)]})
    for each in results:
        out.line(f"{'passed' if each.passed else 'FAILED'}  {each.job}  {each.file}")
        if each.diff:
            out.block(each.diff, indent=8)
    out.line(f"{len(results) - failed} passed, {failed} failed.")
    if failed:
        raise Exit(Failure.code)


def next_(
    out: Output,
    cron: Annotated[str | None, Argument(metavar="CRON", help='In quotes, such as "0 7 * * thu".')] = None,
    every: Annotated[str | None, Option(metavar="DURATION", help="In place of a cron: 90m, 14d.")] = None,
    start: Annotated[str | None, Option(metavar="ISO", help="The first occurrence of --every.")] = None,
    timezone: Annotated[str, Option(metavar="ZONE", help="An IANA zone.")] = "UTC",
    after: Annotated[str | None, Option(metavar="ISO", help="UTC unless it says. Default: now.")] = None,
    count: Annotated[int, Option(min=1, max=10_000, metavar="N", help="How many times.")] = 5,
) -> None:
    """Say a schedule in words, with its next times."""
    try:
        zone = ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise UsageError(f"{timezone!r} is not a time zone: use one like Europe/London.") from None
    try:
        words, following = _schedule(cron, every, start, timezone)
        instant: int | None = options.now() if after is None else parse_time(after)
    except ValueError as error:
        raise UsageError(str(error)) from None
    instants: list[int] = []
    while instant is not None and len(instants) < count:
        instant = following(instant)
        instants += [] if instant is None else [instant]
    out.result([format_time(each) for each in instants], f"{words} ({timezone})")
    for each in instants:
        out.line(f"  {format_time(each)}  {to_datetime(each).astimezone(zone):%a %d %b %Y %H:%M %Z}")


def _schedule(
    cron: str | None, every: str | None, start: str | None, timezone: str
) -> tuple[str, Callable[[int], int | None]]:
    """Its words, and the function that gives its first occurrence after a time."""
    from runbell.parsing import cron as crons
    from runbell.parsing import intervals

    if cron is not None and not (every or start):
        crons.check(cron)
        return in_words(cron), partial(crons.next_after, cron, timezone)
    if cron is not None or not (every and start):
        raise UsageError("Give a cron, or --every with --start.")
    if (period := parse_duration(every)) < MINUTE:
        raise UsageError(f"--every: {every} is too short. Use at least 1m.")
    if not 1970 < to_datetime(parse_time(start)).year < 9999:
        raise UsageError("--start: use a year from 1971 to 9998.")
    return intervals.in_words(period, start, timezone), partial(intervals.next_after, period, start, timezone)


def in_words(cron: str) -> str:
    from cron_descriptor import ExpressionDescriptor, FormatError, Options  # type: ignore[import-untyped]

    from runbell.parsing.cron import check, split, uneven

    try:
        check(cron)
        style = Options(use_24hour_time_format=True, locale_code="en_US")
        words = str(ExpressionDescriptor(" ".join(split(cron)), style))
    except FormatError:
        return cron
    except ValueError as error:  # An earlier release stored it, and it does not run as it reads.
        return str(error)
    return "; ".join(filter(None, (words, uneven(cron))))


def init(
    out: Output,
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder, or a SAM project.")],
    source: Origin = None,
) -> None:
    """Start an app that is ready to test and deploy."""
    from runbell.project import app

    with _failing_on(app.ProjectError, OSError):
        home = app.home_in(folder)
        files = [str(each) for each in app.init(folder, source)]
    out.result({"folder": str(home), "files": files}, f"Wrote {len(files)} files in {home}.")
    if home != folder:
        out.block(app.HOW_TO_NEST)
    out.suggest(f"cd {shlex.quote(str(home))}", "make test", "make dev")


def upgrade(
    out: Output,
    folder: Annotated[Path, Argument(metavar="DIR", help="The app's folder.")] = Path(),
    source: Origin = None,
    force: Annotated[
        bool, Option("--force", help="Replace Runbell's files even if you edited them.")
    ] = False,
) -> None:
    """Bring an app's template up to this version."""
    from runbell.project import app

    with _failing_on(app.ProjectError, OSError):
        done = app.upgrade(folder, source, force)
    out.result(asdict(done))
    for diff in done.diffs.values():
        out.block(diff)
    if done.replaced:
        out.line(f"Replaced {', '.join(done.replaced)} with version {done.version}. Deploy to finish.")
    elif not done.diffs:
        out.line(f"The app is at version {done.version} already.")
    if done.diffs:
        raise Failure(f"Kept {', '.join(done.diffs)}, which you edited. To replace it, add --force.")
