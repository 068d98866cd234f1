"""The shapes of the items behind durable calls. The conventions are those of `records`."""

from typing import Literal

from runbell.core.store.records import Blob, Lineage, Listed, Row
from runbell.core.store.states import CallKind, Status

StepStatus = Literal["waiting", "done", "expired", "cancelled"]
QuestionStatus = Literal["open", "answered", "expired", "cancelled"]


class Journal(Row, total=False, closed=True):
    """Keeps a journal's items for as long as any of its `runs`."""

    runs: set[str]
    expires_at: int  # The earliest at which a step of it may expire by itself.


class Step(Row, total=False, closed=True):
    """One durable call. `sk` is its position in its journal. An item with no `kind` is a seal."""

    kind: CallKind
    name: str
    within: list[str]  # The steps that it is nested in.
    status: StepStatus
    run: str  # Which made it, in the attempt that it claimed at `rev`.
    rev: int
    started_at: int
    ended_at: int
    result: Blob
    shown: Blob  # In its place for people, if it holds a connection's value.
    holds: Blob  # The names and values of those connections.
    size: int
    prior: int  # The position of the call that its function had come from. It is negative if none was kept.
    awaited: bool  # A plain function gave the result through an awaitable.
    requests: Blob  # The marks of the emits before it, which took effect with it.
    entries: Blob  # What it adds to an agent's transcript, in which the first has the number `entered`.
    entered: int
    entry_count: int
    until: int  # The rest are of waits.
    note: str
    source: str  # A wait for an event takes the first that fits these, but for those already `given`.
    entity: str
    type: str
    after: str
    given: Blob
    unpointed: int  # Events from before this time may have no pointer.
    event: str  # The one that it was given.
    question: str
    asked: str  # A digest of the question, its data and its choices.
    map: str  # Its queue is `source`.
    total: int
    succeeded: int


class Pointer(Row, total=False, closed=True):
    """Finds an event by its source and entity. `sk` is the event's reference."""

    type: str


class Waiter(Row, total=False, closed=True):
    """Finds a waiting step by the same. `sk` is its journal and position."""

    type: str


class Question(Row, Listed, total=False, closed=True):
    state_key: str
    status: QuestionStatus
    run: str
    step: list[str]  # The key of the step that waits for it.
    name: str
    question: str
    data: Blob
    choices: str  # As JSON.
    to: str
    retention: int
    created_at: int
    expires_at: int
    ended_at: int
    value: Blob
    answered_by: str


class Map(Row, total=False, closed=True):
    """One round of a `run.map`: see `maps`. A replay of its run begins another."""

    step: str
    run: str
    queue: str
    type: str
    total: int
    first: str  # The round whose batches hold the items.
    previous: str
    lineage: Lineage
    ancestors: list[str]
    held: list[str]  # The concurrency keys that its run and that run's ancestors hold.
    handed: int  # How many batches have been handed out,
    closing: StepStatus  # and, once it has been cut short, how many have been `closed`.
    closed: int
    complete: set[str]  # The batches whose cases all have an outcome.
    ended: bool


class Batch(Row, total=False, closed=True):
    items: Blob


class Tally(Row, total=False, closed=True):
    """Of one batch. They are sets, so that no case counts twice."""

    ended: set[str]
    succeeded: set[str]


class Case(Row, total=False, closed=True):
    """The outcome of one item of a map, written once."""

    status: Status
    reason: str
    error: str
    result: Blob
    run: str
