"""The `Run` that a job is handed."""

import base64
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal, InvalidOperation
from functools import cached_property, partial
from typing import Any, NoReturn

from runbell.errors import Fail
from runbell.parsing import bodies
from runbell.parsing.times import to_datetime, to_duration
from runbell.parsing.transcripts import Entry
from runbell.run import Answer, Event, Outcome, Run
from runbell.runtime import waits
from runbell.runtime.acting import Acting
from runbell.runtime.endings import Leaving
from runbell.runtime.memory import Memory
from runbell.runtime.outcomes import Outcomes
from runbell.runtime.protocol import Amounts, Ending, Order, RunOperations, Shown, was_cut_short
from runbell.runtime.redactor import Redactor
from runbell.runtime.steps import Steps
from runbell.runtime.streams import JobLogger


class Context(Run):
    def __init__(self, order: Order, engine: RunOperations) -> None:
        brief = order["run"]
        self.order, self.engine, self.redact = order, engine, Redactor(order["secrets"])
        self.id, self.attempt, self.workspace = brief["id"], brief["attempt"], brief["workspace"]
        self.trigger, self.job = brief["trigger"], brief["job"]
        self.event, self.prompt, self.spec = to_event(brief["event"]), brief["prompt"], brief["spec"]
        self.log = JobLogger()
        self.transcript: list[Entry] = []
        self.acting = Acting(engine, self._leave)
        self._exit: Ending | None = None
        """How the job asked to leave. It stands even if the job catches the exception that carries it out."""
        self._steps = Steps(engine, self._leave, self.redact, self.acting)

    def _leave(self, ending: Ending) -> NoReturn:
        self._exit = self._exit or ending
        raise Leaving(ending)

    @property
    def goes_on_later(self) -> bool:
        """Whether it is being left at a durable call, to which a later attempt will come back."""
        return self._exit is not None and self._exit["kind"] in ("waiting", "handed_over", "overtaken")

    def _stay(self) -> None:
        """A `finally` block also runs as the function is left to wait, and must begin nothing then."""
        if self._exit and self.goes_on_later:
            raise Leaving(self._exit)

    def steps(self) -> Steps:
        if self._exit:
            raise Leaving(self._exit)
        return self._steps

    def end(self, ending: Ending) -> Ending:
        """With what the engine has not been told as it happened."""
        cut_short, ending = was_cut_short(ending), self._steps.explain(self._exit or ending).copy()
        if (memory := self._steps.used_memory) is not None and ending["kind"] in ("succeeded", "postponed"):
            try:
                ending["memory"] = memory.use()
            except ValueError as error:
                ending = {"kind": "failed", "error": str(error)}
        ending["transcript"], ending["cut_short"] = self.transcript, cut_short
        return ending

    @cached_property
    def events(self) -> list[Event]:
        return [self.event if each is None else to_event(each) for each in self.engine.events()]

    @property
    def now(self) -> datetime:
        return to_datetime(self.engine.now())

    @property
    def memory(self) -> Memory:
        return self._steps.memory

    @cached_property
    def last_success_at(self) -> datetime | None:
        instant = self.engine.last_success_at()
        return None if instant is None else to_datetime(instant)

    @cached_property
    def aws(self) -> Any:
        key, secret, token, region = self.engine.assume_role()
        import boto3

        self.redact.add("run.aws", secret)
        self.redact.add("run.aws", token)
        return boto3.Session(key, secret, token, region)

    def secret(self, name: str) -> str:
        self.redact.add(name, value := self.engine.secret(name))
        return value

    def attachment(self, entry: Mapping[str, Any]) -> bytes:
        return base64.b64decode(self.engine.attachment(dict(entry) if isinstance(entry, Mapping) else {}))

    def once(self, key: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._stay()
        return self.acting.call(key, False, fn, args, kwargs)

    def idempotent(self, key: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._stay()
        return self.acting.call(key, True, fn, args, kwargs)

    def step(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self.steps().step(name, fn, args, kwargs)

    def sleep(self, name: str, until: str | float | timedelta | datetime) -> None:
        with self.steps().calling(name) as call:
            self._steps.heed(self.engine.sleep(call, *waits.length_or_end(until)))

    def wait(
        self,
        name: str,
        source: str,
        *,
        entity: str | int,
        timeout: str | float | timedelta,
        type: str | None = None,
    ) -> Event | None:
        with self.steps().calling(name) as call:
            wanted = waits.entity(entity), None if type is None else waits.text("a wait's type", type)
            reply = self.engine.wait(call, waits.duration(timeout), waits.text("a source", source), *wanted)
            shown = self._steps.heed(reply)["result"]
        return None if shown is None else to_event(shown)

    def ask(
        self,
        name: str,
        question: str,
        *,
        to: str | None = None,
        data: Any = None,
        choices: Sequence[str] | None = None,
        timeout: str | float | timedelta = "7d",
    ) -> Answer | None:
        with self.steps().calling(name) as call:
            reply = self.engine.ask(call, waits.duration(timeout), waits.asked(question, to, data, choices))
            given = self._steps.heed(reply)["result"]
        return (
            None
            if given is None
            else Answer(given["value"], given["by"], datetime.fromisoformat(given["at"]))
        )

    def map(
        self,
        name: str,
        queue: str,
        items: Iterable[Any],
        *,
        type: str = "item",
        timeout: str | float | timedelta = "7d",
    ) -> Sequence[Outcome]:
        with self.steps().calling(name) as call:
            given = waits.duration(timeout), waits.text("a queue", queue), waits.text("a map's type", type)
            if "result" not in (reply := self._steps.heed(self.engine.map(call, *given, None))):
                listed = waits.items(items)
                self._steps.refuse_memory(name)  # A generator's code has only now run.
                reply = self._steps.heed(self.engine.map(call, *given, listed))
        total, size = reply["result"]
        return Outcomes(total, size, partial(self.engine.outcomes, call))

    def spend(self, *, tokens: int = 0, cost_usd: float | str | Decimal = 0, external_calls: int = 0) -> None:
        self.engine.spend(to_amounts(cost_usd, tokens=tokens, external_calls=external_calls))

    @contextmanager
    def reserve(self, *, tokens: int = 0, cost_usd: float | str | Decimal = 0) -> Iterator[None]:
        reservation = self.engine.reserve(to_amounts(cost_usd, tokens=tokens), False)
        try:
            yield
        finally:
            self.engine.release(reservation)

    def emit(
        self,
        source: str,
        type: str,
        data: Any = None,
        *,
        entity: str | int | None = None,
        inward: bool = False,
    ) -> None:
        about = None if entity is None else waits.entity(entity)
        self.engine.emit(self._steps.within, source, type, _body("emit", data), about, inward)

    def propose(self, endpoint: str, payload: Any) -> None:
        self.engine.propose(self._steps.within, endpoint, _body("propose", payload))

    def escalate(self, why: str, to: str | None = None) -> NoReturn:
        if to is not None and not waits.is_address(to):
            raise Fail(f"cannot escalate ({why}): {to!r} is neither an email address nor slack:SECRET")
        self._leave({"kind": "escalated", "error": str(why), "to": to})

    def postpone(self, duration: str | float | timedelta) -> NoReturn:
        self._leave({"kind": "postponed", "after": to_duration(duration)})


def to_event(shown: Shown) -> Event:
    body = base64.b64decode(shown["body"])
    return Event(**shown["envelope"], data=bodies.parse(body, shown["format"]), body=body)


def _body(verb: str, value: Any) -> str:
    try:
        return bodies.dump(value).decode()
    except bodies.BodyError as error:
        raise Fail(f"cannot {verb}: {error}") from None


def to_amounts(cost_usd: float | str | Decimal = 0, **counts: int) -> Amounts:
    """Money goes through its decimal spelling, so ten times 0.1 is exactly a dollar."""
    try:
        cost = int((Decimal(str(cost_usd)) * 10**6).to_integral_value(ROUND_HALF_UP))
    except (InvalidOperation, ValueError, OverflowError):
        raise ValueError(f"cost_usd must be a number of dollars, not {cost_usd!r}") from None
    for name, amount in (counts | {"cost_usd": cost}).items():
        if not isinstance(amount, int | float) or not 0 <= amount < 10**18 or amount != int(amount):
            raise ValueError(f"{name} must not be negative, and counts must be whole numbers")
    return {name: int(amount) for name, amount in counts.items()} | {"cost_microusd": cost}
