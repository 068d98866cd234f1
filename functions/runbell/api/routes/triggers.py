"""Triggers: read, make, change, archive, pause, run and test them."""

from typing import Any

from pydantic import Field

from runbell.api import models, pages
from runbell.api.errors import Forbidden
from runbell.api.inputs import Fields, Input, Text
from runbell.api.routes.events import draft_of
from runbell.api.routes.workspace import Pausing
from runbell.api.routing import Call, Router
from runbell.aws.writes import Item
from runbell.core.deploy import authoring, triggers
from runbell.core.operate import browsing, operations, overviews, views
from runbell.core.runs import pauses, schedules
from runbell.core.store import catalog
from runbell.core.store.errors import Refused
from runbell.parsing.times import format_if_set

router = Router()

PREVIEWED = 5


class TriggerQuery(pages.Paging):
    status: models.TriggerStatus | None = None
    cards: bool = Field(False, description="Add `recent`, `usage` and `pending_proposals`.")


class Firing(Input):
    type: Text | None = Field(None, description="Default: `manual`.")
    data: Any = Field({})


def _fire(call: Call, name: str, body: Firing, *, dry_run: bool) -> Item:
    draft = draft_of(body.type or "manual", body.data)
    run = operations.run_now(call.engine, call.workspace, name, draft, by=call.by, dry_run=dry_run)
    return views.run(call.engine, run)


def _check_approval(call: Call, approval: Any) -> None:
    """Such a trigger approves all that its job proposes, so only an approver may shape it."""
    if approval == "auto" and "approve" not in call.scopes:
        raise Forbidden(f"the token {call.by!r} lacks the scope 'approve', which `approval: auto` needs")


@router.get("/v1/triggers", answers=pages.Page[models.TriggerState])
def list_triggers(call: Call, query: TriggerQuery) -> Item:
    """List triggers, archived ones included."""
    found, following = browsing.stored_triggers(
        call.engine,
        call.workspace,
        lambda item: query.status in (None, triggers.status(item)),
        query.limit,
        pages.position(call, query.cursor),
    )
    return pages.page(
        call, found, following, lambda each: overviews.trigger(call.engine, each["trigger"], card=query.cards)
    )


@router.post("/v1/triggers", answers=models.TriggerState, status=201, documents="NewTrigger")
def create_trigger(call: Call, body: Fields) -> Item:
    """Make a trigger, for a job and a source that runbell.yaml declares."""
    name = body.root.pop("name", None)
    _check_approval(call, body.root.get("approval"))
    return overviews.trigger(
        call.engine, authoring.create(call.engine, call.workspace, name, body.root, by=call.by)
    )


@router.post("/v1/triggers/preview", answers=models.Preview, scope="read", documents="TriggerDraft")
def preview_trigger(call: Call, body: Fields) -> Item:
    """Check a trigger's fields and list its next five times. Nothing is stored."""
    name = body.root.pop("name", None) or "preview"
    trigger = authoring.compiled(call.engine, call.workspace, name, body.root)
    times: list[str | None] = []
    instant = schedules.first(trigger, call.engine.now())
    while instant is not None and len(times) < PREVIEWED:
        times.append(format_if_set(instant))
        instant = schedules.following(trigger, instant)
    return {"times": times}


@router.get("/v1/triggers/<name>", answers=models.TriggerState)
def get_trigger(call: Call, name: str) -> Item:
    """Read a trigger."""
    return overviews.trigger(call.engine, catalog.get(call.engine, call.workspace, "trigger", name))


@router.patch("/v1/triggers/<name>", answers=models.TriggerState, documents="TriggerPatch")
def change_trigger(call: Call, name: str, body: Fields) -> Item:
    """Change a trigger that was made through the API."""
    if body.root.pop("name", name) != name:
        raise Refused("name: a trigger cannot be renamed. Make another, and archive this one")
    stored = catalog.definition(catalog.get(call.engine, call.workspace, "trigger", name))
    _check_approval(call, body.root.get("approval", stored["approval"]))
    return overviews.trigger(
        call.engine, authoring.change(call.engine, call.workspace, name, body.root, by=call.by)
    )


@router.delete("/v1/triggers/<name>", answers=models.TriggerState)
def archive_trigger(call: Call, name: str) -> Item:
    """Archive a trigger that was made through the API. Its runs are kept."""
    return overviews.trigger(call.engine, authoring.archive(call.engine, call.workspace, name, by=call.by))


@router.post("/v1/triggers/<name>/run", answers=models.Run, status=201)
def run_trigger(call: Call, name: str, body: Firing) -> Item:
    """Start a run now, under the trigger's limits."""
    return _fire(call, name, body, dry_run=False)


@router.post("/v1/triggers/<name>/test", answers=models.Run, status=201)
def test_trigger(call: Call, name: str, body: Firing) -> Item:
    """Record a dry run, whose result says what would happen. No job is called."""
    return _fire(call, name, body, dry_run=True)


@router.post("/v1/triggers/<name>/pause", answers=models.TriggerState)
def pause_trigger(call: Call, name: str, body: Pausing) -> Item:
    """Pause a trigger."""
    item = pauses.pause(call.engine, call.workspace, "trigger", name, by=call.by, reason=body.reason)
    return overviews.trigger(call.engine, item)


@router.post("/v1/triggers/<name>/resume", answers=models.TriggerState)
def resume_trigger(call: Call, name: str) -> Item:
    """Resume a trigger."""
    return overviews.trigger(
        call.engine, operations.resume(call.engine, call.workspace, "trigger", name, by=call.by)
    )
