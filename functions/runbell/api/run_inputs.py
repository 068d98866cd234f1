"""All that a run was given and had kept, byte for byte, so that it can be played again somewhere else.

It comes in pieces that each fit in a reply. Their positions sort in the order in which they are given.
"""

import base64
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, Literal

from pydantic import Field

from runbell.aws.writes import key_of
from runbell.core.durable import joins, maps
from runbell.core.intake import events
from runbell.core.operate.views import View, optional
from runbell.core.runs import actions, journal, moves
from runbell.core.runs.replays import Family
from runbell.core.store import blobs, catalog, keys, names, secrets
from runbell.core.store.durable_records import Step, StepStatus
from runbell.core.store.engine import Engine
from runbell.core.store.records import Run
from runbell.core.store.states import CallKind
from runbell.parsing import bodies
from runbell.parsing.draft import MAX_BODY
from runbell.runtime.redactor import HIDDEN, Redactor

_AT_A_GO = 100


class Piece(View):
    position: str = Field(exclude=True)
    kind: Literal[CallKind, "event", "attachment", "case", "action"] = Field(
        description="A `case` belongs to the `map` before it, and an `attachment` to the last event or wait."
    )
    name: str | None = optional("A call's name, or an action's key.")
    within: list[str] | None = optional("The steps that a call is nested in.")
    status: StepStatus | None = optional("A call's.")
    awaited: bool | None = optional("A plain function gave the result through an awaitable.")
    event: dict[str, Any] | None = optional("An event's fields but for `data`, or those of a wait's event.")
    part: int | None = optional("Which attachment it is. The pieces of one are to be joined.")
    content: str = Field(description="In base64: an event's body, an attachment, or a result as JSON.")
    format: str = Field(default="json", description="How an event's body is read as its `data`.")
    redacted: bool = Field(False, description="A connection's value has been taken out of it.")


def of(engine: Engine, run: Run, after: str = "") -> Iterator[Piece]:
    """An event or a mail that has expired is left out."""
    reader = _Reader(engine, run, after)
    every = chain(reader.events(), reader.calls(), reader.actions())
    return (each for each in every if each.position > after)


