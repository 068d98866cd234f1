"""A person at a job that is called in their own process: its breakpoints, its failure, and its output."""

import bdb
import codecs
import os
import pdb
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TextIO
from unittest.mock import patch

from runbell.errors import Exit, TimedOut
from runbell.parsing.text import printable
from runbell.runtime import endings, raised, timeouts
from runbell.runtime.redactor import Redactor

_GLANCE = 0.05
Output = Callable[[bool], AbstractContextManager[None]]
"""Takes a job's streams, and is told whether to echo them in place of logging them."""


@dataclass
class Wishes:
    echo: bool = False
    """Jobs write to standard error, and not to their log."""
    post_mortem: bool = False
    """The debugger opens where a job raises."""
    is_command: bool = False
    """Runbell has the terminal to itself. Under pytest, the streams are pytest's to swap at a prompt."""


wishes = Wishes()


@contextmanager
def watched(echo: bool = False, post_mortem: bool = False) -> Iterator[None]:
    with patch.multiple(wishes, echo=echo, post_mortem=post_mortem, is_command=True):
        yield


@contextmanager
def echoing(fd: int, redact: Redactor) -> Iterator[None]:
    """Copies a file to standard error as it grows, less its secrets and what would act on a terminal."""
    decode, is_over = codecs.getincrementaldecoder("utf-8")("replace").decode, threading.Event()

    def follow(to: TextIO) -> None:
        place, rest, is_last = 0, "", False
        while not is_last:
            is_last = is_over.wait(_GLANCE)
            new = os.pread(fd, os.fstat(fd).st_size - place, place)
            place += len(new)
            text = redact(rest + decode(new, is_last))
            settled = text if is_last else redact.settled(text)
            rest = text[len(settled) :]
            lines = settled.replace("\r\n", "\n").expandtabs(4).split("\n")
            print(*map(printable, lines), sep="\n", end="", file=to, flush=True)

    with open(os.dup(2), "w", errors="backslashreplace") as stream:
        (thread := threading.Thread(target=follow, args=(stream,), daemon=True)).start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()


class _Preceded:
    """Calls `first` and then `hook`. It adds no frame, as a debugger stops in whatever called it."""

    def __init__(self, first: Callable[[], None], hook: Callable[..., Any]) -> None:
        self._first, self._hook = first, hook

    @property
    def __call__(self) -> Callable[..., Any]:
        self._first()
        return self._hook


class Debugger:
    """For one attempt. Once a person has stopped in it, it has no timeout, and they see what it prints."""

    def __init__(self, output: Output, redact: Redactor) -> None:
        self._output, self._redact = output, redact
        self._taken, self._has_stopped, self._is_busy = ExitStack(), False, False
        self._error: BaseException | None = None

    @contextmanager
    def standing_by(self) -> Iterator[None]:
        """Takes the streams, until a person needs them."""
        is_off = os.environ.get("PYTHONBREAKPOINT") == "0"
        hook = sys.breakpointhook if is_off else _Preceded(self._stop, sys.breakpointhook)
        with (
            self._taken,
            patch.object(sys, "breakpointhook", hook),
            patch.object(pdb, "set_trace", _Preceded(self._stop, pdb.set_trace)),
            patch.object(pdb.Pdb, "interaction", self._around(pdb.Pdb.interaction)),
        ):
            self._taken.enter_context(self._output(wishes.echo))
            yield

    def _around(self, interaction: Callable[..., None]) -> Callable[..., None]:
        """Only the prompt has the terminal itself. When the job goes on, its output is echoed."""

        def prompt(*args: Any) -> None:
            if self._is_busy or not wishes.is_command:  # A prompt within a prompt, or a step into `_stop`.
                interaction(*args)
                return
            self._stop()
            with patch.object(self, "_is_busy", True):
                interaction(*args)
            self._taken.enter_context(self._output(True))

        return prompt

    def _stop(self) -> None:
        with patch.object(self, "_is_busy", True):
            timeouts.lift()
            self._has_stopped = True
            self._taken.close()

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
        if isinstance(error, endings.Leaving) and error.__cause__:  # An action raised it.
            error = error.__cause__
        is_leaving = isinstance(error, Exit) and not isinstance(error, TimedOut)
        if wishes.post_mortem and not (is_leaving or endings.is_clean_exit(error)):
            self._error = next(endings.leaves(error))

    def look_back(self) -> None:
        """Once the job has ended, and its traceback has been written."""
        if self._error is not None:
            self._stop()
            error = printable(self._redact(raised.describe(self._error)))
            print(f"Stopped where the job raised {error}", file=sys.stderr)
            pdb.post_mortem(self._error.__traceback__)
