"""`expect_within`: has a schedule's occurrence succeeded, and has each event's run started?"""

from collections.abc import Iterable
from itertools import islice

from runbell.aws.writes import ABSENT
from runbell.config.compiled import Timing
from runbell.core.alerting.watches import Verdict
from runbell.core.runs import pauses, schedules
from runbell.core.store import due, keys, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.records import Run, Watch
from runbell.core.store.states import Reason
from runbell.parsing.times import MINUTE, format_duration, format_time

_UNSTARTED: tuple[Reason, ...] = ("capacity", "rate", "budget", "connection", "paused")
_UNSEEN = run_items.HINT_GRACE + 2 * MINUTE
"""How long a run can be queued before the tick parks it, which is what shows it to this watch."""


def judge(engine: Engine, watch: Watch, rule: Timing) -> Verdict:
    return (_judge_backlog if rule["source"] else _judge_schedule)(engine, watch, rule)


def _is_paused(engine: Engine, watch: Watch, rule: Timing) -> bool:
    """Whoever paused it knows that nothing runs, and an automatic pause has its own alert."""
    return pauses.in_force(engine, keys.workspace_of(watch), rule["job"], watch["sk"])


def _judge_schedule(engine: Engine, watch: Watch, rule: Timing) -> Verdict:
    expect, within, now = watch.get("expect"), rule["expect_within"], engine.now()
    if expect is None or now < expect + within:
        return Verdict(again=expect and expect + within)
    partition = run_items.runs_partition(keys.workspace_of(watch), watch["sk"])
    alerting = "alerting" in watch
    since: Iterable[Run] = engine.table.query(partition, low=keys.floor(expect), reverse=alerting, page=10)
    since = islice(since, 10) if alerting else since  # What it read on earlier looks has not got better.
    evidence = next((run for run in since if run["status"] == "succeeded" or _was_paused(run)), None)
    if evidence is None and not _is_paused(engine, watch, rule):
        return Verdict(
            f"{watch['sk']} was due at {format_time(expect)} (its schedule is in {rule['timezone']}), "
            f"and had no successful run {format_duration(within)} later."
        )
    covered = (evidence.get("scheduled_for") or evidence["created_at"]) if evidence else now
    following = schedules.following(rule, max(expect, covered))
    return Verdict(again=following and following + within, remember={"expect": following or ABSENT})


def _was_paused(run: Run) -> bool:
    return (run["status"], run.get("reason")) == ("skipped", "paused")


def _judge_backlog(engine: Engine, watch: Watch, rule: Timing) -> Verdict:
    within, now = rule["expect_within"], engine.now()
    found = [run for reason in _UNSTARTED if (run := _oldest_unstarted(engine, watch, reason))]
    oldest = min(found, key=lambda run: run["created_at"], default=None)
    soonest = now + max(within - _UNSEEN, due.RECHECK)
    if oldest and now < oldest["created_at"] + within:
        return Verdict(again=oldest["created_at"] + within)
    if oldest is None or _is_paused(engine, watch, rule):
        return Verdict(again=soonest, idle=True)
    return Verdict(
        f"Run {oldest['sk']} was made at {format_time(oldest['created_at'])} and had not started "
        f"{format_duration(within)} later. It is waiting: {oldest['reason']}."
    )


def _oldest_unstarted(engine: Engine, watch: Watch, reason: Reason) -> Run | None:
    label = states.label("waiting", reason, unresolved=False) or ""
    partition = keys.state_partition(keys.workspace_of(watch), label, watch["sk"])
    entries = engine.table.query(partition, index="trigger_state", page=10)
    while batch := list(islice(entries, 10)):
        for run in run_items.many(engine, keys.workspace_of(watch), (each["sk"] for each in batch)).values():
            if run["status"] == "waiting" and "started_at" not in run:
                return run
    return None
