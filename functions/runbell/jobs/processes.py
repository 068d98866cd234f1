"""Each job's own Python process, which is kept warm between its attempts."""

import json
import os
import selectors
import socket
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress

from runbell.jobs.logs import Log
from runbell.jobs.supervisor import Supervised, python
from runbell.runtime import link
from runbell.runtime.link import Message
from runbell.runtime.protocol import (
    SHOW_STACKS,
    Ending,
    Order,
    PassOperations,
    RunOperations,
    frame,
    was_cut_short,
)

GRACE = 2
"""Seconds by which code that catches the alarm, or is deep in a C call, outlives its timeout."""
MOST_IDLE = 32
IDLE_SHARE = 4
"""Idle processes may together hold the worker's memory divided by this."""
_GLANCE = 0.2


class Switch:
    """Stops an attempt from another thread, with all that it began."""

    def __init__(self) -> None:
        self.ending: Ending | None = None
        """What the attempt comes to, once this is thrown."""
        self._kill: Callable[[], None] | None = None
        self._lock = threading.Lock()

    def throw(self, ending: Ending) -> None:
        with self._lock:
            if self.ending is None:
                self.ending = ending
                if self._kill:
                    self._kill()

    @contextmanager
    def wired_to(self, kill: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            self._kill = kill
            if self.ending:
                kill()
        try:
            yield
        finally:
            with self._lock:
                self._kill = None


class _Process:
    def __init__(self, env: Mapping[str, str], folder: str) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            command = python("runbell.runtime.main", str(theirs.fileno()), less=folder)
            self.supervised = Supervised(command, {**os.environ, **env}, folder, [theirs.fileno()])
        self._selector = selectors.PollSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._selector.register(self.supervised.output, selectors.EVENT_READ)
        self.has_overrun = False
        self._size: int | None = None

    @property
    def size(self) -> int:
        """The memory that it holds while idle."""
        import psutil  # A worker that serves one job never needs it.

        if self._size is None:
            self._size = 1
            with suppress(psutil.Error):
                self._size += psutil.Process(self.supervised.process.pid).memory_info().rss
        return self._size

    def obey(self, order: Order, operations: RunOperations | PassOperations, log: Log) -> Message | None:
        """Its report, or None if it died or was killed."""
        self._size = None
        self.supervised.read()  # What its threads printed between attempts is no run's.
        # On a thread, since this one may be waiting for AWS on the job's behalf.
        timer = threading.Timer(order["deadline"] + GRACE - time.monotonic(), self._overrun)
        timer.start()
        try:
            self._send({"number": None, "order": order})
            for message in self._messages(log):
                if "ending" in message:
                    log.take(self.supervised.read())
                    return message
                self._send(link.answer(operations, message) | {"number": message.get("number")})
            return None
        finally:
            timer.cancel()
            timer.join()

    def _send(self, message: Message) -> None:
        with suppress(ConnectionError):  # Reading shows that it has died.
            self._socket.sendall(frame(message))

    def _messages(self, log: Log) -> Iterator[Message]:
        begun = bytearray()
        while True:
            ready = [key.fileobj for key, _ in self._selector.select(_GLANCE)]
            if self.supervised.output in ready or not ready:
                log.take(self.supervised.read())
            if self._socket not in ready:
                if self.supervised.process.poll() is not None:  # A fork of it may hold the socket open.
                    return
                continue
            if not (chunk := self._receive()):
                return
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line, begun = begun + end, bytearray()
                if isinstance(message := _parse(line), dict):
                    yield message
            begun += rest

    def _receive(self) -> bytes:
        try:
            return self._socket.recv(256 * 1024)
        except ConnectionError:
            return b""

    def _overrun(self) -> None:
        self.has_overrun = True
        self.supervised.process.send_signal(SHOW_STACKS)
        time.sleep(_GLANCE / 2)
        self.supervised.kill()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> bytes:
        with self._socket, self._selector:
            return self.supervised.close()


def _parse(line: bytearray) -> object:
    with suppress(ValueError):
        return json.loads(line) if line else None
    return None


_idle: dict[Hashable, _Process] = {}
"""The longest idle first."""
_idling = threading.Lock()


def make(
    owner: Hashable,
    env: Mapping[str, str],
    order: Order,
    operations: RunOperations | PassOperations,
    log: Log,
    switch: Switch | None = None,
) -> Ending:
    """When this returns after a timeout or a crash, nothing that the job began is running.

    With a `switch`, as on a runner, no child outlives any attempt: nothing there freezes it as Lambda would.
    """
    env = {} if "command" in order else env  # Its brief has them, and they may not suit Runbell's Python.
    process, is_fit = _take(owner, env, order["folder"]), False
    try:
        with switch.wired_to(process.supervised.kill) if switch else nullcontext():
            report = process.obey(order, operations, log)
        is_fit = report is not None and _is_fit(process, report)
        if is_fit and switch:
            is_fit = switch.ending is None and not process.supervised.has_children()
        if report is None:
            with suppress(Exception):  # Its socket closes a moment before it can say how it ended.
                process.supervised.process.wait(_GLANCE)
    finally:
        if is_fit:
            with _idling:
                _idle[owner] = process
        else:
            log.take(process.close())
    if process.has_overrun:
        return {"kind": "timeout", "error": "the job did not stop at its timeout, so its process was ended"}
    if report is not None:
        ending: Ending = report["ending"]
        return ending
    _make_room(0)  # If it died for want of memory, its retry has all there is.
    return {"kind": "crash", "error": f"the job's process {process.supervised.cause_of_death()}"}


def _is_fit(process: _Process, report: Message) -> bool:
    kind = report["ending"]["kind"]
    if report["spoilt"] or process.has_overrun or was_cut_short(report["ending"]):
        return False
    # The threads and children of an attempt that failed would run beside its retry.
    is_alone = report["threads"] == 1
    return kind in ("succeeded", "postponed") or (is_alone and not process.supervised.has_children())


def _take(owner: Hashable, env: Mapping[str, str], folder: str) -> _Process:
    with _idling:
        process = _idle.pop(owner, None)
    _make_room(int(os.environ.get("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", 1024)) * 1024**2 // IDLE_SHARE)
    if process and process.supervised.process.poll() is None:
        return process
    if process:
        process.close()
    return _Process(env, folder)


def _make_room(most: int) -> None:
    with _idling:
        while len(_idle) > MOST_IDLE or sum(each.size for each in _idle.values()) > most:
            _idle.pop(next(iter(_idle))).close()


def close_idle() -> None:
    _make_room(0)
