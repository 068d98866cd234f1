"""Takes hints from the runs queue and makes the attempts."""

from functools import cache
from typing import Any

from runbell.core.store.engine import current
from runbell.core.store.telemetry import recoverable
from runbell.handlers import Payload, batches
from runbell.jobs import execution, notes, passes


@cache
def _on_first_call() -> None:
    with recoverable("reporting the attempts of dead workers"):
        notes.report_the_dead(current())


def handler(event: Payload, context: Any) -> Payload:
    engine = current()
    if engine.owns_process:
        _on_first_call()
    reply = batches.process(
        engine, event, lambda hint: (passes if "pass" in hint else execution).work(engine, hint)
    )
    batches.publish_metrics(engine)
    return reply
