"""The OpenAPI document, which Powertools generates from the routes and their models."""

import json
from typing import Any

from aws_lambda_powertools.event_handler import APIGatewayHttpResolver
from aws_lambda_powertools.event_handler.api_gateway import Route
from aws_lambda_powertools.event_handler.openapi.models import HTTPBearer
from pydantic import BaseModel, ConfigDict

from runbell.api.access import scope_of
from runbell.api.replies import Failure
from runbell.config import values
from runbell.config.models import Trigger


class NewTrigger(Trigger):
    name: values.Name


class TriggerDraft(Trigger):
    name: values.Name | None = None


class TriggerPatch(BaseModel):
    """Any of a trigger's fields, as a JSON Merge Patch: objects merge, and null removes a field."""

    model_config = ConfigDict(extra="allow")


# Their routes take a plain dict, for the trigger compiler to check. They are added to the finished document,
# because Powertools refuses a schema with a list of types, which the fields of runbell.yaml have.
_TRIGGERS: dict[str, type[BaseModel]] = {
    "create_trigger": NewTrigger,
    "preview_trigger": TriggerDraft,
    "change_trigger": TriggerPatch,
}
_FAILURES = {
    401: "The token is missing, unknown or revoked.",
    403: "The token lacks the scope.",
    404: "There is no such thing in the token's workspace.",
    409: "The thing's state does not allow this.",
    413: "The body is too large.",
    422: "The input is not valid.",
    503: "The engine is in trouble. Try again after `Retry-After` seconds.",
}


def document(api: APIGatewayHttpResolver, routes: list[Route]) -> dict[str, Any]:
    failure: Any = {"application/json": {"model": Failure}}
    for route in routes:
        route.summary, route.operation_id = route.func.__doc__, route.func.__name__
        route.description = f"Needs the scope `{scope_of(route)}`."
        route.tags = route.tags or [route.func.__module__.rpartition(".")[2]]
        route.responses = {
            status: {"description": why, "content": failure} for status, why in _FAILURES.items()
        }
        route.responses[route.status_code] = {"description": "Done."}
    api.configure_openapi("Runbell", "1", security_schemes={"token": HTTPBearer()}, security=[{"token": []}])
    described: dict[str, Any] = json.loads(api.get_openapi_json_schema())
    for route in routes:
        body = described["paths"][route.openapi_path][route.method.lower()].get("requestBody")
        if model := _TRIGGERS.get(route.operation_id):
            schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
            described["components"]["schemas"] |= schema.pop("$defs", {})
            body["content"]["application/json"]["schema"] = schema
        elif route.body_field:
            body["required"] = any(
                each.is_required() for each in route.body_field.type_.model_fields.values()
            )
    return described
