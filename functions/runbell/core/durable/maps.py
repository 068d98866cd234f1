"""`run.map`: hands its items out as cases, a batch for each hint, and cancels them if it is cut short.

A replay of its run begins a new round, which takes over the outcomes that succeeded and replays the rest.
"""

from contextlib import suppress
from itertools import chain
from typing import Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, EXISTS, Key, Put, Update, creating, key_of
from runbell.core.durable import joins
from runbell.core.intake import emits, events
from runbell.core.operate import operations, replaying
from runbell.core.runs import cases, journal, slots
from runbell.core.runs.cases import CaseId
from runbell.core.runs.replays import Family
from runbell.core.store import blobs, due, keys, run_items, sources, states
from runbell.core.store.durable_records import Case, Map, Step, StepStatus
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict
from runbell.core.store.records import Event, Run
from runbell.core.store.telemetry import recoverable
from runbell.parsing import bodies
from runbell.parsing.draft import Draft
from runbell.parsing.times import DAY

_CLAIMED = 367 * DAY
"""A case is found by its id for as long as a map can wait."""
_NO_RUN: Case = {"status": "skipped", "reason": "no_run", "error": "no trigger on the queue took this case"}


class _NotYet(Exception):
    """A case of the round before cannot be replayed until its code has stopped."""


def key(step: Step) -> Key:
    return journal.beside(step, "map", step["map"])


def of(engine: Engine, step: Step) -> Map:
    return engine.table.get(key(step)) or Map()


def store_items(engine: Engine, step: Step, items: list[Any]) -> None:
    def store(batch: int) -> None:
        at, own = joins.part_key(step, "batch", step["map"], batch), joins.numbers(len(items), batch)
        engine.table.write(Put(at, {"items": blobs.pack_json(engine, at, items[own.start : own.stop])}))

    engine.each(store, joins.batches(len(items)))


def items_of(engine: Engine, item: Map, batch: int) -> dict[int, Any]:
    stored = engine.table.get(joins.part_key(item, "batch", item["first"], batch))
    assert stored is not None, "a map's items are stored before it is"
    return dict(enumerate(blobs.unpack_json(engine, stored["items"]), batch * joins.BATCH))


def outcomes(engine: Engine, step: Step, batch: int) -> list[dict[str, Any]]:
    """As a job is given them, once the map has ended."""
    items, ended = items_of(engine, of(engine, step), batch), joins.outcomes(engine, step, step["map"], batch)

    def shown(number: int) -> dict[str, Any]:
        fields = {name: ended[number].get(name) for name in ("status", "reason", "error", "run")}
        return fields | {
            "item": items[number],
            "result": blobs.unpack_json(engine, ended[number].get("result")),
        }

    return engine.each(shown, items)


def beginning(engine: Engine, run: Run, event: Event, step: Step, fields: Map) -> Put:
    """For the step's transaction. Then `call` for a worker."""
    at, above = key(step), cases.map_of(engine, run) or Map()
    item: Map = fields | {
        "pk": at.pk,
        "sk": at.sk,
        "step": step["sk"],
        "run": run["sk"],
        "total": step["total"],
    }
    item |= {"lineage": emits.lineage(run, event), "ancestors": emits.line_of(run, event), "handed": 0}
    item["held"] = [*above.get("held", ()), *map(str, slots.keys_held(run))] or ABSENT
    return creating(item | due.at(due.WORK, at, engine.now() + due.RECHECK))


def call(engine: Engine, at: Key) -> None:
    with recoverable("sending a map's hint"):
        run_items.post(engine, [run_items.due_hint(at)])


def cut_short(engine: Engine, step: Step, status: StepStatus) -> None:
    """The step ends, with this status, once its cases have been cancelled."""
    at = key(step)
    changes = {"closing": status, "closed": 0, **due.at(due.WORK, at, engine.now() + due.RECHECK)}
    if engine.table.attempt(Update(at, changes, expect={"closing": ABSENT, "ended": ABSENT}, when=EXISTS)):
        call(engine, at)


def on_due(engine: Engine, item: Map) -> None:
    at, is_closing = key_of(item), "closing" in item
    cursor, batch = ("closed", item["closed"]) if is_closing else ("handed", item["handed"])
    unchanged = {cursor: batch, "closing": item.get("closing")}  # Another may have seen to the last batch.
    try:
        if "ended" not in item:
            (_close if is_closing else _hand_out)(engine, item, batch)
    except _NotYet:
        engine.table.attempt(Update(at, due.at(due.WORK, at, engine.now() + due.RECHECK), expect=unchanged))
        return
    is_last = "ended" in item or batch == joins.batches(item["total"])[-1]
    again = due.CLEAR if is_last else due.at(due.WORK, at, engine.now() + due.RECHECK)
    try:
        engine.table.write(Update(at, {cursor: batch + 1, **again}, expect=unchanged))
    except ConditionFailed as failure:
        if not is_closing and "closing" in failure.old:  # It may have been closed before these were made.
            _close(engine, failure.old, batch)
        return
    if not is_last:
        call(engine, at)


