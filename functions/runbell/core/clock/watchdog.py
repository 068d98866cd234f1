"""The heartbeat: judges the watches, sends messages, and watches the tick. It needs no queue or worker."""

from collections.abc import Callable, Iterable
from itertools import islice

from runbell.aws.writes import Update, key_of
from runbell.core.alerting import alerts, watches
from runbell.core.checks import grounds
from runbell.core.clock import ticks
from runbell.core.sending import rounds
from runbell.core.store import catalog, due, feeds, keys
from runbell.core.store.engine import Engine
from runbell.core.store.records import Row
from runbell.core.store.telemetry import recoverable
from runbell.parsing.times import MINUTE, SECOND, format_duration, format_time

MARK = keys.stack_key("heartbeat")
STALE = 5 * MINUTE
"""A heartbeat, a tick or a due item that is this far behind is an `engine` alert."""
GRACE = 15 * MINUTE
"""After the heartbeat's own downtime, senders and schedules get this long to catch up."""


def beat(engine: Engine, has_time: Callable[[], bool]) -> int:
    """Returns how far behind the oldest due item is."""
    now = engine.now()
    marks = engine.table.get_many([MARK, ticks.MARK])
    mark = marks.get(MARK, {"at": now, "first_at": now})
    behind = _oldest_due(engine)
    if now - mark["at"] > STALE:
        overdue = due.between(engine, due.WATCH, None, now + GRACE)
        engine.each(lambda entry: watches.excuse(engine, entry, now + GRACE), overdue)
        gap = f"from {format_time(mark['at'])} to {format_time(now)}"
        _alert(engine, f"The heartbeat did not run {gap}, so nothing was watched.", STALE)
    elif now - (ticked := marks.get(ticks.MARK, {"at": mark["first_at"]})["at"]) > STALE:
        _alert(engine, f"The tick has not run since {format_time(ticked)}: schedules are not firing.")
    elif behind > STALE:
        _alert(engine, f"Work is {format_duration(behind // SECOND * SECOND)} overdue.")
    engine.table.write(Update(MARK, {"at": now}, default={"first_at": now}))
    # Alerts go first, so that a crowd of watches cannot hold up a page.
    entries = list(due.between(engine, due.WATCH, None, now))
    engine.posted.update(key_of(each) for each in entries if keys.kind_of(each) == "recipient")
    _handle(engine, (each for each in entries if keys.kind_of(each) not in ("watch", "recipient")), has_time)
    rounds.send_first(engine, has_time)
    rest = [each for each in entries if keys.kind_of(each) == "watch"]
    if has_time():
        with recoverable("checking the grounds of open alerts"):
            rest += grounds.wake_changed(engine, feeds.keep_up(engine))
    _handle(engine, {key_of(each): each for each in rest}.values(), has_time)
    rounds.send_all(engine, has_time)
    return behind


def _handle(engine: Engine, entries: Iterable[Row], has_time: Callable[[], bool]) -> None:
    left = iter(entries)
    while has_time() and (batch := list(islice(left, 100))):
        ticks.handle(engine, batch)


def _oldest_due(engine: Engine) -> int:
    now = engine.now()
    shards = due.lanes(due.TIMER) + due.lanes(due.WORK)
    oldest: list[Row | None] = engine.each(
        lambda shard: engine.table.first(shard, index="due", high=now), shards
    )
    return max((now - entry["due_at"] for entry in oldest if entry), default=0)


def _alert(engine: Engine, detail: str, lasts: int = due.RECHECK) -> None:
    """The stack's own trouble is one alert, in the first workspace. Each beat that sees it renews it."""
    for workspace in catalog.workspaces(engine)[:1]:
        alerts.open_engine(engine, workspace, detail, engine.now() + lasts)
        alerts.flush(engine, workspace, "engine", workspace)
