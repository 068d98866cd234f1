"""How soon a runner starts, stops and is missed, and what it costs."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from runbell.runner import service
from runbell.runner.stack import REPORT_EVERY
from runbell.testing import Harness
from tests.benchmarks import costs
from tests.benchmarks.live import at_once
from tests.benchmarks.meter import Usage, metering
from tests.benchmarks.rows import Row
from tests.dev.client import eventually
from tests.runner.live import pools
from tests.runner.support import DONE, by_hand, pooled, work
from tests.support import send

IDLE = ["a", "b", "c", "d"]
SETTLED = service.LONGEST_POLL / service.SLOWING + 2
"""Seconds without work after which a runner polls at its slowest."""
CALLS = 50


def _spread(what: str, seconds: list[float], at_most: float) -> Row:
    note = f"the slowest of {len(seconds)}; the median is {statistics.median(seconds):.2f} s"
    return Row(what, max(seconds), "s", at_most=at_most, note=note)


def _start(dev, trigger: str, event: str, **data) -> float:
    sent = time.time()
    dev.post(trigger, event, **data)
    return dev.mark(trigger, event, "start")["at"] - sent


def runners() -> Iterator[Row]:
    """Runners

    These are wall times, with real runner processes against `runbell dev`. An idle runner has had no work
    for 42 s, and so polls every 4 s. The cancel and the death each come just after a renewal, which is the
    worst moment.
    """
    triggers = {name: {"job": "quick"} for name in IDLE} | {"gated": {"retry": {"attempts": 1}}}
    with pools(triggers, **{name: name for name in IDLE}) as dev:
        for runner in [dev.runner(name, slots=1 + (name == "b")) for name in IDLE]:
            runner.says("serving")

        def idly(name: str) -> list[float]:
            """The first starts the job's process. Each meets another moment between two polls."""
            times = []
            for turn in range(3):
                time.sleep(SETTLED + (IDLE.index(name) + turn / 3) * service.LONGEST_POLL / len(IDLE))
                times.append(_start(dev, name, f"idle{turn}"))
            return times

        idle = [each for times in at_once(idly, IDLE) for each in times]
        yield _spread("From a webhook to its job's start, on an idle runner", idle, 5)
        dev.post("b", "long", seconds=100)
        _start(dev, "b", "warm")
        beside = [time.sleep(7 + n / 15) or _start(dev, "b", f"beside{n}") for n in range(10)]
        yield _spread("The same, on one that has a long job and a free slot", beside, 1)
        dev.burst("a", range(50), seconds=0.2)
        dev.until_moved("a", "succeeded", 53)
        marks = dev.marks("a")[6:]
        gaps = [start["at"] - end["at"] for end, start in zip(marks[1::2], marks[2::2], strict=False)]
        yield _spread("From one job's end to the next one's start, with a backlog", gaps, 1)

        runner = dev.runner()
        dev.post("gated", "cancelled")
        started = dev.mark("gated", "cancelled", "start")
        eventually(lambda: dev.api("GET", f"/v1/runs/{started['run']}")["history"][0]["log"])
        since = time.time()  # It has just renewed.
        dev.api("POST", f"/v1/runs/{started['run']}/cancel")
        eventually(lambda: not psutil.pid_exists(started["pid"]))
        yield Row("From a cancel to the end of the job's process", time.time() - since, "s", at_most=20)
        dev.post("gated", "orphan")
        started = dev.mark("gated", "orphan", "start")
        eventually(lambda: dev.api("GET", f"/v1/runs/{started['run']}")["history"][0]["log"])
        runner.kill()
        since = time.time()
        dev.until_moved("gated", "crash", 1)
        yield Row("From a runner's death to its run's crash", time.time() - since, "s", at_most=90)


def _each(used: Usage, requests: int, function: str = "admin") -> float:
    """Dollars for a million times what was used, in `CALLS` rounds of so many requests or messages."""
    compute = costs._compute(function, used.cpu / CALLS, used.calls.total() / CALLS)
    compute += costs.INVOKE * (requests - 1)
    logs = requests * costs.LAMBDA_LOG_BYTES * 1e6 / costs.GB * costs.LOG_GB
    table = used.write_units.total() * costs.WRITE + used.read_units * costs.READ
    messages = 3 * used.of("sqs") * (costs.SQS + costs.FAIR_SQS)
    return compute + logs + (table + messages) / CALLS + (costs.HTTP * requests if function == "admin" else 0)


def runner_costs() -> Iterator[Row]:
    """What a runner costs

    The requests are counted in the harness, and priced as in `bill`. The run is one of a backlog, and its
    job does nothing. Left out are the machine, the tick's look at each run's lease, the heartbeat's look at
    each pool, and the log of a job that keeps printing.
    """
    with TemporaryDirectory() as folder:
        Path(folder, "runbell.yaml").write_text(pooled("timeout: 1h"))
        Path(folder, "jobs.py").write_text("def job(run): pass")
        with Harness(Path(folder, "runbell.yaml")) as h:
            runner = by_hand(h)
            send(h, 0)
            work(h, runner)

            def metered(call) -> Usage:
                with metering(h.engine) as used:
                    for _ in range(CALLS):
                        call()
                return used

            poll, report = metered(lambda: runner.claim(())), metered(lambda: runner.report("serving", ()))
            month = costs.MINUTES * 60 / 1e6
            polls = month / (service.LONGEST_POLL * 0.975)
            idle = polls * _each(poll, 1) + month / REPORT_EVERY * _each(report, 1)
            yield Row("AWS calls for an idle poll", poll.calls.total() / CALLS)
            yield Row("An idle runner, for a month", idle, "$", at_most=2, note=f"{polls * 1e6:,.0f} polls")

            send(h, *range(CALLS))
            with metering(h.engine) as lining_up:
                while h.deliver("timers"):
                    pass
            made = metered(lambda: runner.claim(()).finish(DONE))
            units = lining_up.write_units.total() + made.write_units.total()
            yield Row(
                "AWS calls for a run, after its event is stored",
                (lining_up.calls + made.calls).total() / CALLS,
            )
            yield Row("Its write units", units / CALLS)
            yield Row("A million such runs", _each(lining_up, 1, "tick") + _each(made, 2), "$")

            send(h, 0)
            h.drain()
            hold, numbers = runner.claim(()), iter(range(CALLS))

            def step() -> None:
                call = {"within": [], "name": f"s{next(numbers)}"}
                hold._exchange({"do": "begin_step", "with": [call]})
                hold._exchange({"do": "keep_step", "with": [call, 1, False, None, []]})

            steps, renewals = metered(step), metered(lambda: hold.call("renew", {}, 0))
            yield Row("AWS calls for a small step", steps.calls.total() / CALLS, note="in two requests")
            yield Row("A million such steps", _each(steps, 2), "$")
            yield Row(
                "Holding a run that logs nothing, for 100 hours",
                _each(renewals, 1) * 360_000 / 7.5 / 1e6,
                "$",
            )


SECTIONS = {"runners": runners, "runner-costs": runner_costs}
