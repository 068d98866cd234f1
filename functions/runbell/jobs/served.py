"""A runner's attempt, served by a function that keeps nothing between calls.

Its state is stored with its claim. Operations are numbered, and the last reply is stored too, so one that is
asked for again is answered and not made again. One that writes elsewhere is marked as begun first. If the
function then dies, nobody knows what it did, and the attempt ends as if its worker had died.
"""

import json
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Annotated, Any, Literal, TypeVar, get_type_hints

from pydantic import Field, TypeAdapter

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, Update, key_of
from runbell.core.runs import attempts, claims, facts, meters, pools
from runbell.core.store import blobs, keys, run_items, telemetry
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict, Refused
from runbell.core.store.records import Run
from runbell.core.store.runner_records import Claim
from runbell.errors import Fail
from runbell.jobs import logs, parcels
from runbell.jobs.attempt import Attempt, State
from runbell.jobs.journal import Contents
from runbell.jobs.parcels import Parcel
from runbell.jobs.shelf import ClaimShelf
from runbell.parsing import bodies
from runbell.parsing.times import DAY, SECOND
from runbell.runtime import endings, link, results
from runbell.runtime.link import Message
from runbell.runtime.protocol import Amounts, Ending, RunOperations
from runbell.runtime.redactor import Redactor

_READS = {
    "now", "is_held", "events", "last_success_at", "assume_role", "secret", "attachment", "check",
    "rooms", "used", "outcomes", "note_awaited",
}  # fmt: skip
"""These leave the state as it is, and are safe to make twice."""
_OWN = {"memory", "emit", "propose", "begin_step", "drop_step", "agent_brief"}
"""These change nothing but the state, once the journal is taken over."""
_RECALLS = {"begin_step", "begin_action"}
"""A result that these give is kept elsewhere for good, and may hold a secret, so the claim has no copy."""
_JOBS_OWN = {"emit": ("source", "type", "inward"), "propose": ("endpoint",), "secret": ("name",)}
"""These arguments come just as the job gave them. The operation judges them, as it does on Lambda."""
_CANCELLED = "the run was cancelled"
_LONGEST_CALL = 30 * SECOND
_LARGEST_RESULT = 2 * results.MAX_RESULT
"""The job's process holds it to the limit, and the runner may then hide its own secrets in it."""
_CACHED = 200 * 1024 * 1024
_AMOUNT = Annotated[int, Field(ge=0, lt=10**18)]
_Given = TypeVar("_Given")


class Busy(Refused):
    status, code = 429, "busy"


class _OnRunner(Attempt):
    def assume_role(self) -> list[str]:
        raise Fail("a job on a runner has no run.aws: use boto3, with the machine's own credentials")

    def emit(
        self, within: list[str], source: str, type: str, body: str, entity: str | None, inward: bool
    ) -> None:
        super().emit(within, source, type, body, entity, inward=True)


