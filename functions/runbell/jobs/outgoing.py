"""A run's emits and proposals, which are held until it succeeds.

Those of an attempt that postpones are carried to the next, like its memory. A job that starts from the top
again and asks for the very same thing has asked once.
"""

import json
from collections import Counter
from typing import Any

from runbell.core.intake import emits
from runbell.core.runs.facts import Facts
from runbell.core.store import blobs, sources
from runbell.core.store.errors import NotFound
from runbell.core.store.records import Effect
from runbell.errors import Fail
from runbell.parsing import bodies
from runbell.parsing.draft import MAX_BODY

MAX_EMITS = 1000
MAX_PROPOSALS = 50


class Outgoing:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        carried = blobs.unpack_json(facts.engine, facts.run.get("carried")) or {"emits": [], "proposals": []}
        self._emits: list[tuple[str, str, str]] = [tuple(each) for each in carried["emits"]]
        self._proposals: list[tuple[str, str]] = [tuple(each) for each in carried["proposals"]]
        self._earlier = Counter([*self._emits, *self._proposals])
        self._size = sum(len(text.encode()) for *_, text in self._emits)

    def emit(self, source: str, type: str, data: Any) -> None:
        try:
            sources.get(self._facts.engine, self._facts.workspace, source)
            body = bodies.dump(data)
        except (NotFound, bodies.BodyError) as error:
            raise Fail(f"cannot emit: {error}") from None
        if not isinstance(type, str) or not 0 < len(type) <= 512:
            raise Fail("cannot emit: the type must be text of 1 to 512 characters")
        if self._is_repeat(request := (source, type, body.decode())):
            return
        if len(self._emits) >= MAX_EMITS or self._size + len(body) > MAX_BODY:
            raise Fail(f"cannot emit: a run may emit {MAX_EMITS:,} events, of 4 MB in all")
        self._size += len(body)
        self._emits.append(request)

    def propose(self, endpoint: str, payload: Any) -> None:
        if self._is_repeat(request := (endpoint, self._proposal(endpoint, payload, 0)["body"])):
            return
        if len(self._proposals) >= MAX_PROPOSALS:
            raise Fail(f"cannot propose: a run may make {MAX_PROPOSALS} proposals")
        self._proposals.append(request)

    def _is_repeat(self, request: tuple[str, ...]) -> bool:
        self._earlier[request] -= 1
        return self._earlier[request] >= 0

    def _proposal(self, endpoint: str, payload: Any, position: int) -> Effect:
        from runbell.core.delivery import proposals

        return proposals.effect(self._facts, endpoint, payload, position)

    def carried(self) -> object:
        return (
            {"emits": self._emits, "proposals": self._proposals} if self._emits or self._proposals else None
        )

    def effects(self) -> list[Effect]:
        numbered = enumerate(self._proposals, 1)
        proposed = [self._proposal(endpoint, json.loads(text), n) for n, (endpoint, text) in numbered]
        return [
            *([emits.effect(self._facts.run, self._facts.event, self._emits)] if self._emits else []),
            *proposed,
        ]
