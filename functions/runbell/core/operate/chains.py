"""The causal chain of a run, followed through the events that runs emit and the cases of their maps."""

from collections.abc import Iterator
from itertools import chain, count
from typing import Any

from runbell.core.intake import events
from runbell.core.operate import listing
from runbell.core.runs import cases, journal
from runbell.core.store import keys
from runbell.core.store.engine import Engine
from runbell.core.store.records import Event, Run

MAX_LINKS = 50
"""In each direction."""


def _parent(engine: Engine, run: Run) -> str | None:
    event = events.get(engine, keys.workspace_of(run), run["event"]) or {}
    return event.get("parent_run")


def before(engine: Engine, run: Run) -> tuple[list[Any], bool]:
    """The runs that led to this one, each with its `parent_run`, and whether there were more."""
    found: list[Any] = []
    parent = _parent(engine, run)
    while parent and len(found) < MAX_LINKS:
        earlier = listing.found(engine, keys.workspace_of(run), [parent]).get(parent)
        if earlier is None:
            break
        parent = _parent(engine, earlier)
        found.append({**earlier, "parent_run": parent})
    return found[::-1], parent is not None


def _emitted(engine: Engine, run: Run) -> Iterator[Event]:
    early = (keys.emit_id(run["sk"], n + 1, early=True) for n in range(run.get("emitted", 0)))
    last = (keys.emit_id(run["sk"], n) for n in (count(1) if run["status"] == "succeeded" else ()))
    for ids in (early, last):
        for id in ids:
            named = events.find(engine, keys.workspace_of(run), id)
            if not (event := next((each for each in named if each.get("parent_run") == run["sk"]), None)):
                break
            yield event


def _mapped(engine: Engine, run: Run) -> Iterator[Event]:
    for item in engine.table.query(journal.partition(run, "map")) if "journal" in run else ():
        for number in range(item["total"] if item["run"] == run["sk"] else 0):
            if not (event := cases.event(engine, item, number)):
                break
            yield event


def after(engine: Engine, run: Run) -> tuple[list[Any], bool]:
    """The runs that it set off, breadth first, and whether there may be more."""
    found: list[Any] = [run]
    workspace, emitted = keys.workspace_of(run), count(1)
    for parent in found:  # It grows on the way.
        for event in chain(_emitted(engine, parent), _mapped(engine, parent)):
            runs = listing.found(engine, workspace, events.run_ids(engine, event))
            found += [{**each, "parent_run": parent["sk"]} for each in runs.values()]
            if len(found) > MAX_LINKS + 1 or next(emitted) > MAX_LINKS:
                return found[1 : MAX_LINKS + 1], True
    return found[1:], False
