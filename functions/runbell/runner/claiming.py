"""Asks a pool for runs, in such a way that a lost reply loses none."""

import secrets
from collections.abc import Collection
from typing import Literal

from runbell.runner.copies import Copy
from runbell.runner.holds import Hold
from runbell.runner.stack import LONGEST_CALL, Claimed, Compared, Stack, Unanswered

_DOUBT = 2 * LONGEST_CALL
"""For so long, a request that had no answer may yet be carried out."""


class Claimer:
    def __init__(self, stack: Stack, copy: Copy, pool: str, name: str, slots: int) -> None:
        self._stack, self.copy, self._slots = stack, copy, slots
        self._speaker = {"id": secrets.token_hex(16), "pool": pool, "name": name}
        self._claim, self._after, self._doubt_until = secrets.token_hex(16), "", 0.0
        self.workspace = ""
        """The token's, once it has reported."""
        self.has_more = False
        """The last answer said to ask again at once."""
        self.is_unanswered = False

    def report(self, state: Literal["serving", "draining", "stopped"], runs: Collection[str]) -> Compared:
        jobs = {workspace: self.copy.versions(workspace) for workspace in self.copy.jobs}
        body = {**self._speaker, "runs": list(runs), "slots": self._slots, "state": state, "jobs": jobs}
        compared: Compared = self._stack.call("report", body, LONGEST_CALL)
        self.workspace = compared["workspace"]
        return compared

    def claim(self, runs: Collection[str], *, takes: bool = True) -> Hold | None:
        """Each request has the same id until one gets a run, so the next finds what a lost one took."""
        asked_at, claim = self._stack.now(), self._claim
        body: dict[str, object] = {
            **self._speaker,
            "runs": list(runs),
            "claim": claim,
            "after": self._after,
            "takes": takes,
        }
        body["jobs"] = self.copy.versions(self.workspace)
        body["again"] = self.is_unanswered or asked_at < self._doubt_until
        try:
            claimed: Claimed = self._stack.call("claim", body, LONGEST_CALL)
        except Unanswered:
            self.is_unanswered, self._doubt_until = True, self._stack.now() + _DOUBT
            raise
        self._after, self.has_more, self.is_unanswered = claimed["after"], claimed["again"], False
        if (work := claimed["work"]) or claimed["spent"]:
            self._claim, self._doubt_until = secrets.token_hex(16), 0
        if work is None:
            return None
        return Hold(self._stack, claim, work, self.copy.jobs[self.workspace][work["job"]], asked_at)
