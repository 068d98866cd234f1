"""What is wrong with a definition, where it is, and the likely fix."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from itertools import islice

from runbell.parsing.text import printable

KeyPath = tuple[str | int, ...]

_LISTED = 20
# Comparing every wrong name with every right one would make a large broken file quadratic.
_COMPARED = 500


@dataclass(frozen=True)
class Problem:
    """`file` is empty and `line` is 0 for a definition that came through the API."""

    file: str
    line: int
    message: str
    fix: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.file else ""
        return printable(f"{place}{self.message}. {self.fix}")


class ConfigError(Exception):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: problem.line)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Invalid(ValueError):
    """A bad value, raised where its place in the file is not known."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(f"{message}: {fix}")
        self.message, self.fix = message, fix


@dataclass(frozen=True)
class Place:
    """A key in one document, against which problems are recorded."""

    file: str = ""
    lines: dict[KeyPath, int] = field(default_factory=dict)
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    unset: set[KeyPath] = field(default_factory=set)  # values whose variable is already reported
    path: KeyPath = ()

    def at(self, *keys: str | int) -> "Place":
        return replace(self, path=(*self.path, *keys))

    @property
    def written(self) -> KeyPath:
        """The path less what the file leaves out: a missing key, or a lone item's index."""
        path: KeyPath = ()
        for key in self.path:
            if (*path, key) in self.lines:
                path = (*path, key)
        return path

    @property
    def line(self) -> int:
        return self.lines.get(self.written, 0)

    def error(self, message: str, fix: str) -> None:
        if self.written not in self.unset:
            self.errors.append(self._problem(message, fix))

    def warn(self, message: str, fix: str) -> None:
        self.warnings.append(self._problem(message, fix))

    def _problem(self, message: str, fix: str) -> Problem:
        keys = ".".join(key[:70] for key in self.path if isinstance(key, str))
        return problem(self.file, self.line, f"{keys}: {message}" if keys else message, fix)


def problem(file: str, line: int, message: str, fix: str) -> Problem:
    sentence = fix[:1].upper() + fix[1:] + ("" if fix.endswith("?") else ".")
    return Problem(file, line, printable(message), printable(sentence))


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word[:100].lower(), by_lower, n=1)
    return by_lower[close[0]] if close else None


def suggest(word: str, choices: Collection[str], otherwise: str = "") -> str:
    if close := closest(word, islice(choices, _COMPARED)):
        return f"did you mean {close!r}?"
    listed = f"use one of {', '.join(choices)}" if 0 < len(choices) <= _LISTED else ""
    return ", or ".join(filter(None, (listed, otherwise))) or "check the spelling"


def show(value: object) -> str:
    """A value as a message quotes it: short, and in YAML's words."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    text = repr(value)
    return text if len(text) <= 100 else f"{text[:97]}..."
