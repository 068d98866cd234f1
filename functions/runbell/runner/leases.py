"""Renews a hold's lease while its job runs, sends its log, and stops the job when it must not go on."""

import json
import threading
from typing import Self

from runbell.runner.holds import Hold
from runbell.runner.stack import Refusal, Stack, Unanswered
from runbell.runtime.protocol import Ending

_RENEW = 0.1
"""This and the next two are parts of the lease, which is 75 s."""
_LOG = 0.025
_STOP = 0.85
CAP_GRACE = 10
"""Seconds in which a job that has passed a cap may end by itself."""


class Keeper:
    """For as long as its block lasts."""

    def __init__(self, stack: Stack, hold: Hold) -> None:
        self._stack, self._hold, self._switch = stack, hold, hold.switch
        self._over, self._sent = threading.Event(), ""
        self._capped: tuple[float, Ending] | None = None
        hold.on_passed_cap = self._note_cap

    def __enter__(self) -> Self:
        # Two, because a call can hang for longer than any timeout that it is given, as in a DNS lookup.
        for work in (self._renew, self._watch):
            threading.Thread(target=work, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()

    def _note_cap(self, ending: Ending) -> None:
        self._capped = self._capped or (self._stack.now() + CAP_GRACE, ending)

    def _watch(self) -> None:
        hold = self._hold
        while not self._over.wait(hold.lease * _LOG / 4):
            if self._stack.now() >= hold.renewed_at + hold.lease * _STOP:
                self._stop("the runner could not renew its lease, so it stopped the job")
            if self._capped and self._stack.now() >= self._capped[0]:
                self._switch.throw(self._capped[1])

    def _renew(self) -> None:
        hold = self._hold
        while not self._over.wait(hold.lease * _LOG):
            now, log = self._stack.now(), hold.log.so_far()
            if log == self._sent and now < hold.renewed_at + hold.lease * _RENEW:
                continue
            body = {} if log == self._sent else {"log": json.dumps(log)}
            try:
                is_cancelled = hold.call("renew", body, hold.lease * _RENEW)["cancelled"]
            except Unanswered:
                continue
            except Refusal as refusal:
                return self._stop(str(refusal))
            if is_cancelled:
                return self._stop("the run was cancelled, so its runner stopped the job")
            hold.renewed_at, self._sent = now, log
        return None

    def _stop(self, why: str) -> None:
        self._switch.throw({"kind": "crash", "error": why})
