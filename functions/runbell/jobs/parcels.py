"""JSON of any size between a runner and the stack, though Lambda takes and gives 6 MB at most.

A parcel is a list of handles, whose texts join to make the JSON. A handle that begins with `=` is its own
text. Any other names a part, which is sent or fetched by a call of its own.
"""

import json
from collections.abc import Callable
from typing import Any

Parcel = list[str]
PIECE = 1_000_000
"""Characters. It is escaped as a body and again by the gateway, which can make it four times as long."""
MOST_PIECES = 128


def pack(value: Any, put: Callable[[list[str]], list[str]]) -> Parcel:
    text = json.dumps(value, separators=(",", ":"))
    if len(text) <= PIECE:
        return [f"={text}"]
    if len(text) > PIECE * MOST_PIECES:
        raise ValueError(f"{len(text):,} characters of JSON are too many to pass to or from a runner")
    return put([text[start : start + PIECE] for start in range(0, len(text), PIECE)])


def unpack(parcel: Parcel, get: Callable[[list[str]], list[str]]) -> Any:
    parts = iter(get([each for each in parcel if each[0] != "="]))
    return json.loads("".join(each[1:] if each[0] == "=" else next(parts) for each in parcel))
