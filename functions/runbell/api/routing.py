"""How a route is declared.

    @router.post("/v1/runs/<id>/replay", answers=Run, status=201)
    def replay_run(call: Call, id: str) -> Item:
        '''The summary in the OpenAPI document.'''

A route takes the `Call`, its path's names, and if it has them a `query` and a `body`, each annotated with
its model. It returns plain JSON in the shape of `answers`. It refuses by raising `core.errors.Refused`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel

from runbell.aws.writes import Item
from runbell.core.store.engine import Engine

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    engine: Engine
    workspace: str
    by: str
    """The token's name."""
    scopes: list[str]
    path: str
    headers: dict[str, str] = field(repr=False)


@dataclass(frozen=True)
class Route:
    method: str
    rule: str
    function: Callable[..., Item]
    answers: type[BaseModel] | None
    scope: str
    status: int
    documents: str | None
    """The model in `raw_bodies` that OpenAPI shows for a body that the route takes raw, as `Fields`."""

    def model(self, part: str) -> type[BaseModel] | None:
        """Of the `query` or the `body`."""
        return self.function.__annotations__.get(part)


@dataclass(frozen=True)
class _Verb:
    routes: list[Route]
    method: str

    def __call__(
        self,
        rule: str,
        *,
        answers: type[BaseModel] | None,
        scope: str | None = None,
        status: int = 200,
        documents: str | None = None,
    ) -> Callable[[F], F]:
        """Unless `scope` says otherwise, a GET needs `read` and anything else needs `operate`."""

        def register(function: F) -> F:
            needed = scope or ("read" if self.method == "GET" else "operate")
            self.routes.append(Route(self.method, rule, function, answers, needed, status, documents))
            return function

        return register


class Router:
    def __init__(self) -> None:
        self.routes: list[Route] = []
        self.get, self.post = _Verb(self.routes, "GET"), _Verb(self.routes, "POST")
        self.patch, self.delete = _Verb(self.routes, "PATCH"), _Verb(self.routes, "DELETE")
