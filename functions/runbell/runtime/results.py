"""What a job or an action returns, as the JSON that is kept of it."""

import dataclasses
import json
from collections.abc import Mapping, Set
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from runbell.parsing import bodies
from runbell.parsing.draft import MAX_NESTING
from runbell.run import Event
from runbell.runtime.outcomes import Outcomes
from runbell.runtime.raised import describe

MAX_RESULT = 256 * 1024


def kept(result: Any, limit: int = MAX_RESULT) -> Any:
    """Plain data, with none of the job's own objects left in it. Raises `BodyError` with the cause."""
    try:
        raw = bodies.dump(plain(result))
    except bodies.BodyError:
        raise
    except Exception as error:  # Reading an object runs its code.
        raise bodies.BodyError(f"reading it raised {describe(error)}") from None
    if len(raw) > limit:
        most = f"{limit >> 20} MB" if limit >> 20 else f"{limit >> 10} KB"
        raise bodies.BodyError(f"it is {len(raw):,} bytes as JSON, and the limit is {most}")
    return json.loads(raw)


def plain(value: Any, depth: int = 0) -> Any:
    """What it does not know is left for `dump` to refuse. pydantic's own would drain a generator."""
    if value is None or isinstance(value, str | int | float):
        return value
    if depth > MAX_NESTING:
        raise bodies.BodyError(f"it holds itself, or nests deeper than {MAX_NESTING} levels")
    if isinstance(value, Mapping):
        named = {_key(name, depth): plain(each, depth + 1) for name, each in value.items()}
        if len(named) < len(value):
            raise bodies.BodyError("two keys of one dict are the same as text")
        return named
    if isinstance(value, list | tuple | Outcomes):
        return [plain(each, depth + 1) for each in value]
    if isinstance(value, Set):  # Sorted, so that equal sets are equal results.
        items = [plain(each, depth + 1) for each in value]
        return sorted(items, key=lambda each: (0, each) if isinstance(each, int | float) else (1, str(each)))
    if isinstance(value, Decimal | UUID):
        return str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Enum):
        return plain(value.value, depth)
    if hasattr(type(value), "model_dump"):  # pydantic's, which is slow to import.
        return plain(value.model_dump(mode="json"), depth)
    if isinstance(value, Event):  # Its `data` is its body, parsed.
        return plain({name: each for name, each in vars(value).items() if name != "body"}, depth)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, depth)
    return value


def _key(name: Any, depth: int) -> Any:
    made = plain(name, depth + 1)
    if made is None or isinstance(made, int | float):
        return json.dumps(made)
    return name if isinstance(made, list | dict) else made
