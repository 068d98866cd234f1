"""Reads an example, and compares what it expects with how its run ended."""

import json
from difflib import unified_diff
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from runbell.config.reading import read_text
from runbell.config.validation import in_one_line
from runbell.core.operate import views
from runbell.core.store import states
from runbell.parsing import bodies
from runbell.parsing.draft import MAX_BODY, MAX_NESTING, Draft
from runbell.parsing.times import parse_time

SUFFIXES = (".json", ".yaml", ".yml")
_OUTCOME = {"status", "reason", "result"}
_STATUSES = (*states.ENDED, "waiting")
_MOST_LINES = 60
_SHAPE = "an example is an object with `event` and `expect`, and the payload goes in event.data"


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Event(_Strict):
    type: str | None = None
    data: Any = None
    id: str | None = None
    source: str | None = None
    version: str | None = None
    time: str | None = None
    entity: str | None = None
    origin: str | None = None

    def draft(self, default_type: str) -> Draft:
        named = self.model_dump(include={"id", "version", "entity", "origin"})
        time = None if self.time is None else parse_time(self.time)
        return Draft(self.type or default_type, bodies.dump(self.data), self.data, time=time, **named)


class Later(Event):
    """An event that comes after the run's own, for `run.wait`."""

    source: str


# So that an event copied from a past run can be used as it is.
_IGNORED = {*views.Event.model_fields, "runs"} - {*Event.model_fields, "omitted"}


class Example(_Strict):
    event: Event
    expect: Any
    events: list[Later] = []
    answers: dict[str, Any] = {}
    """By the name of the call that asks."""
    trigger: str | None = None
    description: str | None = None

    @field_validator("events", mode="before")
    @classmethod
    def _each_without_bookkeeping(cls, events: Any) -> Any:
        return [*map(cls._without_bookkeeping, events)] if isinstance(events, list) else events

    @field_validator("event", mode="before")
    @classmethod
    def _without_bookkeeping(cls, event: Any) -> Any:
        return {k: v for k, v in event.items() if k not in _IGNORED} if isinstance(event, dict) else event

    @property
    def outcome(self) -> dict[str, Any]:
        """The fields of the run that must be so. Unless it says otherwise, the run must succeed."""
        expect = self.expect
        named = isinstance(expect, dict) and expect and expect.keys() <= _OUTCOME
        if not named or expect.get("status", "succeeded") not in _STATUSES:
            expect = {"result": expect}
        return dict(expect) if expect.get("reason") else {"status": "succeeded", **expect}


def read(path: Path) -> Example:
    """Raises `ValueError`, with the cause."""
    text = read_text(path, MAX_BODY)
    if not text.strip():
        raise ValueError("the file is empty")
    document = bodies.parse((text if path.suffix.lower() == ".json" else _as_json(text)).encode(), "json")
    if not isinstance(document, dict):
        raise ValueError(_SHAPE)
    try:
        return Example.model_validate(document)
    except ValidationError as error:
        raise ValueError(f"{in_one_line(error.errors())} ({_SHAPE})") from None


class _Constructor(SafeConstructor):
    """JSON has no dates, so they stay as they were written."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def _as_json(text: str) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.max_depth = _Constructor, MAX_NESTING
    pieces, size = [], 0
    try:
        for piece in json.JSONEncoder(allow_nan=False, ensure_ascii=False).iterencode(yaml.load(text)):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_BODY:
                raise ValueError("it is over 4 MB once its aliases are expanded")
    except MarkedYAMLError as error:
        cause = error.problem or error.context
        raise ValueError(f"not valid YAML at line {error.problem_mark.line + 1}: {cause}") from None
    except (YAMLError, TypeError, RecursionError) as error:
        raise ValueError(f"not YAML that JSON can hold: {error}") from None
    return "".join(pieces)


def compare(example: Example, run: views.RunInFull) -> list[str]:
    """The lines of a diff, or none if the run is as expected."""
    expected = example.outcome
    actual = {name: getattr(run, name) for name in expected}
    if _lines(expected) == _lines(actual):
        return []
    if run.status != expected.get("status"):
        actual |= {"status": run.status} | ({"reason": run.reason} if run.reason else {})
    lines = list(unified_diff(_lines(expected), _lines(actual), "expected", "actual", lineterm=""))
    if (more := len(lines) - _MOST_LINES) > 0:
        lines[_MOST_LINES:] = [f"and {more:,} more lines"]
    if run.status == "succeeded" and _lines(run.result) == _lines(example.expect):
        lines.append(
            "This `expect` reads as the run's own fields. To mean the result, put it under `result`."
        )
    return lines


def _lines(value: Any) -> list[str]:
    """As text, `true` is not `1`. But `1.0` is, as in JSON."""
    whole = json.loads(json.dumps(value), parse_float=lambda t: int(n) if (n := float(t)).is_integer() else n)
    return json.dumps(whole, indent=2, sort_keys=True, ensure_ascii=False).split("\n")
