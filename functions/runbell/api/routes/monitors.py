"""Monitors of jobs that run elsewhere."""

from operator import itemgetter
from typing import Literal

from pydantic import Field

from runbell.api import pages
from runbell.api.models import Answer, Time
from runbell.api.routing import Call, Router
from runbell.aws.writes import Item
from runbell.core.checks import monitors

router = Router()


class Monitor(Answer):
    name: str
    owner: str | None
    cron: str | None
    timezone: str | None
    every: str | None
    grace: str
    status: Literal["new", "up", "running", "late", "down"]
    expected_at: Time | None = Field(description="When the next success is due, before its grace.")
    started_at: Time | None = Field(description="The start that has yet to finish.")
    last_ping_at: Time | None
    last_success_at: Time | None
    last_failure_at: Time | None
    exit_code: int | None = Field(description="Of the last failure, if it gave one.")


@router.get("/v1/monitors", answers=pages.Page[Monitor])
def list_monitors(call: Call, query: pages.Paging) -> Item:
    """List monitors, by name."""
    every = monitors.every(call.engine, call.workspace)
    return pages.of_all(call, query, every, dict, itemgetter("name"), reverse=False)
