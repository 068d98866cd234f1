"""For jobs that call out: calls that are slow, and must not be repeated behind the engine's back."""

from typing import Any

from runbell.jobs.context import Context
from runbell.parsing.times import DAY, SECOND


def patience(run: Context) -> float:
    """Seconds to wait for an answer: so long that the attempt's own timeout comes first."""
    return float(run.facts.trigger["timeout"] / SECOND + 5)


def single_shot(run: Context, service: str, at: dict[str, str], **config: Any) -> Any:
    config["read_timeout"] = patience(run)
    once = {"mode": "standard", "total_max_attempts": 1}
    return run.engine.cached(
        ("client", service, *at.items(), *config.items()),
        DAY,
        lambda: run.engine.clients.make(service, at, retries=once, **config),
    )
