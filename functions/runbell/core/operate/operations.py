"""What an operator does to runs: replay, cancel, dismiss, run now and dry run. Each records who did it."""

from collections.abc import Callable
from typing import Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, EXISTS, Put, Update, key_of
from runbell.config.compiled import Route, TriggerDefinition
from runbell.core.alerting import alerts
from runbell.core.delivery import paused
from runbell.core.intake import events
from runbell.core.runs import admission, gates, moves, unresolved
from runbell.core.store import blobs, catalog, keys, run_items, sources, states
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict
from runbell.core.store.keys import GateId
from runbell.core.store.records import Event, Run, Trigger
from runbell.core.store.telemetry import log
from runbell.parsing.draft import Draft


def _persist(run: Run, change: Callable[[Run], Run]) -> Run:
    """`change` decides afresh each time that the run turns out to have moved."""
    while True:
        try:
            return change(run)
        except ConditionFailed as failure:
            if not failure.failed.get(key_of(run)):
                raise Conflict(f"run {run['sk']} or its event has expired") from None
            run = failure.failed[key_of(run)]


def active_trigger(engine: Engine, workspace: str, name: str) -> TriggerDefinition:
    item: Trigger = catalog.get(engine, workspace, "trigger", name)
    if item["status"] == "archived":
        raise Conflict(f"the trigger {name!r} is archived")
    return catalog.definition(item)


def replay(engine: Engine, run: Run, *, by: str, again: bool = True, request: str | None = None) -> Run:
    """Returns the new run. Without `again`, one that has been replayed already is a conflict.

    A `request` that is sent again gets the run that it made the first time.
    """
    workspace = keys.workspace_of(run)
    trigger = active_trigger(engine, workspace, keys.name_of(run))
    event = events.get(engine, workspace, run["event"])
    if event is None:
        raise Conflict(f"the event of run {run['sk']} has expired")
    fields = events.match(sources.route_of(trigger), events.document(engine, event)) if "fault" in run else {}
    if fields is None:
        raise Conflict(f"the trigger no longer matches the event of run {run['sk']}: dismiss it instead")
    fields |= {"replay_of": run["sk"], "by": by, "retention": run["retention"]}
    fields |= {"scheduled_for": run.get("scheduled_for", ABSENT), "absorbed": run.get("absorbed", ABSENT)}
    new, writes = _later_run(engine, event, trigger, fields)
    mark = keys.digest(request) if request else ABSENT

    def change(current: Run) -> Run:
        if mark and current.get("replay_request") == mark:
            return run_items.get(engine, workspace, current["replayed_by"])
        if current["status"] not in states.ENDED or "holds" in current:
            raise Conflict(f"run {run['sk']} has not ended: wait for it, or cancel it")
        if not again and run_items.is_replayed(engine, current):
            raise Conflict(f"run {run['sk']} has been replayed already")
        moves.amend(engine, current, {"replayed_by": new["sk"], "replay_request": mark}, writes)
        run_items.send_hints(engine, [key_of(new)])
        return new

    return _persist(run, change)


def _later_run(engine: Engine, event: Event, route: Route, fields: Run) -> tuple[Run, tuple[Put, Update]]:
    """Another run of a stored event, which it pins until it ends: the event may be about to expire."""
    run = run_items.new(engine, event, route, engine.stamp(), fields | {"pinned": True})
    listing = events.pinning(keys.workspace_of(event), event["sk"], run["sk"])
    listing.add = {**listing.add, "later": {run["sk"]}}
    return run, (Put(key_of(run), run), listing)


def replay_event(
    engine: Engine, event: Event, trigger: TriggerDefinition, *, by: str, dry_run: bool = False
) -> bool:
    """Make a run of a stored event on a trigger that matches it and has none. Returns whether it did."""
    name = trigger["name"]
    if any(keys.trigger_of(each) == name for each in events.run_ids(event)):
        return False
    fields = events.match(sources.route_of(trigger), events.document(engine, event))
    if fields is None or dry_run:
        return fields is not None
    new, (put, listing) = _later_run(engine, event, trigger, fields | {"by": by})
    listing.add = {**listing.add, "rematched": {name}}
    listing.when, listing.values = f"{EXISTS} AND NOT contains(#rematched, :name)", {"name": name}
    if made := engine.table.attempt(put, listing):
        run_items.send_hints(engine, [key_of(new)])
    return made


def cancel(engine: Engine, run: Run, *, by: str) -> Run:
    """Code that is running is not interrupted, but from now on it can decide nothing."""

    def change(current: Run) -> Run:
        if current["status"] in states.ENDED:
            raise Conflict(f"run {run['sk']} has ended already: it is {current['status']}")
        holds = gates.held_by(current) if current["status"] == "running" else ()
        return moves.move(
            engine, current, moves.Move("cancelled", None, {"cancelled_by": by, "note": ABSENT}, holds)
        )

    return _persist(run, change)


def dismiss(engine: Engine, run: Run, *, by: str) -> Run:
    if run["status"] not in states.BAD:
        raise Conflict(f"run {run['sk']} is {run['status']}: only a dead or escalated run can be dismissed")
    return unresolved.resolve(engine, run, {"dismissed_by": by})


def run_now(
    engine: Engine, workspace: str, name: str, draft: Draft, *, by: str, dry_run: bool = False
) -> Run:
    """A run outside the trigger's source or schedule. A dry run's result says what would happen."""
    trigger = active_trigger(engine, workspace, name)
    retention = catalog.workspace(engine, workspace)["retention"]
    event = events.build(engine, workspace, keys.stream(name, direct=True), draft, retention)
    writes, [run] = events.with_runs(engine, event, [(trigger, {"by": by})])
    if dry_run:
        said = _what_would_happen(engine, trigger, run, event, draft)
        fields: Run = {"by": by, "reason": "dry_run", "note": said["why"]}
        fields["result"] = blobs.pack_json(engine, key_of(run), said)
        writes, [run] = events.with_runs(engine, event, [(trigger, fields)])
    engine.table.write(*writes)
    run_items.send_hints(engine, [] if dry_run else [key_of(run)])
    return run


def _what_would_happen(
    engine: Engine, trigger: TriggerDefinition, run: Run, event: Event, draft: Draft
) -> dict[str, Any]:
    seen = events.envelope(event) | {"data": draft.data, "source": trigger["source"] or trigger["name"]}
    fields = events.match(sources.route_of(trigger), seen)
    if fields is None:
        why = "types or when do not match this event"
        return {"matches": False, "would": None, "reason": None, "why": why}
    timed: Run = {} if trigger["source"] else {"scheduled_for": engine.now()}
    move = admission.preview(engine, run | fields | timed, event)
    would = {"running": "run", "waiting": "wait", "skipped": "skip", "dead": "die"}[move.status]
    why = move.changes.get("note") or move.changes.get("error") or f"job {trigger['job']} would {would}"
    return {"matches": True, "would": would, "reason": move.reason, "why": why}


def resume(engine: Engine, workspace: str, kind: keys.Definition, name: str, *, by: str) -> Any:
    catalog.get(engine, workspace, kind, name)
    changes = {"pause": None, "strikes": None, "resumed": {"by": by, "at": engine.now()}}
    item = engine.table.write(Update(catalog.key(workspace, kind, name), changes))
    log("resumed", workspace=workspace, what=kind, name=name, by=by)
    if kind == "trigger":
        alerts.clear(engine, workspace, "auto_paused", name)
        gates.reopen(engine, gates.key(workspace, GateId("trigger", name)))
    else:
        gates.reopen_all(engine, workspace)
        paused.wake(engine, workspace)
    return item
