"""The actions that one attempt begins, over the claims in `core.runs.actions`."""

from dataclasses import dataclass, field
from typing import Any

from runbell.aws.writes import Key, key_of
from runbell.core.runs import actions
from runbell.core.runs.facts import Facts
from runbell.core.runs.meters import Meter
from runbell.core.store import blobs
from runbell.core.store.leases import LeaseLost
from runbell.core.store.records import Action
from runbell.errors import Fail
from runbell.parsing.times import MINUTE, SECOND
from runbell.runtime.protocol import Claim
from runbell.runtime.redactor import Redactor

_LONGEST_WAIT = 5 * MINUTE


@dataclass
class ClaimsState:
    begun: dict[str, tuple[str, Key]] = field(default_factory=dict)
    """By its token, the name and the item of each action whose function has yet to end."""
    unsure: list[str] = field(default_factory=list)


class Claims:
    def __init__(self, facts: Facts, meter: Meter, redact: Redactor, state: ClaimsState) -> None:
        self._engine, self._run, self._job = facts.engine, facts.run, facts.job_item
        self._meter, self._redact = meter, redact
        self._begun, self.unsure = state.begun, state.unsure

    def begin(self, name: str, repeatable: bool, arguments: str) -> Claim:
        if self._redact.finds(name):
            raise Fail("the key of an action is shown to people, so it must not hold a secret")
        while True:
            claim = actions.look(self._engine, self._run, name, arguments, repeatable=repeatable)
            if claim.state == "done":
                result = blobs.unpack_json(self._engine, claim.item.get("result"))
                return {"result": result, "awaited": "awaited" in claim.item}
            if claim.state == "mismatch":
                raise Fail(f"the action {name!r} was already taken with other arguments")
            if claim.state == "busy":
                # An action on a runner may take a day, and a run may be put off only so many times.
                wait = min(max(self._engine.now() - claim.item["at"], 0) // 10, _LONGEST_WAIT)
                wait += self._engine.random.randint(2 * SECOND, 5 * SECOND)
                why = f"run {claim.item['run']} is taking the action {name!r}"
                return {"leave": {"kind": "busy", "error": why, "after": wait}}
            if claim.state == "unknown":
                self.unsure.append(name)
                return {"leave": {"kind": "unknown"}}
            try:
                if token := self._take(name, repeatable, arguments, claim.item):
                    self._begun[token] = name, key_of(claim.item)
                    return {"token": token}
            except LeaseLost:
                return {"leave": {"kind": "crash", "error": "the lease was lost"}}

    def _take(self, name: str, repeatable: bool, arguments: str, seen: Action) -> str | None:
        self._meter.check({"actions": 1})
        self._job = actions.mark_job(self._engine, self._job)
        if not repeatable:  # Before the write, which may apply though it raises.
            self.unsure.append(name)
        if token := actions.begin(self._engine, self._run, seen, name, arguments, self.unsure):
            self._meter.used["actions"] += 1
        elif not repeatable:
            self.unsure.remove(name)
        return token

    def note_awaited(self, token: str) -> None:
        actions.note_awaited(self._engine, self._begun[token][1], token)

    def record(self, token: str, happened: bool, result: Any) -> None:
        name, at = self._begun.pop(token)
        shown = self._redact.shown(result) if happened and self._redact.finds(result) else None
        actions.record(self._engine, at, token, happened, result, shown=shown)
        if name in self.unsure:
            self.unsure.remove(name)
