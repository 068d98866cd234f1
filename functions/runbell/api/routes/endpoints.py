"""Endpoints: register, list, rotate and delete them. No reply holds a URL, or a secret but a new one."""

from functools import partial

from aws_lambda_powertools.event_handler.api_gateway import Router
from pydantic import Field

from runbell.api import pages
from runbell.api.access import Call
from runbell.api.inputs import Input, Query
from runbell.api.pages import Page, Paging
from runbell.core.delivery import endpoints
from runbell.core.operate.overviews import Endpoint
from runbell.core.store.errors import Refused
from runbell.parsing.times import parse_duration

router = Router()


class Keyed(Input):
    secret: str | None = Field(None, description="Base64, with or without `whsec_`. Default: a new one.")


class NewEndpoint(Keyed):
    name: str
    url: str = Field(description="`https`, to a public address.")


class Rotation(Keyed):
    overlap: str = Field("24h", description="How long the old secret also signs, from `0s` to `30d`.")


@router.get("/v1/endpoints")
def list_endpoints(call: Call, query: Query[Paging]) -> Page[Endpoint]:
    """List endpoints."""
    start = pages.position(call, query.cursor)
    found, following = endpoints.page(call.engine, call.workspace, query.limit, start)
    return pages.page(call, found, following, partial(Endpoint.of, call.engine))


@router.post("/v1/endpoints", status_code=201)
def create_endpoint(call: Call, body: NewEndpoint) -> Endpoint:
    """Register an endpoint. Its URL and secret are encrypted, and cannot be read back."""
    item, made = endpoints.create(call.engine, call.workspace, body.name, body.url, body.secret, by=call.by)
    return Endpoint.of(call.engine, item, made)


@router.post("/v1/endpoints/<id>/rotate")
def rotate_endpoint(call: Call, id: str, body: Rotation) -> Endpoint:
    """Give an endpoint a new secret. During the overlap, deliveries are signed with the old one too."""
    try:
        overlap = parse_duration(body.overlap[:80])
    except ValueError as error:
        raise Refused(f"overlap: {error}") from None
    item = endpoints.get(call.engine, call.workspace, id)
    item, made = endpoints.rotate(call.engine, item, body.secret, overlap, by=call.by)
    return Endpoint.of(call.engine, item, made)


@router.delete("/v1/endpoints/<id>")
def delete_endpoint(call: Call, id: str) -> Endpoint:
    """Delete an endpoint. What was proposed to it is never sent, even to a new one of the same name."""
    item = endpoints.get(call.engine, call.workspace, id)
    endpoints.delete(call.engine, item, by=call.by)
    return Endpoint.of(call.engine, item)
