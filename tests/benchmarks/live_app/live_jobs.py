"""Jobs that keep their own record, so that the engine is not the only witness."""

import ctypes
import hashlib
import json
import os
import signal
import time
from pathlib import Path

RECORDS = Path(os.environ["RECORDS"])
WORKER = os.getppid()


def mark(run, what, **more):
    entry = {"what": what, "run": run.id, "event": run.event.id, "at": time.time()}
    entry |= {"pid": os.getpid(), "worker": WORKER}
    with (RECORDS / run.id.partition("_")[2]).open("a") as file:
        file.write(json.dumps(entry | more) + "\n")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def work(run):
    mark(run, "start")
    time.sleep(run.event.data.get("seconds", 0))
    mark(run, "end")
    return {"worker": WORKER}


def march(run):
    """Each step's result is the attempt that called it. `kept` marks one that the job has been given."""
    attempt, results = os.urandom(4).hex(), []  # `run.attempt` starts again at each step that is kept.

    def step(number):
        mark(run, "called", step=number, attempt=attempt)
        time.sleep(run.event.data["seconds"])
        return attempt

    mark(run, "start", attempt=attempt)
    for number in range(run.event.data["steps"]):
        results.append(run.step(f"step {number}", step, number))
        if results[-1] == attempt:
            mark(run, "kept", step=number, attempt=attempt)
    return results


def digest(run):
    mark(run, "start", type=run.event.type, body=hashlib.sha256(run.event.body).hexdigest())
    return run.event.data


def spend(run):
    with run.reserve(cost_usd=0.10):
        time.sleep(0.2)
        mark(run, "spent")
        run.spend(cost_usd=0.10)


def emit(run):
    """The prompt lists the sources."""
    mark(run, "start")
    for source in run.prompt.split():
        run.emit(source, "again", {})


def count(run):
    seen = run.memory.get("count", 0)
    mark(run, "read", seen=seen)
    # The first to read waits for a second, so that at least two runs do race.
    while len((RECORDS / "count").read_text().splitlines()) < 2:
        time.sleep(0.01)
    run.memory["count"] = seen + 1
    return seen + 1


def hold_the_gil(run):
    run.log.info("going in")
    mark(run, "start")
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])  # Or the alarm would end the sleep.
    ctypes.PyDLL(None).sleep(600)


def catch_everything(run):
    run.log.info("going in")
    mark(run, "start")
    while True:
        try:
            while True:
                time.sleep(600)
        except BaseException:
            mark(run, "caught")


def crash_once(run):
    mark(run, "start")
    run.log.info("attempt %s", run.attempt)
    if run.attempt == 1:
        die() if run.event.type == "sigkill" else os._exit(0)


def pay(run):
    """The first attempt is killed at the point that the event's type names."""

    def reach(point):
        if run.attempt == 1 and run.event.type == point:
            mark(run, "killed")
            die()

    def transfer():
        reach("unpaid")
        mark(run, "paid")
        reach("paid")
        return "receipt"

    reach("before")
    receipt = run.once(run.event.id, transfer)
    reach("after")
    return receipt
