"""Carries an operation from a job to the engine, and its answer or its exception back."""

import os
import threading
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from runbell.errors import BudgetExceeded, Fail
from runbell.runtime import raised
from runbell.runtime.protocol import PassOperations, RunOperations

Message = dict[str, Any]
_OPERATIONS = {name for each in (RunOperations, PassOperations) for name in vars(each) if name[0] != "_"}


class Shed(BudgetExceeded):
    """An hourly or daily cap stopped the attempt."""


class EngineError(Exception):
    """The engine could not do what was asked, as when AWS refuses a call."""


_CARRIED: dict[str, type[Exception]] = {each.__name__: each for each in (Fail, Shed, BudgetExceeded)}


class Link:
    """The job's end, on which each operation is a method. It serves one attempt, from any thread."""

    def __init__(self, exchange: Callable[[Message], Message]) -> None:
        self._exchange, self._pid, self._is_open = exchange, os.getpid(), True
        self._lock = threading.RLock()

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        if operation not in _OPERATIONS:
            raise AttributeError(operation)
        return partial(self._ask, operation)

    def close(self) -> None:
        with self._lock:
            self._is_open = False

    def _ask(self, operation: str, *arguments: Any) -> Any:
        if os.getpid() != self._pid:
            raise Fail("a run works only in the job's own process: return the work to it, or use threads")
        with self._lock:
            if not self._is_open:
                raise Fail("this run's attempt is over: do not keep a run for a later one to use")
            reply = self._exchange({"do": operation, "with": arguments})
        return outcome(reply)


def outcome(reply: Message) -> Any:
    """Returns its answer, or raises its exception."""
    if "error" not in reply:
        return reply["answer"]
    error = _CARRIED.get(reply["error"], EngineError)(reply["message"])
    if isinstance(error, BudgetExceeded):
        error.cap = reply["cap"]
    if "trace" in reply:
        error.add_note(reply["trace"])
    raise error


def answer(operations: RunOperations | PassOperations, request: Message) -> Message:
    """The engine's end."""

    def operate() -> Any:
        if request["do"] not in _OPERATIONS:
            raise EngineError("there is no such operation")
        return getattr(operations, request["do"])(*request["with"])

    return answering(operate)


def answering(operate: Callable[[], Any]) -> Message:
    try:
        return {"answer": operate()}
    except (Fail, BudgetExceeded) as error:
        return {"error": type(error).__name__, "message": str(error), "cap": getattr(error, "cap", None)}
    except Exception as error:
        return {"error": "", "message": raised.describe(error), "trace": traceback.format_exc()}
