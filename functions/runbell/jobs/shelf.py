"""Where an attempt puts bulky text that it will need later."""

from collections.abc import Sequence

from runbell.core.runs import parts
from runbell.core.store import keys
from runbell.core.store.engine import Engine
from runbell.core.store.errors import NotFound

_SMALL = 64


class Shelf:
    """A worker holds the text itself."""

    def put(self, text: str) -> str:
        """Returns a handle for `get`."""
        return text

    def get(self, handles: Sequence[str]) -> list[str]:
        return list(handles)


class ClaimShelf(Shelf):
    """A runner's attempt is read and written at each operation, so such text lies apart, written once."""

    def __init__(self, engine: Engine, workspace: str, claim: str) -> None:
        self._engine, self._at = engine, (workspace, claim)
        self._known: dict[str, str] = {}

    def put(self, text: str) -> str:
        if len(text) <= _SMALL:
            return f"={text}"
        if (handle := keys.digest(text)) not in self._known:
            parts.put(self._engine, *self._at, handle, text)
            self._known[handle] = text
        return handle

    def get(self, handles: Sequence[str]) -> list[str]:
        wanted = [each for each in dict.fromkeys(handles) if each[0] != "=" and each not in self._known]
        self._known.update(zip(wanted, self._engine.each(self._read, wanted), strict=True))
        return [each[1:] if each[0] == "=" else self._known[each] for each in handles]

    def _read(self, handle: str) -> str:
        if (text := parts.get(self._engine, *self._at, handle)) is None:
            raise NotFound(f"this attempt has no part {handle}")
        return text
