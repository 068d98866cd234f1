"""Occurrences: at its time, one transaction moves the schedule on and makes the run or the skip."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, Key, Put, Update, key_of
from runbell.config.compiled import Timing, TriggerDefinition
from runbell.core.intake import events
from runbell.core.runs import backfills, facts, moves
from runbell.core.store import catalog, due, keys, names, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.records import Event, Run, Trigger
from runbell.parsing import bodies, cron, intervals
from runbell.parsing.draft import Draft
from runbell.parsing.times import format_duration, format_time

MAX_COUNTED = 10_000
"""Missed occurrences are counted one by one, up to this many."""


def repeats(trigger: TriggerDefinition) -> bool:
    return bool(trigger["cron"] or trigger["every"])


def following(trigger: Timing, after: int) -> int | None:
    if every := trigger.get("every"):  # A watch's rule has no defaults, and an older one lacks this.
        return intervals.next_after(every, str(trigger["start"]), trigger["timezone"], after)
    return cron.next_after(trigger["cron"], trigger["timezone"], after) if trigger["cron"] else None


def first(trigger: TriggerDefinition, now: int) -> int | None:
    return trigger["at"] if trigger["at"] is not None else following(trigger, now)


def position(at: Key, occurrence: int | None) -> Any:
    return {"next_at": occurrence, **(due.CLEAR if occurrence is None else due.at(due.TIMER, at, occurrence))}


def between(trigger: TriggerDefinition, start: int | None, end: int) -> Iterator[int]:
    """`start` is an occurrence."""
    while start is not None and start <= end:
        yield start
        start = following(trigger, start)


def data_of(trigger: TriggerDefinition) -> Any:
    return {} if trigger["data"] is None else trigger["data"]


def event_of(
    engine: Engine, workspace: str, trigger: TriggerDefinition, instant: int, retention: int
) -> Event:
    draft = Draft("schedule", bodies.dump(data_of(trigger)), data_of(trigger), time=instant)
    return events.build(engine, workspace, keys.stream(trigger["name"], direct=True), draft, retention)


def on_due(engine: Engine, item: Trigger) -> None:
    workspace, at, now = keys.workspace_of(item), key_of(item), engine.now()
    trigger = catalog.definition(item)
    last = [run_items.run_key(workspace, item["last_real"])] if "last_real" in item else []
    named = [catalog.workspace_key(workspace), catalog.key(workspace, "job", trigger["job"])]
    own, job, *previous = engine.table.get_many([*named, *last]).values()
    names.prime(engine, own)
    retention = catalog.definition(own)["retention"]

    writes: list[Put] = []
    made: list[Run] = []

    def occurrence(instant: int, fields: Run) -> None:
        event = event_of(engine, workspace, trigger, instant, retention)
        puts, runs = events.with_runs(engine, event, [(trigger, fields | {"scheduled_for": instant})])
        writes.extend(puts)
        made.extend(runs)

    missed, latest = _split(trigger, item["next_at"], now)
    if missed:
        count = f"{'at least ' if len(missed) >= MAX_COUNTED - 1 else ''}{len(missed)}"
        note = f"missed {count} occurrence(s), from {format_time(missed[0])} to {format_time(missed[-1])}"
        occurrence(missed[-1], {"reason": "missed", "note": note, "missed": len(missed)})
    changes: Trigger = position(at, following(trigger, now))
    if latest is not None:
        if previous and _can_never_start(trigger, previous[0], now):
            try:  # Nothing may have looked at it since, as in an outage, and it must not cost this one too.
                previous = [moves.move(engine, previous[0], missing(trigger))]
            except ConditionFailed:
                return due.set_timer(engine, at, now)
        if previous and run_items.is_unended(previous[0]):
            note = f"run {item['last_real']} had not ended"
            occurrence(latest, {"reason": "overlap", "note": note, "related": item["last_real"]})
        else:
            turn = backfills.going_first(at.sk, latest) if backfills.is_under_way(engine, item) else Run()
            occurrence(latest, turn | {"pool": catalog.definition(job)["runner"] or ABSENT})
            changes |= {"backfilled_at": ABSENT} if "backfilled_at" in item and not turn else {}
            changes["last_real"] = made[-1]["sk"]
    if changes.get("next_at") is None:
        changes |= {"status": "disabled", "fired_at": item["next_at"]}
    moving = Update(
        at, changes, expect={each: item.get(each) for each in ("next_at", "edit", "backfilled_at")}
    )
    if not engine.table.attempt(moving, *writes):
        return due.set_timer(engine, at, now)  # Either it has fired, or it was edited and is still due.
    run_items.send_hints(engine, [key_of(run) for run in made if run["status"] == "queued"], express=True)
    for run in made:
        if run["status"] == "skipped":
            moves.announce(engine, run)
    return due.set_timer(engine, at, changes["next_at"])


def _split(trigger: TriggerDefinition, next_at: int, now: int) -> tuple[list[int], int | None]:
    """The occurrences that were missed, and the one that may still start."""
    if not repeats(trigger):
        return [], next_at
    recent = passed = list(islice(between(trigger, next_at, now), MAX_COUNTED))
    if len(passed) == MAX_COUNTED:
        recent = list(islice(between(trigger, following(trigger, now - trigger["late"]), now), MAX_COUNTED))
    latest = recent[-1] if recent and not _is_late(trigger, recent[-1], now) else None
    return [each for each in passed if each != latest], latest


def _can_never_start(trigger: TriggerDefinition, run: Run, now: int) -> bool:
    return facts.is_admissible(run) and "started_at" not in run and is_missed(trigger, run, now)


def missing(trigger: TriggerDefinition) -> moves.Move:
    move = moves.skip("missed", f"it could not start within {format_duration(trigger['late'])}")
    move.changes["missed"] = 1
    return move


def is_missed(trigger: TriggerDefinition, run: Run, now: int) -> bool:
    """A backfill does not cost the schedule the occurrence that had to wait for it."""
    return "takes_turns" not in run and _is_late(trigger, run["scheduled_for"], now)


def _is_late(trigger: TriggerDefinition, occurrence: int, now: int) -> bool:
    # Starting takes a moment, so `late: 0s` cannot be meant to the millisecond.
    return repeats(trigger) and now - occurrence > max(trigger["late"], 5000)
