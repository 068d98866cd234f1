"""What a job is handed. `runbell.runtime` has the implementation."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from decimal import Decimal


@dataclass(frozen=True)
class Event:
    id: str
    source: str
    type: str
    version: str | None
    time: str
    """ISO 8601, in UTC. For a schedule it is the occurrence."""
    entity: str | None
    fingerprint: str
    origin: str | None
    correlation_id: str
    causation_id: str | None
    depth: int
    data: Any = field(repr=False)
    body: bytes = field(repr=False)


@dataclass(frozen=True)
class Answer:
    value: Any
    by: str
    """The name of the token that gave it."""
    at: datetime


@dataclass(frozen=True)
class Outcome:
    """How one case of a `map` ended."""

    status: str
    reason: str | None
    result: Any
    error: str | None
    item: Any
    run: str | None
    """The id of its run, if it got one."""


class Run(ABC):
    id: str
    attempt: int
    """From 1."""
    trigger: str
    job: str
    workspace: str
    event: Event
    spec: str | None
    prompt: str | None
    log: "logging.LoggerAdapter[logging.Logger]"
    """Its lines, and whatever the job prints, are kept with the attempt."""

    @property
    @abstractmethod
    def events(self) -> list[Event]:
        """Every event of a debounced burst, oldest first. Otherwise just `event`."""

    @property
    @abstractmethod
    def now(self) -> datetime:
        """The engine's clock, which the harness moves."""

    @property
    @abstractmethod
    def memory(self) -> MutableMapping[str, Any]:
        """The job's JSON values. A change is kept with its step, or if the attempt succeeds or postpones."""

    @property
    @abstractmethod
    def last_success_at(self) -> datetime | None:
        """When this trigger's last successful run started, replays aside."""

    @property
    @abstractmethod
    def aws(self) -> Any:
        """A boto3 session under the job's `role`."""

    @abstractmethod
    def secret(self, name: str) -> str:
        """The value of one of the job's `connections`."""

    @abstractmethod
    def attachment(self, entry: Mapping[str, Any]) -> bytes:
        """The content of one of `event.data["attachments"]`, for an event of an email source."""

    @abstractmethod
    def once(self, key: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `fn` at most once for this job and key, ever. Later callers get its result.

        If `fn` raises anything but `Retry` or `Fail`, nobody knows whether it happened, and the run
        waits for a person to say. With an async `fn`, await the call.
        """

    @abstractmethod
    def idempotent(self, key: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """As `once`, but where the outcome is unknown `fn` is called again."""

    @abstractmethod
    def step(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `fn` and keep its result, which later attempts get at once. With an async `fn`, await it.

        It may be called again if it is cut short, so use `once` for what must not repeat.
        """

    @abstractmethod
    def sleep(self, name: str, until: str | float | timedelta | datetime) -> None:
        """Wait for so long, or until then, with no worker."""

    @abstractmethod
    def wait(
        self,
        name: str,
        source: str,
        *,
        entity: str | int,
        timeout: str | float | timedelta,
        type: str | None = None,
    ) -> Event | None:
        """The first such event since the run's own, even if it came before this call. None at the timeout."""

    @abstractmethod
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
        """Ask the owner or the person at the address `to`. None at the timeout."""

    @abstractmethod
    def map(
        self,
        name: str,
        queue: str,
        items: Iterable[Any],
        *,
        type: str = "item",
        timeout: str | float | timedelta = "7d",
    ) -> Sequence[Outcome]:
        """Make each item a case on a queue source, and give their outcomes in order once all have ended."""

    @abstractmethod
    def spend(
        self, *, tokens: int = 0, cost_usd: "float | str | Decimal" = 0, external_calls: int = 0
    ) -> None:
        """Record what was spent, then raise `BudgetExceeded` if a cap is passed."""

    @abstractmethod
    def reserve(
        self, *, tokens: int = 0, cost_usd: "float | str | Decimal" = 0
    ) -> AbstractContextManager[None]:
        """Hold room under every cap for the block, or raise `BudgetExceeded` before it."""

    @abstractmethod
    def emit(self, source: str, type: str, data: Any = None, *, entity: str | int | None = None) -> None:
        """A follow-up event, one level deeper. It takes effect once, when memory would."""

    @abstractmethod
    def propose(self, endpoint: str, payload: Any) -> None:
        """Ask for a delivery to one of the job's `endpoints`. It takes effect as an emit does."""

    @abstractmethod
    def escalate(self, why: str, to: str | None = None) -> NoReturn:
        """End the run, and tell its owner or the person at the address `to`."""

    @abstractmethod
    def postpone(self, duration: str | float | timedelta) -> NoReturn:
        """End the attempt without using it up, and come back after `duration`."""
