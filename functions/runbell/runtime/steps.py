"""The order of durable calls, and `run.step`: the engine says what is kept, and `fn` is called here."""

import inspect
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

from runbell.errors import Exit, Fail
from runbell.parsing.transcripts import Entry
from runbell.runtime import endings, loop, results
from runbell.runtime.acting import Acting, ready
from runbell.runtime.memory import Memory
from runbell.runtime.protocol import Call, Ending, Reply, RunOperations
from runbell.runtime.redactor import Redactor

MAX_NAME = 200
MAX_DEPTH = 10
MAX_RESULT = 4 * 1024 * 1024

Path = tuple[str, ...]
Entries = Callable[[Any], list[Entry]]
"""Gives those of a step, from its result."""
_inside: ContextVar[Path] = ContextVar("inside", default=())
"""The call that this thread or task is in."""


def _called(fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A command that exits with 0 has ended its step, and not the job."""
    try:
        return fn(*args, **kwargs)
    except SystemExit as error:
        if endings.is_clean_exit(error):
            return None
        raise


class Steps:
    def __init__(
        self, engine: RunOperations, leave: Callable[[Ending], NoReturn], redact: Redactor, acting: Acting
    ) -> None:
        self._engine, self._leave, self._redact, self._acting = engine, leave, redact, acting
        self._unstarted: set[str] = set()
        self._used: set[Path] = set()
        self._lock = threading.Lock()
        self._open: Path = ()
        """The innermost call that is under way."""
        self._memory: Memory | None = None
        self._is_memory_old = False
        self._crossing: str | None = None

    @property
    def within(self) -> list[str]:
        """The steps that the caller is in. A thread cannot tell, and is taken to serve the open one."""
        return list(_inside.get() if loop.is_running() else self._open)

    @property
    def memory(self) -> Memory:
        """Each step that uses it reads it afresh, as the last may have ended long ago."""
        with self._lock:
            if self._memory is None:
                self._memory = Memory(self._engine.memory())
            elif self._is_memory_old and not self._memory.is_used:
                self._memory.load(self._engine.memory())
            self._is_memory_old = False
            return self._memory

    @property
    def used_memory(self) -> Memory | None:
        return self._memory if self._memory is not None and self._memory.is_used else None

    @contextmanager
    def calling(self, name: str, *, again: bool = False) -> Iterator[Call]:
        """`again` goes on with a call that has been begun."""
        within = _inside.get()
        with self._lock:
            self._check(within, name, again)
            self._used.add(path := (*within, name))
            self._open, self._is_memory_old = path, True
        before = _inside.set(path)
        try:
            yield Call(within=list(within), name=name)
        finally:
            _inside.reset(before)
            self._open, self._is_memory_old = within, True

    def _check(self, within: Path, name: str, again: bool) -> None:
        if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME or not name.isprintable():
            raise Fail(
                f"a durable call begins with its name, which is one line of 1 to {MAX_NAME} characters"
            )
        if within != self._open:
            self._crossing = self._crossing or (
                f"{name!r} began in another thread or task than the call that is under way, and durable "
                "calls go one at a time: to do work side by side, use run.map"
            )
        if self._crossing:  # It stands, or the other branch could go off to wait before it is heard.
            raise Fail(self._crossing)
        if again:
            return
        if action := self._acting.within:
            raise Fail(
                f"{name!r} is inside the action {action!r}, which must not be left halfway: call run.once "
                "inside the step instead, or use run.map to give each piece of work a run of its own"
            )
        if (*within, name) in self._used:
            raise Fail(f"the name {name!r} is used twice in this attempt: in a loop, put the item's id in it")
        if len(within) >= MAX_DEPTH:
            raise Fail(f"{name!r} is nested in more than {MAX_DEPTH} steps: use a loop")
        self.refuse_memory(name)

    def refuse_memory(self, name: str) -> None:
        if self.used_memory is not None:
            raise Fail(
                f"run.memory was used before {name!r}, and would read differently when the function runs "
                "again: put that use in a step of its own"
            )

    def explain(self, ending: Ending) -> Ending:
        """A missing `await` would be silent, and Python's words for a needless one name no fix."""
        if self._unstarted and ending["kind"] == "succeeded":
            name = min(self._unstarted)
            return {"kind": "failed", "error": f"the step {name!r} has an async function: await run.step(…)"}
        if self._used and re.match(
            "TypeError: .*can't be (used in 'await'|awaited)", ending.get("error", "")
        ):
            fix = "of the durable calls, await only run.step, and only with an async function"
            return ending | {"error": f"{ending['error']}: {fix}"}
        return ending

    def heed(self, reply: Reply) -> Reply:
        if "leave" in reply:
            self._leave(reply["leave"])
        for name, secret in reply.get("secrets", ()):
            self._redact.add(name, secret)
        return reply

    def step(self, name: str, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not callable(fn):
            raise Fail(
                "run.step takes a name, a function and its arguments: run.step(name, fn, x), not fn(x)"
            )
        if inspect.iscoroutinefunction(fn):
            self._unstarted.add(str(name))
            return self._await(name, lambda: fn(*args, **kwargs), again=False)
        with self.calling(name) as call:
            if "result" in (reply := self.heed(self._engine.begin_step(call))):
                return ready(reply["result"]) if reply["awaited"] else reply["result"]
            with self._dropping(call):
                if not inspect.isawaitable(result := _called(fn, args, kwargs)):
                    return self._keep(call, result, awaited=False)
        self._unstarted.add(name)
        return self._await(name, lambda: result, again=True)  # A lambda around an async call.

    async def noted(self, name: str, start: Callable[[], Any], entries: Entries) -> Any:
        """An agent's step, which is kept with its part of the transcript."""
        return await self._await(name, start, again=False, entries=entries)

    async def _await(
        self, name: str, start: Callable[[], Any], *, again: bool, entries: Entries | None = None
    ) -> Any:
        self._unstarted.discard(str(name))
        with self.calling(name, again=again) as call:
            if not again and "result" in (reply := self.heed(self._engine.begin_step(call))):
                return reply["result"]
            with self._dropping(call):
                return self._keep(call, await start(), awaited=True, entries=entries)

    @contextmanager
    def _dropping(self, call: Call) -> Iterator[None]:
        try:
            yield
        except Exit:  # A postponement keeps what has been done so far, and nothing else goes on.
            raise
        except BaseException:
            if (memory := self.used_memory) is not None:
                memory.settle({})
            self._engine.drop_step(call)
            raise

    def _keep(self, call: Call, result: Any, *, awaited: bool, entries: Entries | None = None) -> Any:
        """The first caller too gets the result as it is kept."""
        memory = self.used_memory
        try:
            kept, use = results.kept(result, MAX_RESULT), None if memory is None else memory.use()
        except ValueError as error:
            raise Fail(f"the step {call['name']!r} cannot be kept: {error}") from None
        self.heed(self._engine.keep_step(call, kept, awaited, use, entries(kept) if entries else []))
        if memory is not None and use:
            memory.settle(use["changes"])
        return kept
