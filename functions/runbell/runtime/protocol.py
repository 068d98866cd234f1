"""What passes between a job's process and the engine, all of it JSON.

The engine gives an order. The job's process asks for operations as it works, and then reports its ending.
"""

import signal
from typing import Any, Literal, NotRequired, Protocol

from typing_extensions import TypedDict

from runbell.parsing import bodies
from runbell.parsing.transcripts import Entry

Kind = Literal[
    "succeeded", "error", "failed", "timeout", "crash", "budget", "shed", "escalated", "unknown", "postponed",
    "busy", "overtaken", "waiting", "handed_over",
]  # fmt: skip
Amounts = dict[str, int]
SHOW_STACKS = signal.SIGUSR2


class Shown(TypedDict):
    """An event."""

    envelope: dict[str, Any]
    body: str  # In base64.
    format: str


class RunBrief(TypedDict):
    id: str
    attempt: int
    workspace: str
    trigger: str
    job: str
    spec: str | None
    prompt: str | None
    event: Shown


class AgentBrief(TypedDict):
    definition: dict[str, Any]
    people: list[str]
    endpoints: list[str]
    conversation: str  # Its journal's id, which a replay shares unless it starts over.
    kept: dict[str, bool]  # The name of each of its own durable calls, and whether this run made it.
    caps_cost: bool  # Whether any budget that covers the run counts money.


class CommandBrief(TypedDict):
    """All that says what is run. It comes from the job's definition alone, so a runner makes its own."""

    arguments: list[str]
    protocol: Literal["json", "claude", "codex"]
    env: dict[str, str]
    secret_env: dict[str, str]  # The name of the secret that each of these variables holds.
    price: dict[str, int | None] | None
    has_role: bool
    on_runner: bool


class Terms(TypedDict):
    """What a `command` or `lambda` job needs to know of its trigger."""

    ends_at: int
    debounced: bool
    caps_cost: bool  # Whether any budget that covers the run counts money.


class PassBrief(TypedDict):
    cursor: Any
    since: int | None
    connections: list[str]


class Order(TypedDict):
    """It has a `run`, perhaps an `agent`'s or a `command`'s, or a `poll`, which may be a cross-check's."""

    folder: str
    handler: str | None
    timeout: int
    deadline: float  # By `time.monotonic`, which the processes of a machine share.
    secrets: dict[str, str]
    run: NotRequired[RunBrief]
    agent: NotRequired[AgentBrief]
    command: NotRequired[CommandBrief]
    terms: NotRequired[Terms]  # With a command.
    poll: NotRequired[PassBrief]


class MemoryUse(TypedDict):
    read: list[str]
    listed: bool
    changes: dict[str, str | None]  # JSON text, or None for a key that was deleted.


class Ending(TypedDict):
    kind: Kind
    error: NotRequired[str]
    raised: NotRequired[str]  # The class of a pass's exception.
    result: NotRequired[Any]  # A pass's is its cursor, as JSON text.
    after: NotRequired[int | None]
    to: NotRequired[str | None]
    memory: NotRequired[MemoryUse]
    transcript: NotRequired[list[Entry]]  # The entries that no step has kept.
    cut_short: NotRequired[bool]  # It had asked for this ending, and then timed out or crashed.


class Claim(TypedDict, total=False):
    """One of the three: the right to take an action, the result that it had, or why the attempt must end."""

    token: str
    result: Any
    awaited: bool  # With a result: the function gave it through an awaitable, though it was not async.
    leave: Ending


class Call(TypedDict):
    """A durable call."""

    within: list[str]  # The steps that it is nested in.
    name: str


class Reply(TypedDict, total=False):
    """What a durable call comes to, or why the attempt must end. With neither, the engine needs more."""

    result: Any
    awaited: bool
    secrets: list[list[str]]  # The name and value of each that a kept result holds.
    leave: Ending


class Asked(TypedDict):
    question: str
    to: str | None
    data: Any
    choices: list[str] | None


class Listed(TypedDict):
    """An item of a pass, as the fields of its draft."""

    position: int
    fields: dict[str, Any]
    body: str


class RunOperations(Protocol):
    def now(self) -> int: ...
    def is_held(self) -> bool: ...  # False once the run is cancelled, or is another attempt's.
    def events(self) -> list[Shown | None]: ...  # None stands for the one in the order.
    def memory(self) -> dict[str, str]: ...  # As it is now.
    def last_success_at(self) -> int | None: ...
    def assume_role(self) -> list[str]: ...
    def secret(self, name: str) -> str: ...
    def attachment(self, entry: dict[str, Any]) -> str: ...
    def spend(self, amounts: Amounts) -> None: ...
    def check(self, amounts: Amounts) -> None: ...
    def reserve(self, amounts: Amounts, owed: bool) -> int: ...
    def release(self, reservation: int) -> None: ...
    def rooms(self) -> dict[str, int | None]: ...
    def used(self) -> Amounts: ...
    def begin_action(self, name: str, repeatable: bool, arguments: str) -> Claim: ...
    def note_awaited(self, token: str) -> None: ...
    def record_action(self, token: str, happened: bool, result: Any) -> None: ...
    def emit(
        self, within: list[str], source: str, type: str, body: str, entity: str | None, inward: bool
    ) -> None: ...
    def propose(self, within: list[str], endpoint: str, body: str) -> None: ...
    def begin_step(self, call: Call) -> Reply: ...
    def keep_step(
        self, call: Call, result: Any, awaited: bool, memory: MemoryUse | None, entries: list[Entry]
    ) -> Reply: ...
    def drop_step(self, call: Call) -> None: ...
    def sleep(self, call: Call, duration: int, until: int | None) -> Reply: ...
    def wait(self, call: Call, timeout: int, source: str, entity: str, type: str | None) -> Reply: ...
    def ask(self, call: Call, timeout: int, asked: Asked) -> Reply: ...
    def map(self, call: Call, timeout: int, queue: str, type: str, items: list[Any] | None) -> Reply: ...
    def outcomes(self, call: Call, batch: int) -> list[dict[str, Any]]: ...


class PassOperations(Protocol):
    def take(self, batch: list[Listed]) -> None: ...
    def note(self, position: int, problem: str) -> None: ...
    def finish(self) -> None: ...


def was_cut_short(ending: Ending) -> bool:
    return ending["kind"] in ("timeout", "crash") or ending.get("cut_short", False)


def frame(message: Any) -> bytes:
    """A message as a line. A signal can cut one short, so each begins by ending the one before."""
    return b"\n%b\n" % bodies.encode(message, default=repr)
