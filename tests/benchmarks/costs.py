"""What an event and an idle stack cost, from counted requests and AWS's list prices."""

import importlib.util
import os
from collections import Counter
from collections.abc import Iterator
from functools import cache
from unittest.mock import patch

from runbell.dev.invocations import sqs_event
from runbell.parsing.times import MINUTE
from runbell.project.template import resources
from tests import support
from tests.benchmarks import deployed, functions, sample
from tests.benchmarks.invoke import Context
from tests.benchmarks.meter import Usage, metering
from tests.benchmarks.rows import Row

# us-east-1, in dollars, before free tiers. Requests and units are by the million.
HTTP, INVOKE, WRITE, READ, SQS, FAIR_SQS = 1.00, 0.20, 0.625, 0.125, 0.40, 0.10
GB_SECOND, LOG_GB, STORED_GB = 0.0000133334, 0.50, 0.25 + 0.20  # The table, and its point-in-time recovery.
METRIC, ALARM, KMS_KEY, DASHBOARD, SCHEDULED = 0.30, 0.10, 1.00, 3.00, 1.00
# What only AWS could tell.
CALL_MS = 10
LAMBDA_LOG_BYTES, LOG_LINE_BYTES = 350, 90  # START, END and REPORT; each line's prefix and overhead.
MEMORY_MB = {"ingest": 512, "worker": 1024, "tick": 512, "heartbeat": 512}
VCPU_MB = 1769

EVENTS = 50
MINUTES = 30 * 24 * 60
GB = 1024**3


@cache
def per_event() -> tuple[Usage, Usage]:
    """What ingest and the worker use for `EVENTS` events, once warm."""
    with sample.harness() as h:
        h.invoke("ingest", sample.signed(-1000))
        h.drain()
        with metering(h.engine) as ingest:
            for seed in range(EVENTS):
                assert h.invoke("ingest", sample.signed(seed))["statusCode"] == 200
        hints = [
            {"MessageId": "m", "ReceiptHandle": "r", "Body": each} for each in support.hints(h, raw=True)
        ]
        with metering(h.engine) as worker:
            for hint in hints:
                h.invoke("worker", sqs_event([hint]))
        assert support.states(h) == ["succeeded"] * (EVENTS + 1)
    return ingest, worker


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


def requests() -> Iterator[Row]:
    """Requests per 1 KB event and its run"""
    ingest, worker = per_event()
    yield Row("AWS calls before the 200", ingest.calls.total() / EVENTS, at_most=2, note=_each(ingest.calls))
    yield Row("The same for the baseline", _baseline_calls().total())
    yield Row("AWS calls in the worker", worker.calls.total() / EVENTS, note=_each(worker.calls))
    writes = ingest.write_units + worker.write_units
    yield Row("Write units, indexes included", writes.total() / EVENTS, at_most=14, note=_each(writes))
    yield Row("Read units", (ingest.read_units + worker.read_units) / EVENTS)
    for word, size in (ingest.largest | worker.largest).items():
        yield Row(f"Largest `{word}` item", size, "bytes")


def bill() -> Iterator[Row]:
    """The bill for a million such events"""
    ingest, worker = per_event()
    used, figures = {"ingest": ingest, "worker": worker}, functions.warm_figures()
    logged = sum(
        LAMBDA_LOG_BYTES + figures[f]["log"] + figures[f]["log_lines"] * LOG_LINE_BYTES for f in used
    )
    parts = {
        "DynamoDB writes": (ingest.write_units + worker.write_units).total() / EVENTS * WRITE,
        "DynamoDB reads": (ingest.read_units + worker.read_units) / EVENTS * READ,
        "API Gateway": HTTP,
        # Lambda receives and deletes each message that is sent.
        "SQS": 3 * (ingest.of("sqs") + worker.of("sqs")) / EVENTS * (SQS + FAIR_SQS),
        "Lambda": sum(
            _compute(f, figures[f]["cpu"], each.calls.total() / EVENTS) for f, each in used.items()
        ),
        "Logs": logged * 1e6 / GB * LOG_GB,
    }
    yield from (Row(name, dollars, "$") for name, dollars in parts.items())
    yield Row("In all", sum(parts.values()), "$", at_most=14)
    yield Row("In all, stretch goal", sum(parts.values()), "$", at_most=10)
    kept = [size + 100 for word, size in (ingest.largest | worker.largest).items() if word != "gate"]
    yield Row("Besides, keeping them for 30 days", sum(kept) * 1e6 / GB * STORED_GB, "$", note="with backups")


def idle() -> Iterator[Row]:
    """An idle stack, per month"""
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
    dashboards = len(resources("AWS::CloudWatch::Dashboard")) * DASHBOARD
    yield Row("Besides, the dashboard", dashboards, "$", note="once the account's three free ones are used")


SECTIONS = {"requests": requests, "bill": bill, "idle": idle}
