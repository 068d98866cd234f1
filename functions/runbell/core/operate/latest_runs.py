"""The latest runs of each trigger on a page. Dry runs are left out: they say nothing of how it is doing."""

from collections.abc import Sequence
from itertools import islice
from typing import Final, cast

from runbell.core.operate.summaries import Note, Summaries
from runbell.core.runs import waits
from runbell.core.store import due, feeds, keys, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.records import Run
from runbell.parsing.times import DAY, SECOND

RECENT = feeds.NEWEST - 1
_PASSED_OVER = 20
"""How many expired runs a query reads past."""
MAX_DRY = 1000
_LATER_PAGES = 100
_BRIEF: Final = ("status", "reason", "created_at", "started_at", "ended_at")


def of(engine: Engine, workspace: str, triggers: Sequence[str], count: int) -> dict[str, list[Run]]:
    """Up to `RECENT` each, newest first. After the first, a run may have only the fields of `RunBrief`."""
    if len(triggers) <= feeds.FEW:
        now = engine.now()
        queried = engine.each(lambda name: _query(engine, workspace, name, count, now), triggers)
        found = {
            name: [run for run in runs if _is_shown(run, now)]
            for name, runs in zip(triggers, queried, strict=True)
        }
    else:
        found = _Page(engine, workspace, triggers, count).runs()
    whole = (run for runs in found.values() for run in runs if "pk" in run)
    current = {run["sk"]: run for run in waits.as_of_now(engine, whole)}
    return {name: [current.get(run["sk"], run) for run in runs] for name, runs in found.items()}


def _is_shown(run: Run, now: int) -> bool:
    return run.get("reason") != "dry_run" and not keys.expired(run, now)


def _query(engine: Engine, workspace: str, trigger: str, count: int, now: int) -> list[Run]:
    """The newest runs, as far as the last of `count` that are shown."""
    read: list[Run] = []
    allowed = count + _PASSED_OVER
    partition = run_items.runs_partition(workspace, trigger)
    # The first page is usually enough. If it is not, dry runs are in the way, and there may be many.
    newest = engine.table.query(partition, reverse=True, page=count + 1, later_pages=_LATER_PAGES)
    for run in islice(newest, allowed + MAX_DRY):
        read.append(run)
        count -= _is_shown(run, now)
        allowed -= run.get("reason") != "dry_run"
        if not (count and allowed):
            break
    return read


def _note(run: Run | None, now: int) -> Note:
    """An ended run stays as it is until it expires, which can be put off but never brought forward."""
    if run is None or not _is_shown(run, now):
        return None
    may_resume = "unknown" in run and "unresolved" in run  # When its action is settled.
    if run["status"] not in states.ENDED or may_resume:
        return {}
    until = run["ttl"] * SECOND if "ttl" in run else now + run["retention"]
    return {"until": until, "brief": {name: run[name] for name in _BRIEF if name in run}}


class _Page:
    def __init__(self, engine: Engine, workspace: str, triggers: Sequence[str], count: int) -> None:
        self._engine, self._workspace, self._triggers, self._count = engine, workspace, triggers, count
        self._summaries = Summaries(engine, feeds.Topic(workspace, "runs"), triggers)
        self._read: dict[str, Run] = {}
        self._now = engine.now()

    def runs(self) -> dict[str, list[Run]]:
        known, depth = self._summaries.known, self._count
        while lacking := [name for name in known if self._unread(name, self._count)]:
            self._fetch([each for name in lacking for each in self._unread(name, depth)])
            depth = feeds.NEWEST  # Some were not to be shown, and so may the next ones be.
        short = [
            name
            for name in self._triggers
            if name not in known or (known[name].more and len(known[name].stamps()) < self._count)
        ]
        queried = self._engine.each(
            lambda name: _query(self._engine, self._workspace, name, RECENT, self._now), short
        )
        for name, runs in zip(short, queried, strict=True):
            self._summarise(name, runs)
        self._summaries.store()
        return {
            name: [self._run(name, stamp) for stamp in known[name].stamps()[: self._count]]
            for name in self._triggers
        }

    def _unread(self, name: str, depth: int) -> list[str]:
        """The latest run is shown in full, and the others need reading only if they may have changed."""
        summary, now = self._summaries.known[name], self._now
        ids = (
            keys.run_id(stamp, name)
            for place, stamp in enumerate(summary.stamps()[:depth])
            if place == 0 or (summary.notes[stamp] or {}).get("until", 0) <= now
        )
        return [each for each in ids if each not in self._read]

    def _fetch(self, ids: list[str]) -> None:
        self._read |= run_items.many(self._engine, self._workspace, ids)
        for each in ids:
            name, stamp = keys.trigger_of(each), each[: keys.STAMP]
            note = _note(self._read.get(each), self._now)
            is_latest = stamp == self._summaries.known[name].stamps()[0]
            self._summaries.note(name, stamp, note, spares=note is None or not is_latest)

    def _summarise(self, name: str, runs: list[Run]) -> None:
        self._read |= {run["sk"]: run for run in runs}
        notes = {run["sk"][: keys.STAMP]: _note(run, self._now) for run in runs}
        more = sum(note is not None for note in notes.values()) == RECENT
        # Once DynamoDB has deleted the expired runs, a query may reach an unresolved one behind them.
        cut_short = len(runs) >= RECENT + _PASSED_OVER and not more
        self._summaries.queried(name, notes, more=more, until=self._now + DAY if cut_short else due.NEVER)

    def _run(self, name: str, stamp: str) -> Run:
        run_id, note = keys.run_id(stamp, name), self._summaries.known[name].notes[stamp] or {}
        return self._read.get(run_id) or cast(Run, {"sk": run_id, **note["brief"]})
