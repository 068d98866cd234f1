"""What an event and an idle stack cost, from counted requests and AWS's list prices."""

import importlib.util
import os
from collections import Counter
from collections.abc import Iterator
from functools import cache
from unittest.mock import patch

from runbell.core.clock import ticks
from runbell.core.store.engine import Engine
from runbell.dev.invocations import sqs_event
from runbell.parsing.times import MINUTE
from runbell.project.template import resources
from tests import support
from tests.benchmarks import deployed, functions, sample
from tests.benchmarks.invoke import Context
from tests.benchmarks.meter import Usage, metering
from tests.benchmarks.rows import Row
from tests.faults.promises import stored

# us-east-1, in dollars, before free tiers. Requests and units are by the million.
HTTP, INVOKE, WRITE, READ, SQS, FAIR_SQS = 1.00, 0.20, 0.625, 0.125, 0.40, 0.10
S3_PUT, S3_GET = 5.00, 0.40
GB_SECOND, LOG_GB, STORED_GB = 0.0000133334, 0.50, 0.25 + 0.20  # The table, and its point-in-time recovery.
METRIC, ALARM, KMS_KEY, DASHBOARD, SCHEDULED = 0.30, 0.10, 1.00, 3.00, 1.00
# What only AWS could tell.
CALL_MS = 10
LAMBDA_LOG_BYTES, LOG_LINE_BYTES = 350, 90  # START, END and REPORT; each line's prefix and overhead.
MEMORY_MB = {"admin": 1024, "ingest": 512, "worker": 1024, "tick": 512, "heartbeat": 512}
VCPU_MB = 1769

EVENTS = 50
MINUTES = 30 * 24 * 60
GB = 1024**3


@cache
def per_event(size: int, code: str = sample.CODE) -> tuple[Usage, Usage, Usage]:
    """What ingest and the worker use for `EVENTS` events, once warm, and the tick when they have expired."""
    with sample.harness(code=code) as h:
        h.invoke("ingest", sample.signed(-1000))
        h.drain()
        hooks = [sample.signed(seed, size) for seed in range(EVENTS)]
        with metering(h.engine) as ingest:
            for hook in hooks:
                assert h.invoke("ingest", hook)["statusCode"] == 200
        hints = [
            {"MessageId": "m", "ReceiptHandle": "r", "Body": each} for each in support.hints(h, raw=True)
        ]
        with metering(h.engine) as worker:
            for hint in hints:
                h.invoke("worker", sqs_event([hint]))
        assert support.states(h) == ["succeeded"] * (EVENTS + 1)
        h.advance("33d", outage=True)
        support.expire(h)
        with metering(h.engine) as tick:
            ticks.handle(h.engine, [each for each in stored(h, "blob") if each["due_at"] <= h.now])
        assert not stored(h, "blob")
        assert all("ttl" in each for each in stored(h, "step")), "deleting them is not counted here"
    return ingest, worker, tick


def _baseline_calls() -> Counter:
    spec = importlib.util.spec_from_file_location("webhook", deployed.HERE / "baseline/webhook.py")
    webhook, calls = importlib.util.module_from_spec(spec), Counter()
    with (
        sample.harness() as h,
        patch.dict(os.environ, deployed.for_baseline(h.engine.clients)),
        patch("sys.stdout"),
    ):
        spec.loader.exec_module(webhook)
        for client in (webhook.sqs, webhook.store.client):
            client.meta.events.register("before-call", lambda model, **_: calls.update([model.name]))
        assert webhook.handler(sample.signed(0, path="/webhook"), Context())["statusCode"] == 202
    return calls


def _each(counts: Counter) -> str:
    return ", ".join(f"{name.rpartition('.')[2]} {count / EVENTS:g}" for name, count in counts.items())


def _compute(function: str, cpu: float, calls: float) -> float:
    """Dollars for a million invocations. Below a whole vCPU, CPU time stretches in proportion."""
    seconds = (cpu * max(1, VCPU_MB / MEMORY_MB[function]) + calls * CALL_MS) / 1000
    return INVOKE + seconds * MEMORY_MB[function] / 1024 * GB_SECOND * 1e6


def _entity_units() -> float:
    units = []
    with sample.harness() as h:
        h.api("GET", "/v1/me")
        for named in ({}, {"entity": "INV-1042"}):
            event = {"source": "orders", "type": "order", **named}
            with metering(h.engine) as usage:
                assert h.api("POST", "/v1/events", event).status == 200
            units.append(usage.write_units.total())
    return units[1] - units[0]


def requests() -> Iterator[Row]:
    """Requests per 1 KB event and its run

    One signed webhook with an id, one trigger at its defaults and a job that does nothing, averaged over 50
    events. The body is an order full of random ids. Left out are each ingest process's read of its source
    every 5 s and of its secret every minute, and a worker's second read for its first run of a trigger. When
    more workers take turns at a trigger than it has slots, some runs also cost a failed write and a read.
    """
    ingest, worker, _ = per_event(sample.KB)
    yield Row("AWS calls before the 200", ingest.calls.total() / EVENTS, at_most=2, note=_each(ingest.calls))
    yield Row("The same for the baseline", _baseline_calls().total())
    yield Row("AWS calls in the worker", worker.calls.total() / EVENTS, note=_each(worker.calls))
    writes = ingest.write_units + worker.write_units
    yield Row("Write units, indexes included", writes.total() / EVENTS, at_most=12, note=_each(writes))
    yield Row("Write units that an entity adds", _entity_units(), at_most=1)
    yield Row("Read units", (ingest.read_units + worker.read_units) / EVENTS)
    for word, size in (ingest.largest | worker.largest).items():
        yield Row(f"Largest `{word}` item", size, "bytes")


