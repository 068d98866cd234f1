"""Finds and hides the values of a job's connections."""

import json
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from runbell.parsing.text import spellings

HIDDEN = "[redacted]"
TELLING = 8
"""A secret of fewer characters turns up in ordinary data by chance."""
_WORKERS_OWN = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
"""Every job inherits these, and a child may print its environment."""
_SHORTEST_KEY = 40
"""An emulator's are words such as `testing`."""


class Redactor:
    """Hides secrets. A short one cannot be told from data, so it is looked for only in text for people."""

    def __init__(self, secrets: Mapping[str, str] | None = None) -> None:
        self._forms: set[str] = set()
        self._telling: dict[str, str] = {}
        """The forms of those that are long enough, with their names."""
        self.secrets: set[tuple[str, str]] = set()
        """Their names and values."""
        for name, secret in (secrets or {}).items():
            self.add(name, secret)
        for name in _WORKERS_OWN:
            if len(key := os.environ.get(name, "")) >= _SHORTEST_KEY:
                self.add(name, key)

    def add(self, name: str, secret: str) -> None:
        forms = spellings(secret)
        # A program may print it within JSON that is within JSON, or with other ends to its lines.
        looser = {json.dumps(json.dumps(secret)[1:-1])[1:-1], *map(str.strip, secret.splitlines())}
        looser = {form for form in looser if len(form) >= TELLING}
        self._forms = self._forms | looser | {form for form in forms if len(form) >= 4}
        if len(secret.strip()) >= TELLING:
            self._telling |= dict.fromkeys(forms, name)
            self.secrets.add((name, secret))

    def __call__(self, text: str, *, short_too: bool = True) -> str:
        for form in sorted(self._forms if short_too else self._telling, key=len, reverse=True):
            text = text.replace(form, HIDDEN)
        return text

    def settled(self, text: str) -> str:
        """Text that is still being written, less any end of it that may be the start of a secret."""
        begun = (n for form in self._forms for n in range(len(form) - 1, 0, -1) if text.endswith(form[:n]))
        return text[: len(text) - max(begun, default=0)]

    def finds(self, value: Any) -> str | None:
        """The name of a secret that this JSON value holds."""
        if not self._telling:
            return None
        if isinstance(value, dict | list | tuple):
            parts = value.items() if isinstance(value, dict) else value
            return next(filter(None, map(self.finds, parts)), None)
        return next((name for form, name in self._telling.items() if form in str(value)), None)

    def held_in(self, value: Any) -> list[tuple[str, str]]:
        """The name and value of each secret that this JSON value holds."""
        known = sorted(self.secrets)
        return [(name, secret) for name, secret in known if Redactor({name: secret}).finds(value) == name]

    def shown(self, value: Any) -> Any:
        """A JSON value for people. A number can hold a secret too, and cannot be shown in part."""
        shown = self.value(value)
        return HIDDEN if self.finds(shown) else shown

    def value(self, value: Any, *, short_too: bool = False) -> Any:
        """A JSON value with every string redacted."""
        if not self._forms:
            return value
        within = partial(self.value, short_too=short_too)
        if isinstance(value, dict):
            return {within(name): within(each) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [within(each) for each in value]
        return self(value, short_too=short_too) if isinstance(value, str) else value
