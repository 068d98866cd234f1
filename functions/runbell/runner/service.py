"""A runner's life: it reports, polls while it has a free slot, and makes each attempt on a thread."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Literal

from runbell.jobs import processes
from runbell.runner.claiming import Claimer
from runbell.runner.holds import Hold
from runbell.runner.leases import Keeper
from runbell.runner.stack import REPORT_EVERY, Compared, Refusal, Stack, Unanswered

SHORTEST_POLL, LONGEST_POLL = 0.2, 4.0
"""Seconds between polls. They slow from the one to the other while there is no work."""
_BUSY_POLL = 0.6
"""The longest, while it has a run in hand."""
SLOWING = 0.1
"""A pause is this part of the time since the last work."""
_LINGER = 10
"""Seconds for which one that is stopping tries to learn what became of a claim that had no answer."""
_DENIED = (401, 403)

Say = Callable[..., None]
"""Takes a word for what has happened, a sentence, and any fields."""


class Service:
    def __init__(self, stack: Stack, claimer: Claimer, slots: int, say: Say, hidden: dict[str, str]) -> None:
        """`hidden` are the runner's own secrets, which are taken out of its jobs' logs and results."""
        self._stack, self._claimer, self._slots, self._say, self._hidden = stack, claimer, slots, say, hidden
        self._holds: dict[int, Hold] = {}
        self._news: SimpleQueue[int | Literal["stop"]] = SimpleQueue()
        """A slot that is free again, or a signal. Only the main thread changes anything else."""
        self._stops = 0
        self._compared: Compared | None = None
        self._report_at, self._worked_at = 0.0, time.monotonic()
        self._trouble: str | None = None

    def stop(self, *_: object) -> None:
        """Safe in a signal handler. Once lets the runs in hand finish, and twice stops them."""
        self._news.put("stop")

    def serve(self) -> None:
        """Raises `Refusal` if the token is not accepted."""
        try:
            while not self._stops or self._holds or self._claimer.is_unanswered:
                self._wait(self._turn())
            with suppress(Unanswered, Refusal):
                self._claimer.report("stopped", ())
        finally:
            self._stop_jobs("its runner was stopped")
            while self._holds:
                self._wait(LONGEST_POLL)
            processes.close_idle()

    def _turn(self) -> float:
        """Returns how long to wait before the next."""
        try:
            if time.monotonic() >= self._report_at:
                self._report()
            has_more = self._claim()
        except (Unanswered, Refusal) as error:
            if isinstance(error, Refusal) and error.status in _DENIED:
                raise
            if self._trouble != str(error):
                self._say("trouble", f"{error} It goes on trying.")
            self._trouble = str(error)
            if self._stops and time.monotonic() > self._worked_at + _LINGER:
                self._claimer.is_unanswered = False
            return self._pause()
        if self._trouble:
            self._say("recovered", "The stack answers again.")
            self._trouble = None
        return 0 if has_more else self._pause()

    def _pause(self) -> float:
        idle, longest = time.monotonic() - self._worked_at, _BUSY_POLL if self._holds else LONGEST_POLL
        return min(max(idle * SLOWING, SHORTEST_POLL), longest) * random.uniform(0.95, 1)

    def _runs(self) -> list[str]:
        return [hold.work["run"] for hold in self._holds.values()]

    def _report(self) -> None:
        compared = self._claimer.report("draining" if self._stops else "serving", self._runs())
        self._report_at = time.monotonic() + REPORT_EVERY
        if compared != self._compared:
            self._compared = compared
            for word, text in _findings(compared):
                self._say(word, text)

    def _claim(self) -> bool:
        slot = next((each for each in range(self._slots) if each not in self._holds), None)
        if slot is None or (self._stops and not self._claimer.is_unanswered):
            return False
        if (hold := self._claimer.claim(self._runs(), takes=not self._stops)) is None:
            return self._claimer.has_more
        self._holds[slot], self._worked_at = hold, time.monotonic()
        threading.Thread(target=self._work, args=(slot, hold), daemon=True).start()
        return True

    def _wait(self, seconds: float) -> None:
        with suppress(Empty):
            news = self._news.get(timeout=seconds)
            while True:
                self._worked_at = time.monotonic()
                self._heed_stop() if news == "stop" else self._holds.pop(news)
                news = self._news.get_nowait()

    def _heed_stop(self) -> None:
        self._stops, self._report_at = self._stops + 1, 0
        if self._stops > 1:
            self._claimer.is_unanswered = False
            self._stop_jobs("its runner was stopped")
        elif self._holds:
            self._say("draining", f"Finishing {len(self._holds)} run(s). Stop it again to end them now.")

    def _stop_jobs(self, why: str) -> None:
        for hold in self._holds.values():
            hold.switch.throw({"kind": "crash", "error": why})

    def _work(self, slot: int, hold: Hold) -> None:
        job, run = hold.job, hold.work["run"]
        fields: dict[str, Any] = {"run": run, "job": job["name"]}
        try:
            hold.hide(self._hidden)
            self._say("began", f"{run} of {job['name']}", **fields)
            make = partial(processes.make, (slot, job["name"]), job["env"], switch=hold.switch)
            with Keeper(self._stack, hold):
                ending = hold.attempt(self._claimer.copy.folder, make)
                why = hold.redact(ending.get("error", ""))[:300]
                self._say(
                    "ended", f"{run}: {ending['kind']}{why and ': '}{why}", outcome=ending["kind"], **fields
                )
                hold.finish(ending)
        except (Refusal, Unanswered) as error:
            self._say("unconfirmed", f"The stack did not confirm the end of {run}: {error}", **fields)
        finally:
            self._news.put(slot)


def _findings(compared: Compared) -> list[tuple[str, str]]:
    workspace, served = (
        compared["workspace"],
        [each for each in compared["jobs"] if each not in compared["lacks"]],
    )
    fix = "Update this machine's copy of the app, and restart the runner."
    found = [("serving", f"Serving {', '.join(served) or 'no job'} in the workspace {workspace}.")]
    if not compared["jobs"]:
        found.append(("warning", "No deployed job names this pool. Check its name, or deploy the app."))
    if lacks := ", ".join(compared["lacks"]):
        found.append(
            ("warning", f"This copy of the app lacks {lacks}, so those runs wait for another runner. {fix}")
        )
    if differs := ", ".join(compared["differs"]):
        found.append(
            ("warning", f"This copy of {differs} differs from the deployed one, and is what runs. {fix}")
        )
    return found
