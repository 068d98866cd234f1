"""One event loop for the life of the process, as a module's clients and locks are bound to their first."""

import inspect
import sys
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from runbell.errors import TimedOut

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task

_LAST_WORDS = 0.01
"""Seconds for tasks that are only closing something, such as a generator."""

_loop: "AbstractEventLoop | None" = None
has_cancelled = False
"""Whether a job left a task running. It may have served a module's client, which is then of no more use."""


def resume() -> None:
    """A job's own `asyncio.run` leaves the thread with no loop."""
    if _loop and not _loop.is_closed():
        import asyncio

        asyncio.set_event_loop(_loop)


def is_running() -> bool:
    """Whether the caller is inside async code. A job that has none need not load asyncio."""
    with suppress(KeyError, RuntimeError):
        return bool(sys.modules["asyncio"].get_running_loop())
    return False


def settle(value: Any) -> Any:
    """The value itself, or what it comes to if it is a coroutine. Nothing that it began runs on after."""
    if not inspect.iscoroutine(value):
        return value
    import asyncio  # It takes longer to load than all the rest, and plain jobs do not need it.
    from concurrent.futures import ThreadPoolExecutor

    loop, threads, in_time = _own(), ThreadPoolExecutor(), True
    before = asyncio.all_tasks(loop)
    loop.set_default_executor(threads)
    try:
        return loop.run_until_complete(value)
    except (TimedOut, KeyboardInterrupt):
        in_time = False
        raise
    finally:
        if not loop.is_closed():
            _cancel(loop, before, _LAST_WORDS if in_time else 0)
            with ThreadPoolExecutor(1) as waiting:  # Those threads may need the loop in order to end.
                loop.run_until_complete(loop.run_in_executor(waiting, threads.shutdown, in_time))
            loop.set_default_executor(ThreadPoolExecutor())


def _own() -> "AbstractEventLoop":
    import asyncio

    global _loop
    if _loop is None or _loop.is_closed():
        # A module may have asked for the loop as it was imported, and bound something to that one.
        with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
            _loop = asyncio.get_event_loop()
    if _loop is None or _loop.is_closed():
        _loop = asyncio.new_event_loop()
    asyncio.set_event_loop(_loop)
    return _loop


def _cancel(loop: "AbstractEventLoop", spared: "set[Task[Any]]", patience: float) -> None:
    """Or they would go on in the next attempt, which may be another run's."""
    import asyncio

    global has_cancelled
    if patience and (left := asyncio.all_tasks(loop) - spared):
        loop.run_until_complete(asyncio.wait(left, timeout=patience))
    while left := asyncio.all_tasks(loop) - spared:
        has_cancelled = True
        for task in left:
            task.cancel()
        loop.run_until_complete(asyncio.gather(*left, return_exceptions=True))
