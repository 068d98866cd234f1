"""API tokens. Only a hash is stored, under keys that the template denies to the worker's role."""

import secrets
from collections.abc import Collection
from typing import Any

from runbell.aws.writes import NEW, Delete, Key, Put
from runbell.core.store import keys
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict, NotFound, Refused
from runbell.core.store.records import Token

SCOPES = ("read", "emit", "operate", "approve")
"""Those of people and their programs."""
RUN = "run"
EVERY_POOL = "*"
"""Only `runbell dev` and the harness have such a token."""


def _by_value(digest: str) -> Key:
    return Key(keys.partition("", "token", "value", digest), "token")


def _by_name(workspace: str, name: str) -> Key:
    return Key(keys.partition("", "token", "name", workspace), name)


def _digest(value: str) -> str:
    return keys.digest(value, 64)


def create(
    engine: Engine,
    workspace: str,
    name: str,
    scopes: Collection[str],
    value: str | None = None,
    pool: str | None = None,
) -> str:
    """Returns the token, which cannot be read back afterwards."""
    if not keys.is_name(name):
        raise Refused(f"{name[:80]!r} is not a name: use lower-case letters, digits, - and _")
    if not scopes or not set(scopes) <= {*SCOPES, RUN}:
        raise Refused(f"a token needs one or more scopes out of {', '.join(SCOPES)}, or else {RUN}")
    if (RUN in scopes) != (pool is not None):
        raise Refused(f"the scope {RUN} and a pool go together: use --scope {RUN} --pool POOL")
    if pool not in (None, EVERY_POOL) and set(scopes) != {RUN}:
        raise Refused(
            f"a pool's token has only the scope {RUN}, as jobs run beside it: make another for the rest"
        )
    value = value or f"rb_{secrets.token_urlsafe(32)}"
    token = {"workspace": workspace, "name": name, "scopes": sorted(set(scopes)), "created_at": engine.now()}
    token |= {"pool": pool} if pool else {}
    named = Put(_by_name(workspace, name), token | {"digest": _digest(value)}, expect=NEW)
    if not engine.table.attempt(named, Put(_by_value(_digest(value)), token, expect=NEW)):
        raise Conflict(f"there is a token named {name!r} already: revoke it, or choose another name")
    return value


def lend(engine: Engine, workspace: str, holder: str, lasts: int, scopes: Collection[str]) -> str:
    """A token for someone whom AWS has identified. It is in no list, and soon expires."""
    value, now = f"rb_{secrets.token_urlsafe(32)}", engine.now()
    token = {"workspace": workspace, "name": holder, "scopes": sorted(scopes), "created_at": now}
    engine.table.write(Put(_by_value(_digest(value)), token | {"ttl": keys.ttl(now + lasts)}))
    return value


def find(engine: Engine, value: str) -> Token | None:
    """Never cached, so that revoking is immediate."""
    token = engine.table.get(_by_value(_digest(value)))
    return None if token is None or keys.expired(token, engine.now()) else token


def every(engine: Engine, workspace: str) -> list[dict[str, Any]]:
    stored = engine.table.query(_by_name(workspace, "").pk)
    return [{field: each.get(field) for field in ("name", "scopes", "pool", "created_at")} for each in stored]


def revoke(engine: Engine, workspace: str, name: str) -> None:
    named = engine.table.get(_by_name(workspace, name)) if keys.is_name(name) else None
    if named is None:
        raise NotFound(f"there is no token named {name[:80]!r}")
    engine.table.write(Delete(_by_name(workspace, name)), Delete(_by_value(named["digest"])))
