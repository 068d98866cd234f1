"""The drill's webhook, dead run, ping and timer."""

import gzip
import hashlib
import json
import secrets
from collections.abc import Iterator
from dataclasses import replace

from runbell import providers
from runbell.cli import http, options
from runbell.cli.drill import waiting
from runbell.cli.drill.ground import NAME, TIMER, Ground
from runbell.cli.errors import Failure, Unauthorized
from runbell.cli.findings import Finding, ok, problem, warning
from runbell.cli.output import Item, shorten, state
from runbell.core.store import catalog
from runbell.parsing.times import DAY, SECOND, format_duration, format_time, parse_time

_LARGE = 100_000
"""Random bytes, which are too many for the table and so go through the bucket."""
_LEAD = 5 * SECOND
_PROMPT = 2 * SECOND


def webhook(on: Ground) -> Iterator[Finding]:
    text, began = secrets.token_hex(_LARGE), options.now()
    id = _send(on, "webhook", {"text": text})
    answered = options.now()
    run = _ended(on, "succeeded", event_id=id)
    if run["result"] != hashlib.sha256(text.encode()).hexdigest():
        yield problem(f"Run {run['id']} was given other data than was sent.")
    else:
        took = _seconds(parse_time(run["ended_at"]) - parse_time(run["created_at"]))
        yield ok(
            f"A signed webhook was answered in {_seconds(answered - began)}, "
            f"and its run succeeded {took} after it was stored."
        )


def compression(on: Ground) -> Iterator[Finding]:
    try:
        _send(on, "unheeded", {}, packed=True)
    except Unauthorized as refusal:
        if "as text" not in str(refusal):
            raise
        yield warning(
            "API Gateway spoils gzipped JSON. Have senders drop the compression or the Content-Type."
        )
    else:
        yield ok("A webhook of gzipped JSON was taken.")


def dead_letter(on: Ground) -> Iterator[Finding]:
    run = _ended(on, "dead", event_id=_send(on, "only-a-test", {}))
    on.dead_run, on.died_at = run["id"], options.now()
    on.target.post(f"runs/{run['id']}/dismiss")  # Its alert is still sent, and then its OK.
    sqs, queue = on.target.account.clients("sqs"), on.target.account.outputs["DeadQueue"]

    def take() -> bool:
        # The team's own letters are neither hidden nor removed.
        reply = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10, VisibilityTimeout=0)
        own = [each for each in reply.get("Messages", ()) if f'"{catalog.DRILL}"' in each["Body"]]
        own = [each for each in own if json.loads(each["Body"])["workspace"] == catalog.DRILL]
        for each in own:
            sqs.delete_message(QueueUrl=queue, ReceiptHandle=each["ReceiptHandle"])
        return any(run["id"] in each["Body"] for each in own)

    if waiting.within(10 * SECOND, take):
        yield ok("A run that failed on purpose reached DeadQueue, and its letter was removed.")
    else:
        yield warning(
            f"Run {run['id']} died as it should, but its letter was not seen in DeadQueue. "
            "It may have been read by your own consumer, or be among many. If not, see the worker's log."
        )


def ping(on: Ground) -> Iterator[Finding]:
    path = f"{catalog.DRILL}/{NAME}/{on.secret}"
    http.request("GET", f"{on.target.url}/pings/{path}", {}, None, repeatable=True)
    [monitor] = on.target.items("monitors")
    if monitor["status"] != "up":
        yield problem(f"A ping was answered, but its monitor is {monitor['status']}.")
        return
    yield ok("A ping to /pings/ was recorded.")


def timer(on: Ground) -> Iterator[Finding]:
    fields = {"name": TIMER, "job": "echo", "timeout": "30s", "retry": {"attempts": 1}}
    made = on.target.post("triggers", fields | {"at": format_time(options.now() + DAY)})
    # By the stack's clock, as this machine's may be minutes out.
    at = -(-(parse_time(made["changed_at"]) + _LEAD) // SECOND) * SECOND
    on.target.call("PATCH", f"triggers/{TIMER}", {"at": format_time(at)})
    # If its message is lost, the next tick fires it.
    run = _ended(on, "succeeded", waiting.FOR_HEARTBEAT, trigger=TIMER, since=made["changed_at"])
    fired, started = (parse_time(run[field]) - at for field in ("created_at", "started_at"))
    told = f"A timer fired {_seconds(fired)} late, and its job started {_seconds(started)} late."
    yield ok(told) if fired <= _PROMPT else warning(f"{told} Over 2 s is slow, unless the tick started cold.")


def _send(on: Ground, type: str, data: Item, packed: bool = False) -> str:
    id, url = secrets.token_hex(8), f"{on.target.url}/hooks/{catalog.DRILL}/{NAME}"
    body = json.dumps(data).encode()
    signed = providers.sign(on.source, on.secret, url, body, type=type, id=id, now=options.now())
    if packed:
        headers = {**signed.headers, "content-encoding": "gzip"}
        signed = replace(signed, headers=headers, body=gzip.compress(signed.body))
    http.request(signed.method, signed.url, signed.headers, signed.body, repeatable=True)
    return id


def _ended(on: Ground, status: str, patience: int = waiting.FOR_WORK, **filters: str) -> Item:
    """The run that the filters name, once it has that status."""
    runs: list[Item] = []

    def has_ended() -> bool:
        runs[:] = on.target.page("runs", 1, **filters)["items"]
        return any(run["ended_at"] for run in runs)

    ended, waited = waiting.within(patience, has_ended), format_duration(patience)
    if not runs:
        raise Failure(f"No run was made within {waited}.")
    [run] = runs
    if not ended:
        cause = "Every worker may be busy or throttled, or the worker cannot start or reach AWS: see its log."
        raise Failure(f"Run {run['id']} is still {state(run)} after {waited}. {run['note'] or cause}")
    if run["status"] != status or (status == "dead" and run["reason"] != "failed"):
        raise Failure(f"Run {run['id']} is {state(run)}. {shorten(run['error'] or run['note'])}")
    return run


def _seconds(duration: int) -> str:
    return f"{duration / SECOND:.1f} s"
