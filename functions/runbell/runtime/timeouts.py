"""Interrupts code at its timeout. What does not stop then is the supervisor's to kill."""

import signal
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from runbell.errors import TimedOut
from runbell.parsing.times import format_duration

T = TypeVar("T")
is_lifted = False
"""A person is debugging the call that is under way."""


def lift() -> None:
    global is_lifted
    is_lifted = True
    signal.setitimer(signal.ITIMER_REAL, 0)


def call(work: Callable[[], T], timeout: int, deadline: float) -> T:
    """Raises `TimedOut` once `time.monotonic` passes the deadline, even if the code swallowed the alarm."""
    global is_lifted
    is_lifted = False
    if threading.current_thread() is not threading.main_thread():
        return work()  # Only a harness that is driven from a thread gets here. Signals cannot reach it.
    armed, rang = True, False
    error = TimedOut(f"the attempt passed its timeout of {format_duration(timeout)}")

    def ring(*_: object) -> None:
        nonlocal rang
        if armed:
            rang = True
            raise error

    before = signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, max(deadline - time.monotonic(), 0.001), 1)
        return work()
    finally:
        armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        if rang:
            raise error
