"""`every` with `start`: a fixed interval, of which whole days keep their local time as clocks change."""

from contextlib import suppress
from datetime import datetime, timedelta
from itertools import count
from zoneinfo import ZoneInfo

from runbell.parsing import cron
from runbell.parsing.times import DAY, format_duration, from_datetime, parse_time

_LAST = parse_time("9999-12-30")


def moment(text: str, timezone: str) -> datetime:
    """An ISO 8601 time, which is in `timezone` unless it has an offset."""
    given, zone = datetime.fromisoformat(text), ZoneInfo(timezone)
    return given.astimezone(zone) if given.tzinfo else given.replace(tzinfo=zone)


def next_after(every: int, start: str, timezone: str, after: int) -> int | None:
    """The first occurrence strictly after `after`, or None if the calendar ends first."""
    origin = moment(start, timezone)
    first = from_datetime(origin)
    if after < first:
        return first
    passed = (after - first) // every
    if every % DAY:
        following = first + (passed + 1) * every
        return following if following < _LAST else None
    local, zone = origin.replace(tzinfo=None), ZoneInfo(timezone)
    with suppress(OverflowError):
        for number in count(max(passed - 1, 1)):  # A zone's offset can have moved by a day since.
            [instant] = cron.instants(local + timedelta(milliseconds=number * every), zone, False)
            if instant > after:
                return instant
    return None


def in_words(every: int, start: str, timezone: str) -> str:
    origin = moment(start, timezone)
    clock = f"{origin:%H:%M:%S}".removesuffix(":00")
    if every % DAY:
        return f"Every {format_duration(every)}, from {origin:%a %d %b %Y} {clock}"
    days = "day" if every == DAY else f"{every // DAY} days"
    return f"Every {days} at {clock}, from {origin:%a %d %b %Y}"
