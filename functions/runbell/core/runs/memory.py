"""A job's memory, as one attempt sees it: read once, changed locally, and committed with its end."""

import json
from collections.abc import Iterator, MutableMapping
from typing import Any

from runbell.aws.writes import ConditionCheck, Key, Put, Write
from runbell.core.store import blobs, keys
from runbell.core.store.engine import Engine
from runbell.core.store.records import Row
from runbell.parsing import bodies

MAX_VALUE = 256 * 1024
MAX_TOTAL = 4 * 1024 * 1024
_ABSENT = object()
_Dict: Any = dict  # The type checker cannot order these two bases, though Python can.


class Overtaken(Exception):
    """Another run changed a key that this one read."""


class Memory(MutableMapping[str, Any], _Dict):  # type: ignore[misc]
    """A real dict, for `json` and the like, whose every method goes through the five below."""

    def __init__(self, engine: Engine, workspace: str, job: str) -> None:
        self._engine = engine
        self._key = _key(workspace, job)
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._listed = False
        self._changes: dict[str, str | None] = {}
        self._latest: tuple[Row, dict[str, str]] | None = self._load()
        self._seen = self._latest[1]
        self._sizes = {name: len(name) + len(text) for name, text in self._seen.items()}
        self._total = sum(self._sizes.values())
        _Dict.update(self, {name: json.loads(text) for name, text in self._seen.items()})

    def _load(self) -> tuple[Row, dict[str, str]]:
        """The stored item, and each value in it as JSON text."""
        item: Any = self._engine.table.get(self._key) or {}
        return item, blobs.unpack_json(self._engine, item.get("values")) or {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._written:
            self._read.add(name)
        return _Dict.__getitem__(self, name)

    def __setitem__(self, name: str, value: Any) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a key in run.memory must be text, not {type(name).__name__}")
        size = len(name) + len(_text(name, value))
        _check_total(self._total + size - self._sizes.get(name, 0))
        self._total += size - self._sizes.get(name, 0)
        self._sizes[name] = size
        _Dict.__setitem__(self, name, value)
        self._written.add(name)

    def __delitem__(self, name: str) -> None:
        self[name]
        _Dict.__delitem__(self, name)
        self._total -= self._sizes.pop(name)
        self._written.add(name)

    def __iter__(self) -> Iterator[str]:
        self._listed = True
        names: Iterator[str] = _Dict.__iter__(self)
        return names

    def __len__(self) -> int:
        self._listed = True
        return len(_Dict.keys(self))

    def copy(self) -> dict[str, Any]:
        return dict(self.items())

    def __or__(self, other: Any) -> Any:
        return self.copy() | other

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self

    def __reduce__(self) -> Any:
        return dict, (self.copy(),)

    def __repr__(self) -> str:
        return repr(self.copy())

    def seal(self) -> None:
        """Work out what changed. Raises for a value, changed in place, that cannot be kept."""
        touched = {name: _Dict.get(self, name, _ABSENT) for name in self._read | self._written}
        texts = {name: None if value is _ABSENT else _text(name, value) for name, value in touched.items()}
        self._changes = {
            n: text for n, text in texts.items() if n in self._written or text != self._seen.get(n)
        }
        if self._changes:
            _check_total(
                sum(len(name) + len(text or "") for name, text in (self._seen | self._changes).items())
            )

    def stale(self) -> None:
        self._latest = None

    def commit(self) -> list[Write]:
        """For the transaction that ends the attempt. If that is refused, call `stale` and then this again."""
        if not (self._read or self._written or self._listed):
            return []
        item, stored = self._latest = self._latest or self._load()
        changed = any(stored.get(name) != self._seen.get(name) for name in self._read)
        if changed or (self._listed and stored.keys() != self._seen.keys()):
            raise Overtaken
        unchanged = {"w": item.get("w")}
        if not self._changes:
            return [ConditionCheck(self._key, expect=unchanged)]
        merged = {name: text for name, text in (stored | self._changes).items() if text is not None}
        return [
            Put(self._key, {"values": blobs.pack_json(self._engine, self._key, merged)}, expect=unchanged)
        ]


def _key(workspace: str, job: str) -> Key:
    return Key(keys.partition(workspace, "memory", job), "memory")


def is_in_use(engine: Engine, workspace: str, job: str) -> bool:
    item = engine.table.get(_key(workspace, job))
    return bool(item and blobs.unpack_json(engine, item["values"]))


def _text(name: str, value: Any) -> str:
    try:
        raw = bodies.dump(value)
    except bodies.BodyError as error:
        raise ValueError(f"run.memory[{name[:80]!r}] cannot be kept: {error}") from None
    if len(raw) > MAX_VALUE:
        raise ValueError(f"run.memory[{name[:80]!r}] is {len(raw):,} bytes as JSON, and the limit is 256 KB")
    return raw.decode()


def _check_total(size: int) -> None:
    if size > MAX_TOTAL:
        raise ValueError(f"run.memory would be {size:,} bytes as JSON, and the limit is 4 MB for a job")
