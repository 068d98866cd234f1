"""Stands in for API Gateway: HTTP on loopback, to the real handlers."""

import asyncio
import json
import socket
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import uvicorn

from runbell.core.store.telemetry import log_failure
from runbell.dev import skipping
from runbell.dev.clock import Clock
from runbell.dev.emulator import LOOPBACK
from runbell.dev.invocations import Event, http_event

MAX_BODY = 10 * 1024 * 1024
_AT_ONCE = 64

Read = Callable[[], Awaitable[Any]]


def gateway(
    listener: socket.socket, invoke: Callable[[str, Event], Event], skipper: skipping.Skipper, clock: Clock
) -> Callable[[], None]:
    """Listens at once, and returns what serves for ever."""
    handlers = ThreadPoolExecutor(_AT_ONCE)

    def answer(scope: Event, body: bytes) -> Event:
        target = b"?".join(filter(None, (scope["raw_path"], scope["query_string"]))).decode("latin-1")
        if not (routed := http_event(scope["method"], target, _headers(scope), body)):
            return _error(404, "Not Found")
        try:
            if (scope["method"], target) == ("POST", skipping.PATH):
                return _json(*skipper.answer(_headers(scope).get("authorization", ""), body))
            return invoke(*routed)
        except Exception:
            log_failure(f"answering a request to {routed[0]}")
            return _error(500, "Internal Server Error")

    async def application(scope: Event, read: Read, write: Callable[[Any], Awaitable[None]]) -> None:
        body = bytearray()
        while (part := await read())["type"] == "http.request":
            body += part["body"][: MAX_BODY + 1 - len(body)]
            if not part["more_body"]:
                break
        else:
            return  # The sender has gone, and what came of its body is not an event.
        if len(body) > MAX_BODY:
            reply = _error(413, "Request Entity Too Large")
        else:
            reply = await asyncio.wrap_future(handlers.submit(answer, scope, bytes(body)))
        text = (reply.get("body") or "").encode()
        fields = {**(reply.get("headers") or {}), "content-length": len(text)}
        fields |= {"runbell-skipped": skipped} if (skipped := clock.skipped()) else {}
        headers = [(name.encode(), str(value).encode("latin-1")) for name, value in fields.items()]
        await write({"type": "http.response.start", "status": reply["statusCode"], "headers": headers})
        await write({"type": "http.response.body", "body": text})

    listener.listen(1024)
    # An access log would show the secrets in ping URLs. To close idle connections would race with senders.
    options: dict[str, Any] = {"access_log": False, "log_config": None, "timeout_keep_alive": 24 * 3600}
    config = uvicorn.Config(
        application, http="httptools", lifespan="off", ws="none", proxy_headers=False, **options
    )
    return partial(uvicorn.Server(config).run, [listener])


def _headers(scope: Event) -> dict[str, str]:
    values: dict[str, list[str]] = {}
    for name, value in scope["headers"]:
        values.setdefault(name.decode("latin-1"), []).append(value.decode("latin-1"))
    joined = {name: ",".join(each) for name, each in values.items()}
    return joined | {"x-forwarded-for": LOOPBACK, "x-forwarded-proto": "http"}


def _error(status: int, message: str) -> Event:
    return _json(status, {"message": message})


def _json(status: int, value: Event) -> Event:
    return {"statusCode": status, "headers": {"content-type": "application/json"}, "body": json.dumps(value)}
