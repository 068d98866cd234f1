"""Starts a command's program, and passes on what it prints until it exits."""

import errno
import itertools
import os
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runbell.errors import Fail, Retry
from runbell.runtime import raised, scratch
from runbell.runtime.commands import environment
from runbell.runtime.context import Context
from runbell.runtime.endings import Leaving
from runbell.runtime.link import EngineError

_CHUNK = 1024 * 1024
"""The most that a pipe can hold, so that one read empties it."""
_GLANCE = 0.05
_TAIL = 32 * 1024
"""Bytes in which the last line is looked for. No secret is so long that it reaches from there to the end."""
_LAST_LINE = 300
_BETWEEN_LOOKS = (1, 2, 4, 8)
"""Seconds before each look at whether the run was cancelled. The last repeats."""


class Exited(NamedTuple):
    status: int  # Negative for a signal.
    last_line: str

    def check(self) -> None:
        """A program that was killed may have been anywhere in its work, so that is a crash."""
        text = f"the command {raised.cause_of_death(self.status)}"
        if self.status < 0:
            raise Leaving({"kind": "crash", "error": text})
        if self.status:
            raise Retry(f"{text}: {self.last_line}" if self.last_line else text)


class Program:
    def __init__(self, run: Context) -> None:
        self._run, self._tail = run, b""
        self._begun: dict[int, bytes] = {}
        self.folder = scratch.make()
        self.env = environment.make(run, self.folder)

    def call(self, given: bytes, read: Callable[[bytes], None] | None = None) -> Exited:
        """`read` is handed its standard output as it comes."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)  # A script's `kill 0` reaches this process too.
        process = self._process = self._start(given, subprocess.PIPE if read else subprocess.STDOUT)
        try:
            self._follow(process, read)
        finally:
            self.kill()
            for pipe in list(self._begun):
                self._log(pipe, b"\n", by_line=False)
        lines = self._run.redact(self._tail.decode(errors="replace")).strip().splitlines()
        return Exited(process.wait(), lines[-1].strip()[-_LAST_LINE:] if lines else "")

    def kill(self) -> None:
        """Its children first, as one with its own session and environment is known only by its parent."""
        if self._process.poll() is None:
            import psutil

            with suppress(psutil.Error):
                parent = psutil.Process(self._process.pid)
                parent.suspend()  # Or it would go on to its next line.
                for child in parent.children(recursive=True):
                    with suppress(psutil.Error):
                        child.kill()
        self._process.kill()

    def _start(self, given: bytes, stderr: int) -> subprocess.Popen[bytes]:
        arguments, within = self._run.order["command"]["arguments"], self._run.order["folder"]
        # A file, as a pipe would block on a program that does not read it all.
        with tempfile.TemporaryFile(dir=self.folder) as stdin:
            stdin.write(given)
            stdin.seek(0)
            try:
                return subprocess.Popen(
                    arguments, cwd=within, env=self.env, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr
                )
            except OSError as error:
                if cause := self._why_not(error, arguments[0], Path(within)):
                    raise Fail(f"the command cannot be started: {cause}") from None
                raise

    def _why_not(self, error: OSError, program: str, within: Path) -> str | None:
        """None for what may pass, such as a want of memory."""
        if error.errno == errno.ENOEXEC:
            return f"{program} has no #! line, or was built for another kind of machine"
        if error.errno == errno.EACCES:
            return f"{program} is not executable. Run `chmod +x` on it"
        if error.errno not in (errno.ENOENT, errno.ENOTDIR):
            return None
        if (
            (within / program).is_file()
            if "/" in program
            else shutil.which(program, path=self.env.get("PATH"))
        ):
            return f"the interpreter of {program} is missing. Check its #! line, and that it has LF line ends"
        if "/" in program:
            return f"there is no file {program}"
        if self._run.order["command"]["on_runner"]:
            return f"there is no program {program!r} on the runner's PATH"
        return f"there is no program {program!r} on the PATH. Ship it with the app, or give the job a runner"

    def _follow(self, process: subprocess.Popen[bytes], read: Callable[[bytes], None] | None) -> None:
        """It does not wait for the pipes to close, as a child that is left behind may hold them."""
        with selectors.PollSelector() as pipes:
            for pipe, take in ((process.stdout, read or self._note), (process.stderr, self._note)):
                if pipe:
                    pipes.register(pipe, selectors.EVENT_READ, take)
            has_exited, looks = False, self._looks()
            while not has_exited:
                next(looks)
                if not pipes.get_map():
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_GLANCE)
                has_exited = process.poll() is not None
                for key, _ in pipes.select(0 if has_exited else _GLANCE):
                    if chunk := os.read(key.fd, _CHUNK):
                        self._log(key.fd, chunk, by_line=read is not None)
                        key.data(chunk)
                    else:
                        pipes.unregister(key.fileobj)

    def _log(self, pipe: int, chunk: bytes, *, by_line: bool) -> None:
        """Of two pipes, one must not break into the other's line, where it could cut a secret in two."""
        text = self._begun.pop(pipe, b"") + chunk
        if by_line and 0 < len(text) - (end := text.rfind(b"\n") + 1) < _CHUNK:
            text, self._begun[pipe] = text[:end], text[end:]
        with suppress(OSError):
            sys.stdout.buffer.write(text)

    def _looks(self) -> Iterator[None]:
        """Each turn may find that the run was cancelled. A runner finds that out as it renews its lease."""
        for wait in itertools.chain(_BETWEEN_LOOKS, itertools.repeat(_BETWEEN_LOOKS[-1])):
            until = time.monotonic() + wait
            while time.monotonic() < until or self._run.order["command"]["on_runner"]:
                yield
            with suppress(EngineError):  # A failed read is no reason to stop the work.
                if not self._run.engine.is_held():
                    raise Leaving({"kind": "error", "error": "the run was cancelled, or its lease was lost"})

    def _note(self, chunk: bytes) -> None:
        self._tail = (self._tail + chunk)[-_TAIL:]
