"""Takes hints from the runs queue and makes the attempts."""

from typing import Any

from runbell.core.store.engine import Engine, current
from runbell.handlers import Payload, batches
from runbell.jobs import execution, passes, reach


def handler(event: Payload, context: Any) -> Payload:
    engine = current()
    if "reach" in event:
        return {"unreachable": reach.unreachable(engine, event["reach"])}
    reply = batches.process(engine, event, lambda hint: _work(engine, hint))
    batches.publish_metrics(engine)
    return reply


def _work(engine: Engine, hint: Any) -> None:
    if "due" in hint:
        from runbell.core.durable import waiting  # Most apps never wait, and need not load it.

        waiting.work(engine, hint)
    else:
        (passes if "pass" in hint else execution).work(engine, hint)
