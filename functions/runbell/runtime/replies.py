"""What a `lambda` job or a `json` command is given, and how its reply ends the attempt."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from runbell.errors import Fail, Retry
from runbell.parsing import bodies
from runbell.parsing.times import format_time
from runbell.runtime.context import to_amounts, to_event
from runbell.runtime.link import Shed
from runbell.runtime.protocol import Amounts, RunBrief, RunOperations, Shown, Terms

_REPORT = {"result", "usage", "retry", "retry_after", "fail"}
_USAGE = {"tokens", "cost_usd", "external_calls"}


def payload(brief: RunBrief, terms: Terms, engine: RunOperations) -> bytes:
    since = engine.last_success_at()
    # Without a debounce it would only repeat `event`, and a large one would not fit twice.
    burst = [_fields(each or brief["event"]) for each in engine.events()] if terms["debounced"] else None
    document = {
        **brief,
        "event": _fields(brief["event"]),
        "events": burst,
        "last_success_at": since and format_time(since),
        "deadline": format_time(terms["ends_at"]),
        "budget_left": engine.rooms(),
    }
    return bodies.encode(document)


def _fields(event: Shown) -> dict[str, Any]:
    return {name: value for name, value in vars(to_event(event)).items() if name != "body"}


def parse(raw: bytes) -> Any:
    """None if it is blank. Raises `BodyError`."""
    return bodies.read(raw, "application/json")[1] if bodies.parse(raw, "text").strip() else None


@dataclass
class Report:
    result: Any = None
    usage: Amounts = field(default_factory=dict)
    error: Fail | Retry | None = None


def read(reply: Any, who: str, log: Callable[[str], None]) -> Report:
    """`who` is `the function` or `the command`. A report that is wrong still gives the usage that it can."""
    if not (isinstance(reply, dict) and (known := reply.keys() & _REPORT)):
        return Report(reply)
    if others := reply.keys() - _REPORT:  # A result may have any keys, but this may be a report with a slip.
        unheeded = min(known - {"result"} or known)
        log(
            f"The reply has the key {min(others)[:80]!r}, so all of it is the result, "
            f"and its `{unheeded}` has no effect.\n"
        )
        return Report(reply)
    report, usage, after = Report(reply.get("result")), reply.get("usage") or {}, reply.get("retry_after")
    try:
        if not isinstance(usage, dict) or usage.keys() - _USAGE:
            raise ValueError("usage takes only tokens, cost_usd and external_calls")
        report.usage = to_amounts(**usage)
        retry = Retry(_why(reply.get("retry"), f"{who} asked for a retry"), after=after)
        failure = Fail(_why(reply.get("fail"), f"{who} gave up"))
    except (TypeError, ValueError) as error:
        report.error = Fail(f"{who} ran, but its report is wrong: {error}")
    else:
        if reply.get("fail"):
            report.error = failure
        elif reply.get("retry") or after is not None:
            report.error = retry
    return report


def follow(report: Report, engine: RunOperations) -> Any:
    """The result. Usage counts first, as it was spent however the attempt ends."""
    if report.usage:
        with suppress(Shed):  # The work is over, and would be done again. A retry waits for the budget.
            engine.spend(report.usage)
    if report.error:
        raise report.error
    return report.result


def _why(given: Any, otherwise: str) -> str:
    if not isinstance(given, str | bool | None):
        raise ValueError("retry and fail take true or the reason, and the wait goes in retry_after")
    return given if given and isinstance(given, str) else otherwise
