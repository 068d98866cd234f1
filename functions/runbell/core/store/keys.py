"""Makes and reads keys and ids. A partition key is `workspace#kind`, then any names.

A run's id is a stamp, `_` and its trigger. A stored event's reference is a stamp and its stream: `_source`,
or `.trigger` for the events that a schedule or an operator makes for one trigger.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from runbell.aws.writes import Key
from runbell.parsing.spelling import NAME

STAMP = 20
"""The length of `Engine.stamp()`, with which the ids of runs and stored events begin."""


Definition = Literal["workspace", "job", "trigger"]
Kind = Literal[
    Definition, "source", "version", "triggers", "job_triggers", "consumer",  # Definitions, and their lists.
    "event", "seen", "body", "rejection", "pass", "matched", "awaited",  # Intake.
    "run", "dead", "escalated", "meter", "chain", "cooldown", "debounce", "action", "memory",  # Runs.
    "line", "gate", "recall", "backfill",  # Where they wait.
    "bell", "runner", "claim", "part",  # Pools.
    "journal", "step", "pointer", "waiter", "question", "asked", "map", "batch", "tally", "case",  # Durable.
    "proposal", "proposed", "undelivered", "withdrawn", "hold", "endpoint", "endpoint-name",  # Delivery.
    "alert", "watch", "notice", "standing", "recipient", "letter", "rung",  # Alerting.
    "flood", "person",  # Only formats 1 and 2 wrote these.
    "outbox", "blob", "token", "stack", "feed", "summary",
]  # fmt: skip
Listing = Literal["runs", "runless", "held", "actions", "proposals", "proposals-of", "questions"]
"""These name partitions of the indexes, and no items."""


class GateId(NamedTuple):
    """Which gate: the slots, a concurrency key or a rate of a trigger or job, or the arrivals at a screen."""

    scope: Literal["trigger", "job", "cooldown", "debounce"]
    owner: str
    key: str = ""
    """A digest of the key's value."""
    per: int = 0
    """A rate's period, in which starts are kept to the nearest `grain`."""
    grain: int = 0
    shard: int = 0
    """Which item of a limit's slots."""

    @property
    def kind(self) -> Literal["slots", "key", "rate", "arrivals"]:
        if self.scope in ("cooldown", "debounce"):
            return "arrivals"
        return "rate" if self.per else "key" if self.key else "slots"

    def __str__(self) -> str:
        name = f"{self.scope}/{self.owner}" + (f"@{self.shard}" if self.shard else "")
        if self.per:
            name = f"{'job_rate' if self.scope == 'job' else 'rate'}/{self.owner}/{self.per}/{self.grain}"
        return f"{name}/={self.key}" if self.key else name


def gate_id(stored: str) -> GateId:
    name, _, key = stored.partition("/=")
    name, _, shard = name.partition("@")
    word, owner, *rate = name.split("/")
    scope: Any = {"rate": "trigger", "job_rate": "job"}.get(word, word)
    per, grain = map(int, rate or (0, 0))
    return GateId(scope, owner, key, per, grain, int(shard or 0))


def partition(workspace: str, kind: Kind | Listing, *names: str) -> str:
    return "#".join((workspace, kind, *names))


def state_partition(workspace: str, label: str, *trigger: str) -> str:
    """In the `state` index, or with a trigger in `trigger_state`. `states.label` makes the label."""
    return "#".join((workspace, label, *trigger))


def run_id(stamp: str, trigger: str) -> str:
    """The stamp may be that of an event's reference."""
    return f"{stamp[:STAMP]}_{trigger}"


def trigger_of(run_id: str) -> str:
    return run_id[STAMP + 1 :]


def stream(name: str, *, direct: bool = False) -> str:
    """Of a source, or with `direct`, of a trigger."""
    return f".{name}" if direct else f"_{name}"


def reference(stamp: str, stream: str) -> str:
    return stamp[:STAMP] + stream


def stream_of(reference: str) -> str:
    return reference[STAMP:]


def source_of(reference: str) -> str:
    """A direct event's source is its trigger."""
    return reference[STAMP + 1 :]


def is_direct(reference: str) -> bool:
    return reference[STAMP] == "."


def emit_id(run_id: str, position: int, *, early: bool = False) -> str:
    """Emits that are kept before a run's last attempt are numbered apart, so that it counts from 1."""
    return f"{run_id}:{'e' * early}{position}"


def stack_key(name: str) -> Key:
    """An item about the stack as a whole, which is in no workspace."""
    return Key(partition("", "stack"), name)


def workspace_of(item: Mapping[str, Any]) -> str:
    return str(item["pk"].partition("#")[0])


def kind_of(item: Mapping[str, Any]) -> Kind:
    kind: Kind = item["pk"].split("#", 2)[1]
    return kind


def name_of(item: Mapping[str, Any]) -> str:
    """What follows the kind in the partition key: a run's trigger, for one."""
    return str(item["pk"].split("#", 2)[2])


def is_name(text: str) -> bool:
    return re.fullmatch(NAME, text) is not None


def is_stamp(text: str) -> bool:
    return re.fullmatch(f"[0-9a-f]{{{STAMP}}}", text) is not None


def is_id(text: str) -> bool:
    """Whether this is shaped like the id of a run or the reference of a stored event."""
    return re.fullmatch(f"[0-9a-f]{{{STAMP}}}[_.]{NAME}", text) is not None


def digest(value: Any, length: int = 32) -> str:
    """Stands in a key for an outside value, which may be of any size."""
    raw = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(raw).hexdigest()[:length]


def time_of(stamp: str) -> int:
    return int(stamp[:13], 16) // 1000


def floor(instant: int) -> str:
    """Sorts before every stamp of this millisecond and after all earlier ones."""
    return f"{min(max(instant, 0) * 1000, 16**13 - 1):013x}"


def between(since: int | None, until: int | None, cursor: str | None) -> tuple[str, str]:
    """Bounds for the ids that were stamped in that time, both ends included, and sort before `cursor`."""
    return floor(since or 0), min(cursor or "~", "~" if until is None else floor(until + 1))


def ttl(instant: int) -> int:
    return -(-instant // 1000)


def expired(item: Mapping[str, Any], now: int) -> bool:
    """DynamoDB deletes an expired item days later, and serves it until then."""
    return bool("ttl" in item and item["ttl"] * 1000 <= now)


def job_of(action: Mapping[str, Any]) -> str:
    return name_of(action).partition("#")[0]


def pair_of(item: Mapping[str, Any]) -> tuple[str, str]:
    """The two names in a sort key: an alert's kind and subject, or a pass's source and kind."""
    first, second = item["sk"].split("#", 1)
    return first, second
