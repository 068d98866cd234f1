"""Obeys one order: imports the job's code, and calls it under its timeout."""

import sys
from collections.abc import Callable
from typing import Any

from runbell.errors import TimedOut
from runbell.runtime import agent, code, endings, loop, timeouts
from runbell.runtime.context import Context
from runbell.runtime.protocol import Ending, Order


def obey(
    order: Order,
    link: Any,
    imported: Callable[[], None],
    on_error: Callable[[BaseException], None] = lambda _: None,
) -> Ending:
    """`imported` is called between importing the code and calling it, and `on_error` with what it raises."""
    run = Context(order, link) if "run" in order else None

    def work() -> Ending:
        """Reading what the job returned or raised runs more of its code, so that is under the timeout too."""
        try:
            if order["folder"] not in sys.path and "command" not in order:
                code.look_in(order["folder"])
            loop.resume()
            function = _load(order)
            imported()
            return endings.of_result(loop.settle(function(run))) if run else _list(order, link, function)
        except (KeyboardInterrupt, TimedOut):
            raise
        except BaseException as error:
            return failed(error)

    def failed(error: BaseException) -> Ending:
        on_error(error)
        return endings.of_run(error) if run else endings.of_pass(error)

    try:
        ending = timeouts.call(work, order["timeout"], order["deadline"])
    except TimedOut as error:
        # Where this process was waiting says nothing about a command.
        ending = {"kind": "timeout", "error": str(error)} if "command" in order else failed(error)
    return run.end(ending) if run else ending


def _load(order: Order) -> Callable[..., Any]:
    if "command" in order and order["command"]["protocol"] == "json":
        from runbell.runtime.commands import plain  # Most jobs are not commands.

        return plain.call
    if "command" in order:
        from runbell.runtime.commands import coding

        return coding.call
    return code.load(order["handler"]) if order["handler"] else agent.load(order["agent"])


def _list(order: Order, link: Any, handler: Callable[..., Any]) -> Ending:
    from runbell.runtime.listing import Listing  # It loads the providers, which a run does not need.

    return {"kind": "succeeded", "result": Listing(order, link).make(handler)}
