"""Recognises other tools' schedules, and words the refusal that says what to write here.

They are never translated silently, as tools disagree on what the same text means.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

ANY_INTERVAL = "write `every` in place of `cron`, which takes any interval. A trigger's also needs a `start`"

_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DAY_NUMBER = r"(?<![/#0-9])[1-7](?![0-9])"
_FIELD = re.compile(r"(?:[0-9*?/,#lw-]|[a-z]{3}(?![a-km-z]))+")
_SUNDAY_IS_ONE = "as AWS and Quartz count Sunday as 1"


class _Reading(NamedTuple):
    cron: str
    remark: str = ""


class _Foreign(NamedTuple):
    cause: str
    readings: list[_Reading]
    """What it may mean, the likeliest first."""
    otherwise: str = ""
    """The fix, where no cron means the same."""


def refuse(cron: str, check: Callable[[str], None]) -> None:
    """Raise ValueError if `cron` is another tool's. `check` vets what is offered in its place."""
    text, zone = cron.strip(), ""
    if prefix := re.fullmatch(r"""(?is)(?:CRON_)?TZ=["']?([^\s"']+)["']?\s+(.+)""", text):
        text, zone = prefix[2], f", and set timezone to {prefix[1]}"
    found = _recognise(text.lower())
    if found is None and zone:
        found = _Foreign("names its own time zone", [_Reading(text)])
    if found is None:
        return
    offers, errors = [], []
    for reading in found.readings:
        try:
            check(reading.cron)
            offers.append(f"{reading.cron!r}{reading.remark}")
        except ValueError as error:
            errors.append(f"{cron!r} {found.cause}. Here it is {reading.cron!r}, but {error}{zone}")
    if errors and not offers:
        raise ValueError(errors[0])
    fix = f"write {', or '.join(offers)}" if offers else found.otherwise
    raise ValueError(f"{cron!r} {found.cause}: {fix}{zone}")


def for_interval(seconds: float) -> str | None:
    """The cron that fires so often, if there is one."""
    for unit, period, pattern in ((60, 3600, "{} * * * *"), (3600, 86400, "0 {} * * *")):
        if unit <= seconds < period and seconds % unit == 0 and period % seconds == 0:
            return pattern.format("*" if seconds == unit else f"*/{seconds // unit:.0f}")
    return {86400: "0 0 * * *", 7 * 86400: "0 0 * * sun"}.get(round(seconds))


def _recognise(text: str) -> _Foreign | None:
    if rate := re.fullmatch(r"rate\(\s*([0-9]{1,9})\s*(minute|hour|day)s?\s*\)", text):
        return _interval("is AWS's form of an interval", int(rate[1]) * _SECONDS[rate[2][0]])
    if re.fullmatch(r"@every\s+(?:[0-9]{1,9}(?:\.[0-9]+)?[dhms])+", text):
        parts = re.findall(r"([0-9.]+)([dhms])", text)
        return _interval("is an interval", sum(float(count) * _SECONDS[unit] for count, unit in parts))
    if once := re.fullmatch(r"at\((\S+)\)", text):
        return _Foreign("is AWS's form of one time", [], f"remove cron, and set at to {once[1].upper()}")
    wrapped = re.fullmatch(r"(?s)cron\((.*)\)", text)
    fields = (wrapped[1] if wrapped else text).split()
    if wrapped and len(fields) in (5, 6):
        return _Foreign("is in AWS's form", [_from_one(fields[:5], _year(*fields[5:]))])
    if len(fields) == 5 and fields[2] == "?" and _is_ambiguous(fields[4]):
        cause = "has a ? and a numbered weekday, which tools count differently"
        return _Foreign(cause, [_from_one(fields), _from_zero(fields, " if Sunday is 0")])
    return _longer(fields) if len(fields) > 5 else None


def _interval(cause: str, seconds: float) -> _Foreign:
    cron = for_interval(seconds)
    otherwise = f"use a cron whose step divides an hour or a day, or {ANY_INTERVAL}"
    return _Foreign(cause, [_Reading(cron)] if cron else [], otherwise)


def _longer(fields: list[str]) -> _Foreign:
    cause = f"has {len(fields)} fields, not five, and a cron here has no seconds or year"
    if len(fields) > 7 or not all(map(_FIELD.fullmatch, fields[5:])):
        return _Foreign("goes on after its five fields", [_Reading(" ".join(fields[:5]), " alone")])
    if len(fields) == 6 and "?" in (fields[2], fields[4]):
        return _Foreign(f"is in AWS's form, which {cause}", [_from_one(fields[:5], _year(fields[5]))])
    if len(fields) == 6 and re.search("[0-9]{4}", fields[5]):
        return _Foreign(cause, [_from_zero(fields[:5], _year(fields[5]))])
    second, five, remark = fields[0], fields[1:6], _year(*fields[6:])
    if not second.isdigit():
        return _Foreign(cause, [], "use five fields, which fire at most once a minute")
    if len(fields) == 7 or "?" in five:
        spring = [_from_zero(five, " if it is Spring's")] if not fields[6:] and _is_ambiguous(five[4]) else []
        first = _from_zero if _has_day_zero(five[4]) else _from_one
        return _Foreign(f"is in Quartz's form, which {cause}", [first(five, remark), *spring])
    readings = [_from_zero(five, " if the first field is seconds")]
    if fields[5] == "*" and fields[:5] != five:
        readings.append(_from_zero(fields[:5], " if the last is the year and Sunday is 0"))
    return _Foreign(cause, readings)


def _year(year: str = "*") -> str:
    return "" if year in ("*", "?") else ", which fires every year (a trigger with `at` fires once)"


def _has_day_zero(weekday: str) -> bool:
    return bool(re.search(r"(?<![0-9])0", weekday))


def _is_ambiguous(weekday: str) -> bool:
    return bool(re.search(_DAY_NUMBER, weekday)) and not _has_day_zero(weekday)


def _from_zero(fields: list[str], remark: str = "") -> _Reading:
    return _Reading(" ".join("*" if field == "?" else field for field in fields), remark)


def _from_one(fields: list[str], remark: str = "") -> _Reading:
    """Weekdays become names, which every tool reads alike. Only `5L` must stay a number."""
    weekday = re.sub(_DAY_NUMBER, lambda day: _DAYS[int(day[0]) - 1], fields[4])
    why = f", {_SUNDAY_IS_ONE}" if weekday != fields[4] else ""
    weekday = re.sub(f"({'|'.join(_DAYS)})l", lambda day: f"{_DAYS.index(day[1])}L", weekday)
    return _from_zero([*fields[:4], "sat" if weekday == "l" else weekday], why + remark)
