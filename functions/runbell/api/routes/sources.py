"""Sources, what they refused, the cases of queues, and monitors."""

from functools import partial
from operator import itemgetter

from aws_lambda_powertools.event_handler.api_gateway import Router
from pydantic import Field

from runbell.api import pages
from runbell.api.access import Call
from runbell.api.inputs import Query
from runbell.api.pages import Page, Paging
from runbell.aws.writes import Item
from runbell.core.checks import monitors
from runbell.core.intake import rejections
from runbell.core.operate import browsing, fates
from runbell.core.operate.overviews import Monitor, Source
from runbell.core.operate.views import Event, Run, Time, View
from runbell.core.store import catalog, keys
from runbell.core.store.errors import NotFound
from runbell.core.store.states import Status

router = Router()


class CaseQuery(Paging):
    status: Status | None = None


class Case(View):
    id: str
    status: Status | None = Field(description="Of its latest run. Null if no trigger has taken it.")
    event: Event
    run: Run | None
    outcome: fates.Outcome | None = Field(description="How it stands, and what is left to do.")
    cost_microusd: int = Field(description="Of all its runs.")


class Rejection(View):
    at: Time
    kind: rejections.Kind
    status: int
    code: str
    message: str
    sender: str | None = None
    size: int | None = None


@router.get("/v1/sources")
def list_sources(call: Call, query: Query[Paging]) -> Page[Source]:
    """List sources, by name."""
    names = catalog.workspace(call.engine, call.workspace)["sources"]
    place = partial(call.names.shown, "source")
    found, following = pages.cut(call, query, names, place)
    return pages.page(call, found, following, Source.viewer(call.engine, call.workspace, found), place)


@router.get("/v1/sources/<name>/rejections")
def list_rejections(call: Call, name: str, query: Query[Paging]) -> Page[Rejection]:
    """List the latest requests that a source refused, items that it dropped, and passes that failed."""
    source = call.source(name)
    kept = rejections.newest(call.engine, call.workspace, source.name)

    def view(rejection: Item) -> Rejection:
        return Rejection.build(
            rejection, at=keys.time_of(rejection["stamp"]), kind=rejections.kind_of(rejection["code"])
        )

    return pages.of_all(call, query, kept, view, itemgetter("stamp"), reverse=True)


@router.get("/v1/queues/<name>/cases")
def list_cases(call: Call, name: str, query: Query[CaseQuery]) -> Page[Case]:
    """List a queue's cases: each event with its latest run."""
    queue = call.source(name)
    if queue.definition["kind"] != "queue":
        raise NotFound(f"the source {name!r} is not a queue")
    start = pages.position(call, query.cursor)
    found, following = browsing.cases(
        call.engine, call.workspace, queue.name, query.status, query.limit, start
    )
    outcomes = fates.Outcome.of_each(call.engine, {case["sk"]: case["runs"] for case in found})

    def view(case: Item) -> Case:
        event, run = (
            Event.of(call.engine, case["event"]),
            Run.of(call.engine, case["runs"][-1]) if case["runs"] else None,
        )
        return Case(
            id=event.id,
            status=run.status if run else None,
            event=event,
            run=run,
            outcome=outcomes.get(case["sk"]),
            cost_microusd=sum(each.get("cost_microusd", 0) for each in case["runs"]),
        )

    return pages.page(call, found, following, view)


@router.get("/v1/monitors", tags=["monitors"])
def list_monitors(call: Call, query: Query[Paging]) -> Page[Monitor]:
    """List monitors, by name."""
    watches = monitors.every(call.engine, call.workspace).values()
    return pages.of_all(call, query, watches, partial(Monitor.of, call.engine))
