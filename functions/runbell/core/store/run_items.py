"""A run's item as it is first written, and how it is found. `moves` changes it from there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from runbell.aws.queue import Message
from runbell.aws.writes import ABSENT, Key, present
from runbell.core.store import due, keys, states
from runbell.core.store.engine import Engine
from runbell.core.store.errors import NotFound
from runbell.core.store.states import Reason, Status
from runbell.core.store.telemetry import recoverable
from runbell.parsing.times import HOUR, MINUTE, SECOND

if TYPE_CHECKING:
    from runbell.config.compiled import Matching
    from runbell.core.store.hints import DueHint, RunHint
    from runbell.core.store.records import Event, Line, Row, Run


POOLED: Run = {"v": 5}
"""Marks a run of a pool: earlier code would make its attempts on Lambda."""
BACKFILLED: Run = {"v": 6}
"""Marks a run of a backfill: earlier code would skip it as missed, or start it out of turn."""
HINT_GRACE = MINUTE
"""A run that no worker has taken by then joins its line, which paces further hints."""


def durable(run: Run) -> Run:
    """Marks a run with a `journal` or a `case`: earlier code would repeat its steps, or not tell its map."""
    return {"v": max(run.get("v", 0), 4)}


def runs_partition(workspace: str, trigger: str) -> str:
    return keys.partition(workspace, "run", trigger)


def run_key(workspace: str, run_id: str) -> Key:
    return Key(runs_partition(workspace, keys.trigger_of(run_id)), run_id)


def find(engine: Engine, workspace: str, run_id: str) -> Run | None:
    return engine.table.get(run_key(workspace, run_id))


def many(engine: Engine, workspace: str, ids: Iterable[str]) -> dict[str, Run]:
    """Those that exist, by id."""
    return {at.sk: run for at, run in engine.table.get_many(run_key(workspace, each) for each in ids).items()}


def get(engine: Engine, workspace: str, run_id: str) -> Run:
    run = find(engine, workspace, run_id) if keys.is_id(run_id) else None
    if run is None or keys.expired(run, engine.now()):
        raise NotFound(f"there is no run {run_id!r}")
    return run


def state_keys(key: Key, status: Status, reason: Reason | None, unresolved: bool = False) -> Run:
    label, workspace = states.label(status, reason, unresolved), keys.workspace_of(key._asdict())
    return {
        "state_key": keys.state_partition(workspace, label) if label else ABSENT,
        "trigger_state_key": keys.state_partition(workspace, label, keys.trigger_of(key.sk))
        if label
        else ABSENT,
    }


def new(engine: Engine, event: Event, route: Matching, stamp: str, fields: Run | None = None) -> Run:
    """A run that is yet to be stored. It is queued, unless `fields` give the `reason` for a skip."""
    workspace, now = keys.workspace_of(event), engine.now()
    key = run_key(workspace, keys.run_id(stamp, route["name"]))
    run: Run = {
        "pk": key.pk,
        "sk": key.sk,
        "list": keys.partition(workspace, "runs"),
        "rev": 0,
        "job": route["job"],
        "event": event["sk"],
        "event_id": event.get("id", ABSENT),
        "case": event.get("case", ABSENT),
        "retention": event["retention"],
        "created_at": now,
    }
    run |= fields or {}
    run |= POOLED if run.get("pool") else durable(run) if run["case"] else {}
    run |= BACKFILLED if "backfill" in run else {}
    note_pool(engine, run)
    if skip := run.get("reason"):
        run |= {"status": "skipped", "ended_at": now, "ttl": keys.ttl(now + event["retention"])}
        return present(run | state_keys(key, "skipped", skip))
    run |= due.at(due.WORK, key, now + HINT_GRACE)
    return present(run | {"status": "queued"})


def attempt_at(run: Run) -> int:
    """When the latest attempt began."""
    return run.get("attempt_at") or run["started_at"]


def held_until(run: Run) -> int:
    """When the attempt under way is given up for dead."""
    return min(run["lease_until"], run.get("alive_until", due.NEVER))


def is_under_way(run: Run) -> bool:
    """A run that is cancelled as it runs keeps its slots until its code has stopped."""
    return run["status"] == "running" or (run["status"] == "cancelled" and "holds" in run)


def is_unended(run: Run) -> bool:
    """One that is cancelled as it runs has not ended until its code has stopped."""
    return run["status"] not in states.ENDED or "holds" in run


def is_occurrence(run: Run) -> bool:
    return "scheduled_for" in run and not is_after_the_fact(run)


def is_after_the_fact(run: Run) -> bool:
    """A replay or a backfill. A person asked for it, so it waits where another run would be skipped."""
    return "replay_of" in run or "backfill" in run


def is_parked(run: Run) -> bool:
    """It waits for room, and not for a time."""
    return not run.keys().isdisjoint(("in_line", "waits_at", "ticket"))


def hint(workspace: str, run_id: str) -> RunHint:
    return {"workspace": workspace, "run": run_id}


def due_hint(at: Key) -> DueHint:
    return {"workspace": keys.workspace_of(at._asdict()), "due": list(at)}


def note_pool(engine: Engine, item: Run | Line) -> None:
    """Remember where the hints of this run's or line's trigger had best go."""
    at = "pooled", keys.workspace_of(item), keys.name_of(item)
    if item.get("pool"):
        engine.cache[at] = (engine.now(), True)
    else:
        engine.cache.pop(at, None)


def _is_pooled(engine: Engine, hint: Message) -> bool:
    return "run" in hint and ("pooled", hint["workspace"], keys.trigger_of(hint["run"])) in engine.cache


def post(engine: Engine, hints: Iterable[RunHint | DueHint], after: int = 0) -> None:
    """A pool's go to the tick function, so that they never wait for a worker. Either can pass one on."""
    queues: dict[str, list[Message]] = {"runs": [], "timers": []}
    for each in hints:
        if _is_pooled(engine, each):
            queues["timers"].append({**each, "pooled": True})
        else:
            queues["runs"].append({name: value for name, value in each.items() if name != "pooled"})
    for name, messages in queues.items():
        if messages:
            engine.queue(name).send(*messages, tenant=_tenant, delay=-(-after // SECOND))


def _tenant(hint: Message) -> str:
    """A trigger's waiting runs are a tenant of their own, so that no slot stands idle behind its new ones."""
    if "due" in hint:
        return f"{hint['workspace']}!"
    waited = hint.keys() & {"line", "called"}
    return f"{hint['workspace']}_{keys.trigger_of(hint['run'])}{'!' if waited else ''}"


def post_express(engine: Engine, hints: Iterable[RunHint]) -> None:
    """To the workers that no flood of events can keep busy. It is sent besides, and the first claim wins."""
    sent = (each | {"express": True} for each in hints if not _is_pooled(engine, each))
    engine.queue("express").send(*sent, tenant=_tenant)


def is_express(run: Run) -> bool:
    return "started_at" in run or is_occurrence(run)


def send_hints(engine: Engine, runs: Iterable[Key], *, express: bool = False) -> None:
    hints = [hint(keys.workspace_of(key._asdict()), key.sk) for key in runs]
    with recoverable("sending hints"):
        post(engine, hints)
    with recoverable("sending express hints"):
        post_express(engine, hints if express else ())


def patience(unanswered: int) -> int:
    """How long to wait for a hint to be answered: ever longer, so that they do not pile up."""
    return min(due.RECHECK << min(max(unanswered - 1, 0), 5), 15 * MINUTE)


def arrival(run: Run) -> int:
    """An event that is matched late is judged by when it came. A replay is a new decision, made now."""
    return run["created_at"] if "replay_of" in run else keys.time_of(run["event"])


def in_hand(engine: Engine, workspace: str) -> Iterator[Row]:
    """The keys of queued and running runs, which are in no state index but have safety deadlines."""
    deadlines = due.between(engine, due.WORK, None, engine.now() + 2 * HOUR)
    return (each for each in deadlines if each["pk"].startswith(runs_partition(workspace, "")))
