"""A request's query and body, read into their models."""

import base64
from typing import Annotated, Any
from urllib.parse import parse_qsl

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    RootModel,
    ValidationError,
    WithJsonSchema,
)
from pydantic_core import ErrorDetails

from runbell.api.errors import TooLarge
from runbell.aws.writes import Item
from runbell.core.store.errors import Refused
from runbell.parsing import bodies
from runbell.parsing.draft import MAX_BODY
from runbell.parsing.times import parse_time
from runbell.providers.fields import MAX_TEXT

_MAX_FIELDS = 100
_LISTED = 5


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Fields(RootModel[dict[str, Any]]):
    """A JSON object, as it was sent."""


def _instant(value: Any) -> int:
    if not isinstance(value, str):
        raise ValueError("should be an ISO 8601 time, such as 2027-03-01T09:00:00Z")
    return parse_time(value[:80])


Instant = Annotated[int, BeforeValidator(_instant), WithJsonSchema({"type": "string", "format": "date-time"})]
Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT)]


def query(event: Item, model: type[BaseModel] | None) -> BaseModel:
    given: dict[str, str] = {}
    for name, value in parse_qsl(event.get("rawQueryString") or "", keep_blank_values=True):
        if name in given:
            raise Refused(f"the query parameter {name[:80]!r} is given twice")
        given[name] = value
    return _validate(model or Input, given, "query parameter", strict=False)


def body(event: Item, model: type[BaseModel] | None) -> BaseModel:
    """It is read as JSON whatever its label, as `curl -d` calls it a form. No body is an empty object."""
    text = event.get("body") or ""
    raw = base64.b64decode(text) if event.get("isBase64Encoded") else text.encode("utf-8", "surrogatepass")
    if len(raw) > MAX_BODY:
        raise TooLarge(f"the body is over {MAX_BODY >> 20} MB")
    try:
        given = bodies.read(raw, "application/json")[1] if raw.strip() else {}
    except bodies.BodyError as error:
        raise Refused(str(error)) from None
    if not isinstance(given, dict):
        raise Refused("the body must be a JSON object")
    return _validate(model or Input, given, "field", strict=True)


def _validate(model: type[BaseModel], given: Item, word: str, *, strict: bool) -> BaseModel:
    if len(given) > _MAX_FIELDS:
        raise Refused(f"there are more than {_MAX_FIELDS} {word}s")
    try:
        return model.model_validate(given, strict=strict)
    except ValidationError as failure:
        errors = failure.errors(include_url=False, include_input=False)[:_LISTED]
        raise Refused("; ".join(_cause(model, each, word) for each in errors)) from None


def _cause(model: type[BaseModel], error: ErrorDetails, word: str) -> str:
    name = ".".join(map(str, error["loc"]))[:80]
    if error["type"] == "extra_forbidden":
        return f"unknown {word} {name!r}: this takes {', '.join(model.model_fields) or 'none'}"
    if error["type"] == "missing":
        return f"the {word} {name!r} is required"
    message = error["msg"].removeprefix("Value error, ")
    return f"{name or f'a {word} name'}: {message[0].lower()}{message[1:]}"
