"""An `agent` job. The work is in `agents`, which only the `agent` extra can import."""

from collections.abc import Callable
from functools import partial
from typing import Any

from runbell.errors import Fail
from runbell.runtime import code
from runbell.runtime.protocol import AgentBrief


def load(brief: AgentBrief) -> Callable[..., Any]:
    try:
        from runbell.runtime.agents.conversation import converse
        from runbell.runtime.agents.tools import load_all
    except ModuleNotFoundError as error:
        raise Fail(f"an agent job needs the `agent` extra: install runbell[agent] ({error})") from None
    agent = brief["definition"]
    return partial(converse, load_all(agent["tools"]), agent["output"] and code.load(agent["output"]))
