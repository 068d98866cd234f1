"""`python -m runbell.dev.tuning` is ministack, made to scale as the real services do.

As it comes, a query reads every item of its partition, a long poll looks ten times a second, and one
tenant's flood delays every other. These changes reach into ministack, so its version is pinned.
"""

import asyncio
import contextlib
import gc
import heapq
import os
import pickle
import re
import time
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from itertools import chain, islice, zip_longest
from types import SimpleNamespace
from typing import Any

import uvicorn
from ministack.app import app as every_service
from ministack.core import responses
from ministack.services import dynamodb, sqs

Json = dict[str, Any]

_CONDITION = re.compile(r"#\w+ = (:\w+)(?: AND #\w+ (?:BETWEEN (:\w+) AND (:\w+)|>= (:\w+)|<= (:\w+)))?")
_DIRECT = {"DynamoDB_20120810": dynamodb, "AmazonSQS": sqs}
_VIEW = "runbell-view"
_LOOK_SECONDS = 0.25  # A message from SNS wakes no receiver.

_query, _collect, _receive = dynamodb._query, sqs._collect_msgs, sqs._HANDLERS["ReceiveMessage"]
_served: dict[str | None, float] = defaultdict(float)
_receivers: dict[str, list[asyncio.Event]] = defaultdict(list)


def query(request: Json) -> Any:
    """ministack still checks and answers the query, but from a table that holds only the page's items."""
    table = dynamodb._tables.get(request.get("TableName"))
    shape = _CONDITION.fullmatch(request.get("KeyConditionExpression", ""))
    if not (table and shape):
        return _query(request)
    items: dict[str, Json] = {}
    try:
        for item in _page(table, request, shape):
            items.setdefault(item["pk"]["S"], {})[item["sk"]["S"]] = item
    except (KeyError, TypeError, ValueError):  # Not the engine's table, or a request for ministack to refuse.
        return _query(request)
    dynamodb._tables[_VIEW] = table | {"items": items, dynamodb._INDEX_MEMBERS: None}
    try:
        return _query(request | {"TableName": _VIEW})
    finally:
        del dynamodb._tables[_VIEW]


def _page(table: Json, request: Json, shape: re.Match[str]) -> list[Json]:
    values, index = request["ExpressionAttributeValues"], request.get("IndexName")
    partition = values[shape[1]]["S"]
    low, high = (name and _plain(values[name]) for name in (shape[2] or shape[4], shape[3] or shape[5]))
    stored, start = table["items"], request.get("ExclusiveStartKey")
    if index:
        [_], [by] = dynamodb._index_key_lists(dynamodb._index_def(table, index) or {})
        members = dynamodb._index_members(table)[index].get(partition, ())
        places = [(_plain(stored[pk][sk][by]), pk, sk) for pk, sk in members]
    else:
        by, places = "sk", [(sk, partition, sk) for sk in stored.get(partition, ())]
    places = [at for at in places if (low is None or at[0] >= low) and (high is None or at[0] <= high)]
    forward = request.get("ScanIndexForward", True)
    if start:
        after = (_plain(start[by]), start["pk"]["S"], start["sk"]["S"])
        places = [at for at in places if (at > after if forward else at < after)]
    first = (heapq.nsmallest if forward else heapq.nlargest)(request.get("Limit", len(places)), places)
    return [stored[pk][sk] for _, pk, sk in first]


def _plain(value: Json) -> Any:
    return value["S"] if "S" in value else int(value["N"])


def collect(queue: Json, most: int, visibility: int) -> list[Json]:
    """Tenants take turns, as on a fair queue."""
    now, tenants = time.time(), defaultdict(list)
    for message in queue["messages"]:
        if message["visible_at"] <= now:
            tenants[message.get("group_id")].append(message)
    turns = zip_longest(*(tenants[name] for name in sorted(tenants, key=_served.__getitem__)))
    chosen = list(islice(filter(None, chain.from_iterable(turns)), most))
    _served.update((message.get("group_id"), now) for message in chosen)
    return list(_collect(queue | {"messages": chosen}, most, visibility))


async def receive(request: Json, url: str) -> Any:
    """Returns as soon as a message is sent or its delay is over."""
    deadline, woken = time.time() + request.get("WaitTimeSeconds", 0), asyncio.Event()
    _receivers[url].append(woken)
    try:
        while not (reply := await _receive(request | {"WaitTimeSeconds": 0}, url)) and time.time() < deadline:
            woken.clear()
            delayed = (message["visible_at"] for message in sqs._get_q(url)["messages"])
            wait = min([deadline, time.time() + _LOOK_SECONDS, *delayed]) - time.time()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), wait)
    finally:
        _receivers[url].remove(woken)
    return reply


def _waking(action: Callable[[Json, str], Any]) -> Callable[[Json, str], Any]:
    """One receiver for each message, the latest first, so that warm workers are used again as on Lambda."""

    def act(request: Json, url: str) -> Any:
        asleep = (each for each in reversed(_receivers[url]) if not each.is_set())
        for receiver in islice(asleep, len(request.get("Entries", ()))):
            receiver.set()
        return action(request, url)

    return act


async def app(scope: Json, read: Any, write: Any) -> None:
    """The table and the queues get nearly every call, so theirs skip the routing among all services."""
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope.get("headers", ())}
    service = _DIRECT.get(headers.get("x-amz-target", "").partition(".")[0])
    if service is None:
        await every_service(scope, read, write)
        return
    parts = [await read()]
    while parts[-1].get("more_body"):
        parts.append(await read())
    if parts[-1]["type"] == "http.disconnect":
        return
    request = b"".join(part["body"] for part in parts)
    status, fields, body = await service.handle_request("POST", scope["path"], headers, request, {})
    fields = [
        (name.encode(), str(value).encode())
        for name, value in (fields | {"content-length": len(body)}).items()
    ]
    await write({"type": "http.response.start", "status": status, "headers": fields})
    await write({"type": "http.response.body", "body": body})


def main() -> None:
    dynamodb._query, sqs._collect_msgs = query, collect
    dynamodb._tokenize = lru_cache(1024)(dynamodb._tokenize)
    dynamodb._condition_syntax_error = lru_cache(1024)(dynamodb._condition_syntax_error)
    dynamodb.copy = SimpleNamespace(deepcopy=lambda value: pickle.loads(pickle.dumps(value)))
    sqs._expire_retained = lambda queue: None  # It reads every message at each receive, to find none.
    sqs._HANDLERS["ReceiveMessage"] = receive
    sqs._HANDLERS["SendMessageBatch"] = _waking(sqs._HANDLERS["SendMessageBatch"])
    # A job's role names a real account, where ministack would look for the buckets in vain.
    responses._account_from_sts_session = lambda key: None
    gc.set_threshold(50_000)  # The table is millions of small objects, none of them garbage.
    uvicorn.run(
        app,
        host=os.environ["BIND_HOST"],
        port=int(os.environ["GATEWAY_PORT"]),
        http="httptools",
        log_level="warning",
        date_header=False,
        server_header=False,
        proxy_headers=False,
        access_log=False,
        timeout_keep_alive=24 * 3600,
    )


if __name__ == "__main__":
    main()
