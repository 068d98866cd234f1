"""The resolver: every route, behind the token's check and then the validation of its inputs."""

from functools import cache
from queue import Empty, SimpleQueue
from typing import Any, NoReturn

from aws_lambda_powertools.event_handler import APIGatewayHttpResolver
from aws_lambda_powertools.event_handler.middlewares.openapi_validation import (
    OpenAPIRequestValidationMiddleware,
)

from runbell.api import access, inputs, replies
from runbell.api.routes import (
    backfills,
    endpoints,
    events,
    jobs,
    logs,
    memory,
    proposals,
    questions,
    runners,
    runs,
    sources,
    triggers,
    workspace,
)
from runbell.core.store.errors import NotFound

_MODULES = (
    runs,
    logs,
    triggers,
    backfills,
    events,
    sources,
    jobs,
    memory,
    workspace,
    endpoints,
    proposals,
    questions,
    runners,
)


class Api(APIGatewayHttpResolver):
    """`enable_validation` is off, as it would validate a request before its token is checked."""

    def __init__(self) -> None:
        super().__init__()
        for module in _MODULES:
            self.include_router(module.router)
        self.context.clear()  # A router brings the context of the last resolver, which may be in use.
        self.get("/v1/openapi.json", tags=["workspace"])(get_openapi)
        self.routes = self._static_routes + self._dynamic_routes
        validate = OpenAPIRequestValidationMiddleware()
        for route in self.routes:
            route.middlewares = [access.authorize, inputs.check_names, validate]
        self.get("/health", include_in_schema=False)(lambda: {"status": "ok"})
        self.use([replies.as_json])
        self.not_found(self._no_route)
        self.exception_handler(Exception)(replies.failure)

    def _no_route(self, _: Exception) -> NoReturn:
        path = self.current_event.path
        if not path.startswith("/v1"):
            raise replies.MethodNotAllowed(["GET"])  # The gateway sends only /health and /console here.
        access.authenticate(self.current_event)
        if methods := {route.method for route in self.routes if route.rule.match(path)}:
            raise replies.MethodNotAllowed(sorted(methods))
        raise NotFound(f"there is no route {path[:120]}: see /v1/openapi.json")


_idle: SimpleQueue[Api] = SimpleQueue()


def handle(event: dict[str, Any], context: Any) -> dict[str, Any]:
    """A resolver holds the state of a request, so each that is in flight has its own."""
    try:
        api = _idle.get_nowait()
    except Empty:
        api = Api()
    api.current_event = inputs.GatewayEvent(event)  # Hides the one that Powertools puts on the class.
    try:
        return api.resolve(event, context)
    finally:
        _idle.put(api)


@cache
def get_openapi() -> dict[str, Any]:
    """Read this document."""
    from runbell.api import openapi  # Its imports are slow, and few calls need them.

    api = Api()
    return openapi.document(api, api.routes)
