"""The log of an attempt that is under way, as its worker or runner last stored it."""

from runbell.core.runs import parts
from runbell.core.store import keys
from runbell.core.store.engine import Engine
from runbell.core.store.records import Run

_NAME = "log"
_INLINE = 300 * 1024
"""It is written again and again, so it stays out of S3."""


def _holder(run: Run) -> str:
    return run.get("claim") or keys.digest([run["sk"], run["attempts"], run["lease_until"]])


def put(engine: Engine, run: Run, text: str) -> None:
    parts.put(engine, keys.workspace_of(run), _holder(run), _NAME, text, inline=_INLINE)


def get(engine: Engine, run: Run) -> str:
    return parts.get(engine, keys.workspace_of(run), _holder(run), _NAME) or ""
