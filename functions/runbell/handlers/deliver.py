"""Takes hints from the deliveries queue. It holds no job code, and it alone can decrypt endpoints."""

from typing import Any

from runbell.core.delivery import deliveries
from runbell.core.store.engine import current
from runbell.handlers import Payload, batches


def handler(event: Payload, context: Any) -> Payload:
    engine = current()
    return batches.process(engine, event, lambda hint: deliveries.deliver(engine, hint))
