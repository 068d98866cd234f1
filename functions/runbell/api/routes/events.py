"""Events: send one, list them, and match stored ones again."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from runbell.api import models, pages
from runbell.api.inputs import Input, Instant, Text
from runbell.api.routes.runs import Batch, outcome
from runbell.api.routing import Call, Router
from runbell.aws.writes import Item
from runbell.core.intake import events
from runbell.core.operate import browsing, bulk, overviews, views
from runbell.core.store import keys, sources
from runbell.parsing import bodies
from runbell.parsing.draft import Draft
from runbell.providers import Receipt, Request, overrides
from runbell.providers.table import ROWS

router = Router()

Label = Annotated[Text, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
"""Ids and versions are often numbers where they come from."""


class NewEvent(Input):
    source: Text
    type: Text
    data: Any = None
    id: Label | None = Field(None, description="Makes a repeat a duplicate. With other content it is a 409.")
    entity: Label | None = None
    version: Label | None = None
    correlation_id: Label | None = None
    causation_id: Label | None = None
    depth: int | None = Field(0, ge=0, le=999_999)


class Arrivals(Input):
    since: Instant | None = Field(None, description="Received at or after this time.")
    until: Instant | None = Field(None, description="Received at or before this time.")


class EventQuery(Arrivals, pages.Paging):
    source: Text | None = Field(None, description="Default: every source in runbell.yaml.")


class EventBatch(Arrivals, Batch):
    source: Text
    trigger: Text


def draft_of(type: str, data: Any, **fields: Any) -> Draft:
    """Its fingerprint covers the type, and does not depend on the order of keys."""
    return Draft(type, bodies.dump(data), data, fingerprint=keys.digest([type, data]), **fields)


def _apply_exprs(call: Call, source: sources.Source, draft: Draft) -> None:
    """The source's exprs fill in only what the caller left out."""
    open_ = {name: expr for name, expr in source.definition["exprs"].items() if getattr(draft, name) is None}
    request, version = Request("POST", call.path, call.headers, draft.body), draft.version
    overrides.apply_exprs(Receipt([draft]), {"name": source.name, "exprs": open_}, request, ROWS["token"], [])
    draft.version = version


@router.post("/v1/events", answers=models.Receipts, scope="emit")
def send_event(call: Call, body: NewEvent) -> Item:
    """Send an event to any source of the workspace."""
    source = sources.get(call.engine, call.workspace, body.source)
    given = body.model_dump(exclude={"source", "type", "data"}, exclude_none=True)
    draft = draft_of(body.type, body.data, strict=True, **given)
    _apply_exprs(call, source, draft)
    accepted = events.accept(call.engine, source, [draft], window=0 if draft.id is None else None)
    return {"events": [{"id": each.id, "status": each.status} for each in accepted]}


@router.get("/v1/events", answers=pages.Page[models.EventWithRuns])
def list_events(call: Call, query: EventQuery) -> Item:
    """List stored events, each with its runs."""
    engine, workspace = call.engine, call.workspace
    if query.source is None:
        names = overviews.declared(engine, workspace)["sources"]
    else:
        names = [sources.get(engine, workspace, query.source, archived=True).name]
    span = browsing.Span(names, query.since, query.until, pages.position(call, query.cursor))
    found, following = browsing.stored_events(engine, workspace, span, query.limit)
    runs = browsing.runs_by_id(engine, workspace, (each for event in found for each in events.run_ids(event)))

    def view(event: Item) -> Item:
        own = [views.run(engine, runs[each]) for each in events.run_ids(event) if each in runs]
        return views.event(engine, event) | {"runs": own}

    return pages.page(call, found, following, view)


@router.post("/v1/events/replay", answers=models.Bulk)
def replay_events(call: Call, body: EventBatch) -> Item:
    """Match a batch of stored events that have no run on a trigger."""
    source = sources.get(call.engine, call.workspace, body.source, archived=True)
    span = browsing.Span([source.name], body.since, body.until, pages.position(call, body.cursor))
    done = bulk.replay_events(
        call.engine, call.workspace, body.trigger, span, by=call.by, dry_run=body.dry_run
    )
    return outcome(call, done)
