"""`runbell mcp` as a process of its own, called by the official client."""

import json
import time
from collections.abc import Iterator
from unittest.mock import patch

import psutil

from runbell.cli.mcp import replies, server
from runbell.core.store import tokens
from tests.benchmarks import sample
from tests.benchmarks.commands import serving
from tests.benchmarks.rows import Row, amount
from tests.benchmarks.workspace import SCALES, Workspace, workspace
from tests.cli.assistant import on_stdio

ROUNDS = 10
"""The system counts another process's CPU in hundredths of a second."""
EVENTS = (sample.KB, 3 * sample.KB**2)
_STEPS = """
_work = work

def work(run):
    if run.event.type != "steps":
        return _work(run)
    run.step("whole", lambda: run.event.data)
    for number, line in enumerate(run.event.data["lines"][:100]):
        print(run.step(f"line {number}", lambda: line))
"""


def _calls(space: Workspace, size: int) -> dict[str, tuple[str, dict]]:
    ids = space.trouble()
    assert space.h.send("s2", "steps", json.loads(sample.order(0, size))).status == 200
    space.h.advance("2m")
    [big], dead = space.api("GET", "/runs?trigger=t2&limit=1")["items"], {"trigger": "t1", "status": "dead"}
    assert big["status"] == "succeeded", big
    calls = {
        "list_alerts": {},
        "get_triggers": {"limit": 100},
        "list_runs": {"limit": 100},
        "list_runs, by error": {"group_by": "error"},
        "get_run": {"id": big["id"]},
        "get_run, a part of its event": {"id": big["id"], "part": "event/data"},
        "get_steps": {"id": big["id"], "limit": 100},
        "get_usage": {"limit": 100},
        "send_event": {"source": "s0", "type": "order", "id": "again", "data": space.data},
        "run_trigger": {"trigger": "t0", "request_id": "again", "data": space.data},
        "pause": {"scope": "trigger", "name": "t0"},
        "resume": {"scope": "trigger", "name": "t0"},
        "replay": {"id": ids["dead"]},
        "replay, a count": dead,
        "cancel, a count": {"trigger": "t0", "status": "queued"},
    }
    return {
        "`{}`{}{}".format(*name.partition(",")): (name.split(",")[0], each) for name, each in calls.items()
    }


def _measure(scale: int, size: int) -> tuple[dict[str, float], int, set[str]]:
    """Milliseconds by row, the bytes of the largest reply, and the tools that were called."""
    with patch("sys.stdout"), workspace(scale, _STEPS) as space, serving(space.h) as url:
        calls, largest = _calls(space, size), 0
        token = tokens.create(space.h.engine, "default", "bench", tokens.SCOPES)
        started = time.monotonic()
        with on_stdio({"RUNBELL_URL": url, "RUNBELL_TOKEN": token}) as call:
            times = {"Start, wall time until the tools are listed": (time.monotonic() - started) * 1000}
            [process] = (each for each in psutil.Process().children() if "mcp" in each.cmdline())

            def cpu() -> float:
                return sum(process.cpu_times()[:2]) * 1000

            times["Start"] = cpu()
            call("list_alerts")
            times["The first call"] = cpu() - times["Start"]
            for label, (tool, arguments) in calls.items():
                before = cpu()
                largest = max(largest, *(call(tool, **arguments).size for _ in range(ROUNDS)))
                times[label] = (cpu() - before) / ROUNDS
    return times, largest, {tool for tool, _ in calls.values()}


def mcp() -> Iterator[Row]:
    """`runbell mcp`

    Times are the CPU of that process, without the API's, and each tool's is the mean of ten calls. Lists ask
    for 100 items. The large is ten times the usual size, and its run has an event of 3 MB, one step that
    kept all of it, and 100 small steps. Most of the start is importing the SDK, which no other command
    loads.
    """
    (small, _, tools), (large, largest, _) = map(_measure, SCALES, EVENTS)
    for label, spent in small.items():
        yield Row(label, round(spent), "ms", note=f"{amount(round(large[label]), 'ms')} on the large")
    yield Row("The largest reply", largest, "bytes", at_most=replies.MOST)
    yield Row("Tools timed", len(tools), exactly=len(server.TOOLS))


SECTIONS = {"mcp": mcp}
