"""A job's own process has no terminal, so a debugger's prompt there would end the attempt."""

import os
import sys

from runbell.runtime import streams
from runbell.runtime.protocol import Order


def pass_over_breakpoints(order: Order) -> None:
    run, told = order.get("run"), set[str]()
    fix = f" To stop there, run: runbell run {run['job']} --from-run {run['id']}" if run else ""

    def tell(*_: object, **__: object) -> None:
        caller = sys._getframe(1)
        if (place := f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}") not in told:
            told.add(place)
            streams.write(f"breakpoint() at {place} was passed over, as there is no terminal here.{fix}\n")

    sys.breakpointhook = tell
