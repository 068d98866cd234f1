"""Jobs for real runners. Each writes what it does to a file that is named after its trigger."""

import fcntl
import json
import os
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from runbell import BudgetExceeded

RECORDS = Path(os.environ.get("RECORDS", "."))


def mark(run, what, **more):
    entry = {"what": what, "run": run.id, "event": run.event.id, "at": time.time(), "pid": os.getpid()}
    with open(RECORDS / run.trigger, "a") as file:
        file.write(json.dumps(entry | {"worker": os.getppid()} | more) + "\n")


def quick(run):
    mark(run, "start")
    time.sleep(run.event.data.get("seconds", 0))
    mark(run, "end")
    return run.event.id


def shared(run):
    """It holds one of five locks, which the kernel frees as its process ends. A sixth would find none."""
    with ExitStack() as files:
        for number in [*range(5)] * 2:
            with suppress(BlockingIOError):
                lock = files.enter_context(open(RECORDS / f"lock{number}", "w"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                mark(run, "start", lock=number)
                break
        else:
            mark(run, "over the limit")
        run.step("emit", run.emit, "out", "done", run.event.id)
        time.sleep(0.3)
        return run.event.id


def gated(run):
    """It begins a child that leaves its group, and waits until the test makes a file."""
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    print("began with", run.secret("hook"))
    mark(run, "start", child=child.pid, environ=dict(os.environ))
    with suppress(BudgetExceeded):
        run.spend(tokens=run.event.data.get("spend", 0))
    while not (RECORDS / f"{run.event.id}.{run.attempt}").exists():
        time.sleep(0.05)
    run.memory["by"] = run.attempt
    run.emit("out", "kept", [run.event.id, run.attempt])
    run.once(run.event.id, lambda: mark(run, "paid", attempt=run.attempt))
    return run.attempt
