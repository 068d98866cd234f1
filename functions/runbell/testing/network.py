"""Stands in for DNS and HTTP under the harness, so that a delivery never leaves the process."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from urllib3 import HTTPHeaderDict

from runbell.core.delivery.addresses import Resolver, Target
from runbell.core.delivery.network import Answer, Network

_SOME_PUBLIC_ADDRESS = "93.184.215.14"


@dataclass(frozen=True)
class Delivery:
    url: str
    path: str
    headers: dict[str, str]
    body: bytes
    addresses: list[str]
    """Those that it would have been sent to."""

    def json(self) -> Any:
        return json.loads(self.body)


Receiver = Callable[[Delivery], int | tuple[int, Mapping[str, str]]]
"""Returns a status, or a status and headers. To give no answer, it raises `OSError`."""


def accept(delivery: Delivery) -> int:
    return 200


def resolve(host: str, port: int) -> list[str]:
    return [_SOME_PUBLIC_ADDRESS]


class InProcess(Network):
    def __init__(self, resolver: Resolver, receiver: Receiver) -> None:
        self._resolver, self._receiver = resolver, receiver
        self.sent: list[Delivery] = []

    def resolve(self, host: str, port: int) -> list[str]:
        return self._resolver(host, port)

    def post(self, target: Target, addresses: list[str], headers: Mapping[str, str], body: bytes) -> Answer:
        self.sent.append(delivery := Delivery(target.url, target.path, dict(headers), body, addresses))
        reply = self._receiver(delivery)
        status, answered = (reply, {}) if isinstance(reply, int) else reply
        return Answer(status, HTTPHeaderDict(answered).get("retry-after"))
