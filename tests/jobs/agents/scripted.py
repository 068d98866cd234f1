"""A model in the test's own process, for tests that fork or that kill a worker between two of its calls."""

from unittest.mock import patch

from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from runbell.runtime.agents import models

TOKENS = 100
"""What it reports for each call."""


def scripted(decide):
    """`decide(run, turn)` gives a tool's name and arguments, or the answer. Turns count from 1."""

    def connect(run):
        async def respond(messages, _):
            said = decide(run, 1 + sum(each.kind == "response" for each in messages))
            part = TextPart(said) if isinstance(said, str) else ToolCallPart(*said)
            return ModelResponse([part], usage=RequestUsage(input_tokens=TOKENS - 10, output_tokens=10))

        return FunctionModel(respond), {}

    return patch.object(models, "connect", connect)
