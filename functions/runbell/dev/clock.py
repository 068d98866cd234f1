"""A local stack's clock. It keeps real time, plus what has been skipped, in all of the stack's processes."""

import multiprocessing
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from runbell.core.store.engine import Engine


class Clock:
    def __init__(self) -> None:
        self._skipped = multiprocessing.get_context("forkserver").RawValue("q", 0)

    def skipped(self) -> int:
        return int(self._skipped.value)

    def jump(self, by: int) -> None:
        self._skipped.value += by

    def drive(self, engine: Engine) -> Engine:
        return replace(engine, now=lambda: engine.now() + self.skipped(), skipped=self.skipped)


class Lull:
    """The clock may jump only while no handler runs, or leases would end under those that do."""

    def __init__(self) -> None:
        self._running, self._changed = 0, threading.Condition()

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._changed:
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    @contextmanager
    def awaited(self, seconds: float) -> Iterator[bool]:
        """Yields whether one came in time. No other thread's handler begins until the block ends."""
        with self._changed:
            yield self._changed.wait_for(lambda: not self._running, seconds)
