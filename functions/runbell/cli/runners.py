"""Be a runner, and list them."""

import json
import os
import re
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from typer import Argument, Exit, Option

from runbell.cli import local, options
from runbell.cli.errors import Denied, Failure, Forbidden, NotFound, Unauthorized, Unreachable, UsageError
from runbell.cli.output import Item, Output, words
from runbell.cli.target import Target
from runbell.parsing.spelling import NAME
from runbell.parsing.text import printable
from runbell.parsing.times import format_time

Pool = Annotated[str, Argument(metavar="POOL", help="The name that jobs give as their `runner`.")]
Slots = Annotated[int, Option(min=1, max=100, help="Runs that it makes at once.")]
_COPY = {"lacks": "its copy lacks", "differs": "its copy differs in"}
_STATUS = {Unauthorized: 401, Forbidden: 403, NotFound: 404}


def check_pool(pool: str) -> None:
    if not re.fullmatch(NAME, pool):
        raise UsageError("A pool's name has only lower-case letters, digits, - and _.")


def runner(out: Output, pool: Pool, config: options.Config = None, slots: Slots = 1) -> None:
    """Run a pool's jobs on this machine, until stopped. It needs RUNBELL_URL and RUNBELL_TOKEN."""
    from runbell.runner.claiming import Claimer
    from runbell.runner.copies import Copy
    from runbell.runner.service import Service
    from runbell.runner.stack import Refusal, Stack

    check_pool(pool)
    target = Target()
    if not (token := target.own_token):
        raise Denied(f"Set RUNBELL_TOKEN. To make one: runbell token create NAME --scope run --pool {pool}")
    del os.environ["RUNBELL_TOKEN"]  # Jobs inherit the rest.
    try:
        copy = Copy.of(local.load(out, config), pool)
    except Failure as error:  # A service manager can tell by the code that starting it again is no use.
        raise UsageError(str(error)) from None
    except Exit:
        raise Exit(UsageError.code) from None
    if not copy.jobs:
        raise UsageError(f"No job in this copy of the app has `runner: {pool}`. Check the name, or --config.")
    stack = Stack(partial(_call, target.url, token))
    name = f"{re.sub(r'[^A-Za-z0-9.-]', '-', socket.gethostname())[:64]}:{os.getpid()}"
    service = Service(
        stack, Claimer(stack, copy, pool, name, slots), slots, partial(_say, out), {"token": token}
    )
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, service.stop)
    try:
        service.serve()
    except Refusal as refusal:
        raise Denied(f"{target.url} refuses RUNBELL_TOKEN: {refusal}.") from None


def _call(url: str, token: str, path: str, body: dict[str, Any] | None, timeout: float) -> Any:
    from runbell.cli import http
    from runbell.runner.stack import Refusal, Unanswered

    headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
    method, sent = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
    try:
        return http.request(method, f"{url}/v1/runners/{path}", headers, sent, timeout=timeout).json()
    except Unreachable as error:
        raise Unanswered(str(error).removesuffix(http.MAY_BE_DONE).removesuffix(http.START_ONE)) from None
    except ValueError:
        raise Unanswered(f"{url} did not answer as Runbell does.") from None
    except Failure as error:
        if isinstance(error, NotFound) and path == "report":
            raise Refusal(
                404, f"{url} serves no runners: check RUNBELL_URL, and upgrade the stack."
            ) from None
        raise Refusal(_STATUS.get(type(error), 409), str(error)) from None


def _say(out: Output, word: str, text: str, **fields: Any) -> None:
    at = format_time(options.now())
    entry = {"time": at, "message": word, "text": text, **fields}
    line = json.dumps(entry) if out.as_json else printable(f"{at} {word:<11} {text}")
    with suppress(OSError):  # A closed terminal must not end the runs in hand.
        sys.stdout.write(f"{line}\n")
        sys.stdout.flush()


def runners(
    out: Output,
    target: Target,
    pool: Annotated[str | None, Option(metavar="NAME", help="Only this pool.")] = None,
    limit: options.Limit = 0,
) -> None:
    """List runners, with their runs and when each was last seen."""
    out.listing(
        target.page("runners", limit, pool=pool),
        "runners",
        pool="pool",
        runner="name",
        state="state",
        busy=lambda each: f"{len(each['runs'])}/{words(each['slots'])}",
        seen="last_seen_at",
        runs=_remarks,
    )


def _remarks(runner: Item) -> str:
    copy = [f"{word} {words(runner[field])}" for field, word in _COPY.items() if runner[field]]
    return "; ".join(filter(None, (", ".join(runner["runs"]), *copy)))
