"""Due time: one sparse, sharded index of everything that must be looked at again.

An item is in one of three lanes. The tick looks ahead in `TIMER` and sends delayed messages, so those are
met to the second. `WORK` holds safety deadlines, looked at only once overdue. `WATCH` is the heartbeat's.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from runbell.aws.writes import Key
from runbell.core.store.engine import Engine
from runbell.core.store.telemetry import recoverable
from runbell.parsing.times import MINUTE, SECOND

if TYPE_CHECKING:
    from runbell.core.store.records import Row


TIMER, WORK, WATCH = "timer", "work", "watch"
SHARDS = {TIMER: 2, WORK: 4, WATCH: 1}

RECHECK = 50 * SECOND
"""Short enough that each beat of a minute clock finds it overdue."""
HORIZON = 2 * MINUTE
"""How far a tick looks ahead. Whoever sets a nearer time sends its timer."""
NEVER = 2**53
CLEAR: Any = {"due_lane": None, "due_at": None, "quiet_until": None}


def at(lane: str, key: Key, instant: int, quiet_until: int | None = None) -> Any:
    """The attributes that make an item due, which fit a record of any kind.

    `quiet_until` says that before then only another write, and not the clock, can give the look a purpose.
    The harness uses it to pass over idle minutes.
    """
    shard = zlib.crc32("".join(key).encode()) % SHARDS[lane]
    return {"due_lane": f"{lane}#{shard}", "due_at": instant, "quiet_until": quiet_until}


def recheck(engine: Engine, lane: str, key: Key, deadline: int = NEVER) -> Any:
    """Due each minute, and at `deadline`."""
    return at(lane, key, min(engine.now() + RECHECK, deadline), deadline)


def lanes(lane: str) -> list[str]:
    return [f"{lane}#{shard}" for shard in range(SHARDS[lane])]


def between(engine: Engine, lane: str, low: int | None, high: int) -> Iterator[Row]:
    for shard in lanes(lane):
        yield from engine.table.query(shard, index="due", low=low, high=high)


def send_timers(engine: Engine, entries: Iterable[Row]) -> None:
    now = engine.now()
    engine.queue("timers").send_later(
        ({"pk": each["pk"], "sk": each["sk"], "at": each["due_at"]}, -((now - each["due_at"]) // SECOND))
        for each in entries
    )


def set_timer(engine: Engine, key: Key, instant: int | None) -> None:
    """Call this after making an item due in `TIMER`: the tick may have looked past that time already."""
    if instant is not None and instant < engine.now() + HORIZON + 5 * SECOND:
        with recoverable("sending a timer"):
            send_timers(engine, [{"pk": key.pk, "sk": key.sk, "due_at": instant}])
