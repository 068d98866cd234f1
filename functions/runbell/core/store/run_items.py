"""A run's item as it is first written, and how it is found. `runs` changes it from there."""

from collections.abc import Iterable

from runbell.aws.queue import Message
from runbell.aws.writes import Item, Key, Put
from runbell.core.store import due, keys, states
from runbell.core.store.engine import Engine
from runbell.core.store.errors import NotFound
from runbell.core.store.telemetry import recoverable
from runbell.parsing.times import MINUTE

HINT_GRACE = MINUTE
"""A run that no worker has taken by then is parked at its gate, which paces further hints."""


def runs_partition(workspace: str, trigger: str) -> str:
    return keys.partition(workspace, "run", trigger)


def run_id(stamp: str, trigger: str) -> str:
    return f"{stamp[: keys.STAMP]}_{trigger}"


def run_key(workspace: str, run_id: str) -> Key:
    return Key(runs_partition(workspace, run_id[keys.STAMP + 1 :]), run_id)


def get(engine: Engine, workspace: str, run_id: str) -> Item:
    run = engine.table.get(run_key(workspace, run_id)) if keys.is_id(run_id) else None
    if run is None or keys.expired(run, engine.now()):
        raise NotFound(f"there is no run {run_id!r}")
    return run


def state_keys(key: Key, status: str, reason: str | None, unresolved: bool = False) -> Item:
    label = states.label(status, reason, unresolved)
    workspace, _, trigger = key.pk.split("#")
    return {
        "state_key": label and keys.partition(workspace, label),
        "trigger_state_key": label and keys.partition(workspace, label, trigger),
    }


def new(
    engine: Engine, event: Item, route: Item, stamp: str, skip: str | None = None, **fields: object
) -> Put:
    """A run of `route`, which has a trigger's `name` and `job`: queued, or skipped for the reason given."""
    workspace, now = keys.workspace_of(event), engine.now()
    key = run_key(workspace, run_id(stamp, route["name"]))
    item: Item = {
        "list": keys.partition(workspace, "runs"),
        "rev": 0,
        "job": route["job"],
        "event": event["sk"],
        "event_id": event.get("id"),
        "retention": event["retention"],
        "created_at": now,
        **fields,
    }
    if skip is None:
        return Put(key, item | {"status": "queued", **due.at(due.WORK, key, now + HINT_GRACE)})
    ended = {"status": "skipped", "reason": skip, "ended_at": now, "ttl": keys.ttl(now + event["retention"])}
    return Put(key, item | ended | state_keys(key, "skipped", skip))


def stored(put: Put) -> Item:
    return {name: value for name, value in put.item.items() if value is not None} | put.key._asdict()


def attempt_at(run: Item) -> int:
    """When the latest attempt began."""
    return int(run.get("attempt_at") or run["started_at"])


def is_occurrence(run: Item) -> bool:
    return "scheduled_for" in run and "replay_of" not in run


def is_replayed(engine: Engine, run: Item) -> bool:
    """A replay that was itself skipped or cancelled has not taken the run's place."""
    if "replayed_by" not in run:
        return False
    replay = engine.table.get(run_key(keys.workspace_of(run), run["replayed_by"]))
    return replay is not None and replay["status"] not in ("skipped", "cancelled")


def hint(workspace: str, run_id: str) -> Item:
    return {"workspace": workspace, "run": run_id}


def post(engine: Engine, hints: Iterable[Item]) -> None:
    engine.queue("runs").send(*hints, tenant=_tenant)


def _tenant(hint: Message) -> str:
    """A trigger's grants are a tenant of their own, so that no slot stands idle behind its new runs."""
    return f"{hint['workspace']}{hint['run'][keys.STAMP :]}{'!' if 'grant' in hint else ''}"


def send_hints(engine: Engine, runs: Iterable[Key]) -> None:
    with recoverable("sending hints"):
        post(engine, (hint(key.pk.partition("#")[0], key.sk) for key in runs))


def arrival(run: Item) -> int:
    """An event that is matched late is judged by when it came. A replay is a new decision, made now."""
    return int(run["created_at"]) if "replay_of" in run else keys.time_of(run["event"])
