"""The entries of an agent's transcript, which a job's process writes and the API reads."""

from collections.abc import Mapping
from typing import Any

Entry = dict[str, Any]


def unanswered(reserved: Mapping[str, int]) -> Entry:
    return {"role": "model", "error": "no answer was read, so the reservation is charged", **reserved}
