"""What a small step costs: in calls and units, in CPU beside DBOS's, in dollars, and to resume."""

import itertools
import json
import os
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from statistics import median

from runbell.core.store import keys, run_items
from tests import support
from tests.benchmarks import costs, deployed, functions, peers, sample
from tests.benchmarks.deployed import Function
from tests.benchmarks.meter import Usage, metering
from tests.benchmarks.rows import Row
from tests.benchmarks.simulation import as_batch, simulation

CODE = """
def look_up(number):
    return {"invoice": f"in_{number:08}", "status": "open", "amount": 1999}

def steps(run):
    for number in range(COUNT):
        run.step(f"look up invoice {number}", look_up, number)
"""
YAML = sample.YAML.replace("bench_jobs:nothing", "bench_jobs:steps")
FEW, MANY = 3, 103
TURNS, IN_A_ROW = 21, 7
RESUMED = (0, 1000, 9999)
"""The last leaves room for the sleep, within a run's 10,000 calls."""


def code(count: int) -> str:
    return CODE.replace("COUNT", str(count))


def small_steps(run, count: int) -> None:
    """The job of `CODE`, for a simulation."""
    module = {"COUNT": count}
    exec(CODE, module)
    module["steps"](run)


def counted(count: int) -> Usage:
    """What a warm worker uses for a run of so many steps."""
    with sample.harness(YAML, code(count)) as h:
        h.invoke("ingest", sample.signed(0))
        h.drain()
        h.invoke("ingest", sample.signed(1))
        [hint] = support.hints(h, raw=True)
        with metering(h.engine) as usage:
            h.invoke("worker", as_batch(hint))
        assert support.states(h) == ["succeeded"] * 2
        assert len(h.steps(h.runs()[1]["id"])) == count
    return usage


@contextmanager
def _runbell(count: int) -> Iterator[tuple[Callable[[], float], Function]]:
    """The deployed worker, with its job's process. Yields what makes a run and answers its CPU."""
    app = sample.write_app(deployed.scratch() / f"steps-{count}", YAML, code(count)).parent
    with (
        deployed.stack(YAML, "runbell.dev.tuning", code(count)) as engine,
        Function(deployed.artifact("Ingest"), functions.INGEST, engine.settings) as ingest,
        Function(
            deployed.artifact("Worker"), functions.WORKER, engine.settings | {"RUNBELL_APP": str(app)}
        ) as worker,
    ):
        seeds = itertools.count()

        def run() -> float:
            ingest(sample.signed(next(seeds)))
            return worker(functions._hint(engine, engine.queue("runs").url))["cpu"]

        yield run, worker
        functions._check_all_succeeded(engine, next(seeds))
        last = engine.table.first(run_items.runs_partition("default", "fulfil-orders"), reverse=True)
        assert len([*engine.table.query(keys.partition("default", "step", last["sk"]))]) == count


@contextmanager
def _dbos(url: str) -> Iterator[Callable[[int], float]]:
    """On the same Python as the deployed worker."""
    apart = ("run", "--no-project", "--isolated", "--python", deployed.python(), "--with", peers.DBOS)
    command = (os.environ["UV"], *apart, "python", "-B", "steps_with_dbos.py", url)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=deployed.HERE / "baseline", **pipes) as process:

        def run(count: int) -> float:
            print(count, file=process.stdin, flush=True)
            return next(float(line.split()[1]) for line in process.stdout if line.startswith("cpu "))

        yield run


@cache
def timed() -> tuple[dict[tuple[str, int], list[float]], dict[str, float]]:
    """Each turn's CPU for a run, by system and steps, and the worker's log for a run of `FEW`."""
    times, players, workers = defaultdict(list), {}, {}
    with ExitStack() as stack:
        for count in (FEW, MANY):
            players["Runbell", count], workers[count] = stack.enter_context(_runbell(count))
        if url := os.environ.get(peers.POSTGRES):
            dbos = stack.enter_context(_dbos(url))
            players |= {("DBOS", count): lambda count=count: dbos(count) for count in (FEW, MANY)}
        for _, (name, play) in itertools.product(range(1 + TURNS), players.items()):
            times[name].append(median(play() for _ in range(IN_A_ROW if name[1] == FEW else 1)))
    log, runs = workers[FEW].log.read_bytes(), (1 + TURNS) * IN_A_ROW
    warm = {name: each[1:] for name, each in times.items()}
    return warm, {"log": len(log) / runs, "log_lines": log.count(b"\n") / runs}


