"""The tools that a job lists: its own functions, and the built-in ones."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import MethodType
from typing import Any, Literal

from pydantic_ai import RunContext, Tool, ToolDefinition
from pydantic_ai.exceptions import ToolFailed

from runbell.config.tools import of_function
from runbell.errors import Fail
from runbell.runtime import code
from runbell.runtime.agents.calls import Calls, NotMade
from runbell.runtime.agents.turns import Turns
from runbell.runtime.context import Context

Functions = dict[str, Callable[..., Any]]


def load_all(tools: list[str]) -> Functions:
    return {listed: _BUILT_IN.get(listed) or code.load(listed) for listed in tools}


def build(run: Context, functions: Functions, calls: Calls) -> list[Tool[Any]]:
    tools = []
    for listed, function in functions.items():
        tools.append(Tool(_wrapped(run, listed, function, calls), name=of_function(listed)))
        if choices := _choices(run, listed):
            tools[-1].description = f"{tools[-1].description} One of: {', '.join(choices)}."
    return tools


def stand_in(name: str, turns: Turns, calls: Calls) -> Tool[Any]:
    """For a tool that a deploy has taken away. Its kept calls need it, and the model is never shown it."""

    async def refuse() -> None:
        raise NotMade("This tool has been taken away, so the call was not made.")

    async def gone(**_: Any) -> Any:
        return await calls.make(name, refuse)

    async def in_kept_turns(_: RunContext[Any], definition: ToolDefinition) -> ToolDefinition | None:
        return definition if turns.has(turns.turn + 1) else None

    return Tool(gone, name=name, prepare=in_kept_turns)


def _wrapped(run: Context, listed: str, function: Callable[..., Any], calls: Calls) -> Any:
    takes_run = next(iter(inspect.signature(function).parameters), None) == "run"
    bound = MethodType(function, run) if takes_run else function

    # Async even for a plain function, which so stays on the thread that the timeout can interrupt.
    @wraps(bound)
    async def tool(*args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], RunContext):  # One that only waited behind another is marked too.
            args[0].tool_call_approved = calls.is_approved

        async def start() -> Any:
            result = bound(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return await calls.make(of_function(listed), start, takes_run=takes_run, acts=listed not in _BUILT_IN)

    # The model does not see `run`, and its annotation may be imported only for type checking.
    tool.__annotations__ = {n: t for n, t in tool.__annotations__.items() if not (takes_run and n == "run")}
    return tool


@contextmanager
def _correctable() -> Iterator[None]:
    """What would be a mistake in a job's code is here the model's, and it can try again."""
    try:
        yield
    except (Fail, ValueError) as error:
        raise ToolFailed(str(error)) from None


def _choices(run: Context, tool: str) -> list[str]:
    brief = run.order["agent"]
    return {"escalate": brief["people"], "propose": brief["endpoints"]}.get(tool, [])


def _memory(
    run: Context, action: Literal["get", "set", "delete", "list"], key: str = "", value: Any = None
) -> Any:
    """Get, set or delete a JSON value that lasts between runs, or list the keys."""
    if action == "list":
        return sorted(run.memory)
    if not key:
        raise ToolFailed(f"{action} needs a key")
    if action == "get":
        return run.memory.get(key)
    with _correctable():
        if action == "set":
            run.memory[key] = value
        else:
            run.memory.pop(key, None)
    return "done"


def _escalate(run: Context, why: str, to: str | None = None) -> str:
    """Stop, and hand the work to its owner, or to the person in `to`."""
    people = {address.lower(): address for address in _choices(run, "escalate")}
    if to and to.lower() not in people:
        raise ToolFailed("that is not one of the people listed: choose one, or leave `to` out")
    if run.step("escalated", lambda: run.id) == run.id:
        run.escalate(why, people[to.lower()] if to else None)
    return "A person has seen this, and has had the work run again. Look again at what was wrong, and go on."


def _emit(run: Context, source: str, type: str, data: Any = None) -> str:
    """Send a follow-up event to an internal source."""
    with _correctable():
        # Otherwise text in one event could forge another from a sender that signs its own.
        run.emit(source, type, data, inward=True)
    return "done"


def _propose(run: Context, endpoint: str, payload: Any) -> str:
    """Propose that a JSON payload be sent out to `endpoint`."""
    with _correctable():
        run.propose(endpoint, payload)
    return "proposed"


_BUILT_IN: Functions = {
    "memory": _memory,
    "escalate": _escalate,
    "emit": _emit,
    "propose": _propose,
}
