"""The harness's own runner for each pool. It goes through the real routes, and calls jobs in this process."""

import json
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from runbell.config.loader import Config
from runbell.core.store import tokens
from runbell.jobs import hosts
from runbell.parsing.times import SECOND
from runbell.runner.claiming import Claimer
from runbell.runner.copies import Copy
from runbell.runner.holds import Hold
from runbell.runner.stack import Refusal, Stack, Unanswered

if TYPE_CHECKING:
    from runbell.testing.harness import Harness

_TRIES = 3


class Runners:
    def __init__(self, harness: "Harness") -> None:
        self._harness, self._tokens = harness, dict[str, str]()
        self.claimers: dict[tuple[str, str], Claimer] = {}
        """By workspace and pool."""

    def load(self, config: Config) -> None:
        """Each deploy gives them the new copy of the app."""
        for claimer, (_, pool) in zip(self.claimers.values(), self.claimers, strict=True):
            claimer.copy = Copy.of(config, pool)
        for workspace in config.workspaces:
            name = workspace["name"]
            for pool in sorted({job["runner"] for job in workspace["jobs"].values() if job["runner"]}):
                if (name, pool) not in self.claimers:
                    claimer = Claimer(self.stack(name), Copy.of(config, pool), pool, "harness", 1)
                    claimer.workspace, self.claimers[name, pool] = name, claimer

    def stack(self, workspace: str) -> Stack:
        harness = self._harness
        if workspace not in self._tokens:
            made = tokens.create(
                harness.engine, workspace, "harness-runner", [tokens.RUN], pool=tokens.EVERY_POOL
            )
            self._tokens[workspace] = made

        def sleep(seconds: float) -> None:
            harness.now += round(seconds * SECOND)

        return Stack(partial(self._call, self._tokens[workspace]), lambda: harness.now / SECOND, sleep)

    def _call(self, token: str, path: str, body: dict[str, Any] | None, _: float) -> Any:
        method, sent = ("GET", "") if body is None else ("POST", json.dumps(body))
        reply = self._harness.request(
            method, f"/v1/runners/{path}", sent, {"authorization": f"Bearer {token}"}
        )
        if reply.status == 429 or reply.status >= 500:
            raise Unanswered(f"the stack answered {reply.status}")
        if reply.status >= 400:
            raise Refusal(reply.status, reply.json()["error"]["message"])
        return reply.json()

    def work(self) -> bool:
        """Make one attempt in each pool that has a run. False if there was nothing to do."""
        return any([self._work(each) for each in list(self.claimers.values())])  # noqa: C419 - each gets its turn

    def _work(self, claimer: Claimer) -> bool:
        for _ in range(_TRIES):
            with suppress(Unanswered):
                if hold := claimer.claim(()):
                    self.attempt(claimer, hold)
                return hold is not None or claimer.has_more
        return False

    def attempt(self, claimer: Claimer, hold: Hold) -> None:
        job = hold.job
        owner = hosts.Owner(claimer.workspace, "job", job["name"], tuple(job["env"].items()))
        ending = hold.attempt(claimer.copy.folder, partial(hosts.make, self._harness.engine, owner))
        with suppress(Refusal, Unanswered):  # Its lease is over, and the stack has decided or soon will.
            hold.finish(ending)
