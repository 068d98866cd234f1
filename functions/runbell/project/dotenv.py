"""The `.env` beside runbell.yaml, which local commands read and no build does."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dotenv.main import resolve_variables
from dotenv.parser import Binding, parse_stream

from runbell.config.problems import ConfigError, Invalid, problem
from runbell.config.reading import read_text

NAME = ".env"
_LARGEST = 128 * 1024
"""Linux starts no process with a longer variable."""
_AIM = ("RUNBELL_URL", "RUNBELL_TOKEN")
"""A file must not quietly aim a command at production, or lend production's token to `runbell dev`."""


def read(config: Path) -> dict[str, str]:
    """Its variables. Lay the real ones over them."""
    path = config.with_name(NAME)
    if not path.exists() or path.is_dir():  # Some give a virtual environment this name.
        return {}
    try:
        lines = list(parse_stream(io.StringIO(read_text(path, _LARGEST))))
    except Invalid as error:
        raise ConfigError([problem(str(path), getattr(error, "line", 1), error.message, error.fix)]) from None
    if bad := [each for each in lines if _is_bad(each)]:  # Never quoted, as they hold secrets.
        fix = "close its quotes, or begin it with #"
        raise ConfigError(problem(str(path), _line(each), "this is not NAME=value", fix) for each in bad)
    values = resolve_variables(((each.key, each.value) for each in lines if each.key), override=False)
    return {name: value for name, value in values.items() if value is not None and name not in _AIM}


def _is_bad(line: Binding) -> bool:
    return line.error or "\0" in line.original.string or "=" in (line.key or "")


def _line(line: Binding) -> int:
    """The parser counts from the blank lines before it."""
    text = line.original.string
    return line.original.line + text[: len(text) - len(text.lstrip())].count("\n")


@contextmanager
def applied(config: Path) -> Iterator[None]:
    added = {name: value for name, value in read(config).items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
