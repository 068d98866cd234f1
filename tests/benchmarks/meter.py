"""Counts what AWS would bill, from the requests that the engine makes under the harness.

A write costs a unit for each KB begun, twice that in a transaction, failed conditions included, and one unit
for each index entry that comes or goes.
"""

import json
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from moto.dynamodb.models.dynamo_type import DynamoType

from runbell.aws.table import INDEXES
from runbell.testing import cloud

SERVICES = ("dynamodb", "sqs", "sns", "ssm", "s3", "kms")
_WRITES = ("PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems")


@dataclass
class Usage:
    calls: Counter = field(default_factory=Counter)
    """By `service.Operation`."""
    bytes: int = 0
    """Of the requests to the table and the queues, and their replies."""
    items_read: int = 0
    read_units: float = 0
    write_units: Counter = field(default_factory=Counter)
    """By the word in the item's key, or `indexes`."""
    largest: Counter = field(default_factory=Counter)
    """Bytes of the largest item written, by the same words."""
    cpu: float = 0
    """Milliseconds in this thread, less the emulator's and the meter's own."""

    def of(self, service: str) -> int:
        return sum(count for name, count in self.calls.items() if name.startswith(f"{service}."))


def size(item: dict) -> int:
    """DynamoDB's measure of an item in its wire format."""
    return sum(len(name.encode()) + _value_size(*next(iter(value.items()))) for name, value in item.items())


def _value_size(tag: str, value) -> int:
    match tag:
        case "S":
            return len(value.encode())
        case "B":
            return len(value) * 3 // 4 - value.count("=") if isinstance(value, str) else len(value)
        case "N":
            return math.ceil(len(value.strip("-0")) / 2) + 1
        case "SS":
            return sum(len(each.encode()) for each in value)
        case "L":
            return 3 + sum(1 + size({"": each}) for each in value)
        case "M":
            return 3 + len(value) + size(value)
    return 1


def _units(amount: int, per: int) -> int:
    return max(1, math.ceil(amount / per))


def index_units(before: dict, after: dict) -> int:
    """An entry that appears or goes is one write, and one whose key changes is two. They hold only keys."""
    units = 0
    for names in (names for index, names in INDEXES.items() if index):
        old, new = (
            {name: item[name] for name in ("pk", "sk", *names)} if item.keys() >= set(names) else {}
            for item in (before, after)
        )
        if old != new:
            units += sum(_units(size(entry), 1024) for entry in (old, new) if entry)
    return units


def item_units(before: dict, after: dict, transaction: bool) -> int:
    """By the larger of the item before and after, whether or not the condition held."""
    return _units(max(size(before), size(after)), 1024) * (2 if transaction else 1)


def _read(usage: Usage, operation: str, request: dict, reply: dict) -> None:
    if operation == "Query":
        usage.items_read += reply["ScannedCount"]
        usage.read_units += _units(sum(map(size, reply["Items"])), 4096) / (
            1 if request.get("ConsistentRead") else 2
        )
        return
    [batch] = request.get("RequestItems", {"": {"Keys": [None]}}).values()
    found = [
        item for items in reply.get("Responses", {"": [reply.get("Item")]}).values() for item in items if item
    ]
    usage.items_read += len(batch["Keys"])
    units = sum(_units(size(item), 4096) for item in found) + len(batch["Keys"]) - len(found)
    usage.read_units += units if request.get("ConsistentRead", True) else units / 2


def _counted(engine, request: dict) -> dict:
    """A count is billed for the items that the same query would return. The client is not a metered one."""
    return engine.clients.make("dynamodb").query(
        **{name: request[name] for name in request.keys() - {"Select"}}
    )


def _in_moto(table: str, key: dict) -> dict:
    item = cloud.backing(table).get_item(DynamoType(key["pk"]), DynamoType(key["sk"]))
    return item.to_json()["Attributes"] if item else {}


def _stored(operation: str, request: dict, find: Callable[[str, dict], dict]) -> list[tuple[str, dict]]:
    """Each item that a write names, as the emulator now has it, with the word in its key."""
    if operation not in _WRITES:
        return []
    found = []
    for write in (
        each for wrapped in request.get("TransactItems", [{"": request}]) for each in wrapped.values()
    ):
        key = write.get("Key") or write["Item"]
        found.append((key["pk"]["S"].split("#")[1], find(write["TableName"], key)))
    return found


@contextmanager
def metering(engine, find: Callable[[str, dict], dict] = _in_moto) -> Iterator[Usage]:
    """`find` gives an item as the emulator has it, by its table and key."""
    usage, call = Usage(), {}

    def sending(request, operation_name, event_name, **_):
        usage.cpu += time.thread_time() * 1000
        usage.calls[event_name.partition(".")[2]] += 1
        call["request"] = json.loads(request.body) if ".dynamodb." in event_name else None
        call["counts"] = ".dynamodb." in event_name or operation_name == "SendMessageBatch"
        usage.bytes += len(request.body) if call["counts"] else 0
        call["before"] = _stored(operation_name, call["request"], find)

    def received(operation_model, response_dict, **_):
        operation, request = operation_model.name, call["request"]
        usage.bytes += len(response_dict["body"]) if call["counts"] else 0
        for (word, before), (_, after) in zip(call["before"], _stored(operation, request, find), strict=True):
            usage.write_units[word] += item_units(before, after, "TransactItems" in request)
            usage.write_units["indexes"] += index_units(before, after)
            usage.largest[word] = max(usage.largest[word], size(after))
        if request and operation not in _WRITES:
            reply = _counted(engine, request) if "Select" in request else json.loads(response_dict["body"])
            _read(usage, operation, request, reply)
        usage.cpu -= time.thread_time() * 1000

    emitters = {service: engine.clients(service).meta.events for service in SERVICES}
    for service, events in emitters.items():
        events.register_last("request-created", sending)
        events.register_first(f"before-parse.{service}", received)
    usage.cpu -= time.thread_time() * 1000
    try:
        yield usage
    finally:
        usage.cpu += time.thread_time() * 1000
        for service, events in emitters.items():
            events.unregister("request-created", sending)
            events.unregister(f"before-parse.{service}", received)