def _dollars(size: int) -> dict[str, float]:
    """For a million events. CPU is as deployed for 1 KB, plus what the size adds in the harness."""
    more_cpu = {
        f: max(0, large.cpu - small.cpu) / EVENTS
        for f, large, small in zip(("ingest", "worker"), per_event(size), per_event(sample.KB), strict=False)
    }
    warm = functions.warm_figures()
    return priced(per_event(size), {f: warm[f] | {"cpu": warm[f]["cpu"] + more_cpu[f]} for f in more_cpu})


def priced(every: tuple[Usage, Usage, Usage], figures: dict[str, dict[str, float]]) -> dict[str, float]:
    """For a million events, from what `per_event` counts and what `functions.warm_figures` measures."""
    ingest, worker, tick = every
    used = {"ingest": ingest, "worker": worker}
    logged = sum(
        LAMBDA_LOG_BYTES + figures[f]["log"] + figures[f]["log_lines"] * LOG_LINE_BYTES for f in used
    )
    calls = ingest.calls + worker.calls
    tidying = _compute("tick", tick.cpu / EVENTS, tick.calls.total() / EVENTS / Engine.threads) - INVOKE
    return {
        "DynamoDB writes": sum(each.write_units.total() for each in every) / EVENTS * WRITE,
        "DynamoDB reads": sum(each.read_units for each in every) / EVENTS * READ,
        "S3": (calls["s3.PutObject"] * S3_PUT + calls["s3.GetObject"] * S3_GET) / EVENTS,
        "API Gateway": HTTP,
        # Lambda receives and deletes each message that is sent.
        "SQS": 3 * (ingest.of("sqs") + worker.of("sqs")) / EVENTS * (SQS + FAIR_SQS),
        "Lambda": tidying
        + sum(_compute(f, figures[f]["cpu"], each.calls.total() / EVENTS) for f, each in used.items()),
        "Logs": logged * 1e6 / GB * LOG_GB,
    }


def sizes() -> Iterator[Row]:
    """The bill for a million events, by the size of their bodies

    The figures for bodies that go to S3 include deleting them again.
    """
    bills = {
        size: sum(_dollars(size * sample.KB).values()) for size in (4, 8, 12, 14, 16, 17, 18, 20, 50, 100)
    }
    yield from (Row(f"{size} KB", dollars, "$") for size, dollars in bills.items())
    yield Row("The worst", max(bills.values()), "$", at_most=21)


def bill() -> Iterator[Row]:
    """The bill for a million such events

    Most of it is the writes. Six units store the dedupe claim, the event and the run in one transaction. One
    holds the concurrency limit, two claim and end the run, and three keep it listed and watched.
    """
    ingest, worker, _ = per_event(sample.KB)
    parts = {name: dollars for name, dollars in _dollars(sample.KB).items() if dollars}
    yield from (Row(name, dollars, "$") for name, dollars in parts.items())
    yield Row("In all", sum(parts.values()), "$", at_most=12.5)
    kept = [size + 100 for word, size in (ingest.largest | worker.largest).items() if word != "gate"]
    yield Row("Besides, keeping them for 30 days", sum(kept) * 1e6 / GB * STORED_GB, "$", note="with backups")


def idle() -> Iterator[Row]:
    """An idle stack, per month

    The resources are counted in template.yaml, and the calls of the tick and the heartbeat under the
    harness.
    """
    used, beats = {}, 10
    with sample.harness() as h:
        h.drain()
        for function in ("tick", "heartbeat"):
            with metering(h.engine) as used[function]:
                for _ in range(beats):
                    h.now += MINUTE // 4  # Soon enough that neither misses the other.
                    h.invoke(function)
    millions = MINUTES / 1e6
    declared = resources("AWS::Serverless::Function").values()
    queues = sum(event["Type"] == "SQS" for each in declared for event in each.get("Events", {}).values())
    units = sum(each.write_units.total() * WRITE + each.read_units * READ for each in used.values())
    compute = sum(_compute(f, each.cpu / beats, each.calls.total() / beats) for f, each in used.items())
    parts = {
        "KMS key": len(resources("AWS::KMS::Key")) * KMS_KEY,
        "Lambda polling the queues": queues
        * 5
        * 3
        * millions
        * SQS,  # Five pollers, each three times a minute.
        "The heartbeat's two metrics": 2 * METRIC,
        "Alarms": len(resources("AWS::CloudWatch::Alarm")) * ALARM,
        "Tick and heartbeat": (units / beats + compute + len(used) * SCHEDULED) * millions,
    }
    yield from (Row(name, dollars, "$") for name, dollars in parts.items())
    yield Row("In all", sum(parts.values()), "$")
    rotated = sum(key["EnableKeyRotation"] for key in resources("AWS::KMS::Key").values()) * KMS_KEY
    for years, when in ((1, "In the second year"), (2, "From the third year")):
        yield Row(
            when, sum(parts.values()) + years * rotated, "$", note="KMS bills a key's first two rotations"
        )
    dashboards = len(resources("AWS::CloudWatch::Dashboard")) * DASHBOARD
    yield Row("Besides, the dashboard", dashboards, "$", note="once the account's three free ones are used")


SECTIONS = {"requests": requests, "bill": bill, "sizes": sizes, "idle": idle}
