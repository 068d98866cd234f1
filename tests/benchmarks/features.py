"""Features that no other section takes through the harness, each on some things and on ten times as many."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest.mock import patch

from runbell.testing import Harness
from tests.benchmarks import sample
from tests.benchmarks.rows import Row, amount
from tests.support import counting

COUNTS = (5, 50)
YAML = """
sources: {s: {}, paid: {}, parts: {queue: {}}, notes: {}}
jobs:
  j: {handler: "bench_jobs:job", waits_on: [paid], env: {REGION: north}}
triggers:
  t: {source: s, job: j}
  parts: {source: parts, job: j}
  reported: {source: notes, job: j, report_to: [ops@example.com, "slack:orders"]}
  often: {every: 1h, start: "2026-01-01T00:00:00Z", job: j, data: 1}
"""
CODE = """
def job(run):
    if run.event.type == "map":
        return len(run.map("each", "parts", range(run.event.data)))
    if run.event.type == "wait":
        return run.wait("paid", "paid", entity=run.event.data, timeout="1d").data
    return run.event.data
"""
Work = Callable[[], object]


def _map(h: Harness, count: int) -> Work:
    """A case of a `map`"""
    h.send("s", "map", count)
    return h.drain


def _wait(h: Harness, count: int) -> Work:
    """A run that an event wakes"""
    for n in range(count):
        h.send("s", "wait", f"order-{n}")
    h.drain()
    for n in range(count):
        h.send("paid", "e", n, entity=f"order-{n}")
    return h.drain


def _report(h: Harness, count: int) -> Work:
    """A run with `report_to`, by email and to Slack"""
    h.set_secret("orders", "https://hooks.slack.com/services/T0/B0/bench")
    for n in range(count):
        h.send("notes", "e", n)
    return h.drain


def _backfill(h: Harness, count: int) -> Work:
    """A backfilled occurrence of `every`"""
    between = {
        "since": "2026-06-01T00:30:00Z",
        "until": f"2026-06-{1 + count // 24:02}T{count % 24:02}:30:00Z",
    }
    assert h.api("POST", "/v1/triggers/often/backfill", between).status == 200
    return h.drain


def _rename(h: Harness, count: int) -> Work:
    """A trigger that `h.deploy` renames, with a queued run"""
    path = Path(h.engine.settings["RUNBELL_APP"], "runbell.yaml")
    path.write_text(YAML + "".join(f"  a{n}: {{source: paid, job: j}}\n" for n in range(count)))
    h.deploy()
    h.send("paid", "e", 1)
    renamed = (f"  b{n}: {{source: paid, job: j, renamed_from: a{n}}}\n" for n in range(count))
    path.write_text(YAML + "".join(renamed))
    return h.deploy


def _each(prepare: Callable[[Harness, int], Work], count: int) -> tuple[float, float]:
    """CPU and AWS calls for each."""
    with patch("sys.stdout"), sample.harness(YAML, CODE) as h:
        work = prepare(h, count)
        with counting(h) as calls:
            started = time.process_time()
            work()
            cpu = (time.process_time() - started) * 1000
        h.drain()
        statuses = [run["status"] for run in h.runs()]
    assert statuses.count("succeeded") == len(statuses) >= count, statuses
    return cpu / count, calls.total() / count


def features() -> Iterator[Row]:
    """Maps, waits, reports, backfills and renames in the harness, CPU for each of 5"""
    _each(_report, 1)  # It loads moto and the handlers.
    for prepare in (_map, _wait, _report, _backfill, _rename):
        (cpu, calls), (large, more) = (_each(prepare, count) for count in COUNTS)
        note = f"{amount(large, 'ms')} for each of {COUNTS[1]}; {amount(calls)} and {amount(more)} calls"
        yield Row(str(prepare.__doc__), cpu, "ms", note=note)


SECTIONS = {"harness-features": features}
