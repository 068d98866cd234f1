"""Replay: a new run of a stored event, which goes on from what earlier runs of it kept."""

from functools import partial

from runbell.aws.table import ConditionFailed, pause
from runbell.aws.writes import ABSENT, EXISTS, Key, Update, key_of, present
from runbell.config.compiled import Matching, Route, TriggerDefinition
from runbell.core.delivery import proposals
from runbell.core.intake import events
from runbell.core.operate import marks
from runbell.core.runs import journal, moves, replays
from runbell.core.runs.replays import Family
from runbell.core.store import catalog, keys, names, run_items, sources, states
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict
from runbell.core.store.records import Event, Job, Run
from runbell.core.store.telemetry import recoverable
from runbell.parsing.times import SECOND


def replay(
    engine: Engine,
    run: Run,
    *,
    by: str,
    fresh: bool = False,
    request: str | None = None,
    in_bulk: bool = False,
    case: str | None = None,
    backfill: Run | None = None,
    seen: str | None = None,
) -> Run:
    """Returns the new run. A `request` that is sent again gets the run that it made the first time.

    `backfill` has the fields that one gives its runs.
    """
    mark = keys.digest(request) if request else ABSENT
    for tries in range(10):
        family = Family.of(engine, run)
        run, *later = family.since(run)
        if mark and (made := _made_by(mark, run, later)):
            return made
        if backfill and later:
            raise Conflict(f"run {run['sk']} has been replayed meanwhile")
        marks.check(run, seen)
        event = _check(family, run, fresh=fresh, in_bulk=in_bulk)
        fields: Run = {"by": by, "request": mark, "fresh": fresh or run["status"] == "succeeded" or ABSENT}
        fields |= {"case": case} if case else backfill or {}
        try:
            return _make(engine, family, run, event, fields)
        except ConditionFailed:
            pause(tries)
    raise Conflict(f"run {run['sk']} has expired, or keeps changing: look at it again")


def obstacle(engine: Engine, family: Family | None, run: Run, *, fresh: bool = False) -> str | None:
    """Why a replay would be refused now. With no `family`, only the run's trigger and job are asked."""
    try:
        if family:
            _check(family, run, fresh=fresh, in_bulk=False)
        _trigger(engine, run)
    except Conflict as conflict:
        return str(conflict)
    return None


def keeps_order(engine: Engine, run: Run) -> bool:
    """Whether its replay would take a place at a concurrency key."""
    try:
        return bool(_trigger(engine, run)[1]["ordering"])
    except Conflict:
        return False


def _make(engine: Engine, family: Family, run: Run, event: Event, fields: Run) -> Run:
    """Raises `ConditionFailed` if the family has changed since it was read."""
    trigger, route = _trigger(engine, run)
    if "fault" in run:
        if (matched := events.match(sources.route_of(trigger), events.document(engine, event))) is None:
            raise Conflict(f"the trigger no longer matches the event of run {run['sk']}: dismiss it instead")
        fields |= matched
    placed = events.placed(route, events.document(engine, event) if route["ordering"] else {})
    fields = placed | fields if "backfill" in fields else fields | placed  # Its turn comes before any key.
    fields |= {"replay_of": run["sk"], "retention": run["retention"], "earlier_jobs": _jobs(family) or ABSENT}
    fields |= {"scheduled_for": run.get("scheduled_for", ABSENT), "absorbed": run.get("absorbed", ABSENT)}
    new, listing = _later_run(engine, event, trigger, fields)
    if "fresh" not in new:
        withdrawn = partial(proposals.withdrawn, engine, keys.workspace_of(run))
        new |= present(replays.going_on(engine, key_of(new), family.round(run), withdrawn))
        # A debounce's leader may be in the round, and its steps were for another event.
        if taken := journal.inherited(each for each in family.round(run) if each["event"] == run["event"]):
            new |= run_items.durable(new) | {"journal": taken}
    *others, on_event = family.unchanged(run)
    listing.expect = on_event.expect  # A transaction may name the event only once.
    writes = [*events.storing(new), listing, *others, *family.joining(new["sk"])]
    writes += [journal.keeping(engine, new)] if "journal" in new else []
    moves.amend(engine, run, {"replayed_by": new["sk"], "replay_request": ABSENT}, writes)
    with recoverable("pinning a burst"):
        moves.pin_burst(engine, new)
    run_items.send_hints(engine, [key_of(new)])
    return new


