"""From API Gateway's event to a route and back: the token, the scope, the inputs and the errors."""

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import Any
from urllib.parse import quote, unquote

from aws_lambda_powertools.event_handler import APIGatewayHttpResolver, Response
from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEventV2

from runbell.api import inputs, replies
from runbell.api.errors import Forbidden, MethodNotAllowed, Unauthorized
from runbell.api.routing import Call, Route
from runbell.aws.writes import Item
from runbell.core.store import tokens
from runbell.core.store.engine import current
from runbell.core.store.errors import NotFound, Refused
from runbell.core.store.telemetry import log, log_failure

ROUTERS = (
    "runs",
    "triggers",
    "events",
    "sources",
    "monitors",
    "jobs",
    "workspace",
    "endpoints",
    "proposals",
    "templates",
)
"""The modules of `runbell.api.routes`."""

_idle: SimpleQueue[APIGatewayHttpResolver] = SimpleQueue()


@cache
def routes() -> list[Route]:
    return [each for name in ROUTERS for each in import_module(f"runbell.api.routes.{name}").router.routes]


def handle(event: Item, context: Any) -> Item:
    """A resolver holds the state of a request, so each that is in flight has its own."""
    try:
        resolver = _idle.get_nowait()
    except Empty:
        resolver = _resolver()
    event = event | {"rawPath": _path(event)}
    resolver.current_event = APIGatewayProxyEventV2(event)  # Hides the one that Powertools puts on the class.
    try:
        return resolver.resolve(event, context)
    finally:
        _idle.put(resolver)


def _path(event: Item) -> str:
    """Encoded exactly once, whatever the gateway did to `rawPath`. Only an action's key may hold a slash."""
    proxy = (event.get("pathParameters") or {}).get("proxy")
    path = quote(f"/v1/{proxy}" if proxy else event["rawPath"], errors="replace").removesuffix("/")
    if settling := re.fullmatch("(/v1/jobs/[^/]+/actions/)(.+)(/settle)", path):
        return settling[1] + settling[2].replace("/", "%2F") + settling[3]
    return path


def _resolver() -> APIGatewayHttpResolver:
    resolver = APIGatewayHttpResolver()
    for route in routes():
        resolver.route(route.rule, route.method)(_serving(resolver, route))
    resolver.get("/health")(lambda: replies.reply(200, {"status": "ok"}))
    resolver.not_found(lambda _: _guarded(_no_route, resolver.current_event.raw_event))
    return resolver


def _serving(resolver: APIGatewayHttpResolver, route: Route) -> Callable[..., Response[str]]:
    def serve(**names: str) -> Response[str]:
        return _guarded(_serve, resolver.current_event.raw_event, route, names)

    return serve


def _guarded(work: Callable[..., Response[str]], *arguments: Any) -> Response[str]:
    try:
        return work(*arguments)
    except Refused as refusal:
        headers = {"Allow": refusal.allow} if isinstance(refusal, MethodNotAllowed) else {}
        headers |= {"WWW-Authenticate": "Bearer"} if isinstance(refusal, Unauthorized) else {}
        return replies.error(refusal.status, refusal.code, str(refusal), headers)
    except Exception:
        log_failure("answering the API")
        message = "the engine could not finish this: try again, and see the admin function's log if it lasts"
        return replies.error(503, "unavailable", message, {"Retry-After": "5"})


def _serve(event: Item, route: Route, names: dict[str, str]) -> Response[str]:
    call = _authenticate(event)
    if route.scope not in call.scopes:
        raise Forbidden(f"the token {call.by!r} lacks the scope {route.scope!r}")
    arguments: Item = {name: unquote(value) for name, value in names.items()}
    for part, read in (("query", inputs.query), ("body", inputs.body)):
        given = read(event, route.model(part))  # With no model, anything that is given is refused.
        if route.model(part):
            arguments[part] = given
    answer = route.function(call, **arguments)
    if route.scope in ("operate", "approve"):
        log("operated", workspace=call.workspace, by=call.by, method=route.method, path=call.path)
    return replies.reply(route.status, answer)


def _authenticate(event: Item) -> Call:
    engine, headers = current(), event.get("headers") or {}
    scheme, _, value = headers.get("authorization", "").strip().partition(" ")
    if scheme.lower() != "bearer" or not value.strip():
        raise Unauthorized("send a token, as `Authorization: Bearer TOKEN`")
    token = tokens.find(engine, value.strip())
    if token is None:
        raise Unauthorized("this token is unknown or revoked")
    return Call(engine, token["workspace"], token["name"], token["scopes"], event["rawPath"], headers)


def _no_route(event: Item) -> Response[str]:
    path = event["rawPath"]
    if not path.startswith("/v1"):
        raise MethodNotAllowed(["GET"])  # The gateway sends nothing else here but /health and /console.
    _authenticate(event)
    if methods := {
        each.method for each in routes() if re.fullmatch(re.sub("<.+?>", "[^/]+", each.rule), path)
    }:
        raise MethodNotAllowed(sorted(methods))
    raise NotFound(f"there is no route {path[:120]}: see /v1/openapi.json")