class _Reader:
    def __init__(self, engine: Engine, run: Run, after: str) -> None:
        self._engine, self._run, self._after = engine, run, after
        self._workspace = keys.workspace_of(run)
        job = catalog.job(engine, self._workspace, run["job"])
        self._redact = Redactor(secrets.read(engine, self._workspace, job["connections"]))

    def _is_behind(self, position: str) -> bool:
        """Whether this and all that belongs to it has been given."""
        return f"{position}/~" <= self._after

    def events(self) -> Iterator[Piece]:
        called = names.of(self._engine, self._workspace)
        for number, reference in enumerate(moves.references(self._run)):
            at = f"1/{number:03}"
            if not self._is_behind(at) and (event := events.get(self._engine, self._workspace, reference)):
                shown = events.for_job(event, blobs.unpack(self._engine, event["body"]), called)
                yield from self._event(shown, keys.source_of(reference), position=at, kind="event")

    def _event(self, shown: Mapping[str, Any], source: str, **fields: Any) -> Iterator[Piece]:
        raw, format = base64.b64decode(shown["body"]), shown["format"]
        data, body = bodies.parse(raw, format), self._without_secrets(raw)
        if self._redact.finds(data) and not self._is_clean(body, format):
            body, format = bodies.encode(self._redact.shown(data)), "json"
        envelope = self._redact.value(shown["envelope"])
        redacted = body != raw or envelope != shown["envelope"]
        yield Piece(event=envelope, content=_text(body), format=format, redacted=redacted, **fields)
        if isinstance(data, dict) and data.get("attachments"):
            yield from self._attachments(fields["position"], source, data)

    def _attachments(self, at: str, source: str, data: Mapping[str, Any]) -> Iterator[Piece]:
        from runbell.core.intake import inboxes  # Most apps take no mail.

        for part, raw in enumerate(inboxes.attachments(self._engine, self._workspace, source, data)):
            if self._is_behind(f"{at}/{part:03}"):
                continue
            whole = self._without_secrets(raw)
            for start in range(0, len(whole) or 1, MAX_BODY):
                position, content = f"{at}/{part:03}/{start:09}", _text(whole[start : start + MAX_BODY])
                yield Piece(
                    position=position, kind="attachment", part=part, content=content, redacted=whole != raw
                )

    def calls(self) -> Iterator[Piece]:
        section, _, rest = self._after.partition("/")
        if section > "2":
            return
        low = rest.partition("/")[0] if section == "2" else None
        for step in self._engine.table.query(journal.partition(self._run), low=low, page=_AT_A_GO + 10):
            if "kind" in step and step["run"] <= self._run["sk"]:  # Not those that its replays added.
                yield from self._call(f"2/{step['sk']}", step)

    def _call(self, at: str, step: Step) -> Iterator[Piece]:
        fields = {name: step.get(name) for name in ("kind", "name", "within", "status", "awaited")}
        result = blobs.unpack_json(self._engine, step.get("shown") or step.get("result"))
        if step["kind"] == "wait" and result:
            yield from self._event(result, step["source"], position=at, **fields)
            return
        yield self._result(result, "shown" in step, position=at, **fields)
        if step["kind"] == "map" and step["status"] in ("done", "expired"):
            for batch in joins.batches(step["total"]):
                if not self._is_behind(place := f"{at}/{batch:03}"):
                    for number, case in enumerate(maps.outcomes(self._engine, step, batch)):
                        yield self._result(case, False, position=f"{place}/{number:03}", kind="case")

    def actions(self) -> Iterator[Piece]:
        """Those that happened in this run, or in the earlier runs of its event."""
        table, family = self._engine.table, Family.of(self._engine, self._run).runs
        acted = (each for each in family if each["sk"] <= self._run["sk"] and each.get("actions"))
        rows = (row for each in acted for row in table.query(actions.run_partition(each), index="list"))
        left = sorted((f"3/{keys.digest(row['pk'])}", key_of(row)) for row in rows)
        left = [each for each in left if each[0] > self._after]
        for start in range(0, len(left), _AT_A_GO):
            batch = left[start : start + _AT_A_GO]
            stored = table.get_many(key for _, key in batch)
            for at, action in ((at, stored[key]) for at, key in batch if stored[key]["state"] == "done"):
                is_secret = "secret" in action
                kept = blobs.unpack_json(self._engine, action.get("shown" if is_secret else "result"))
                result = HIDDEN if is_secret and kept is None else kept
                fields = {"name": action["key"], "awaited": action.get("awaited")}
                yield self._result(result, is_secret, position=at, kind="action", **fields)

    def _result(self, value: Any, was_redacted: bool, **fields: Any) -> Piece:
        holds = bool(self._redact.finds(value))
        content = _text(bodies.encode(self._redact.shown(value) if holds else value))
        return Piece(content=content, redacted=was_redacted or holds, **fields)

    def _without_secrets(self, raw: bytes) -> bytes:
        text = self._redact(raw.decode("utf-8", "surrogateescape"), short_too=False)
        return text.encode("utf-8", "surrogateescape")

    def _is_clean(self, body: bytes, format: str) -> bool:
        """A body may spell a secret in a way of its own, or be broken by losing one."""
        with suppress(bodies.BodyError):
            return not self._redact.finds(bodies.parse(body, format))
        return False


def _text(raw: bytes) -> str:
    return base64.b64encode(raw).decode()


def page(pieces: Iterator[Piece], limit: int, room: int) -> tuple[Sequence[Piece], str | None]:
    """It stops reading once it has `room` bytes, as a hundred may come to 400 MB."""
    found: list[Piece] = []
    for piece in pieces:
        if found and (len(found) == limit or room < len(piece.content)):
            return found, found[-1].position
        found.append(piece)
        room -= len(piece.content)
    return found, None
