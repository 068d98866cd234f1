"""What an operator does to runs: cancel, dismiss, resume, run now and dry run. Each records who did it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, Key, Update, claiming, key_of
from runbell.config.compiled import TriggerDefinition
from runbell.core.alerting import alerts
from runbell.core.delivery import paused
from runbell.core.intake import events
from runbell.core.operate import marks, misses
from runbell.core.runs import admission, lines, moves, replays, slots, unresolved
from runbell.core.store import blobs, catalog, keys, names, run_items, sources, states
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict
from runbell.core.store.records import Event, Run, Seen, Trigger
from runbell.core.store.telemetry import log
from runbell.parsing.draft import Draft
from runbell.parsing.times import DAY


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
        raise Conflict("this trigger is archived")
    return catalog.definition(item)


def cancel(engine: Engine, run: Run, *, by: str, seen: str | None = None) -> Run:
    """Code that is running is not interrupted, but from now on it can decide nothing."""

    def change(current: Run) -> Run:
        if current["status"] in states.ENDED:
            raise Conflict(f"run {run['sk']} has ended already: it is {current['status']}")
        marks.check(current, seen)
        holds = slots.held_by(current) if current["status"] == "running" else ()
        return moves.move(
            engine, current, moves.Move("cancelled", None, {"cancelled_by": by, "note": ABSENT}, holds)
        )

    return _persist(run, change)


def dismiss(engine: Engine, run: Run, *, by: str, seen: str | None = None) -> Run:
    """The earlier runs of its event go with it, and go first, so that a failure leaves this one listed."""
    if run["status"] not in states.BAD:
        raise Conflict(f"run {run['sk']} is {run['status']}: only a dead or escalated run can be dismissed")
    marks.check(run, seen)
    for earlier in replays.Family.of(engine, run).before(run) if "replay_of" in run else ():
        unresolved.resolve(engine, earlier, {"dismissed_by": by})
    return unresolved.resolve(engine, run, {"dismissed_by": by}, partial(marks.check, seen=seen))


def run_now(
    engine: Engine,
    workspace: str,
    name: str,
    draft: Draft,
    *,
    by: str,
    dry_run: bool = False,
    request: str | None = None,
) -> Run:
    """A run outside the trigger's source or schedule. A dry run's result says what would happen.

    A `request` that is sent again gets the run that it made the first time.
    """
    trigger = active_trigger(engine, workspace, name)
    retention = catalog.workspace(engine, workspace)["retention"]
    event = events.build(engine, workspace, keys.stream(name, direct=True), draft, retention)
    route = sources.route_of(trigger, catalog.job(engine, workspace, trigger["job"]))
    placed = events.placed(route, events.envelope(event) | {"data": draft.data})
    writes, [run] = events.with_runs(engine, event, [(trigger, placed | {"by": by})])
    if dry_run:
        said = _what_would_happen(engine, trigger, run, event, draft)
        fields: Run = {"by": by, "reason": "dry_run", "note": said["why"]}
        fields["result"] = blobs.pack_json(engine, key_of(run), said)
        writes, [run] = events.with_runs(engine, event, [(trigger, fields)])
    claims = [_request_claim(engine, event, request)] if request else []
    try:
        engine.table.write(*claims, *writes)
    except ConditionFailed as failure:
        if not (claims and (earlier := failure.failed.get(claims[0].key))):
            raise
        blobs.let_go(engine, event["body"])
        if earlier["fingerprint"] != event["fingerprint"]:
            raise Conflict("this request's key was already used with another type or data") from None
        return run_items.get(engine, workspace, keys.run_id(earlier["event"], name))
    run_items.send_hints(engine, [] if dry_run else [key_of(run)])
    return run


def _request_claim(engine: Engine, event: Event, request: str) -> Update:
    now, partition = (
        engine.now(),
        keys.partition(keys.workspace_of(event), "seen", "request", keys.digest(request)),
    )
    claim: Seen = {"event": event["sk"], "fingerprint": event["fingerprint"], "until": now + DAY}
    return claiming(Key(partition, keys.stream_of(event["sk"])), claim | {"ttl": keys.ttl(now + DAY)}, now)


def _what_would_happen(
    engine: Engine, trigger: TriggerDefinition, run: Run, event: Event, draft: Draft
) -> dict[str, Any]:
    called = names.of(engine, keys.workspace_of(run))
    seen = events.envelope(event) | {"data": draft.data}
    if miss := misses.of(sources.route_of(trigger), seen, called):
        return {"matches": False, "missed": miss.part, "would": None, "reason": None, "why": miss.why}
    fields = events.match(sources.route_of(trigger), seen) or {}
    timed: Run = {} if trigger["source"] else {"scheduled_for": engine.now()}
    move = admission.preview(engine, run | fields | timed, event)
    would = {"running": "run", "waiting": "wait", "skipped": "skip", "dead": "die"}[move.status]
    why = (
        move.changes.get("note")
        or move.changes.get("error")
        or f"job {called.shown('job', trigger['job'])} would {would}"
    )
    return {"matches": True, "would": would, "reason": move.reason, "why": why}


def resume(engine: Engine, workspace: str, kind: keys.Definition, name: str, *, by: str) -> Any:
    catalog.get(engine, workspace, kind, name)
    changes = {"pause": None, "strikes": None, "resumed": {"by": by, "at": engine.now()}}
    item = engine.table.write(Update(catalog.key(workspace, kind, name), changes))
    log("resumed", workspace=workspace, what=kind, name=name, by=by)
    if kind == "trigger":
        alerts.clear(engine, workspace, "auto_paused", name)
        lines.reopen(engine, lines.key(workspace, name))
    else:
        lines.reopen_all(engine, workspace)
        paused.wake(engine, workspace)
    return item
