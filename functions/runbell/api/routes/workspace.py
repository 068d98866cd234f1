"""The workspace as a whole: the token, pause, usage, alerts, due work, and starters for n8n and Zapier."""

from collections.abc import Iterator, Sized
from functools import partial
from operator import itemgetter
from typing import Any, Literal

from aws_lambda_powertools.event_handler.api_gateway import Router
from pydantic import Field

from runbell import templates
from runbell.api import pages
from runbell.api.access import Call
from runbell.api.inputs import Input, Query
from runbell.api.pages import Page, Paging
from runbell.core.alerting import messages
from runbell.core.clock import ticks
from runbell.core.delivery import proposals, undelivered
from runbell.core.durable import questions
from runbell.core.operate import browsing, operations
from runbell.core.operate.activity import Tally
from runbell.core.operate.overviews import Alert, Usage, Workspace
from runbell.core.operate.views import View
from runbell.core.runs import pauses
from runbell.core.store import catalog, keys, records

router = Router()

_COUNTED = 9
"""Each is read to see that it still waits, and an open console keeps asking."""


class Pausing(Input):
    reason: str | None = Field(None, max_length=1000)


class AlertQuery(Paging):
    state: Literal["open", "resolved"] | None = None
    kind: messages.Kind | None = None


class Token(View):
    name: str
    scopes: list[str]


class Me(Workspace, Token):
    """The token, and then its workspace."""


class Processed(View):
    due: int


class Counts(View):
    alerts: Tally = Field(description="Those that are open.")
    proposals: Tally = Field(description="Those that await a decision.")
    questions: Tally = Field(description="Those that are open.")
    dead_deliveries: Tally = Field(description="Those that nobody has dismissed.")


class NamedUsage(Usage):
    name: str


class UsagePage(Page[NamedUsage]):
    """The items are the triggers."""

    workspace: NamedUsage
    jobs: list[NamedUsage] = Field(description="Those that have a budget.")


class Template(View):
    name: str
    platform: Literal["n8n", "zapier"]
    description: str
    filename: str
    content: dict[str, Any] | str = Field(description="The workflow to import, or the recipe in Markdown.")


def _own(call: Call) -> records.Workspace:
    own: records.Workspace = catalog.get(call.engine, call.workspace, "workspace", call.workspace)
    return own


def _alerts(call: Call, state: str | None, kind: messages.Kind | None = None) -> Iterator[records.Alert]:
    return (
        each
        for each in call.engine.table.query(keys.partition(call.workspace, "alert"))
        if state in (None, each["state"])
        and kind in (None, keys.pair_of(each)[0])
        and not keys.expired(each, call.engine.now())
    )


def _opening(alert: records.Alert) -> str:
    return f"{alert.get('since') or alert['opened_at']:015}#{alert['sk']}"


@router.get("/v1/me")
def get_me(call: Call) -> Me:
    """Read the token's name and scopes, and whether its workspace is paused."""
    return Me.of(_own(call), name=call.by, scopes=call.scopes)


@router.post("/v1/pause")
def pause_workspace(call: Call, body: Pausing) -> Workspace:
    """Pause the whole workspace. Events are still taken in."""
    name = call.workspace
    return Workspace.of(pauses.pause(call.engine, name, "workspace", name, by=call.by, reason=body.reason))


@router.post("/v1/resume")
def resume_workspace(call: Call) -> Workspace:
    """Resume the workspace. A job or a trigger that has a pause of its own stays paused."""
    return Workspace.of(
        operations.resume(call.engine, call.workspace, "workspace", call.workspace, by=call.by)
    )


@router.post("/v1/process")
def process(call: Call) -> Processed:
    """Do the workspace's due work now, without waiting for the next tick."""
    return Processed(due=ticks.process(call.engine, call.workspace))


@router.get("/v1/usage")
def get_usage(call: Call, query: Query[Paging]) -> UsagePage:
    """Read this hour's and this day's use and budget, for the workspace, its jobs and its triggers."""
    start = pages.position(call, query.cursor)
    found, following = browsing.stored_triggers(
        call.engine, call.workspace, lambda item: item["status"] != "archived", query.limit, start
    )
    every = call.engine.table.query(keys.partition(call.workspace, "job"))
    jobs = [job for job in every if "archived" not in job and catalog.definition(job)["budget"]]
    whole, *used = NamedUsage.of_each(call.engine, [_own(call), *jobs, *(each["trigger"] for each in found)])
    by_place = {each["sk"]: usage for each, usage in zip(found, used[len(jobs) :], strict=True)}
    page = pages.page(call, found, following, lambda each: by_place[each["sk"]])
    return UsagePage(items=page.items, next=page.next, workspace=whole, jobs=used[: len(jobs)])


@router.get("/v1/alerts")
def list_alerts(call: Call, query: Query[AlertQuery]) -> Page[Alert]:
    """List alerts, the latest to open first."""
    wanted = _alerts(call, query.state, query.kind)
    return pages.of_all(call, query, wanted, partial(Alert.of, call.engine), _opening, reverse=True)


@router.get("/v1/counts")
def get_counts(call: Call) -> Counts:
    """Count what awaits a person, without fetching it."""
    lists: dict[str, tuple[Sized, str | None]] = {
        "proposals": proposals.page(call.engine, call.workspace, "proposed", _COUNTED),
        "questions": questions.page(call.engine, call.workspace, "open", _COUNTED),
        "dead_deliveries": undelivered.page(call.engine, call.workspace, _COUNTED, None),
    }
    counted = {name: Tally(count=len(found), exact=not more) for name, (found, more) in lists.items()}
    return Counts(alerts=Tally(count=sum(1 for _ in _alerts(call, "open")), exact=True), **counted)


@router.get("/v1/templates", tags=["templates"])
def list_templates(call: Call, query: Query[Paging]) -> Page[Template]:
    """List n8n workflows and a Zapier recipe, which send events to this stack and receive its deliveries."""
    every = templates.every(call.engine.settings["RUNBELL_PUBLIC_URL"])
    return pages.of_all(call, query, every, Template.build, itemgetter("name"))
