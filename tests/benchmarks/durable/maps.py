"""What each item of a `map` costs, and whether its cases keep to their rate."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from runbell.core.store import run_items
from runbell.parsing.times import SECOND
from tests.benchmarks.meter import Usage
from tests.benchmarks.rows import Row
from tests.benchmarks.simulation import simulation

SIZES = (1000, 10_000)
RUNS, PER = 20, 5 * SECOND
MORE, MORE_BYTES = 1.05, 1.20
"""What still counts as the same, as for calls in `schedules` and for bytes in `rated`."""
YAML = f"""
sources:
  start: {{}}
  customers: {{queue: {{}}}}
jobs:
  total: {{handler: "bench_jobs:total"}}
  double: {{handler: "bench_jobs:double"}}
triggers:
  total: {{source: start, job: total}}
  double: {{source: customers, job: double, rate: {{runs: {RUNS}, per: {PER}ms}}}}
"""


@dataclass
class Mapped:
    size: int
    usage: Usage
    """From the event that starts the run to the run's end, with the tick's and the heartbeat's."""
    invocations: int
    starts: list[int]
    """By the cases' own notes."""
    once: int
    right: int
    resumes: int

    def each(self) -> dict[str, float]:
        usage = self.usage
        totals = {
            "Calls": usage.calls.total(),
            "KB": usage.bytes / 1024,
            "Write units": usage.write_units.total(),
            "Read units": usage.read_units,
            "Invocations": self.invocations,
        }
        return {name: total / self.size for name, total in totals.items()}


def mapped(size: int) -> Mapped:
    starts, called, entered, given = [], Counter(), [], []

    def double(run):
        starts.append(sim.now)
        called[run.event.data] += 1
        return 2 * run.event.data

    def total(run):
        entered.append(run.attempt)
        given.append([each.result for each in run.map("double", "customers", range(size))])

    with simulation(YAML, total=total, double=double) as sim:
        sim.send("start", "month.ended")
        with sim.metering() as usage:
            sim.run_until(lambda: given and sim.is_at_rest(), f"{3 * size // RUNS * PER + 600_000}ms")
        invocations = sim.invocations.total()
        sim.run_for("5m")  # For a second resumption to show.
        [run] = sim.stored(run_items.runs_partition("default", "total"))
    results = given[0] if run["status"] == "succeeded" else []
    right = sum(result == 2 * item for item, result in enumerate(results))
    return Mapped(size, usage, invocations, starts, [*called.values()].count(1), right, len(entered) - 1)


def most_in_a_window(starts: list[int], per: int) -> int:
    starts = sorted(starts)
    return max((bisect_left(starts, start + per) - n for n, start in enumerate(starts)), default=0)


def maps() -> Iterator[Row]:
    """A `map` under a rate

    It runs on the simulated stack of simulation.py. It is counted from the run's first hint to its end, with
    calls of 10 ms and a rate of 20 runs in 5 s. Each item is an event, a run that waits in line for its
    rate, and an outcome in the join.
    """
    small, large = both = [mapped(size) for size in SIZES]
    for name, few in small.each().items():
        most = round(few * (MORE_BYTES if name == "KB" else MORE), 2)
        yield Row(f"{name} for each of {small.size:,} items", few)
        yield Row(f"{name} for each of {large.size:,}", large.each()[name], at_most=most)
    for each in both:
        of, seconds = f"Of {each.size:,}", (max(each.starts) - min(each.starts)) / SECOND
        most = most_in_a_window(each.starts, PER)
        yield Row(
            f"{of}, most starts in any {PER // SECOND} s", most, at_most=RUNS, note=f"over {seconds:,.0f} s"
        )
        yield Row(f"{of}, cases called exactly once", each.once, exactly=each.size)
        yield Row(f"{of}, results that are right and in order", each.right, exactly=each.size)
        yield Row(f"{of}, times that the run resumed", each.resumes, exactly=1)


SECTIONS = {"map": maps}
