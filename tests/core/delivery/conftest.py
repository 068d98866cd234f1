import socket

import pytest

from tests.core.delivery.support import JOB, register
from tests.support import config


@pytest.fixture
def no_sockets(monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail("the network was used")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


@pytest.fixture
def bank(app, no_sockets):
    """`bank(trigger)` is a harness whose job proposes each event's data to the endpoint `h.bank`."""

    def start(trigger="", code=JOB, job="", top="owner: ops@example.com", **options):
        h = app(config(trigger, f"endpoints: [bank], {job}", top=top), code, **options)
        h.bank = register(h)
        return h

    return start
