"""Words for what a job raised. The exception's own code may fail, and must not stop the report."""

import signal
import traceback
from collections.abc import Callable
from typing import Any

from runbell.errors import Exit


def message(error: BaseException) -> str:
    return _tried(lambda: str(error), "(its message cannot be printed)")


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {message(error)}".removesuffix(": ")


def trace(error: BaseException) -> str:
    """From the job's own first frame on."""

    def whole() -> str:
        frames = error.__traceback__
        while frames and frames.tb_next and _is_ours(frames.tb_frame.f_globals):
            frames = frames.tb_next
        return "".join(traceback.format_exception(type(error), error, frames))

    return _tried(whole, f"{describe(error)}\n(its traceback cannot be printed)\n")


def _is_ours(names: dict[str, Any]) -> bool:
    return names.get("__package__") in (__package__, "asyncio")


def _tried(words: Callable[[], str], otherwise: str) -> str:
    try:
        return str.__str__(words())  # Not a subclass, which has code of its own.
    except (Exit, KeyboardInterrupt) as stop:
        raise stop from None  # Or printing the timeout would print what hung again.
    except BaseException:
        return otherwise


def cause_of_death(code: int) -> str:
    """Of a process, from its return code."""
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in signal.Signals.__members__.values() else f"signal {-code}"
    return f"was killed by {name}" + (", perhaps for want of memory" if name == "SIGKILL" else "")
