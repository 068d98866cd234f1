"""Carries a client's requests to the emulator, in place of urllib3, which would be a quarter of a run's CPU.

botocore still writes each request, reads its reply and retries it. Only proxies, TLS and signatures go.
"""

import socket
from typing import Any
from urllib.parse import urlsplit

import httptools
from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from botocore.exceptions import ConnectionClosedError, ReadTimeoutError
from botocore.handlers import disable_signing


def direct(client: Any) -> Any:
    """For the table and the queues, whose requests and replies are small and held whole."""
    client.meta.events.register("choose-signer", disable_signing)  # The emulator checks no signature.
    client.meta.events.register("before-send", _Connections(client.meta.config.read_timeout).send)
    return client


class _Connections:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._idle: list[socket.socket] = []

    def send(self, request: AWSPreparedRequest, **_: Any) -> AWSResponse:
        url, reply = urlsplit(request.url), _Reply()
        fields = "".join(f"{name}: {_text(value)}\r\n" for name, value in request.headers.items())
        head = f"{request.method} {url.path} HTTP/1.1\r\nHost: {url.netloc}\r\n{fields}\r\n"
        try:
            self._exchange((url.hostname, url.port), head.encode("latin-1") + request.body, reply)
        except TimeoutError as error:
            raise ReadTimeoutError(endpoint_url=request.url, error=error) from error
        except OSError as error:
            raise ConnectionClosedError(endpoint_url=request.url, request=request, error=error) from error
        return AWSResponse(request.url, reply.status, reply.headers, reply)

    def _exchange(self, address: Any, message: bytes, reply: "_Reply") -> None:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = socket.create_connection(address, self._timeout)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            connection.sendall(message)
            reply.read(connection)
        except BaseException:
            connection.close()  # Or the next request would get the rest of this reply.
            raise
        self._idle.append(connection)


class _Reply:
    """The parser calls the `on_` methods, and botocore calls `stream`."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self._parts: list[bytes] = []
        self._is_whole = False

    def read(self, connection: socket.socket) -> None:
        parser = httptools.HttpResponseParser(self)
        while not self._is_whole:
            if not (received := connection.recv(65536)):
                raise ConnectionResetError("The emulator closed the connection.")
            parser.feed_data(received)
        self.status = parser.get_status_code()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[_text(name)] = _text(value)

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        self._is_whole = True

    def stream(self) -> list[bytes]:
        return self._parts


def _text(value: str | bytes) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value
