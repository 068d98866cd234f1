"""`run.memory`: a dict that notes what the job reads and changes, for the engine to commit."""

import json
from collections.abc import Iterator, MutableMapping
from typing import Any

from runbell.parsing import bodies
from runbell.runtime.protocol import MemoryUse

MAX_VALUE = 256 * 1024
MAX_TOTAL = 4 * 1024 * 1024
_ABSENT = object()
_Dict: Any = dict  # The type checker cannot order these two bases, though Python can.


class Memory(MutableMapping[str, Any], _Dict):  # type: ignore[misc]
    """A real dict, for `json` and the like, whose every method goes through the five below."""

    def __init__(self, seen: dict[str, str]) -> None:
        self.load(seen)

    def load(self, seen: dict[str, str]) -> None:
        """`seen` has each value as JSON text. It is loaded in place, as a job may hold on to this dict."""
        _Dict.clear(self)
        self._seen = seen
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._listed = False
        self._sizes = {name: len(name) + len(text) for name, text in self._seen.items()}
        self._total = sum(self._sizes.values())
        _Dict.update(self, {name: json.loads(text) for name, text in self._seen.items()})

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

    @property
    def is_used(self) -> bool:
        return bool(self._read or self._written or self._listed)

    def settle(self, changes: dict[str, str | None]) -> None:
        """At the end of a step, which has kept these of its changes."""
        self.load({name: text for name, text in (self._seen | changes).items() if text is not None})

    def use(self) -> MemoryUse:
        """Raises for a value, changed in place, that cannot be kept."""
        touched = {name: _Dict.get(self, name, _ABSENT) for name in self._read | self._written}
        texts = {name: None if value is _ABSENT else _text(name, value) for name, value in touched.items()}
        changes = {n: text for n, text in texts.items() if n in self._written or text != self._seen.get(n)}
        if changes:
            _check_total(sum(len(name) + len(text or "") for name, text in (self._seen | changes).items()))

        return {"read": list(self._read), "listed": self._listed, "changes": changes}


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
