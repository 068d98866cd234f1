"""The names by which a model, and `approve`, know an agent's tools."""

import re
from typing import Any


def of_function(listed: str) -> str:
    return listed.rpartition(":")[2]


def of_server(listed: str) -> str:
    """MCP allows names that the models' providers refuse."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", listed)[:64]


def names(agent: dict[str, Any]) -> list[str]:
    served = (of_server(name) for server in agent["mcp"] for name in server["tools"])
    return [*map(of_function, agent["tools"]), *served]
