"""The workspace as a whole: the token, pause, usage, alerts and due work."""

from typing import Literal

from pydantic import Field

from runbell.api import models, pages
from runbell.api.inputs import Input
from runbell.api.routing import Call, Router
from runbell.aws.writes import Item
from runbell.core.clock import ticks
from runbell.core.operate import browsing, operations, overviews
from runbell.core.runs import pauses
from runbell.core.store import catalog
from runbell.parsing.times import format_if_set

router = Router()

Kind = Literal[
    "silence", "missing_result", "drift", "source_error", "rejections", "dead_run", "escalated",
    "budget", "loop", "auto_paused", "approval", "dead_delivery", "engine",
]  # fmt: skip


class Pausing(Input):
    reason: str | None = Field(None, max_length=1000)


class AlertQuery(pages.Paging):
    state: Literal["open", "resolved"] | None = None
    kind: Kind | None = None


def _own(call: Call) -> Item:
    return catalog.get(call.engine, call.workspace, "workspace", call.workspace)


@router.get("/v1/me", answers=models.Me)
def get_me(call: Call) -> Item:
    """Read the token's name and scopes, and whether its workspace is paused."""
    return {"name": call.by, "scopes": call.scopes, **overviews.workspace(_own(call))}


@router.post("/v1/pause", answers=models.Workspace)
def pause_workspace(call: Call, body: Pausing) -> Item:
    """Pause the whole workspace. Events are still taken in."""
    name = call.workspace
    return overviews.workspace(
        pauses.pause(call.engine, name, "workspace", name, by=call.by, reason=body.reason)
    )


@router.post("/v1/resume", answers=models.Workspace)
def resume_workspace(call: Call) -> Item:
    """Resume the workspace. A job or a trigger that has a pause of its own stays paused."""
    return overviews.workspace(
        operations.resume(call.engine, call.workspace, "workspace", call.workspace, by=call.by)
    )


@router.post("/v1/process", answers=models.Processed)
def process(call: Call) -> Item:
    """Do the workspace's due work now, without waiting for the next tick."""
    return {"due": ticks.process(call.engine, call.workspace)}


@router.get("/v1/usage", answers=models.UsagePage)
def get_usage(call: Call, query: pages.Paging) -> Item:
    """Read this hour's and this day's use and budget, for the workspace and for each trigger."""

    def view(item: Item) -> Item:
        return {"name": item["sk"], **overviews.usage(call.engine, item)}

    start = pages.position(call, query.cursor)
    found, following = browsing.stored_triggers(
        call.engine, call.workspace, lambda item: item["status"] != "archived", query.limit, start
    )
    return {
        "workspace": view(_own(call)),
        **pages.page(call, found, following, lambda each: view(each["trigger"])),
    }


@router.get("/v1/alerts", answers=pages.Page[models.Alert])
def list_alerts(call: Call, query: AlertQuery) -> Item:
    """List alerts, the latest to open first."""
    wanted = (
        each
        for each in overviews.every_alert(call.engine, call.workspace)
        if query.state in (None, each["state"]) and query.kind in (None, each["kind"])
    )
    return pages.of_all(
        call,
        query,
        wanted,
        lambda each: each | {name: format_if_set(each[name]) for name in ("opened_at", "resolved_at")},
        lambda each: f"{each['opened_at']:015}#{each['kind']}#{each['subject']}",
    )


@router.get("/v1/openapi.json", answers=None)
def get_openapi(call: Call) -> Item:
    """Read this document."""
    from runbell.api import openapi  # Its imports are slow, and few calls need them.

    return openapi.document()
