"""Makes the job's model, with its own key and with no retry that the meter would not see."""

from functools import cache
from typing import Any

import botocore
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider_class
from pydantic_ai.settings import ModelSettings

from runbell.aws.clients import PATIENCE, Clients
from runbell.errors import Fail
from runbell.parsing.times import SECOND
from runbell.runtime.context import Context

_clients = cache(Clients)


def connect(run: Context) -> tuple[Model, ModelSettings]:
    """With the settings that go over the job's own."""
    agent = run.order["agent"]["definition"]
    name, url = agent["model"], agent["base_url"]
    key = agent["connection"] and run.secret(agent["connection"]).strip()
    if key == "":  # The provider would fall back on the environment.
        raise Fail(f"the secret {agent['connection']!r} is blank")
    if url and name.startswith("openai:"):  # Every compatible server has Chat Completions.
        name = name.replace("openai:", "openai-chat:", 1)
    timeout = run.order["timeout"] / SECOND
    settings: ModelSettings = {"max_retries": 0, "timeout": timeout + PATIENCE}
    options: dict[str, Any] = {"api_key": key} | ({"base_url": url} if url else {})
    if name.startswith("bedrock:"):
        # Naming the signature keeps botocore from using a key that it finds in the environment.
        at, signature = {"endpoint_url": url} if url else {}, botocore.UNSIGNED if key else "v4"
        options = {
            "bedrock_client": _clients().single_shot(
                "bedrock-runtime", at, timeout, signature_version=signature
            )
        }
        headers = agent["settings"].get("extra_headers", {})
        settings = {"extra_headers": headers | {"Authorization": f"Bearer {key}"}} if key else {}

    def provider(kind: str) -> Provider[Any]:
        return infer_provider_class(kind)(**options)

    try:
        return infer_model(name, provider), settings
    except (ImportError, TypeError, ValueError) as error:
        raise Fail(f"cannot use the model {agent['model']}: {error}") from None
