"""Backfill: runs for a schedule's past occurrences."""

from aws_lambda_powertools.event_handler.api_gateway import Router
from pydantic import Field

from runbell.api import pages
from runbell.api.access import Call
from runbell.api.inputs import Instant
from runbell.api.routes.runs import Batch, Bulk
from runbell.core.operate import backfilling

router = Router()


class Backfill(Batch):
    since: Instant = Field(description="Occurrences at or after this time.")
    until: Instant = Field(description="Occurrences at or before this time.")
    forgotten: bool = Field(False, description="Also run those that may have run, but have no record.")


@router.post("/v1/triggers/<name>/backfill", tags=["triggers"])
def backfill_trigger(call: Call, name: str, body: Backfill) -> Bulk:
    """Run a batch of past occurrences, one at a time. Those that succeeded or are going are passed over."""
    done = backfilling.backfill(
        call.engine,
        call.workspace,
        call.identity("trigger", name),
        (body.since, body.until),
        pages.position(call, body.cursor),
        by=call.by,
        dry_run=body.dry_run,
        forgotten=body.forgotten,
    )
    return Bulk.of(call, done)
