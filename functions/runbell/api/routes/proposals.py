"""Proposals: read and decide them, and retry or dismiss a dead delivery."""

from functools import partial

from aws_lambda_powertools.event_handler.api_gateway import Router
from pydantic import Field

from runbell.api import pages
from runbell.api.access import Call, needs
from runbell.api.inputs import Input, Query
from runbell.api.pages import Page, Paging
from runbell.core.delivery import proposals, undelivered
from runbell.core.operate.views import Hold, Proposal
from runbell.core.store import records
from runbell.core.store.errors import Refused

router = Router()


class ProposalQuery(Paging):
    status: records.ProposalStatus | None = None
    unresolved: bool = Field(False, description="Only dead deliveries that nobody has dismissed.")


class Decision(Input):
    reason: str | None = Field(None, max_length=1000)


class Approval(Decision):
    payload_hash: str = Field(description="As it was listed.")


def _get(call: Call, id: str) -> records.Proposal:
    return proposals.get(call.engine, call.workspace, id)


@router.get("/v1/proposals")
def list_proposals(call: Call, query: Query[ProposalQuery]) -> Page[Proposal]:
    """List proposals."""
    start = pages.position(call, query.cursor)
    if not query.unresolved:
        found, following = proposals.page(call.engine, call.workspace, query.status, query.limit, start)
    elif query.status in (None, "dead"):
        found, following = undelivered.page(call.engine, call.workspace, query.limit, start)
    else:
        raise Refused("unresolved: only a dead delivery can be, so leave out `status`")
    holds = Hold.over_deliveries(call.engine, call.workspace) if found else []
    return pages.page(call, found, following, partial(Proposal.of, call.engine, holds=holds))


@router.get("/v1/proposals/<id>")
def get_proposal(call: Call, id: str) -> Proposal:
    """Read a proposal."""
    return Proposal.of(call.engine, _get(call, id))


@router.post("/v1/proposals/<id>/approve", security=needs("approve"))
def approve_proposal(call: Call, id: str, body: Approval) -> Proposal:
    """Approve a proposal, once, and so send it."""
    item = proposals.approve(call.engine, _get(call, id), body.payload_hash, by=call.by, reason=body.reason)
    return Proposal.of(call.engine, item)


@router.post("/v1/proposals/<id>/reject", security=needs("approve"))
def reject_proposal(call: Call, id: str, body: Decision) -> Proposal:
    """Reject a proposal."""
    item = proposals.reject(call.engine, _get(call, id), by=call.by, reason=body.reason)
    return Proposal.of(call.engine, item)


@router.post("/v1/proposals/<id>/retry")
def retry_proposal(call: Call, id: str) -> Proposal:
    """Try a dead delivery again, with the same `webhook-id`."""
    return Proposal.of(call.engine, proposals.retry(call.engine, _get(call, id), by=call.by))


@router.post("/v1/proposals/<id>/dismiss")
def dismiss_proposal(call: Call, id: str) -> Proposal:
    """Give up on a dead delivery, so that it no longer keeps its alert open."""
    return Proposal.of(call.engine, proposals.dismiss(call.engine, _get(call, id), by=call.by))
