"""One long run on `runbell dev`, whose workers are killed, judged from what its job records."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from tests.benchmarks.live import live
from tests.benchmarks.rows import Row
from tests.dev.client import eventually

STEPS, SECONDS = 10_000, 0.004
"""So that a kill may find a step in its own code, as well as on its way to the table."""
SEVERAL = 3
MARCH = {"job": "march", "timeout": "8s", "retry": {"attempts": 20, "initial": "100ms", "max": "100ms"}}


def repeats(marks: list[dict], killed) -> tuple[int, int]:
    """Calls of a step that was later called again: those that were cut short, and the rest.

    One was cut short if its worker was killed, and its job was not given its result or anything after it.
    """
    last = {mark["attempt"]: mark for mark in marks}
    calls = defaultdict(list)
    for mark in marks:
        if mark["what"] == "called":
            calls[mark["step"]].append(mark)
    repeated = [mark for each in calls.values() for mark in each[:-1]]
    cut_short = sum(mark is last[mark["attempt"]] and mark["worker"] in killed for mark in repeated)
    return cut_short, len(repeated) - cut_short


def long_run() -> Iterator[Row]:
    """A run of 10,000 steps, with one of its 2 workers killed every few seconds"""
    with live({"march": MARCH}, workers=2) as dev:
        began = time.monotonic()
        with dev.killing(every=3):
            dev.post("march", "only", steps=STEPS, seconds=SECONDS)
            eventually(lambda: time.sleep(1) or dev.runs("march")[0]["ended_at"], 1800)
        took, [run], marks = time.monotonic() - began, dev.runs("march"), dev.marks("march")
        run = dev.api("GET", f"/v1/runs/{run['id']}")
    ends = Counter(attempt["outcome"] for attempt in run["history"])
    calls = [mark for mark in marks if mark["what"] == "called"]
    latest = {mark["step"]: mark["attempt"] for mark in calls}
    cut_short, others = repeats(marks, dev.killed)
    note = f"in {took:.0f} s; attempts: " + ", ".join(f"{count} {name}" for name, count in ends.items())
    yield Row("Runs that succeeded", run["status"] == "succeeded", exactly=1, note=note)
    yield Row("Handovers", ends["handed_over"], at_least=SEVERAL)
    yield Row("Attempts killed", ends["crash"], at_least=SEVERAL, note=f"of {len(dev.killed)} workers killed")
    yield Row("Steps called", len(latest), exactly=STEPS, note=f"in {len(calls):,} calls")
    yield Row("Calls cut short by a kill, and made again", cut_short, at_most=ends["crash"])
    yield Row("Any other repeats", others, exactly=0)
    right = sum(result == latest.get(number) for number, result in enumerate(run["result"] or ()))
    yield Row("Results that are those of each step's last call", right, exactly=STEPS)


SECTIONS = {"long-run": long_run}
