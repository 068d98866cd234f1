"""The join of a `map`. Each case's outcome is written once, and then added to a set with those of its batch.

So a case costs the same in a map of any size, none can count twice, and no two share a transaction.
"""

from collections.abc import Iterator

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, EXISTS, Key, Update, creating, key_of
from runbell.core.durable import waking
from runbell.core.runs import cases, journal
from runbell.core.store import blobs, keys, run_items, states
from runbell.core.store.durable_records import Case, Map, Step, Tally
from runbell.core.store.engine import Engine
from runbell.core.store.records import Effect, Row, Run

BATCH = 100


def batches(total: int) -> range:
    return range(-(-total // BATCH))


def numbers(total: int, batch: int) -> range:
    return range(batch * BATCH, min(total, (batch + 1) * BATCH))


def part_key(near: Row, kind: keys.Kind, map_id: str, number: int) -> Key:
    return journal.beside(near, kind, f"{map_id}#{number:05}")


def outcomes(engine: Engine, near: Row, map_id: str, batch: int) -> dict[int, Case]:
    low, high = (part_key(near, "case", map_id, n) for n in (batch * BATCH, (batch + 1) * BATCH - 1))
    return {int(each["sk"][-5:]): each for each in engine.table.query(low.pk, low=low.sk, high=high.sk)}


def _tallies(engine: Engine, step: Step) -> Iterator[Tally]:
    at = journal.beside(step, "tally", step["map"])
    return engine.table.query(at.pk, low=at.sk, high=f"{at.sk}~")


def progress(engine: Engine, step: Step) -> tuple[int, int]:
    """How many of its cases have ended, and how many of those succeeded."""
    if "succeeded" in step:
        return step["total"], step["succeeded"]
    tallies = list(_tallies(engine, step))
    return sum(len(each["ended"]) for each in tallies), sum(
        len(each.get("succeeded", ())) for each in tallies
    )


def outcome_of(run: Run) -> Case:
    error = run.get("error") or run.get("note") if run["status"] in states.BAD else None
    return {
        "status": run["status"],
        "reason": run.get("reason") or ABSENT,
        "error": error or ABSENT,
        "result": run.get("result", ABSENT),
        "run": run["sk"],
    }


def count(engine: Engine, workspace: str, effect: Effect) -> None:
    """The effect of a case's end."""
    run = run_items.find(engine, workspace, effect["run"])
    if run and run["status"] in states.ENDED and (item := cases.map_of(engine, run)):
        record(engine, item, cases.CaseId.of(run).number, outcome_of(run))


def record(engine: Engine, item: Map, number: int, outcome: Case) -> None:
    """Safe to repeat, and must be until it returns. The first outcome stands."""
    at, batch = part_key(item, "case", item["sk"], number), number // BATCH
    if isinstance(outcome.get("result"), str):  # An object in S3 has one owner.
        outcome = outcome | {"result": blobs.pack(engine, at, blobs.unpack(engine, outcome["result"]))}
    try:
        engine.table.write(creating({**outcome, **at._asdict()}))
    except ConditionFailed as failure:
        outcome = failure.old
    own = {str(number % BATCH)}
    added = {"ended": own} | ({"succeeded": own} if outcome["status"] == "succeeded" else {})
    tally = engine.table.write(Update(part_key(item, "tally", item["sk"], batch), add=added))
    if len(tally["ended"]) == len(numbers(item["total"], batch)):
        complete(engine, item, batch)


def complete(engine: Engine, item: Map, batch: int) -> None:
    """For a batch whose cases have all been counted. Safe to repeat."""
    item = engine.table.write(Update(key_of(item), add={"complete": {str(batch)}}, when=EXISTS))
    if len(item["complete"]) == len(batches(item["total"])):
        _join(engine, item)


def _join(engine: Engine, item: Map) -> None:
    step: Step = engine.table.get(journal.beside(item, "step", item["step"])) or Step()
    if step:
        counted: Step = {"succeeded": progress(engine, step)[1]}
        waking.wake(engine, waking.end(engine, step, item.get("closing", "done"), counted))
    engine.table.attempt(Update(key_of(item), {"ended": True}, when=EXISTS))
