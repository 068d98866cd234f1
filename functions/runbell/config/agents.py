"""Compiles a job's `agent`."""

from typing import Any

from runbell.config.code import App
from runbell.config.models import Agent, Job
from runbell.config.problems import Place
from runbell.config.values import BUILT_IN_TOOLS


def compile_agent(agent: Agent, job: Job, place: Place) -> dict[str, Any]:
    connection = agent.connection
    if not connection and not agent.model.startswith("bedrock:"):
        if len(job.connections) == 1:
            connection = job.connections[0]
        else:
            place.error(
                f"{agent.model} needs an API key", "name the secret that holds it in agent.connection"
            )
    seen = set()
    for index, tool in enumerate(agent.tools):
        called = tool.rpartition(":")[2]
        if called in seen:
            place.at("tools", index).error(f"two tools are called {called!r}", "remove or rename one")
        seen.add(called)
    if "propose" in agent.tools and not job.endpoints:
        place.at("tools").warn("propose has no endpoint to propose to", "list one in the job's endpoints")
    return agent.model_dump() | {"connection": connection}


def connections(agent: dict[str, Any]) -> list[str]:
    return [each["connection"] for each in (agent, *agent["mcp"]) if each["connection"]]


def sources(agent: Agent, app: App, place: Place) -> list[bytes]:
    tools = enumerate(agent.tools)
    return [app.check(tool, place.at("tools", n)) for n, tool in tools if tool not in BUILT_IN_TOOLS]
