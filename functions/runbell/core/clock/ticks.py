"""The tick: handle what is overdue, and send timers for what falls due before the next tick but one."""

from collections.abc import Iterable

from runbell.aws.writes import Update
from runbell.core.clock import dispatch
from runbell.core.store import due, keys
from runbell.core.store.engine import Engine
from runbell.core.store.records import Row
from runbell.core.store.telemetry import recoverable
from runbell.parsing.times import MINUTE

MARK = keys.stack_key("tick")
INLINE = 50
"""Any more overdue items than this go through the timers queue, which spreads them over many Lambdas."""


def tick(engine: Engine) -> None:
    """Safe at any frequency, and beside other ticks."""
    now = engine.now()
    horizon = now // MINUTE * MINUTE + due.HORIZON
    covered = (engine.table.get(MARK) or {}).get("horizon", 0)
    timed = list(due.between(engine, due.TIMER, None, horizon - 1 if horizon > covered else now))
    due.send_timers(engine, (each for each in timed if each["due_at"] > now and each["due_at"] >= covered))
    engine.table.write(Update(MARK, {"at": now, "horizon": horizon}))
    overdue = [each for each in timed if each["due_at"] <= now]
    sweep(engine, [*overdue, *due.between(engine, due.WORK, None, now)])


def sweep(engine: Engine, overdue: Iterable[Row]) -> None:
    oldest_first = sorted(overdue, key=lambda each: each["due_at"])
    due.send_timers(engine, oldest_first[INLINE:])
    handle(engine, oldest_first[:INLINE])


def handle(engine: Engine, entries: Iterable[Row]) -> None:
    def one(entry: Row) -> None:
        with recoverable("reading a due item"):
            dispatch.handle(engine, entry)

    engine.each(one, entries)


def process(engine: Engine, workspace: str) -> int:
    """Have the tick do a workspace's due work now. Returns how many items were due."""
    overdue = (
        each for lane in (due.TIMER, due.WORK) for each in due.between(engine, lane, None, engine.now())
    )
    own = [each for each in overdue if keys.workspace_of(each) == workspace]
    due.send_timers(engine, own)
    return len(own)
