"""One attempt that a runner holds: its order, its operations over HTTP, and its report."""

import itertools
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from runbell.config.compiled import JobDefinition
from runbell.jobs import commands, parcels
from runbell.jobs.logs import Log
from runbell.jobs.processes import Switch
from runbell.parsing.times import SECOND
from runbell.runner.stack import LONGEST_CALL, Refusal, Stack, Unanswered, Work
from runbell.runtime import endings, link
from runbell.runtime.link import Link, Message
from runbell.runtime.protocol import Ending, Kind, Order, RunOperations
from runbell.runtime.redactor import Redactor

Make = Callable[[Order, RunOperations, Log], Ending]
_LONGEST_PAUSE = 2


class Hold:
    def __init__(self, stack: Stack, claim: str, work: Work, job: JobDefinition, asked_at: float) -> None:
        self.work, self.job, self._stack, self._claim = work, job, stack, claim
        self.lease = work["lease"] / SECOND
        self.renewed_at = asked_at
        """When the last request that gave it time was sent. The stack counts from a moment later."""
        self.redact, self._own = Redactor(work["secrets"]), Redactor()
        self.log, self.switch = Log(self.redact), Switch()
        self.on_passed_cap: Callable[[Ending], None] = lambda ending: None
        self._secrets = {*work["secrets"].items()}
        self._deadline = time.monotonic() + work["left"] / SECOND
        self._numbers, self._is_reporting = itertools.count(1), False

    def hide(self, secrets: dict[str, str]) -> None:
        """The machine's own, which the stack is never told, and so cannot take out of a report."""
        for name, value in secrets.items():
            self.redact.add(name, value)
            self._own.add(name, value)

    def attempt(self, folder: Path, make: Make) -> Ending:
        if self.job["version"] != self.work["version"]:
            self.log.write(
                f"[This runner has version {self.job['version']} of the job, "
                f"and the deployed version is {self.work['version']}.]\n"
            )
        try:
            ending = make(self._order(folder), cast(RunOperations, Link(self._exchange)), self.log)
        except (Exception, endings.Leaving) as error:
            ending = endings.of_run(error, self.log.write)
        return self.switch.ending or ending

    def _order(self, folder: Path) -> Order:
        job, given = self.job, self._unpack(self.work["order"])
        order: Order = {
            "folder": str(folder),
            "handler": job["handler"],
            "timeout": self.work["timeout"],
            "deadline": self._deadline,
            "secrets": self.work["secrets"],
            "run": given["run"],
        }
        if job["agent"]:
            brief = link.outcome(self._exchange({"do": "agent_brief"}))
            # A deploy can make it ask more, which runs nothing that is not in this copy.
            approve = [*job["agent"]["approve"], *(brief["definition"] or {}).get("approve", ())]
            order["agent"] = brief | {"definition": job["agent"] | {"approve": approve}}
        if job["command"]:
            order["command"], order["terms"] = commands.brief(job), given["terms"]
        return order

    def _exchange(self, request: Message) -> Message:
        """A job must not go on past an operation that may or may not have been made, so that stops it."""
        try:
            body = {"number": next(self._numbers), **self._sending(request)}
            reply: Message = self._unpack(self._persist("operate", body)["parcel"])
        except (Refusal, Unanswered) as error:
            ending: Ending = {"kind": "crash", "error": str(error)}
            self.switch.throw(ending)
            raise endings.Leaving(ending) from None
        self._note(request, reply)
        return reply

    def _note(self, request: Message, reply: Message) -> None:
        if "error" in reply:
            # A command is stopped by the process that meters it, which knows whether its work is done.
            if request["do"] == "spend" and not self.job["command"] and (kind := _PASSED.get(reply["error"])):
                self.on_passed_cap({"kind": kind, "error": reply["message"]})
            return
        given = [(*request["with"], reply["answer"])] if request["do"] == "secret" else []
        for name, value in reply["answer"].get("secrets", ()) if request["do"] == "begin_step" else given:
            self._secrets.add((name, value))
            self.redact.add(name, value)

    def finish(self, ending: Ending) -> None:
        """Raises `Refusal` or `Unanswered` if it is not known to have been heard."""
        self._is_reporting = True
        shown = {name: each if name == "memory" else self._own.value(each) for name, each in ending.items()}
        self._persist("finish", self._sending({"ending": shown, "log": self.log.text()}))

    def call(self, path: str, body: dict[str, Any] | None, timeout: float) -> Any:
        return self._stack.call(f"claims/{self._claim}/{path}", body, timeout)

    def _persist(self, path: str, body: dict[str, Any] | None) -> Any:
        pause = 0.1
        while True:
            if self.switch.ending and not self._is_reporting:
                raise Unanswered("the job has been stopped")
            try:
                return self.call(path, body, LONGEST_CALL)
            except Unanswered:
                if self._stack.now() >= self.renewed_at + self.lease:
                    raise
            self._stack.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _sending(self, message: Message) -> dict[str, Any]:
        def put(pieces: list[str]) -> list[str]:
            return [self._persist("parts", {"text": each})["name"] for each in pieces]

        return {"parcel": parcels.pack(message, put), "secrets": sorted(map(list, self._secrets))}

    def _unpack(self, parcel: parcels.Parcel) -> Any:
        return parcels.unpack(
            parcel, lambda names: [self._persist(f"parts/{n}", None)["text"] for n in names]
        )


_PASSED: dict[str, Kind] = {"BudgetExceeded": "budget", "Shed": "shed"}
