"""A whole Runbell stack on this machine, for as long as a `with` block lasts."""

import contextlib
import json
import multiprocessing
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

from runbell.config.loader import Config, load
from runbell.config.problems import ConfigError, Problem
from runbell.dev.emulator import LOOPBACK, without_aws
from runbell.project import dotenv
from runbell.runtime import imports

Entry = dict[str, Any]
_MAX_LINE = 64 * 1024


class DevError(Exception):
    """The local stack could not start, or has stopped."""


class Stack:
    """`environ` replaces this process's environment, for secrets, the token, `${NAME}` and jobs.
    The app's `.env` lies under it.

    `on_entry` is called, on other threads, with each line of the log and each alert. An entry's
    `message` says what it is: `sns` (an alert), `output` (a plain line, in `text`) or what the engine logged.
    """

    url: str
    config: Config
    variables: dict[str, str]
    """`RUNBELL_*`, and the `AWS_*` that reach the emulator."""

    def __init__(
        self,
        config: Path | str,
        port: int = 0,
        workers: int = 4,
        environ: Mapping[str, str] | None = None,
        on_entry: Callable[[Entry], None] = lambda entry: None,
    ) -> None:
        if workers < 1 or not 0 <= port <= 65535:
            raise DevError("There must be at least one worker, and the port must be from 0 to 65535.")
        self.path, self._port, self._workers, self._on_entry = Path(config), port, workers, on_entry
        self._environ = dict(os.environ if environ is None else environ)
        self.token = self._environ.get("RUNBELL_TOKEN") or secrets.token_urlsafe(24)
        self.log: deque[Entry] = deque(maxlen=1000)
        """The latest entries."""
        self.failure: str | None = None
        """Why the stack stopped by itself."""
        self._alerts: list[Entry] = []
        self._pids: list[int] = []
        self._replies: SimpleQueue[dict[str, str] | str | None] = SimpleQueue()

    def __enter__(self) -> Self:
        self.config, environ = self._load()
        with contextlib.ExitStack() as self._cleanup:
            self._spawn()
            variables = {
                "RUNBELL_PUBLIC_URL": self.url,
                "RUNBELL_APP": str(self.config.folder.resolve()),
                "RUNBELL_WORKER_TIMEOUT": str(self.config.worker_seconds),
                "RUNBELL_ALERT_FORMAT": "standard",
                "RUNBELL_LOCAL": "1",
                imports.VARIABLE: str(self._scratch / "imports"),
            }
            self._order(environ, variables=variables, token=self.token, workers=self._workers)
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        failure = self.failure
        self._cleanup.close()
        self.failure = failure  # An end that was asked for is none.

    def worker_pids(self) -> list[int]:
        return list(self._pids)

    def alerts(self) -> list[Entry]:
        """The JSON messages read back from SNS, oldest first."""
        return list(self._alerts)

    def reload(self) -> None:
        """Apply the file again and replace the workers. After a `ConfigError` nothing has changed."""
        config, environ = self._load()
        # On AWS the worker's Python may be newer, so this is only a warning. Here it is the same one.
        if broken := [warning for warning in config.warnings if "does not compile" in warning.message]:
            raise ConfigError(broken)
        before, self.config = self.config, config
        try:
            self._order(environ)
        except ConfigError:
            self.config = before
            raise

    def _load(self) -> tuple[Config, dict[str, str]]:
        environ = dotenv.read(self.path) | self._environ
        return load(self.path, environ=environ), without_aws(environ)

    def _spawn(self) -> None:
        self._channel, theirs = multiprocessing.Pipe()
        self._cleanup.callback(self._channel.close)
        with theirs, _bind(self._port) as listener:
            self.url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
            scratch = self._scratch = Path(tempfile.mkdtemp(prefix="runbell-"))
            self._cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
            passed = (theirs.fileno(), listener.fileno())
            program = "from runbell.dev.host import main; main()"
            self._host = subprocess.Popen(
                [sys.executable, "-P", "-c", program, *map(str, passed), scratch],
                env=without_aws(self._environ) | {"PYTHONUNBUFFERED": "1"},
                pass_fds=passed,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        threading.Thread(target=self._read_output, daemon=True).start()
        reader = threading.Thread(target=self._read_channel, daemon=True)
        reader.start()
        self._cleanup.callback(reader.join)
        self._cleanup.callback(self._kill)

    def _kill(self) -> None:
        # The state is scratch, so nothing gains from a gentler end, and a stuck job cannot delay this one.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._host.pid, signal.SIGKILL)
        self._host.wait()

    def _order(self, environ: dict[str, str], **order: Any) -> None:
        with contextlib.suppress(OSError):  # If the host is gone, its reader says why.
            self._channel.send(order | {"workspaces": self.config.workspaces, "environ": environ})
        if self.failure or (variables := self._replies.get()) is None:
            raise DevError(self.failure)
        if isinstance(variables, str):
            raise ConfigError([Problem("", 0, f"A deploy would be refused: {variables}", "")])
        self.variables = variables

    def _read_channel(self) -> None:
        failure = "The local stack ended unexpectedly."
        with contextlib.suppress(EOFError, OSError):
            while True:
                match self._channel.recv():
                    case "ready" | "refused", variables:
                        self._replies.put(variables)
                    case "workers", pids:
                        self._pids = pids
                    case "alert", alert:
                        self._alerts.append(alert)
                        self._note({"message": "sns"} | alert)
                    case "failed", reason:
                        failure = reason
        self.failure = failure
        self._replies.put(None)

    def _read_output(self) -> None:
        assert self._host.stdout
        with self._host.stdout as output:
            while line := output.readline(_MAX_LINE):
                entry = _parse(line.decode(errors="replace").rstrip("\r\n"))
                if entry:
                    self._note(entry)

    def _note(self, entry: Entry) -> None:
        self.log.append(entry)
        with contextlib.suppress(OSError):  # A closed terminal must not block the handlers' output.
            self._on_entry(entry)


def _parse(line: str) -> Entry | None:
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(line):
            case {"_aws": _}:  # metrics, for CloudWatch
                return None
            case {"message": str()} as entry:
                return dict(entry)
    return {"message": "output", "text": line}


def _bind(port: int) -> socket.socket:
    """Bound but not yet listening, so that callers are refused until the stack is ready."""
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((LOOPBACK, port))
    except OSError as error:
        listener.close()
        raise DevError(f"Cannot use port {port}: {error.strerror}. Choose another with --port.") from None
    return listener
