"""A mark stands for a run as a person saw it, so that an operation can leave alone one that has changed."""

from runbell.core.store import keys, states
from runbell.core.store.errors import Conflict
from runbell.core.store.records import Run


def of(run: Run) -> str:
    """A run that only moves from one wait to another is still the run that was seen."""
    if run["status"] in states.ENDED:
        return keys.digest(run["rev"], 8)
    return keys.digest([run["status"] == "running", run.get("attempt_at"), run.get("started_at")], 8)


def check(run: Run, seen: str | None) -> None:
    if seen not in (None, of(run)):
        raise Conflict(f"run {run['sk']} was left alone: since it was shown, it {_change(run)}")


def _change(run: Run) -> str:
    if run["status"] not in states.ENDED:
        return "has begun" if run["status"] == "running" else f"has moved on, and is now {run['status']}"
    if "dismissed_by" in run:
        return f"has been dismissed by {run['dismissed_by']}"
    if replay := run.get("resolved_by") or run.get("replayed_by"):
        return f"has been replayed as {replay}"
    return f"has changed, and is now {run['status']}"
