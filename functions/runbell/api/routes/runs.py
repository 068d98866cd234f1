"""Runs: read them, and replay, cancel or dismiss one or many."""

from functools import partial
from typing import Any, Literal

from pydantic import Field

from runbell.api import models, pages
from runbell.api.inputs import Input, Instant, Text
from runbell.api.models import Status
from runbell.api.routing import Call, Router
from runbell.aws.writes import Item
from runbell.core.delivery import proposals
from runbell.core.operate import bulk, chains, listing, operations, views
from runbell.core.store import run_items, states

router = Router()

_REASONS = sorted({reason for reasons in states.REASONS.values() for reason in reasons if reason})
Reason: Any = Literal[tuple(_REASONS)]


class RunFilters(Input):
    trigger: Text | None = None
    job: Text | None = None
    status: Status | None = None
    reason: Reason | None = None
    event_id: Text | None = None
    since: Instant | None = Field(None, description="Created at or after this time.")
    until: Instant | None = Field(None, description="Created at or before this time.")
    unresolved: bool | None = None

    def filters(self) -> listing.Filters:
        return listing.Filters(**{name: getattr(self, name) for name in RunFilters.model_fields})


class RunQuery(RunFilters, pages.Paging):
    pass


class Batch(Input):
    cursor: Text | None = Field(None, description="The `next` of the call before.")
    dry_run: bool = Field(False, description="Count what matches, and change nothing.")


class RunBatch(RunFilters, Batch):
    status: Status


def outcome(call: Call, done: bulk.Outcome) -> Item:
    answer = {"matched": done.matched, "done": done.done, "next": pages.cursor(call, done.following)}
    return answer | ({"refused": done.refused[:10]} if done.refused else {})


def _run(call: Call, id: str) -> Item:
    return run_items.get(call.engine, call.workspace, id[:120])


def _in_bulk(call: Call, verb: str, body: RunBatch) -> Item:
    start = pages.position(call, body.cursor)
    done = bulk.on_runs(
        call.engine, call.workspace, verb, body.filters(), start, by=call.by, dry_run=body.dry_run
    )
    return outcome(call, done)


@router.get("/v1/runs", answers=pages.Page[models.Run])
def list_runs(call: Call, query: RunQuery) -> Item:
    """List runs."""
    start = pages.position(call, query.cursor)
    found, following = listing.runs(call.engine, call.workspace, query.filters(), query.limit, start)
    return pages.page(call, found, following, partial(views.run, call.engine))


@router.get("/v1/runs/<id>", answers=models.RunInFull)
def get_run(call: Call, id: str) -> Item:
    """Read a run with its event, attempts, actions and snapshot."""
    run = _run(call, id)
    return views.run_in_full(call.engine, run) | {"proposals": proposals.of_run(call.engine, run)}


@router.get("/v1/runs/<id>/chain", answers=models.Chain)
def get_chain(call: Call, id: str) -> Item:
    """List the runs that led to a run, and those that it set off."""

    def link(run: Item) -> Item:
        return views.run(call.engine, run) | {"parent_run": run["parent_run"]}

    run = _run(call, id)
    (before, earlier), (after, later) = chains.before(call.engine, run), chains.after(call.engine, run)
    return {"before": [*map(link, before)], "after": [*map(link, after)], "truncated": earlier or later}


@router.post("/v1/runs/<id>/replay", answers=models.Run, status=201)
def replay_run(call: Call, id: str) -> Item:
    """Make a new run on the event of one that has ended. With an `Idempotency-Key`, a retry makes none."""
    request = call.headers.get("idempotency-key")
    return views.run(call.engine, operations.replay(call.engine, _run(call, id), by=call.by, request=request))


@router.post("/v1/runs/<id>/cancel", answers=models.Run)
def cancel_run(call: Call, id: str) -> Item:
    """Cancel a run that has not ended."""
    return views.run(call.engine, operations.cancel(call.engine, _run(call, id), by=call.by))


@router.post("/v1/runs/<id>/dismiss", answers=models.Run)
def dismiss_run(call: Call, id: str) -> Item:
    """Resolve a dead or escalated run without running it again."""
    return views.run(call.engine, operations.dismiss(call.engine, _run(call, id), by=call.by))


@router.post("/v1/runs/replay", answers=models.Bulk)
def replay_runs(call: Call, body: RunBatch) -> Item:
    """Replay a batch of runs, passing over those already replayed, dismissed or resolved."""
    return _in_bulk(call, "replay", body)


@router.post("/v1/runs/cancel", answers=models.Bulk)
def cancel_runs(call: Call, body: RunBatch) -> Item:
    """Cancel a batch of runs."""
    return _in_bulk(call, "cancel", body)


@router.post("/v1/runs/dismiss", answers=models.Bulk)
def dismiss_runs(call: Call, body: RunBatch) -> Item:
    """Dismiss a batch of unresolved runs."""
    return _in_bulk(call, "dismiss", body)
