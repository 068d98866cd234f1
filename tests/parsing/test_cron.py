import json
import random
from calendar import monthrange
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path

import pytest

from runbell.parsing import cron
from runbell.parsing.times import DAY, format_time, parse_duration, parse_time

CASES = json.loads((Path(__file__).parents[1] / "data" / "cron_cases.json").read_text())


def occurrences(text, count, after="2027-01-01T00:00:00Z", zone="UTC"):
    instant = parse_time(after)
    return [format_time(instant := cron.next_after(text, zone, instant)) for _ in range(count)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['cron']} {case['timezone']}")
def test_clock_changes_and_day_rules(case):
    assert occurrences(case["cron"], len(case["next"]), case["after"], case["timezone"]) == case["next"]


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("5-5/2 * * * *", "5 * * * *"),
        ("0 0 * * mon-1", "0 0 * * 1"),
        ("0 0 * * 7-7", "0 0 * * 0"),
        ("0 0 * * sun-7", "@daily"),
        ("0 0 * * fri-mon", "0 0 * * 5,6,0,1"),
        ("0 0 ? * 1", "0 0 * * 1"),
        (" @MIDNIGHT ", "0\t0  * * *"),
    ],
)
def test_spellings(text, same):
    assert occurrences(text, 8) == occurrences(same, 8)


def test_next_is_strictly_after_to_the_millisecond():
    noon = parse_time("2027-01-01T12:00:00Z")
    assert cron.next_after("0 12 * * *", "UTC", noon - 1) == noon
    assert cron.next_after("0 12 * * *", "UTC", noon) == noon + DAY


def test_rare_days_are_found():
    assert occurrences("0 0 * 2 mon#5", 2) == ["2044-02-29T00:00:00Z", "2072-02-29T00:00:00Z"]


def test_a_whole_skipped_day_runs_when_the_gap_ends():
    assert occurrences("0 9 30 12 *", 1, "2011-12-01T00:00:00Z", "Pacific/Apia") == ["2011-12-30T10:00:00Z"]


@pytest.mark.parametrize(
    ("text", "zone", "after"),
    [
        ("0 0 30 2 *", "UTC", "2027-01-01"),
        ("* 2 * 3 sun#2", "America/New_York", "2027-01-01"),  # Always in the skipped hour.
        ("@yearly", "UTC", "9999-06-01"),
    ],
)
def test_no_next_occurrence(text, zone, after):
    assert cron.next_after(text, zone, parse_time(after)) is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 0 7 * * *", "6 fields.*no seconds"),
        ("0 7 * *", "4 fields"),
        ("", "0 fields"),
        ("@reboot", "@daily"),
        ("0 0 31 2,4 *", "never fires"),
        ("60 * * * *", "minute: use 0-59"),
        ("*/0 * * * *", "minute"),
        ("R * * * *", "minute"),
        ("L * * * *", "minute"),
        ("0 24 * * *", "hour: use 0-23"),
        ("0 0 0 * *", "day of month"),
        ("0 0 * 13 *", "month: use 1-12"),
        ("0 0 * * monday", "day of week"),
        ("0 0 * * 1#6", "day of week"),
        ("0," * 600 + "0 * * * *", "longer than"),
    ],
)
def test_check_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        cron.check(text)


@pytest.mark.parametrize(
    ("text", "gap"),
    [
        ("* * * * *", "1m"),
        ("*/7 * * * *", "4m"),
        ("*/7 9 * * *", "7m"),
        ("0,58 0,23 * * *", "2m"),
        ("0,58 0,23 * * mon", "58m"),
        ("0,58 0,23 1,L * *", "2m"),
        ("0 0 13 * fri", "1d"),
        ("@weekly", "7d"),
        ("@monthly", "28d"),
        ("0 0 29 2 *", "1461d"),
    ],
)
def test_least_gap(text, gap):
    assert cron.least_gap(text) == parse_duration(gap)


def test_days_agree_with_a_walk_through_the_calendar():
    def last(day):
        return monthrange(day.year, day.month)[1]

    month_days = {
        "*": lambda day: True,
        "*/10": lambda day: day.day % 10 == 1,
        "1-31": lambda day: True,
        "30": lambda day: day.day == 30,
        "2,L": lambda day: day.day in (2, last(day)),
    }
    weekdays = {
        "*": lambda day: True,
        "*/3": lambda day: day.isoweekday() % 7 % 3 == 0,
        "0-6": lambda day: True,
        "7#1": lambda day: day.isoweekday() == 7 and day.day <= 7,
        "5L": lambda day: day.isoweekday() == 5 and day.day > last(day) - 7,
        "tue#3,thu": lambda day: day.isoweekday() == 4 or (day.isoweekday() == 2 and 14 < day.day <= 21),
    }
    calendar = [date(2027, 1, 2) + timedelta(days) for days in range(40 * 366)]
    pick = random.Random(1)
    for month_day, by_month in month_days.items():
        for weekday, by_week in weekdays.items():
            month, months = pick.choice([("*", range(1, 13)), ("feb-apr", (2, 3, 4))])
            both = all if "*" in (month_day[0], weekday[0]) else any
            days = [day for day in calendar if day.month in months and both((by_month(day), by_week(day)))]
            text = f"0 0 {month_day} {month} {weekday}"
            assert occurrences(text, len(days[:8])) == [f"{day}T00:00:00Z" for day in days[:8]], text
            assert cron.least_gap(text) == min((b - a).days for a, b in pairwise(days)) * DAY, text
