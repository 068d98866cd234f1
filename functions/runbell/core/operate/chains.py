"""The causal chain of a run, followed through the events that runs emit."""

from itertools import count

from runbell.aws.writes import Item
from runbell.core.intake import emits, events
from runbell.core.operate import browsing
from runbell.core.store import keys
from runbell.core.store.engine import Engine

MAX_LINKS = 50
"""In each direction."""


def _parent(engine: Engine, run: Item) -> str | None:
    event = engine.table.get(events.key(keys.workspace_of(run), run["event"])) or {}
    return event.get("parent_run")


def before(engine: Engine, run: Item) -> tuple[list[Item], bool]:
    """The runs that led to this one, each with its `parent_run`, and whether there were more."""
    found: list[Item] = []
    parent = _parent(engine, run)
    while parent and len(found) < MAX_LINKS:
        earlier = browsing.runs_by_id(engine, keys.workspace_of(run), [parent]).get(parent)
        if earlier is None:
            break
        parent = _parent(engine, earlier)
        found.append(earlier | {"parent_run": parent})
    return found[::-1], parent is not None


def after(engine: Engine, run: Item) -> tuple[list[Item], bool]:
    """The runs that it set off, breadth first, and whether there may be more."""
    workspace, found, emitted = keys.workspace_of(run), [run], count(1)
    for parent in found:  # It grows on the way.
        for position in count(1) if parent["status"] == "succeeded" else ():
            named = events.find(engine, workspace, emits.event_id(parent["sk"], position))
            event = next((each for each in named if each.get("parent_run") == parent["sk"]), None)
            if event is None:
                break
            runs = browsing.runs_by_id(engine, workspace, events.run_ids(event))
            found += [each | {"parent_run": parent["sk"]} for each in runs.values()]
            if len(found) > MAX_LINKS + 1 or next(emitted) > MAX_LINKS:
                return found[1 : MAX_LINKS + 1], True
    return found[1:], False
