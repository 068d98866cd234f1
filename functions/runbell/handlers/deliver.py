"""Takes hints from the deliveries queue. It holds no job code, and it alone can decrypt endpoints."""

from typing import Any

from runbell.aws.writes import Item
from runbell.core.delivery import deliveries
from runbell.core.store.engine import current
from runbell.handlers import batches


def handler(event: Item, context: Any) -> Item:
    engine = current()
    return batches.process(engine, event, lambda hint: deliveries.deliver(engine, hint))
