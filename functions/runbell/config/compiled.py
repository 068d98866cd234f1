"""Definitions as the compiler makes them and the table stores them. `models` says what each key means.

Times and durations are milliseconds, and money is millionths of a dollar. Ingest imports this only for types.
"""

import shlex
from typing import Any, Literal

from typing_extensions import TypedDict

WORKER_MARGIN = 30_000
"""What the worker needs around an attempt, to claim the run and to record its end."""

Overflow = Literal["queue", "skip"]
Caps = dict[str, int | None]  # By unit: runs, tokens, cost_microusd, actions or external_calls.


class Budget(TypedDict, closed=True):
    run: Caps | None
    hourly: Caps | None
    daily: Caps | None
    overflow: Overflow


class Keyed(TypedDict):
    key: str | None  # An expr. Each of its values has the limit to itself.


class Concurrency(Keyed, closed=True):
    limit: int
    overflow: Overflow


class Rate(Keyed, closed=True):
    runs: int
    per: int
    overflow: Overflow


class Cooldown(Keyed):
    period: int


class Debounce(Cooldown, closed=True):
    max_wait: int


class Retry(TypedDict, closed=True):
    attempts: int
    initial: int
    max: int


class Matching(TypedDict):
    name: str
    job: str
    types: list[str] | None
    when: str | None


class Route(Matching):
    """The part of a trigger that ingest needs."""

    called: str | None  # Its source's name when it was written, which is what its `when` knows.
    pool: str | None  # Its job's `runner`.
    ordering: dict[str, str | None]  # The gates at which its runs get places, with the expr of each key.


class Timing(TypedDict):
    """The part of a trigger that its `expect_within` needs."""

    job: str
    owner: str | None
    source: str | None
    cron: str | None
    every: int | None
    start: str | None  # As written, since a local time that the clocks skip has no instant.
    timezone: str
    at: int | None
    expect_within: int


class TriggerDefinition(Matching, Timing, closed=True):
    renamed_from: str | None
    report_to: list[str]
    data: Any
    prompt: str | None
    late: int
    timeout: int
    retry: Retry
    on_crash: Literal["retry", "escalate"]
    concurrency: Concurrency
    rate: list[Rate]
    cooldown: Cooldown | None
    debounce: Debounce | None
    max_depth: int
    max_runs_per_chain: int
    budget: Budget | None
    approval: Literal["required", "auto"]
    written: dict[str, Any]  # The fields as the user gave them.


class Named(TypedDict):
    name: str
    owner: str | None


class _Job(Named):
    renamed_from: str | None
    handler: str | None
    agent: Any  # The keys of `models.Agent`, or None.
    command: list[str] | None
    protocol: Literal["json", "claude", "codex"]
    price: dict[str, int | None] | None  # A command's, with the keys of `models.CommandPrice`.
    runner: str | None  # A pool's name.
    spec: str | None  # The text. It is kept only in the stored version, as every run reads the job.
    spec_path: str | None
    role: str | None
    concurrency: Concurrency | None
    rate: list[Rate]
    budget: Budget | None
    connections: list[str]
    endpoints: list[str]
    waits_on: list[str]
    env: dict[str, str]  # With the workspace's.
    secret_env: dict[str, str]  # A command's variables that hold a secret, with its name.
    examples: str | None
    version: str  # A hash of the definition and of the code that it names.


class JobDefinition(_Job, TypedDict("_Remote", {"lambda": str | None})):
    pass


class SourceDefinition(Named, closed=True):
    renamed_from: str | None
    kind: Literal["webhook", "internal", "queue", "poll", "eventbridge", "s3", "email"]
    provider: str | None
    secrets: list[str]
    connections: list[str]
    exprs: dict[str, str | None]  # For the event's id, type, entity and origin.
    self: list[str]
    dedupe_window: int  # For events that have an id.
    body_window: int  # For those that have none.
    # Each of the rest is None, or has the keys of its class in `models`.
    hmac: Any
    poll: Any
    cross_check: Any
    eventbridge: Any
    s3: Any
    email: Any
    heartbeat: Any


class MonitorDefinition(Named, closed=True):
    cron: str | None
    timezone: str
    every: int | None
    grace: int
    secret: str


class WorkspaceDefinition(Named, closed=True):
    people: list[str]
    env: dict[str, str]
    budget: Budget | None
    min_interval: int
    retention: int
    # The stored definition has only lists of these names, as each has an item of its own.
    sources: dict[str, SourceDefinition]
    jobs: dict[str, JobDefinition]
    triggers: dict[str, TriggerDefinition]
    monitors: dict[str, MonitorDefinition]


def work_of(job: JobDefinition) -> tuple[str, str]:
    """A job's kind, and the handler, function, model or command that it runs."""
    if job["command"]:
        return "command", shlex.join(job["command"])
    if job["agent"]:
        return "agent", job["agent"]["model"]
    return ("handler", job["handler"]) if job["handler"] else ("lambda", str(job["lambda"]))


def addresses_outside(trigger: TriggerDefinition, people: list[str]) -> list[tuple[str, str]]:
    """Each address, after its key, that a trigger made through the API may have only if the file names it."""
    owner = trigger["owner"] or ""
    named = [("owner", owner)] if owner.startswith("slack:") else []
    named += [("report_to", each) for each in trigger["report_to"]]
    return [(key, address) for key, address in named if address not in people]
