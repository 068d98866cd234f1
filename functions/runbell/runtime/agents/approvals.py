"""Defers each call of a tool in `approve`, and puts it to a person as a question."""

from typing import Any

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolDenied
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ApprovalRequired, ToolFailed
from pydantic_ai.messages import ToolCallPart

from runbell.parsing.bodies import BodyError
from runbell.runtime import results
from runbell.runtime.agents.turns import Turns, last_calls
from runbell.runtime.context import Context


class Approvals(AbstractCapability[None]):
    def __init__(self, run: Context, turns: Turns) -> None:
        self._run, self._turns = run, turns
        self.approved: set[str] = set()
        """The names of the calls that a person has approved."""

    def _is_asked(self, ctx: RunContext[None], call: ToolCallPart) -> bool:
        """A question that was asked stands, and a call that was made needs none, whatever a deploy says."""
        turns, name = self._turns, self._turns.name(ctx.messages, call)
        is_to_come = name not in turns.kept and not turns.is_passed_over(name)
        is_listed = call.tool_name in self._run.order["agent"]["definition"]["approve"]
        return turns.was_asked(name) or (is_listed and is_to_come)

    async def before_tool_execute(
        self, ctx: RunContext[None], *, call: ToolCallPart, args: dict[str, Any], **_: Any
    ) -> dict[str, Any]:
        """The response's later calls are deferred too, so that none overtakes one that waits."""
        for each in () if ctx.tool_call_approved else last_calls(ctx.messages):
            if self._is_asked(ctx, each):
                raise ApprovalRequired
            if each.tool_call_id == call.tool_call_id:
                break
        if self._turns.is_passed_over(self._turns.name(ctx.messages, call)):
            raise ToolFailed("This call was not made.")
        return args

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[None], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        return requests.build_results(
            approvals={call.tool_call_id: self._decision(ctx, call) for call in requests.approvals}
        )

    def _decision(self, ctx: RunContext[None], call: ToolCallPart) -> bool | ToolDenied:
        if not self._is_asked(ctx, call):
            return True
        name, question = self._turns.name(ctx.messages, call), f"May the agent call {call.tool_name}?"
        try:
            data = results.kept(call.args_as_dict())
        except BodyError as error:
            return ToolDenied(f"This call was not made, as its arguments cannot be put to a person: {error}.")
        answer = self._run.ask(f"approve {name}", question, data=data, choices=["approve", "reject"])
        self._turns.note_use()
        if answer is None:
            return ToolDenied("Nobody approved this call in time, so it was not made.")
        if answer.value != "approve":
            return ToolDenied("A person rejected this call, so it was not made.")
        self.approved.add(name)
        return True
