"""What the tick and the heartbeat cost as schedules grow in number."""

import time
from collections import Counter
from collections.abc import Iterator

from runbell.core.store import engine as engines
from runbell.core.store import keys
from runbell.dev.invocations import Context, sqs_event
from runbell.handlers import heartbeat, tick
from runbell.parsing.times import MINUTE, parse_time
from tests import support
from tests.benchmarks import deployed, sample
from tests.benchmarks.rows import Row

NOON = parse_time("2027-01-01T12:00:00Z")
JOBS = 'jobs: {fulfil: {handler: "bench_jobs:nothing"}}\n'
FEW, SOME, MANY = 10, 1000, 10_000


class Clock:
    """The handlers on ministack, on a clock that the benchmark sets. Timers are sent without their delay."""

    def __init__(self, engine) -> None:
        self.engine, self.calls = engine, []
        self.sqs = engine.clients.make("sqs")  # Lambda's own polling is not counted.
        engine.clients("sqs").meta.events.register("before-parameter-build.sqs.SendMessageBatch", _at_once)
        for service in ("dynamodb", "sqs", "sns"):
            engine.clients(service).meta.events.register("before-call", self._note)

    def _note(self, model, **_) -> None:
        self.calls.append(model.name)

    def invoke(self, function, now: int, event: dict | None = None) -> int:
        """Answers how many calls it made."""
        self.engine.now, before, previous = lambda: now, len(self.calls), engines.use(self.engine)
        try:
            reply = function.handler(event or {}, Context("bench", 60))
        finally:
            engines.use(previous)
        assert not (reply or {}).get("batchItemFailures")
        return len(self.calls) - before

    def deliver_timers(self, now: int) -> int:
        url, calls = self.engine.queue("timers").url, 0
        while messages := self.sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages"):
            calls += self.invoke(tick, now, sqs_event(messages))
            done = [{"Id": str(n), "ReceiptHandle": each["ReceiptHandle"]} for n, each in enumerate(messages)]
            self.sqs.delete_message_batch(QueueUrl=url, Entries=done)
        return calls

    def runs_by_trigger(self) -> Counter:
        return Counter(map(keys.name_of, self.engine.table.query("default#runs", index="list")))


def _at_once(params, **_) -> None:
    for entry in params["Entries"]:
        entry.pop("DelaySeconds", None)


def _measure(count: int) -> dict[str, float]:
    triggers = "".join(f"  t{n}: {{cron: '0 12 * * *', job: fulfil}}\n" for n in range(count))
    start = NOON - 4 * MINUTE
    with deployed.stack(
        f"{JOBS}triggers:\n{triggers}", "runbell.dev.tuning", now=lambda: start, owns_process=False
    ) as engine:
        clock = Clock(engine)
        for now in (start, start + MINUTE):  # The second minute is as any later one.
            idle = {each.__name__.rpartition(".")[2]: clock.invoke(each, now) for each in (tick, heartbeat)}
        # The worst case: the tick of that minute comes before any timer, and sends each again.
        firing = clock.invoke(tick, NOON - MINUTE) + clock.invoke(tick, NOON) + clock.deliver_timers(NOON)
        once = sum(runs == 1 for runs in clock.runs_by_trigger().values())
    return idle | {"once": once, "firing": firing / count}


def schedules() -> Iterator[Row]:
    """Many schedules

    The real handlers run on ministack, on a clock that the benchmark sets. It takes the worst order, in
    which the minute's tick comes before every timer and so sends each again.
    """
    few, some, many = map(_measure, (FEW, SOME, MANY))
    for name in ("tick", "heartbeat"):
        yield Row(f"Calls of a {name} with {FEW} schedules, none due", few[name])
        yield Row(f"Calls of a {name} with {MANY:,} schedules, none due", many[name], at_most=few[name])
    yield Row(f"Of {MANY:,} due in one minute, those that fired exactly once", many["once"], exactly=MANY)
    yield Row(f"Calls for each of {SOME:,} due in one minute", some["firing"])
    linear = round(some["firing"] * 1.05, 2)
    yield Row(
        f"Calls for each of {MANY:,} due in one minute", many["firing"], at_most=linear, note="within 5%"
    )


def harness() -> Iterator[Row]:
    """The test harness

    Nearly all of it is moto. Minutes in which nothing is due are passed over.
    """
    started = time.process_time()
    with sample.harness(f"{JOBS}triggers: {{hourly: {{cron: '@hourly', job: fulfil}}}}") as h:
        yield Row("CPU to start, after imports", time.process_time() - started, "s")
        started = time.process_time()
        h.advance("1d")
        yield Row("CPU for a simulated day of an hourly schedule", time.process_time() - started, "s")
        assert support.states(h) == ["succeeded"] * 24


SECTIONS = {"schedules": schedules, "harness": harness}
