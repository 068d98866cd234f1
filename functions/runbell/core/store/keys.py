"""How keys and ids are spelled. A partition key is `workspace#word`, then any names."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from runbell.aws.writes import Key

STAMP = 20
"""The length of `Engine.stamp()`, with which the ids of runs and stored events begin."""
NAME = "[a-z0-9][a-z0-9_-]{0,62}"


def partition(workspace: str, word: str, *names: str) -> str:
    return "#".join((workspace, word, *names))


def stack_key(name: str) -> Key:
    """An item about the stack as a whole, which is in no workspace."""
    return Key(partition("", "stack"), name)


def workspace_of(item: Mapping[str, Any]) -> str:
    return str(item["pk"].partition("#")[0])


def word_of(item: Mapping[str, Any]) -> str:
    return str(item["pk"].split("#", 2)[1])


def name_of(item: Mapping[str, Any]) -> str:
    """What follows the word in the partition key: a run's trigger, for one."""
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


def ttl(instant: int) -> int:
    return -(-instant // 1000)


def expired(item: Mapping[str, Any], now: int) -> bool:
    """DynamoDB deletes an expired item days later, and serves it until then."""
    return bool("ttl" in item and item["ttl"] * 1000 <= now)
