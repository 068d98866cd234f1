"""Stops code at its timeout: an alarm first, then a watchdog that ends the process without the GIL."""

import faulthandler
import signal
import threading
from collections.abc import Callable
from typing import TypeVar

from runbell.errors import TimedOut
from runbell.parsing.times import SECOND, format_duration

T = TypeVar("T")
WATCHDOG = 2 * SECOND
"""How long code that catches the alarm, or is deep in a C call, outlives its timeout."""


def call(work: Callable[[], T], timeout: int, used: int, watchdog_fd: int | None) -> T:
    """Raises `TimedOut` if the alarm rang, even where the code swallowed it.

    `used` is how much of the timeout has gone already. The watchdog writes each thread's stack to
    `watchdog_fd`. Without one there is only the alarm.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()  # Only a harness that is driven from a thread gets here. Signals cannot reach it.
    armed, rang, left = True, False, max(timeout - used, 1)
    error = TimedOut(f"the attempt passed its timeout of {format_duration(timeout)}")

    def ring(*_: object) -> None:
        nonlocal rang
        if armed:
            rang = True
            raise error

    threads = set(threading.enumerate())
    before = signal.signal(signal.SIGALRM, ring)
    if watchdog_fd is not None:
        faulthandler.dump_traceback_later((left + WATCHDOG) / SECOND, exit=True, file=watchdog_fd)
    try:
        signal.setitimer(signal.ITIMER_REAL, left / SECOND, 1)
        return work()
    finally:
        armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        if watchdog_fd is not None:
            # An alarm stops only this thread. If the code's others do not end, the watchdog ends them.
            for thread in set(threading.enumerate()) - threads if rang else ():
                thread.join()
            faulthandler.cancel_dump_traceback_later()
        if rang:
            raise error
