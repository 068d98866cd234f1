"""Finds the processes that a job began, even those that have left its group or lost their parent.

Each inherits a mark in its environment, or descends from one that has it.
"""

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from runbell.runtime import scratch

if TYPE_CHECKING:
    import psutil

VARIABLE = "RUNBELL_PROCESS"
_MOST_ROUNDS = 20


def new_mark() -> str:
    return os.urandom(12).hex()


def find(mark: str) -> "set[psutil.Process]":
    import psutil  # Attempts that succeed never need it.

    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):  # It has ended, or is another user's.
            if process.pid != os.getpid() and process.environ().get(VARIABLE) == mark:
                found |= {process, *process.children(recursive=True)}
    return found


def kill(mark: str) -> None:
    import psutil

    killed: set[psutil.Process] = set()
    for _ in range(_MOST_ROUNDS):  # One may begin another as it is killed.
        if not (found := find(mark) - killed):
            return
        killed |= found
        for process in found:
            with suppress(psutil.Error):
                process.kill()


def main() -> None:
    """For a guard whose supervisor has died."""
    kill(sys.argv[1])
    scratch.remove(scratch.path(sys.argv[1]))
