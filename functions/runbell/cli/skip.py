"""`runbell skip`: moves the clock of `runbell dev`."""

from contextlib import suppress
from typing import Annotated

from typer import Argument

from runbell.cli.errors import Failure, NotFound, UsageError
from runbell.cli.output import Item, Output, state
from runbell.cli.target import Target, path
from runbell.parsing.times import format_time, parse_duration, parse_time

_ONLY_DEV = "Only `runbell dev` can skip time"
_WHEN = "A duration such as 3d, an ISO time, or a waiting run's id, for the end of its wait."


def skip(out: Output, target: Target, when: Annotated[str, Argument(metavar="WHEN", help=_WHEN)]) -> None:
    """Move the clock of `runbell dev` on, doing what falls due."""
    if target.stack:
        raise UsageError(f"{_ONLY_DEV}: leave out --stack.")
    try:
        reply = target.post("dev/skip", _asked(target, when))
    except NotFound:
        raise Failure(f"{_ONLY_DEV}, and {target.url} is not that.") from None
    with out.progress() as progress:
        shown = ""
        while not reply["done"]:
            text = f"At {reply['now']}..." if reply["moved"] else "Waiting for the work in hand to end..."
            if text != shown:
                progress(shown := text)
            reply = target.post("dev/skip", {"until": reply["until"]})
    out.result({"now": reply["now"]}, f"It is now {reply['now']}.")


def _asked(target: Target, when: str) -> Item:
    with suppress(ValueError):
        parse_duration(when)
        return {"by": when}
    with suppress(ValueError):
        return {"until": format_time(parse_time(when))}
    try:
        run = target.get(path("runs", when))
    except NotFound:
        raise UsageError(f"{when!r} is not a duration such as 3d, an ISO time or a run's id.") from None
    if run["wake_at"] is None:
        raise Failure(f"The run is {state(run)}, and waits for no time.")
    return {"until": run["wake_at"]}
