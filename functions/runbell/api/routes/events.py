"""Events: send one, list them, and match stored ones again."""

from typing import Annotated, Any, Literal

from aws_lambda_powertools.event_handler.api_gateway import Router
from pydantic import BeforeValidator, Field

from runbell import providers
from runbell.api import pages
from runbell.api.access import Call, needs
from runbell.api.inputs import Input, Instant, Query, Text
from runbell.api.pages import Page, Paging
from runbell.api.routes.runs import Batch, Bulk
from runbell.core.intake import events
from runbell.core.operate import browsing, bulk, fates, finding, latest_events, listing
from runbell.core.operate.views import Event, Run, Time, View, optional
from runbell.core.store import catalog, keys, records, sources
from runbell.parsing import bodies
from runbell.parsing.draft import Draft
from runbell.providers import overrides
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


class EventQuery(Arrivals, Paging):
    source: Text | None = Field(None, description="Default: every source in runbell.yaml.")
    id: Text | None = None
    entity: Text | None = None


class EventBatch(Arrivals, Batch):
    source: Text
    trigger: Text


class Receipt(View):
    id: str
    status: Literal["accepted", "duplicate"]


class Receipts(View):
    events: list[Receipt]


class EventWithRuns(Event):
    runs: list[Run]
    outcome: fates.Outcome | None
    no_run: list[fates.NoRun] | None = optional("With `id` or `entity`: why each other trigger has no run.")


class EventPage(Page[EventWithRuns]):
    searched_to: Time | None = optional("With `id` or `entity`, and a `next`: how far back it has looked.")


def draft_of(type: str, data: Any, **fields: Any) -> Draft:
    """Its fingerprint covers the type, and does not depend on the order of keys."""
    return Draft(type, bodies.dump(data), data, fingerprint=keys.digest([type, data]), **fields)


def _apply_exprs(call: Call, source: sources.Source, draft: Draft) -> None:
    """The source's exprs fill in only what the caller left out."""
    open_ = {name: expr for name, expr in source.definition["exprs"].items() if getattr(draft, name) is None}
    request, version = providers.Request("POST", "/v1/events", call.headers, draft.body), draft.version
    definition = {"name": source.shown, "exprs": open_}
    overrides.apply_exprs(providers.Receipt([draft]), definition, request, ROWS["token"], [])
    draft.version = version


@router.post("/v1/events", security=needs("emit"))
def send_event(call: Call, body: NewEvent) -> Receipts:
    """Send an event to any source of the workspace."""
    source = sources.named(call.engine, call.workspace, body.source, sure=True)
    given = body.model_dump(exclude={"source", "type", "data"}, exclude_none=True)
    draft = draft_of(body.type, body.data, strict=True, **given)
    _apply_exprs(call, source, draft)
    accepted = events.accept(call.engine, source, [draft], window=0 if draft.id is None else None)
    return Receipts(events=[Receipt.model_validate(each, from_attributes=True) for each in accepted])


@router.get("/v1/events")
def list_events(call: Call, query: Query[EventQuery]) -> EventPage:
    """List stored events, each with its runs, or find them by id or entity."""
    engine, workspace = call.engine, call.workspace
    is_search = query.id is not None or query.entity is not None
    if query.source is not None:
        names = [call.source(query.source).name]
    else:
        names = [] if is_search else list(catalog.workspace(engine, workspace)["sources"])
    span = browsing.Span(names, query.since, query.until, pages.position(call, query.cursor))
    if is_search:
        found, following = finding.page(
            engine, workspace, span, query.limit, id=query.id, entity=query.entity
        )
    else:
        found, following = latest_events.page(engine, workspace, span, query.limit)
    listeners = fates.Listeners(engine, workspace) if is_search and found else None
    ids = {event["sk"]: events.run_ids(engine, event) for event in found}
    runs = listing.found(engine, workspace, (each for own in ids.values() for each in own))
    stored = {event: [runs[each] for each in own if each in runs] for event, own in ids.items()}
    outcomes = fates.Outcome.of_each(engine, stored)

    def view(event: records.Event) -> EventWithRuns:
        return EventWithRuns.of(
            engine,
            event,
            runs=[Run.of(engine, each) for each in stored[event["sk"]]],
            outcome=outcomes.get(event["sk"]),
            no_run=listeners and listeners.without_a_run(event, ids[event["sk"]], runs),
        )

    page = pages.page(call, found, following, view)
    reached = pages.position(call, page.next) if is_search else None
    return EventPage.build(vars(page), searched_to=reached and keys.time_of(reached))


@router.post("/v1/events/replay")
def replay_events(call: Call, body: EventBatch) -> Bulk:
    """Match a batch of stored events that have no run on a trigger."""
    source = call.source(body.source)
    span = browsing.Span([source.name], body.since, body.until, pages.position(call, body.cursor))
    done = bulk.replay_events(
        call.engine,
        call.workspace,
        call.identity("trigger", body.trigger),
        span,
        by=call.by,
        dry_run=body.dry_run,
    )
    return Bulk.of(call, done)
