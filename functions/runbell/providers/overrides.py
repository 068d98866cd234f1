"""What is laid over a provider's reading: the chain that a delivery continues, and the source's exprs."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from runbell.parsing import bodies
from runbell.parsing.draft import Draft
from runbell.parsing.times import format_time
from runbell.providers import fields
from runbell.providers.base import Provider
from runbell.providers.messages import Receipt, Request

_DEEPEST = 999_999
_CREDENTIAL = re.compile(
    r"authorization|cookie|signature|hmac|secret|password|api-?key|(?<!idempotency-)token"
)
_SHORTEST_SECRET = 8  # Shorter text turns up inside other values by chance.


def follow_chain(receipt: Receipt, request: Request) -> None:
    correlation_id = fields.text(unquote(request.headers.get("runbell-correlation-id", "")))
    causation_id = fields.text(unquote(request.headers.get("runbell-causation-id", "")))
    digits = request.headers.get("runbell-depth", "").strip().lstrip("0")
    depth = min(int(digits[:7]), _DEEPEST) if digits.isascii() and digits.isdigit() else 0
    for draft in receipt.drafts:
        draft.correlation_id, draft.causation_id, draft.depth = correlation_id, causation_id, depth


def apply_exprs(
    receipt: Receipt, source: Mapping[str, Any], request: Request, provider: Provider, secrets: list[str]
) -> None:
    if not any((source.get("exprs") or {}).values()):
        return
    headers = _visible_headers(request, provider, secrets)
    for position, draft in enumerate(receipt.drafts, 1):
        for problem in lay_over(draft, source, headers):
            receipt.problems.append(fields.text(f"event {position} {problem}") or "")


def lay_over(draft: Draft, source: Mapping[str, Any], headers: dict[str, str] | None = None) -> list[str]:
    """An expr that raises or finds nothing leaves the provider's value, so no authentic event is lost."""
    wanted = {name: expr for name, expr in (source.get("exprs") or {}).items() if expr}
    if not wanted:
        return []
    from runbell.parsing import exprs  # Most sources have none, and need not load JMESPath.

    document = {**_document(draft), "source": source.get("name"), "headers": headers or {}}
    problems = []
    for name, expr in wanted.items():
        try:
            value = _as_text(exprs.evaluate(expr, document))
        except (exprs.ExprError, bodies.BodyError) as error:
            problems.append(f"kept the provider's {name}, as the source's expr failed: {error}")
            continue
        if value is not None:
            setattr(draft, name, value)
            if name == "id":
                draft.version = None  # It qualified the provider's id.
    return problems


def _visible_headers(request: Request, provider: Provider, secrets: list[str]) -> dict[str, str]:
    signatures = provider.header.split(" | ")
    return {
        name: value
        for name, value in request.headers.items()
        if name not in signatures
        and not _CREDENTIAL.search(name)
        and not any(
            value == secret or (len(secret) >= _SHORTEST_SECRET and secret in value) for secret in secrets
        )
    }


def _document(draft: Draft) -> dict[str, Any]:
    names = ("id", "type", "version", "entity", "origin", "correlation_id", "causation_id", "depth", "data")
    time = None if draft.time is None else format_time(draft.time)
    return {name: getattr(draft, name) for name in names} | {"time": time}


def _as_text(value: Any) -> str | None:
    """A list or object is a compound key. With a part missing it is none, or unlike events would share it."""
    if isinstance(value, list | dict):
        parts = value.values() if isinstance(value, dict) else value
        if not parts or any(part in (None, "", [], {}) for part in parts):
            return None
    return fields.text(bodies.dump(value).decode() if isinstance(value, list | dict | bool) else value)
