"""What the core is handed: clients, settings, the clock and randomness."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from random import Random, SystemRandom
from typing import Any, TypeVar

from runbell.aws.clients import Clients
from runbell.aws.queue import Queue
from runbell.aws.table import Table
from runbell.aws.writes import Key
from runbell.parsing.times import SECOND

T = TypeVar("T")
R = TypeVar("R")
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def _wall_clock() -> int:
    return time.time_ns() // 1_000_000


def _sleep(duration: int) -> None:
    time.sleep(duration / SECOND)


@dataclass(eq=False, repr=False)
class Engine:
    """It has no repr, as its cache holds secrets."""

    settings: Mapping[str, str]
    """The `RUNBELL_*` variables."""
    clients: Clients = field(default_factory=Clients)
    now: Callable[[], int] = _wall_clock
    random: Random = field(default_factory=SystemRandom)
    threads: int = 16
    owns_process: bool = True
    """False under the harness, which shares its process with the test and calls jobs in it."""
    job_variables: dict[Any, dict[str, str | None]] = field(default_factory=dict)
    """Under the harness, what each job has done to `os.environ`."""
    network: Any = None
    """Under the harness, what stands in for `network.Network`."""
    cache: dict[Any, tuple[int, Any]] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    """Metrics that the handler has yet to publish."""
    posted: set[Key] = field(default_factory=set)
    """Recipients with letters for this beat to send. The due index may not show them yet."""
    sleep: Callable[[int], None] = _sleep
    """For so many milliseconds. The harness's clock moves only when its test says so."""
    skipped: Callable[[], int] = lambda: 0
    """How far `runbell dev` has put the clock ahead of the real one, by which signatures are dated."""
    witness: Callable[[str, str, str], None] = lambda address, title, text: None
    """Shows the harness and `runbell dev` each message that a person has been sent."""

    def __post_init__(self) -> None:
        self.table = Table(self.clients, self.settings["RUNBELL_TABLE"])
        self._last_stamp = 0
        self._stamping = threading.Lock()

    def queue(self, name: str) -> Queue:
        return Queue(self.clients, self.settings[f"RUNBELL_{name.upper()}_QUEUE"])

    @property
    def local(self) -> bool:
        return self.settings.get("RUNBELL_LOCAL") == "1"

    @property
    def worker_timeout(self) -> int:
        return int(self.settings.get("RUNBELL_WORKER_TIMEOUT", 900)) * SECOND

    def stamp(self) -> str:
        """A unique id of 20 hex digits that sorts by time, and by order within this process."""
        with self._stamping:
            self._last_stamp = max(self._last_stamp + 1, self.now() * 1000)
            return f"{self._last_stamp:013x}{self.random.getrandbits(28):07x}"

    def cached(self, key: Any, age: int, load: Callable[[], T]) -> T:
        loaded_at, value = self.cache.get(key, (None, None))
        now = self.now()
        if loaded_at is None or not 0 <= now - loaded_at < age:
            if len(self.cache) > 10_000:  # Strangers choose the names that ingest looks up.
                self.cache.clear()
            value = load()
            self.cache[key] = (now, value)
        return value  # type: ignore[return-value]

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """`work` on every item, side by side."""
        listed = list(items)
        if len(listed) < 2 or self.threads == 1:
            return [work(item) for item in listed]
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(work, listed))


_current: Engine | None = None


def current() -> Engine:
    """The engine of this process, kept between invocations."""
    global _current
    if _current is None:
        settings = {name: value for name, value in os.environ.items() if name.startswith("RUNBELL_")}
        # Given Lambda's keys, botocore does not set up its other sources of them, each with a TLS context.
        keys = {name.lower(): os.environ[name] for name in _KEYS if name in os.environ}
        _current = Engine(settings, Clients(**keys))
    return _current


def use(engine: Engine | None) -> Engine | None:
    """Make the handlers use `engine`, and return the one that they used before."""
    global _current
    previous, _current = _current, engine
    return previous
