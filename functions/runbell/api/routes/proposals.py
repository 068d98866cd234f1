"""Proposals: read and decide them, and retry or dismiss a dead delivery."""

from functools import partial
from typing import Any

from pydantic import Field

from runbell.api import pages
from runbell.api.inputs import Input
from runbell.api.models import Answer, Object, Time
from runbell.api.routing import Call, Router
from runbell.aws.writes import Item
from runbell.core.delivery import proposals

router = Router()


class Proposal(Answer):
    id: str = Field(description="Also the `webhook-id` of its delivery.")
    status: proposals.Status
    run_id: str
    trigger: str
    job: str
    endpoint: str
    endpoint_id: str
    payload: Any
    body: str | None = Field(description="The payload as the very text that is sent.")
    size: int
    payload_hash: str = Field(description="The SHA-256 of `body`, in hex.")
    policy: Object
    approved_by: str | None
    rejected_by: str | None
    retried_by: str | None
    dismissed_by: str | None
    reason: str | None = Field(description="Why it was approved or rejected.")
    attempts: int
    last_status: int | None = Field(description="The endpoint's HTTP status on the latest try.")
    error: str | None
    created_at: Time
    expires_at: Time | None
    approved_at: Time | None
    rejected_at: Time | None
    attempted_at: Time | None
    wake_at: Time | None = Field(description="When the next try is due.")
    ended_at: Time | None


class ProposalQuery(pages.Paging):
    status: proposals.Status | None = None


class Decision(Input):
    reason: str | None = Field(None, max_length=1000)


class Approval(Decision):
    payload_hash: str = Field(description="As it was listed.")


def _get(call: Call, id: str) -> Item:
    return proposals.get(call.engine, call.workspace, id)


@router.get("/v1/proposals", answers=pages.Page[Proposal])
def list_proposals(call: Call, query: ProposalQuery) -> Item:
    """List proposals."""
    start = pages.position(call, query.cursor)
    found, following = proposals.page(call.engine, call.workspace, query.status, query.limit, start)
    return pages.page(call, found, following, partial(proposals.view, call.engine))


@router.get("/v1/proposals/<id>", answers=Proposal)
def get_proposal(call: Call, id: str) -> Item:
    """Read a proposal."""
    return proposals.view(call.engine, _get(call, id))


@router.post("/v1/proposals/<id>/approve", answers=Proposal, scope="approve")
def approve_proposal(call: Call, id: str, body: Approval) -> Item:
    """Approve a proposal, once, and so send it."""
    item = proposals.approve(call.engine, _get(call, id), body.payload_hash, by=call.by, reason=body.reason)
    return proposals.view(call.engine, item)


@router.post("/v1/proposals/<id>/reject", answers=Proposal, scope="approve")
def reject_proposal(call: Call, id: str, body: Decision) -> Item:
    """Reject a proposal."""
    item = proposals.reject(call.engine, _get(call, id), by=call.by, reason=body.reason)
    return proposals.view(call.engine, item)


@router.post("/v1/proposals/<id>/retry", answers=Proposal)
def retry_proposal(call: Call, id: str) -> Item:
    """Try a dead delivery again, with the same `webhook-id`."""
    return proposals.view(call.engine, proposals.retry(call.engine, _get(call, id), by=call.by))


@router.post("/v1/proposals/<id>/dismiss", answers=Proposal)
def dismiss_proposal(call: Call, id: str) -> Item:
    """Give up on a dead delivery, so that it no longer keeps its alert open."""
    return proposals.view(call.engine, proposals.dismiss(call.engine, _get(call, id), by=call.by))
