"""A process in a group of its own, whose output is read as it is written, and which leaves nothing behind."""

import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from runbell.jobs import strays
from runbell.runtime import raised, scratch

_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; \"$@\"; kill -s KILL 0", "sh")
"""It leads the group. When its input closes, however this process ends, it kills the strays and the group."""
_PIPE = 1024 * 1024
"""The most that a pipe can hold."""


def python(module: str, argument: str, less: str = "") -> list[str]:
    """Calls a module's `main`. It imports from where this process does, `less` one folder."""
    start = "import sys; sys.path[:] = dict.fromkeys(sys.argv[2:] + sys.path)"
    flags = "-uPB" if sys.dont_write_bytecode else "-uP"
    path = (each for each in map(os.path.abspath, sys.path) if each != less)
    return [sys.executable, flags, "-c", f"{start}; from {module} import main; main()", argument, *path]


class Supervised:
    def __init__(
        self, command: Sequence[str], environ: Mapping[str, str], folder: str, pass_fds: Sequence[int]
    ) -> None:
        self._mark = strays.new_mark()
        with ExitStack() as held:
            self.output, written = os.pipe()  # Both stay open here, so the output never reads as ended.
            held.callback(os.close, self.output)
            held.callback(os.close, written)
            os.set_blocking(self.output, False)
            self._written = written
            if sys.platform == "linux":
                with suppress(PermissionError):  # The user's pipes are at their limit.
                    fcntl.fcntl(written, fcntl.F_SETPIPE_SZ, _PIPE)
            guard = [*_GUARD, *python(strays.__name__, self._mark)]
            self._guard = held.enter_context(
                subprocess.Popen(
                    guard, stdin=subprocess.PIPE, stdout=written, stderr=written, process_group=0
                )
            )
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env={**environ, strays.VARIABLE: self._mark, scratch.VARIABLE: scratch.path(self._mark)},
                stdin=subprocess.DEVNULL,
                stdout=written,
                stderr=written,
                pass_fds=pass_fds,
                process_group=self._guard.pid,
            )
            self._held = held.pop_all()

    def read(self) -> bytes:
        """All that has been written and not yet read."""
        os.set_blocking(self._written, True)  # Node unsets this for every writer, and few can bear that.
        try:
            return os.read(self.output, _PIPE)
        except BlockingIOError:
            return b""

    def has_children(self) -> bool:
        return any(each.pid != self.process.pid for each in strays.find(self._mark))

    def kill(self) -> None:
        """Safe from any thread, and more than once: the group's id is ours until `close`."""
        try:
            self._signal(signal.SIGSTOP)  # A child is found by its parent, which must live until then.
            strays.kill(self._mark)
        finally:
            self._signal(signal.SIGKILL)
            self.process.kill()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS says the second of a group of zombies.
            os.killpg(self._guard.pid, number)

    def close(self) -> bytes:
        """Returns the last of its output."""
        with self._held:
            self.kill()
            self.process.wait()
            scratch.remove(scratch.path(self._mark))
            return self.read()

    def cause_of_death(self) -> str:
        return raised.cause_of_death(self.process.returncode)
