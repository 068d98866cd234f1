"""Stands in for API Gateway: HTTP on loopback, to the real handlers."""

import json
import logging
import socket
from collections.abc import Callable

from werkzeug import Request, Response
from werkzeug.serving import BaseWSGIServer, make_server

from runbell.core.store.telemetry import log_failure
from runbell.dev.emulator import LOOPBACK
from runbell.dev.invocations import Event, http_event

MAX_BODY = 10 * 1024 * 1024


def gateway(listener: socket.socket, invoke: Callable[[str, Event], Event]) -> BaseWSGIServer:
    @Request.application
    def application(request: Request) -> Response:
        # Reading stops at the limit without an error, which also bounds a chunked body.
        request.max_content_length = MAX_BODY + 1
        if (request.content_length or 0) > MAX_BODY or len(request.get_data()) > MAX_BODY:
            return _error(413, "Request Entity Too Large")
        headers = dict(request.headers) | {"X-Forwarded-For": LOOPBACK, "X-Forwarded-Proto": "http"}
        routed = http_event(request.method, request.environ["RAW_URI"], headers, request.get_data())
        if not routed:
            return _error(404, "Not Found")
        try:
            reply = invoke(*routed)
            return Response(reply.get("body") or "", reply["statusCode"], reply.get("headers"))
        except Exception:
            log_failure(f"answering a request to {routed[0]}")
            return _error(500, "Internal Server Error")

    logging.getLogger("werkzeug").disabled = True  # Its request log would show the secrets in ping URLs.
    listener.listen(1024)
    return make_server(LOOPBACK, 0, application, threaded=True, fd=listener.fileno())


def _error(status: int, message: str) -> Response:
    return Response(json.dumps({"message": message}), status, mimetype="application/json")
