"""What every call of a tool goes through, whether the tool is the app's or an MCP server's."""

import json
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pydantic_ai.exceptions import ModelRetry, ToolFailed

from runbell.errors import BudgetExceeded
from runbell.runtime import raised, results
from runbell.runtime.agents.transcript import as_text
from runbell.runtime.agents.turns import Turns
from runbell.runtime.context import Context

MAX_RESULT = 3 * 1024 * 1024
"""It leaves room in a step for what pydantic-ai puts around it."""
Start = Callable[[], Awaitable[Any]]


class Calls:
    def __init__(self, run: Context, turns: Turns, approved: Collection[str]) -> None:
        self._run, self._turns, self._approved = run, turns, approved

    async def make(self, tool: str, start: Start, *, takes_run: bool = False, acts: bool = True) -> Any:
        """One that only changes what its step keeps is made once anyway, and does not `act`."""
        is_once = acts and self._turns.calling in self._approved
        try:
            with self._action(may_use_once=takes_run or is_once):
                result = await (self._once(start) if is_once else start())
            if (size := len((text := as_text(result)).encode(errors="replace"))) > MAX_RESULT:
                raise ToolFailed(
                    f"The call was made, but its result is {size:,} bytes, and 3 MB is the most."
                )
        except BaseException as error:
            if not self._run.goes_on_later:
                self._turns.transcript.add("tool", name=tool, error=raised.describe(error))
            raise
        self._turns.transcript.add("tool", name=tool, result=text)
        return self._fit_to_show(result)

    def _fit_to_show(self, result: Any) -> Any:
        """Without secrets, in the fields of an object too, or half a character, which no provider takes."""
        plain = results.plain(result)
        hidden = self._run.redact.value(plain)
        text = json.dumps(hidden, ensure_ascii=False, skipkeys=True, default=repr)
        if (whole := text.encode(errors="replace").decode()) != text:
            return json.loads(whole)
        return result if hidden == plain else hidden

    async def _once(self, start: Start) -> Any:
        async def outcome() -> Any:
            try:
                return await start()
            except (ToolFailed, ModelRetry) as refusal:  # The tool knows how it went, so nobody need say.
                return refusal

        key = f"{self._run.order['agent']['conversation']}/{self._turns.calling}"
        result = await self._run.acting.unconfirmed(key, outcome, otherwise="The call was made.")
        if isinstance(result, ToolFailed | ModelRetry):
            raise result
        return result

    @contextmanager
    def _action(self, *, may_use_once: bool) -> Iterator[None]:
        """`run.once` counts for itself, so a tool that could use it is counted after, if it did not."""
        engine, action = self._run.engine, {"actions": 1}
        before = engine.used()["actions"]
        engine.check(action)
        if not may_use_once:
            engine.spend(action)
        try:
            yield
        finally:
            if not self._run.goes_on_later and engine.used()["actions"] == before:
                with suppress(BudgetExceeded):  # The next call meets whatever cap the tool passed.
                    engine.spend(action)
