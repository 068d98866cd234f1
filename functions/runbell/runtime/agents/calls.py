"""What every call of a tool goes through, whether the tool is the app's or an MCP server's."""

import traceback
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed

from runbell.errors import BudgetExceeded, Fail, Retry
from runbell.runtime import raised
from runbell.runtime.agents import shown
from runbell.runtime.agents.transcript import as_text
from runbell.runtime.agents.turns import Turns
from runbell.runtime.context import Context
from runbell.runtime.endings import Leaving

MAX_RESULT = 3 * 1024 * 1024
"""It leaves room in a step for what pydantic-ai puts around it."""
Start = Callable[[], Awaitable[Any]]


class NotMade(Retry):
    """A deploy has made the call impossible. It frees an approved call's key, and the model is told."""


class Interrupted(Exception):
    """Runbell refused something that an approved tool asked of it, perhaps after the tool had acted."""


class Calls:
    def __init__(self, run: Context, turns: Turns, approved: Collection[str]) -> None:
        self._run, self._turns, self._approved = run, turns, approved

    @property
    def is_approved(self) -> bool:
        return self._turns.calling in self._approved

    async def make(self, tool: str, start: Start, *, takes_run: bool = False, acts: bool = True) -> Any:
        """One that only changes what its step keeps is made once anyway, and does not `act`."""

        async def call() -> Any:
            if self._turns.calling in self._turns.unfit:
                raise NotMade("This tool now takes other arguments, so the call was not made.")
            try:
                return shown.of(await start(), self._clean)
            except (ApprovalRequired, CallDeferred) as error:
                fix = "list it in agent.approve, or have it call run.ask"
                raise Fail(f"the tool {tool} raised {type(error).__name__}: {fix}") from None

        try:
            if acts and self.is_approved:
                result = await self._once(call)
            else:
                with self._action(may_use_once=takes_run):
                    result = await call()
            if (size := len((text := as_text(result)).encode())) > MAX_RESULT:
                raise ToolFailed(f"The call was made, but its result is {size:,} bytes. 3 MB is the most.")
        except BaseException as error:
            if not self._run.goes_on_later:
                cause = error.__cause__ if isinstance(error, Leaving) else None
                self._turns.transcript.add("tool", name=tool, error=raised.describe(cause or error))
            if isinstance(error, ToolFailed | NotMade | ModelRetry):
                told = ModelRetry if isinstance(error, ModelRetry) else ToolFailed
                raise told(self._clean(str(error))[: MAX_RESULT // 4]) from None
            raise
        self._turns.transcript.add("tool", name=tool, result=text)
        return result

    def _clean(self, text: str) -> str:
        return shown.whole(self._run.redact(text, short_too=False))

    async def _once(self, call: Start) -> Any:
        async def outcome() -> Any:
            try:
                return await call()
            except (ToolFailed, ModelRetry) as refusal:  # The tool knows how it went, so nobody need say.
                return refusal
            except Fail as error:  # Only the tool's own says that it did not happen.
                *_, (frame, _) = traceback.walk_tb(error.__traceback__)
                if frame.f_globals["__name__"].startswith("runbell."):
                    raise Interrupted(str(error)) from None
                raise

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
