"""The shapes of what is stored for pools and their runners. See `records` for the conventions."""

from runbell.core.store.records import Blob, Row


class Bell(Row, total=False, closed=True):
    """Tells a pool's runners that the line of the trigger `sk` may have a run that can start: see `pools`."""

    job: str
    seq: str  # Changes with each ring.
    since: int  # The first ring since the line last had nothing for a runner.
    resting: bool  # The job's slots are all in use.


class Runner(Row, total=False, closed=True):
    """What one process last said of itself. `sk` is its pool, `#` and its id."""

    name: str
    slots: int
    token: str  # The name of the one that it uses.
    started_at: int
    seen_at: int
    draining: bool
    runs: list[str]  # Those that it held when it last spoke or claimed.
    lacks: list[str]  # The pool's jobs that its copy of the app does not have, and those that it has
    differs: list[str]  # in another version.


class Claim(Row, total=False, closed=True):
    """One attempt that a runner has taken, under an id of the runner's choosing: see `claims`."""

    run: str
    rev: int  # The run's, as it was claimed.
    pool: str
    token: str  # The name of the one that took it, which alone may act on it.
    done: int  # The number of the last operation that changed `state`, with its `reply`.
    reply: Blob  # For a result that is kept elsewhere, only the digest of the request.
    state: Blob
    begun_at: int  # The next is under way, and must not be made twice.


class Part(Row, total=False, closed=True):
    """An attempt's log so far, or something too large to pass in one piece: see `parts`."""

    text: Blob
