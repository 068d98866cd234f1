"""Events that race their waits, what waiting runs cost by the minute, and what ingest pays for them."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from statistics import median

from greenlet import getcurrent

from runbell.core.store import keys, run_items
from runbell.parsing.times import MINUTE, SECOND
from tests.benchmarks import sample
from tests.benchmarks.meter import Usage
from tests.benchmarks.rows import Row
from tests.benchmarks.simulation import Simulation, simulation

EVENTS, WAITING, HOOKS = 1000, 10_000, 50
BEFORE, AFTER = 80, 240
"""An event is sent up to so many milliseconds before or after its job calls `run.wait`."""
SLOW, QUICK = 40, 3
"""The mean milliseconds of a call by the worker that begins a wait, and of any other.

So an event can be stored, and its hint handled, between any two of that worker's calls.
"""
PHASES = (
    "before `run.wait` was called",
    "after that, and before the wait was registered",
    "after that, and before the run was stored as waiting",
    "once the run was waiting",
)
KINDS = {"sleep": "sleeps", "event": "events", "cases": "maps", "answer": "questions"}
"""By the reason that a run gives."""
YAML = """
owner: ops@example.com
sources:
  orders: {provider: hmac, secret: orders, entity: data.order}
  start: {}
  parts: {queue: {}}
jobs:
  wait: {handler: "bench_jobs:wait", waits_on: [orders]}
triggers:
  waits: {source: start, job: wait}
  parts: {source: parts, job: wait}
"""


def _order(number: int) -> dict:
    return json.loads(sample.order(number))


@dataclass
class Races:
    phases: Counter = field(default_factory=Counter)
    """Where each event's wait had got to as the event was stored."""
    given: dict[int, list] = field(default_factory=lambda: defaultdict(list))
    """By each run's number: the ids of the events that its waits gave it."""
    late: list[int] = field(default_factory=list)
    """From each event's being stored to its job's having it."""
    hints: Counter = field(default_factory=Counter)
    """By how many times they were delivered."""
    succeeded: int = 0


def raced(count: int) -> Races:
    """Each run waits twice for an order of its own, which is sent once. The second wait must get nothing."""
    races, senders, called, slow, stored_at, runs = Races(), {}, set(), set(), {}, {}

    def wait(run):
        number = run.event.data
        if number not in runs:
            runs[number] = run_items.run_key("default", run.id)
            sim.at(sim.now + sim.chance.randint(0, BEFORE + AFTER), partial(send, number))
            sim.sleep(BEFORE)
            slow.add(getcurrent())
            called.add(number)
        # No timeout comes in time to find an event that the first wait has missed.
        for name, timeout in (("first", "30d"), ("second", "3m")):
            event = run.wait(name, "orders", entity=_order(number)["order"], timeout=timeout)
            run.step(f"after the {name}", note, number, event)

    def note(number, event):
        if event:
            races.given[number].append(event.id)
            races.late.append(sim.now - stored_at[number])

    def send(number):
        senders[getcurrent()] = number
        assert sim.call(ingest, "ingest", sample.signed(number))["statusCode"] == 200

    def on_write(**_):
        if (number := senders.pop(getcurrent(), None)) is not None:
            stored_at[number] = sim.now
            is_registered = bool(sim.stored(keys.partition("default", "step", runs[number].sk)))
            is_waiting = sim.peek(runs[number])["status"] == "waiting"
            races.phases[PHASES[(number in called) + is_registered + is_waiting]] += 1

    def copies():
        races.hints[times := sim.chance.choices((0, 1, 2), (5, 4, 1))[0]] += 1
        return times

    def have_ended():
        return len(runs) == count and all("ended_at" in sim.peek(key) for key in runs.values())

    with simulation(YAML, wait=wait) as sim:
        ingest, sim.copies = sim.environment(), copies
        sim.latency = lambda: 1 + round(sim.chance.expovariate(1 / (SLOW if getcurrent() in slow else QUICK)))
        sim.engine.clients("dynamodb").meta.events.register("after-call.*.TransactWriteItems", on_write)
        for number in range(count):
            sim.send("start", "order.placed", number)
            sim.run_for("500ms")
        for _ in range(120):
            if not have_ended():
                sim.run_for("1m")
        races.succeeded = sum(sim.peek(key)["status"] == "succeeded" for key in runs.values())
    return races


