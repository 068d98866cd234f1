"""What Powertools' validation is given to read, and the checks that it lacks."""

import base64
import re
from collections.abc import Collection
from functools import cached_property
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qs, quote, unquote

from aws_lambda_powertools.event_handler import APIGatewayHttpResolver, Response
from aws_lambda_powertools.event_handler.middlewares import NextMiddleware
from aws_lambda_powertools.event_handler.openapi import params
from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEventV2
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from runbell.api.replies import TooLarge
from runbell.core.store.errors import Refused
from runbell.parsing import bodies
from runbell.parsing.draft import MAX_BODY
from runbell.parsing.times import parse_time
from runbell.providers.fields import MAX_TEXT

_MAX_FIELDS = 100


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


def _instant(value: Any) -> int:
    if not isinstance(value, str):
        raise ValueError("a time is text: write it in ISO 8601, such as 2027-03-01T09:00:00Z")
    return parse_time(value[:80])


T = TypeVar("T")
Query = Annotated[T, params.Query()]
Instant = Annotated[int, BeforeValidator(_instant), WithJsonSchema({"type": "string", "format": "date-time"})]
Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT)]


class GatewayEvent(APIGatewayProxyEventV2):
    @cached_property
    def path(self) -> str:
        """Encoded exactly once, whatever the gateway did to `rawPath`. Only a job's own keys may hold `/`."""
        proxy = self.path_parameters.get("proxy")
        path = quote(f"/v1/{proxy}" if proxy else self.raw_path, errors="replace")
        if remembered := re.fullmatch("(/v1/jobs/[^/]+/memory/)(.+)", path):
            return remembered[1] + remembered[2].replace("/", "%2F")
        path = path.removesuffix("/")
        if settling := re.fullmatch("(/v1/jobs/[^/]+/actions/)(.+)(/settle)", path):
            return settling[1] + settling[2].replace("/", "%2F") + settling[3]
        return path

    @property
    def headers(self) -> dict[str, str]:
        """With no `Content-Type` to go by, Powertools takes a body as JSON. `curl -d` labels it a form."""
        return {}

    @property
    def resolved_query_string_parameters(self) -> dict[str, list[str]]:
        return parse_qs(self.get("rawQueryString") or "", keep_blank_values=True)

    @cached_property
    def json_body(self) -> dict[str, Any]:
        """No body is an empty object."""
        text = self.body or ""
        raw = base64.b64decode(text) if self.is_base64_encoded else text.encode("utf-8", "surrogatepass")
        if len(raw) > MAX_BODY:
            raise TooLarge(f"the body is over {MAX_BODY >> 20} MB")
        try:
            given = bodies.read(raw, "application/json")[1] if raw.strip() else {}
        except bodies.BodyError as error:
            raise Refused(str(error)) from None
        if not isinstance(given, dict):
            raise Refused("the body must be a JSON object")
        return given


def check_names(app: APIGatewayHttpResolver, proceed: NextMiddleware) -> Response[Any]:
    """Powertools would ignore an unknown or doubled query parameter, and leave the path's names encoded."""
    takes, query = app.context["_route"].dependant, app.current_event.resolved_query_string_parameters
    for name, values in query.items():
        if len(values) > 1:
            raise Refused(f"the query parameter {name[:80]!r} is given twice")
    _refuse_unknown(query, takes.query_params[0].type_ if takes.query_params else Input, "query parameter")
    _refuse_unknown(app.current_event.json_body, takes.body_params[0].type_ if takes.body_params else Input)
    names = app.request.path_parameters
    names.update({name: unquote(value) for name, value in names.items()})
    return proceed(app)


def _refuse_unknown(given: Collection[str], model: Any, word: str = "field") -> None:
    if len(given) > _MAX_FIELDS:
        raise Refused(f"there are more than {_MAX_FIELDS} {word}s")
    known = getattr(model, "model_fields", given)  # A trigger's fields are a dict, for its compiler to check.
    if unknown := [repr(name[:80]) for name in given if name not in known]:
        raise Refused(f"unknown {word} {', '.join(unknown[:5])}: this takes {', '.join(known) or 'none'}")
