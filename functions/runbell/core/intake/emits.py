"""Follow-up events: held by the attempt, stored with its success, and accepted from the outbox."""

from runbell.core.intake import events
from runbell.core.store import keys, sources
from runbell.core.store.engine import Engine
from runbell.core.store.records import Effect, Event, Lineage, Run
from runbell.parsing import bodies
from runbell.parsing.draft import Draft
from runbell.parsing.times import DAY


def lineage(run: Run, event: Event) -> Lineage:
    """What anything that a run sets off carries of where it came from."""
    cause = events.envelope(event)
    return {
        "origin": f"trigger:{keys.name_of(run)}",
        "correlation_id": cause["correlation_id"],
        "causation_id": cause["id"],
        "depth": cause["depth"] + 1,
        "parent_run": run["sk"],
    }


def effect(run: Run, event: Event, emits: list[tuple[str, str, str]]) -> Effect:
    """Each emit is its source, its type and its data as JSON text."""
    return {"do": "emit", "lineage": lineage(run, event), "emits": emits}


def publish(engine: Engine, workspace: str, effect: Effect) -> None:
    drafts: dict[str, list[Draft]] = {}
    for position, (source, type, text) in enumerate(effect["emits"], 1):
        body, name = text.encode(), keys.emit_id(effect["lineage"]["parent_run"], position)
        draft = Draft(type, body, bodies.parse(body, "json"), id=name, **effect["lineage"])
        drafts.setdefault(source, []).append(draft)
    for source, batch in drafts.items():
        # The id makes a second try at this a duplicate, whatever the source's own window.
        events.accept(engine, sources.get(engine, workspace, source, archived=True), batch, window=30 * DAY)
