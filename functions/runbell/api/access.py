"""Who is calling, and whether their token has the scope that the route needs."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from aws_lambda_powertools.event_handler import APIGatewayHttpResolver, Depends, Request, Response
from aws_lambda_powertools.event_handler.api_gateway import Route
from aws_lambda_powertools.event_handler.middlewares import NextMiddleware
from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEventV2

from runbell.api.replies import Forbidden, Unauthorized
from runbell.core.store import names, sources, tokens
from runbell.core.store.engine import Engine, current
from runbell.core.store.names import Kind, Names
from runbell.core.store.telemetry import log


@dataclass(frozen=True)
class Caller:
    engine: Engine
    workspace: str
    by: str
    """The token's name."""
    scopes: list[str]
    headers: dict[str, str] = field(repr=False)
    pool: str | None = None

    @property
    def names(self) -> Names:
        return names.of(self.engine, self.workspace)

    def identity(self, kind: Kind, name: str) -> str:
        return names.identity(self.engine, self.workspace, kind, name)

    def source(self, name: str) -> sources.Source:
        """An archived one too, whose history can still be read."""
        return sources.get(self.engine, self.workspace, self.identity("source", name), archived=True)


def _caller(request: Request) -> Any:
    return request.context["caller"]


Call = Annotated[Caller, Depends(_caller)]


def needs(scope: str) -> list[dict[str, list[str]]]:
    """A route's `security`. Without one, a GET needs `read` and anything else needs `operate`."""
    return [{"token": [scope]}]


def scope_of(route: Route) -> str:
    if route.security:
        return route.security[0]["token"][0]
    return "read" if route.method == "GET" else "operate"


def authenticate(event: APIGatewayProxyEventV2) -> Caller:
    engine, headers = current(), event.raw_event.get("headers") or {}
    scheme, _, value = headers.get("authorization", "").strip().partition(" ")
    if scheme.lower() != "bearer" or not value.strip():
        raise Unauthorized("send a token, as `Authorization: Bearer TOKEN`")
    token = tokens.find(engine, value.strip())
    if token is None:
        raise Unauthorized("this token is unknown or revoked")
    return Caller(engine, token["workspace"], token["name"], token["scopes"], headers, token.get("pool"))


def authorize(app: APIGatewayHttpResolver, proceed: NextMiddleware) -> Response[Any]:
    event = app.current_event
    caller, scope = authenticate(event), scope_of(app.context["_route"])
    if scope not in caller.scopes:
        raise Forbidden(f"the token {caller.by!r} lacks the scope {scope!r}")
    app.context["caller"] = caller
    response = proceed(app)
    if scope in ("operate", "approve"):
        log("operated", workspace=caller.workspace, by=caller.by, method=event.http_method, path=event.path)
    return response
