"""What a runner needs of the stack and of the clock, and the shapes of the stack's replies."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypedDict

from runbell.jobs.parcels import Parcel


class Unanswered(Exception):
    """The call may or may not have been carried out, and is safe to make again."""


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Stack:
    call: Callable[[str, dict[str, Any] | None, float], Any]
    """Takes a path under /v1/runners, a body to POST or None to GET, and seconds to wait for the reply."""
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep


REPORT_EVERY = 60
LONGEST_CALL = 35
"""API Gateway gives up after 30 s."""


class Compared(TypedDict):
    workspace: str
    jobs: list[str]
    lacks: list[str]
    differs: list[str]


class Work(TypedDict):
    run: str
    job: str
    version: str
    lease: int
    timeout: int
    left: int
    order: Parcel
    secrets: dict[str, str]


class Claimed(TypedDict):
    work: Work | None
    after: str
    again: bool
    spent: bool
