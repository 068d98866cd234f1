"""JSON replies, kept within what Lambda will return, and the refusals that only HTTP has."""

from collections.abc import Iterator
from typing import Any

from aws_lambda_powertools.event_handler import APIGatewayHttpResolver, Response
from aws_lambda_powertools.event_handler.middlewares import NextMiddleware
from aws_lambda_powertools.event_handler.openapi.exceptions import RequestValidationError
from pydantic import BaseModel

from runbell.core.operate.views import View
from runbell.core.store.errors import Refused
from runbell.core.store.telemetry import log_failure
from runbell.parsing import bodies

MAX_REPLY = 6_000_000
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_BULKY = ("data", "result", "transcript", "log", "payload", "body", "spec", "value")


class Unauthorized(Refused):
    status, code = 401, "unauthorized"


class Forbidden(Refused):
    status, code = 403, "forbidden"


class MethodNotAllowed(Refused):
    status, code = 405, "method_not_allowed"

    def __init__(self, methods: list[str]) -> None:
        self.allow = ", ".join(methods)
        super().__init__(f"this path takes only {self.allow}")


class TooLarge(Refused):
    status, code = 413, "too_large"


class Cause(View):
    code: str
    message: str


class Failure(View):
    error: Cause


def as_json(app: APIGatewayHttpResolver, proceed: NextMiddleware) -> Response[str]:
    """In place of Powertools' serializer, which knows no size limit and fails on a lone surrogate."""
    response = proceed(app)
    return reply(response.status_code, response.body)


def reply(status: int, value: Any, headers: dict[str, str] | None = None) -> Response[str]:
    plain = value.model_dump() if isinstance(value, BaseModel) else value
    body = bodies.encode(plain)
    if (excess := size(body) - MAX_REPLY) > 0:
        _shrink(plain, excess)
        body = bodies.encode(plain)
    return Response(status, "application/json", body.decode(), {**_HEADERS, **(headers or {})})


def failure(error: Exception) -> Response[str]:
    if isinstance(error, RequestValidationError):
        from runbell.config import validation  # It loads the models of runbell.yaml, which few calls need.

        before = {"body": 1, "query": 2}  # How many parts Powertools puts before the field's name.
        errors = [each | {"loc": each["loc"][before[each["loc"][0]] :]} for each in error.errors()]
        error = Refused(validation.in_one_line(errors))
    if isinstance(error, Refused):
        headers = {"Allow": error.allow} if isinstance(error, MethodNotAllowed) else {}
        headers |= {"WWW-Authenticate": "Bearer"} if isinstance(error, Unauthorized) else {}
        return reply(error.status, Failure(error=Cause(code=error.code, message=str(error))), headers)
    log_failure("answering the API")
    message = "the engine could not finish this: try again, and see the admin function's log if it lasts"
    return reply(503, Failure(error=Cause(code="unavailable", message=message)), {"Retry-After": "5"})


def size(body: bytes) -> int:
    """Lambda counts the body as a string inside its own JSON."""
    return len(body) + body.count(b'"') + body.count(b"\\")


def _shrink(value: Any, excess: int) -> None:
    """One thing can be too large by itself. Its largest parts become null, and `omitted` names them."""
    for length, holder, name in sorted(_bulky_parts(value), key=lambda part: -part[0]):
        holder[name] = None
        holder.setdefault("omitted", []).append(name)
        if (excess := excess - length) <= 0:
            return


def _bulky_parts(value: Any) -> Iterator[tuple[int, dict[str, Any], str]]:
    if isinstance(value, list):
        for each in value:
            yield from _bulky_parts(each)
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from [(size(bodies.encode(each)), value, name)] if name in _BULKY else _bulky_parts(each)
