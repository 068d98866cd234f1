"""Reads the lines of `codex exec --json`."""

from collections import Counter
from math import ceil
from typing import Any

from runbell.config import prices
from runbell.errors import Retry
from runbell.runtime.agents.transcript import Transcript, as_text
from runbell.runtime.commands.lines import count
from runbell.runtime.commands.tool import Tokens, Tool, Verdict
from runbell.runtime.protocol import CommandBrief

_USAGE = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
"""The input includes the cached, and the output includes the reasoning."""
_ONE_CALL = 200_000
"""A turn sums many calls. Priced as one, it would be charged the higher rate of a very long input."""


class Codex(Tool):
    def __init__(self, brief: CommandBrief, transcript: Transcript) -> None:
        super().__init__(brief, transcript)
        self.model = prices.of_codex(brief["arguments"], brief["price"])
        self._answer: str | None = None
        self._thread: str | None = None
        self._reported: dict[str | None, Tokens] = {}
        self._carried = Tokens()
        """A thread that a script resumes reports its earlier turns again."""

    def read(self, line: dict[str, Any]) -> None:
        match line:
            case {"type": "thread.started", "thread_id": str(thread)}:
                self._thread, self._carried = thread, self._reported.get(thread, Tokens())
                self.verdict = None
            case {"type": "turn.started"}:
                self._answer = self.verdict = None
            case {"type": "item.completed", "item": dict(item)}:
                self._note(item)
            case {"type": "turn.completed"}:
                self._charge(Tokens(*(count(line.get("usage"), key) for key in _USAGE)))
                self.verdict = Verdict(self._answer)
            case {"type": "turn.failed", "error": {"message": why}} | {"type": "error", "message": why}:
                # An `error` may only say that it is reconnecting. The turn's end then replaces this.
                self.verdict = Verdict(error=Retry(f"codex failed: {why}"))
            case {"type": "turn.failed"}:
                self.verdict = Verdict(error=Retry("codex failed"))

    def _note(self, item: dict[str, Any]) -> None:
        match item:
            case {"type": "agent_message", "text": str(text)}:
                self._answer = text
                self.transcript.add("model", text=text)
            case {"type": "reasoning"}:
                pass
            case {"type": str(name)}:
                told = {key: value for key, value in item.items() if key not in ("id", "type", "status")}
                output = told.pop("aggregated_output", None)
                outcome = "error" if item.get("status") == "failed" else "result"
                self.transcript.add("tool", name=name, calls=as_text(told), **{outcome: output})

    def _charge(self, reported: Tokens) -> None:
        is_total = reported.input_tokens >= self._carried.input_tokens
        turn = reported.beyond(self._carried) if is_total else reported
        self._reported[self._thread], self._carried = reported, Tokens()
        calls = ceil(turn.input_tokens / _ONE_CALL) or 1
        cost = Tokens(*(ceil(each / calls) for each in turn)).cost(self.model) or 0
        self.used += Counter(tokens=turn.total, cost_microusd=cost * calls)
