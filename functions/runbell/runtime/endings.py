"""How what a job returns or raises ends an attempt or a pass."""

from collections.abc import Callable, Iterator
from typing import Any

from runbell.errors import BudgetExceeded, Exit, Fail, Retry, TimedOut
from runbell.parsing import bodies
from runbell.runtime import raised, results, streams
from runbell.runtime.link import Shed
from runbell.runtime.protocol import Ending


class Leaving(Exit):
    def __init__(self, ending: Ending) -> None:
        super().__init__(ending["kind"])
        self.ending = ending


def of_result(result: Any) -> Ending:
    try:
        return {"kind": "succeeded", "result": results.kept(result)}
    except bodies.BodyError as error:
        return {"kind": "failed", "error": f"the job's result cannot be kept: {error}"}


def is_clean_exit(error: BaseException) -> bool:
    """As every click command ends. A bare `sys.exit()` does not say that the work was done."""
    return isinstance(error, SystemExit) and error.code == 0


def of_run(error: BaseException, log: Callable[[str], object] = streams.write) -> Ending:
    if is_clean_exit(error):
        return of_result(None)
    ending = _classify(error)
    if _is_foreign(error) or error.__cause__ is not None or ending["kind"] == "timeout":
        log(raised.trace(error))
    return ending


def of_pass(error: BaseException, log: Callable[[str], object] = streams.write) -> Ending:
    log(raised.trace(error))
    if isinstance(error, TimedOut):
        return {"kind": "timeout"}
    return {"kind": "error", "error": raised.describe(error), "raised": type(error).__name__}


def _classify(error: BaseException) -> Ending:
    error = next((each for each in leaves(error) if not _is_foreign(each)), next(leaves(error)))
    text = raised.describe(error) if _is_foreign(error) else raised.message(error)
    match error:
        case Leaving():
            return error.ending
        case TimedOut():
            return {"kind": "timeout", "error": text}
        case Shed():
            return {"kind": "shed", "error": text}
        case BudgetExceeded():
            return {"kind": "budget", "error": text}
        case Fail():
            return {"kind": "failed", "error": text}
        case Retry():
            after = error.after if type(error.after) is int else None  # A subclass may use the name.
            return {"kind": "error", "error": text or "the job asked for a retry", "after": after}
        case Exception():
            return {"kind": "error", "error": text}
        case SystemExit(code=None):
            text = "SystemExit, with no status: to succeed, return or call sys.exit(0)"
    return {"kind": "crash", "error": text}


def leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from leaves(each)
    else:
        yield error


def _is_foreign(error: BaseException) -> bool:
    return not isinstance(error, Exit | Retry | Fail | BudgetExceeded)
