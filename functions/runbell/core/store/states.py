"""Run states and their transitions, the wait between attempts, and the kinds of alert. None of it does IO."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from runbell.config.compiled import Retry


Status = Literal["queued", "running", "waiting", "succeeded", "skipped", "cancelled", "dead", "escalated"]
Reason = Literal[
    "budget", "capacity", "chain", "connection", "cooldown", "crash", "debounce", "depth", "dry_run", "error",
    "expression", "failed", "job", "missed", "outcome_unknown", "overlap", "paused", "postponed", "rate",
    "retry", "self_origin", "timeout", "sleep", "event", "answer", "cases", "runner", "backfill",
]  # fmt: skip
AlertKind = Literal[
    "silence", "missing_result", "drift", "source_error", "rejections", "dead_run", "escalated", "budget",
    "loop", "auto_paused", "approval", "dead_delivery", "engine", "unreachable", "question", "no_runner",
]  # fmt: skip
CallKind = Literal["step", "sleep", "wait", "ask", "map"]

WAITS_FOR: dict[CallKind, Reason] = {"sleep": "sleep", "wait": "event", "ask": "answer", "map": "cases"}
"""The reason of a run that waits at each kind of durable call."""

REASONS: dict[Status, tuple[Reason | None, ...]] = {
    "queued": (None,),
    "running": (None,),
    "succeeded": (None,),
    "cancelled": (None,),
    "waiting": (
        *("capacity", "rate", "debounce", "retry", "postponed", "paused", "budget", "connection", "runner"),
        *("backfill", *WAITS_FOR.values()),
    ),
    "skipped": (
        *("overlap", "missed", "paused", "capacity", "rate", "cooldown", "debounce", "budget"),
        *("self_origin", "depth", "chain", "connection", "dry_run"),
    ),
    "escalated": ("job", "outcome_unknown"),
    "dead": ("error", "failed", "timeout", "crash", "budget", "expression"),
}

_NEXT: dict[Status, set[Status]] = {
    "queued": {"queued", "running", "waiting", "skipped", "dead", "cancelled"},
    "waiting": {"queued", "running", "waiting", "skipped", "dead", "cancelled"},
    "running": {"queued", "succeeded", "waiting", "skipped", "escalated", "dead", "cancelled"},
    # An ended run stays as it is, but can be dismissed, replayed, or give up its slots.
    "succeeded": {"succeeded"},
    "skipped": {"skipped"},
    "cancelled": {"cancelled"},
    "dead": {"dead"},
    "escalated": {"escalated", "queued"},  # Settling an action resumes it.
}

HOLDS: tuple[Reason, ...] = ("paused", "connection", "budget")
"""The reasons that stop all the runs of a trigger, whatever room there is."""
BLOCKED: tuple[Reason, ...] = ("capacity", "rate", "runner", *HOLDS)
"""Those of a run that is ready. The others are waits that the run or its trigger asked for."""

WAKES = {"sleep": "its sleep", "postponed": "its postponement", "retry": "its wait for a retry"}
"""The waits that a person can end, each in words."""

ENDED = frozenset({"succeeded", "skipped", "cancelled", "dead", "escalated"})
BAD = frozenset({"dead", "escalated"})
"""These are unresolved until they are dismissed or a replay succeeds."""


def check(current: Status, status: Status, reason: Reason | None) -> None:
    if status not in _NEXT[current] or reason not in REASONS[status]:
        raise ValueError(f"a run cannot go from {current} to {status} ({reason})")


def label(status: str, reason: str | None, unresolved: bool) -> str | None:
    """The run's partition in the state indexes, which leave out the path that most runs take."""
    if status in ("queued", "running", "succeeded"):
        return None
    if reason == "runner":  # A runner is a kind of room, and each partition is one more for a watch to read.
        reason = "capacity"
    return f"{status}.{reason or ''}{'.unresolved' if unresolved else ''}"


def backoff(retry: Retry, failures: int, chance: random.Random) -> int:
    """The wait after the nth failure: half to all of min(max, initial * 2^(n-1))."""
    ceiling = min(retry["max"], retry["initial"] * 2 ** (failures - 1))
    return chance.randint(-(-ceiling // 2), ceiling)
