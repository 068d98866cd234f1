"""Backfill: a run for each of a schedule's past occurrences that has none that succeeded or is going.

An occurrence that has had a run gets a replay of it, so it shares that run's kept work and its rule of one
replay at a time. Any other gets a new event, and a marker by which later requests find its run.
"""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import islice

from runbell.aws.writes import ABSENT, Key, Put, Update, key_of
from runbell.config.compiled import TriggerDefinition
from runbell.core.intake import events
from runbell.core.operate import bulk, operations, replaying
from runbell.core.operate.bulk import Outcome
from runbell.core.runs import backfills, schedules
from runbell.core.runs.replays import Family
from runbell.core.store import catalog, due, keys, run_items, sources
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict, Refused
from runbell.core.store.records import Backfill, Run, Trigger, Workspace
from runbell.parsing.times import format_time

BATCH = 100
MOST = 10_000
_LARGEST_PAGE = 1000
_EXPIRED = "the record of the occurrence at {} has expired, so it may have succeeded"
_RETIMED = "the occurrence at {} is from before the schedule was changed, so it may have run at another time"
_ANYWAY = "to run it anyway, say `forgotten` (`--forgotten` on the command line)"


@dataclass(frozen=True)
class _Occurrence:
    instant: int
    marker: Backfill
    families: list[Family]
    """Of the schedule's own run, then of the marker's."""

    @property
    def needs_a_run(self) -> bool:
        runs = (run for family in self.families for run in family.runs)
        has_succeeded = any(run["status"] == "succeeded" or "resolved_by" in run for run in runs)
        return not has_succeeded and not any(family.unended() for family in self.families)

    def doubt(self, trigger: Trigger, kept_from: int, now: int) -> str | None:
        """Why its work may have been done, though no run says so."""
        # TTL deletes in no order, so an expired run may have outlasted the replay that succeeded.
        if any(not keys.expired(family.runs[-1], now) for family in self.families):
            return None
        if self.marker or self.families or trigger["created_at"] < self.instant <= kept_from:
            return _EXPIRED
        return _RETIMED if trigger["created_at"] < self.instant <= trigger.get("retimed_at", 0) else None


def backfill(
    engine: Engine,
    workspace: str,
    name: str,
    span: tuple[int, int],
    cursor: str | None,
    *,
    by: str,
    dry_run: bool,
    forgotten: bool,
) -> Outcome:
    """`span` has both its ends."""
    trigger = operations.active_trigger(engine, workspace, name)
    if not schedules.repeats(trigger):
        raise Refused("only a trigger with `cron` or `every` has occurrences to backfill")
    item: Trigger = catalog.get(engine, workspace, "trigger", name)
    if not dry_run:
        if item.get("next_at", due.NEVER) <= engine.now():
            schedules.on_due(engine, item)
        # First, so that an occurrence either takes its turn or is the `last_real` that these runs wait for.
        item = engine.table.write(Update(key_of(item), {"backfilled_at": engine.now()}))
    # One that is yet to fire is the schedule's own to run.
    until = min(span[1], engine.now(), item.get("next_at", due.NEVER) - 1)
    instants, following = _instants(trigger, span, until, cursor)
    whole: Workspace = catalog.get(engine, workspace, "workspace", workspace)
    maker = _Maker(engine, workspace, trigger, catalog.definition(whole)["retention"], by)
    wanted = [each for each in _read(engine, item, instants) if each.needs_a_run]
    done, reached, refused, now = 0, 0, [], engine.now()
    for each in bulk.in_time(engine, wanted):
        reached += 1
        try:
            if not forgotten and (doubt := each.doubt(item, catalog.kept_from(whole, now), now)):
                raise Conflict(f"{doubt.format(format_time(each.instant))}: {_ANYWAY}")
            done += dry_run or maker.make(each)
        except Conflict as conflict:
            refused.append({"id": format_time(each.instant), "message": str(conflict)})
    if reached < len(wanted):
        following = str(wanted[reached].instant)
    return Outcome(done + len(refused), 0 if dry_run else done, following, refused)


