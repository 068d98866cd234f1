"""Endpoints, and the proposals that runs make to them."""

import hashlib
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer
from typer import Argument, Option

from runbell.cli import options
from runbell.cli.errors import NotFound, UsageError
from runbell.cli.output import Item, Output, holds
from runbell.cli.target import Target, given, path
from runbell.core.store.records import ProposalStatus

Endpoint = Annotated[str, Argument(metavar="NAME", help="Its name or id.")]
OwnSecret = Annotated[
    bool, Option("--ask-secret", help="Take the secret from a hidden prompt or stdin. Default: make one.")
]
Id = Annotated[str, Argument(metavar="ID")]
Url = Annotated[str, Argument(metavar="URL", help="https, or - to give it at a hidden prompt or on stdin.")]
Overlap = Annotated[str | None, Option(metavar="DURATION", help="How long the old one also signs.")]
Hash = Annotated[str | None, Option(metavar="HASH", help="Do not ask, if this is its hash.")]


def list_endpoints(out: Output, target: Target, limit: options.Limit = 0) -> None:
    """List endpoints. Their URLs and secrets are never shown."""
    columns = {"endpoint": "name", "id": "id", "added": "created_at", "rotated": "rotated_at"}
    out.listing(target.page("endpoints", limit), "endpoints", **columns, by="created_by")


def _id_of(target: Target, name: str) -> str:
    for endpoint in target.items("endpoints"):
        if name in (endpoint["name"], endpoint["id"]):
            return str(endpoint["id"])
    raise NotFound(f"There is no endpoint {name!r}.")


def _secret(ask: bool) -> dict[str, str]:
    return {"secret": options.read_secret("Signing secret")} if ask else {}


def _show_secret(out: Output, secret: str | None) -> None:
    if secret:
        out.block(f"Its signing secret, which cannot be shown again:\n{secret}")


def add(out: Output, target: Target, name: options.Name, url: Url, ask_secret: OwnSecret = False) -> None:
    """Register where deliveries go."""
    if url == "-" and ask_secret and not sys.stdin.isatty():
        raise UsageError("Only one of the URL and the secret can come from stdin.")
    body = {"name": name, "url": options.read_secret("URL") if url == "-" else url} | _secret(ask_secret)
    endpoint = target.post("endpoints", body)
    out.result(endpoint, f"Added {name} ({endpoint['id']}).")
    _show_secret(out, endpoint.get("secret"))


def remove(out: Output, target: Target, name: Endpoint) -> None:
    """Delete an endpoint."""
    out.result(target.call("DELETE", path("endpoints", _id_of(target, name))), f"Removed {name}.")


def rotate(
    out: Output, target: Target, name: Endpoint, overlap: Overlap = None, ask_secret: OwnSecret = False
) -> None:
    """Give an endpoint a new signing secret."""
    route = path("endpoints", _id_of(target, name), "rotate")
    endpoint = target.post(route, given(overlap=overlap) | _secret(ask_secret))
    until = endpoint["overlap_until"]
    also = f" The old secret also signs until {until}." if until else ""
    out.result(endpoint, f"Rotated {name}.{also}")
    _show_secret(out, endpoint.get("secret"))


def list_proposals(
    out: Output,
    target: Target,
    status: ProposalStatus | None = None,
    unresolved: Annotated[bool, Option("--unresolved", help="Dead, and not dismissed.")] = False,
    limit: options.Limit = 20,
) -> None:
    """List proposals."""
    page = target.page("proposals", limit, status=status, unresolved=unresolved or None)
    columns = {"proposal": "id", "status": "status", "to": "endpoint", "made": "created_at"}
    out.listing(page, "proposals", **columns, about=_about)
    verb = {"proposed": "approve", "dead": "retry"}.get("dead" if unresolved else status or "")
    waiting = [each["id"] for each in page["items"] if not each["dismissed_by"]]
    if verb and waiting:
        out.suggest(*(target.command("proposals", each, waiting[0]) for each in ("show", verb)))


def _about(proposal: Item) -> str:
    if proposal["dismissed_by"]:
        return f"dismissed by {proposal['dismissed_by']}"
    return proposal["error"] or f"from {proposal['trigger']}"


def _show(out: Output, proposal: Item) -> None:
    facts = {name: value for name, value in proposal.items() if name not in ("payload", "body", "policy")}
    out.fields(facts | {"held_by": holds(proposal["held_by"])})
    out.block("\nPayload, exactly as it is sent:")
    out.line(proposal["body"])


def show(out: Output, target: Target, id: Id) -> None:
    """Show a proposal with its exact payload."""
    proposal = target.get(path("proposals", id))
    out.result(proposal)
    _show(out, proposal)


def approve(
    out: Output,
    target: Target,
    id: Id,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    payload_hash: Hash = None,
    reason: options.Note = None,
) -> None:
    """Show a proposal's payload, and approve that."""
    proposal = target.get(path("proposals", id))
    with redirect_stdout(sys.stderr if out.as_json else sys.stdout):  # A person must see it either way.
        _show(Output(), proposal)
    if not (yes or payload_hash) and proposal["status"] == "proposed":
        if not sys.stdin.isatty():
            raise UsageError("Nothing was approved. Without a terminal, add --yes or --payload-hash.")
        typer.confirm("Send it?", abort=True, err=True)
    # Of the bytes that were shown, so that nothing else can be what is approved.
    shown = hashlib.sha256(proposal["body"].encode()).hexdigest()
    body = given(payload_hash=payload_hash or shown, reason=reason)
    _queued(out, target.post(path("proposals", id, "approve"), body), f"Approved {id}.")


def _queued(out: Output, proposal: Item, said: str) -> None:
    out.result(proposal, said)
    if held := holds(proposal["held_by"]):
        out.note(f"It is not sent until the pause is lifted: {held}")


def reject(out: Output, target: Target, id: Id, reason: options.Note = None) -> None:
    """Refuse a proposal."""
    out.result(target.post(path("proposals", id, "reject"), given(reason=reason)), f"Rejected {id}.")


def retry(out: Output, target: Target, id: Id) -> None:
    """Try a dead delivery again."""
    _queued(out, target.post(path("proposals", id, "retry")), f"Queued {id} again.")


def dismiss(out: Output, target: Target, id: Id) -> None:
    """Give up on a dead delivery."""
    out.result(target.post(path("proposals", id, "dismiss")), f"Dismissed {id}.")


ENDPOINT_COMMANDS = (list_endpoints, add, remove, rotate)
PROPOSAL_COMMANDS = (list_proposals, show, approve, reject, retry, dismiss)
