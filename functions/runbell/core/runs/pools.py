"""A pool: the lines of the triggers whose jobs name it, which its runners pull from.

A line that may have a run for them has a bell in the pool's partition, so a poll is one read whatever waits.
It is rung after the line is written, and removed only if it has not been rung since the line was read. Like
any hint it can be lost, and the tick's visit to the line rings it again.
"""

from collections.abc import Iterator
from itertools import chain, islice

from runbell.aws.writes import ABSENT, Delete, Key, Update, key_of
from runbell.core.store import keys
from runbell.core.store.engine import Engine
from runbell.core.store.runner_records import Bell

_PAGE = 25


def _partition(workspace: str, pool: str) -> str:
    return keys.partition(workspace, "bell", pool)


def ring(engine: Engine, workspace: str, pool: str, trigger: str, job: str, *, resting: bool = False) -> None:
    """Runners pass over one that is `resting`, until a slot of its job is given up."""
    changes: Bell = {"job": job, "seq": engine.stamp(), "resting": resting or ABSENT}
    at = Key(_partition(workspace, pool), trigger)
    engine.table.write(Update(at, changes, default={"since": engine.now()}))


def silence(engine: Engine, bell: Bell) -> None:
    engine.table.attempt(Delete(key_of(bell), expect={"seq": bell["seq"]}))


def stir(engine: Engine, workspace: str, pool: str, job: str) -> None:
    """A slot of the job has been given up."""
    resting = (each for each in bells(engine, workspace, pool) if "resting" in each and each["job"] == job)
    engine.each(lambda each: ring(engine, workspace, pool, each["sk"], job), resting)


def bells(engine: Engine, workspace: str, pool: str, after: str = "") -> Iterator[Bell]:
    """In a circle that ends with the trigger `after`, so that triggers take turns."""
    partition = _partition(workspace, pool)
    first: list[Bell] = list(islice(engine.table.query(partition, page=_PAGE), _PAGE))
    if len(first) < _PAGE:
        return iter(sorted(first, key=lambda each: each["sk"] <= after))
    later = engine.table.query(partition, low=f"{after} ", page=_PAGE)
    return chain(later, engine.table.query(partition, high=after, page=_PAGE) if after else ())
