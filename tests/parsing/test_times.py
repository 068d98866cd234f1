import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from runbell.parsing.times import DAY, format_duration, format_time, parse_duration, parse_time


@pytest.mark.parametrize(
    ("text", "duration"),
    [("500ms", 500), ("30s", 30_000), ("5m", 300_000), ("1h30m", 5_400_000), ("30d", 30 * DAY), ("0s", 0)],
)
def test_durations_read_and_print(text, duration):
    assert parse_duration(text) == duration
    assert format_duration(duration) == text


@pytest.mark.parametrize("text", ["", "5", "5 m", "-5m", "1.5h", "5M", "5m\n", "\u0665m", 5, None])
def test_bad_durations_show_the_form(text):
    with pytest.raises(ValueError, match="write it like 500ms"):
        parse_duration(text)


def test_a_duration_has_a_limit():
    with pytest.raises(ValueError, match="100 years"):
        parse_duration("36501d")


@pytest.mark.parametrize("text", ["2027-01-01T00:00:00Z", "2027-01-01T05:45:00+05:45", "2027-01-01"])
def test_times_are_read_into_utc(text):
    assert parse_time(text) == 1_798_761_600_000


def test_bad_times_show_the_form():
    with pytest.raises(ValueError, match="ISO 8601"):
        parse_time("01/02/2027")


@seed(1)
@given(st.integers(0, 36500 * DAY))
def test_printing_loses_nothing(number):
    assert parse_time(format_time(number)) == number
    assert parse_duration(format_duration(number)) == number
