"""Five-field cron with Debian's rules for clock changes.

croniter reads the fields and finds the days. It never sees a time zone: its own handling of clock
changes fires a repeated time twice, so local times are mapped to instants here.

`check` is stricter than `next_after`, which must go on reading whatever an earlier release stored.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from heapq import merge
from itertools import groupby, pairwise
from zoneinfo import ZoneInfo

from croniter import croniter

from runbell.parsing import cron_dialects
from runbell.parsing.times import DAY, MINUTE, from_datetime, to_datetime

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = (
    ("minute", "0-59"),
    ("hour", "0-23"),
    ("day of month", "1-31 or L"),
    ("month", "1-12 or jan-dec"),
    ("day of week", "0-7, sun-sat, fri#2 or 5L"),
)
# For each field: how many values it has, what they are, and the period in which a step starts again.
_SPANS = (
    (60, "minute", "hour"),
    (24, "hour", "day"),
    (31, "day", "month"),
    (12, "month", "year"),
    (7, "day", "week"),
)
# Narrower than croniter, which also reads random and hashed values.
_VALUE = "(?:[0-9]{1,2}|[a-z]{3}|l)"
_RANGE = re.compile(rf"(?:\*|({_VALUE})(?:-({_VALUE}))?)(?:/[0-9]{{1,3}})?")
_NTH_WEEKDAY = re.compile(r"(?:[0-7]|[a-z]{3})#[1-5]|l[0-7]")
_LONGEST = 1000
_ONE_DAY = timedelta(days=1)
# These 28 years hold every arrangement of weekdays and leap days.
_CYCLE = (date(2001, 1, 1), date(2029, 12, 31))
_HORIZON_YEARS = 50


@dataclass(frozen=True)
class _Schedule:
    minutes: tuple[int, ...]  # of the day, ascending
    days: tuple[str, ...]  # midnight crons, any of which may match
    follows_clock: bool


def next_after(cron: str, timezone: str, after: int) -> int | None:
    """The first occurrence strictly after `after`, or None if there is none."""
    schedule, zone = _parse(cron), ZoneInfo(timezone)
    found: list[int] = []
    try:
        # If clocks are about to go back, local times that have passed will come again.
        start = min(_local(after, zone), _local(after + DAY, zone) - _ONE_DAY)
        for local in _local_times(schedule, start):
            own = instants(local, zone, schedule.follows_clock)
            found += [instant for instant in own if instant > after]
            if own and own[0] > after:
                break
    except OverflowError:
        pass  # The calendar ends with the year 9999.
    return min(found, default=None)


def check(cron: str) -> None:
    """Raise ValueError, with the cause and the fix, unless `cron` is valid and fires as it reads."""
    if len(cron) > _LONGEST:
        raise ValueError(f"the cron is longer than {_LONGEST} characters: use ranges and steps")
    cron_dialects.refuse(cron, _check_own)
    _check_own(cron)


def uneven(cron: str) -> str | None:
    """Says so if a step, such as `*/45`, does not keep its interval from one period to the next."""
    for index, item, step in _steps(cron):
        size, unit, period = _SPANS[index]
        if item.startswith("*") and step > 1 and (size % step or period == "month"):
            return f"{item} starts again each {period}, so it is not always {step} {unit}s apart"
    return None


def _check_own(cron: str) -> None:
    if _next_day(_parse(cron).days, _CYCLE[0]) is None:
        raise ValueError(f"{cron!r} never fires: choose a day that the month has, or L for its last")
    for index, item, step in _steps(cron):
        size, unit, period = _SPANS[index]
        if step > size:
            cause = f"{item} would fire once every {period}, not every {step} {unit}s, as a step starts again"
            raise ValueError(f"{cause} each {period}: {_narrower(split(cron), index, step)}")


def _steps(cron: str) -> Iterator[tuple[int, str, int]]:
    for index, field in enumerate(split(cron)):
        yield from ((index, item, int(item.partition("/")[2])) for item in field.split(",") if "/" in item)


def _narrower(fields: list[str], index: int, step: int) -> str:
    if fields == [f"*/{step}", *"****"] and (same := cron_dialects.for_interval(step * 60)):
        return f"write {same!r}"
    return f"use a step of at most {_SPANS[index][0]}, or {cron_dialects.ANY_INTERVAL}"


def least_gap(cron: str) -> int:
    """The shortest time between two occurrences, clock changes aside."""
    check(cron)
    schedule = _parse(cron)
    minutes = schedule.minutes
    gaps = [(later - earlier) * MINUTE for earlier, later in pairwise(minutes)]
    overnight = _least_days_apart(schedule.days) * DAY - (minutes[-1] - minutes[0]) * MINUTE
    return min([overnight, *gaps])


@lru_cache(maxsize=4096)
def _parse(cron: str) -> _Schedule:
    fields = split(cron)
    minute, hour, day, month, weekday = (_field(index, text) for index, text in enumerate(fields))
    # croniter cannot mix `fri#2` with plain weekdays, so each gets a pattern of its own.
    nth = [item for item in weekday.split(",") if _NTH_WEEKDAY.fullmatch(item)]
    plain = ",".join(item for item in weekday.split(",") if item not in nth)
    weekdays = [*nth, plain] if plain else nth
    if day.startswith("*") or weekday.startswith("*"):
        days = [f"0 0 {day} {month} {each}" for each in weekdays]
    else:
        days = [f"0 0 {day} {month} *", *(f"0 0 * {month} {each}" for each in weekdays)]
    minutes = tuple(h * 60 + m for h in _numbers(1, hour, 24) for m in _numbers(0, minute, 60))
    return _Schedule(minutes, tuple(days), minute.startswith("*") or hour.startswith("*"))


def split(cron: str) -> list[str]:
    text = cron.strip().lower()
    if text.startswith("@") and text not in _ALIASES:
        raise ValueError(f"{cron!r} is not a known schedule: use five fields or one of {', '.join(_ALIASES)}")
    fields = _ALIASES.get(text, text).split()
    if len(fields) != len(_FIELDS):
        raise ValueError(
            f"{cron!r} has {len(fields)} fields, not five: "
            "write minute, hour, day of month, month and day of week"
        )
    return fields


@lru_cache(maxsize=4096)
def _field(index: int, text: str) -> str:
    """One field, spelled so that croniter reads it as cron does."""
    if text == "?" and index in (2, 4):
        return "*"
    try:
        return ",".join(_item(index, item) for item in text.split(","))
    except ValueError:
        name, allowed = _FIELDS[index]
        fix = f"use {allowed}, with *, lists, ranges and steps"
        if index == 2 and re.search("[0-9l]w|l-[0-9]", text):
            fix = "there is no W or L-n, so list the days that it could be, and let the job decide"
        elif re.match(r"h\b", text):
            fix = "there is no H, so choose the value yourself"
        raise ValueError(f"{text!r} is not a valid {name}: {fix}") from None


def _item(index: int, item: str) -> str:
    if index == 4:
        item = re.sub(r"^([0-7])l$", r"l\1", item)
    span = _RANGE.fullmatch(item)
    if not span and not (index == 4 and _NTH_WEEKDAY.fullmatch(item)):
        raise ValueError(item)
    _expand(index, item)
    if span and span[2] and _expand(index, span[1]) == _expand(index, span[2]):
        # croniter reads 5-5 as every value. Only Sunday to Sunday, as 0-7, means that.
        whole_week = index == 4 and span[2] == "7" and span[1] != "7"
        return item if whole_week else span[1]
    return item


def _expand(index: int, field: str) -> list[int | str]:
    fields = [field if position == index else "*" for position in range(len(_FIELDS))]
    return list(croniter.expand(" ".join(fields))[0][index])


@lru_cache(maxsize=4096)
def _numbers(index: int, field: str, count: int) -> tuple[int, ...]:
    values = _expand(index, field)
    return tuple(range(count) if "*" in values else sorted(map(int, values)))


@lru_cache(maxsize=4096)
def _next_day(patterns: tuple[str, ...], first: date) -> date | None:
    """The first matching day from `first` on."""
    return min((day for pattern in patterns if (day := next(_days(pattern, first), None))), default=None)


def _days(pattern: str, first: date) -> Iterator[date]:
    eve = datetime.combine(first - _ONE_DAY, time(12))
    matches = croniter(pattern, eve, day_or=False, max_years_between_matches=_HORIZON_YEARS)
    try:
        while True:
            yield matches.get_next(datetime).date()
    except ValueError:  # No match within the horizon, or the calendar has ended.
        return


@lru_cache(maxsize=4096)
def _least_days_apart(patterns: tuple[str, ...]) -> int:
    matches = merge(*(_days(pattern, _CYCLE[0]) for pattern in patterns))
    gaps = []
    for earlier, later in pairwise(day for day, _ in groupby(matches)):
        gaps.append((later - earlier).days)
        if gaps[-1] == 1 or later > _CYCLE[1]:
            break
    return min(gaps)


def _local_times(schedule: _Schedule, start: datetime) -> Iterator[datetime]:
    day = _next_day(schedule.days, start.date())
    while day and day.year <= start.year + _HORIZON_YEARS:
        passed = bisect_left(schedule.minutes, start.hour * 60 + start.minute) if day == start.date() else 0
        for minute in schedule.minutes[passed:]:
            yield datetime.combine(day, time(*divmod(minute, 60)))
        day = _next_day(schedule.days, day + _ONE_DAY)


def instants(local: datetime, zone: ZoneInfo, follows_clock: bool) -> list[int]:
    """Unless it `follows_clock`, a local time that is repeated or skipped still fires exactly once."""
    first, second = (from_datetime(local.replace(tzinfo=zone, fold=fold)) for fold in (0, 1))
    if first <= second:
        return [first, second] if follows_clock else [first]
    if follows_clock:
        return []
    # The time was skipped, and the gap ends somewhere between its two readings.
    between = range(second, first + MINUTE, MINUTE)
    return [between[bisect_left(between, local, key=lambda instant: _local(instant, zone))]]


def _local(instant: int, zone: ZoneInfo) -> datetime:
    return to_datetime(instant).astimezone(zone).replace(tzinfo=None)
