"""An attempt's log: what the job logs or prints, without its secrets and of bounded size."""

import codecs
import copy
import threading
from typing import Any

from runbell.runtime.redactor import Redactor

KEPT = 32 * 1024
"""Characters kept from the start of a log, and as many from its end."""
LONGEST = 4 * KEPT
"""Of a whole log. Hiding a short secret makes it longer."""


def _lenient(error: Any) -> tuple[str | bytes, int]:
    """Half a surrogate pair is what a job printed, as JSON can hold one. Other bad bytes are replaced."""
    try:
        return codecs.lookup_error("surrogatepass")(error)
    except UnicodeError:
        return codecs.replace_errors(error)


codecs.register_error(__name__, _lenient)


class Log:
    def __init__(self, redact: Redactor) -> None:
        self._redact = redact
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
        twin._rest = self._redact.settled(self._redact(twin._rest))
        return twin._whole()

    def text(self) -> str:
        self.write(self._decode(b"", True))
        with self._lock:
            return self._whole()

    def _whole(self) -> str:
        self._cut(spare=0)
        gap = f"\n[{self._dropped:,} characters left out]\n" if self._dropped else ""
        return self._redact(self._head) + gap + self._rest

    def _cut(self, spare: int) -> None:
        """Secrets go first, so that no cut leaves half of one. One may have only begun in the `spare` end."""
        rest = self._redact(self._rest)
        room = max(min(KEPT - len(self._head), len(rest) - spare), 0)
        self._head, self._rest = self._head + rest[:room], rest[room:][-KEPT:]
        self._dropped += len(rest) - room - len(self._rest)
