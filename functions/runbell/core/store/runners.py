"""The runners that have been heard from, and how their copies of the app compare with the deployed one."""

from collections.abc import Iterator, Mapping

from runbell.aws.writes import Delete, Key, Update
from runbell.core.store import keys
from runbell.core.store.engine import Engine
from runbell.core.store.names import Names
from runbell.core.store.runner_records import Runner
from runbell.parsing.times import DAY, MINUTE, SECOND

MOST_SLOTS = 100
_GONE = 2 * MINUTE + 30 * SECOND
"""A runner reports each minute."""
_LISTED = DAY


def _key(workspace: str, pool: str, id: str) -> Key:
    return Key(keys.partition(workspace, "runner"), f"{pool}#{id}")


def seeing(engine: Engine, workspace: str, pool: str, id: str, said: Runner) -> Update:
    now = engine.now()
    changes: Runner = {"seen_at": now, "ttl": keys.ttl(now + _LISTED)}
    return Update(_key(workspace, pool, id), changes | said, default={"started_at": now})


def forget(engine: Engine, workspace: str, pool: str, id: str) -> None:
    engine.table.write(Delete(_key(workspace, pool, id)))


def every(engine: Engine, workspace: str, pool: str | None = None) -> Iterator[Runner]:
    low, high = (f"{pool}#", f"{pool}#~") if pool else (None, None)
    stored = engine.table.query(keys.partition(workspace, "runner"), low=low, high=high)
    return (each for each in stored if not keys.expired(each, engine.now()))


def is_online(runner: Runner, now: int) -> bool:
    return now - runner["seen_at"] < _GONE


def name_in(jobs: Mapping[str, str], job: str, called: Names) -> str | None:
    """What a copy of the app calls the job of this identity. It may be from before a rename."""
    former = (name for name, identity in called.former.get("job", {}).items() if identity == job)
    return next((name for name in (called.shown("job", job), *former) if name in jobs), None)
