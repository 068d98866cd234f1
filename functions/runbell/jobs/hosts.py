"""Where an order is obeyed: in its owner's process, or under the harness in this one."""

import os
import time
from typing import NamedTuple

from runbell.core.store.engine import Engine
from runbell.jobs import processes
from runbell.jobs.logs import Log
from runbell.parsing.times import SECOND
from runbell.runtime.protocol import Ending, Order, PassOperations, RunOperations


class Owner(NamedTuple):
    """Code that has a process to itself: a job, or a source's poll or cross-check."""

    workspace: str
    kind: str
    name: str
    env: tuple[tuple[str, str], ...]


def order(engine: Engine, handler: str | None, timeout: int, began_at: int, secrets: dict[str, str]) -> Order:
    return {
        "folder": os.path.abspath(engine.settings["RUNBELL_APP"]),
        "handler": handler,
        "timeout": timeout,
        "deadline": time.monotonic() + (began_at + timeout - engine.now()) / SECOND,
        "secrets": secrets,
    }


def make(
    engine: Engine, owner: Owner, order: Order, operations: RunOperations | PassOperations, log: Log
) -> Ending:
    if engine.owns_process or "command" in order:  # A command has no code for a test to patch.
        return processes.make(owner, dict(owner.env), order, operations, log)
    from runbell.jobs import inline  # A deployed worker has no use for it.

    return inline.make(engine.job_variables.setdefault(owner, {}), dict(owner.env), order, operations, log)
