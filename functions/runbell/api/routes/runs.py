"""Runs: read them, and replay, cancel or dismiss one or many."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, Self

from aws_lambda_powertools.event_handler.api_gateway import Router
from pydantic import Field

from runbell.api import pages, replies, run_inputs
from runbell.api.access import Call
from runbell.api.inputs import Input, Instant, Query, Text
from runbell.api.pages import Page, Paging
from runbell.core.durable import views, waiting
from runbell.core.operate import allowed, bulk, chains, failures, listing, marks, operations, replaying, todo
from runbell.core.operate.allowed import Allowed
from runbell.core.operate.views import Run, Time, View, optional
from runbell.core.runs import causes, waits
from runbell.core.store import catalog, keys, records, run_items
from runbell.core.store.errors import Refused
from runbell.core.store.names import Names
from runbell.core.store.states import Reason, Status

router = Router()
Cause = Annotated[str, Field(pattern=causes.PATTERN)]
_LEFT_WORDS = "For each count in `left`, the words to show after it."


class RunFilters(Input):
    trigger: Text | None = None
    job: Text | None = None
    status: Status | None = None
    reason: Reason | None = None
    event_id: Text | None = None
    since: Instant | None = Field(None, description="Created at or after this time.")
    until: Instant | None = Field(None, description="Created at or before this time.")
    unresolved: bool | None = None
    cause: Cause | None = Field(None, description="The runs that `/v1/failures` counts under this `id`.")
    as_of: Instant | None = Field(None, description="Leave out runs made or ended after this time.")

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
    chosen: list[Text] | None = Field(
        None, max_length=bulk.BATCH, description="From a dry run, in place of filters: take only these."
    )

    def marks(self) -> dict[str, str]:
        if others := sorted(self.model_dump(exclude_defaults=True).keys() - {"chosen", "fresh"}):
            raise Refused(f"chosen takes the place of filters: leave out {', '.join(others)}")
        found = dict(each.partition("@")[::2] for each in self.chosen or ())
        if not all(keys.is_id(id) and mark for id, mark in found.items()):
            raise Refused("chosen: this is not what a dry run gave")
        return found


class Shown(Input):
    mark: Text | None = Field(None, description="The run's `mark`. It is a 409 if the run has changed since.")


class StepQuery(Paging):
    order: Literal["oldest", "newest"] = Field("oldest", description="Which come first.")


class Replay(Input):
    fresh: bool = Field(False, description="Start over, without the steps, emits and proposals that it kept.")


class OneReplay(Replay, Shown):
    pass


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
    already: int | None = optional("How many were found done, by someone else or by an earlier request.")

    @classmethod
    def of(cls, call: Call, outcome: bulk.Outcome, **more: object) -> Self:
        given = {"refused": outcome.refused[:10] or None, "already": outcome.already or None}
        return cls.build(vars(outcome), next=pages.cursor(call, outcome.following), **given, **more)


class RunBulk(Bulk):
    rest: list[str] | None = optional("Those of `chosen` for which there was no time: send them again.")
    chosen: list[str] | None = optional("Of a dry run: the runs that it would take, each as it now is.")
    left: failures.Left | None = optional("Of a dry run: what is left to do of the unresolved runs it read.")
    left_words: dict[str, str] | None = optional(f"Of a dry run. {_LEFT_WORDS}")
    as_of: Time | None = optional("Of a dry run: when it began.")
    effect: str | None = optional("Of a dry run: what would be done to each run, in words.")
    holds: list[str] | None = optional("Of a replay's dry run: the pauses that it would wait for, in words.")


class Runs(Page[Run]):
    in_bulk: list[bulk.Verb] | None = optional("With a `status` or `cause`: what can be done to them all.")


class Failures(Page[failures.FailureCause]):
    left_words: dict[str, str] = Field(description=_LEFT_WORDS)
    complete: bool = Field(description="If not, each count is of this page's runs alone: add up the pages.")
    replaced: int = Field(description="Runs left out, as a later run of their event is unresolved.")
    as_of: Time = Field(description="Give it to a bulk operation, to leave alone what has failed since.")


class RunInFull(views.RunInFull):
    mark: str = Field(description="It changes when the run begins, ends, or is replayed or dismissed.")
    left: todo.Todo | None = Field(description="What is left to do, if it is unresolved.")
    allowed: list[Allowed] = Field(description="What can be done to it now, each with its effect.")


class Link(Run):
    parent_run: str | None


class Chain(View):
    before: list[Link] = Field(description="The runs that led to this one, the first cause first.")
    after: list[Link] = Field(description="The runs that it set off, the nearest first.")
    truncated: bool


def _run(call: Call, id: str) -> records.Run:
    return run_items.get(call.engine, call.workspace, id[:120])


def _in_bulk(call: Call, verb: bulk.Verb, body: RunBatch, **options: bool) -> RunBulk:
    engine, began = call.engine, call.engine.now()
    if body.chosen is not None:
        seen = body.marks()
        done = bulk.on_chosen(engine, call.workspace, verb, seen, by=call.by, **options)
        return RunBulk.of(call, done, rest=[f"{id}@{seen[id]}" for id in done.unreached] or None)
    filters = body.filters(call.names)
    plan = bulk.plan(engine, call.workspace, verb, filters, pages.position(call, body.cursor))
    if not body.dry_run:
        return RunBulk.of(call, bulk.carry_out(engine, verb, plan, by=call.by, **options))
    counted = bulk.Outcome(len(plan.runs) + len(plan.refused), 0, plan.following, plan.refused)
    chosen = [f"{run['sk']}@{marks.of(run)}" for run in plan.runs]
    said = {"left": failures.Left.of(plan.unresolved), "effect": allowed.in_bulk(verb, filters, **options)}
    said["left_words"] = failures.LEFT_WORDS
    holds = allowed.holds(engine, plan.runs) if verb == "replay" else None
    return RunBulk.of(call, counted, chosen=chosen, as_of=began, holds=holds or None, **said)


@router.get("/v1/failures")
def list_failures(call: Call, query: Query[RunQuery]) -> Failures:
    """Count the unresolved runs by cause, each event once, and say what is left to do."""
    if query.unresolved is False:
        raise Refused("unresolved: failures are always unresolved. For other runs, use /v1/runs")
    if query.trigger is not None:  # An alert's link outlives a rename, and must not read as "no failures".
        catalog.get(call.engine, call.workspace, "trigger", call.identity("trigger", query.trigger))
    start, began = pages.position(call, query.cursor), call.engine.now()
    filters = replace(query.filters(call.names), unresolved=True).implied()
    found, replaced, following = failures.page(call.engine, call.workspace, filters, query.limit, start)
    said = {"complete": not (start or following), "replaced": replaced, "as_of": began}
    return Failures.build(
        said, items=found, left_words=failures.LEFT_WORDS, next=pages.cursor(call, following)
    )


@router.get("/v1/runs")
def list_runs(call: Call, query: Query[RunQuery]) -> Runs:
    """List runs."""
    start, filters = pages.position(call, query.cursor), query.filters(call.names)
    found, following = listing.runs(call.engine, call.workspace, filters, query.limit, start)
    page = pages.page(call, found, following, partial(Run.of, call.engine))
    return Runs.build(vars(page), in_bulk=(found and bulk.verbs(filters)) or None)


@router.get("/v1/runs/<id>")
def get_run(call: Call, id: str) -> RunInFull:
    """Read a run with its event, attempts, actions and snapshot."""
    (run,) = waits.as_of_now(call.engine, [_run(call, id)])
    step = waiting.awaited(call.engine, run)
    left = todo.of_each(call.engine, [run])[0].todo if "unresolved" in run else None
    more = {"waits_for": step and views.Step.of(call.engine, step), "mark": marks.of(run), "left": left}
    shown = RunInFull.read(call.engine, run, allowed=[], **more)
    shown.allowed = allowed.of(call.engine, run, shown.actions)
    return shown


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
def list_inputs(call: Call, id: str, query: Query[Paging]) -> Page[run_inputs.Piece]:
    """List a run's events, kept calls and actions byte for byte, to play it again elsewhere."""
    pieces = run_inputs.of(call.engine, _run(call, id), pages.position(call, query.cursor) or "")
    found, following = run_inputs.page(pieces, query.limit, replies.MAX_REPLY)
    return pages.page(call, found, following, lambda piece: piece, lambda piece: piece.position)


