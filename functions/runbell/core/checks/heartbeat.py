"""A source's heartbeat: has anything arrived lately? It reads the events, so ingest pays nothing for it."""

from collections.abc import Mapping
from datetime import datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from runbell.aws.writes import ABSENT
from runbell.core.alerting.standing import Grounds
from runbell.core.alerting.watches import Verdict
from runbell.core.intake import events
from runbell.core.store import keys, names
from runbell.core.store.engine import Engine
from runbell.core.store.records import Watch
from runbell.parsing.times import DAY, format_duration, format_time, from_datetime, to_datetime


def judge(engine: Engine, watch: Watch, rule: Mapping[str, Any]) -> Verdict:
    source, now, known = watch["sk"], engine.now(), watch.get("last")
    latest = events.last_arrival(engine, keys.workspace_of(watch), source, known) or known
    since = max(watch["since"], keys.time_of(latest) if latest else 0)
    limit = deadline(since, rule["expect_every"], rule["active"])
    if now < limit:  # Look again before the event that was seen could expire.
        return Verdict(again=min(limit, now + events.MIN_LIFE - DAY), remember={"last": latest or ABSENT})
    seen = f"The last came at {format_time(keys.time_of(latest))}." if latest else "None ever has."
    shown = names.shown(engine, keys.workspace_of(watch), "source", source)
    hours = " of its active hours" if rule["active"] else ""
    period = format_duration(rule["expect_every"])
    return Verdict(
        f"No event has arrived from {shown} for {period}{hours}. {seen}",
        remember={"last": latest or ABSENT},
        grounds=Grounds(source=source),
    )


def deadline(since: int, period: int, active: Mapping[str, Any] | None) -> int:
    """When `period` will have passed, counting only the active hours."""
    if active is None:
        return since + period
    zone, (opens, closes) = ZoneInfo(active["timezone"]), active["hours"]
    closes += 24 * 60 if closes <= opens else 0
    # Yesterday's hours may pass midnight.
    day = to_datetime(since).astimezone(zone).date() - timedelta(days=1)
    for _ in range(3660):
        if day.weekday() in active["days"]:
            midnight = datetime.combine(day, time(), zone)
            start, end = (from_datetime(midnight + timedelta(minutes=minute)) for minute in (opens, closes))
            start = max(start, since)
            if end - start >= period:
                return start + period
            period -= max(0, end - start)
        day += timedelta(days=1)
    return from_datetime(datetime.combine(day, time(), zone)) + period
