"""Each worker is a process that is handed one event at a time, as a Lambda environment is."""

import logging
import multiprocessing
import multiprocessing.forkserver
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from multiprocessing.connection import Connection, wait

from runbell.core.store import engine
from runbell.core.store.telemetry import log, log_failure, logger
from runbell.dev.clock import Clock
from runbell.dev.invocations import Context, Event

# Forking from a process that has only imported the handler replaces a worker in milliseconds.
_processes = multiprocessing.get_context("forkserver")


def preload() -> None:
    _processes.set_forkserver_preload([__name__, "runbell.handlers.worker", "runbell.dev.warm"])
    multiprocessing.forkserver.ensure_running()


def print_logs() -> None:
    logger.addHandler(logging.StreamHandler(sys.stdout))
    logger.propagate = False


class Worker:
    """One slot. Only one thread calls `renew` and `invoke`."""

    def __init__(self, variables: Mapping[str, str], clock: Clock, on_start: Callable[[], None]) -> None:
        self._clock, self._on_start = clock, on_start
        self.variables = dict(variables)
        """For its next process."""
        self._timeout = int(variables["RUNBELL_WORKER_TIMEOUT"])
        self.stale = False
        """Set to have the process replaced once its job is done."""
        self._start()

    def renew(self) -> None:
        if self.stale or not self.process.is_alive():
            self.stale = False
            self._stop()
            self._start()
            self._on_start()

    def invoke(self, event: Event) -> Event:
        self.renew()
        try:
            self._pipe.send(event)
            if self._pipe in wait([self._pipe, self.process.sentinel], self._timeout):
                reply: Event = self._pipe.recv()
                return reply
        except (EOFError, OSError):
            pass
        self._stop()
        log("worker ended", logging.WARNING, pid=self.process.pid, exit_code=self.process.exitcode)
        return _all_failed(event)

    def _start(self) -> None:
        self._pipe, theirs = _processes.Pipe()
        process = _processes.Process(target=_serve, args=(theirs, self.variables, self._clock, self._timeout))
        process.start()
        theirs.close()
        self.process = process

    def _stop(self) -> None:
        if self.process.is_alive():
            self.process.kill()
        self.process.join()
        self._pipe.close()


def _all_failed(event: Event) -> Event:
    return {"batchItemFailures": [{"itemIdentifier": record["messageId"]} for record in event["Records"]]}


def _serve(pipe: Connection, variables: dict[str, str], clock: Clock, timeout: int) -> None:
    from runbell.dev.warm import clients
    from runbell.handlers.worker import handler

    os.environ.update(variables)
    engine.use(clock.drive(replace(engine.current(), clients=clients)))
    sys.dont_write_bytecode = True  # Bytecode would hide an edit made within the same second.
    print_logs()
    while True:
        event = pipe.recv()
        try:
            reply = handler(event, Context("worker", timeout))
        except Exception:
            log_failure("running the worker")
            reply = _all_failed(event)
        pipe.send(reply)
