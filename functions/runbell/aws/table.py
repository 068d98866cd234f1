"""One DynamoDB table: consistent reads, paging, and conditional writes that survive being repeated."""

import json
import os
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from runbell.aws.clients import error_code
from runbell.aws.writes import Expressions, Key, Wire, Write, decode_item, encode_item, key_of

FORMAT = 6
TRANSACTION = 100
"""DynamoDB's most writes in one."""

INDEXES = {
    None: ("pk", "sk"),
    "due": ("due_lane", "due_at"),
    "list": ("list", "sk"),
    "state": ("state_key", "sk"),
    "trigger_state": ("trigger_state_key", "sk"),
}
_TRIES = 12
_RETURN_ITEMS = {"GetItem", "BatchGetItem", "Query", "UpdateItem"}
_PASSING = {"TransactionConflict", "ThrottlingError", "ProvisionedThroughputExceeded"}


class Count(NamedTuple):
    items: int
    whole: bool
    """Otherwise there may be more."""


class ConditionFailed(Exception):
    def __init__(self, failed: dict[Key, Any]) -> None:
        super().__init__(", ".join(f"{pk} {sk}" for pk, sk in failed))
        self.failed = failed
        """Each item whose condition failed, as it now is. An absent item is empty."""

    @property
    def old(self) -> Any:
        return next(iter(self.failed.values()))


class NewerFormat(Exception):
    """A later release wrote the item, as happens while an upgrade is under way."""


def is_newer(item: Mapping[str, Any]) -> bool:
    return bool(item.get("v", 0) > FORMAT)


def pause(attempt: int) -> None:
    time.sleep(random.uniform(0, min(0.5, 0.01 * 2**attempt)))


