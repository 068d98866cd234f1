"""A person at a job that is called in their own process: its breakpoints, its failure, and its output."""

import bdb
import os
import pdb
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from runbell.errors import Exit, TimedOut
from runbell.runtime import endings, raised, timeouts


@dataclass
class Wishes:
    echo: bool = False
    """Jobs write to standard error, and not to their log."""
    post_mortem: bool = False
    """The debugger opens where a job raises."""


wishes = Wishes()


@contextmanager
def watched(echo: bool, post_mortem: bool) -> Iterator[None]:
    with patch.multiple(wishes, echo=echo, post_mortem=post_mortem):
        yield


class _Preceded:
    """Calls `first` and then `hook`. It adds no frame, as a debugger stops in whatever called it."""

    def __init__(self, first: Callable[[], None], hook: Callable[..., Any]) -> None:
        self._first, self._hook = first, hook

    @property
    def __call__(self) -> Callable[..., Any]:
        self._first()
        return self._hook


class Debugger:
    """For one attempt. Once a person has stopped in it, it has their streams back, and no timeout."""

    def __init__(self) -> None:
        self._output, self._has_stopped = ExitStack(), False

    @contextmanager
    def standing_by(self, output: AbstractContextManager[None]) -> Iterator[None]:
        """`output` takes the streams, until a person needs them."""
        is_off = os.environ.get("PYTHONBREAKPOINT") == "0"
        hook = sys.breakpointhook if is_off else _Preceded(self._stop, sys.breakpointhook)
        with (
            self._output,
            patch.object(sys, "breakpointhook", hook),
            patch.object(pdb, "set_trace", _Preceded(self._stop, pdb.set_trace)),
        ):
            self._output.enter_context(output)
            yield

    def _stop(self) -> None:
        timeouts.lift()
        self._has_stopped = True
        self._output.close()

    def begin(self) -> None:
        """A debugger that is attached already may stop anywhere, without a word."""
        if isinstance(getattr(sys.gettrace(), "__self__", None), bdb.Bdb):
            self._stop()
        elif "pydevd" in sys.modules:  # That of VS Code and PyCharm, which needs no streams.
            timeouts.lift()

    def on_error(self, error: BaseException) -> None:
        """To quit the debugger is to interrupt. As a job's error, it would be retried."""
        is_quit = isinstance(error, bdb.BdbQuit) or repr(type(error)) == "<class '_pytest.outcomes.Exit'>"
        if self._has_stopped and is_quit:
            raise KeyboardInterrupt from None
        is_meant = (isinstance(error, Exit) and not isinstance(error, TimedOut)) or endings.is_clean_exit(
            error
        )
        if wishes.post_mortem and not is_meant:
            self._stop()
            print(raised.trace(error), end="", file=sys.stderr)
            pdb.post_mortem(next(endings.leaves(error)).__traceback__)
