"""Finds the locked packages that only serve what the worker's agents do not use."""

import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

_OPTIONAL = ("anthropic", "mcp", "openai")
"""Extras of pydantic-ai. Bedrock's is boto3, which every worker has."""
_OWN_SDK = re.compile("bedrock|cohere|google.*|groq|huggingface|mistral|xai")
"""The other providers, such as deepseek and openrouter, are reached through OpenAI's."""


def wanted(agents: Collection[Mapping[str, Any]]) -> set[str]:
    providers = {agent["model"].partition(":")[0].removeprefix("gateway/") for agent in agents}
    sdks = {
        "anthropic" if each == "anthropic" else "openai" for each in providers if not _OWN_SDK.fullmatch(each)
    }
    return sdks | {"mcp" for agent in agents if agent["mcp"]}


def unused(lock: Path, agents: Collection[Mapping[str, Any]]) -> list[str]:
    """An SDK that the app depends on in any other way stays, which uv's own --prune would not see to."""
    packages = tomllib.loads(lock.read_text("utf-8"))["package"]
    return sorted(_reached(packages, ()) - _reached(packages, set(_OPTIONAL) - wanted(agents)))


def _reached(packages: list[Any], without: Collection[str]) -> set[str]:
    """The names that the project needs with its `agent` extra."""
    [project] = (each["name"] for each in packages if "." in each["source"].values())
    seen: set[tuple[str, str | None]] = set()
    waiting = {(project, None), (project, "agent")}
    while waiting:
        name, extra = current = waiting.pop()
        seen.add(current)
        for package in (each for each in packages if each["name"] == name):
            lists = package.get("optional-dependencies", {}) | {None: package.get("dependencies", ())}
            for edge in lists.get(extra, ()):
                dropped = without if (name, edge["name"]) == ("runbell", "pydantic-ai-slim") else ()
                waiting |= {(edge["name"], e) for e in (None, *edge.get("extra", ())) if e not in dropped}
        waiting -= seen
    return {name for name, _ in seen}