def _made_by(mark: str, run: Run, later: list[Run]) -> Run | None:
    latest = run.get("replayed_by") if run.get("replay_request") == mark else None
    own = (each for each in later if each.get("replay_of") == run["sk"])
    return next((each for each in own if each.get("request") == mark or each["sk"] == latest), None)


def _check(family: Family, run: Run, *, fresh: bool, in_bulk: bool) -> Event:
    if family.event is None:
        raise Conflict(f"the event of run {run['sk']} has expired")
    if going := family.unended():
        raise Conflict(f"run {going['sk']} of this event has not ended: wait for it, or cancel it")
    if in_bulk and (family.has_replaced(run) or (run["status"] in states.BAD and "unresolved" not in run)):
        raise Conflict(f"run {run['sk']} has been replayed or dismissed meanwhile")
    succeeded = [each["sk"] for each in family.since(run)[1:] if each["status"] == "succeeded"]
    done = run.get("resolved_by") or max(succeeded, default=None)
    if done and not fresh and run["status"] != "succeeded":
        fix = "to start over, say `fresh` (`--fresh` on the command line)"
        raise Conflict(f"run {done} has succeeded in place of run {run['sk']}: {fix}")
    return family.event


def _trigger(engine: Engine, run: Run) -> tuple[TriggerDefinition, Route]:
    """It may be archived. A replay passes cooldown and debounce, so its route has only concurrency keys."""
    workspace = keys.workspace_of(run)

    def load() -> tuple[TriggerDefinition, Route]:
        trigger = catalog.trigger(engine, workspace, keys.name_of(run))
        stored: Job = catalog.get(engine, workspace, "job", trigger["job"])
        if "archived" in stored:
            job = names.shown(engine, workspace, "job", trigger["job"])
            raise Conflict(f"the job {job!r} is no longer in runbell.yaml: put it back, or dismiss the run")
        unscreened = trigger | {"cooldown": None, "debounce": None}
        return trigger, sources.route_of(unscreened, catalog.definition(stored))

    return engine.cached(("replayable", run["pk"]), SECOND, load)  # The runs of a batch share it.


def _jobs(family: Family) -> set[str]:
    runs = [*family.runs, *(family.leader.runs if family.leader else ())]
    began = {run["job"] for run in runs if "started_at" in run}
    return began.union(*(run.get("earlier_jobs", ()) for run in runs))


def _later_run(engine: Engine, event: Event, route: Matching, fields: Run) -> tuple[Run, Update]:
    """Another run of a stored event, which it pins until it ends: the event may be about to expire."""
    run = run_items.new(engine, event, route, engine.stamp(), fields | {"pinned": True})
    listing = events.pinning(keys.workspace_of(event), event["sk"], run["sk"])
    listing.add = {**listing.add, "later": {run["sk"]}}
    return run, listing


def replay_event(engine: Engine, event: Event, route: Route, *, by: str, dry_run: bool) -> Key | None:
    """Make a run of a stored event on a trigger that matches it and has none. The caller sends its hint."""
    name = route["name"]
    if any(keys.trigger_of(each) == name for each in events.run_ids(engine, event)):
        return None
    if (fields := events.match(route, events.document(engine, event))) is None:
        return None
    new, listing = _later_run(engine, event, route, fields | {"by": by})
    listing.add = {**listing.add, "rematched": {name}}
    listing.when, listing.values = f"{EXISTS} AND NOT contains(#rematched, :name)", {"name": name}
    return key_of(new) if dry_run or engine.table.attempt(*events.storing(new), listing) else None