class Table:
    def __init__(self, clients: Callable[[str], Any], name: str) -> None:
        self._clients = clients
        self.name = name

    @cached_property
    def _client(self) -> Any:
        client = self._clients("dynamodb")
        client.meta.events.register("before-parse.dynamodb", _take_as_sent, unique_id=__name__)
        return client

    def get(self, key: Key, *, consistent: bool = True) -> Any | None:
        reply = self._client.get_item(
            TableName=self.name, Key=encode_item(key._asdict()), ConsistentRead=consistent
        )
        return decode_item(reply["Item"]) if reply.get("Item") else None

    def get_many(self, keys: Iterable[Key]) -> dict[Key, Any]:
        """The items that exist, in the order of `keys`."""
        wanted = list(dict.fromkeys(keys))
        found: dict[Key, Any] = {}
        for start in range(0, len(wanted), 100):
            batch = [encode_item(key._asdict()) for key in wanted[start : start + 100]]
            found |= {key_of(item): item for item in self._get_batch(batch)}
        return {key: found[key] for key in wanted if key in found}

    def _get_batch(self, keys: list[Wire]) -> Iterator[Any]:
        for attempt in range(_TRIES):
            request = {self.name: {"Keys": keys, "ConsistentRead": True}}
            reply = self._client.batch_get_item(RequestItems=request)
            yield from map(decode_item, reply["Responses"].get(self.name, ()))
            keys = reply.get("UnprocessedKeys", {}).get(self.name, {}).get("Keys")
            if not keys:
                return
            pause(attempt)
        raise TimeoutError(f"DynamoDB left {len(keys)} keys unread after {_TRIES} tries")

    def query(
        self,
        partition: str,
        *,
        index: str | None = None,
        low: str | int | None = None,
        high: str | int | None = None,
        reverse: bool = False,
        page: int | None = None,
        later_pages: int | None = None,
    ) -> Iterator[Any]:
        """Items from `low` to `high` inclusive, fetched a page at a time as they are consumed.

        An index gives only keys, and may lag. The table itself is read consistently. `later_pages` is the
        size of those after the first, for a read that is nearly always short and otherwise long.
        """
        request = self._range(partition, index, low, high)
        if request is None:
            return
        request |= {"ScanIndexForward": not reverse} | ({} if index else {"ConsistentRead": True})
        request |= {"Limit": page} if page else {}
        while True:
            reply = self._client.query(**request)
            yield from map(decode_item, reply["Items"])
            if not reply.get("LastEvaluatedKey"):
                return
            request["ExclusiveStartKey"] = reply["LastEvaluatedKey"]
            request |= {"Limit": later_pages} if later_pages else {}

    def count(self, partition: str, low: str, high: str, most: int, *, index: str | None = None) -> Count:
        """In one call, which may lag. DynamoDB stops at `most` items, or at 1 MB of them."""
        request = self._range(partition, index, low, high)
        if request is None:
            return Count(0, True)
        reply = self._client.query(**request, Select="COUNT", Limit=most)
        return Count(reply["Count"], not reply.get("LastEvaluatedKey"))

    def _range(self, partition: str, index: str | None, low: Any, high: Any) -> Wire | None:
        """None if it is empty, which DynamoDB would refuse."""
        values = dict(zip(("hash", "range"), INDEXES[index], strict=True))
        values |= {"partition": partition, "low": low, "high": high}
        condition = "$hash = :partition"
        if low is not None and high is not None:
            if low > high:
                return None
            condition += " AND $range BETWEEN :low AND :high"
        elif low is not None or high is not None:
            condition += " AND $range >= :low" if high is None else " AND $range <= :high"
        terms = Expressions()
        request: Wire = {"TableName": self.name, "KeyConditionExpression": terms.fill(condition, values)}
        return request | terms.placeholders() | ({"IndexName": index} if index else {})

    def first(self, partition: str, **options: Any) -> Any | None:
        return next(self.query(partition, page=1, **options), None)

    def write(self, *writes: Write) -> Any:
        """Apply all or none. A lone `Update` returns the item as it then is.

        Raises `ConditionFailed`, but not when the condition failed against this very write, which the
        SDK repeated: each write leaves a random mark, `w`, by which it is known.
        """
        stamp = {"v": FORMAT, "w": os.urandom(6).hex()}
        for attempt in range(_TRIES):
            try:
                return self._send(writes, stamp)
            except ClientError as error:
                reasons = _reasons(error)
                failed = {
                    write.key: decode_item(reason.get("Item") or {})
                    for write, reason in zip(writes, reasons, strict=False)
                    if reason.get("Code") == "ConditionalCheckFailed"
                }
                if ours := [item for item in failed.values() if item.get("w") == stamp["w"]]:
                    return ours[0] if len(writes) == 1 else {}
                if newer := [key for key, item in failed.items() if is_newer(item)]:
                    raise NewerFormat(f"{' '.join(newer[0])} is in a format newer than {FORMAT}") from None
                if failed:
                    raise ConditionFailed(failed) from None
                if attempt == _TRIES - 1 or not any(each.get("Code") in _PASSING for each in reasons):
                    raise
            pause(attempt)
        raise AssertionError("unreachable")

    def write_many(self, writes: Iterable[Write]) -> None:
        """In order, and in as few transactions as hold them."""
        left = iter(writes)
        while batch := list(islice(left, TRANSACTION)):
            self.write(*batch)

    def attempt(self, *writes: Write) -> bool:
        """`write`, for when a failed condition only means that someone else got there first."""
        try:
            self.write(*writes)
        except ConditionFailed:
            return False
        return True

    def _send(self, writes: Sequence[Write], stamp: Wire) -> Any:
        match [(type(write).__name__, write.request(self.name, stamp)) for write in writes]:
            case [("Update", request)]:
                return decode_item(self._client.update_item(**request, ReturnValues="ALL_NEW")["Attributes"])
            case [("Put", request)]:
                self._client.put_item(**request)
            case [("Delete", request)]:
                self._client.delete_item(**request)
            case requests:
                self._client.transact_write_items(TransactItems=[{kind: each} for kind, each in requests])
        return {}


def _take_as_sent(
    operation_model: Any, response_dict: Wire, customized_response_dict: Wire, **_: Any
) -> None:
    """botocore would try ten types on every attribute, only to give back the JSON that `decode` reads."""
    if operation_model.name in _RETURN_ITEMS and response_dict["status_code"] == 200:
        customized_response_dict.update(json.loads(response_dict["body"]))
        response_dict["body"] = b"{}"


def _reasons(error: ClientError) -> list[Wire]:
    """Why each write failed, in a transaction's terms."""
    if error_code(error) == "TransactionCanceledException":
        return list(error.response.get("CancellationReasons", ()))
    if error_code(error) == "TransactionInProgressException":
        return [{"Code": "TransactionConflict"}]
    return [{"Code": error_code(error).removesuffix("Exception"), "Item": error.response.get("Item")}]
