"""Actions: the claim behind `run.once`. A key is `begun`, then `done` or `undone`, and never expires.

A key that is still `begun` when its attempt is over has an unknown outcome, until a person settles it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, Key, Update, key_of
from runbell.core.alerting import alerts
from runbell.core.intake import events
from runbell.core.runs import journal, moves, replays
from runbell.core.store import blobs, catalog, keys, outbox, places, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict, NotFound
from runbell.core.store.keys import GateId
from runbell.core.store.leases import LeaseLost
from runbell.core.store.records import Action, Effect, Event, Job, Run


@dataclass(frozen=True)
class Claim:
    state: Literal["mine", "done", "busy", "unknown", "mismatch"]
    item: Action


def key(workspace: str, job: str, name: str) -> Key:
    return Key(keys.partition(workspace, "action", job, keys.digest(name)), "action")


def run_partition(run: Run) -> str:
    """In the `list` index: the actions that a run was the last to begin."""
    return keys.partition(keys.workspace_of(run), "actions", run["sk"])


def of_run(engine: Engine, run: Run, names: Sequence[str]) -> list[Action]:
    """Each key as this run must see it. What it did under an earlier job counts as done under this one."""
    return of_runs(engine, [(run, names)])[0]


def of_runs(engine: Engine, wanted: Sequence[tuple[Run, Sequence[str]]]) -> list[list[Action]]:
    """`of_run` for several, read together."""

    def keys_for(run: Run, name: str) -> list[Key]:
        jobs = dict.fromkeys([run["job"], *sorted(run.get("earlier_jobs", ()))])
        return [key(keys.workspace_of(run), job, name) for job in jobs]

    looked = [[keys_for(run, name) for name in names] for run, names in wanted]
    stored: dict[Key, Action] = engine.table.get_many(at for own in looked for each in own for at in each)

    def choose(own: Key, *earlier: Key) -> Action:
        taken = (stored[at] for at in (own, *earlier) if at in stored and stored[at]["state"] != "undone")
        return next(taken, None) or stored.get(own) or Action(pk=own.pk, sk=own.sk)

    return [[choose(*each) for each in own] for own in looked]


def mark_job(engine: Engine, job: Job) -> Job:
    """Keys cannot be listed by job, so the job itself says that it has some, for a deploy that drops it."""
    if not job.get("acts"):
        engine.table.write(Update(key_of(job), {"acts": True}))
    return job | {"acts": True}


def look(engine: Engine, run: Run, name: str, arguments: str, *, repeatable: bool) -> Claim:
    """`mine` means that the caller may `begin`."""
    [item] = of_run(engine, run, [name])
    if item.get("state", "undone") == "undone":
        return Claim("mine", item)
    if item.get("arguments", arguments) != arguments:  # An example's action fits any.
        return Claim("mismatch", item)
    if item["state"] == "done":
        return Claim("done", item)
    if is_live(engine, item):
        return Claim("busy", item)
    return Claim("mine" if repeatable else "unknown", item)


def is_live(engine: Engine, action: Action) -> bool:
    run = run_items.find(engine, keys.workspace_of(action), action["run"]) or {}
    return run.get("lease_until") == action["lease_until"] > engine.now()


def begin(engine: Engine, run: Run, seen: Action, name: str, arguments: str, acting: list[str]) -> str | None:
    """Returns the claim's token, or None if the key changed since it was `seen`.

    `acting` are the keys to ask about if the worker dies. It happens only under a live lease.
    """
    token, now = engine.stamp(), engine.now()
    claim: Action = {"state": "begun", "key": name, "arguments": arguments, "token": token, "at": now}
    claim |= {"run": run["sk"], "lease_until": run["lease_until"], "list": run_partition(run)}
    claim |= {"settled_by": ABSENT, "settled_at": ABSENT, "awaited": ABSENT}
    leased = Update(key_of(run), {"acting": acting}, add={"actions": 1}, expect={"rev": run["rev"]})
    leased.when, leased.values = "#lease_until > :now", {"now": now}
    unchanged = {"token": seen.get("token"), "state": seen.get("state")}
    try:
        engine.table.write(Update(key_of(seen), claim, expect=unchanged), leased)
    except ConditionFailed as failure:
        if failure.failed.get(key_of(seen), {}).get("token") == token:
            return token
        if leased.key in failure.failed:
            raise LeaseLost from None
        return None
    return token


def note_awaited(engine: Engine, at: Key, token: str) -> None:
    """Before its outcome, since a person may be the one to record that."""
    engine.table.attempt(Update(at, {"awaited": True}, expect={"token": token}))


def _outcome(engine: Engine, at: Key, happened: bool, result: Any) -> Action:
    packed = blobs.pack_json(engine, at, result) if happened else ABSENT
    return {"state": "done" if happened else "undone", "result": packed}


def record(engine: Engine, at: Key, token: str, happened: bool, result: Any, *, shown: Any) -> None:
    """Whatever has become of the lease: what happened has happened.

    `shown` is None, unless the result holds a secret. It is then what people may see of it.
    """
    changes = _outcome(engine, at, happened, result)
    if shown is not None:
        changes |= {"secret": True, "shown": blobs.pack_json(engine, at, shown)}
    update = Update(at, changes, expect={"token": token, "state": "begun"})
    try:
        item = engine.table.write(update)
    except ConditionFailed:
        return
    if "waiters" in item:
        resume(engine, keys.workspace_of(item), {"action": list(at)})


def undecided(engine: Engine, run: Run, names: list[str]) -> list[Action]:
    # One that another run has begun since, and is busy with, is no longer this run's question.
    return [
        each
        for each in of_run(engine, run, names)
        if each.get("state") == "begun" and (each["run"] == run["sk"] or not is_live(engine, each))
    ]


def awaiting(action: Action, run: Run) -> Update:
    """Joins the escalation, so that settling the key either finds this run or stops it from escalating."""
    return Update(
        key_of(action), add={"waiters": {run["sk"]}}, expect={"state": "begun", "token": action["token"]}
    )


def get(engine: Engine, workspace: str, job: str, name: str) -> Action:
    item: Action | None = engine.table.get(key(workspace, job, name)) if keys.is_name(job) else None
    if item is None:
        raise NotFound(f"this job has no action {name[:80]!r}")
    return item


def settle(engine: Engine, item: Action, happened: bool, result: Any, *, by: str) -> Action:
    """Say whether an action happened, and resume the runs that were escalated over it."""
    at, workspace = key_of(item), keys.workspace_of(item)
    if item["state"] != "begun":
        resume(engine, workspace, {"action": list(at)})
        known = "happened" if item["state"] == "done" else "did not happen"
        raise Conflict(f"it is already known that this action {known}")
    if is_live(engine, item):
        raise Conflict(f"run {item['run']} is still taking this action")
    changes = _outcome(engine, at, happened, result) | {"settled_by": by, "settled_at": engine.now()}
    stored = outbox.store(engine, workspace, [{"do": "resume", "action": list(at)}])
    if not engine.table.attempt(
        Update(at, changes, expect={"state": "begun", "token": item["token"]}), stored
    ):
        raise Conflict("this action was settled meanwhile")
    outbox.flush(engine, stored)
    return item | changes


def resumable(engine: Engine, action: Action) -> Iterator[tuple[Run, replays.Family]]:
    """The runs that go on once the action's outcome is known. Each is judged only when it is asked for."""
    for run in run_items.many(engine, keys.workspace_of(action), action.get("waiters", ())).values():
        if run.get("unresolved") and action["key"] in run.get("unknown", ()):
            family = replays.Family.of(engine, run)
            if not family.unended() and not family.has_replaced(run):
                yield run, family


