"""`POST /v1/dev/skip`, which only the local gateway has: moves the clock, doing the work on the way."""

import hmac
import json
import time
from collections.abc import Callable
from typing import Any

from runbell.aws.writes import key_of
from runbell.core.store import due
from runbell.core.store.engine import Engine
from runbell.dev.clock import Clock, Lull
from runbell.dev.invocations import Event
from runbell.dev.stops import Due, Stops, mark_heartbeat
from runbell.parsing.times import MINUTE, format_time, parse_duration, parse_time

PATH = "/v1/dev/skip"
_SECONDS = 2
"""For one request. The command asks again, so it can show progress, and Ctrl-C stops the clock."""
_BREATH = 0.02
_LATEST = "2100-01-01T00:00:00Z"
"""Soon after it, ids no longer sort by time."""


class Skipper:
    def __init__(
        self,
        engine: Engine,
        clock: Clock,
        lull: Lull,
        token: str,
        has_messages: Callable[[], bool],
        invoke: Callable[[str, Event], Any],
    ) -> None:
        self._engine, self._clock, self._lull, self._token = engine, clock, lull, token
        self._has_messages, self._invoke = has_messages, invoke
        self._stops = Stops()
        self._last_look: tuple[Due, int] = {}, 0

    def answer(self, authorization: str, body: bytes) -> tuple[int, Event]:
        if not hmac.compare_digest(authorization.encode(), f"Bearer {self._token}".encode()):
            return _refusal(401, "unauthorized", "send the token that `runbell dev` printed")
        try:
            match json.loads(body):
                case {"by": str(duration)}:
                    until = self._engine.now() + parse_duration(duration)
                case {"until": str(instant)}:
                    until = parse_time(instant)
                case _:
                    raise ValueError("give `by`, a duration, or `until`, a time")
            if until > parse_time(_LATEST):
                raise ValueError(f"the clock cannot pass {_LATEST}")
        except (ValueError, RecursionError) as error:
            return _refusal(422, "invalid", str(error))
        began, is_done = self._clock.skipped(), self._skip(until)
        times = {"now": format_time(self._engine.now()), "until": format_time(until)}
        return 200, times | {"done": is_done, "moved": self._clock.skipped() > began}

    def _skip(self, until: int) -> bool:
        deadline = time.monotonic() + _SECONDS
        while time.monotonic() < deadline:
            with self._lull.awaited(_SECONDS) as is_calm:
                if is_calm and not self._has_messages() and self._step(until):
                    return True
            time.sleep(_BREATH)
        return False

    def _step(self, until: int) -> bool:
        """Goes to the next time at which there is work. True if there is none left by `until`."""
        engine = self._engine
        horizon = max(until, engine.now()) + due.HORIZON
        entries = (each for lane in due.SHARDS for each in due.between(engine, lane, None, horizon))
        items = {key: it for key, it in engine.table.get_many(map(key_of, entries)).items() if "due_at" in it}
        if any("claim" in each and "lease_until" in each for each in items.values()):
            return False  # A runner has an attempt in hand.
        times: Due = {key: (each["due_at"], each.get("quiet_until")) for key, each in items.items()}
        self._stops.note(*self._last_look, times)
        self._last_look, now = ({}, 0), engine.now()
        stop = min([*self._stops.among(times), due.NEVER])
        if now >= until and stop > until:
            self._stops = Stops()  # What was idle may not be by the next skip.
            return True
        if (gap := min(stop, until) - now) > MINUTE:
            mark_heartbeat(engine, now + gap - MINUTE)
        self._clock.jump(max(gap, 0))
        self._last_look = times, engine.now()
        self._invoke("tick", {})
        self._invoke("heartbeat", {})
        return False


def _refusal(status: int, code: str, message: str) -> tuple[int, Event]:
    return status, {"error": {"code": code, "message": message}}
