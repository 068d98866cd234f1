"""The `json` protocol: a `lambda` job's payload goes in, and its reply may come back in a file."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from runbell.errors import BudgetExceeded, Fail, TimedOut
from runbell.parsing.bodies import BodyError
from runbell.runtime import replies, streams
from runbell.runtime.commands.program import Program
from runbell.runtime.context import Context
from runbell.runtime.endings import Leaving

MAX_REPLY = 6 * 1024 * 1024
"""As much as a function can answer."""


def call(run: Context) -> Any:
    program = Program(run)
    program.env["RUNBELL_REPLY"] = str(path := program.folder / "reply.json")
    try:
        exited = program.call(replies.payload(run.order["run"], run.order["terms"], run.engine))
    except (TimedOut, Leaving):
        with suppress(BodyError, BudgetExceeded):
            run.engine.spend(_report(path).usage)
        raise
    try:
        report = _report(path)
    except BodyError as error:
        if exited.status == 0:
            raise Fail(f"the command ran, but its reply cannot be read: {error}") from None
        streams.write(f"The command's reply cannot be read: {error}\n")  # It may have died as it wrote.
        report = replies.Report()
    result = replies.follow(report, run.engine)
    exited.check()
    return result


def _report(path: Path) -> replies.Report:
    if not path.exists():
        return replies.Report()
    if not path.is_file():
        raise BodyError("RUNBELL_REPLY is not a plain file")
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_REPLY + 1)
    except OSError as error:
        raise BodyError(error.strerror) from None
    if len(raw) > MAX_REPLY:
        raise BodyError("it is larger than 6 MB")
    return replies.read(replies.parse(raw), "the command", streams.write)
