"""Triggers: read, make, change, archive, pause, run and test them."""

from functools import cache
from typing import Any

from aws_lambda_powertools.event_handler.api_gateway import Router
from pydantic import ConfigDict, Field

from runbell.api import pages
from runbell.api.access import Call, needs
from runbell.api.inputs import Input, Query, Text
from runbell.api.pages import Page, Paging
from runbell.api.replies import Forbidden
from runbell.api.routes.events import Label, draft_of
from runbell.api.routes.workspace import Pausing
from runbell.core.deploy import authoring, triggers
from runbell.core.operate import activity, archiving, browsing, operations
from runbell.core.operate.overviews import TriggerState, TriggerStatus
from runbell.core.operate.views import Hold, Run, Time, View
from runbell.core.runs import pauses, schedules
from runbell.core.store import catalog, records
from runbell.core.store.errors import Refused
from runbell.parsing.times import format_time

router = Router()

PREVIEWED = 5


class Options(Input):
    model_config = ConfigDict(strict=False)  # A query's values are all text.


class CardQuery(Options):
    cards: bool = Field(
        False, description="Add `recent`, `usage`, `pending_proposals` and `dead_deliveries`."
    )


class TriggerQuery(CardQuery, Paging):
    status: TriggerStatus | None = None
    archived: bool | None = None
    held: bool | None = Field(
        None, description="Whether any pause stops it: its own, its job's or the workspace's."
    )


class PreviewQuery(Options):
    change: bool = Field(False, description="The body is a `PATCH` of the trigger that has its `name`.")


class ArchiveQuery(Options):
    dry_run: bool = Field(False, description="Say what it would do, and change nothing.")


class ActivityQuery(Options):
    days: int = Field(14, ge=1, le=activity.MAX_DAYS)


class Firing(Input):
    type: Text | None = Field(None, description="Default: `manual`.")
    entity: Label | None = None
    origin: Text | None = None
    data: Any = Field({}, description="Default: the schedule's `data`, or `{}`.")


class Preview(View):
    times: list[Time] = Field(description="The next five occurrences. None for a trigger with a source.")
    held_by: list[Hold] = Field(description="The pauses that would stop it. An archived name keeps its own.")


class Archival(TriggerState):
    effect: str = Field(description="What archiving it does, in words.")


def _stored(call: Call, name: str) -> records.Trigger:
    stored: records.Trigger = catalog.get(
        call.engine, call.workspace, "trigger", call.identity("trigger", name)
    )
    return stored


def _fire(call: Call, name: str, body: Firing, *, dry_run: bool) -> Run:
    trigger = catalog.trigger(call.engine, call.workspace, call.identity("trigger", name))
    data = body.data if "data" in body.model_fields_set else schedules.data_of(trigger)
    draft = draft_of(body.type or "manual", data)
    draft.entity, draft.origin = body.entity, body.origin and call.names.in_origins(body.origin)
    request = None if dry_run else call.headers.get("idempotency-key")
    run = operations.run_now(
        call.engine,
        call.workspace,
        call.identity("trigger", name),
        draft,
        by=call.by,
        dry_run=dry_run,
        request=request,
    )
    return Run.of(call.engine, run)


def _check_approval(call: Call, approval: Any) -> None:
    """Such a trigger approves all that its job proposes, so only an approver may shape it."""
    if approval == "auto" and "approve" not in call.scopes:
        raise Forbidden(f"the token {call.by!r} lacks the scope 'approve', which `approval: auto` needs")


@router.get("/v1/triggers")
def list_triggers(call: Call, query: Query[TriggerQuery]) -> Page[TriggerState]:
    """List triggers, archived ones included."""
    paused = cache(lambda: pauses.wider(call.engine, call.workspace))

    def admit(item: records.Trigger) -> bool:
        return (
            query.status in (None, triggers.status(item))
            and query.archived in (None, item["status"] == "archived")
            and (query.held is None or query.held == pauses.is_held(item, paused()))
        )

    start = pages.position(call, query.cursor)
    found, following = browsing.stored_triggers(call.engine, call.workspace, admit, query.limit, start)
    stored = [each["trigger"] for each in found]
    view = TriggerState.viewer(call.engine, call.workspace, stored, cards=query.cards)
    return pages.page(call, found, following, lambda each: view(each["trigger"]))


