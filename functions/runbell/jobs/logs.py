"""An attempt's log: what the job logs or prints, without its secrets and of bounded size."""

import codecs
import copy
import re
import threading
from typing import Any

from runbell.runtime.redactor import Redactor

KEPT = 32 * 1024
"""Characters kept from the start of a log, and as many from its end."""
LONGEST = 4 * KEPT
"""Of a whole log. Hiding a short secret makes it longer."""
_GAP = re.compile(r"\n\[([\d,]+) characters left out\]\n")
_NEAR = 1024
"""The gap follows the start that is kept, give or take the secrets that were hidden after it was cut."""


def _gap(characters: int) -> str:
    return f"\n[{characters:,} characters left out]\n" if characters > 0 else ""


def after(text: str, read: int, *, goes_on: bool) -> tuple[str, int]:
    """What a log has past the first `read` characters that its job wrote, and how many that makes."""
    gap = _GAP.search(text, KEPT - _NEAR, KEPT + _NEAR)
    head, rest = (text[: gap.start()], text[gap.end() :]) if gap else ("", text)
    rest_at = len(head) + (int(gap[1].replace(",", "")) if gap else 0)
    if goes_on:
        rest = rest[: max(rest.rfind("\n"), rest.rfind("\r", 0, -1)) + 1]
    new = head[read:] + _gap(rest_at - max(read, len(head))) + rest[max(read - rest_at, 0) :]
    return new, max(read, rest_at + len(rest))


def _lenient(error: Any) -> tuple[str | bytes, int]:
    """Half a surrogate pair is what a job printed, as JSON can hold one. Other bad bytes are replaced."""
    try:
        return codecs.lookup_error("surrogatepass")(error)
    except UnicodeError:
        return codecs.replace_errors(error)


codecs.register_error(__name__, _lenient)


class Log:
    def __init__(self, redact: Redactor) -> None:
        self.redact = redact
        self._decode = codecs.getincrementaldecoder("utf-8")(__name__).decode
        self._head = self._rest = ""
        self._dropped = 0
        self._lock = threading.Lock()

    def take(self, chunk: bytes) -> None:
        self.write(self._decode(chunk))

    def write(self, text: str) -> None:
        with self._lock:
            self._rest += text
            if len(self._rest) > 4 * KEPT:
                self._cut(spare=KEPT)

    def so_far(self) -> str:
        """For another thread, while the job writes on."""
        with self._lock:
            twin = copy.copy(self)
        twin._rest = self.redact.settled(self.redact(twin._rest))
        return twin._whole()

    def text(self) -> str:
        self.write(self._decode(b"", True))
        with self._lock:
            return self._whole()

    def _whole(self) -> str:
        self._cut(spare=0)
        return self.redact(self._head) + _gap(self._dropped) + self._rest

    def _cut(self, spare: int) -> None:
        """Secrets go first, so that no cut leaves half of one. One may have only begun in the `spare` end."""
        rest = self.redact(self._rest)
        room = max(min(KEPT - len(self._head), len(rest) - spare), 0)
        self._head, self._rest = self._head + rest[:room], rest[room:][-KEPT:]
        self._dropped += len(rest) - room - len(self._rest)
