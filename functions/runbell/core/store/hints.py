"""The shape of each message on a queue. Ingest imports this only for types."""

from typing import Literal, NotRequired, final

from typing_extensions import TypedDict


class Spare(TypedDict):
    """A slot that `run` took, at `rev` or before, and is known to hold no longer."""

    gate: str
    run: str
    rev: int
    succeeded_at: NotRequired[int]


class Baton(TypedDict):
    """Asks one more worker to try a line, from `at`. It is passed on by each that finds room."""

    at: int
    until: NotRequired[int]  # If it was put off, when it is dropped.
    back: NotRequired[bool]  # It is only to look back from its hint's run: see `lines.look_back`.


class RunHint(TypedDict):
    workspace: str
    run: str
    express: NotRequired[bool]  # It came by the express queue.
    pooled: NotRequired[bool]  # It came by the timers queue, as its trigger was thought to be a pool's.
    called: NotRequired[str]  # The gate at which it is this run's turn.
    line: NotRequired[bool]  # It is for whichever run is first in this one's line.
    baton: NotRequired[Baton]
    spare: NotRequired[Spare]


@final
class DeliveryHint(TypedDict):
    workspace: str
    proposal: str
    endpoint_id: NotRequired[str | None]  # So that one read can take in the endpoint too.


@final
class SlowLaneHint(TypedDict):
    slow_lane: bool


@final
class DueHint(TypedDict):
    """Has a worker do now what a pointer or a map is due for."""

    workspace: str
    due: list[str]


PassKind = Literal["poll", "cross_check"]
PassHint = TypedDict("PassHint", {"workspace": str, "source": str, "pass": PassKind})
