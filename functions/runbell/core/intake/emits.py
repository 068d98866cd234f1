"""Follow-up events: stored with all else that their attempt keeps, and accepted from the outbox."""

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


def effect(run: Run, event: Event, emits: list[tuple[str, str, str]], *, last: bool) -> Effect:
    made = Effect(do="emit", emits=emits, lineage=lineage(run, event))
    made["ancestors"] = sorted({*ancestors(event), keys.name_of(run)})
    # Format 1's code would number these from 1 and lose them as duplicates, so it must not know the word.
    return made if last else made | {"do": "emit_early", "after": run.get("emitted", 0)}


def ancestors(event: Event) -> list[str]:
    """An event of format 1 names only its parent."""
    return event.get("ancestors") or ([keys.trigger_of(event["parent_run"])] if "parent_run" in event else [])


def publish(engine: Engine, workspace: str, effect: Effect) -> None:
    drafts: dict[str, list[Draft]] = {}
    for position, (source, type, text) in enumerate(effect["emits"], effect.get("after", 0) + 1):
        body = text.encode()
        name = keys.emit_id(effect["lineage"]["parent_run"], position, early="after" in effect)
        draft = Draft(type, body, bodies.parse(body, "json"), id=name, **effect["lineage"])
        draft.ancestors = effect.get("ancestors")
        drafts.setdefault(source, []).append(draft)
    for source, batch in drafts.items():
        # The id makes a second try at this a duplicate, whatever the source's own window.
        events.accept(engine, sources.get(engine, workspace, source, archived=True), batch, window=30 * DAY)
