"""`run.once` and `run.idempotent`: the engine gives the claim, and the function is called here."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

from runbell.errors import Exit, Fail, Retry
from runbell.parsing import bodies
from runbell.runtime import arguments, endings, loop, raised, results
from runbell.runtime.protocol import Claim, Ending, RunOperations

MAX_KEY = 512
_GLANCE = 0.01
_inside: ContextVar[str | None] = ContextVar("inside", default=None)
"""The key of the action whose function this code is in, or "". A new thread inherits neither."""


class Acting:
    """Calls of one attempt that share a key take turns, and the later get the first one's result."""

    def __init__(self, engine: RunOperations, leave: Callable[[Ending], NoReturn]) -> None:
        self._engine, self._leave = engine, leave
        self._turns: dict[str, threading.RLock] = {}
        self._pending: set[str] = set()
        """The keys whose async functions have yet to end."""
        self._unconfirmed: str | None = None
        self._open: list[str] = []
        """The actions that the job's own thread and its tasks are in."""
        _inside.set("")

    @property
    def within(self) -> str | None:
        """The action that the caller is in. A thread cannot tell, and is taken to serve an open one."""
        name = _inside.get()
        return next(iter(self._open), None) if name is None else name or None

    def call(self, name: str, repeatable: bool, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not isinstance(name, str) or not 0 < len(name) <= MAX_KEY:
            raise Fail(f"the key of an action must be text of 1 to {MAX_KEY} characters")
        described = arguments.describe(args, kwargs)
        if inspect.iscoroutinefunction(fn) or (name in self._pending and loop.is_running()):
            return self._call_async(name, repeatable, described, lambda: fn(*args, **kwargs))
        with self._turns.setdefault(name, threading.RLock()):
            claim = self._claim(name, repeatable, described)
            if (token := claim.get("token")) is None:
                is_awaited = claim.get("awaited") and loop.is_running()
                return ready(claim["result"]) if is_awaited else claim["result"]
            with self._guard(name, repeatable, token):
                result = fn(*args, **kwargs)
            if not inspect.isawaitable(result):
                return self._happened(name, token, result)
            # A lambda around an async call: it has yet to happen, and later callers will await it too.
            self._engine.note_awaited(token)
            self._pending.add(name)
            return self._await(name, repeatable, token, lambda: result)

    async def _call_async(self, name: str, repeatable: bool, described: str, start: Callable[[], Any]) -> Any:
        import asyncio

        while name in self._pending:
            await asyncio.sleep(_GLANCE)
        claim = self._claim(name, repeatable, described)
        if (token := claim.get("token")) is None:
            return claim["result"]
        self._pending.add(name)
        return await self._await(name, repeatable, token, start)

    async def _await(self, name: str, repeatable: bool, token: str, start: Callable[[], Any]) -> Any:
        try:
            with self._guard(name, repeatable, token):
                result = await start()
            return self._happened(name, token, result)
        finally:
            self._pending.discard(name)

    async def unconfirmed(self, name: str, start: Callable[[], Any], *, otherwise: Any) -> Any:
        """As `once`, but its outcome is unknown until `confirm`, so that a step can first be kept with it.

        If a person has said that it happened, this gives the result that they gave, or `otherwise`.
        """
        claim = self._claim(name, False, "")
        if (token := claim.get("token")) is None:
            return otherwise if claim["result"] is None else claim["result"]
        with self._guard(name, False, token):
            result = await start()
        self._unconfirmed = token
        return result

    def confirm(self) -> None:
        token, self._unconfirmed = self._unconfirmed, None
        if token:
            self._engine.record_action(token, True, None)

    def _claim(self, name: str, repeatable: bool, described: str) -> Claim:
        claim = self._engine.begin_action(name, repeatable, described)
        if "leave" in claim:
            self._leave(claim["leave"])
        return claim

    @contextmanager
    def _guard(self, name: str, repeatable: bool, token: str) -> Iterator[None]:
        opened = [] if _inside.get() is None else self._open
        opened.append(name)
        before = _inside.set(name)
        try:
            yield
        except SystemExit as error:
            if endings.is_clean_exit(error):
                self._happened(name, token, None)
            raise
        except Exception as error:
            if repeatable or isinstance(error, Retry | Fail):
                self._engine.record_action(token, False, None)
                raise
            try:
                self._leave({"kind": "unknown", "error": raised.describe(error)})
            except Exit as leaving:
                raise leaving from error
        finally:
            _inside.reset(before)
            opened.remove(name)

    def _happened(self, name: str, token: str, result: Any) -> Any:
        """Every caller gets the result as it was stored, the first one too."""
        try:
            kept, problem = results.kept(result), None
        except bodies.BodyError as error:
            kept, problem = None, str(error)
        self._engine.record_action(token, True, kept)
        if problem:
            raise Fail(f"the action {name!r} happened, but its result is kept as None because {problem}")
        return kept


async def ready(result: Any) -> Any:
    return result
