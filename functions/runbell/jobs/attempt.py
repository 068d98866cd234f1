"""The operations that a job may ask for in one attempt, and the outcome that its ending comes to."""

import base64
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from runbell.core.intake import events
from runbell.core.runs import budgets, journal, meters, moves, slots
from runbell.core.runs.attempts import Outcome
from runbell.core.runs.facts import Facts
from runbell.core.runs.memory import Memory
from runbell.core.store import blobs, catalog, keys, records, run_items, secrets
from runbell.core.store.durable_records import Step
from runbell.core.store.leases import LeaseLost
from runbell.errors import BudgetExceeded, Fail
from runbell.jobs.claims import Claims, ClaimsState
from runbell.jobs.journal import Contents, Journal, JournalState
from runbell.jobs.outgoing import Outgoing, OutgoingState
from runbell.jobs.shelf import Shelf
from runbell.jobs.steps import Steps, StepsState, answering
from runbell.parsing import transcripts
from runbell.parsing.transcripts import Entry
from runbell.runtime.link import Shed
from runbell.runtime.protocol import (
    AgentBrief,
    Amounts,
    Asked,
    Call,
    Claim,
    Ending,
    MemoryUse,
    Reply,
    RunBrief,
    RunOperations,
    Shown,
    Terms,
)
from runbell.runtime.redactor import Redactor

if TYPE_CHECKING:
    from runbell.jobs.waits import Waits

MAX_ERROR = 1000


@dataclass
class State:
    """All that an attempt knows between two operations, as plain data. A runner's is stored in between."""

    meter: meters.MeterState = field(default_factory=meters.MeterState)
    claims: ClaimsState = field(default_factory=ClaimsState)
    journal: JournalState = field(default_factory=JournalState)
    outgoing: OutgoingState = field(default_factory=OutgoingState)
    steps: StepsState = field(default_factory=StepsState)
    memory: str | None = None
    """The shelf's handle for what the job last read of it."""
    shortfalls: dict[str, tuple[keys.Definition, budgets.Window, str, int, int, bool]] = field(
        default_factory=dict
    )
    """By the words in which the job was told of each."""
    awaited: dict[str, Any] | None = None
    """Enough of the wait that the attempt was left for."""


