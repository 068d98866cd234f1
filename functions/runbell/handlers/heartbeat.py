"""Runs each minute, on a schedule of its own. A CloudWatch alarm waits for its metric."""

from typing import Any

from runbell.core.clock import watchdog
from runbell.core.store.engine import current
from runbell.handlers import Payload, batches
from runbell.parsing.times import SECOND


def handler(event: Payload, context: Any) -> None:
    engine = current()
    behind = watchdog.beat(engine, lambda: context.get_remaining_time_in_millis() > 10 * SECOND)
    engine.counts["Heartbeat"] += 1
    batches.publish_metrics(engine, OldestDueSeconds=behind // SECOND)
