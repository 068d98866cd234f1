"""The entries of an agent's transcript, which a job's process writes and the API reads.

An entry that is kept with a step has None for each field that the step's result holds already.
"""

from collections.abc import Mapping
from typing import Any

from runbell.parsing import bodies

Entry = dict[str, Any]
UNHEARD = "unheard"
"""Marks what was to be said to the model in a call that was not kept. The next attempt says it again."""


def unanswered(reserved: Mapping[str, int]) -> Entry:
    return {"role": "model", "error": "no answer was read, so the reservation is charged", **reserved}


def unmarked(entry: Entry) -> Entry:
    return {name: value for name, value in entry.items() if name != UNHEARD}


def fields_in(result: Any) -> Entry:
    """What pydantic-ai's record of a response or a tool call says. Stored entries count on this wording."""
    match result:
        case {"kind": "response", "parts": parts}:
            texts = [part["content"] for part in parts if part["part_kind"] == "text"]
            calls = [part for part in parts if part["part_kind"] == "tool-call"]
            called = [f"{call['tool_name']}({_text(call['args'] or {})})" for call in calls]
            return {"text": "\n\n".join(texts), "calls": "\n".join(called)}
        case {"result": returned}:
            return {"result": _text(returned)}
    return {}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else bodies.encode(value).decode()


def shortened(entry: Entry, result: Any) -> Entry:
    held = fields_in(result)
    return {name: None if held.get(name) == value else value for name, value in entry.items()}


def restored(entry: Entry, result: Any) -> Entry:
    held = fields_in(result)
    return {name: held[name] if value is None else value for name, value in entry.items()}
