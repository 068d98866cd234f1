"""The durable calls of one attempt: which are kept already, and keeping a new one with what goes with it."""

import json
import time
from collections.abc import Callable
from itertools import islice
from typing import Any

from runbell.aws.writes import ABSENT
from runbell.core.runs.facts import Facts
from runbell.core.runs.journal import Journal
from runbell.core.runs.kept import Kept
from runbell.core.runs.memory import Memory, Overtaken
from runbell.core.store import blobs, keys, run_items
from runbell.core.store.durable_records import Step
from runbell.core.store.leases import LeaseLost
from runbell.core.store.states import CallKind
from runbell.core.store.telemetry import log_failure
from runbell.errors import Fail
from runbell.jobs.outgoing import Outgoing
from runbell.parsing import bodies
from runbell.parsing.times import SECOND
from runbell.parsing.transcripts import Entry
from runbell.runtime import raised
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


def _unkept(call: Call) -> int:
    """Stands for the position of a step that has none."""
    return -2 - int(keys.digest([call["within"], call["name"]], 12), 16)


class Steps:
    def __init__(self, facts: Facts, journal: Journal, outgoing: Outgoing, redact: Redactor) -> None:
        self.facts, self.journal, self.outgoing, self._redact = facts, journal, outgoing, redact
        self._engine, self._began = facts.engine, time.monotonic()
        self._begun: dict[tuple[str, ...], Step] = {}
        self._fetched: dict[str, bytes] = {}
        self._latest = self._prior = -1
        """The positions of the last call that the function has come past, and of the last before this one."""

    def find(self, kind: CallKind, call: Call) -> Step | None:
        self._prior = self._latest
        if step := self.journal.steps.get((kind, *call["within"], call["name"])):
            self._latest = int(step["sk"])
            self.outgoing.pass_by(f"{self._prior}>{self._latest}", is_known=step["prior"] == self._prior)
        return step

    def new(self, kind: CallKind, call: Call) -> Step:
        self.outgoing.refuse_secrets(f"name a {kind}", call["name"])
        if self.journal.calls >= MAX_CALLS:
            raise Fail(f"a run may make {MAX_CALLS:,} durable calls: do more in each step, or use run.map")
        self._check_size(0)
        step = Step(kind=kind, name=call["name"], within=call["within"] or ABSENT, prior=self._prior)
        return step | {"started_at": self._engine.now()}

    def _check_size(self, more: int) -> None:
        if self.journal.size + more > MAX_SIZE:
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
        self._latest = int(step["sk"])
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
        self.outgoing.pass_by(f"{self._prior}>{_unkept(call)}")
        # The harness's clock stands still, and a job's timeout is real.
        used = max(started - run_items.attempt_at(self.facts.run), (time.monotonic() - self._began) * SECOND)
        if self.journal.has_kept and used > self.facts.trigger["timeout"] / 2:
            return {"leave": {"kind": "handed_over"}}
        self._begun[*call["within"], call["name"]] = begun
        return {}

    def drop(self, call: Call) -> None:
        """Its function raised."""
        self.outgoing.drop([*call["within"], call["name"]])
        self._latest = _unkept(call)

    def _result(self, step: Step) -> Any:
        """Those in S3 are fetched several at a time, as a run may have a thousand."""
        if not isinstance(name := step.get("result"), str):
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
        step = self.new("step", call) | self._begun.pop((*call["within"], call["name"]))
        step |= {"status": "done", "ended_at": engine.now(), "awaited": awaited or ABSENT}
        if result is not None:
            step |= {"result": blobs.pack(engine, at, raw), "size": len(raw)}
        if self._redact.finds(result):
            shown = self._redact.value(result)  # A number can hold one too, and cannot be shown in part.
            step["shown"] = blobs.pack_json(engine, at, "[redacted]" if self._redact.finds(shown) else shown)
            step["holds"] = blobs.pack_json(engine, at, self._redact.held_in(result))
        if entries:
            step["entries"] = blobs.pack_json(engine, at, self._redact.value(entries, short_too=True))
            step |= {"entered": self.journal.entered, "entry_count": len(entries)}
        self.append(step, memory=memory)
        if memory:
            memory.committed()
        return {}