@router.post("/v1/triggers", status_code=201)
def create_trigger(call: Call, body: dict[str, Any]) -> TriggerState:
    """Make a trigger, for a job and a source that runbell.yaml declares."""
    name = body.pop("name", None)
    _check_approval(call, body.get("approval"))
    return TriggerState.of(call.engine, authoring.create(call.engine, call.workspace, name, body, by=call.by))


@router.post("/v1/triggers/preview", security=needs("read"))
def preview_trigger(call: Call, query: Query[PreviewQuery], body: dict[str, Any]) -> Preview:
    """Check a trigger as making or changing it would, and list its next five times. Nothing is stored."""
    name = body.pop("name", None)
    if query.change and not isinstance(name, str):
        raise Refused("name: say which trigger is to be changed")
    trigger, stored = authoring.rehearse(call.engine, call.workspace, name, body, is_change=query.change)
    above = [catalog.key(call.workspace, "job", trigger["job"]), catalog.workspace_key(call.workspace)]
    held_by = Hold.among(stored or {}, *call.engine.table.get_many(above).values())
    times: list[str] = []
    instant = schedules.first(trigger, call.engine.now())
    while instant is not None and len(times) < PREVIEWED:
        times.append(format_time(instant))
        instant = schedules.following(trigger, instant)
    return Preview(times=times, held_by=held_by)


@router.get("/v1/triggers/<name>")
def get_trigger(call: Call, name: str, query: Query[CardQuery]) -> TriggerState:
    """Read a trigger."""
    return TriggerState.of(call.engine, _stored(call, name), cards=query.cards)


@router.get("/v1/triggers/<name>/activity")
def get_activity(call: Call, name: str, query: Query[ActivityQuery]) -> activity.Activity:
    """Read a trigger's outcomes, durations and spending for each of the last days."""
    return activity.Activity(trigger=name, days=activity.days(call.engine, _stored(call, name), query.days))


@router.patch("/v1/triggers/<name>")
def change_trigger(call: Call, name: str, body: dict[str, Any]) -> TriggerState:
    """Change a trigger that was made through the API."""
    if body.pop("name", name) != name:
        raise Refused("name: a trigger cannot be renamed. Make another, and archive this one")
    stored = catalog.trigger(call.engine, call.workspace, call.identity("trigger", name))
    _check_approval(call, body.get("approval", stored["approval"]))
    return TriggerState.of(
        call.engine,
        authoring.change(call.engine, call.workspace, call.identity("trigger", name), body, by=call.by),
    )


@router.delete("/v1/triggers/<name>")
def archive_trigger(call: Call, name: str, query: Query[ArchiveQuery]) -> Archival:
    """Archive a trigger that was made through the API. Its runs are kept, and none is cancelled."""
    where = call.engine, call.workspace, call.identity("trigger", name)
    item = authoring.own(*where) if query.dry_run else authoring.archive(*where, by=call.by)
    shown = TriggerState.of(call.engine, item)
    return Archival.build(dict(shown), effect=archiving.effect(call.engine, item, shown.held_by))


@router.post("/v1/triggers/<name>/run", status_code=201)
def run_trigger(call: Call, name: str, body: Firing) -> Run:
    """Start a run now, under the trigger's limits. With an `Idempotency-Key`, a retry makes none."""
    return _fire(call, name, body, dry_run=False)


@router.post("/v1/triggers/<name>/test", status_code=201)
def test_trigger(call: Call, name: str, body: Firing) -> Run:
    """Record a dry run, whose result says what would happen. No job is called."""
    return _fire(call, name, body, dry_run=True)


@router.post("/v1/triggers/<name>/pause")
def pause_trigger(call: Call, name: str, body: Pausing) -> TriggerState:
    """Pause a trigger."""
    item = pauses.pause(
        call.engine, call.workspace, "trigger", call.identity("trigger", name), by=call.by, reason=body.reason
    )
    return TriggerState.of(call.engine, item)


@router.post("/v1/triggers/<name>/resume")
def resume_trigger(call: Call, name: str) -> TriggerState:
    """Resume a trigger."""
    return TriggerState.of(
        call.engine,
        operations.resume(call.engine, call.workspace, "trigger", call.identity("trigger", name), by=call.by),
    )
