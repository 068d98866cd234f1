"""Obeys an order in this process, where a test can patch the job's module and a debugger can stop in it.

What a job would have to itself in its own process is lent to it for the attempt, and then put back.
"""

import ctypes
import json
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

from runbell.jobs import debugging, strays
from runbell.jobs.logs import Log
from runbell.runtime import link, orders, streams
from runbell.runtime.protocol import Ending, Order, PassOperations, RunOperations, frame, was_cut_short

Changes = dict[str, str | None]
"""To the environment. None removes a variable."""

_libc = ctypes.CDLL(None)
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, signal.SIGPIPE)


def make(
    own: Changes, env: Mapping[str, str], order: Order, operations: RunOperations | PassOperations, log: Log
) -> Ending:
    """`own` is what this job's earlier attempts did to the environment, and takes what this one does."""
    mark, forks = strays.new_mark(), multiprocessing.active_children()
    to_engine = link.Link(lambda request: _carried(link.answer(operations, _carried(request))))
    debugger = debugging.Debugger(partial(_output, log), log.redact)
    with lending(own, {**env, strays.VARIABLE: mark}, debugger) as imported:
        try:
            ending: Ending = _carried(orders.obey(_carried(order), to_engine, imported, debugger.on_error))
            debugger.look_back()
        finally:
            to_engine.close()
        if was_cut_short(ending):
            strays.kill(mark)
            for fork in {*multiprocessing.active_children()} - {*forks}:  # These bear no mark.
                fork.kill()
    return ending


def _carried(message: Any) -> Any:
    """So that a job meets the same data here as in its own process."""
    return json.loads(frame(message))


@contextmanager
def lending(
    own: Changes, env: Mapping[str, str], debugger: debugging.Debugger
) -> Iterator[Callable[[], None]]:
    """Yields what to call once its modules are imported. What they did stays, as all jobs share them."""
    with debugger.standing_by(), _settings(), ExitStack() as undo:
        undo.callback(_change, {name: os.environ.get(name) for name in env})
        _change(env)

        def imported() -> None:
            before = dict(os.environ)

            def put_back() -> None:
                own.clear()
                own.update(_difference(before, os.environ))
                _change({name: before.get(name) for name in own})

            undo.callback(put_back)
            undo.callback(os.chdir, os.getcwd())
            _change(own)
            debugger.begin()

        yield imported


def _difference(before: Mapping[str, str], now: Mapping[str, str]) -> Changes:
    after = dict(now)
    return {name: after.get(name) for name in before.keys() | after if before.get(name) != after.get(name)}


def _change(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in changes:
        time.tzset()


@contextmanager
def _output(log: Log, is_echoed: bool) -> Iterator[None]:
    _flush()
    with tempfile.TemporaryFile("a+b", buffering=0) as file:
        with (
            debugging.echoing(file.fileno(), log.redact) if is_echoed else nullcontext(),
            streams.writing_to(file.fileno()),
        ):
            try:
                yield
            finally:
                _flush()
        file.seek(0, os.SEEK_END if is_echoed else os.SEEK_SET)
        for chunk in iter(partial(file.read, 1024 * 1024), b""):
            log.take(chunk)


def _flush() -> None:
    _libc.fflush(None)
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            stream.flush()


@contextmanager
def _settings() -> Iterator[None]:
    root = logging.root
    with ExitStack() as undo:
        undo.callback(setattr, root, "handlers", root.handlers)
        undo.callback(root.setLevel, root.level)
        undo.callback(logging.disable, root.manager.disable)
        undo.callback(socket.setdefaulttimeout, socket.getdefaulttimeout())
        undo.callback(sys.setrecursionlimit, sys.getrecursionlimit())
        undo.callback(_handle, {each: signal.getsignal(each) for each in _SIGNALS})
        streams.take_root_logger()
        yield


def _handle(handlers: Mapping[signal.Signals, Any]) -> None:
    for number, handler in handlers.items():
        if signal.getsignal(number) != handler:
            signal.signal(number, handler)
