"""What a run costs when it has to wait, as the limit and the backlog grow."""

import json
from collections.abc import Iterator

from runbell.core.runs.attempts import Outcome
from runbell.core.runs.shifts import Shift
from runbell.core.store import engine as engines
from runbell.dev.invocations import Context
from runbell.handlers import ingest
from runbell.parsing.times import SECOND
from tests import shortcuts, support
from tests.benchmarks import deployed, sample
from tests.benchmarks.meter import Usage, metering
from tests.benchmarks.rows import Row

LIMITS, BACKLOGS, RUNS = (5, 100, 1000), (200, 20_000), 100


def _app(rule: str) -> str:
    return sample.YAML.replace("job: fulfil}", f"job: fulfil, {rule}}}")


def _claim(h) -> list:
    """Each hint gets a worker of its own, which is then in the middle of its job."""
    shifts = [Shift(h.engine, hint) for hint in support.hints(h)]
    return [(shift, facts) for shift in shifts if (facts := shift.claim())]


def _less_polling(usage: Usage) -> Usage:
    """Lambda's own calls to the queue are priced apart."""
    del usage.calls["sqs.ReceiveMessage"], usage.calls["sqs.DeleteMessage"]
    return usage


def _behind_full_slots(limit: int, seconds: int) -> Usage:
    """Every slot stays busy. One of them passes through all that wait, whose jobs take so many seconds."""
    with sample.harness(_app(f"concurrency: {{limit: {limit}}}, timeout: 14m")) as h:
        with shortcuts.taken():
            running = []
            for seed in range(limit + 1):
                h.invoke("ingest", sample.signed(RUNS + seed))
                running += _claim(h)
            assert len(running) == limit
            shift, facts = running[-1]
            h.now += 2 * SECOND
            shift.finish(facts, Outcome("succeeded"))
            assert shift.claim() is None
            [(shift, facts)] = _claim(h)
        with metering(h.engine) as usage:
            for seed in range(RUNS):
                h.invoke("ingest", sample.signed(seed))
                assert _claim(h) == []
            h.now += 61 * SECOND
            for _ in range(RUNS):
                h.now += seconds * SECOND
                shift.finish(facts, Outcome("succeeded"))
                if not (facts := shift.claim()):
                    [(shift, facts)] = _claim(h)
        assert support.states(h).count("succeeded") == RUNS + 1
    return _less_polling(usage)


def _behind_busy_workers(limit: int) -> Usage:
    """No worker comes for over a minute, so the tick puts them in line. Its own calls are counted too."""
    with sample.harness(_app(f"concurrency: {{limit: {limit}}}")) as h:
        h.invoke("ingest", sample.signed(2 * RUNS))
        h.drain()
        with metering(h.engine) as usage:
            for seed in range(2 * RUNS):
                h.invoke("ingest", sample.signed(seed))
            h.now += 61 * SECOND
            h.invoke("tick")
            while h.deliver("runs"):
                pass
        assert support.states(h) == ["succeeded"] * (2 * RUNS + 1)
    return _less_polling(usage)


def waiting() -> Iterator[Row]:
    """A run that waits over a minute, from the hook to its end

    After a job of a second or more, a worker hands its slot on by a message, so that other triggers get
    their turn. The line's cursor moves once in ten runs, or after such a message in the claim's transaction.
    Here one slot passes through the line. Where workers reach it at the same moment, the cursor keeps its
    own write, and two can go for the same run. The one mark on each run that holds a slot as a line forms is
    not counted.
    """
    for limit in LIMITS:
        cases = {
            "slots full, short jobs": (_behind_full_slots(limit, 0), RUNS),
            "slots full, jobs of 2 s": (_behind_full_slots(limit, 2), RUNS),
            "workers busy": (_behind_busy_workers(limit), 2 * RUNS),
        }
        for case, (usage, runs) in cases.items():
            what, note = f"limit {limit:,}, {case}", f"{usage.read_units / runs:.1f} read units"
            yield Row(f"Write units, {what}", usage.write_units.total() / runs, at_most=20, note=note)
            note = f"{usage.bytes / runs / 1024:.1f} KB"
            yield Row(f"Calls, {what}", usage.calls.total() / runs, at_most=11, note=note)


def _bytes_under_a_rate(backlog: int) -> float:
    """On ministack. The one slot is busy while they arrive, and then 100 of them run."""
    clock, counted = [1_800_000_000_000], []
    yaml = _app("concurrency: {limit: 1}, rate: {runs: 50000, per: 1d}")
    with deployed.stack(yaml, "runbell.dev.tuning", now=lambda: clock[0], owns_process=False) as engine:
        sqs, url = engine.clients.make("sqs"), engine.queue("runs").url

        def arrive(seed):
            assert ingest.handler(sample.signed(seed), Context("ingest", 29))["statusCode"] == 200
            return take()

        def take():
            [message] = sqs.receive_message(QueueUrl=url)["Messages"]
            sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
            shift = Shift(engine, json.loads(message["Body"]))
            return shift, shift.claim()

        previous = engines.use(engine)
        try:
            shift, facts = arrive(2 * backlog)
            assert not any(arrive(seed)[1] for seed in range(backlog - RUNS))
            for service in ("dynamodb", "sqs"):
                events = engine.clients(service).meta.events
                events.register("request-created", lambda request, **_: counted.append(len(request.body)))
                events.register(
                    "after-call", lambda http_response, **_: counted.append(len(http_response.content))
                )
            assert not any(arrive(backlog + seed)[1] for seed in range(RUNS))
            for _ in range(RUNS):
                clock[0] += 2 * SECOND
                shift.finish(facts, Outcome("succeeded"))
                assert shift.claim() is None
                shift, facts = take()
        finally:
            engines.use(previous)
    return sum(counted) / RUNS


def rated() -> Iterator[Row]:
    """Bytes to and from AWS for each run under a rate"""
    small, large = figures = [_bytes_under_a_rate(backlog) for backlog in BACKLOGS]
    for backlog, each in zip(BACKLOGS, figures, strict=True):
        yield Row(f"Backlog of {backlog:,}", each, "bytes")
    yield Row("Difference", 100 * abs(large / small - 1), "%", at_most=20)


SECTIONS = {"waiting": waiting, "rated": rated}