def events() -> Iterator[Row]:
    """1,000 events sent around the start of their waits, with half of all hints lost

    It runs on the simulated stack of simulation.py. Each webhook is sent from 80 ms before its `run.wait` to
    240 ms after. That worker's calls take 40 ms on average and all others' take 3 ms, so a whole event can
    be stored and handled between any two of them. The wait's timeout never comes, so it cannot hide a miss.
    """
    races = raced(EVENTS)
    for phase in PHASES:
        yield Row(f"Stored {phase}", races.phases[phase], at_least=EVENTS // 20)
    note = f"of {races.hints.total():,}; {races.hints[2]:,} came twice"
    yield Row("Hints lost", races.hints[0], at_least=EVENTS, note=note)
    own = [races.given[number].count(_order(number)["id"]) for number in range(EVENTS)]
    yield Row("Events missed", own.count(0), exactly=0)
    yield Row("Events given twice", sum(times > 1 for times in own), exactly=0)
    yield Row("Events given to another's wait", len(races.late) - sum(own), exactly=0)
    yield Row("Runs that succeeded", races.succeeded, exactly=EVENTS)
    late = sorted(races.late) or [0]
    note = f"median {late[len(late) // 2] / SECOND:.2f} s"
    yield Row("Longest from an event to its job", late[-1] / SECOND, "s", note=note)


def _wait(run):
    match run.event.type:
        case "event":
            run.wait("paid", "orders", entity=run.id, timeout="30d")
        case "answer":
            run.ask("chase", "Chase this invoice?", choices=["chase", "waive"], timeout="30d")
        case "cases":
            run.map("parts", "parts", [1], timeout="30d")
        case _:
            run.sleep("rest", "30d")


def _waiting(sim: Simulation) -> Counter:
    runs = (
        run for name in ("waits", "parts") for run in sim.stored(run_items.runs_partition("default", name))
    )
    return Counter(run["reason"] for run in runs if run["status"] == "waiting")


def _idle_hour(sim: Simulation) -> list[int]:
    """The calls of each of its minutes. First, what the runs have set off is seen to."""
    sim.run_for("15m")
    sim.run_for(f"{(45 * SECOND - sim.now) % MINUTE or 1}ms")  # To between a heartbeat and a tick.
    minutes = []
    for _ in range(60):
        with sim.metering() as usage:
            sim.run_for("1m")
        minutes.append(usage.calls.total())
    return minutes


def idled(count: int) -> Iterator[tuple[Counter, list[int]]]:
    """With no runs, and then as each kind is added. A fifth are of each kind, and a fifth the maps' cases."""
    with simulation(YAML, wait=_wait) as sim:
        yield _waiting(sim), _idle_hour(sim)
        for kind in KINDS:
            for _ in range(count // 5):
                sim.send("start", kind)
                sim.run_for("200ms")
            minutes = _idle_hour(sim)
            yield _waiting(sim), minutes


def idle() -> Iterator[Row]:
    """An idle minute with 10,000 waiting runs

    It runs on the simulated stack of simulation.py. Every call is counted, in an hour that begins 15 minutes
    after the last run was sent. Half of the sleeps are the maps' cases. The questions add one reminder of
    their trigger's alert.
    """
    (_, none), *others = idled(WAITING)
    yield Row("Calls with no runs", median(none), note=f"{sum(none):,} in the hour")
    for waiting, minutes in others:
        kinds = ", ".join(f"{count:,} {KINDS[reason]}" for reason, count in waiting.items())
        note = f"{sum(minutes):,} in the hour; {kinds}"
        yield Row(f"Calls with {waiting.total():,}", median(minutes), at_most=median(none), note=note)
    yield Row("Runs that were waiting", waiting.total(), exactly=WAITING)
    *_, (_, one_each) = idled(5)
    idlest, few, many = (sum(calls > median(none) for calls in hour) for hour in (none, one_each, minutes))
    note = f"{idlest} with no runs; the target is that with one run of each kind"
    yield Row("Minutes of the hour with more calls", many, at_most=few, note=note)


def ingested(count: int, *, awaited: bool) -> tuple[Usage, Usage]:
    """What a warm ingest uses for events that each make a run, and then what their hints cost besides."""
    yaml = YAML.replace("source: start", "source: orders")
    with simulation(
        yaml if awaited else yaml.replace(", waits_on: [orders]", ""), wait=lambda run: None
    ) as sim:
        sim.invoke("ingest", sample.signed(count))
        sim.run_until(sim.is_at_rest, "10s")
        with sim.metering() as ingest:
            for number in range(count):
                assert sim.invoke("ingest", sample.signed(number))["statusCode"] == 200
        sim.latency = lambda: 0
        with sim.metering() as rest:
            sim.run_until(sim.is_at_rest, "10s")
    return ingest, rest


def ingest() -> Iterator[Row]:
    """An event on a source that a job waits on

    The average of 50 webhooks on the simulated stack. Each has an entity and makes a run, and no run waits
    for it.
    """
    (own, rest), (plain, plain_rest) = (ingested(HOOKS, awaited=awaited) for awaited in (True, False))
    assert own.write_units["pointer"], "the source is not awaited"
    calls = ", ".join(f"{name.partition('.')[2]} {count / HOOKS:g}" for name, count in own.calls.items())
    yield Row("AWS calls before the 200", own.calls.total() / HOOKS, at_most=2, note=calls)
    more = (own.write_units + rest.write_units).total() - (plain.write_units + plain_rest.write_units).total()
    yield Row("Write units more than on another source", more / HOOKS)
    yield Row("Calls more, after the 200", (rest.calls.total() - plain_rest.calls.total()) / HOOKS)


SECTIONS = {"wait-races": events, "wait-idle": idle, "wait-ingest": ingest}
