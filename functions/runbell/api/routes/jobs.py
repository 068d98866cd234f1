"""Jobs: list and pause them, and settle their actions."""

from operator import itemgetter
from typing import Any

from pydantic import Field

from runbell.api import models, pages
from runbell.api.inputs import Input
from runbell.api.routes.workspace import Pausing
from runbell.api.routing import Call, Router
from runbell.aws.writes import Item
from runbell.core.operate import operations, overviews, views
from runbell.core.runs import actions, pauses
from runbell.core.store import catalog

router = Router()


class Settlement(Input):
    happened: bool
    result: Any = Field(None, description="What `run.once` returns from now on, if it happened.")
    key: str | None = Field(None, description="For a key that a URL cannot carry. Put `-` in the path.")


@router.get("/v1/jobs", answers=pages.Page[models.Job])
def list_jobs(call: Call, query: pages.Paging) -> Item:
    """List jobs, by name."""
    names = overviews.declared(call.engine, call.workspace)["jobs"]
    jobs = call.engine.table.get_many(catalog.key(call.workspace, "job", name) for name in names)
    return pages.of_all(call, query, jobs.values(), overviews.job, itemgetter("sk"), reverse=False)


@router.post("/v1/jobs/<name>/pause", answers=models.Job)
def pause_job(call: Call, name: str, body: Pausing) -> Item:
    """Pause a job, on all its triggers."""
    return overviews.job(
        pauses.pause(call.engine, call.workspace, "job", name, by=call.by, reason=body.reason)
    )


@router.post("/v1/jobs/<name>/resume", answers=models.Job)
def resume_job(call: Call, name: str) -> Item:
    """Resume a job."""
    return overviews.job(operations.resume(call.engine, call.workspace, "job", name, by=call.by))


@router.post("/v1/jobs/<name>/actions/<key>/settle", answers=models.Action)
def settle_action(call: Call, name: str, key: str, body: Settlement) -> Item:
    """Say whether an action with an unknown outcome happened, which resumes the runs that wait on it."""
    key = body.key if key == "-" and body.key is not None else key
    item = actions.settle(call.engine, call.workspace, name, key, body.happened, body.result, by=call.by)
    return views.action(call.engine, item)
