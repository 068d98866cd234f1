"""A job's memory: see it, and mend one key."""

from typing import Annotated
from urllib.parse import urlencode

from typer import Argument

from runbell.cli import options
from runbell.cli.errors import NotFound
from runbell.cli.output import Item, Output, exact, shorten
from runbell.cli.target import Target, path

Job = Annotated[str, Argument(metavar="JOB")]
Key = Annotated[str, Argument(metavar="KEY")]
_HIDDEN = "[redacted] stands for a connection's value, which the job itself still reads."


def read(target: Target, job: str) -> Item:
    """All of it, which is seldom more than one reply."""
    whole = reply = target.get(path("jobs", job, "memory"))
    while cursor := reply.pop("next", None):
        reply = target.get(path("jobs", job, "memory"), cursor=cursor)
        whole = {"memory": whole["memory"] | reply["memory"], "hidden": whole["hidden"] + reply["hidden"]}
    return whole


def list_(out: Output, target: Target, job: Job) -> None:
    """List what a job remembers."""
    whole = read(target, job)
    out.result(whole, None if whole["memory"] else f"The job {job} remembers nothing.")
    if whole["memory"]:
        rows = ((shorten(key, 60), shorten(exact(value) or "null")) for key, value in whole["memory"].items())
        out.table(("key", "value"), rows)
    if whole["hidden"]:
        out.note(_HIDDEN)


def get(out: Output, target: Target, job: Job, key: Key) -> None:
    """Print one value whole, as JSON."""
    whole = read(target, job)
    if key not in whole["memory"]:
        raise NotFound(f"The job {job} has no key {shorten(key, 80)!r} in its memory.")
    Output(as_json=True).result(whole["memory"][key])
    if key in whole["hidden"]:
        out.note(_HIDDEN)


def set_(
    out: Output,
    target: Target,
    job: Job,
    key: Key,
    value: Annotated[str, Argument(metavar="JSON", help="""JSON, @FILE or -. Quote text: '"text"'.""")],
) -> None:
    """Set one key. An attempt under way that read it is made again."""
    body = {"key": key, "value": options.read_json(value, "The value")}
    out.result(target.call("PUT", path("jobs", job, "memory", "-"), body), f"Set {key}.")


def delete(out: Output, target: Target, job: Job, key: Key) -> None:
    """Delete one key."""
    query = urlencode({"key": key}, errors="replace")
    gone = target.call("DELETE", f"{path('jobs', job, 'memory', '-')}?{query}")
    out.result(gone, f"Deleted {key}, which was {shorten(exact(gone['value']) or 'null')}.")


COMMANDS = (list_, get, set_, delete)
