"""An attempt's emits and proposals, which take effect at a durable call, or if it succeeds or postpones.

A job starts from the top each time. So its nth identical request repeats the nth that the run has kept. Those
of each step are counted apart, since a step that is kept makes none the next time.
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from runbell.aws.writes import ABSENT, key_of
from runbell.core.intake import emits
from runbell.core.runs import loops, replays
from runbell.core.runs.facts import Facts
from runbell.core.runs.kept import Kept
from runbell.core.store import blobs, keys, sources
from runbell.core.store.errors import NotFound
from runbell.core.store.records import Effect, Run
from runbell.errors import Fail
from runbell.jobs.journal import Journal
from runbell.jobs.shelf import Shelf
from runbell.parsing.draft import MAX_BODY
from runbell.runtime.redactor import Redactor

MAX_EMITS = 1000
MAX_PROPOSALS = 50


class _Pending(NamedTuple):
    within: list[str]
    request: str
    """The shelf's handle for it as JSON."""
    size: int = 0
    way: str | None = None
    """If it has been carried past a call, the mark of the way by which the function came to that."""


@dataclass
class OutgoingState:
    asked: dict[str, Counter[str]] = field(default_factory=dict)
    """For the function, and each step that has not been kept: how often it has made each request."""
    emits: dict[str, _Pending] = field(default_factory=dict)
    proposals: dict[str, _Pending] = field(default_factory=dict)
    repeats: Counter[str] = field(default_factory=Counter)
    """The digests of those since the last call that were taken for repeats."""
    borrowed: Counter[str] = field(default_factory=Counter)
    """Those of them that were on a new way. The one that was kept is still to come, in their stead."""


