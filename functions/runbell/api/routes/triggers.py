"""Triggers: read, make, change, archive, pause, run and test them."""

from typing import Any

from aws_lambda_powertools.event_handler.api_gateway import Router
from pydantic import Field

from runbell.api import pages
from runbell.api.access import Call, needs
from runbell.api.inputs import Input, Query, Text
from runbell.api.pages import Page, Paging
from runbell.api.replies import Forbidden
from runbell.api.routes.events import draft_of
from runbell.api.routes.workspace import Pausing
from runbell.core.deploy import authoring, triggers
from runbell.core.operate import browsing, operations
from runbell.core.operate.overviews import TriggerState, TriggerStatus
from runbell.core.operate.views import Run, Time, View
from runbell.core.runs import pauses, schedules
from runbell.core.store import catalog
from runbell.core.store.errors import Refused
from runbell.parsing.times import format_time

router = Router()

PREVIEWED = 5


class TriggerQuery(Paging):
    status: TriggerStatus | None = None
    cards: bool = Field(False, description="Add `recent`, `usage` and `pending_proposals`.")


class Firing(Input):
    type: Text | None = Field(None, description="Default: `manual`.")
    data: Any = Field({}, description="Default: the schedule's `data`, or `{}`.")


class Preview(View):
    times: list[Time] = Field(description="The next five occurrences. None for a trigger with a source.")


def _fire(call: Call, name: str, body: Firing, *, dry_run: bool) -> Run:
    trigger = catalog.trigger(call.engine, call.workspace, call.identity("trigger", name))
    data = body.data if "data" in body.model_fields_set else schedules.data_of(trigger)
    draft = draft_of(body.type or "manual", data)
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
    found, following = browsing.stored_triggers(
        call.engine,
        call.workspace,
        lambda item: query.status in (None, triggers.status(item)),
        query.limit,
        pages.position(call, query.cursor),
    )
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
def preview_trigger(call: Call, body: dict[str, Any]) -> Preview:
    """Check a trigger's fields and list its next five times. Nothing is stored."""
    name = body.pop("name", None) or "preview"
    trigger = authoring.compiled(call.engine, call.workspace, name, body)
    times: list[str] = []
    instant = schedules.first(trigger, call.engine.now())
    while instant is not None and len(times) < PREVIEWED:
        times.append(format_time(instant))
        instant = schedules.following(trigger, instant)
    return Preview(times=times)


@router.get("/v1/triggers/<name>")
def get_trigger(call: Call, name: str) -> TriggerState:
    """Read a trigger."""
    return TriggerState.of(
        call.engine, catalog.get(call.engine, call.workspace, "trigger", call.identity("trigger", name))
    )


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
def archive_trigger(call: Call, name: str) -> TriggerState:
    """Archive a trigger that was made through the API. Its runs are kept."""
    return TriggerState.of(
        call.engine,
        authoring.archive(call.engine, call.workspace, call.identity("trigger", name), by=call.by),
    )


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
