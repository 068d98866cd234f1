"""Runs each minute, and for each batch from the timers queue, which also has the hints of pools."""

from typing import Any

from runbell.core.clock import dispatch, ticks
from runbell.core.runs.shifts import Shift
from runbell.core.store.engine import Engine, current
from runbell.handlers import Payload, batches

_MARGIN = 15_000
"""Milliseconds in which to finish a batch."""


def handler(event: Payload, context: Any) -> Payload:
    engine, reply = current(), {}
    if "Records" in event:
        reply = batches.process(engine, event, lambda message: _work(engine, message), side_by_side=True)
    else:
        ticks.tick(engine, lambda: context.get_remaining_time_in_millis() > _MARGIN)
    batches.publish_metrics(engine)
    return reply


def _work(engine: Engine, message: Any) -> None:
    if "pooled" in message:
        Shift(engine, message, "usher").claim()
    else:
        dispatch.handle(engine, message)
