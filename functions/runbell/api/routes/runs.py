"""Runs: read them, and replay, cancel or dismiss one or many."""

from functools import partial
from typing import Literal, Self

from aws_lambda_powertools.event_handler.api_gateway import Router
from pydantic import Field

from runbell.api import pages, replies
from runbell.api.access import Call
from runbell.api.inputs import Input, Instant, Query, Text
from runbell.api.pages import Page, Paging
from runbell.core.durable import inputs, views, waiting
from runbell.core.operate import bulk, chains, listing, operations, replaying
from runbell.core.operate.views import Run, View, optional
from runbell.core.runs import waits
from runbell.core.store import records, run_items
from runbell.core.store.names import Names
from runbell.core.store.states import Reason, Status

router = Router()


class RunFilters(Input):
    trigger: Text | None = None
    job: Text | None = None
    status: Status | None = None
    reason: Reason | None = None
    event_id: Text | None = None
    since: Instant | None = Field(None, description="Created at or after this time.")
    until: Instant | None = Field(None, description="Created at or before this time.")
    unresolved: bool | None = None

    def filters(self, called: Names) -> listing.Filters:
        """A name that has been given up matches nothing, like any unknown one."""
        given = {name: getattr(self, name) for name in RunFilters.model_fields}
        given["trigger"] = self.trigger and (called.find("trigger", self.trigger) or "")
        given["job"] = self.job and (called.find("job", self.job) or "")
        return listing.Filters(**given)


class RunQuery(RunFilters, Paging):
    pass


class Batch(Input):
    cursor: Text | None = Field(None, description="The `next` of the call before.")
    dry_run: bool = Field(False, description="Count what matches, and change nothing.")


class RunBatch(RunFilters, Batch):
    status: Status


class StepQuery(Paging):
    order: Literal["oldest", "newest"] = Field("oldest", description="Which come first.")


class Replay(Input):
    fresh: bool = Field(False, description="Start over, without the steps, emits and proposals that it kept.")


class ReplayBatch(RunBatch, Replay):
    pass


class PassedOver(View):
    id: str
    message: str


class Bulk(View):
    matched: int
    done: int
    next: str | None
    refused: list[PassedOver] | None = optional("The first few that matched but could not be done.")

    @classmethod
    def of(cls, call: Call, outcome: bulk.Outcome) -> Self:
        following = pages.cursor(call, outcome.following)
        return cls.build(vars(outcome), next=following, refused=outcome.refused[:10] or None)


class Link(Run):
    parent_run: str | None


class Chain(View):
    before: list[Link] = Field(description="The runs that led to this one, the first cause first.")
    after: list[Link] = Field(description="The runs that it set off, the nearest first.")
    truncated: bool


def _run(call: Call, id: str) -> records.Run:
    return run_items.get(call.engine, call.workspace, id[:120])


def _in_bulk(call: Call, verb: str, body: RunBatch, **options: bool) -> Bulk:
    start = pages.position(call, body.cursor)
    done = bulk.on_runs(
        call.engine,
        call.workspace,
        verb,
        body.filters(call.names),
        start,
        by=call.by,
        dry_run=body.dry_run,
        **options,
    )
    return Bulk.of(call, done)


@router.get("/v1/runs")
def list_runs(call: Call, query: Query[RunQuery]) -> Page[Run]:
    """List runs."""
    start = pages.position(call, query.cursor)
    found, following = listing.runs(
        call.engine, call.workspace, query.filters(call.names), query.limit, start
    )
    return pages.page(call, found, following, partial(Run.of, call.engine))


@router.get("/v1/runs/<id>")
def get_run(call: Call, id: str) -> views.RunInFull:
    """Read a run with its event, attempts, actions and snapshot."""
    (run,) = waits.as_of_now(call.engine, [_run(call, id)])
    step = waiting.awaited(call.engine, run)
    return views.RunInFull.read(call.engine, run, waits_for=step and views.Step.of(call.engine, step))


@router.get("/v1/runs/<id>/chain")
def get_chain(call: Call, id: str) -> Chain:
    """List the runs that led to a run, and those that it set off."""
    run, link = _run(call, id), partial(Link.of, call.engine)
    (before, earlier), (after, later) = chains.before(call.engine, run), chains.after(call.engine, run)
    return Chain(before=[*map(link, before)], after=[*map(link, after)], truncated=earlier or later)


@router.get("/v1/runs/<id>/steps")
def list_steps(call: Call, id: str, query: Query[StepQuery]) -> Page[views.Step]:
    """List a run's durable calls, oldest first."""
    start, reverse = pages.position(call, query.cursor), query.order == "newest"
    found, following = views.steps(call.engine, _run(call, id), query.limit, start, reverse=reverse)
    return pages.page(call, found, following, partial(views.Step.of, call.engine))


@router.get("/v1/runs/<id>/inputs")
def list_inputs(call: Call, id: str, query: Query[Paging]) -> Page[inputs.Piece]:
    """List a run's events, kept calls and actions byte for byte, to play it again elsewhere."""
    pieces = inputs.of(call.engine, _run(call, id), pages.position(call, query.cursor) or "")
    found, following = inputs.page(pieces, query.limit, replies.MAX_REPLY)
    return pages.page(call, found, following, lambda piece: piece, lambda piece: piece.position)


@router.post("/v1/runs/<id>/wake")
def wake_run(call: Call, id: str) -> Run:
    """End a sleep, a postponement or a retry's wait now."""
    return Run.of(call.engine, waiting.wake(call.engine, _run(call, id)))


@router.post("/v1/runs/<id>/replay", status_code=201)
def replay_run(call: Call, id: str, body: Replay) -> Run:
    """Make a new run on the event of one that has ended. With an `Idempotency-Key`, a retry makes none."""
    request = call.headers.get("idempotency-key")
    new = replaying.replay(call.engine, _run(call, id), by=call.by, fresh=body.fresh, request=request)
    return Run.of(call.engine, new)


@router.post("/v1/runs/<id>/cancel")
def cancel_run(call: Call, id: str) -> Run:
    """Cancel a run that has not ended."""
    return Run.of(call.engine, operations.cancel(call.engine, _run(call, id), by=call.by))


@router.post("/v1/runs/<id>/dismiss")
def dismiss_run(call: Call, id: str) -> Run:
    """Resolve a dead or escalated run without running it again."""
    return Run.of(call.engine, operations.dismiss(call.engine, _run(call, id), by=call.by))


@router.post("/v1/runs/replay")
def replay_runs(call: Call, body: ReplayBatch) -> Bulk:
    """Replay a batch of runs, one for each event. Those replayed, dismissed or resolved are passed over."""
    return _in_bulk(call, "replay", body, fresh=body.fresh)


@router.post("/v1/runs/cancel")
def cancel_runs(call: Call, body: RunBatch) -> Bulk:
    """Cancel a batch of runs."""
    return _in_bulk(call, "cancel", body)


@router.post("/v1/runs/dismiss")
def dismiss_runs(call: Call, body: RunBatch) -> Bulk:
    """Dismiss a batch of unresolved runs."""
    return _in_bulk(call, "dismiss", body)