def _case(item: Map, number: int) -> str:
    return str(CaseId(keys.name_of(item), item["sk"], number))


def _earlier(engine: Engine, item: Map, batch: int) -> dict[int, Case]:
    return joins.outcomes(engine, item, item["previous"], batch) if "previous" in item else {}


def _hand_out(engine: Engine, item: Map, batch: int) -> None:
    earlier, items = _earlier(engine, item, batch), items_of(engine, item, batch)
    queue = sources.get(engine, keys.workspace_of(item), item["queue"], age=0, archived=True)
    consumers = {route["name"] for route in queue.routes}
    seen_to = engine.each(lambda n: n if _go_on(engine, item, n, earlier[n], consumers) else None, earlier)
    new = sorted(items.keys() - {*seen_to})
    drafts = [
        Draft(item["type"], bodies.encode(items[n]), items[n], id=cases.event_id(item, n), **item["lineage"])
        for n in new
    ]
    for number, draft in zip(new, drafts, strict=True):
        draft.case, draft.ancestors = _case(item, number), item["ancestors"]
    accepted = emits.accept(engine, queue, drafts, _CLAIMED)

    def see_to(number: int) -> None:
        if (event := cases.event(engine, item, number)) and not events.run_ids(engine, event):
            joins.record(engine, item, number, _NO_RUN)

    engine.each(see_to, (number for number, each in zip(new, accepted, strict=True) if not each.runs))


def _latest(engine: Engine, item: Map, outcome: Case) -> Run | None:
    """Of the runs of an earlier round's case, which a person may have replayed since."""
    run = run_items.find(engine, keys.workspace_of(item), outcome["run"]) if "run" in outcome else None
    if run is None:
        return None
    runs = Family.of(engine, run).runs  # A settlement can resume one that is not the last.
    going = (each for each in runs if each["status"] not in states.ENDED)
    done = (each for each in reversed(runs) if each["status"] == "succeeded")
    return next(chain(going, done), runs[-1])


def _go_on(engine: Engine, item: Map, number: int, earlier: Case, consumers: set[str]) -> bool:
    """False if nothing is left of the earlier round's case to go on from."""
    own = _case(item, number)
    while earlier["status"] != "succeeded":
        if (run := _latest(engine, item, earlier)) is None:
            return False
        if run["status"] not in states.ENDED:
            if engine.table.attempt(
                Update(key_of(run), run_items.durable(run) | {"case": own}, expect={"rev": run["rev"]})
            ):
                return True
        elif run["status"] == "succeeded" or run.get("case") == own:
            earlier = joins.outcome_of(run)
            break
        elif consumers and keys.name_of(run) not in consumers:  # A deploy has replaced its trigger.
            return False
        else:
            try:
                replaying.replay(engine, run, by=f"run {item['run']}", case=own)
                return True
            except Conflict:
                if "holds" in run:  # It was cancelled as it ran, and its code has yet to stop.
                    raise _NotYet from None
                if (_latest(engine, item, earlier) or run)["sk"] == run["sk"]:
                    return False
    joins.record(engine, item, number, earlier)
    return True


def _close(engine: Engine, item: Map, batch: int) -> None:
    workspace, earlier = keys.workspace_of(item), _earlier(engine, item, batch)
    ended = joins.outcomes(engine, item, item["sk"], batch)
    queue = sources.get(engine, workspace, item["queue"], archived=True)

    def close(number: int) -> None:
        before = earlier.get(number, Case())
        if batch == item["handed"]:  # A worker may be making this case now, and must find it a duplicate.
            claim = {"until": engine.now() + DAY, "ttl": keys.ttl(engine.now() + DAY)}
            engine.table.write(
                Update(events.seen_key(queue, cases.event_id(item, number), None), default=claim)
            )
        run = _own_run(engine, item, number, before) if batch <= item["handed"] else None
        if run and run["status"] not in states.ENDED:
            with suppress(Conflict):
                operations.cancel(engine, run, by=f"run {item['run']}")
        elif run:
            joins.record(engine, item, number, joins.outcome_of(run))
        elif before.get("status") == "succeeded":
            joins.record(engine, item, number, before)
        else:
            joins.record(engine, item, number, {"status": "cancelled", "run": before.get("run", ABSENT)})

    tally = engine.table.get(joins.part_key(item, "tally", item["sk"], batch)) or {}
    # One whose outcome the closing itself gave may have got a run since.
    counted = {
        n
        for n, each in ended.items()
        if str(n % joins.BATCH) in tally.get("ended", ()) and each["status"] != "cancelled"
    }
    if left := [number for number in joins.numbers(item["total"], batch) if number not in counted]:
        engine.each(close, left)
    else:  # The worker that counted the last may have died, and a closing map is not handed out again.
        joins.complete(engine, item, batch)


def _own_run(engine: Engine, item: Map, number: int, earlier: Case) -> Run | None:
    if (run := _latest(engine, item, earlier)) and run.get("case") == _case(item, number):
        return run
    event = cases.event(engine, item, number)
    ids = events.run_ids(engine, event) if event else []
    return run_items.find(engine, keys.workspace_of(item), ids[0]) if ids else None
