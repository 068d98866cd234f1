"""An agent's calls as the steps of its run, each named for its place in the conversation.

`model 3` is the third response, and `refund 3.2` is the second call that it makes. So a deploy that changes
the tools cannot give one call the result of another.
"""

import re
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart

from runbell.runtime.agents.transcript import Transcript
from runbell.runtime.context import Context


class Turns:
    def __init__(self, run: Context) -> None:
        self._run, self.kept = run, run.order["agent"]["kept"]
        self.transcript = Transcript(run.transcript, run.redact)
        self.turn = 0
        """How many responses the conversation has come to."""
        self.own = sum(own for name, own in self.kept.items() if re.fullmatch(r"model \d+", name))
        """How many model calls this run has made. A replay does not count those that it goes on from."""
        self.calling = ""
        """The name of the tool call that is under way."""
        self.unfit: set[str] = set()
        """The calls that were asked about, and whose arguments a deploy has since made wrong."""
        self._useful = 0
        """The last turn that led to a call of a tool, or to a question."""
        self._counts: Counter[str] = Counter()

    def has(self, turn: int) -> bool:
        return f"model {turn}" in self.kept

    @property
    def wrong(self) -> int:
        """How many of this run's responses in a row, before the one under way, have been sent back."""
        return min(self.own, self.turn - 1 - self._useful)

    def note_use(self) -> None:
        self._useful = self.turn

    def tools_called(self) -> set[str]:
        found = (re.fullmatch(r"(?:approve )?(\S+) \d+\.\d+", name) for name in self.kept)
        return {each[1] for each in found if each}

    def was_asked(self, name: str) -> bool:
        return f"approve {name}" in self.kept

    def name(self, messages: list[ModelMessage], call: ToolCallPart) -> str:
        ids = [each.tool_call_id for each in last_calls(messages)]
        place = ids.index(call.tool_call_id) + 1 if call.tool_call_id in ids else 0
        return f"{call.tool_name} {self.turn}.{place}"

    def is_passed_over(self, name: str) -> bool:
        """Whether the conversation went on without this call, which it must then never make."""
        return name not in self.kept and self.has(self.turn + 1)

    async def respond(self, body: Callable[[], Awaitable[Any]]) -> Any:
        self.turn += 1
        return await self.keep(f"model {self.turn}", body)

    async def keep(self, name: str, body: Callable[[], Awaitable[Any]]) -> Any:
        self._counts[name] += 1
        name = name if self._counts[name] == 1 else f"{name} ({self._counts[name]})"
        result = await self._run.steps().noted(name, body, self.transcript.beside)
        self.transcript.unkept.clear()
        self._run.acting.confirm()
        return result


def last_calls(messages: list[ModelMessage]) -> list[ToolCallPart]:
    return next((each.tool_calls for each in reversed(messages) if isinstance(each, ModelResponse)), [])
