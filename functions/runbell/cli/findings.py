"""What one of the doctor's checks can find."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from runbell.cli.target import Target


@dataclass(frozen=True)
class Finding:
    status: str
    detail: str
    fix: str | None = None
    """A command."""


Check = Callable[[Target], Iterator[Finding]]
ok = partial(Finding, "ok")
warning = partial(Finding, "warning")
problem = partial(Finding, "problem")
unchecked = partial(Finding, "unchecked")
