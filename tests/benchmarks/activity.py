"""What a trigger's charts read, from three runs a day to 100,000."""

from collections.abc import Iterator

from tests.benchmarks import sample
from tests.benchmarks.meter import Usage, metering
from tests.benchmarks.rows import Row
from tests.histories import store_day
from tests.support import config

DAYS = 14
HISTORIES = {
    "3 runs a day": [3] * DAYS,
    "300 runs a day": [300] * DAYS,
    "3 a day, and 5,000 on one": [3] * (DAYS - 1) + [5000],
    "3 a day, and 100,000 on one": [3] * (DAYS - 1) + [100_000],
}


def _measure(counts: list[int]) -> Usage:
    """One run in a hundred is dead."""
    with sample.harness(config().replace("jobs:job", "bench_jobs:nothing")) as h:
        h.advance(f"{DAYS * 24 - 1}h", outage=True)
        for back, count in enumerate(counts):
            store_day(h, back, count - count // 100, hours=(0, 23))
            store_day(h, back, count // 100, "dead", "error", hours=(0, 23))
        h.api("GET", "/v1/me")
        with metering(h.engine) as usage:
            days = h.api("GET", "/v1/triggers/t/activity").json()["days"]
    assert [day["failed"]["count"] for day in days[::-1]] == [count // 100 for count in counts]
    return usage


def activity() -> Iterator[Row]:
    """A trigger's activity for 14 days, read units

    These are counted on moto. The route writes nothing, and no run pays for it.
    """
    for label, counts in HISTORIES.items():
        usage = _measure(counts)
        note = (
            f"{usage.calls.total()} calls, {usage.cpu:.0f} ms of CPU, {usage.write_units.total()} write units"
        )
        yield Row(label, usage.read_units, note=note)


SECTIONS = {"activity": activity}
