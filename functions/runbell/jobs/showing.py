"""Stores a worker's log while its job goes on, so that people can follow it and a crash leaves some of it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from runbell.core.runs import live_logs
from runbell.core.runs.facts import Facts
from runbell.core.store.telemetry import recoverable
from runbell.jobs.logs import Log

EVERY = 2.0
"""Seconds. An attempt that ends sooner, or prints nothing, pays for no write."""
_PACE = 16 * 1024
"""Characters for each such wait. The log is written whole, so a long one is written less often."""


@contextmanager
def shown(facts: Facts, log: Log) -> Iterator[None]:
    over = threading.Event()

    def store() -> None:
        stored = ""
        while not over.wait(EVERY * max(1, len(stored) / _PACE)):
            if (text := log.so_far()) != stored:
                with recoverable("storing a log"):
                    live_logs.put(facts.engine, facts.run, text)
                    stored = text

    if facts.engine.owns_process:  # Nobody can look on while the harness makes an attempt.
        threading.Thread(target=store, daemon=True).start()  # A slow write must not hold up the job's end.
    try:
        yield
    finally:
        over.set()
