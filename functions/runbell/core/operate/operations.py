"""What an operator does to runs: replay, cancel, dismiss, run now and dry run. Each records who did it."""

from collections.abc import Callable

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import EXISTS, Item, Put, Update, key_of
from runbell.core.alerting import alerts
from runbell.core.delivery import paused
from runbell.core.intake import events
from runbell.core.runs import admission, gates, moves, unresolved
from runbell.core.store import blobs, catalog, keys, run_items, sources, states
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict
from runbell.core.store.telemetry import log
from runbell.parsing.draft import Draft


def _persist(run: Item, change: Callable[[Item], Item]) -> Item:
    """`change` decides afresh each time that the run turns out to have moved."""
    while True:
        try:
            return change(run)
        except ConditionFailed as failure:
            if not failure.failed.get(key_of(run)):
                raise Conflict(f"run {run['sk']} or its event has expired") from None
            run = failure.failed[key_of(run)]


def active_trigger(engine: Engine, workspace: str, name: str) -> Item:
    item = catalog.get(engine, workspace, "trigger", name)
    if item["status"] == "archived":
        raise Conflict(f"the trigger {name!r} is archived")
    return catalog.definition(item)


def replay(engine: Engine, run: Item, *, by: str, again: bool = True, request: str | None = None) -> Item:
    """Answers the new run. Without `again`, one that has been replayed already is a conflict.

    A `request` that is sent again gets the run that it made the first time.
    """
    workspace = keys.workspace_of(run)
    trigger = active_trigger(engine, workspace, keys.name_of(run))
    event = engine.table.get(events.key(workspace, run["event"]))
    if event is None:
        raise Conflict(f"the event of run {run['sk']} has expired")
    fields = events.match(sources.route_of(trigger), events.document(engine, event)) if "fault" in run else {}
    if fields is None:
        raise Conflict(f"the trigger no longer matches the event of run {run['sk']}: dismiss it instead")
    carried = {name: run.get(name) for name in ("scheduled_for", "absorbed", "retention")}
    new = run_items.new(
        engine, event, trigger, engine.stamp(), replay_of=run["sk"], by=by, **carried, **fields
    )
    listing = _listing(engine, event, new)

    mark = request and keys.digest(request)

    def change(current: Item) -> Item:
        if mark and current.get("replay_request") == mark:
            return run_items.get(engine, workspace, current["replayed_by"])
        if current["status"] not in states.ENDED or "holds" in current:
            raise Conflict(f"run {run['sk']} has not ended: wait for it, or cancel it")
        if not again and run_items.is_replayed(engine, current):
            raise Conflict(f"run {run['sk']} has been replayed already")
        moves.amend(engine, current, {"replayed_by": new.key.sk, "replay_request": mark}, [new, listing])
        run_items.send_hints(engine, [new.key])
        return run_items.stored(new)

    return _persist(run, change)


def _listing(engine: Engine, event: Item, run: Put) -> Update:
    """Add a later run to its event, which it pins until it ends: the event may be about to expire."""
    run.item = {**run.item, "pinned": True}
    update = events.pinning(keys.workspace_of(event), event["sk"], run.key.sk)
    update.add = {**update.add, "later": {run.key.sk}}
    return update


def replay_event(engine: Engine, event: Item, trigger: Item, *, by: str, dry_run: bool = False) -> bool:
    """Make a run of a stored event on a trigger that matches it and has none. Answers whether it did."""
    name = trigger["name"]
    if any(each[keys.STAMP + 1 :] == name for each in events.run_ids(event)):
        return False
    fields = events.match(sources.route_of(trigger), events.document(engine, event))
    if fields is None or dry_run:
        return fields is not None
    new = run_items.new(engine, event, trigger, engine.stamp(), by=by, **fields)
    listing = _listing(engine, event, new)
    listing.add = {**listing.add, "rematched": {name}}
    listing.when, listing.values = f"{EXISTS} AND NOT contains(#rematched, :name)", {"name": name}
    if made := engine.table.attempt(new, listing):
        run_items.send_hints(engine, [new.key])
    return made


def cancel(engine: Engine, run: Item, *, by: str) -> Item:
    """Code that is running is not interrupted, but from now on it can decide nothing."""

    def change(current: Item) -> Item:
        if current["status"] in states.ENDED:
            raise Conflict(f"run {run['sk']} has ended already: it is {current['status']}")
        holds = current["holds"] if current["status"] == "running" else ()
        return moves.move(
            engine, current, moves.Move("cancelled", None, {"cancelled_by": by, "note": None}, holds)
        )

    return _persist(run, change)


def dismiss(engine: Engine, run: Item, *, by: str) -> Item:
    if run["status"] not in states.BAD:
        raise Conflict(f"run {run['sk']} is {run['status']}: only a dead or escalated run can be dismissed")
    return unresolved.resolve(engine, run, {"dismissed_by": by})


def run_now(
    engine: Engine, workspace: str, name: str, draft: Draft, *, by: str, dry_run: bool = False
) -> Item:
    """A run outside the trigger's source or schedule. A dry run's result says what would happen."""
    trigger = active_trigger(engine, workspace, name)
    retention = catalog.definition(catalog.get(engine, workspace, "workspace", workspace))["retention"]
    event: Item = events.build(engine, workspace, f".{name}", draft, retention) | {"triggers": [name]}
    run = run_items.new(engine, event, trigger, event["sk"], by=by)
    if dry_run:
        said = _what_would_happen(engine, trigger, run_items.stored(run), event, draft)
        fields = {"by": by, "note": said["why"], "result": blobs.pack_json(engine, run.key, said)}
        run = run_items.new(engine, event, trigger, event["sk"], "dry_run", **fields)
    engine.table.write(Put(key_of(event), event, expect={"pk": None}), run)
    run_items.send_hints(engine, [] if dry_run else [run.key])
    return run_items.stored(run)


def _what_would_happen(engine: Engine, trigger: Item, run: Item, event: Item, draft: Draft) -> Item:
    seen = events.envelope(event) | {"data": draft.data, "source": trigger["source"] or trigger["name"]}
    fields = events.match(sources.route_of(trigger), seen)
    if fields is None:
        return {
            "matches": False,
            "would": None,
            "reason": None,
            "why": "types or when do not match this event",
        }
    timed = {} if trigger["source"] else {"scheduled_for": engine.now()}
    move = admission.preview(engine, run | fields | timed, event)
    would = {"running": "run", "waiting": "wait", "skipped": "skip", "dead": "die"}[move.status]
    why = move.changes.get("note") or move.changes.get("error") or f"job {trigger['job']} would {would}"
    return {"matches": True, "would": would, "reason": move.reason, "why": why}


def resume(engine: Engine, workspace: str, word: str, name: str, *, by: str) -> Item:
    catalog.get(engine, workspace, word, name)
    changes = {"pause": None, "strikes": None, "resumed": {"by": by, "at": engine.now()}}
    item = engine.table.write(Update(catalog.key(workspace, word, name), changes))
    log("resumed", workspace=workspace, what=word, name=name, by=by)
    if word == "trigger":
        alerts.clear(engine, workspace, "auto_paused", name)
        gates.reopen(engine, gates.key(workspace, gates.slots("trigger", name)))
    else:
        gates.reopen_all(engine, workspace)
        paused.wake(engine, workspace)
    return item
