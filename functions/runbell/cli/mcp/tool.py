"""A tool is a model of its arguments. Its docstring is what the assistant is told."""

from abc import abstractmethod
from typing import Annotated, ClassVar

from mcp.types import ToolAnnotations
from pydantic import BaseModel, ConfigDict, Field

from runbell.cli import options
from runbell.cli.target import Target
from runbell.core.store import states
from runbell.core.store.keys import STAMP
from runbell.parsing.spelling import NAME

# Percent-encoding is not enough: API Gateway decodes a path before it is routed, and cuts it at `?`.
Name = Annotated[str, Field(pattern=f"^{NAME}$")]
RunId = Annotated[str, Field(pattern=f"^[0-9a-f]{{{STAMP}}}_{NAME}$")]
Text = Annotated[str, Field(min_length=1, max_length=1000)]
Cursor = Annotated[Text | None, Field(description="From the reply before, to go on with the same arguments.")]
Time = Annotated[Text | None, Field(description="Of the run's creation: ISO 8601, or a time ago such as 2h.")]


class Tool(BaseModel):
    # A mistyped filter that was ignored would widen a replay.
    model_config = ConfigDict(extra="forbid")

    hints: ClassVar[ToolAnnotations]

    @abstractmethod
    def call(self, target: Target) -> str: ...


class Filtered(Tool):
    trigger: Name | None = None
    job: Name | None = None
    status: states.Status | None = None
    reason: states.Reason | None = None
    event_id: Text | None = None
    since: Time = None
    until: Time = None
    cause: Text | None = Field(None, description="A group's `id`, from list_runs with group_by error.")

    def filters(self, id: str | None = None, unresolved: bool = False) -> options.RunFilters:
        given = self.model_dump(include=set(Filtered.model_fields))
        return options.RunFilters(id=id, unresolved=unresolved, **given)
