"""Finds a run for a runner: it answers its pool's bells in turn, and works each line as a worker would."""

from dataclasses import dataclass

from runbell.core.runs import lines, pools
from runbell.core.runs.claims import Taker
from runbell.core.runs.facts import Facts
from runbell.core.runs.shifts import Shift
from runbell.core.store import names
from runbell.core.store.engine import Engine
from runbell.parsing.times import SECOND

_LONGEST = 3 * SECOND
_MOST_LINES = 20


@dataclass(frozen=True)
class Pulled:
    facts: Facts | None
    after: str
    """The trigger that had the last turn."""
    again: bool = False
    """There is more to look through."""


def pull(engine: Engine, taker: Taker, after: str) -> Pulled:
    """Raises `Repeated` if the taker's claim turns out to have a run."""
    workspace, ends, tried, again = taker.workspace, engine.now() + _LONGEST, 0, False
    for bell in pools.bells(engine, workspace, taker.pool, after):
        if "resting" in bell or taker.name_for(bell["job"], names.of(engine, workspace)) is None:
            continue
        at = lines.key(workspace, bell["sk"])
        shift = Shift(engine, {"workspace": workspace, "run": lines.nobody(at), "line": True}, taker)
        if facts := shift.claim():
            return Pulled(facts, bell["sk"])
        if shift.was_cut_short:
            again = True
        else:
            pools.silence(engine, bell)
        if (tried := tried + 1) == _MOST_LINES or engine.now() >= ends:
            return Pulled(None, bell["sk"], again=True)
    return Pulled(None, after, again)
