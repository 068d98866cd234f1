"""Puts an agent together, and says how its answer or its failure ends the attempt."""

import re
import sys
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import pydantic_ai
from pydantic import BaseModel
from pydantic_ai import AbstractToolset, Agent, ModelRetry, RunContext, UsageLimits
from pydantic_ai.exceptions import (
    ContentFilterError,
    ModelAPIError,
    ModelAuthenticationError,
    ModelRequestRejectedError,
    UserError,
)

from runbell.config.tools import names
from runbell.errors import Fail, Retry
from runbell.runtime import briefing
from runbell.runtime.agents import models, tools
from runbell.runtime.agents.approvals import Approvals
from runbell.runtime.agents.calls import Calls
from runbell.runtime.agents.durability import Durability
from runbell.runtime.agents.metering import Metered
from runbell.runtime.agents.turns import Turns, last_calls
from runbell.runtime.context import Context

pydantic_ai.BANNER_ENABLED = False  # It would go in a run's log, and it looks online for a new version.

_FIRST_USE = re.compile("marketplace|use case details", re.IGNORECASE)
"""How Bedrock says that the account lacks a subscription, or has not filled in the provider's form."""


async def converse(functions: tools.Functions, output: Any, run: Context) -> Any:
    if output is not None and not (isinstance(output, type) and issubclass(output, BaseModel)):
        raise Fail(f"agent.output must be a pydantic model, and {output!r} is not")
    turns, instructions, opening = Turns(run), briefing.instructions(run), briefing.opening(run)
    if not turns.has(1):
        turns.transcript.say("instructions", text=instructions)
        turns.transcript.say("event", text=opening)
    approvals = Approvals(run, turns)
    calls = Calls(run, turns, approvals.approved)
    try:
        async with AsyncExitStack() as held:
            agent: Agent[None, Any] = Agent(
                Metered(*models.connect(run), run, turns),
                name=run.job,
                instructions=instructions,
                model_settings=run.order["agent"]["definition"]["settings"],
                tools=[*tools.build(run, functions, calls), *_taken_away(run, turns, calls)],
                toolsets=await _servers(run, calls, held),
                output_type=output or [str, type(None)],
                capabilities=[approvals, Durability(lambda: turns)],
                retries=sys.maxsize,  # Its count would take in the turns that a replay goes on from.
            )
            agent.output_validator(partial(_answered, turns))
            await held.enter_async_context(agent)
            return (await agent.run(opening, usage_limits=UsageLimits(request_limit=None))).output
    except (ModelRequestRejectedError, ContentFilterError, UserError) as error:
        raise Fail(f"{_fix(run, error)}{type(error).__name__}: {error}") from None
    except ModelAPIError as error:
        wait = getattr(error, "retry_after", None)
        raise Retry(f"{type(error).__name__}: {error}", after=min(wait, 3600) if wait else None) from None


def _taken_away(run: Context, turns: Turns, calls: Calls) -> list[pydantic_ai.Tool[Any]]:
    gone = turns.tools_called().difference(names(run.order["agent"]["definition"]))
    return [tools.stand_in(name, turns, calls) for name in gone]


async def _servers(run: Context, calls: Calls, held: AsyncExitStack) -> list[AbstractToolset[None]]:
    if not (listed := run.order["agent"]["definition"]["mcp"]):
        return []
    from runbell.runtime.agents import servers

    return [await servers.connect(run, each, f"mcp {n}", calls, held) for n, each in enumerate(listed)]


async def _answered(turns: Turns, context: RunContext[None], output: Any) -> Any:
    """A model that has acted may have nothing to add. Pressed for more, it might act again."""
    if output is None and not context.usage.tool_calls:
        raise ModelRetry("You answered nothing. Answer with text, or call a tool.")
    if len(last_calls(context.messages)) > 1:  # pydantic-ai would even drop one that waits for approval.
        raise ModelRetry("Give your result alone, after you have seen how your other calls went.")
    if turns.has(turns.turn + 1):  # It was sent back, under the definition of that time.
        raise ModelRetry("That result was not taken.")
    return output


def _fix(run: Context, error: Exception) -> str:
    if run.order["agent"]["definition"]["model"].startswith("bedrock:") and _FIRST_USE.search(str(error)):
        return (
            "this AWS account is not set up for the model yet. Have an administrator call it once, as in "
            "Bedrock's playground, and then replay the run. "
        )
    if not isinstance(error, ModelAuthenticationError):
        return ""
    if name := run.order["agent"]["definition"]["connection"]:
        return f"check the secret {name!r}. "
    return "list the model in the stack's BedrockModels parameter. "