def step() -> Iterator[Row]:
    """A small step

    The step returns three short fields. Its CPU is the difference between runs of 103 steps and of 3,
    divided by 100, as the median of 21 turns that the two systems take in alternation. Both reach their
    store over loopback without TLS, and neither figure includes the store's own CPU. Runbell's is that of
    the deployed worker and its job's process, and DBOS's that of every thread of its one process. The whole
    runs are less alike, since DBOS's workflow is started directly, with no queue or limit.
    """
    none, many = counted(0), counted(MANY)
    calls, units = many.calls - none.calls, many.write_units - none.write_units
    yield Row("AWS calls", calls.total() / MANY, at_most=1, note=", ".join(calls))
    note = f"the item is {many.largest['step']} bytes"
    yield Row("Write units, indexes included", units.total() / MANY, at_most=1, note=note)
    yield Row("Read units", (many.read_units - none.read_units) / MANY)
    times, each = timed()[0], {}
    for system in dict.fromkeys(system for system, _ in times):
        few, more = times[system, FEW], times[system, MANY]
        turns = sorted((b - a) / (MANY - FEW) for a, b in zip(few, more, strict=True))
        each[system] = median(turns)
        note = f"{turns[0]:.2f} to {turns[-1]:.2f}; a whole run of {FEW} steps takes {median(few):.1f} ms"
        yield Row(f"CPU, {system}", each[system], "ms", note=note)
    if "DBOS" in each:
        yield Row("CPU against DBOS's", each["Runbell"] / each["DBOS"], "x")
    else:
        yield Row("Turns of DBOS", 0, note=f"skipped: {peers.POSTGRES} is not set")


def bill() -> Iterator[Row]:
    """The bill for a million runs of three steps

    The method is that of `bill`. These runs end in their first attempt. One that waits or is retried costs
    more.
    """
    times, logged = timed()
    figures = functions.warm_figures() | {"worker": logged | {"cpu": median(times["Runbell", FEW])}}
    every = costs.per_event(sample.KB, code(FEW).replace("def steps", "def nothing"))
    assert every[1].write_units["step"], "the job made no step"
    parts = {name: dollars for name, dollars in costs.priced(every, figures).items() if dollars}
    yield from (Row(name, dollars, "$") for name, dollars in parts.items())
    yield Row("In all", sum(parts.values()), "$", at_most=16)


def resumed(count: int) -> tuple[Counter, Usage]:
    """After a sleep, on a new worker: the calls until the job is past what it kept, and all until it ends."""
    caught_up = Counter()

    def steps(run):
        small_steps(run, count)
        run.sleep("rest", "1d")
        caught_up.update(usage.calls)

    with simulation(YAML.replace("job: fulfil}", "job: fulfil, timeout: 14m}"), steps=steps) as sim:
        runs = run_items.runs_partition("default", "fulfil-orders")
        sim.invoke("ingest", sample.signed(0))
        sim.run_until(sim.is_at_rest, "10m")
        [run] = sim.stored(runs)
        assert run["reason"] == "sleep", run
        sim.wake(run["sk"])
        with sim.metering() as usage:
            sim.call(sim.environment(), "worker", as_batch(json.dumps(run_items.hint("default", run["sk"]))))
        assert [run["status"] for run in sim.stored(runs)] == ["succeeded"]
    return caught_up, usage


def resume() -> Iterator[Row]:
    """Resuming a run on a new worker

    It runs on the simulated stack of simulation.py. The run has slept, and the worker has never met its
    trigger. The count begins with the hint, so it includes taking a slot and claiming the run, but not
    ending the sleep. Steps are read in pages of 1 MB.
    """
    for count in RESUMED:
        calls, whole = resumed(count)
        note = (
            f"{whole.calls.total()} to the run's end, with {whole.read_units:g} read units, "
            f"{whole.bytes / 1024:,.0f} KB and {whole.cpu:.0f} ms of CPU"
        )
        target = {"at_most": 9} if count == 1000 else {}
        yield Row(f"Calls to get past {count:,} small steps", calls.total(), note=note, **target)


SECTIONS = {"step": step, "step-bill": bill, "resume": resume}
