"""The jobs of `runbell demo`."""

import os
import time

from runbell import Run


def review(run: Run) -> str:
    return f"reviewed #{run.event.data['number']}"


def note(run: Run) -> str:
    return f"wrote the note for {run.event.time}"


def ship(run: Run) -> None:
    raise ConnectionError("the warehouse is down")


def close(run: Run) -> str:
    def do(name: str) -> dict[str, int]:
        print(name, flush=True)  # The demo counts these lines.
        if name == "publish" and run.attempt == 1:
            time.sleep(60)  # The demo kills the process here.
        return {"pid": os.getpid()}

    for name in ("fetch", "reconcile", "publish"):
        run.step(name, do, name)
    return "closed the books"
