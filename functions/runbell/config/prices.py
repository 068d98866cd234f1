"""What a model call costs. Prices are the job's own, or those bundled with genai-prices: no network."""

import re
from decimal import Decimal
from math import ceil
from types import SimpleNamespace
from typing import Any

_MILLION = 1_000_000


def cost(agent: dict[str, Any], usage: Any) -> int | None:
    """Microdollars, rounded up, or None if the model's price is not known.

    `usage` has `input_tokens` and `output_tokens`, as pydantic-ai's does. A stated price charges
    cached input like any other, unless it has a price for that.
    """
    if price := agent["price"]:
        total = (usage.input_tokens or 0) * price["input_microusd_per_mtok"]
        total += (usage.output_tokens or 0) * price["output_microusd_per_mtok"]
        if (cached := price.get("cached_input_microusd_per_mtok")) is not None:
            total -= usage.cache_read_tokens * (price["input_microusd_per_mtok"] - cached)
        return ceil(Decimal(total) / _MILLION)
    from genai_prices import calc_price

    provider, _, model = agent["model"].partition(":")
    try:
        return ceil(calc_price(usage, model, provider_id=provider).total_price * _MILLION)
    except LookupError:
        return None


def is_known(agent: dict[str, Any]) -> bool:
    return cost(agent, SimpleNamespace(input_tokens=1, cache_read_tokens=0, output_tokens=1)) is not None


def of_codex(arguments: list[str], price: dict[str, int | None] | None) -> dict[str, Any]:
    """In an agent's place. Codex prints neither dollars nor its model, so only its arguments can say."""
    named = re.findall(r"\0(?:-m|--model)[\0=]([^\0]+)", "\0".join(arguments))
    return {"model": f"openai:{named[-1] if named else ''}", "price": price}
