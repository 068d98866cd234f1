"""Command jobs in the harness, from the hint to the run's end, with the real processes of each attempt."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from runbell.testing import Harness
from tests.benchmarks.rows import Row
from tests.runtime.commands.printed import assistant, result

REPEATS = 5
MB = 1024 * 1024


def _claude(messages: int) -> str:
    said = [{"type": "text", "text": "a" * 1000}]
    lines = [*(assistant(str(n), content=said) for n in range(messages)), result((1000, 100, 0.01))]
    return "".join(json.dumps(each) + "\n" for each in lines)


def _measure(what: str, command: list[str], size: int = 1024, printed: str = "") -> Row:
    job = {"command": command, "protocol": "claude" if printed else "json"}
    app = {"sources": {"s": {}}, "jobs": {"j": job}, "triggers": {"t": {"source": "s", "job": "j"}}}
    times = []
    with TemporaryDirectory() as folder:
        Path(folder, "printed").write_text(printed)
        (path := Path(folder, "runbell.yaml")).write_text(json.dumps(app))
        with Harness(path) as h:
            for _ in range(REPEATS + 1):
                h.send("s", "asked", os.urandom(size // 2).hex())
                began = time.monotonic()
                h.deliver("runs")
                times.append((time.monotonic() - began) * 1000)
            assert [run["status"] for run in h.runs()] == ["succeeded"] * len(times)
    return Row(what, median(times[1:]), "ms", note=f"{min(times[1:]):.0f} to {max(times[1:]):.0f}")


def command_jobs() -> Iterator[Row]:
    """Command jobs, wall time of an attempt

    The median of five attempts. Each starts a new Python process to watch its command.
    """
    yield _measure("`true`, with an event of 1 KB", ["true"])
    yield _measure("`wc`, with an event of 3 MB", ["wc", "-c"], 3 * MB)
    for size in (10, 100):
        yield _measure(f"{size} MB of output", ["sh", "-c", f"yes a line | head -c {size * MB}"])
    for messages in (1, 1000, 10_000):
        what = f"A stand-in for `claude`, messages of 1 KB: {messages:,}"
        yield _measure(what, ["cat", "printed"], printed=_claude(messages))


SECTIONS = {"command-jobs": command_jobs}
