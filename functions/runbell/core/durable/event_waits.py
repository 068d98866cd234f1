"""`run.wait`. A step registers a waiter and then reads pointers, and a pointer's handler reads waiters.

Both reads are consistent, so one sees the other. The event is copied into the step, to last as the run does.
"""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from runbell.aws.writes import EXISTS, Delete, Key, Put, Update, key_of
from runbell.core.durable import waking
from runbell.core.intake import events, pointers
from runbell.core.store import blobs, due, keys, names
from runbell.core.store.durable_records import Pointer, Step, Waiter
from runbell.core.store.engine import Engine
from runbell.core.store.records import Run
from runbell.core.store.sources import Source
from runbell.parsing.times import MINUTE

_IN_FLIGHT = 2 * MINUTE
"""An event is stored within so long of its stamp."""


def criteria(
    run: Run, source: Source, entity: str, type: str | None, earlier: Iterable[Step]
) -> tuple[Step, set[str]]:
    """What a new wait looks for, and the events that it must pass over."""
    step: Step = {"source": source.name, "entity": keys.digest(entity), "type": type or "*"}
    given = [each for each in earlier if "event" in each and each.get("entity") == step["entity"]]
    # All that an earlier wait of the same kind passed over can be left unread.
    alike = (each["event"] for each in given if (each["source"], each["type"]) == (source.name, step["type"]))
    step["after"] = max(
        run["event"][: keys.STAMP] + "~", keys.floor(keys.time_of(max(alike, default="0")) - _IN_FLIGHT)
    )
    if source.awaited_since and source.awaited_since >= keys.time_of(step["after"]):
        step["unpointed"] = source.awaited_since
    return step, {each["event"] for each in given if each["event"] > step["after"]}


def _fitting(engine: Engine, step: Step) -> Iterator[str]:
    workspace, low, high = keys.workspace_of(step), step["after"], keys.floor(step["until"] + 1)
    if "unpointed" in step:  # A deploy added `waits_on` after the run's own event had come.
        before = min(high, keys.floor(step["unpointed"]))
        for event in engine.table.query(events.stream(workspace, step["source"]), low=low, high=before):
            is_about = keys.digest(event.get("entity")) == step["entity"]
            if is_about and fnmatchcase(event["type"], step["type"]):
                yield event["sk"]
        low = max(low, before)
    partition = pointers.partition(workspace, step["source"], step["entity"])
    for pointer in engine.table.query(partition, low=low, high=high, page=100):
        if fnmatchcase(pointer["type"], step["type"]):
            yield pointer["sk"]


def find(engine: Engine, step: Step) -> Step | None:
    """The changes that give the step its event, if that has come. One that has expired gives no result."""
    given = set(blobs.unpack_json(engine, step.get("given")) or ())
    if (ref := next((each for each in _fitting(engine, step) if each not in given), None)) is None:
        return None
    if (event := events.get(engine, keys.workspace_of(step), ref)) is None:
        return {"event": ref}
    called = names.of(engine, keys.workspace_of(step))
    shown = events.for_job(event, blobs.unpack(engine, event["body"]), called)
    return waking.result(engine, key_of(step), shown) | {"event": event["sk"]}


def _waiter_key(step: Step) -> Key:
    waiters = keys.partition(keys.workspace_of(step), "waiter", step["source"], step["entity"])
    return Key(waiters, f"{keys.name_of(step)}#{step['sk']}")


def registering(engine: Engine, step: Step) -> Put:
    """It also has the step looked at again if an event may yet come with no pointer."""
    if step.get("unpointed", 0) > engine.now():
        step |= due.at(due.WORK, key_of(step), step["unpointed"])
    return Put(_waiter_key(step), {"type": step["type"]})


def look(engine: Engine, step: Step) -> Step:
    """End the wait if its event has come or its time is up. Once its run is woken, `forget` it."""
    is_late = engine.now() >= step["until"]  # Before the read, or an event could come between the two.
    if found := find(engine, step):
        return waking.end(engine, step, "done", found)
    return waking.end(engine, step, "expired") if is_late else step


def forget(engine: Engine, step: Step) -> None:
    engine.table.write(Delete(_waiter_key(step)))


def _offer(engine: Engine, step: Step) -> None:
    step = look(engine, step) if step["status"] == "waiting" else step
    if step["status"] != "waiting":
        waking.wake(engine, step)
        forget(engine, step)


def on_step_due(engine: Engine, step: Step) -> None:
    # The run's own timer is what makes good a crash between these two.
    _offer(engine, step)
    engine.table.attempt(Update(key_of(step), due.CLEAR, when=EXISTS))


def on_due(engine: Engine, pointer: Pointer) -> None:
    workspace = keys.workspace_of(pointer)

    def offer(waiter: Waiter) -> None:
        journal, position = waiter["sk"].split("#")
        if step := engine.table.get(Key(keys.partition(workspace, "step", journal), position)):
            _offer(engine, step)
        else:
            engine.table.write(Delete(key_of(waiter)))

    waiters = engine.table.query(keys.partition(workspace, "waiter", keys.name_of(pointer)))
    engine.each(offer, (each for each in waiters if fnmatchcase(pointer["type"], each["type"])))
    engine.table.attempt(Update(key_of(pointer), due.CLEAR, when=EXISTS))
