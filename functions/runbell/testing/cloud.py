"""moto, made atomic, put on the test's clock, and kept from slowing down as the table grows."""

import copy
import inspect
import logging
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from operator import ge, le
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import botocore.loaders
import moto.dynamodb.models
from moto import mock_aws
from moto.core.botocore_stubber import BotocoreStubber
from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.dynamodb.models import DynamoDBBackend, dynamodb_backends
from moto.dynamodb.models.table import Table
from moto.kms.utils import generate_private_key
from moto.sqs.models import sqs_backends

from runbell.aws.clients import Clients
from runbell.dev.emulator import NO_ACCOUNT, REGION, without_aws
from runbell.testing import shortcuts

_loader = cache(botocore.loaders.create_loader)


@contextmanager
def emulate(now: Callable[[], int]) -> Iterator[Clients]:
    lock, respond = threading.RLock(), BotocoreStubber.__call__

    def atomic(*args: Any, **kwargs: Any) -> Any:
        with lock:
            return respond(*args, **kwargs)

    # The user sets this one to serve a `lambda` job's function locally.
    local = {name: url for name, url in os.environ.items() if name == "AWS_ENDPOINT_URL_LAMBDA"}
    with ExitStack() as stack:
        for patcher in (
            patch.dict(os.environ, without_aws(os.environ) | NO_ACCOUNT | local, clear=True),
            mock_aws(config={"core": {"reset_boto3_session": True}}),
            patch.object(BotocoreStubber, "__call__", atomic),
            patch("moto.sqs.models.unix_time", lambda *_: now() / 1000),
            patch("moto.sqs.models.unix_time_millis", lambda *_: now()),
            patch("moto.kms.models.generate_private_key", _private_key),
            patch.object(logging.getLogger("responses"), "disabled", True),  # It would be in jobs' logs.
            patch.object(Table, "query", _query),
            patch.object(DynamoDBBackend, "transact_write_items", _transact),
            *(patch.object(*each) for each in shortcuts.PATCHES),
        ):
            stack.enter_context(patcher)
        clients = Clients(region_name=REGION, aws_access_key_id="testing", aws_secret_access_key="testing")
        # Reading the models is most of the time that making a client takes.
        clients.session.register_component("data_loader", _loader())
        yield clients


def _private_key(spec: str) -> Any:
    """moto makes an RSA key even for a symmetric one, which has no use for it."""
    return None if spec == "SYMMETRIC_DEFAULT" else generate_private_key(spec)


_moto_query: Any = Table.query
_signature = inspect.signature(_moto_query)
_moto_transact: Any = DynamoDBBackend.transact_write_items


def _query(table: Any, hash_key: Any, *args: Any, **kwargs: Any) -> Any:
    """moto sorts the whole table for each query. Show it only the partition."""
    view = copy.copy(table)
    given = _signature.bind(table, hash_key, *args, **kwargs).arguments
    if given.get("index_name"):
        name, value = kwargs["hash_key_conditions"][0]
        view.all_items = lambda: [
            item for item in _items(table) if name in item.attrs and item.attrs[name] == value
        ]
    elif table.range_key_attr:
        view.all_items = lambda: _from_range(table.items.get(hash_key, {}), given)
    return _moto_query(view, hash_key, *args, **kwargs)


def _from_range(partition: Any, query: Mapping[str, Any]) -> list[Any]:
    """moto would measure each item on its way to the range, so a page would cost more than the one before."""
    if not (comparison := query["range_comparison"]):
        return list(partition.values())
    wanted = [key for key in partition if key.compare(comparison, query["range_objs"])]
    if not wanted:
        return []
    first, reached = (max(wanted), le) if query["scan_index_forward"] is False else (min(wanted), ge)
    return [item for key, item in partition.items() if reached(key, first)]


def _items(table: Any) -> Iterator[Any]:
    for each in table.items.values():
        yield from each.values() if table.range_key_attr else [each]


def _transact(backend: Any, writes: list[Any]) -> None:
    """moto copies the whole table for each write, in case it must roll back. Copy only what is touched."""
    saved = []
    for write in (each for wrapped in writes for each in wrapped.values()):
        table = backend.get_table(write["TableName"])
        key = backend.get_keys_value(table, write.get("Key") or write["Item"])
        saved.append((table, key, copy.deepcopy(table.get_item(*key))))
    keep_tables = SimpleNamespace(
        deepcopy=lambda each: each if isinstance(each, Table) else copy.deepcopy(each)
    )
    try:
        with patch.object(moto.dynamodb.models, "copy", keep_tables):
            _moto_transact(backend, writes)
    except Exception:
        for table, (hash_key, range_key), item in saved:
            within, at = (
                (table.items[hash_key], range_key) if table.range_key_attr else (table.items, hash_key)
            )
            within.pop(at, None)
            within.update({} if item is None else {at: item})
        raise


def backing(name: str) -> Any:
    """moto's own object for a table."""
    return dynamodb_backends[DEFAULT_ACCOUNT_ID][REGION].get_table(name)


def snapshot(name: str) -> Callable[[], None]:
    """Returns what puts a table back as it is now."""
    table = backing(name)
    saved = pickle.dumps(table.items)
    return lambda: setattr(table, "items", pickle.loads(saved))


def partitions(name: str) -> set[str]:
    """Those of a table that hold an item."""
    return {pk.value for pk, items in backing(name).items.items() if items}


def due_items(name: str) -> dict[tuple[str, str], tuple[int, int | None]]:
    """Each due item's time and `quiet_until`, read without a call so that an idle minute costs nothing."""
    table = backing(name)
    return {
        (attrs["pk"].value, attrs["sk"].value): (
            int(attrs["due_at"].value),
            int(attrs["quiet_until"].value) if "quiet_until" in attrs else None,
        )
        for attrs in (item.attrs for item in _items(table))
        if "due_at" in attrs
    }


def has_messages(url: str) -> bool:
    """It drops those past their retention, as SQS does. moto would end a receive at each, with nothing."""
    backend, name = sqs_backends[DEFAULT_ACCOUNT_ID][REGION], url.rpartition("/")[2]
    queue = backend.get_queue(name)
    while queue._messages and not backend.is_message_valid_based_on_retention_period(
        name, queue._messages[0]
    ):
        queue.pending_messages.discard(queue._messages.pop(0))
    return bool(queue.messages)


def delayed_until(url: str, holding: str = "") -> list[int]:
    """When each message that is yet to appear will."""
    queue = sqs_backends[DEFAULT_ACCOUNT_ID][REGION].get_queue(url.rpartition("/")[2])
    return [int(each.delayed_until) for each in queue._messages if each.delayed and holding in each.body]
