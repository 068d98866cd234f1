"""A `lambda` job: one synchronous invoke for each attempt, with the run as its payload."""

from typing import Any, NoReturn

from botocore import exceptions as botocore
from urllib3.exceptions import HTTPError

from runbell.aws.clients import error_code
from runbell.core.runs import meters
from runbell.core.runs.attempts import Outcome
from runbell.core.store import run_items
from runbell.errors import Fail, Retry
from runbell.jobs.context import Context
from runbell.jobs.outbound import single_shot
from runbell.parsing import bodies
from runbell.parsing.times import format_time, from_datetime
from runbell.run import Event

MAX_PAYLOAD = 6 * 1024 * 1024
_REPORT = {"result", "usage", "retry", "retry_after", "fail"}
_USAGE = {"tokens", "cost_usd", "external_calls"}
_UNSENT = (botocore.EndpointConnectionError, botocore.ConnectTimeoutError, botocore.ProxyConnectionError)
_LOST = (botocore.HTTPClientError, botocore.ConnectionError, botocore.IncompleteReadError, HTTPError)


def call(run: Context) -> Any:
    failed, raw = _invoke(run, _payload(run))
    try:
        reply = bodies.parse(raw, "json") if raw.strip() else None
    except bodies.BodyError as error:
        if not failed:
            raise Fail(f"the function ran, but its reply cannot be read: {error}") from None
        reply = {"errorMessage": raw[:1000].decode(errors="replace")}
    if failed:
        _raised(run, reply if isinstance(reply, dict) else {"errorMessage": reply})
    if isinstance(reply, dict) and reply and reply.keys() <= _REPORT:
        return _follow(run, reply)
    return reply


def _payload(run: Context) -> bytes:
    facts, since = run.facts, run.last_success_at
    named = ("id", "attempt", "workspace", "trigger", "job", "spec", "prompt")
    document = {name: getattr(run, name) for name in named} | {
        "event": _fields(run.event),
        # Otherwise it would only repeat `event`, and a large one would not fit twice.
        "events": [_fields(each) for each in run.events] if facts.trigger["debounce"] else None,
        "last_success_at": since and format_time(from_datetime(since)),
        "deadline": format_time(run_items.attempt_at(facts.run) + facts.trigger["timeout"]),
        "budget_left": {unit: run.meter.room(unit) for unit in meters.USAGE},
    }
    payload = bodies.encode(document)
    if len(payload) > MAX_PAYLOAD:
        raise Fail(f"the run is {len(payload):,} bytes as JSON, and Lambda takes at most 6 MB")
    return payload


def _fields(event: Event) -> dict[str, Any]:
    return {name: value for name, value in vars(event).items() if name != "body"}


def _invoke(run: Context, payload: bytes) -> tuple[bool, bytes]:
    """Whether the function failed, and its reply. Where it may have run unseen, the attempt is a crash."""
    arn = str(run.facts.job["lambda"])
    client = single_shot(run, "lambda", {"region_name": arn.split(":")[3]})
    try:
        reply = client.invoke(FunctionName=arn, Payload=payload)
        return "FunctionError" in reply, reply["Payload"].read()
    except botocore.ClientError as error:
        _refused(run, error)
    except _UNSENT as error:
        raise Retry(f"Lambda could not be reached: {error}") from None
    except _LOST as error:
        kind: Any = "timeout" if isinstance(error, botocore.ReadTimeoutError) else "crash"
        run.leave(Outcome(kind, f"the function may have run, but its reply was lost: {error}"))


def _refused(run: Context, error: Any) -> NoReturn:
    status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], error_code(error)
    # A named 502 says that the function could not be started, as for want of a network interface.
    if status in (409, 429) or (status == 502 and code.endswith("Exception")):
        raise Retry(f"Lambda did not start the function: {error}") from None
    if status >= 500 or status == 408:
        run.leave(Outcome("crash", f"the function may have run, but Lambda failed: {error}"))
    fix = ". List its ARN in the stack's JobFunctions parameter" if status == 403 else ""
    raise Fail(f"Lambda refused to invoke the function: {error}{fix}") from None


def _raised(run: Context, error: dict[str, Any]) -> NoReturn:
    kind, message = str(error.get("errorType") or "Error"), str(error.get("errorMessage") or "")
    if isinstance(trace := error.get("stackTrace") or error.get("trace"), list):
        run.log.error("\n".join(str(line).rstrip() for line in trace))
    text = f"{kind}: {message}"
    if kind == "Sandbox.Timedout" or ("errorType" not in error and "Task timed out" in message):
        run.leave(Outcome("timeout", text))
    if kind in ("Runtime.ExitError", "Runtime.OutOfMemory") or "errorType" not in error:
        run.leave(Outcome("crash", text))
    if kind in ("Fail", "Function.ResponseSizeTooLarge"):
        raise Fail(message or text)
    raise Retry(text)


def _follow(run: Context, report: dict[str, Any]) -> Any:
    """Usage counts first, as it was spent however the attempt ends."""
    usage, after = report.get("usage") or {}, report.get("retry_after")
    try:
        if not isinstance(usage, dict) or usage.keys() - _USAGE:
            raise ValueError("usage takes only tokens, cost_usd and external_calls")
        run.spend(**usage)
        retry = Retry(_why(report.get("retry"), "the function asked for a retry"), after=after)
        failure = Fail(_why(report.get("fail"), "the function gave up"))
    except (TypeError, ValueError) as error:
        raise Fail(f"the function ran, but its report is wrong: {error}") from None
    if report.get("fail"):
        raise failure
    if report.get("retry") or after is not None:
        raise retry
    return report.get("result")


def _why(given: Any, otherwise: str) -> str:
    if not isinstance(given, str | bool | None):
        raise ValueError("retry and fail take true or the reason, and the wait goes in retry_after")
    return given if given and isinstance(given, str) else otherwise
