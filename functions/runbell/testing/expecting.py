"""Compares what an example expects with how its run ended."""

import json
from collections.abc import Iterator
from difflib import unified_diff
from typing import TYPE_CHECKING, Any

from runbell.testing.shapes import Example

if TYPE_CHECKING:
    from runbell.core.operate.views import RunInFull

_MOST_LINES = 60
_QUOTED = 400
_NOTHING: Any = object()


def compare(example: Example, run: "RunInFull") -> list[str]:
    """The lines that say how it differs, or none if the run is as expected."""
    lines = _outcome(example, run)
    if lines and run.status != "succeeded":
        return lines
    if "expect_part" in example.expectations:
        part = _whole(example.expect_part)
        lines += _diff(part, _cut(part, _whole(run.result)), "expected part")
    if "expect_text" in example.expectations:
        lines += _shortened([*_missing_text(example.expect_text, run.result, "result")])
    return lines


def _outcome(example: Example, run: "RunInFull") -> list[str]:
    expected = example.outcome
    actual = {name: getattr(run, name) for name in expected}
    if _lines(expected) == _lines(actual):
        return []
    if run.status != expected.get("status"):
        actual |= {"status": run.status} | ({"reason": run.reason} if run.reason else {})
    lines = _diff(expected, actual, "expected")
    if run.status == "succeeded" and _lines(run.result) == _lines(example.expect):
        lines.append(
            "This `expect` reads as the run's own fields. To mean the result, put it under `result`."
        )
    return lines


def _has(part: Any, value: Any) -> bool:
    """An empty object or list stands for itself, so that it cannot pass for anything."""
    if isinstance(part, dict) and part:
        return isinstance(value, dict) and all(
            _has(each, value.get(key, _NOTHING)) for key, each in part.items()
        )
    if isinstance(part, list) and part:
        rest: Iterator[Any] = iter(value if isinstance(value, list) else ())
        return all(any(_has(each, item) for item in rest) for each in part)
    return type(part) is type(value) and bool(part == value)


def _cut(part: Any, value: Any) -> Any:
    """The value less what the part does not ask about, so that a diff shows only what is wrong."""
    if _has(part, value):
        return part
    if isinstance(part, dict) and isinstance(value, dict) and part:
        cut = {key: _cut(each, value[key]) for key, each in part.items() if key in value}
        # A missing key may be there under another spelling.
        return cut if len(cut) == len(part) else value | cut
    return value


def _missing_text(wanted: Any, value: Any, where: str) -> Iterator[str]:
    if isinstance(wanted, list):
        for each in wanted:
            yield from _missing_text(each, value, where)
    elif isinstance(wanted, dict):
        for key, each in wanted.items():
            if isinstance(value, dict) and key in value:
                yield from _missing_text(each, value[key], f"{where}.{key}")
            else:
                yield from (f"{where} has no key {key!r}. It is:", f"  {_quoted(value)}")
    elif not any(_plain(wanted) in _plain(each) for each in _texts(value)):
        yield from (f"{where} does not contain {_quoted(wanted)}. It is:", f"  {_quoted(value)}")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _plain(text: str) -> str:
    """Prose changes its capitals and its line breaks from one run to the next."""
    return " ".join(text.casefold().split())


def _quoted(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _QUOTED else f"{text[:_QUOTED]}... ({len(text):,} characters)"


def _diff(expected: Any, actual: Any, title: str) -> list[str]:
    return _shortened([*unified_diff(_lines(expected), _lines(actual), title, "actual", lineterm="")])


def _shortened(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"and {more:,} more lines"] if more > 0 else lines


def _whole(value: Any) -> Any:
    """`1.0` is `1`, as in JSON."""
    return json.loads(json.dumps(value), parse_float=lambda t: int(n) if (n := float(t)).is_integer() else n)


def _lines(value: Any) -> list[str]:
    """As text, `true` is not `1`."""
    return json.dumps(_whole(value), indent=2, sort_keys=True, ensure_ascii=False).split("\n")
