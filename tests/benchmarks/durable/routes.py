"""The routes and the harness's calls for durable runs, on small inputs and on large."""

import base64
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

from runbell.runtime.steps import MAX_RESULT
from tests.benchmarks import routes, sample
from tests.benchmarks.durable.steps import CODE, small_steps
from tests.benchmarks.meter import Usage
from tests.benchmarks.rows import Row, amount
from tests.benchmarks.simulation import simulation

ROUNDS = 3
INPUTS = ((10, 10, sample.KB), (9999, 1000, MAX_RESULT))
"""A run's steps, the open questions, and the bytes of one step's result."""
IN_HARNESS = ((10, 10), (1000, 100))
YAML = """
sources: {s: {}}
jobs: {j: {handler: "bench_jobs:job"}}
triggers: {t: {source: s, job: j, timeout: 14m}}
"""
JOB = """
def job(run):
    if run.event.type == "ask":
        return run.ask("chase", "Chase this invoice?", data=look_up(1), choices=["chase", "waive"]).value
    steps(run)
    run.sleep("rest", "1d")
"""


def _job(run):
    if run.event.type == "ask":
        run.ask("chase", "Chase this invoice?", data=run.event.data, choices=["chase", "waive"])
    elif run.event.type == "large":
        run.step("large", _text, run.event.data)
    else:
        small_steps(run, run.event.data)
        run.sleep("rest", "1d")


def _text(size: int) -> str:
    """So many bytes as JSON, which hardly compress."""
    return base64.b64encode(random.Random(0).randbytes(size)).decode()[: size - 2]


def _measure(steps: int, questions: int, size: int) -> dict[str, Usage]:
    """The quickest round, since the very first also loads the route's code."""
    used = defaultdict(list)

    def request(method: str, path: str, body: dict | None = None, case: str = "") -> dict:
        with sim.metering() as usage:
            reply = sim.api(method, f"/v1{path}", body)
        assert reply.status == 200, reply.text
        used[f"`{routes._label(method, path)}`{case}"].append(usage)
        return reply.json()

    def make(type: str, data: object) -> str:
        sim.send("s", type, data)
        sim.run_until(sim.is_at_rest, "10m")
        return sim.api("GET", "/v1/runs?limit=1").json()["items"][0]["id"]

    with simulation(YAML, job=_job) as sim:
        for number in range(questions):
            sim.send("s", "ask", {"invoice": number})
            sim.run_for("100ms")
        long, large = make("steps", steps), make("large", size)
        for _ in range(ROUNDS):
            assert len(request("GET", f"/runs/{long}/steps?limit=100")["items"]) == min(steps + 1, 100)
            request("GET", f"/runs/{long}/steps?limit=100&order=newest")
            request("GET", f"/runs/{large}/steps", case=", with one result")
            request("GET", f"/runs/{long}", case=", as it sleeps")
            request("GET", "/questions?limit=100")
            first = request("GET", "/questions?limit=100&status=open")["items"][0]["id"]
            request("GET", f"/questions/{first}")
            request("POST", f"/questions/{first}/answer", {"value": "chase"})
        for run in (*(make("steps", 0) for _ in range(ROUNDS)), long):
            request("POST", f"/runs/{run}/wake")
    wakes = next(label for label in used if "wake" in label)
    del used[wakes][:-1]  # A run can be woken only once, so the others loaded the route.
    return {label: min(each, key=lambda usage: usage.cpu) for label, each in used.items()}


def api() -> Iterator[Row]:
    """The routes of durable runs, CPU

    Small is a run of 10 steps and 10 open questions, and large is 9,999 steps and 1,000 questions. Pages
    hold up to 100. Times are the warm handler's, less the emulator's.
    """
    small, large = (_measure(*each) for each in INPUTS)
    for label, usage in small.items():
        calls = f"{usage.calls.total()} and {large[label].calls.total()} calls"
        yield Row(label, usage.cpu, "ms", note=f"{amount(large[label].cpu, 'ms')} on the large; {calls}")
    timed = {label.split("`")[1].partition("?")[0] for label in small}
    covered = sum(f"{each.method} {each.openapi_path}" in timed for each in routes.DURABLE)
    yield Row("Routes timed", covered, exactly=len(routes.DURABLE))


def _in_harness(steps: int, questions: int) -> dict[str, float]:
    times = {}

    def timed(what: str, call: Callable, *arguments: object):
        before = time.process_time()
        answer = call(*arguments)
        times[what] = (time.process_time() - before) * 1000
        return answer

    with sample.harness(YAML, CODE.replace("COUNT", str(steps)) + JOB) as h:
        h.send("s", "steps")
        timed("`h.drain`, to make the steps", h.drain)
        [run] = h.runs()
        for _ in range(questions):
            h.send("s", "ask")
        timed("`h.drain`, to ask the questions", h.drain)
        assert len(timed("`h.steps`", h.steps, run["id"])) == steps + 1
        asked = timed("`h.questions`", h.questions)
        assert len(asked) == questions
        timed("`h.answer`", h.answer, asked[0]["id"], "chase")
        timed("`h.wake`", h.wake, run["id"])
        timed("`h.drain`, to resume those two runs", h.drain)
        assert [each["status"] for each in h.runs()].count("succeeded") == 2
    return times


def harness() -> Iterator[Row]:
    """The harness's calls for durable runs, CPU

    Each is timed once and includes moto, as a test would find it.
    """
    _in_harness(1, 1)  # It loads moto and the routes.
    small, large = (_in_harness(*each) for each in IN_HARNESS)
    for what, cpu in small.items():
        yield Row(what, cpu, "ms", note=f"{amount(large[what], 'ms')} on the large")


SECTIONS = {"durable-routes": api, "durable-harness": harness}
