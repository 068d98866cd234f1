"""A trigger's outcomes, durations and spending, day by day, from what its runs have stored anyway.

Each day has its own allowance of reads, so a busy one hides no other. Where a day has too many runs to read,
they are counted and sampled, and its failures are counted in the state index, where no success can bury them.
"""

from collections import Counter
from itertools import islice
from statistics import median_low
from typing import NamedTuple

from pydantic import Field

from runbell.aws.table import Count
from runbell.core.operate.views import View
from runbell.core.runs import budgets
from runbell.core.store import catalog, keys, records, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.states import Status
from runbell.parsing.times import DAY, format_time

MAX_DAYS = 30
"""Meters are kept for a little longer."""
MAX_READ = 100
MAX_COUNTED = 2000
_PARTS = 4
"""A sample is drawn from so many parts of the day."""
_DRY = states.label("skipped", "dry_run", False)
_FAILED = [
    states.label(status, reason, unresolved)
    for status in sorted(states.BAD)
    for reason in states.REASONS[status]  # type: ignore[index]
    for unresolved in (False, True)
]


class Tally(View):
    count: int
    exact: bool = Field(description="Otherwise there were at least so many.")


class Durations(View):
    """From a run's first attempt to its end, with any retries and waits."""

    runs: int = Field(description="How many were timed.")
    median_ms: int
    longest_ms: int


class Day(View):
    date: str = Field(description="In UTC.")
    runs: Tally = Field(description="Those made on this day, but for dry runs.")
    failed: Tally = Field(description="Those of them that are dead or escalated, resolved or not.")
    outcomes: dict[Status, int] = Field(description="Of the runs that were read.")
    durations: Durations | None = Field(description="Of the runs that were read, and began and ended.")
    sampled: bool = Field(description="Only some runs were read, for `outcomes` and `durations`.")
    expired: bool = Field(description="The day is past retention, at least in part, so runs may be missing.")
    tokens: int
    cost_microusd: int = Field(description="This and `tokens` are all that was spent on the day.")


class Activity(View):
    trigger: str
    days: list[Day] = Field(description="The oldest first, and today last.")


class _Read(NamedTuple):
    start: int
    stored: Count
    """With dry runs."""
    statuses: Counter[Status]
    lengths: list[int]
    sampled: bool


def days(engine: Engine, trigger: records.Trigger, count: int) -> list[Day]:
    workspace, name, now = keys.workspace_of(trigger), trigger["sk"], engine.now()
    starts = [(now // DAY - back) * DAY for back in reversed(range(count))]
    scope, whole = (
        budgets.Scope(workspace, "trigger", catalog.definition(trigger)),
        catalog.workspace_key(workspace),
    )
    items = engine.table.get_many([whole, *map(scope.key, starts)])
    kept_from = catalog.kept_from(items[whole], now)
    read = engine.each(lambda start: _read(engine, run_items.runs_partition(workspace, name), start), starts)
    indexed = _indexed(engine, workspace, name, [each.start for each in read if each.sampled])

    def day(found: _Read) -> Day:
        start, lengths = found.start, found.lengths
        expired = max(start, trigger["created_at"]) < min(kept_from, start + DAY)
        runs, failed = _tallies(found, indexed.get(start, {}))
        used = items.get(scope.key(start), {})
        timed = lengths and Durations(
            runs=len(lengths), median_ms=median_low(lengths), longest_ms=max(lengths)
        )
        return Day.build(
            {unit: used.get(budgets.counter("daily", unit, start), 0) for unit in budgets.UNITS},
            date=format_time(start)[:10],
            runs=Tally(count=runs.items, exact=runs.whole and not expired),
            failed=Tally(count=failed.items, exact=failed.whole and not expired),
            outcomes=dict(found.statuses.most_common()),
            durations=timed or None,
            sampled=found.sampled,
            expired=expired,
        )

    return [day(each) for each in read]


def _read(engine: Engine, partition: str, start: int) -> _Read:
    def newest(begin: int, length: int, most: int) -> list[records.Run]:
        low, high = keys.floor(begin), keys.floor(begin + length)
        return list(islice(engine.table.query(partition, low=low, high=high, reverse=True, page=most), most))

    stored = engine.table.count(partition, keys.floor(start), keys.floor(start + DAY), MAX_COUNTED)
    runs = newest(start, DAY, MAX_READ + 1) if 0 < stored.items <= MAX_READ else []
    if sampled := max(stored.items, len(runs)) > MAX_READ:
        parts = range(start, start + DAY, DAY // _PARTS)
        runs = runs or [run for part in parts for run in newest(part, DAY // _PARTS, MAX_READ // _PARTS)]
    real = [run for run in runs if run.get("reason") != "dry_run"]
    lengths = [
        run["ended_at"] - run["started_at"] for run in real if {"started_at", "ended_at"} <= run.keys()
    ]
    return _Read(start, stored, Counter(run["status"] for run in real), lengths, sampled)


def _indexed(engine: Engine, workspace: str, name: str, starts: list[int]) -> dict[int, dict[str, Count]]:
    """For each of these days, the count under each label of failures or dry runs that the trigger has."""

    def count(label: str, start: int, end: int, most: int) -> Count:
        partition = keys.state_partition(workspace, label, name)
        return engine.table.count(partition, keys.floor(start), keys.floor(end), most, index="trigger_state")

    labels = [label for label in (_DRY, *_FAILED) if label and starts]
    probes = engine.each(lambda label: count(label, starts[0], starts[-1] + DAY, 1), labels)
    used = [label for label, probe in zip(labels, probes, strict=True) if probe.items]
    counts = engine.each(
        lambda day: {each: count(each, day, day + DAY, MAX_COUNTED) for each in used}, starts
    )
    return dict(zip(starts, counts, strict=True))


def _tallies(found: _Read, indexed: dict[str, Count]) -> tuple[Count, Count]:
    """The day's runs, and its failures."""
    seen, seen_failing = (
        found.statuses.total(),
        sum(n for each, n in found.statuses.items() if each in states.BAD),
    )
    if not found.sampled:
        return Count(seen, True), Count(seen_failing, True)
    failures = [count for label, count in indexed.items() if label != _DRY]
    dry = sum(count.items for label, count in indexed.items() if label == _DRY)
    failed = max(sum(each.items for each in failures), seen_failing)  # The index may lag.
    runs = max(found.stored.items - dry, seen, failed)
    return Count(runs, found.stored.whole), Count(failed, all(each.whole for each in failures))
