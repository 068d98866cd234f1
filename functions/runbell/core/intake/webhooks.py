"""A webhook's request, from its signature to its stored events."""

from runbell import providers
from runbell.core.intake import events
from runbell.core.store import secrets, sources
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict, NotFound
from runbell.core.store.sources import Source
from runbell.providers import Receipt, Rejected, Reply, Request


def receive(
    engine: Engine, workspace: str, name: str, request: Request, sender: str | None
) -> tuple[Reply | None, list[events.Accepted]]:
    """The reply that the provider needs, if it needs its own, and what became of each event."""
    source = sources.named(engine, workspace, name)
    if source.definition["provider"] is None:
        raise NotFound(f"the source {name!r} is not a webhook")
    details = {"sender": sender, "size": len(request.body)}
    try:
        receipt = _verify(engine, source, request)
        accepted = events.accept(engine, source, receipt.drafts)
    except (Rejected, Conflict) as refusal:
        message = getattr(refusal, "message", str(refusal))
        _record(engine, source, refusal.status, refusal.code, message, **details)
        raise
    if receipt.problems:  # One entry, as the sender is waiting.
        _record(engine, source, 200, "bad_item", "; ".join(receipt.problems), **details)
    return receipt.reply, accepted


def _verify(engine: Engine, source: Source, request: Request) -> Receipt:
    def read(age: int) -> list[str]:
        return list(secrets.read(engine, source.workspace, source.definition["secrets"], age).values())

    known, now = read(secrets.MAX_AGE), engine.now() - engine.skipped()
    try:
        return providers.receive(source.definition, request, known, now)
    except Rejected as refusal:
        # The secret may just have been set or changed. The age bounds what forgers can make us read.
        if refusal.status not in (401, 503) or (fresh := read(sources.MAX_AGE)) == known:
            raise
    return providers.receive(source.definition, request, fresh, now)


def _record(engine: Engine, source: Source, status: int, code: str, message: str, **details: object) -> None:
    from runbell.core.intake import rejections  # It loads all of alerting, which most requests do not need.

    rejections.record(engine, source, status, code, message, **details)
