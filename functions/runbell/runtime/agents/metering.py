"""Reserves for each model call before it is made, and records what it cost after."""

from asyncio import CancelledError
from bisect import bisect_right
from typing import Any

from pydantic_ai.exceptions import ModelConnectionError, ModelHTTPError, UnexpectedModelBehavior
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolReturnPart
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings, merge_model_settings
from pydantic_ai.usage import RequestUsage

from runbell.config import prices
from runbell.errors import BudgetExceeded, Fail, TimedOut
from runbell.parsing import transcripts
from runbell.runtime.agents import endings, shown
from runbell.runtime.agents.transcript import as_json, as_text
from runbell.runtime.agents.turns import Turns, last_calls
from runbell.runtime.context import Context

MAX_CALLS = 100
"""Model calls in one run, unless its own budget bounds them."""
MAX_WRONG = 10
"""How often in a row a model may call a tool wrongly, or give no answer that fits."""
LEAST_OUTPUT = 16
"""OpenAI refuses a lower limit."""
_FRAMING = 32
"""Tokens that a provider may put around one part of a message."""
Rooms = dict[str, int | None]


class Metered(WrapperModel):
    def __init__(self, wrapped: Model, settings: ModelSettings, run: Context, turns: Turns) -> None:
        super().__init__(wrapped)
        self._run, self._agent = run, run.order["agent"]["definition"]
        self._turns, self._transcript = turns, turns.transcript
        self._own, self._has_answered = settings, False
        if run.order["agent"]["caps_cost"] and not prices.is_known(self._agent):
            raise Fail(f"a cost cap needs the price of {self._agent['model']}: state it in agent.price")

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        rooms = self._run.engine.rooms()
        self._note_corrections(messages)
        self._count_call(messages, rooms)
        given = self._most_input(messages, model_request_parameters)
        allowed = self._most_output(given, rooms)
        settings = merge_model_settings(model_settings, {**self._own, "max_tokens": allowed})
        # It is owed: unless it is released, or what was spent is recorded, the attempt's end charges it.
        reservation = self._run.engine.reserve(self._bound(given, allowed), True)
        try:
            response = await super().request(messages, settings, model_request_parameters)
        except BaseException as error:
            if not _may_be_billed(error):
                self._run.engine.release(reservation)
            raise
        _mend(response)
        self._charge(response, given)
        self._run.engine.release(reservation)
        endings.check(response, allowed, self._agent["max_tokens"])
        return response

    def _note_corrections(self, messages: list[ModelMessage]) -> None:
        was_text = self._turns.turn > 1 and not last_calls(messages)
        for part in messages[-1].parts:
            if (was_text and part is messages[-1].parts[-1]) or getattr(part, "retry", None):
                self._transcript.say("correction", text=_content(part))
            elif isinstance(part, ToolReturnPart) and part.outcome == "denied":
                self._transcript.say("tool", name=part.tool_name, error=part.content)

    def _count_call(self, messages: list[ModelMessage], rooms: Rooms) -> None:
        if self._turns.wrong >= MAX_WRONG:
            last = as_text(_content(messages[-1].parts[-1]))[:500]
            raise Fail(f"the model got it wrong {MAX_WRONG} times in a row, and was last told: {last}")
        self._turns.own += 1
        if self._turns.own > MAX_CALLS and all(
            rooms[unit] is None for unit in ("tokens", "cost_microusd", "actions")
        ):
            raise BudgetExceeded(f"an agent with no budget.run may call its model {MAX_CALLS} times")

    def _most_input(self, messages: list[ModelMessage], parameters: ModelRequestParameters) -> int:
        """No token is shorter than a byte, so what the provider has yet to count is counted in bytes."""
        match messages[-2:]:
            case [ModelResponse(usage=usage, parts=parts), last] if usage.input_tokens:
                counted = usage.input_tokens + usage.output_tokens + _FRAMING * len(parts) + _size([last])
            case _:
                return self._most_preamble(parameters) + _size(messages)
        # Since an earlier attempt's last call, a deploy may have changed the instructions and the tools.
        return counted if self._has_answered else counted + self._most_preamble(parameters)

    def _most_preamble(self, parameters: ModelRequestParameters) -> int:
        instructions = [part.content for part in parameters.instruction_parts or ()]
        every = (*parameters.function_tools, *parameters.output_tools)
        tools = [[t.name, t.description, t.parameters_json_schema] for t in every]
        # Providers put their own account of tool use in front. Anthropic's is by far the longest.
        preamble = 0 if not tools else 200 if self.system == "openai" else 800
        return preamble + sum(map(_bytes, [*instructions, *tools]))

    def _most_output(self, given: int, rooms: Rooms) -> int:
        """`max_tokens`, or as much of it as the run's own caps have room for."""
        most: int = self._agent["max_tokens"]

        def too_many(output: int) -> bool:
            bound = self._bound(given, output)
            return any((room := rooms[unit]) is not None and need > room for unit, need in bound.items())

        if not too_many(most):
            return most
        # If not even the least fits, reserving it says which cap is in the way.
        return max(bisect_right(range(most), False, key=too_many) - 1, min(LEAST_OUTPUT, most))

    def _bound(self, given: int, output: int) -> dict[str, int]:
        # OpenAI caches unasked, and writing to a cache may cost more than plain input.
        caches = self.system == "openai" or any("cache" in name for name in self._agent["settings"])
        written = given if caches else 0
        return self._amounts(
            RequestUsage(input_tokens=given, cache_write_tokens=written, output_tokens=output)
        )

    def _amounts(self, usage: RequestUsage) -> dict[str, int]:
        tokens = usage.input_tokens + usage.output_tokens
        return {"tokens": tokens, "cost_microusd": prices.cost(self._agent, usage) or 0}

    def _charge(self, response: ModelResponse, given: int) -> None:
        usage, self._has_answered = response.usage, True
        if not usage.input_tokens:  # A server that reports nothing must not be free.
            usage = RequestUsage(input_tokens=given, output_tokens=_size([response]))
        amounts = self._amounts(usage)
        self._transcript.add("model", **transcripts.fields_in(as_json(response)), **amounts)
        self._run.engine.spend(amounts)


def _mend(response: ModelResponse) -> None:
    """It is kept, so whatever would stop the next call would stop every retry and replay too."""
    for part in response.parts:
        for field in ("content", "args"):
            if isinstance(value := getattr(part, field, None), str | dict):
                setattr(part, field, shown.of(value, shown.whole))
    # Some servers give all of a response's calls one id, by which a person's answer must find its call.
    calls = response.tool_calls
    if len({call.tool_call_id for call in calls}) < len(calls):
        for number, call in enumerate(calls):
            call.tool_call_id += f"_{number}"


def _may_be_billed(error: BaseException) -> bool:
    if isinstance(error, ModelHTTPError):
        return False
    if isinstance(error, ModelConnectionError):
        return error.phase not in ("pool", "connect")
    return isinstance(error, CancelledError | TimedOut | UnexpectedModelBehavior)


def _content(part: Any) -> Any:
    return getattr(part, "content", None) or getattr(part, "args", None) or ""


def _size(messages: list[ModelMessage]) -> int:
    return sum(_bytes(_content(part)) for message in messages for part in message.parts)


def _bytes(value: Any) -> int:
    return len(as_text(value).encode(errors="replace")) + _FRAMING
