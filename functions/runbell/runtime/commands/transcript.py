"""A coding agent's transcript. It has no steps to go with, so only its start and its end are kept."""

from typing import Any

from runbell.parsing.transcripts import Entry
from runbell.runtime.agents.transcript import Transcript
from runbell.runtime.redactor import Redactor

KEPT = 64 * 1024
"""Characters kept from the start, and as many from the end."""


class Bounded(Transcript):
    """It is whole after every `add`, so it can be kept however the attempt ends."""

    def __init__(self, entries: list[Entry], redact: Redactor) -> None:
        super().__init__(entries, redact)
        self._head = self._head_size = self._tail_size = 0
        self._gap: Entry = {"role": "gap", "entries": 0}

    def add(self, role: str, **fields: Any) -> None:
        super().add(role, **fields)
        entries, size = self.unkept, len(str(self.unkept[-1]))
        if self._head_size < KEPT:
            self._head, self._head_size = self._head + 1, self._head_size + size
            return
        self._tail_size += size
        while self._tail_size > KEPT:
            if not self._gap["entries"]:
                entries.insert(self._head, self._gap)
            self._tail_size -= len(str(entries.pop(self._head + 1)))
            self._gap["entries"] += 1