class Outgoing:
    def __init__(
        self, facts: Facts, journal: Journal, redact: Redactor, state: OutgoingState, shelf: Shelf
    ) -> None:
        self._facts, self._journal, self._redact, self._shelf = facts, journal, redact, shelf
        self._asked, self._repeats, self._borrowed = state.asked, state.repeats, state.borrowed
        self._emits, self._proposals = state.emits, state.proposals

    def emit(
        self, within: list[str], source: str, type: str, body: str, entity: str | None, *, inward: bool
    ) -> None:
        """`inward` allows only the sources that no sender signs for."""
        found = self.source("emit", str(source))
        if inward and found.definition["kind"] not in ("internal", "queue"):
            raise Fail(f"{source} is not an internal source or a queue")
        if not isinstance(type, str) or not 0 < len(type) <= 512:
            raise Fail("cannot emit: the type must be text of 1 to 512 characters")
        self.refuse_secrets("emit", [type, entity, json.loads(body)])
        size, request = len(body.encode()), (found.name, type, body, *filter(None, [entity]))
        if mark := self._new(within, request, self._asked_in(within)):
            others = sum(each.size for each in self._emits.values())
            if len(self._emits) >= MAX_EMITS or others + size > MAX_BODY:
                raise Fail(f"cannot emit: an attempt or a step may emit {MAX_EMITS:,} events, of 4 MB in all")
            self._emits[mark] = _Pending(within, self._shelf.put(json.dumps(request)), size)

    def propose(self, within: list[str], endpoint: str, body: str) -> None:
        payload = json.loads(body)
        request = (endpoint, self._proposal(endpoint, payload, 0)["body"])
        self.refuse_secrets("propose", payload)
        if mark := self._new(within, request, self._asked_in(within)):
            if len(self._proposals) >= MAX_PROPOSALS:
                raise Fail(f"cannot propose: an attempt or a step may make {MAX_PROPOSALS} proposals")
            self._proposals[mark] = _Pending(within, self._shelf.put(json.dumps(request)))

    def _asked_in(self, within: list[str]) -> Counter[str]:
        return self._asked.setdefault(json.dumps(within), Counter())

    def _requests(self, pending: dict[str, _Pending]) -> dict[str, tuple[str, ...]]:
        texts = self._shelf.get([each.request for each in pending.values()])
        return {mark: tuple(json.loads(text)) for mark, text in zip(pending, texts, strict=True)}

    def pass_by(self, way: str, *, is_known: bool = False) -> None:
        """At a call. If the function has come by this way before, what it asked for has taken effect.

        Otherwise that is carried on to the next point, as is a proposal that a replay owes again.
        """
        if not (self._emits or self._proposals or self._repeats):
            return
        if is_known or way in self._kept:
            self._sift(lambda mark, each: each.way is not None or self._is_owed(mark))
        else:
            self._borrowed += self._repeats
        self._repeats.clear()
        for pending in (self._emits, self._proposals):
            pending |= {mark: each._replace(way=way) for mark, each in pending.items() if each.way is None}

    def _is_owed(self, mark: str) -> bool:
        if self._borrowed[digest := mark.partition(".")[0]]:
            self._borrowed[digest] -= 1
            return True
        return mark in self._withdrawn

    def drop(self, within: Sequence[str] = ()) -> None:
        """Forget those of one step, or all."""
        self._sift(lambda _, each: each.within[: len(within)] != list(within))

    def _sift(self, stays: Callable[[str, _Pending], bool]) -> None:
        for pending in (self._emits, self._proposals):
            for mark in [mark for mark, each in pending.items() if not stays(mark, each)]:
                del pending[mark]

    def keep(self, *, last: bool) -> Kept:
        """At the attempt's end. `last` says that the run ends here, and so need not remember them."""
        kept, requests = self._keep(last=last)
        kept.changes |= {"kept": ABSENT} if last else self._noting(requests)
        return kept

    def _noting(self, requests: list[replays.Request]) -> Run:
        engine, run = self._facts.engine, self._facts.run
        return {"kept": blobs.append(engine, key_of(run), run.get("kept", ()), requests)} if requests else {}

    def keep_with(self, path: list[str]) -> tuple[Kept, list[str]]:
        """At a durable call, with the marks of the emits that a later attempt may ask for again.

        Those go in the step, as they can be many. Proposals go in the run, where a replay looks for them.
        """
        self._borrowed += self._repeats
        self._repeats.clear()
        self._asked.pop(json.dumps(path), None)
        own = {mark for mark, each in (self._emits | self._proposals).items() if each.within == path}
        kept, requests = self._keep(last=False)
        kept.changes |= self._noting([(mark, id) for mark, id in requests if id and mark not in own])
        return kept, [mark for mark, id in requests if not id and mark not in own]

    def _keep(self, *, last: bool) -> tuple[Kept, list[replays.Request]]:
        engine, run, event = self._facts.engine, self._facts.run, self._facts.event
        emitted, proposed = run.get("emitted", 0), run.get("proposed", 0)
        sending = self._carried("emits") | self._requests(self._emits)
        asking = self._carried("proposals") | self._requests(self._proposals)
        numbered = enumerate(asking.items(), proposed + 1)
        proposals = {mark: self._proposal(to, json.loads(body), n) for n, (mark, (to, body)) in numbered}
        kept = Kept({"carried": ABSENT} if "carried" in run else {}, list(proposals.values()))
        if sending:
            kept.effects.insert(0, emits.effect(run, event, list(sending.values()), last=last))
        if kept.effects:
            kept.writes += loops.opening_chain(event, engine.now())
        if kept.effects and not last:
            for each in proposals.values():
                each["proposal"]["early"] = True
            kept.changes |= {"emitted": emitted + len(sending), "proposed": proposed + len(proposals)}
        ways = sorted({each.way for each in (self._emits | self._proposals).values() if each.way})
        marks: list[replays.Request] = [(mark, None) for mark in (*sending, *ways)]
        return kept, [*marks, *((mark, each["id"]) for mark, each in proposals.items())]

    def source(self, verb: str, name: str) -> sources.Source:
        try:
            return sources.named(self._facts.engine, self._facts.workspace, name, sure=True)
        except NotFound as error:
            raise Fail(f"cannot {verb}: {error}") from None

    def refuse_secrets(self, verb: str, value: Any) -> None:
        if name := self._redact.finds(value):
            raise Fail(f"cannot {verb}: it holds the value of the connection {name!r}, so take that out")

    @cached_property
    def _kept(self) -> set[str]:
        return {
            *(mark for mark, _ in replays.kept(self._facts.engine, self._facts.run)),
            *self._journal.requests(),
        }

    @cached_property
    def _withdrawn(self) -> set[str]:
        return set(blobs.unpack_json(self._facts.engine, self._facts.run.get("withdrawn")) or ())

    def _new(self, within: list[str], request: Any, asked: Counter[str]) -> str | None:
        """The request's mark, unless it repeats one that was kept."""
        asked[digest := keys.digest([within, request] if within else request, 20)] += 1
        mark = f"{digest}.{asked[digest]}"
        if mark not in self._kept:
            return mark
        self._repeats[digest] += 1
        return None

    def _carried(self, part: str) -> dict[str, Any]:
        """What format 1 held back. A repeat by this attempt has the same mark, and so counts once."""
        carried = blobs.unpack_json(self._facts.engine, self._facts.run.get("carried")) or {part: ()}
        asked: Counter[str] = Counter()
        return {mark: each for each in carried[part] if (mark := self._new([], each, asked))}

    def _proposal(self, endpoint: str, payload: Any, position: int) -> Effect:
        from runbell.core.delivery import proposals  # Most jobs propose nothing, and need not load it.

        return proposals.effect(self._facts, endpoint, payload, position)
