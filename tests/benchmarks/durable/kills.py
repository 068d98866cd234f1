"""One long run on `runbell dev`, whose workers are killed, judged from what its job records."""

import json
import os
import random
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from tests.benchmarks.live import Live, live
from tests.benchmarks.rows import Row
from tests.dev.client import eventually

STEPS, SECONDS = 10_000, 0.004
"""So that a kill may find a step in its own code, as well as on its way to the table."""
KILLS, SEVERAL = 8, 3
MARCH = {"job": "march", "timeout": "12s", "retry": {"attempts": 20, "initial": "100ms", "max": "100ms"}}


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


def _latest(path: Path) -> dict:
    """The last whole mark, without reading those before it."""
    if not path.exists():
        return {}
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 1024))
        lines = file.read().split(b"\n")[:-1]
    return json.loads(lines[-1]) if lines else {}


def _kill(dev: Live, chance: random.Random) -> None:
    """At random steps, but for two kills that come as the next attempt goes past what is kept."""

    def kill_once(is_time) -> None:
        def look():
            mark = _latest(dev.folder / "march")
            return mark and mark["worker"] not in dev.killed and is_time(mark) and mark

        worker = eventually(look, 300)["worker"]
        dev.killed[worker] = time.time()
        os.kill(worker, signal.SIGKILL)

    for turn, step in enumerate(sorted(chance.sample(range(STEPS * 19 // 20), KILLS - 2))):
        kill_once(lambda mark, step=step: mark.get("step", -1) >= step)
        if turn in (KILLS // 2, KILLS // 2 + 1):
            kill_once(lambda mark: True)


def long_run() -> Iterator[Row]:
    """A run of 10,000 steps whose workers are killed

    Each step takes 4 ms, and the `timeout` is 12 s. The run's worker gets SIGKILL at six random steps, and
    twice more just after the next attempt has begun. A call counts as cut short only if its worker was
    killed and the job was not given its result.
    """
    with live({"march": MARCH}, workers=2) as dev:
        began = time.monotonic()
        dev.post("march", "only", steps=STEPS, seconds=SECONDS)
        _kill(dev, random.Random())
        [run], marks = dev.ended("march", 1, 300), dev.marks("march")
        took, run = time.monotonic() - began, dev.api("GET", f"/v1/runs/{run['id']}")
    ends = Counter(attempt["outcome"] for attempt in run["history"])
    calls = [mark for mark in marks if mark["what"] == "called"]
    latest = {mark["step"]: mark["attempt"] for mark in calls}
    cut_short, others = repeats(marks, dev.killed)
    note = f"in {took:.0f} s; attempts: " + ", ".join(f"{count} {name}" for name, count in ends.items())
    yield Row("Runs that succeeded", run["status"] == "succeeded", exactly=1, note=note)
    yield Row("Handovers", ends["handed_over"], at_least=SEVERAL)
    yield Row("Attempts killed", ends["crash"], at_least=SEVERAL, note=f"of {len(dev.killed)} kills")
    yield Row("Steps called", len(latest), exactly=STEPS, note=f"in {len(calls):,} calls")
    yield Row("Calls cut short by a kill, and made again", cut_short, at_most=ends["crash"])
    yield Row("Any other repeats", others, exactly=0)
    right = sum(result == latest.get(number) for number, result in enumerate(run["result"] or ()))
    yield Row("Results that are those of each step's last call", right, exactly=STEPS)


SECTIONS = {"long-run": long_run}
