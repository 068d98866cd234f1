"""Instants are whole milliseconds since the epoch, and durations are whole milliseconds."""

import re
from datetime import UTC, datetime, timedelta

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1}
_PART = r"([0-9]{1,12})(ms|[dhms])"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST = 36500 * DAY


def parse_duration(text: str) -> int:
    if not isinstance(text, str) or not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"{text!r} is not a duration: write it like 500ms, 30s, 5m, 6h, 30d or 1h30m")
    total = sum(int(count) * _UNITS[unit] for count, unit in re.findall(_PART, text))
    if total > _LONGEST:
        raise ValueError(f"{text!r} is longer than 100 years")
    return total


def to_duration(value: str | float | timedelta) -> int:
    """A duration as job code gives it: text, a timedelta, or a number of seconds."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, int | float) and 0 <= value * SECOND <= _LONGEST:
        return round(value * SECOND)
    return parse_duration(str(value))


def format_duration(duration: int) -> str:
    parts = []
    for unit, size in _UNITS.items():
        count, duration = divmod(duration, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def to_datetime(instant: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=instant)


def from_datetime(moment: datetime) -> int:
    """A moment without a zone is read as UTC."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)


def parse_time(text: str) -> int:
    try:
        return from_datetime(datetime.fromisoformat(text))
    except ValueError:
        raise ValueError(f"{text!r} is not an ISO 8601 time: write it like 2027-03-01T09:00:00Z") from None


def format_time(instant: int) -> str:
    precision = "milliseconds" if instant % SECOND else "seconds"
    return to_datetime(instant).isoformat(timespec=precision).replace("+00:00", "Z")