@router.post("/v1/runs/<id>/wake")
def wake_run(call: Call, id: str) -> Run:
    """End a sleep, a postponement or a retry's wait now."""
    return Run.of(call.engine, waiting.wake(call.engine, _run(call, id)))


@router.post("/v1/runs/<id>/replay", status_code=201)
def replay_run(call: Call, id: str, body: OneReplay) -> Run:
    """Make a new run on the event of one that has ended. With an `Idempotency-Key`, a retry makes none."""
    request = call.headers.get("idempotency-key")
    new = replaying.replay(
        call.engine, _run(call, id), by=call.by, fresh=body.fresh, request=request, seen=body.mark
    )
    return Run.of(call.engine, new)


@router.post("/v1/runs/<id>/cancel")
def cancel_run(call: Call, id: str, body: Shown) -> Run:
    """Cancel a run that has not ended."""
    return Run.of(call.engine, operations.cancel(call.engine, _run(call, id), by=call.by, seen=body.mark))


@router.post("/v1/runs/<id>/dismiss")
def dismiss_run(call: Call, id: str, body: Shown) -> Run:
    """Resolve a dead or escalated run without running it again."""
    return Run.of(call.engine, operations.dismiss(call.engine, _run(call, id), by=call.by, seen=body.mark))


@router.post("/v1/runs/replay")
def replay_runs(call: Call, body: ReplayBatch) -> RunBulk:
    """Replay a batch of runs, one for each event. Those replayed, dismissed or resolved are passed over."""
    return _in_bulk(call, "replay", body, fresh=body.fresh)


@router.post("/v1/runs/cancel")
def cancel_runs(call: Call, body: RunBatch) -> RunBulk:
    """Cancel a batch of runs."""
    return _in_bulk(call, "cancel", body)


@router.post("/v1/runs/dismiss")
def dismiss_runs(call: Call, body: RunBatch) -> RunBulk:
    """Dismiss a batch of unresolved runs."""
    return _in_bulk(call, "dismiss", body)