class Attempt(RunOperations):
    def __init__(
        self, facts: Facts, redact: Redactor, state: State, shelf: Shelf, contents: Contents
    ) -> None:
        engine, run = facts.engine, facts.run
        self.facts, self._engine, self._redact, self._state, self._shelf = facts, engine, redact, state, shelf
        self._meter = meters.Meter(engine, run, facts.scopes, budgets.run_caps(facts.trigger), state.meter)
        self._claims = Claims(facts, self._meter, redact, state.claims)
        self._journal = Journal(engine, run, state.journal, contents)
        self._outgoing = Outgoing(facts, self._journal, redact, state.outgoing, shelf)
        self._steps = Steps(facts, self._journal, self._outgoing, redact, state.steps)
        self._memory: Memory | None = None

    def state(self) -> State:
        if self._memory:
            self._state.memory = self._shelf.put(json.dumps(self._memory.seen))
        return self._state

    def _memory_with(self, use: MemoryUse | None) -> Memory | None:
        if not use:
            return None
        if self._memory is None and self._state.memory:
            seen = json.loads(*self._shelf.get([self._state.memory]))
            self._memory = Memory(self._engine, self.facts.workspace, self.facts.job["name"], seen)
        if self._memory:
            self._memory.note(**use, secrets=self._redact.secrets)
        return self._memory

    def secrets(self) -> dict[str, str]:
        values = secrets.read(self._engine, self.facts.workspace, self.facts.job["connections"])
        for name, value in values.items():
            self._redact.add(name, value)
        return values

    def brief(self) -> RunBrief:
        facts, spec = self.facts, None
        if facts.job["spec_path"]:
            spec = catalog.version(self._engine, facts.workspace, facts.job_item["version"])["spec"]
        return {
            "id": facts.run["sk"],
            "attempt": facts.run["attempts"],
            "workspace": facts.workspace,
            "trigger": facts.shown("trigger"),
            "job": facts.shown("job"),
            "spec": spec,
            "prompt": facts.trigger["prompt"],
            "event": self._shown(facts.event, facts.body),
        }

    def agent_brief(self) -> AgentBrief:
        return {
            "definition": self.facts.job["agent"],
            "people": catalog.definition(self.facts.workspace_item)["people"],
            "endpoints": self.facts.job["endpoints"],
            "conversation": journal.id_of(self.facts.run),
            "kept": {
                step["name"]: step["run"] == self.facts.run["sk"]
                for step in self._journal.steps.values()
                if "within" not in step
            },
            "caps_cost": self._caps_cost(),
        }

    def terms(self) -> Terms:
        return {
            "ends_at": run_items.attempt_at(self.facts.run) + self.facts.timeout,
            "debounced": self.facts.trigger["debounce"] is not None,
            "caps_cost": self._caps_cost(),
        }

    def _caps_cost(self) -> bool:
        shared = (unit for scope in self.facts.scopes for _, unit, _ in scope.caps())
        return self._meter.room("cost_microusd") is not None or "cost_microusd" in shared

    def outcome(self, ending: Ending) -> Outcome:
        entries = self._redact.value(ending.get("transcript", []), short_too=True)
        if owed := self._state.meter.owed:  # Its process died in a model call.
            entries.append(transcripts.unanswered(owed))
            with suppress(BudgetExceeded):
                self._meter.spend(owed)
        self._meter.close()
        try:
            outcome = self._judged(ending)
        except BudgetExceeded as error:
            outcome = Outcome("budget", str(error))
        except Fail as error:
            outcome = Outcome("failed", str(error))
        except LeaseLost:
            outcome = Outcome("error", "the lease was lost")
        outcome.spent, outcome.unsure = self._state.meter.has_spent, self._claims.unsure
        outcome.progress = self._journal.progress()
        outcome.transcript = entries
        outcome.error = outcome.error and self._redact(outcome.error)[:MAX_ERROR]
        return outcome

    def _judged(self, ending: Ending) -> Outcome:
        kind, error = ending["kind"], ending.get("error")
        outcome = Outcome(kind, error, after=ending.get("after"), to=ending.get("to"))
        if kind == "waiting":
            outcome.step = cast(Step | None, self._state.awaited)
        if kind in ("error", "postponed", "shed", "waiting", "handed_over"):
            self._meter.check({})  # The job may have caught `BudgetExceeded` and raised something else.
        if kind == "shed":
            outcome.shortfall = self._shortfall(error or "")
            outcome.kind = "shed" if outcome.shortfall else "error"  # It kept one from an earlier attempt.
            trigger = self.facts.trigger
            is_once = trigger["on_crash"] == "escalate" or trigger["retry"]["attempts"] == 1
            if outcome.shortfall and self.facts.job["command"] and is_once:  # It would begin all over again.
                outcome = Outcome("budget", error)
        if kind in ("succeeded", "postponed"):
            memory = self._memory_with(ending.get("memory"))
            if "case" in self.facts.run:  # Its map would be given the result with a part hidden.
                self._outgoing.refuse_secrets("give a map its result", ending.get("result"))
            outcome.result = self._redact.value(ending.get("result"))
            outcome.kept = replace(self._outgoing.keep(last=kind == "succeeded"), memory=memory)
        return outcome

    def _shortfall(self, words: str) -> budgets.Shortfall | None:
        if noted := self._state.shortfalls.get(words):
            return budgets.Shortfall(self.facts.scope(noted[0]), *noted[1:])
        return None

    def now(self) -> int:
        return self._engine.now()

    def is_held(self) -> bool:
        run = run_items.find(self._engine, self.facts.workspace, self.facts.run["sk"])
        return run is not None and run["rev"] == self.facts.run["rev"]

    def events(self) -> list[Shown | None]:
        others = [events.key(self.facts.workspace, each) for each in moves.references(self.facts.run)[1:]]
        stored = self._engine.table.get_many(others)
        if len(stored) < len(others):
            raise Fail(f"{len(others) - len(stored)} of this run's events have expired")
        burst = {
            item["sk"]: self._shown(item, blobs.unpack(self._engine, item["body"]))
            for item in stored.values()
        }
        return [burst.get(each) for each in sorted([*burst, self.facts.event["sk"]])]

    def _shown(self, event: records.Event, body: bytes) -> Shown:
        shown: Shown = events.for_job(event, body, self.facts.names)
        return shown

    def memory(self) -> dict[str, str]:
        self._memory = Memory(self._engine, self.facts.workspace, self.facts.job["name"])
        return self._memory.seen

    def last_success_at(self) -> int | None:
        return slots.last_success_at(self._engine, self.facts.workspace, self.facts.trigger["name"])

    def assume_role(self) -> list[str]:
        if (role := self.facts.job["role"]) is None:
            raise Fail(f"run.aws needs a role: give the job {self.facts.shown('job')} one in runbell.yaml")
        sts, session = self._engine.clients("sts"), f"runbell-{self.facts.run['sk']}"[:64]
        given = sts.assume_role(RoleArn=role, RoleSessionName=session)["Credentials"]
        self._redact.add("run.aws", given["SecretAccessKey"])
        self._redact.add("run.aws", given["SessionToken"])
        return [given["AccessKeyId"], given["SecretAccessKey"], given["SessionToken"], sts.meta.region_name]

    def secret(self, name: str) -> str:
        declared, job = self.facts.job["connections"], self.facts.shown("job")
        if name not in declared:
            raise Fail(f"the job {job} may not read the secret {name!r}: add it to its connections")
        if (value := secrets.read(self._engine, self.facts.workspace, declared).get(name)) is None:
            raise LookupError(f"the secret {name!r} is no longer set")  # Its retry then waits for it.
        self._redact.add(name, value)
        return value

    def attachment(self, entry: dict[str, Any]) -> str:
        from runbell.core.intake import inboxes  # Most apps take no mail.

        among = [keys.source_of(self.facts.event["sk"]), *self.facts.job["waits_on"]]
        return base64.b64encode(inboxes.attachment(self._engine, self.facts.workspace, among, entry)).decode()

    def spend(self, amounts: Amounts) -> None:
        with self._noting_shortfalls():
            self._meter.spend(amounts)

    def check(self, amounts: Amounts) -> None:
        self._meter.check(amounts)

    def reserve(self, amounts: Amounts, owed: bool) -> int:
        with self._noting_shortfalls():
            return self._meter.reserve(amounts, owed=owed)

    def release(self, reservation: int) -> None:
        self._meter.release(reservation)

    @contextmanager
    def _noting_shortfalls(self) -> Iterator[None]:
        try:
            yield
        except meters.Shed as shed:
            short = shed.shortfall
            noted = short.scope.kind, short.window, short.unit, short.cap, short.at, short.passing
            self._state.shortfalls[str(shed)] = noted
            error = Shed(str(shed))
            error.cap = shed.cap
            raise error from None

    def rooms(self) -> dict[str, int | None]:
        return {unit: self._meter.room(unit) for unit in meters.USAGE}

    def used(self) -> Amounts:
        return dict(self._meter.used)

    def begin_action(self, name: str, repeatable: bool, arguments: str) -> Claim:
        return self._claims.begin(name, repeatable, keys.digest(arguments))

    def note_awaited(self, token: str) -> None:
        self._claims.note_awaited(token)

    def record_action(self, token: str, happened: bool, result: Any) -> None:
        self._claims.record(token, happened, result)

    def emit(
        self, within: list[str], source: str, type: str, body: str, entity: str | None, inward: bool
    ) -> None:
        self._outgoing.emit(within, source, type, body, entity, inward=inward)

    def propose(self, within: list[str], endpoint: str, body: str) -> None:
        self._outgoing.propose(within, endpoint, body)

    def begin_step(self, call: Call) -> Reply:
        return answering(self._steps.begin, call)

    def keep_step(
        self, call: Call, result: Any, awaited: bool, memory: MemoryUse | None, entries: list[Entry]
    ) -> Reply:
        return answering(self._steps.keep, call, result, awaited, self._memory_with(memory), entries)

    def drop_step(self, call: Call) -> None:
        self._steps.drop(call)

    @cached_property
    def _waits(self) -> "Waits":
        from runbell.jobs.waits import Waits  # Most jobs never wait, and need not load it.

        return Waits(self._steps, self._leave_for)

    def _leave_for(self, step: Step) -> None:
        self._state.awaited = {name: step.get(name) for name in ("pk", "sk", "kind", "note", "until")}

    def sleep(self, call: Call, duration: int, until: int | None) -> Reply:
        return answering(self._waits.sleep, call, duration, until)

    def wait(self, call: Call, timeout: int, source: str, entity: str, type: str | None) -> Reply:
        return answering(self._waits.wait, call, timeout, source, entity, type)

    def ask(self, call: Call, timeout: int, asked: Asked) -> Reply:
        return answering(self._waits.ask, call, timeout, asked)

    def map(self, call: Call, timeout: int, queue: str, type: str, items: list[Any] | None) -> Reply:
        return answering(self._waits.map, call, timeout, queue, type, items)

    def outcomes(self, call: Call, batch: int) -> list[dict[str, Any]]:
        return self._waits.outcomes(call, batch)
