"""A run that is a case of a `map`: which one, and whether it could ever start."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from runbell.aws.writes import Key
from runbell.core.intake import events
from runbell.core.runs.gates import Limit
from runbell.core.runs.moves import Move
from runbell.core.store import keys
from runbell.core.store.durable_records import Map
from runbell.core.store.engine import Engine
from runbell.core.store.records import Event, Run


class CaseId(NamedTuple):
    journal: str
    map: str
    number: int

    def __str__(self) -> str:
        return "/".join(map(str, self))

    @classmethod
    def of(cls, run: Run) -> Self:
        journal, map_id, number = run["case"].split("/")
        return cls(journal, map_id, int(number))


def event_id(item: Map, number: int) -> str:
    return f"{item['sk']}:{number}"


def event(engine: Engine, item: Map, number: int) -> Event | None:
    """None until this round hands the item out, which it does not if an earlier one has."""
    named = events.find(engine, keys.workspace_of(item), event_id(item, number))
    return next((each for each in named if "case" in each), None)


def map_of(engine: Engine, run: Run) -> Map | None:
    """The map that is waiting for this run, if one is."""
    if "case" not in run:
        return None
    case = CaseId.of(run)
    item: Map | None = engine.table.get(
        Key(keys.partition(keys.workspace_of(run), "map", case.journal), case.map)
    )
    return None if item is None or "ended" in item else item


def deadlock(engine: Engine, run: Run, needed: Iterable[Limit]) -> Move | None:
    """A run keeps its concurrency key while it waits for its cases."""
    held = (map_of(engine, run) or Map()).get("held", ())
    if not any(str(each.gate) in held for each in needed):
        return None
    error = (
        "this case needs a concurrency key that is held by a run that waits for it: "
        "give the queue's consumer another key, or another job"
    )
    return Move("dead", "failed", {"error": error})
