"""Jobs: list and pause them, and settle their actions."""

from functools import partial
from typing import Any

from aws_lambda_powertools.event_handler.api_gateway import Router
from pydantic import Field

from runbell.api import pages
from runbell.api.access import Call
from runbell.api.inputs import Input, Query
from runbell.api.pages import Page, Paging
from runbell.api.routes.workspace import Pausing
from runbell.core.operate import allowed, operations
from runbell.core.operate.overviews import Job
from runbell.core.operate.views import Action
from runbell.core.runs import actions, pauses
from runbell.core.store import catalog

router = Router()


class Settlement(Input):
    happened: bool
    result: Any = Field(None, description="What `run.once` returns from now on, if it happened.")
    key: str | None = Field(None, description="Any key, with `-` in the path. A URL cannot carry them all.")


class Settled(Action):
    effect: str = Field(description="Which runs resume, or that one needs a replay, in words.")


@router.get("/v1/jobs")
def list_jobs(call: Call, query: Query[Paging]) -> Page[Job]:
    """List jobs, by name."""
    names = catalog.workspace(call.engine, call.workspace)["jobs"]
    jobs = call.engine.table.get_many(catalog.key(call.workspace, "job", name) for name in names)
    return pages.of_all(
        call,
        query,
        jobs.values(),
        partial(Job.of, call.engine),
        lambda job: call.names.shown("job", job["sk"]),
    )


@router.post("/v1/jobs/<name>/pause")
def pause_job(call: Call, name: str, body: Pausing) -> Job:
    """Pause a job, on all its triggers."""
    return Job.of(
        call.engine,
        pauses.pause(
            call.engine, call.workspace, "job", call.identity("job", name), by=call.by, reason=body.reason
        ),
    )


@router.post("/v1/jobs/<name>/resume")
def resume_job(call: Call, name: str) -> Job:
    """Resume a job."""
    return Job.of(
        call.engine,
        operations.resume(call.engine, call.workspace, "job", call.identity("job", name), by=call.by),
    )


@router.post("/v1/jobs/<name>/actions/<key>/settle")
def settle_action(call: Call, name: str, key: str, body: Settlement) -> Settled:
    """Say whether an action with an unknown outcome happened, which resumes the runs that wait on it."""
    key = body.key if key == "-" and body.key is not None else key
    item = actions.get(call.engine, call.workspace, call.identity("job", name), key)
    effect = allowed.settling(call.engine, item)
    settled = actions.settle(call.engine, item, body.happened, body.result, by=call.by)
    return Settled.build(dict(Action.of(call.engine, settled)), effect=effect)
