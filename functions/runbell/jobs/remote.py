"""A `lambda` job: one synchronous invoke for each attempt, with the run as its payload."""

from typing import Any, NoReturn

from botocore import exceptions as botocore
from urllib3.exceptions import HTTPError

from runbell.aws.clients import error_code
from runbell.errors import Fail, Retry
from runbell.jobs.attempt import Attempt
from runbell.jobs.logs import Log
from runbell.parsing import bodies
from runbell.parsing.times import SECOND
from runbell.runtime import endings, replies
from runbell.runtime.endings import Leaving
from runbell.runtime.protocol import Ending

MAX_PAYLOAD = 6 * 1024 * 1024
_UNSENT = (botocore.EndpointConnectionError, botocore.ConnectTimeoutError, botocore.ProxyConnectionError)
_LOST = (botocore.HTTPClientError, botocore.ConnectionError, botocore.IncompleteReadError, HTTPError)


def call(attempt: Attempt, log: Log) -> Ending:
    payload = replies.payload(attempt.brief(), attempt.terms(), attempt)
    if len(payload) > MAX_PAYLOAD:
        raise Fail(f"the run is {len(payload):,} bytes as JSON, and Lambda takes at most 6 MB")
    failed, raw = _invoke(attempt, payload)
    try:
        reply = replies.parse(raw)
    except bodies.BodyError as error:
        if not failed:
            raise Fail(f"the function ran, but its reply cannot be read: {error}") from None
        reply = {"errorMessage": raw[:1000].decode(errors="replace")}
    if failed:
        _raised(log, reply if isinstance(reply, dict) else {"errorMessage": reply})
    return endings.of_result(replies.follow(replies.read(reply, "the function", log.write), attempt))


def _invoke(attempt: Attempt, payload: bytes) -> tuple[bool, bytes]:
    """Whether the function failed, and its reply. Where it may have run unseen, the attempt is a crash."""
    facts, arn = attempt.facts, str(attempt.facts.job["lambda"])
    at = {"region_name": arn.split(":")[3]}
    client = facts.engine.clients.single_shot("lambda", at, facts.trigger["timeout"] / SECOND)
    try:
        reply = client.invoke(FunctionName=arn, Payload=payload)
        return "FunctionError" in reply, reply["Payload"].read()
    except botocore.ClientError as error:
        _refused(error)
    except _UNSENT as error:
        raise Retry(f"Lambda could not be reached: {error}") from None
    except _LOST as error:
        kind: Any = "timeout" if isinstance(error, botocore.ReadTimeoutError) else "crash"
        raise Leaving(
            {"kind": kind, "error": f"the function may have run, but its reply was lost: {error}"}
        ) from None


def _refused(error: Any) -> NoReturn:
    status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], error_code(error)
    # A named 502 says that the function could not be started, as for want of a network interface.
    if status in (409, 429) or (status == 502 and code.endswith("Exception")):
        raise Retry(f"Lambda did not start the function: {error}") from None
    if status >= 500 or status == 408:
        raise Leaving({"kind": "crash", "error": f"the function may have run, but Lambda failed: {error}"})
    fix = ". List its ARN in the stack's JobFunctions parameter" if status == 403 else ""
    raise Fail(f"Lambda refused to invoke the function: {error}{fix}") from None


def _raised(log: Log, error: dict[str, Any]) -> NoReturn:
    kind, message = str(error.get("errorType") or "Error"), str(error.get("errorMessage") or "")
    if isinstance(trace := error.get("stackTrace") or error.get("trace"), list):
        log.write("".join(f"{str(line).rstrip()}\n" for line in trace))
    text = f"{kind}: {message}"
    if kind == "Sandbox.Timedout" or ("errorType" not in error and "Task timed out" in message):
        raise Leaving({"kind": "timeout", "error": text})
    if kind in ("Runtime.ExitError", "Runtime.OutOfMemory") or "errorType" not in error:
        raise Leaving({"kind": "crash", "error": text})
    if kind in ("Fail", "Function.ResponseSizeTooLarge"):
        raise Fail(message or text)
    raise Retry(text)
