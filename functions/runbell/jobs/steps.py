"""The durable calls of one attempt: which are kept already, and keeping a new one with what goes with it."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from runbell.aws.writes import ABSENT
from runbell.core.runs.facts import Facts
from runbell.core.runs.kept import Kept
from runbell.core.runs.memory import Memory, Overtaken
from runbell.core.store import blobs, keys, run_items
from runbell.core.store.durable_records import Step
from runbell.core.store.leases import LeaseLost
from runbell.core.store.states import CallKind
from runbell.core.store.telemetry import log_failure
from runbell.errors import Fail
from runbell.jobs.journal import Journal
from runbell.jobs.outgoing import Outgoing
from runbell.parsing import bodies
from runbell.parsing.times import SECOND
from runbell.parsing.transcripts import Entry
from runbell.runtime import raised, timeouts
from runbell.runtime.protocol import Call, Reply
from runbell.runtime.redactor import Redactor

MAX_CALLS = 10_000
MAX_SIZE = 64 * 1024 * 1024
_AHEAD = 8


def answering(operation: Callable[..., Reply], *arguments: Any) -> Reply:
    """A job must not go on past a call that may or may not have been kept, so it cannot catch these."""
    try:
        return operation(*arguments)
    except Fail:
        raise
    except Overtaken:
        return {"leave": {"kind": "overtaken"}}
    except LeaseLost:
        return {"leave": {"kind": "error", "error": "the run was cancelled, or its lease was lost"}}
    except Exception as error:
        log_failure("answering a durable call")
        return {"leave": {"kind": "error", "error": f"the engine failed: {raised.describe(error)}"}}


def _path(call: Call) -> str:
    return json.dumps([*call["within"], call["name"]])


def _unkept(call: Call) -> int:
    """Stands for the position of a step that has none."""
    return -2 - int(keys.digest([call["within"], call["name"]], 12), 16)


@dataclass
class StepsState:
    begun: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The `prior` and `started_at` of each step whose function has yet to end."""
    latest: int = -1
    """The position of the last call that the function has come past,"""
    prior: int = -1
    """and of the last before this one."""


class Steps:
    def __init__(
        self, facts: Facts, journal: Journal, outgoing: Outgoing, redact: Redactor, state: StepsState
    ) -> None:
        self.facts, self.journal, self.outgoing, self._redact = facts, journal, outgoing, redact
        self._engine, self._began, self._state = facts.engine, time.monotonic(), state
        self._fetched: dict[str, bytes] = {}

    def find(self, kind: CallKind, call: Call) -> Step | None:
        self._state.prior = self._state.latest
        if step := self.journal.steps.get((kind, *call["within"], call["name"])):
            self._state.latest = int(step["sk"])
            self.outgoing.pass_by(
                f"{self._state.prior}>{self._state.latest}", is_known=step["prior"] == self._state.prior
            )
        return step

    def new(self, kind: CallKind, call: Call) -> Step:
        self.outgoing.refuse_secrets(f"name a {kind}", call["name"])
        if self.journal.state.calls >= MAX_CALLS:
            raise Fail(f"a run may make {MAX_CALLS:,} durable calls: do more in each step, or use run.map")
        self._check_size(0)
        step = Step(kind=kind, name=call["name"], within=call["within"] or ABSENT, prior=self._state.prior)
        return step | {"started_at": self._engine.now()}

    def _check_size(self, more: int) -> None:
        if self.journal.state.size + more > MAX_SIZE:
            raise Fail(
                f"a run's steps may keep {MAX_SIZE >> 20} MB: store large results elsewhere, and keep keys"
            )

    def append(self, step: Step, more: Kept | None = None, memory: Memory | None = None) -> Step:
        kept, marks = self.outgoing.keep_with([*(step.get("within") or ()), step["name"]])
        if marks:
            step["requests"] = blobs.pack_json(self._engine, self.journal.next_key(), marks)
        more = more or Kept()
        writes = {each.key: each for each in (*kept.writes, *more.writes)}.values()
        step = self.journal.append(
            step, Kept(kept.changes, [*kept.effects, *more.effects], [*writes], memory)
        )
        self.outgoing.drop()
        self._state.latest = int(step["sk"])
        return step

    def begin(self, call: Call) -> Reply:
        if step := self.find("step", call):
            held = blobs.unpack_json(self._engine, step.get("holds")) or []
            for name, secret in held:  # It may have been rotated since.
                self._redact.add(name, secret)
            return {"result": self._result(step), "awaited": "awaited" in step, "secrets": held}
        begun = self.new("step", call)
        started = begun["started_at"]
        # It may have raised before, and a later call have kept what came before it.
        self.outgoing.pass_by(f"{self._state.prior}>{_unkept(call)}")
        # The harness's clock stands still, and a job's timeout is real.
        used = max(started - run_items.attempt_at(self.facts.run), (time.monotonic() - self._began) * SECOND)
        if self.journal.state.has_kept and used > self.facts.timeout / 2 and not timeouts.is_lifted:
            return {"leave": {"kind": "handed_over"}}
        self._state.begun[_path(call)] = begun["prior"], started
        return {}

    def drop(self, call: Call) -> None:
        """Its function raised."""
        self.outgoing.drop([*call["within"], call["name"]])
        self._state.latest = _unkept(call)
        self._state.begun.pop(_path(call), None)

    def _result(self, step: Step) -> Any:
        """Those in S3 are fetched several at a time, as a run may have a thousand."""
        if not isinstance(name := step.get("result"), str):
            return blobs.unpack_json(self._engine, name)
        if "claim" in self.facts.run:  # Nothing here lasts until a runner's next call.
            return blobs.unpack_json(self._engine, name)
        if name not in self._fetched:
            later = (each.get("result") for each in self.journal.steps.values() if each["sk"] >= step["sk"])
            names = {name, *islice((each for each in later if isinstance(each, str)), _AHEAD)}
            self._fetched = dict(self._engine.each(lambda n: (n, blobs.unpack(self._engine, n)), names))
        return json.loads(self._fetched.pop(name))

    def keep(
        self, call: Call, result: Any, awaited: bool, memory: Memory | None, entries: list[Entry]
    ) -> Reply:
        engine, at, raw = self._engine, self.journal.next_key(), bodies.encode(result)
        self._check_size(len(raw))
        prior, started = self._state.begun.pop(_path(call))
        step = self.new("step", call) | {"prior": prior, "started_at": started}
        step |= {"status": "done", "ended_at": engine.now(), "awaited": awaited or ABSENT}
        if result is not None:
            step |= {"result": blobs.pack(engine, at, raw), "size": len(raw)}
        if self._redact.finds(result):
            step["shown"] = blobs.pack_json(engine, at, self._redact.shown(result))
            step["holds"] = blobs.pack_json(engine, at, self._redact.held_in(result))
        if entries:
            step["entries"] = blobs.pack_json(engine, at, self._redact.value(entries, short_too=True))
            step |= {"entered": self.journal.state.entered, "entry_count": len(entries)}
        self.append(step, memory=memory)
        if memory:
            memory.committed()
        return {}
