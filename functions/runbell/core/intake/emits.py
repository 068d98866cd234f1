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


def effect(run: Run, event: Event, emits: list[tuple[str, ...]], *, last: bool) -> Effect:
    made = Effect(do="emit", emits=emits, lineage=lineage(run, event))
    made["ancestors"] = line_of(run, event)
    # Format 1's code would number these from 1 and lose them as duplicates, so it must not know the word.
    return made if last else made | {"do": "emit_early", "after": run.get("emitted", 0)}


def line_of(run: Run, event: Event) -> list[str]:
    """The `ancestors` of what a run sets off."""
    return sorted({*ancestors(event), keys.name_of(run)})


def ancestors(event: Event) -> list[str]:
    """An event of format 1 names only its parent."""
    return event.get("ancestors") or ([keys.trigger_of(event["parent_run"])] if "parent_run" in event else [])


def publish(engine: Engine, workspace: str, effect: Effect) -> None:
    drafts: dict[str, list[Draft]] = {}
    for position, (source, type, text, *entity) in enumerate(effect["emits"], effect.get("after", 0) + 1):
        body = text.encode()
        name = keys.emit_id(effect["lineage"]["parent_run"], position, early="after" in effect)
        draft = Draft(type, body, bodies.parse(body, "json"), id=name, **effect["lineage"])
        draft.ancestors, draft.entity = effect.get("ancestors"), next(iter(entity), None)
        drafts.setdefault(source, []).append(draft)
    for source, batch in drafts.items():
        accept(engine, sources.get(engine, workspace, source, archived=True), batch, 30 * DAY)


def accept(engine: Engine, source: sources.Source, drafts: list[Draft], window: int) -> list[events.Accepted]:
    """Within `window`, their ids make a second try at this a duplicate, whatever the source's own."""
    if expr := source.definition["exprs"]["entity"]:
        from runbell.providers import overrides  # It loads the providers, which few workers need.

        for draft in (each for each in drafts if each.entity is None):
            overrides.lay_over(draft, {"name": source.shown, "exprs": {"entity": expr}})
    return events.accept(engine, source, drafts, window=window)