def resume(engine: Engine, workspace: str, effect: Effect) -> None:
    at = Key(*effect["action"])
    action: Action = engine.table.get(at) or Action()
    waiters = action.get("waiters", set())
    if not waiters or action["state"] == "begun":
        return
    for run, family in resumable(engine, action):
        changes: Run = {"unknown": ABSENT, "note": ABSENT, "ready_at": engine.now()}
        changes["order"] = keys.run_id(engine.stamp(), keys.name_of(run))  # It joins the back at its key.
        if len(family.runs) > 1:  # A replay may have kept more before it was cancelled.
            changes |= replays.going_on(engine, key_of(run), family.since(run))
        move = moves.Move("queued", None, changes, writes=family.unchanged(run))
        if "journal" not in run and (taken := journal.inherited(family.since(run))):
            changes["journal"] = taken
        move.places = _keys_of(engine, run, family.event)
        moves.move(engine, run, move)
        alerts.nudge(engine, workspace, "escalated", keys.name_of(run))
    engine.table.attempt(Update(at, discard={"waiters": waiters}, expect={"token": action["token"]}))


def _keys_of(engine: Engine, run: Run, event: Event | None) -> list[GateId]:
    workspace = keys.workspace_of(run)
    trigger = catalog.trigger(engine, workspace, keys.name_of(run))
    rules = places.ordering(trigger, catalog.job(engine, workspace, trigger["job"]))
    wanted = places.wanted(rules, events.document(engine, event)) if rules and event else ()
    return [gate for gate in map(keys.gate_id, wanted) if gate.kind == "key"]
