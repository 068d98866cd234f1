"""Runbell as one of pydantic-ai's durable engines. Its loop runs again from the top, over kept steps."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationId,
    JournalCallableOperationBackend,
    ModelRequestId,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
)
from pydantic_ai.messages import ToolCallPart

from runbell.errors import Exit, Fail
from runbell.runtime.agents.turns import Turns


class _Backend(JournalCallableOperationBackend[None]):
    def __init__(self, turns: Callable[[], Turns], *, is_nested: Callable[[], bool]) -> None:
        config = RoleBasedOperationConfig(model=None, event=None, capability=None, tool=None)
        super().__init__(agent_name="", config=config)
        self._turns, self._is_nested = turns, is_nested

    async def execute(
        self, *, operation_id: DurableOperationId, name: str, body: Callable[[], Awaitable[object]], **_: Any
    ) -> object:
        turns = self._turns()
        if self._is_nested():  # It is kept with the step that it is in.
            return await body()
        if isinstance(operation_id, ModelRequestId):
            return await turns.respond(body)
        return await turns.keep(turns.calling if isinstance(operation_id, ToolsetCallToolId) else name, body)


class Durability(BaseDurabilityCapability[None]):
    engine_spec = DurabilityEngineSpec(
        engine_name="Runbell",
        durable_unit_noun="step",
        durable_container_noun="run",
        codec=JSON_CODEC,
        serialization_failure=lambda error: Fail(f"what a tool returned cannot be kept: {error}"),
        # Each attempt asks a server for its tools, or a retry could not find one that was missing.
        journal_discovery=False,
        sequential_tools_in_durable_context=True,
        control_flow_error_types=(Exit,),
    )

    def __init__(self, turns: Callable[[], Turns]) -> None:
        super().__init__(name="agent")
        self._turns = turns

    @property
    def in_durable_context(self) -> bool:
        return True

    def get_durable_operation_backend(self) -> _Backend:
        return _Backend(self._turns, is_nested=lambda: self.in_durable_unit)

    async def on_tool_validate_error(
        self, ctx: RunContext[None], *, call: ToolCallPart, error: Exception, **_: Any
    ) -> dict[str, Any]:
        """A call that was made or asked about stays so, though a deploy has changed what the tool takes."""
        turns = self._turns()
        if (name := turns.name(ctx.messages, call)) in turns.kept or turns.was_asked(name):
            turns.unfit.add(name)
            return {}
        raise error

    async def wrap_tool_execute(self, ctx: RunContext[None], *, call: ToolCallPart, **rest: Any) -> Any:
        turns = self._turns()
        turns.calling = turns.name(ctx.messages, call)
        turns.note_use()
        return await super().wrap_tool_execute(ctx, call=call, **rest)
