"""Compiles a job's `agent`."""

from typing import Any

from runbell.config import tools
from runbell.config.code import App
from runbell.config.models import Agent, Job
from runbell.config.problems import Place, show, suggest
from runbell.config.values import BUILT_IN_TOOLS

NUMBERS = ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")
SETTINGS = (
    *NUMBERS,
    *("stop_sequences", "logit_bias", "parallel_tool_calls", "tool_choice", "thinking", "thinking_summary"),
    *("citations", "cache", "service_tier", "framing_announcement", "extra_headers", "extra_body"),
)
"""Those that pydantic-ai has for every provider. It passes over a misspelt one in silence."""
OURS = {
    "max_tokens": "set agent.max_tokens, which the budgets know of",
    "max_retries": "set the trigger's retry",
} | dict.fromkeys(("timeout", "request_timeout", "first_event_timeout"), "set the trigger's timeout")
_TESTED = ("openai", "anthropic", "bedrock")


def compile_agent(agent: Agent, job: Job, place: Place) -> dict[str, Any]:
    if "propose" in agent.tools and not job.endpoints:
        place.at("tools").warn("propose has no endpoint to propose to", "list one in the job's endpoints")
    _check_settings(agent, place.at("settings"))
    approve = _approved(agent, _called(agent, place), place.at("approve"))
    return agent.model_dump() | {"connection": _key(agent, job, place), "approve": approve}


def _key(agent: Agent, job: Job, place: Place) -> str | None:
    if agent.connection or agent.model.startswith("bedrock:"):
        return agent.connection
    tokens = {server.connection for server in agent.mcp}  # The model's provider must not be sent one.
    if len(others := [name for name in job.connections if name not in tokens]) == 1:
        return others[0]
    place.error(f"{agent.model} needs an API key", "name the secret that holds it in agent.connection")
    return None


def _called(agent: Agent, place: Place) -> dict[str, str]:
    """The name that the model calls each tool by, under the name that the file gives it."""
    called: dict[str, str] = {}
    seen: set[str] = set()

    def add(written: str, name: str, at: Place) -> None:
        if name in seen:
            at.error(f"two tools are called {name!r}", "remove or rename one")
        seen.add(name)
        called[written] = name

    for number, name in enumerate(map(tools.of_function, agent.tools)):
        add(name, name, place.at("tools", number))
    for index, server in enumerate(agent.mcp):
        if not server.tools:
            place.at("mcp", index, "tools").error("no tool is listed", "name those that the agent may call")
        for number, name in enumerate(server.tools):
            add(name, tools.of_server(name), place.at("mcp", index, "tools", number))
    return called


def _approved(agent: Agent, called: dict[str, str], place: Place) -> list[str]:
    for index, name in enumerate(agent.approve):
        if name not in called:
            place.at(index).error(
                f"the agent has no tool {name!r}", suggest(name, called, "list it in tools")
            )
    return [called[name] for name in agent.approve if name in called]


def _check_settings(agent: Agent, place: Place) -> None:
    provider = agent.model.partition(":")[0].partition("-")[0]
    for name, value in agent.settings.items():
        is_providers = name.startswith(f"{provider}_") if provider in _TESTED else "_" in name
        if name in OURS:
            place.at(name).error("Runbell sets this itself", OURS[name])
        elif name not in SETTINGS and not is_providers:
            fix = suggest(name, SETTINGS, f"one that begins with {provider}_")
            place.at(name).error(f"{agent.model} has no such setting", fix)
        elif name in NUMBERS and type(value) not in (int, float):
            place.at(name).error(f"{show(value)} is not a number", "write it like 0.2")


def connections(agent: dict[str, Any]) -> list[str]:
    return [each["connection"] for each in (agent, *agent["mcp"]) if each["connection"]]


def sources(agent: Agent, app: App, place: Place) -> list[bytes]:
    listed = enumerate(agent.tools)
    found = [app.check(tool, place.at("tools", n)) for n, tool in listed if tool not in BUILT_IN_TOOLS]
    return [*found, app.check(agent.output, place.at("output"), "class")] if agent.output else found
