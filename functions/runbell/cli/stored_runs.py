"""A stored run as an example, read through the API with only the `read` scope."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from runbell.cli.errors import Failure
from runbell.cli.memory import read as read_memory
from runbell.cli.output import Item, plural
from runbell.cli.target import Target, path
from runbell.parsing import bodies
from runbell.testing.shapes import Content, Example

_SUCCESSES_READ = 3
"""Pages of runs, in the search for the last success."""


@dataclass(frozen=True)
class Stored:
    run: Item
    example: Example
    notes: list[str]
    """How playing it may differ from what happened."""


def read(target: Target, run_id: str) -> Stored:
    """A run that succeeded is expected to give the same result, and any other to succeed."""
    run = target.get(path("runs", run_id))
    if run["event"] is None:
        raise Failure(f"The event of run {run['id']} has expired, so it cannot be played again.")
    pieces = _Pieces(target.items(path("runs", run["id"], "inputs")))
    memory = read_memory(target, run["job"])
    has_succeeded = run["status"] == "succeeded"
    ended = ": ".join(filter(None, (run["status"], (run["error"] or "").partition("\n")[0][:200])))
    now = run["history"][-1]["started_at"] if run["history"] else run["created_at"]
    fields = {
        "description": f"Saved from a run whose status was {ended}",
        "expect": {"result": run["result"]} if has_succeeded else {"status": "succeeded"},
        "trigger": _trigger(target, run),
        "run_id": run["id"],
        "now": now,
        "last_success_at": _last_success(target, run, now),
        "memory": memory["memory"],
        "event": pieces.events[0],
        "burst": pieces.events[1:],
        "steps": [*pieces.calls.values()],
        "actions": pieces.actions,
    }
    # It may take no action: production would not know of that, and a replay would take it again.
    example = Example.model_validate({name: value for name, value in fields.items() if value} | {"act": []})
    return Stored(run, example, [*_notes(run, pieces, memory)])


def _trigger(target: Target, run: Item) -> str | Item:
    trigger = target.get(path("triggers", run["trigger"]))
    if trigger["managed_by"] == "file" and trigger["status"] != "archived":
        return str(run["trigger"])
    return _given({name: trigger[name] for name in ("name", "prompt", "timeout")})


def _last_success(target: Target, run: Item, until: str) -> str | None:
    """As `run.last_success_at` was at that time. It counts no replay and no backfill."""
    pages = target.pages("runs", 0, trigger=run["trigger"], status="succeeded", until=until)
    earlier = (each for page in islice(pages, _SUCCESSES_READ) for each in page["items"])
    counted = (each for each in earlier if not (each["replay_of"] or each.get("backfill")))
    return next((e["started_at"] for e in counted if e["id"] != run["id"] and e["ended_at"] <= until), None)


class _Pieces:
    """The pieces of `GET /v1/runs/{id}/inputs`, put together as an example has them."""

    def __init__(self, pieces: Iterable[Item]) -> None:
        self.events: list[Item] = []
        self.calls: dict[tuple[str, ...], Item] = {}
        self.actions: list[Item] = []
        self.is_redacted = False
        self._event: Item = {}
        self._call: Item = {}
        self._parts = 0
        self._attachments: list[tuple[Item, bytearray]] = []
        for piece in pieces:
            self.is_redacted |= piece["redacted"]
            self._take(piece, base64.b64decode(piece["content"]))
        for event, content in self._attachments:
            event.setdefault("attachments", []).append(Content.of(bytes(content)))

    def _take(self, piece: Item, content: bytes) -> None:
        if "event" in piece:
            self._event = _event(piece["event"], content, piece["format"])
            self._parts = 0
        match piece["kind"]:
            case "event":
                self.events.append(self._event)
            case "attachment":
                if piece["part"] == self._parts:
                    self._parts += 1
                    self._attachments.append((self._event, bytearray()))
                self._attachments[-1][1].extend(content)
            case "case":
                self._call.setdefault("cases", []).append(_given(json.loads(content)))
            case "action":
                action = {
                    "key": piece["name"],
                    "result": json.loads(content),
                    "awaited": piece.get("awaited"),
                }
                self.actions.append(_given(action))
            case _:
                self._take_call(piece, content)

    def _take_call(self, piece: Item, content: bytes) -> None:
        kind, name = piece["kind"], (piece["kind"], *piece.get("within", ()), piece["name"])
        call = {key: piece.get(key) for key in ("name", "within", "awaited")}
        call["kind"] = None if kind == "step" else kind
        if "event" in piece:
            call["event"] = self._event
        else:
            call["answer" if kind == "ask" else "result"] = json.loads(content)
        self._call = _given(call)
        self.calls.pop(name, None)  # A replay or a changed question makes a call again, and the last counts.
        if piece["status"] in ("done", "expired"):
            self.calls[name] = self._call


def _event(envelope: Item, body: bytes, format: str) -> Item:
    """With `data`, which is easier to read and to edit, unless the job would then see another body."""
    event = _given(envelope | {"depth": envelope["depth"] or None})
    if format == "json" and bodies.encode(data := bodies.parse(body, format)) == body:
        return event | {"data": data}
    return event | {"format": format, "body": Content.of(body)}


def _given(fields: Item) -> Item:
    return {name: value for name, value in fields.items() if value is not None}


def _notes(run: Item, pieces: _Pieces, memory: Item) -> Iterable[str]:
    if memory["memory"]:
        yield "The memory is the job's as it is now, which may have changed since the run read it."
    if pieces.is_redacted or memory["hidden"]:
        yield "A connection's value was taken out, and the job will find [redacted] in its place."
    if gone := len(run["event_refs"]) - len(pieces.events):
        yield f"The burst lacks {plural(gone, 'event')} that expired."
    for action in run["actions"]:
        if action["state"] in ("unknown", "running"):
            yield f"The action {action['key']!r} may have happened, and the job is stopped before it."
    for event in pieces.events:
        match event:
            case {"type": "email.received", "data": {"attachments": [_, *_]}} if "attachments" not in event:
                yield "The mail can no longer be read in its bucket, so its attachments are missing."
            case {"type": "object.created", "data": {"bucket": bucket, "key": key}}:
                yield (
                    f"Runbell does not read s3://{bucket}/{key}. If the job does, download it, and add "
                    "`file: {path: WHERE}` to the event of the saved example."
                )
