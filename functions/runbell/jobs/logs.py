"""An attempt's log: what the job logs or prints, without its secrets and of bounded size."""

import io
import json
import logging
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from typing import Any
from urllib.parse import quote

KEPT = 32 * 1024
"""Characters kept from the start of a log, and as many from its end."""
TELLING = 8
"""A secret of fewer characters turns up in ordinary data by chance."""
_ENGINE = re.compile(r"runbell$|botocore|boto3|urllib3|httpx|httpcore")  # HTTP clients log whole URLs.


class Redactor:
    """Hides secrets. A short one cannot be told from data, so it is looked for only in text for people."""

    def __init__(self) -> None:
        self._forms: set[str] = set()
        self._telling: dict[str, str] = {}
        """The forms of those that are long enough, with their names."""

    def add(self, name: str, secret: str) -> None:
        """Also hides it as JSON, `repr` and a URL would spell it."""
        spelled = json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret)
        forms = {secret, secret.strip(), quote(secret, safe=""), *(each[1:-1] for each in spelled)}
        self._forms |= {form for form in forms if len(form) >= 4}
        self._telling |= dict.fromkeys(forms if len(secret.strip()) >= TELLING else (), name)

    def __call__(self, text: str, *, short_too: bool = True) -> str:
        for form in sorted(self._forms if short_too else self._telling, key=len, reverse=True):
            text = text.replace(form, "[redacted]")
        return text

    def finds(self, value: Any) -> str | None:
        """The name of a secret that this JSON value holds."""
        if not self._telling:
            return None
        if isinstance(value, dict | list | tuple):
            parts = value.items() if isinstance(value, dict) else value
            return next(filter(None, map(self.finds, parts)), None)
        return next((name for form, name in self._telling.items() if form in str(value)), None)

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


class _Relay(io.TextIOBase):
    """Stands in for stdout. A handler that keeps it, as one made at import does, follows each attempt."""

    to: "Log | None" = None

    def write(self, text: str) -> int:
        return len(text) if self.to is None else self.to.write(text)


_relay = _Relay()


class Log(io.TextIOBase):
    def __init__(self, redact: Redactor, copy: Callable[[str], None] = lambda text: None) -> None:
        """`copy` gets the start of the log as it is written, for when the process does not survive."""
        self._redact, self._copy = redact, copy
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._room, self._tail_size, self._dropped = KEPT, 0, 0

    def write(self, text: str) -> int:
        rest = self._redact(text)
        if self._room:
            first, rest = rest[: self._room], rest[self._room :]
            self._head.append(first)
            self._room -= len(first)
            self._copy(first)
        if rest:
            self._dropped += max(0, len(rest) - KEPT)
            self._tail.append(rest[-KEPT:])
            self._tail_size += len(self._tail[-1])
            while self._tail_size > KEPT:
                self._tail_size -= (size := len(self._tail.popleft()))
                self._dropped += size
        return len(text)

    def text(self) -> str:
        gap = [f"\n[{self._dropped:,} characters left out]\n"] if self._dropped else []
        return self._redact("".join([*self._head, *gap, *self._tail]))

    def logger(self) -> "JobLogger":
        logger = logging.Logger("job", logging.DEBUG)
        logger.addHandler(self._handler())
        return JobLogger(logger)

    def _handler(self) -> logging.Handler:
        handler = logging.StreamHandler(self)
        handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
        handler.addFilter(lambda record: not _ENGINE.match(record.name))
        return handler

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """Take in what is printed or sent to the root logger, which would otherwise go out unredacted."""
        root = logging.getLogger()
        before = root.handlers, root.level, _relay.to
        root.handlers, _relay.to = [self._handler()], self
        root.setLevel(logging.INFO)
        try:
            with redirect_stdout(_relay), redirect_stderr(_relay):
                yield
        finally:
            root.handlers, level, _relay.to = before
            root.setLevel(level)


class JobLogger(logging.LoggerAdapter[logging.Logger]):
    """A logger that also takes fields, as in `run.log.info("paid", invoice=7)`, and can be called."""

    def log(self, level: int, msg: object, *args: object, **given: Any) -> None:
        standard = {
            name: given.pop(name) for name in ("exc_info", "stack_info", "stacklevel") if name in given
        }
        if fields := {**(given.pop("extra", None) or {}), **given}:
            pairs = " ".join(f"{name}={value!r}" for name, value in fields.items())
            msg = f"{msg} {pairs.replace('%', '%%') if args else pairs}"
        self.logger.log(level, msg, *args, **standard)

    def __call__(self, msg: object, *args: object, **fields: Any) -> None:
        self.info(msg, *args, **fields)
