"""Sources, what they refused, and the cases of queues."""

from functools import partial
from operator import itemgetter

from runbell.api import models, pages
from runbell.api.routing import Call, Router
from runbell.aws.writes import Item
from runbell.core.intake import rejections
from runbell.core.operate import browsing, overviews, views
from runbell.core.store import sources
from runbell.core.store.errors import NotFound

router = Router()


class CaseQuery(pages.Paging):
    status: models.Status | None = None


@router.get("/v1/sources", answers=pages.Page[models.Source])
def list_sources(call: Call, query: pages.Paging) -> Item:
    """List sources, by name."""
    names = overviews.declared(call.engine, call.workspace)["sources"]
    return pages.of_all(
        call, query, names, partial(overviews.source, call.engine, call.workspace), str, reverse=False
    )


@router.get("/v1/sources/<name>/rejections", answers=pages.Page[models.Rejection])
def list_rejections(call: Call, name: str, query: pages.Paging) -> Item:
    """List the latest requests that a source refused."""
    source = sources.get(call.engine, call.workspace, name, archived=True)
    kept = rejections.newest(call.engine, call.workspace, source.name)
    return pages.of_all(call, query, kept, overviews.rejection, itemgetter("stamp"))


@router.get("/v1/queues/<name>/cases", answers=pages.Page[models.Case])
def list_cases(call: Call, name: str, query: CaseQuery) -> Item:
    """List a queue's cases: each event with its latest run."""
    if sources.get(call.engine, call.workspace, name, archived=True).definition["kind"] != "queue":
        raise NotFound(f"the source {name!r} is not a queue")

    def view(case: Item) -> Item:
        event, run = (
            views.event(call.engine, case["event"]),
            case["run"] and views.run(call.engine, case["run"]),
        )
        return {"id": event["id"], "status": run and run["status"], "event": event, "run": run}

    start = pages.position(call, query.cursor)
    found, following = browsing.cases(call.engine, call.workspace, name, query.status, query.limit, start)
    return pages.page(call, found, following, view)
