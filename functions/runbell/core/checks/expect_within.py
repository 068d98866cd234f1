"""`expect_within`: has a schedule's occurrence succeeded, and has each run that is ready gone on?"""

from collections.abc import Iterator
from itertools import chain, islice

from runbell.aws.writes import ABSENT
from runbell.config.compiled import Timing
from runbell.core.alerting.standing import Grounds
from runbell.core.alerting.watches import Verdict
from runbell.core.runs import pauses, schedules, waits
from runbell.core.store import catalog, due, keys, names, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.records import Run, Trigger, Watch
from runbell.parsing.times import MINUTE, format_duration, format_time

_UNSEEN = run_items.HINT_GRACE + 2 * MINUTE
"""How long a run can be queued before the tick parks it, which is what shows it to this watch."""
_MOST_PENDING = 20


def judge(engine: Engine, watch: Watch, rule: Timing) -> Verdict:
    if rule["source"]:
        return _judge_waits(engine, watch, rule)
    result = _judge_schedule(engine, watch, rule)
    if "waited_at" not in watch:
        return result
    waiting = _judge_waits(engine, watch, rule)
    again = min(filter(None, (result.again, waiting.again)), default=None)
    remember = (result.remember or Watch()) | (waiting.remember or Watch())
    told = result if result.problem else waiting
    return Verdict(told.problem, again, waiting.idle and not result.again, remember, grounds=told.grounds)


def _judge_schedule(engine: Engine, watch: Watch, rule: Timing) -> Verdict:
    expect, within, now = watch.get("expect"), rule["expect_within"], engine.now()
    if expect is None or now < expect + within:
        return Verdict(again=expect and expect + within)
    workspace, unread = keys.workspace_of(watch), Watch()
    unended: dict[str, Run] = {}
    evidence = next(
        (run for run in _since(engine, watch, expect, unread, unended) if _is_evidence(run)), None
    )
    pausable = [] if evidence else pauses.over(engine, workspace, rule["job"], watch["sk"])
    if evidence is None and not pauses.describe(pausable):
        pending = [unended[each] for each in unread["pending"]]
        if now < (later := _excused_until(engine, watch, rule, pending)):
            return Verdict(again=later, remember=unread)
        return Verdict(
            f"{names.shown(engine, workspace, 'trigger', watch['sk'])} was due at {format_time(expect)} (its "
            f"schedule is in {rule['timezone']}), and had no successful run {format_duration(within)} later.",
            remember=unread,
            grounds=Grounds([*pausable, *pending], trigger=watch["sk"]),
        )
    # Occurrences that were skipped behind a slow run are made up for by its success.
    following = schedules.following(rule, max(expect, evidence["ended_at"] if evidence else now))
    remember: Watch = {"expect": following or ABSENT, "read_to": ABSENT, "pending": ABSENT}
    return Verdict(again=following and following + within, remember=remember)


def _excused_until(engine: Engine, watch: Watch, rule: Timing, pending: list[Run]) -> int:
    """By default an occurrence's durable waits do not count against it, but they do against the next."""
    waited = max((_waited(run) for run in pending if run_items.is_occurrence(run)), default=0)
    if "alerting" in watch or not waited:
        return 0
    if catalog.trigger(engine, keys.workspace_of(watch), watch["sk"])["written"].get("expect_within"):
        return 0
    following = schedules.following(rule, watch["expect"]) or due.NEVER
    return min(watch["expect"] + waited, following) + rule["expect_within"]


def _waited(run: Run) -> int:
    """To the end of the wait that it is in. If that comes early, the move has this judged again."""
    return run.get("waited", 0) + (run["wake_at"] - run["waits_since"] if "waits_for" in run else 0)


def _is_evidence(run: Run) -> bool:
    return run["status"] == "succeeded" or (run["status"], run.get("reason")) == ("skipped", "paused")


def _since(engine: Engine, watch: Watch, expect: int, place: Watch, unended: dict[str, Run]) -> Iterator[Run]:
    """The runs since the occurrence that may have succeeded after the last look.

    It fills in `place` for the next look, and `unended` with the runs that may yet succeed.
    """
    workspace, read_to = keys.workspace_of(watch), watch.get("read_to", "")
    pending = run_items.many(engine, workspace, watch.get("pending", ())).values()
    partition, low = run_items.runs_partition(workspace, watch["sk"]), max(read_to, keys.floor(expect))
    settled = keys.floor(engine.now() - MINUTE)  # A run is stamped a moment before it is stored.
    # The first page is nearly always enough, but a backfill may have made thousands.
    for run in chain(pending, engine.table.query(partition, low=low, page=10, later_pages=500)):
        read_to = max(read_to, min(run["sk"], settled))
        if "backfill" in run and run["scheduled_for"] < expect:
            continue  # It is the result of an earlier occurrence.
        yield run
        if run["status"] not in states.ENDED or "unknown" in run:
            unended[run["sk"]] = run
    place |= {"read_to": read_to or ABSENT, "pending": list(unended)[-_MOST_PENDING:]}


def _judge_waits(engine: Engine, watch: Watch, rule: Timing) -> Verdict:
    within, now = rule["expect_within"], engine.now()
    soonest = now + max(within - _UNSEEN, due.RECHECK)
    longest = _longest_wait(engine, watch, now - within)
    if longest is None:
        if rule["source"]:
            return Verdict(again=soonest, idle=True)
        shown_by = watch["waited_at"] + MINUTE  # The index can lag.
        return Verdict(again=shown_by) if now < shown_by else Verdict(remember={"waited_at": ABSENT})
    since, items = waits.ready_at(longest), []
    if now >= since + within:
        items = pauses.over(engine, keys.workspace_of(watch), rule["job"], watch["sk"])
        if any(map(_is_paused_by_a_person, items)):
            return Verdict(again=soonest, idle=True)
        since = max(since, *(item.get("resumed", {}).get("at", 0) for item in items))
    if now < since + within:
        return Verdict(again=since + within)
    [longest] = waits.as_of_now(engine, [longest])
    return Verdict(
        f"Run {longest['sk']} was ready at {format_time(since)} and had not "
        f"{'gone on' if 'started_at' in longest else 'started'} {format_duration(within)} later. "
        f"It is waiting: {longest['reason']}.",
        grounds=Grounds([*items, longest]),
    )


def _is_paused_by_a_person(item: Trigger) -> bool:
    """Whoever paused it knows that nothing runs, unless it has since been archived and is out of sight."""
    return "pause" in item and item["pause"]["by"] != pauses.AUTOMATIC and item.get("status") != "archived"


def _longest_wait(engine: Engine, watch: Watch, overdue: int) -> Run | None:
    """The run that has been ready for longest, or any that has been so since `overdue`."""
    longest: Run | None = None
    for label in dict.fromkeys(states.label("waiting", each, unresolved=False) for each in states.BLOCKED):
        for run in _waiting(engine, watch, label or ""):
            if longest and (waits.ready_at(longest) <= max(overdue, run["created_at"])):
                break  # They come in the order in which they were made, and none was ready before that.
            longest = min(longest or run, run, key=waits.ready_at)
    return longest


def _waiting(engine: Engine, watch: Watch, label: str) -> Iterator[Run]:
    workspace = keys.workspace_of(watch)
    entries = engine.table.query(
        keys.state_partition(workspace, label, watch["sk"]), index="trigger_state", page=10
    )
    while batch := [each["sk"] for each in islice(entries, 10)]:
        found = run_items.many(engine, workspace, batch).values()
        yield from (run for run in found if run["status"] == "waiting" and run["reason"] in states.BLOCKED)
