"""A job's memory: read it, and mend one key. A person sees no connection's value there."""

import json
from collections.abc import Callable
from typing import Any

from aws_lambda_powertools.event_handler.api_gateway import Router
from pydantic import Field

from runbell.api import pages, replies
from runbell.api.access import Call, Caller
from runbell.api.inputs import Input, Query, Text
from runbell.aws.table import pause
from runbell.core.operate.views import View, optional
from runbell.core.runs.memory import Memory
from runbell.core.store import catalog, keys, secrets
from runbell.core.store.errors import Conflict, NotFound, Refused
from runbell.parsing import bodies
from runbell.runtime import memory as in_a_job
from runbell.runtime.redactor import HIDDEN, Redactor

router = Router()

_ROOM = replies.MAX_REPLY - 100_000
_TRIES = 10


class MemoryQuery(Input):
    cursor: Text | None = Field(None, description="The `next` of the reply before.")


class MemoryKey(Input):
    key: str | None = Field(None, description="For a key that a URL cannot carry. Put `-` in the path.")


class MemoryValue(MemoryKey):
    value: Any


class JobMemory(View):
    memory: dict[str, Any]
    hidden: list[str] = Field(description="The keys that are shown without a connection's value.")
    next: str | None = optional("Only if the memory is too large for one reply: follow it for the rest.")


class MemoryEntry(View):
    key: str
    value: Any
    hidden: bool = Field(description="Whether it is shown without a connection's value.")


class _Shown:
    """The memory as it now is."""

    def __init__(self, call: Caller, name: str) -> None:
        job = catalog.job(call.engine, call.workspace, call.identity("job", name))
        self.memory = Memory(call.engine, call.workspace, job["name"])
        self.redact = Redactor(secrets.read(call.engine, call.workspace, job["connections"]))
        for held in self.memory.secrets():  # They may have been rotated since.
            self.redact.add(*held)

    def name(self, key: str) -> str:
        shown = self.redact(key, short_too=False)
        return key if shown == key else f"{shown} #{keys.digest(key, 6)}"  # Two may differ only there.

    def key(self, name: str) -> str:
        hidden = (key for key in self.memory.seen if self.name(key) == name) if HIDDEN in name else iter(())
        return next(hidden, name)

    def entry(self, key: str, text: str) -> MemoryEntry:
        value = json.loads(text)
        is_hidden = bool(self.redact.finds([key, value]))
        shown = self.redact.shown(value) if is_hidden else value
        return MemoryEntry(key=self.name(key), value=shown, hidden=is_hidden)


@router.get("/v1/jobs/<name>/memory")
def get_memory(call: Call, name: str, query: Query[MemoryQuery]) -> JobMemory:
    """Read a job's memory."""
    shown, start = _Shown(call, name), pages.position(call, query.cursor) or ""
    found: list[MemoryEntry] = []
    room, following = _ROOM, None
    for place, key in sorted((keys.digest(key), key) for key in shown.memory.seen):
        if place >= start:
            entry = shown.entry(key, shown.memory.seen[key])
            room -= replies.size(bodies.encode([entry.value, *[entry.key] * (1 + entry.hidden)]))
            if room < 0 and found:
                following = place
                break
            found.append(entry)
    found.sort(key=lambda each: each.key)
    return JobMemory(
        memory={each.key: each.value for each in found},
        hidden=[each.key for each in found if each.hidden],
        next=pages.cursor(call, following),
    )


@router.put("/v1/jobs/<name>/memory/<key>")
def set_memory(call: Call, name: str, key: str, body: MemoryValue) -> MemoryEntry:
    """Set one key. An attempt under way that has read it is made again, and sees the new value."""

    def text_for(shown: _Shown, own: str) -> str:
        seen, held = shown.memory.seen, in_a_job.Memory(shown.memory.seen)
        try:
            held[own] = body.value
            text = str(held.use()["changes"][own])
        except ValueError as error:
            raise Refused(str(error)) from None
        is_its_own_word = HIDDEN in seen.get(own, "") and not shown.redact.finds(seen[own])
        if (HIDDEN in text and not is_its_own_word) or (HIDDEN in own and own not in seen):
            raise Conflict(f"{HIDDEN} stands for a connection's value: give the real one, or delete the key")
        return text

    return _change(call, name, key, body, text_for)


@router.delete("/v1/jobs/<name>/memory/<key>")
def delete_memory(call: Call, name: str, key: str, query: Query[MemoryKey]) -> MemoryEntry:
    """Delete one key, and answer what it held. An attempt under way that has read it is made again."""

    def nothing(shown: _Shown, own: str) -> None:
        if own not in shown.memory.seen:
            raise NotFound(f"the job {name!r} has no key {shown.name(own)[:80]!r} in its memory")

    return _change(call, name, key, query, nothing)


def _change(
    call: Caller, job: str, name: str, given: MemoryKey, text_for: Callable[[_Shown, str], str | None]
) -> MemoryEntry:
    """It is committed as an attempt's change is, so whichever of the two comes second sees the other."""
    name = given.key if name == "-" and given.key is not None else name
    for tries in range(_TRIES):
        shown = _Shown(call, job)
        key = shown.key(name)
        text = text_for(shown, key)
        shown.memory.note((), False, {key: text}, shown.redact.secrets)
        if call.engine.table.attempt(*shown.memory.commit()):
            return shown.entry(key, text or shown.memory.seen[key])
        pause(tries)
    raise Conflict("runs keep changing this job's memory: try again, or pause the job first")
