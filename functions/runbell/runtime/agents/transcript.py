"""What an attempt adds to its run's transcript: without secrets, and with each field of bounded size."""

from typing import Any

from pydantic_core import to_jsonable_python

from runbell.parsing import bodies, transcripts
from runbell.parsing.transcripts import Entry
from runbell.runtime.redactor import Redactor

MAX_TEXT = 8 * 1024


class Transcript:
    """Entries wait in `unkept` for the next step. Those that are left at the end go with the attempt."""

    def __init__(self, unkept: list[Entry], redact: Redactor) -> None:
        self.unkept, self._redact = unkept, redact

    def add(self, role: str, **fields: Any) -> None:
        self.unkept.append(
            {"role": role} | {n: self._clip(v) for n, v in fields.items() if v not in (None, "")}
        )

    def say(self, role: str, **fields: Any) -> None:
        """To the model, in its next call."""
        self.add(role, **fields, **{transcripts.UNHEARD: True})

    def beside(self, result: Any) -> list[Entry]:
        """As they are kept with a step that has this result."""
        entries = list(map(transcripts.unmarked, self.unkept))
        return [*entries[:-1], *(transcripts.shortened(last, result) for last in entries[-1:])]

    def _clip(self, value: Any) -> Any:
        if isinstance(value, int):
            return value
        text = self._redact(as_text(value))  # First, so that the cut cannot leave half a secret.
        more = len(text) - MAX_TEXT
        return f"{text[:MAX_TEXT]} [{more:,} characters left out]" if more > 0 else text


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return bodies.encode(value, default=as_json, skipkeys=True).decode()


def as_json(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", serialize_unknown=True)
