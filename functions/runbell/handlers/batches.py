"""What the handlers of queues share."""

import json
from collections.abc import Callable
from typing import Any

from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from runbell.core.store.engine import Engine
from runbell.core.store.telemetry import log_failure
from runbell.handlers import Payload


def process(
    engine: Engine, event: Payload, work: Callable[[Any], None], *, side_by_side: bool = False
) -> Payload:
    """Work through an SQS batch, and report the messages that failed so that only they come back."""

    def one(record: Payload) -> list[Payload]:
        try:
            work(json.loads(record["body"]))
        except Exception:
            log_failure("handling a message", body=record["body"][:500])
            return [{"itemIdentifier": record["messageId"]}]
        return []

    results = engine.each(one, event["Records"]) if side_by_side else map(one, event["Records"])
    return {"batchItemFailures": [failure for failures in results for failure in failures]}


def publish_metrics(engine: Engine, **seconds: Any) -> None:
    """The only dimension is the stack, so the number of metrics is fixed."""
    counts = dict(engine.counts)
    engine.counts.clear()
    if engine.local or not engine.owns_process or not (counts or seconds):
        return
    metrics = EphemeralMetrics(namespace="Runbell")
    metrics.add_dimension("Stack", engine.settings["RUNBELL_STACK"])
    for unit, values in ((MetricUnit.Count, counts), (MetricUnit.Seconds, seconds)):
        for name, value in values.items():
            metrics.add_metric(name, unit, value)
    metrics.flush_metrics()
