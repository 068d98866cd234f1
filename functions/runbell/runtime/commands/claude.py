"""Reads the lines of `claude -p --output-format stream-json`."""

from collections import Counter
from typing import Any

from runbell.errors import BudgetExceeded, Fail, Retry
from runbell.runtime.agents.transcript import Transcript, as_text
from runbell.runtime.commands.lines import count, number, objects
from runbell.runtime.commands.tool import Tokens, Tool, Verdict
from runbell.runtime.context import to_amounts
from runbell.runtime.protocol import CommandBrief

_OF_MESSAGE = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_OF_MODEL = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
_FINAL: dict[str, type[Exception]] = {
    "error_max_turns": Fail,
    "error_max_structured_output_retries": Fail,
    "error_max_budget_usd": BudgetExceeded,
}
"""A retry would only meet the same limit, and pay for it again."""
_DEAR = {
    "input_microusd_per_mtok": 15_000_000,
    "cached_input_microusd_per_mtok": 1_500_000,
    "output_microusd_per_mtok": 75_000_000,
}
"""For a model that is newer than the list of prices."""


class Claude(Tool):
    """Each message is priced as it comes. A result has its session's totals so far, which add the rest."""

    def __init__(self, brief: CommandBrief, transcript: Transcript) -> None:
        super().__init__(brief, transcript)
        self._messages: dict[str, Tokens] = {}
        self._calls: dict[str, str] = {}
        self._session: str | None = None
        self._sessions: dict[str | None, Counter[str]] = {None: Counter()}
        self._unsettled = 0
        """What was guessed in earlier sessions that gave no totals."""

    def read(self, line: dict[str, Any]) -> None:
        match line:
            case {"type": "system", "subtype": "init", "session_id": str(session)}:
                self._begin(session)
            case {"type": "assistant", "message": dict(message)}:
                self._said(message)
                if not line.get("parent_tool_use_id"):  # A subagent may have a last word after the result.
                    self.verdict = None
            case {"type": "user", "message": {"content": content}}:
                self._answered(objects(content))
            case {"type": "result"}:
                self._total(line)
                self.verdict = _verdict(line)

    def _begin(self, session: str) -> None:
        """A script may start the tool more than once."""
        if session != self._session:
            self._unsettled = self.guessed
        self._session, self.verdict = session, None
        self._sessions.setdefault(session, Counter())

    def _said(self, message: dict[str, Any]) -> None:
        """A message comes as a line for each of its parts, and each has the usage of the whole so far."""
        id = str(message.get("id") or len(self._messages))
        before = self._messages.get(id, Tokens())
        now = self._messages[id] = Tokens(*map(max, before, _tokens(message.get("usage"), _OF_MESSAGE)))
        added = Counter[str]()
        if now != before:
            name = str(message.get("model"))
            model = {"model": f"{'bedrock' if 'anthropic.' in name else 'anthropic'}:{name}"}
            cost = _cost(model | {"price": self.brief["price"]}, before, now)
            if cost is None:
                self.guessed += _cost({"price": _DEAR}, before, now) or 0
            self._add(added := +Counter(tokens=now.total - before.total, cost_microusd=cost or 0))
        parts = objects(message.get("content"))
        calls = [part for part in parts if part.get("type") == "tool_use"]
        self._calls |= {str(call.get("id")): str(call.get("name")) for call in calls}
        called = "\n".join(f"{call.get('name')}({as_text(call.get('input') or {})})" for call in calls)
        if (text := _text(parts)) or called or added:
            self.transcript.add("model", text=text, calls=called, **added)

    def _answered(self, parts: list[dict[str, Any]]) -> None:
        for part in parts:
            if part.get("type") == "tool_result":
                content = part.get("content")
                text = content if isinstance(content, str) else _text(objects(content))
                name = self._calls.pop(str(part.get("tool_use_id")), None)
                self.transcript.add(
                    "tool", name=name, **{"error" if part.get("is_error") else "result": text}
                )

    def _total(self, result: dict[str, Any]) -> None:
        """`usage` leaves out subagents, and after a crash every total may be zero."""
        by_model = result.get("modelUsage")
        models = list(by_model.values()) if isinstance(by_model, dict) else []
        tokens = sum(_tokens(each, _OF_MODEL).total for each in models)
        dollars = max(sum(number(each, "costUSD") for each in models), number(result, "total_cost_usd"))
        totals = to_amounts(dollars, tokens=max(tokens, _tokens(result.get("usage"), _OF_MESSAGE).total))
        self._add(Counter(totals) - self._sessions[self._session])
        if dollars:
            self.guessed = self._unsettled

    def _add(self, amounts: Counter[str]) -> None:
        self._sessions[self._session] += amounts
        self.used += amounts


def _tokens(usage: Any, keys: tuple[str, ...]) -> Tokens:
    fresh, read, written, output = (count(usage, key) for key in keys)
    return Tokens(fresh + read + written, read, written, output)


def _cost(model: dict[str, Any], before: Tokens, now: Tokens) -> int | None:
    """Of the whole message and not of what it adds, as the price of a token depends on the input's size."""
    whole = now.cost(model)
    return whole and max(whole - ((before.total and before.cost(model)) or 0), 0)


def _text(parts: list[dict[str, Any]]) -> str:
    return "\n\n".join(part["text"] for part in parts if isinstance(part.get("text"), str))


def _verdict(line: dict[str, Any]) -> Verdict:
    subtype, errors = str(line.get("subtype")), line.get("errors")
    if subtype == "success" and line.get("stop_reason") == "refusal":
        return Verdict(error=Fail("claude's model refused to go on"))
    if subtype == "success" and not line.get("is_error"):
        typed = line.get("structured_output")
        return Verdict(line.get("result") if typed is None else typed)
    why = "; ".join(map(str, errors)) if isinstance(errors, list) and errors else line.get("result")
    text = "claude failed" if subtype == "success" else f"claude ended with {subtype}"
    return Verdict(error=_FINAL.get(subtype, Retry)(f"{text}: {why}" if why else text))
