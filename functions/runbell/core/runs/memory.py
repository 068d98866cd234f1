"""A job's memory, as one attempt has it: read once, and committed with a step or the attempt's end."""

from collections.abc import Collection, Mapping
from itertools import chain
from typing import Any

from runbell.aws.writes import ConditionCheck, Key, Put, Write
from runbell.core.store import blobs, keys, records
from runbell.core.store.engine import Engine
from runbell.parsing import bodies
from runbell.parsing.text import spellings

Secret = tuple[str, str]
"""A connection's name and value."""


class Overtaken(Exception):
    """Another run, or a person, changed a key that this one read."""


class Memory:
    def __init__(self, engine: Engine, workspace: str, job: str, seen: dict[str, str] | None = None) -> None:
        """`seen` is what the attempt read earlier, if it is not to read it now."""
        self._engine, self._key = engine, _key(workspace, job)
        self._latest: tuple[records.Memory, dict[str, str]] | None = self._load() if seen is None else None
        self.seen = self._latest[1] if self._latest else seen or {}
        """Each value as JSON text."""
        self.note((), False, {})

    def _load(self) -> tuple[records.Memory, dict[str, str]]:
        item: Any = self._engine.table.get(self._key) or {}
        return item, blobs.unpack_json(self._engine, item.get("values")) or {}

    def note(
        self,
        read: Collection[str],
        listed: bool,
        changes: Mapping[str, str | None],
        secrets: Collection[Secret] = (),
    ) -> None:
        """What the job did with it. `listed` says that it looked at which keys there are.

        Of `secrets`, those that the memory then holds are stored with it.
        """
        self._read, self._listed, self._changes, self._secrets = read, listed, dict(changes), secrets

    def secrets(self) -> list[Secret]:
        """Those that it held as it was written, so that they stay hidden from people after a rotation."""
        item, _ = self._latest or self._load()
        return [(name, value) for name, value in blobs.unpack_json(self._engine, item.get("secrets")) or ()]

    def committed(self) -> None:
        """A step has kept the changes, and the job goes on from what it saw with those laid over it."""
        self.seen = {name: text for name, text in (self.seen | self._changes).items() if text is not None}
        self.stale()

    def stale(self) -> None:
        self._latest = None

    def commit(self) -> list[Write]:
        if not (self._read or self._changes or self._listed):
            return []
        item, stored = self._latest = self._latest or self._load()
        changed = any(stored.get(name) != self.seen.get(name) for name in self._read)
        if changed or (self._listed and stored.keys() != self.seen.keys()):
            raise Overtaken
        unchanged = {"w": item.get("w")}
        if not self._changes:
            return [ConditionCheck(self._key, expect=unchanged)]
        merged = {name: text for name, text in (stored | self._changes).items() if text is not None}
        written: records.Memory = {"values": blobs.pack_json(self._engine, self._key, merged)}
        if held := _held_in(merged, {*self._secrets, *self.secrets()}):
            written["secrets"] = blobs.pack_json(self._engine, self._key, held)
        return [Put(self._key, written, expect=unchanged)]


def _held_in(values: Mapping[str, str], secrets: Collection[Secret]) -> list[Secret]:
    """A key is plain text. A value is JSON, which escapes each spelling once more."""
    text = "\0".join(chain.from_iterable(values.items())) if secrets else ""

    def is_held(secret: Secret) -> bool:
        forms = spellings(secret[1])
        return any(each in text or bodies.encode(each).decode()[1:-1] in text for each in forms)

    return sorted(filter(is_held, secrets))


def _key(workspace: str, job: str) -> Key:
    return Key(keys.partition(workspace, "memory", job), "memory")


def is_in_use(engine: Engine, workspace: str, job: str) -> bool:
    item = engine.table.get(_key(workspace, job))
    return bool(item and blobs.unpack_json(engine, item["values"]))
