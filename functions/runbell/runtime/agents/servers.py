"""The tools of MCP servers. Only an app that lists a server is built with the client that this imports."""

import asyncio
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import urlsplit

import httpx2
from fastmcp.exceptions import ToolError
from mcp import MCPError
from mcp.types import CONNECTION_CLOSED, INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR, REQUEST_TIMEOUT
from pydantic_ai import AbstractToolset, BinaryContent, RunContext, ToolReturn
from pydantic_ai.exceptions import ModelRetry, ToolFailed
from pydantic_ai.mcp import CallToolFunc, MCPToolset

from runbell.config.tools import of_server
from runbell.errors import Retry
from runbell.parsing.times import SECOND, format_duration
from runbell.runtime import raised
from runbell.runtime.agents.calls import Calls
from runbell.runtime.context import Context
from runbell.runtime.endings import leaves

_TO_CONNECT = 30 * SECOND
_TO_ANSWER = 0.4
"""As a share of the timeout, within whose first half a step begins."""
_OF_THE_CLIENT = (None, CONNECTION_CLOSED, REQUEST_TIMEOUT, PARSE_ERROR, INVALID_REQUEST)
"""The codes that the client makes up for a reply that it did not get, or could not read."""
_FILES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


class NoAnswer(Exception):
    """It is no `Retry`, which would say that the call did not happen."""


async def connect(
    run: Context, server: dict[str, Any], id: str, calls: Calls, held: AsyncExitStack
) -> AbstractToolset[None]:
    address = urlsplit(server["url"])  # The rest of it may hold a key.
    shown = f"the MCP server at {address.netloc.rpartition('@')[2]}"
    patience = int(run.order["timeout"] * _TO_ANSWER)
    to_connect = min(run.order["timeout"] // 2, _TO_CONNECT)
    refusal = 0

    async def note(response: httpx2.Response) -> None:  # The client's errors leave the status out.
        nonlocal refusal
        if response.request.method == "POST":
            refusal = 0 if response.is_success else response.status_code

    async def process(_: RunContext[Any], call: CallToolFunc, name: str, arguments: dict[str, Any]) -> Any:
        async def start() -> Any:
            try:
                async with asyncio.timeout(patience / SECOND):
                    result = await call(name, arguments)
            except Exception as error:
                what = f"{shown} did not answer a call of {name} {_why(error, patience, refusal)}"
                raise _meaning(next(leaves(error)), refusal, what) from None
            return _fit_for_any_model(result.return_value if isinstance(result, ToolReturn) else result)

        return await calls.make(of_server(name), start)

    token = server["connection"] and run.secret(server["connection"]).strip()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    client = httpx2.AsyncClient(headers=headers, timeout=None, event_hooks={"response": [note]})
    toolset: MCPToolset[None] = MCPToolset(
        server["url"],
        id=id,
        http_client=await held.enter_async_context(client),
        process_tool_call=process,
        tool_error_behavior="error",
        init_timeout=None,
        read_timeout=run.order["timeout"] / SECOND,
    )
    try:
        async with asyncio.timeout(to_connect / SECOND):
            await held.enter_async_context(toolset)
            offered = {tool.name for tool in await toolset.list_tools()}
    except Exception as error:
        fix = "check its url, and its connection if it needs a token"
        raise Retry(f"{shown} did not list its tools {_why(error, to_connect, refusal)}: {fix}") from None
    if missing := [name for name in server["tools"] if name not in offered]:
        raise Retry(f"{shown} has no tool {missing[0]!r}. It offers {', '.join(sorted(offered)) or 'none'}")
    listed = toolset.filtered(lambda _, tool: tool.name in server["tools"])
    return listed.renamed({of_server(name): name for name in server["tools"]})


def _meaning(error: BaseException, status: int, unanswered: str) -> Exception:
    """Whether the model is told, the call is tried again, or nobody knows if it was made."""
    code = error.code if isinstance(error, MCPError) else None
    if code == INVALID_PARAMS:
        return ModelRetry(str(error))
    if 400 <= status < 500 and status != 408:
        return Retry(unanswered)
    if isinstance(error, ToolError) or not (status or code in _OF_THE_CLIENT):
        return ToolFailed(str(error))
    if isinstance(error, RuntimeError) and "structured content" in str(error):
        return ToolFailed(f"The call was made, but its result cannot be used: {error}")
    return NoAnswer(unanswered)


def _fit_for_any_model(result: Any) -> Any:
    if isinstance(result, list):
        return list(map(_fit_for_any_model, result))
    if not isinstance(result, BinaryContent) or result.media_type in _FILES:
        return result
    if result.media_type.startswith("text/") or result.media_type.endswith(("json", "xml")):
        return result.data.decode(errors="replace")
    return f"[a file of {len(result.data):,} bytes, of the type {result.media_type}, which is not shown]"


def _why(error: BaseException, patience: int, status: int) -> str:
    if isinstance(error := next(leaves(error)), TimeoutError):
        return f"within {format_duration(patience)}"
    return f"(HTTP {status})" if status else f"({raised.describe(error)[:300]})"
