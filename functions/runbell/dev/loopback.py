"""Carries a client's requests to the emulator by `http.client` alone, which takes a third off a call's CPU.

botocore still writes each request, reads its reply and retries it. Only proxies, TLS and signatures go.
"""

from http.client import HTTPConnection, HTTPException
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from botocore.exceptions import ConnectionClosedError, ReadTimeoutError
from botocore.handlers import disable_signing


def direct(client: Any) -> Any:
    """For the table and the queues, whose requests and replies are small and held whole."""
    idle: list[HTTPConnection] = []

    def send(request: AWSPreparedRequest, **_: Any) -> AWSResponse:
        url = urlsplit(request.url)
        try:
            connection = idle.pop()
        except IndexError:
            connection = HTTPConnection(url.netloc, timeout=client.meta.config.read_timeout)
        try:
            connection.request(request.method, url.path, request.body, request.headers)
            body = (reply := connection.getresponse()).read()
        except (OSError, HTTPException) as error:
            connection.close()
            idle.clear()  # The emulator may have closed them all, and botocore's retries are few.
            kind = ReadTimeoutError if isinstance(error, TimeoutError) else ConnectionClosedError
            raise kind(endpoint_url=request.url, request=request, error=error) from error
        idle.append(connection)
        return AWSResponse(request.url, reply.status, reply.headers, SimpleNamespace(stream=lambda: [body]))

    client.meta.events.register("choose-signer", disable_signing)  # The emulator checks no signature.
    client.meta.events.register("before-send", send)
    return client
