"""A connection of `runbell dev` fails as botocore's own would, so that the call is retried."""

import socket
import threading

import pytest
from botocore.exceptions import ConnectionClosedError, ReadTimeoutError

from runbell.aws.clients import Clients
from runbell.dev.loopback import direct

KEYS = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
EMPTY = b'HTTP/1.1 200 OK\r\ncontent-length: 17\r\n\r\n{"TableNames":[]}'


def test_a_reply_that_is_cut_short_or_never_comes_fails_and_its_connection_is_not_used_again():
    def serve():
        for reply in (EMPTY[:-3], b"", EMPTY):
            with server.accept()[0] as connection:
                while not connection.recv(65536).endswith(b"}"):  # The end of the request's body.
                    pass
                connection.sendall(reply)
                if not reply:
                    connection.recv(1)  # Until the client gives up.

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        clients = Clients(endpoint_url=f"http://127.0.0.1:{server.getsockname()[1]}", **KEYS)
        patient, hasty = (
            direct(clients.make("dynamodb", read_timeout=seconds, retries={"total_max_attempts": 1}))
            for seconds in (30, 0.05)
        )
        with pytest.raises(ConnectionClosedError):
            patient.list_tables()
        with pytest.raises(ReadTimeoutError):
            hasty.list_tables()
        assert patient.list_tables()["TableNames"] == []