def _instants(
    trigger: TriggerDefinition, span: tuple[int, int], until: int, cursor: str | None
) -> tuple[list[int], str | None]:
    """A batch, and the position after it."""
    if span[0] > span[1]:
        raise Refused("since: it is after `until`")
    if cursor is not None and not cursor.isdecimal():
        raise Refused("cursor: this is not the `next` of an earlier backfill")
    since = max(span[0], int(cursor or 0))
    every = (
        schedules.between(trigger, schedules.following(trigger, since - 1), until) if since <= until else ()
    )
    found = list(islice(every, BATCH + 1 if cursor else MOST + 1))
    if len(found) > MOST:
        raise Refused(
            f"there are more than {MOST:,} occurrences between those times: backfill a shorter span"
        )
    return found[:BATCH], str(found[BATCH]) if len(found) > BATCH else None


def _marker_key(workspace: str, trigger: str, instant: int) -> Key:
    return Key(keys.partition(workspace, "backfill", trigger), keys.floor(instant))


def _read(engine: Engine, trigger: Trigger, instants: list[int]) -> list[_Occurrence]:
    workspace, name = keys.workspace_of(trigger), trigger["sk"]
    at = {each: _marker_key(workspace, name, each) for each in instants}
    markers: dict[Key, Backfill] = engine.table.get_many(at.values())
    marked = run_items.many(engine, workspace, (each["run"] for each in markers.values()))
    own = _fired(engine, trigger, [each for each in instants if each > trigger["created_at"]])

    def occurrence(instant: int) -> _Occurrence:
        marker = markers.get(at[instant], Backfill())
        runs = filter(None, (own.get(instant), marked.get(marker.get("run", ""))))
        families = [
            Family(None, [run]) if run["status"] == "succeeded" else Family.of(engine, run) for run in runs
        ]
        return _Occurrence(instant, marker, families)

    return engine.each(occurrence, instants)


def _fired(engine: Engine, trigger: Trigger, instants: list[int]) -> dict[int, Run]:
    """The runs that the schedule itself made. They lie in order, and none was made before its time.

    Thousands of others may lie between two, such as an earlier backfill's, so it leaps to each next time.
    """
    found: dict[int, Run] = {}
    partition = run_items.runs_partition(keys.workspace_of(trigger), trigger["sk"])
    low, size = "", len(instants) + 10
    while instants:
        page = engine.table.query(partition, low=max(low, keys.floor(instants[0])), page=size)
        runs: list[Run] = list(islice(page, size))
        own = {run["scheduled_for"]: run for run in runs if run_items.is_occurrence(run)}
        found |= own
        if len(runs) < size:
            break
        instants = instants[bisect_right(instants, max(own, default=0)) :]
        low, size = f"{runs[-1]['sk']} ", size if own else min(size * 10, _LARGEST_PAGE)
    return found


@dataclass(frozen=True)
class _Maker:
    engine: Engine
    workspace: str
    trigger: TriggerDefinition
    retention: int
    by: str

    def make(self, occurrence: _Occurrence) -> bool:
        """False if someone else has just given it a run."""
        fields = backfills.taking_turns(self.trigger["name"]) | {"backfill": True, "by": self.by}
        if not (occurrence.families and (family := occurrence.families[-1]).event):
            return self._first_run(occurrence, fields)
        try:
            replaying.replay(self.engine, family.runs[-1], by=self.by, backfill=fields)
        except Conflict:
            if Family.of(self.engine, family.runs[-1]).runs == family.runs:
                raise
            return False
        return True

    def _first_run(self, occurrence: _Occurrence, fields: Run) -> bool:
        engine, workspace, trigger = self.engine, self.workspace, self.trigger
        job = engine.cached(
            ("backfilled job", workspace, trigger["job"]),
            sources.MAX_AGE,
            lambda: catalog.job(engine, workspace, trigger["job"]),
        )
        fields |= {"scheduled_for": occurrence.instant, "pool": job["runner"] or ABSENT}
        event = schedules.event_of(engine, workspace, trigger, occurrence.instant, self.retention)
        writes, [run] = events.with_runs(engine, event, [(trigger, fields)])
        at = _marker_key(workspace, trigger["name"], occurrence.instant)
        marking = Put(at, {"run": run["sk"]}, expect={"run": occurrence.marker.get("run")})
        if made := engine.table.attempt(marking, *writes):
            run_items.send_hints(engine, [key_of(run)])
        return made
