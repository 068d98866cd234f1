"""Brings runs back to their trigger's line, where they are tried by today's limits.

A run at a gate, or one that a budget has put off, is otherwise looked at only when the old limit allows.
"""

from collections.abc import Mapping
from itertools import islice
from typing import Any, Final

from runbell.aws.writes import ABSENT, Delete, Key, Update, key_of
from runbell.core.runs import gates, lines, parking
from runbell.core.store import due, keys, places, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.records import Gate, Recall, Run
from runbell.core.store.states import Reason
from runbell.parsing.times import SECOND

_BATCH = 200
_REASONS: Final[tuple[Reason, ...]] = ("budget", "rate", "capacity")
_SETTLED = 5 * SECOND
"""By then, a worker that read the old limit has parked its run, and the index shows it."""
_EVERY_GATE = "gates"


def _limits(definition: Mapping[str, Any]) -> dict[str, Any]:
    """By the kind of gate, `budget` or `runner`. A trigger's job brings limits of every kind."""
    rule = definition.get("concurrency") or {}
    own = {"key": rule.get("key"), "slots": rule.get("limit"), "rate": definition.get("rate")}
    own |= {"budget": definition["budget"], "runner": definition.get("runner")}
    return {kind: (each, definition.get("job")) for kind, each in own.items()}


def storing(
    engine: Engine,
    workspace: str,
    kind: keys.Definition,
    before: Mapping[str, Any] | None,
    after: Mapping[str, Any],
) -> list[Update]:
    """Put this in the transaction that changes a definition, then call `stored`."""
    old, new = _limits(before or after), _limits(after)
    changed = {each for each in new if new[each] != old[each]}
    return [_recall(engine, workspace, kind, after["name"], changed)] if changed else []


def from_every_gate(engine: Engine, workspace: str) -> None:
    """Code of formats 1 and 2 sees no places, so it takes their gate for idle and leaves nothing due."""
    recall = _recall(engine, workspace, "workspace", workspace, {_EVERY_GATE})
    engine.table.write(recall)
    stored(engine, [recall])


def _recall(engine: Engine, workspace: str, kind: keys.Definition, name: str, changed: set[str]) -> Update:
    at = Key(keys.partition(workspace, "recall", kind), name)
    changes: Recall = {"reason": _REASONS[0], "read_to": ABSENT, "seq": engine.stamp()}
    changes |= due.at(due.TIMER, at, engine.now() + _SETTLED)
    return Update(at, changes, add={"changed": changed})


def stored(engine: Engine, writes: list[Update]) -> None:
    for each in writes:
        due.set_timer(engine, each.key, each.set["due_at"])


def on_due(engine: Engine, item: Recall) -> None:
    workspace, at, reason, kind = keys.workspace_of(item), key_of(item), item["reason"], keys.name_of(item)
    label = states.label("waiting", reason, unresolved=False) or ""
    index, owner = ("trigger_state", [item["sk"]]) if kind == "trigger" else ("state", [])
    partition = keys.state_partition(workspace, label, *owner)
    entries = engine.table.query(partition, index=index, low=item.get("read_to"), page=_BATCH)
    ids = [each["sk"] for each in islice(entries, _BATCH)]
    runs = [
        run
        for run in run_items.many(engine, workspace, ids).values()
        if kind != "job" or run["job"] == item["sk"]
    ]
    for run in runs:
        if _waits_for(run) in item["changed"] or ("waits_at" in run and _EVERY_GATE in item["changed"]):
            parking.send_back(engine, run)
    for trigger in sorted({keys.name_of(run) for run in runs if "in_line" in run}):
        lines.reopen(engine, lines.key(workspace, trigger))
    following = _REASONS[_REASONS.index(reason) + 1 :]
    if len(ids) < _BATCH and not following:
        engine.table.attempt(Delete(at, expect={"seq": item["seq"]}))
        return
    changes: Recall = (
        {"read_to": f"{ids[-1]} "} if len(ids) == _BATCH else {"reason": following[0], "read_to": ABSENT}
    )
    if engine.table.attempt(
        Update(at, changes | due.at(due.TIMER, at, engine.now()), expect={"seq": item["seq"]})
    ):
        due.set_timer(engine, at, engine.now())


def _waits_for(run: Run) -> str | None:
    if gate := run.get("waits_at") or run.get("ticket"):
        return keys.gate_id(gate).kind
    return "budget" if "wake_at" in run and run["reason"] == "budget" else None


def on_gate_due(engine: Engine, item: Gate) -> None:
    """Formats 1 and 2 gave every waiting run a ticket at a gate. Those go to their lines, oldest first."""
    at, workspace, gate = key_of(item), keys.workspace_of(item), keys.gate_id(keys.name_of(item))
    tickets = list(islice(engine.table.query(at.pk, low="ticket#", page=_BATCH), _BATCH))
    runs = run_items.many(engine, workspace, (each["sk"].removeprefix("ticket#") for each in tickets))
    for ticket in tickets:
        run = runs.get(ticket["sk"].removeprefix("ticket#"))
        if run and run.get("ticket") == str(gate):
            parking.send_back(engine, run, {*places.of(run), gate} if gate.kind == "key" else None)
        else:
            engine.table.attempt(Delete(key_of(ticket), expect={"w": ticket["w"]}))
    if tickets:
        due.set_timer(engine, at, engine.now())
        return
    old = dict.fromkeys(item.keys() & {"waiting", "held", "held_for", "note", "list"})
    if not old or engine.table.attempt(Update(at, old, expect={"seq": item.get("seq")})):
        gates.on_due(engine, item)
