"""Runs' logs, as they stand or as they are written."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from typer import Argument, Option

from runbell.cli import options
from runbell.cli.errors import NotFound, Unreachable, UsageError
from runbell.cli.output import Item, Output, shorten, state
from runbell.cli.runs import check_names
from runbell.cli.target import Target, given, path
from runbell.core.store.states import ENDED
from runbell.parsing.times import MINUTE, SECOND, format_time, parse_time

_PAUSE = 1
"""Seconds between looks."""
_PATIENCE = MINUTE
"""For a stack that has answered and then does not."""
_LAG = 10 * SECOND
"""A run may be listed this long after a newer one."""
_NEW, _IDLE, _REMEMBERED = 100, 5, 1000
"""In a look: the most new runs, and the most that are asked though they seem idle. And the most known."""


@dataclass
class _Followed:
    id: str
    cursor: str | None = None
    ended: bool = False
    state: str = ""
    is_busy: bool = True


class _Reader:
    def __init__(self, out: Output, target: Target) -> None:
        self._out, self._target = out, target
        self._last: str | None = None
        """The run whose lines were printed last."""

    def read(self, run: _Followed, *, quietly: bool = False) -> None:
        """Prints what is new."""
        more = True
        while more:
            reply = self._target.get(path("runs", run.id, "log"), cursor=run.cursor)
            for part in () if quietly else reply["items"]:
                self._print(run.id, part)
            run.cursor, run.ended, more = reply["cursor"], reply["ended"], reply["more"]
        was, run.state = run.state, state(reply)
        run.is_busy = reply["status"] != "waiting" or _is_past(reply["wake_at"])
        if (
            (reply["status"] == "waiting" or run.ended)
            and (reply["items"] or was != run.state)
            and not quietly
        ):
            until = reply["wake_at"] and f"until {reply['wake_at']}"
            self._say(
                run.id, ", ".join(filter(None, (run.state, shorten(reply["note"] or "").strip("-"), until)))
            )

    def _print(self, run: str, part: Item) -> None:
        if self._out.as_json:
            print(json.dumps({"run": run} | part), flush=True)
            return
        if part["begins"] or (part["log"] and self._last != run):
            self._say(run, f"attempt {part['attempt']}, begun {part['started_at']}")
        if part["log"]:
            self._out.block(part["log"])
            sys.stdout.flush()
        if part["error"]:
            self._say(run, f"{part['outcome']}: {shorten(part['error'], 300)}")

    def _say(self, run: str, text: str) -> None:
        self._last = run
        self._out.note(f"== {run}: {text}")


def _is_past(time: str | None) -> bool:
    return time is not None and parse_time(time) <= options.now()


def logs(
    out: Output,
    target: Target,
    id: Annotated[str | None, Argument(metavar="ID", help="One run. Default: the latest runs.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on showing what is written.")] = False,
    trigger: options.Trigger = None,
    job: options.Job = None,
    limit: Annotated[int, Option(min=0, max=_NEW, metavar="N", help="Without ID: how many past runs.")] = 5,
) -> None:
    """Show the log of a run or of the latest runs, and follow it as it is written."""
    reader, filters = _Reader(out, target), given(trigger=trigger, job=job)
    if id is not None and filters:
        raise UsageError("Give a run's id or filters, not both.")
    check_names(target, options.RunFilters(trigger=trigger, job=job))
    watch = _One(reader, id) if id is not None else _Many(out, reader, target, filters, limit, follow)
    answered_at = options.now()
    with suppress(KeyboardInterrupt):
        while follow and not watch.is_over:
            time.sleep(_PAUSE)
            try:
                watch.look()
                answered_at = options.now()
            except Unreachable:
                if options.now() > answered_at + _PATIENCE:
                    raise


class _One:
    def __init__(self, reader: _Reader, id: str) -> None:
        self._reader, self._run = reader, _Followed(id)
        self.look()

    def look(self) -> None:
        self._reader.read(self._run)
        self.is_over = self._run.ended


class _Many:
    """New runs and running ones are listed. Those that wait are asked in turn, a few at each look."""

    is_over = False

    def __init__(
        self, out: Output, reader: _Reader, target: Target, filters: dict[str, str], past: int, follow: bool
    ) -> None:
        self._out, self._reader, self._target, self._filters = out, reader, target, filters
        latest = self._listed(_NEW if follow else past)
        self._newest = parse_time(latest[0]["created_at"]) if latest else 0
        self._runs = {each["id"]: _Followed(each["id"], ended=each["status"] in ENDED) for each in latest}
        """The longest unasked first."""
        self._oldest = latest[-1]["id"] if len(latest) == _NEW else ""
        for each in reversed(latest[:past]):
            self._read(self._runs[each["id"]])
        if not (latest or follow):
            out.line("No runs.")
        for each in latest[past:]:
            if not (run := self._runs[each["id"]]).ended:
                self._read(run, quietly=each["status"] == "waiting")

    def _listed(self, limit: int, **query: str) -> list[Item]:
        return list(self._target.page("runs", limit, **self._filters, **query)["items"]) if limit else []

    def _read(self, run: _Followed, *, quietly: bool = False) -> None:
        try:
            self._reader.read(run, quietly=quietly)
        except NotFound:  # It has expired.
            run.ended = True
        self._runs[run.id] = self._runs.pop(run.id, run)

    def look(self) -> None:
        for run in self._to_ask():
            self._read(run)
        ended_first = sorted(self._runs.values(), key=lambda run: (not run.ended, run.id))
        for run in ended_first[:-_REMEMBERED]:
            del self._runs[run.id]

    def _to_ask(self) -> Iterator[_Followed]:
        latest = self._listed(_NEW, since=format_time(max(self._newest - _LAG, 0)))
        new = [each["id"] for each in latest if each["id"] not in self._runs and each["id"] > self._oldest]
        if len(new) == _NEW:
            self._out.note("Runs come too fast to show them all. Narrow it with --trigger or --job.")
        running = [each["id"] for each in self._listed(_NEW, status="running")]
        going = [run for run in self._runs.values() if not run.ended]
        known = [*(run.id for run in going if run.is_busy), *(run.id for run in going[:_IDLE])]
        for id in sorted({*new, *running, *known[: _NEW + _IDLE]}):
            if not (run := self._runs.get(id, _Followed(id))).ended:
                yield run
        self._newest = parse_time(latest[0]["created_at"]) if latest else self._newest