class Served:
    """One call's view of it. Raises `Conflict` if the runner no longer holds the run."""

    def __init__(self, engine: Engine, claim: Claim, secrets: list[list[str]]) -> None:
        self._engine, self._claim = engine, claim
        self._workspace, self._id = keys.workspace_of(claim), keys.name_of(claim)
        self.stored: Run = run_items.find(engine, self._workspace, claim["run"]) or {}
        if not claims.is_held(self.stored, self._id, engine.now()):
            raise Conflict(f"run {claim['run']} is no longer held: its attempt has ended, or its lease")
        self.shelf = ClaimShelf(engine, self._workspace, self._id)
        self.redact = Redactor()
        for name, value in secrets:  # As the job was given them, though they may have been rotated since.
            self.redact.add(name, value)

    @cached_property
    def _state(self) -> State:
        state = _shape(State).validate_python(blobs.unpack_json(self._engine, self._claim.get("state")) or {})
        state.meter.owed = state.meter.owed if "owes" in self.stored else {}  # A report may be repeated.
        return state  # type: ignore[no-any-return]

    @cached_property
    def _contents(self) -> Contents:
        """It is put back only once what this call did to it is known to stand."""
        return _journals(self._engine).pop(self._id, Contents())

    @cached_property
    def attempt(self) -> Attempt:
        """It has the run as it was claimed, so that all its writes fail once that is cancelled."""
        run = self.stored | {"rev": self._claim["rev"], "status": "running"}
        own = facts.as_claimed(self._engine, run)
        return _OnRunner(own, self.redact, self._state, self.shelf, self._contents)

    def pack(self, value: Any) -> Parcel:
        return parcels.pack(value, lambda pieces: self._engine.each(self.shelf.put, pieces))

    def hand_out(self, taken: Run, give: Callable[["Served"], _Given]) -> _Given | None:
        """If what its runner needs cannot be read, the attempt ends as it would on Lambda."""
        attempt = self.attempt
        try:
            return give(self)
        except Exception as error:
            if not claims.revoke(self._engine, taken):  # A repeat of the request may have handed it out.
                raise
            log = logs.Log(self.redact)
            self._end(attempt.outcome(endings.of_run(error, log.write)), log.text())
            return None

    def _unpack(self, parcel: Parcel) -> Mapping[str, Any]:
        try:
            return _shape(dict[str, Any]).validate_python(parcels.unpack(parcel, self.shelf.get))  # type: ignore[no-any-return]
        except (ValueError, RecursionError):
            raise Refused("parcel: it does not hold a JSON object") from None

    def operate(self, number: int, parcel: Parcel) -> Parcel:
        request, done = _checked(self._unpack(parcel)), self._claim["done"]
        if refusal := self._once_cancelled(request):
            reply = self.pack(refusal)
        elif request["do"] in _READS:
            reply = self.pack(self._answer(request))
        elif number == done:
            reply = self._last_reply(request)
        elif number < done:
            raise Refused(f"number: operation {number} is past, and the last was {done}")
        else:
            reply = self._change(number, request)
        self._put_back()
        return reply

    def _once_cancelled(self, request: Message) -> Message | None:
        """It may still record what it has spent and done, but is told nothing that may hold a secret."""
        if self.stored["status"] == "running":
            return None
        if request["do"] in _RECALLS:
            return {"answer": {"leave": {"kind": "error", "error": _CANCELLED}}}
        return {"error": "Fail", "message": _CANCELLED} if request["do"] in ("secret", "memory") else None

    def _answer(self, request: Message) -> Message:
        if request["do"] == "agent_brief":
            return link.answering(self.attempt.agent_brief)
        return link.answer(self.attempt, request)

    def _change(self, number: int, request: Message) -> Parcel:
        engine, at, unchanged = self._engine, key_of(self._claim), {"done": self._claim["done"]}
        if self._is_in_doubt():
            raise Conflict(_IN_DOUBT)
        attempt = self.attempt
        seals = not self._state.journal.is_open and self.stored.keys() & {"journal", "history"}
        if seals or request["do"] not in _OWN:
            beginning = Update(at, {"begun_at": engine.now()}, expect=unchanged | {"begun_at": ABSENT})
            if not engine.table.attempt(beginning):
                raise Busy("this operation is under way: ask again")
        reply = self.pack(answer := self._answer(request))
        is_recalled = request["do"] in _RECALLS and "result" in answer.get("answer", ())
        noted = keys.digest(request) if is_recalled else reply
        changes: Claim = {"done": number, "begun_at": ABSENT, "reply": blobs.pack_json(engine, at, noted)}
        changes["state"] = blobs.pack(engine, at, json.dumps(attempt.state(), default=vars).encode())
        try:
            engine.table.write(Update(at, changes, expect=unchanged))
        except ConditionFailed:
            raise Busy("this operation was made meanwhile: ask again") from None
        return reply

    def _last_reply(self, request: Message) -> Parcel:
        noted = blobs.unpack_json(self._engine, self._claim.get("reply"))
        if isinstance(noted, list):
            return noted
        if noted != keys.digest(request):
            raise Refused("number: it was that of another operation")
        return self.pack(self._answer(request))

    def _is_in_doubt(self) -> bool:
        if self._engine.now() < self._claim.get("begun_at", -_LONGEST_CALL) + _LONGEST_CALL:
            raise Busy("an operation is under way: ask again")
        return "begun_at" in self._claim

    def _put_back(self) -> None:
        held = _journals(self._engine)
        if self._contents.length:
            held[self._id] = self._contents
        while len(held) > 1 and sum(each.weight for each in list(held.values())) > _CACHED:
            held.popitem(last=False)

    def finish(self, parcel: Parcel) -> None:
        """Safe to repeat, as all that it decides is in the run's one move."""
        engine, report = self._engine, self._unpack(parcel)
        ending: Ending = _valid(Ending, report.get("ending"), "ending")
        log = self.redact(_valid(str, report.get("log"), "log"))[: logs.LONGEST]
        if len(bodies.encode(ending.get("result"))) > _LARGEST_RESULT:
            raise Refused("ending: its result is larger than a job's may be")
        if self._is_in_doubt():
            return attempts.give_up(engine, self.stored, _IN_DOUBT, log)
        return self._end(self.attempt.outcome(ending), log)

    def _end(self, outcome: attempts.Outcome, log: str) -> None:
        engine, own = self._engine, self.attempt.facts
        outcome.log = log
        if attempts.finish(engine, own.run, outcome, goes_on=True):
            with telemetry.recoverable("ringing a pool"):  # Its slot is free, and its runner is about to ask.
                pools.ring(engine, self._workspace, self._claim["pool"], own.trigger["name"], own.job["name"])


_IN_DOUBT = "the stack failed in the middle of an operation, so what the attempt had done is not known"


def _journals(engine: Engine) -> OrderedDict[str, Contents]:
    """Those that this process has read, so that a step costs the same however many came before it."""
    return engine.cached("journals", DAY, OrderedDict)


@cache
def _shape(of: Any) -> TypeAdapter[Any]:
    return TypeAdapter(of)


def _valid(shape: Any, value: Any, what: str) -> Any:
    try:
        return _shape(shape).validate_python(value, strict=True)
    except ValueError:
        raise Refused(f"{what}: this is not what this stack's release of Runbell takes") from None


def _checked(request: Mapping[str, Any]) -> Message:
    """A job on Lambda has the table's own rights. A runner has only what these shapes allow."""
    name, given = request.get("do"), request.get("with")
    if name == "agent_brief":
        return {"do": name}
    if not (isinstance(name, str) and name[:1] != "_" and name in vars(RunOperations)):
        raise Refused("do: there is no such operation")
    hints = get_type_hints(getattr(RunOperations, name)) | dict.fromkeys(_JOBS_OWN.get(name, ()), Any)
    shapes = [shape for each, shape in hints.items() if each != "return"]
    if len(_valid(list[Any], given, name)) != len(shapes):
        raise Refused(f"{name}: it takes {len(shapes)} arguments")
    for shape, value in zip(shapes, given or (), strict=True):
        if _valid(shape, value, name) and shape == Amounts:
            _valid(dict[Literal[meters.USAGE], _AMOUNT], value, name)  # type: ignore[valid-type]
    return {"do": name, "with": given}
