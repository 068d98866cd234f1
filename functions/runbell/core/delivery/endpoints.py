"""Endpoints: where deliveries go. Admin can only encrypt a URL or secret, and only deliver can decrypt."""

import base64
import re
import secrets
from contextlib import suppress
from typing import Any

from runbell.aws.writes import NEW, Delete, Key, Put, Update, key_of
from runbell.core.delivery import addresses, network
from runbell.core.store import keys, paging
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict, NotFound, Refused
from runbell.core.store.paging import Page
from runbell.core.store.records import Endpoint
from runbell.core.store.telemetry import log
from runbell.parsing.times import DAY

MAX_SECRET = 1024
MAX_OVERLAP = 30 * DAY
MAX_RETIRING = 4
"""Earlier secrets that may sign beside the current one."""


def key(workspace: str, id: str) -> Key:
    return Key(keys.partition(workspace, "endpoint"), id)


def _name_key(workspace: str, name: str) -> Key:
    return Key(keys.partition(workspace, "endpoint-name"), name)


def id_of(engine: Engine, workspace: str, name: str) -> str | None:
    named = engine.table.get(_name_key(workspace, name))
    return named["id"] if named else None


def get(engine: Engine, workspace: str, id: str) -> Endpoint:
    item: Endpoint | None = engine.table.get(key(workspace, id)) if keys.is_stamp(id) else None
    if item is None:
        raise NotFound("there is no endpoint with that id")
    return item


def page(engine: Engine, workspace: str, limit: int, cursor: str | None) -> Page[Endpoint]:
    newest = engine.table.query(key(workspace, "").pk, high=cursor, reverse=True, page=limit + 2)
    return paging.page(newest, list, limit, cursor)


def create(
    engine: Engine, workspace: str, name: str, url: str, secret: str | None, *, by: str
) -> tuple[Endpoint, str | None]:
    """Returns the endpoint, and its secret if that was generated."""
    if not keys.is_name(name):
        raise Refused("the name must be 1 to 63 lower-case letters, digits, - and _, and start with neither")
    target = addresses.parse(url.strip(), local=engine.local)
    with suppress(OSError):  # Its DNS may not be set up yet, and each connection is checked anyway.
        addresses.resolve(target, network.of(engine).resolve)
    at = key(workspace, engine.stamp())
    sealed, shown = _new_secret(engine, at, secret)
    item: Endpoint = {"name": name, "url": _encrypt(engine, at, "url", target.url), "secret": sealed}
    item |= {"pk": at.pk, "sk": at.sk, "created_at": engine.now(), "created_by": by}
    if not engine.table.attempt(Put(_name_key(workspace, name), {"id": at.sk}, expect=NEW), Put(at, item)):
        raise Conflict(f"there is an endpoint named {name!r} already: delete it, or choose another name")
    log("endpoint", workspace=workspace, endpoint=name, id=at.sk, did="created", by=by)
    return item, shown


def rotate(
    engine: Engine, item: Endpoint, secret: str | None, overlap: int, *, by: str
) -> tuple[Endpoint, str | None]:
    """Earlier secrets go on signing beside the new one, for no longer than `overlap`."""
    if overlap > MAX_OVERLAP:
        raise Refused("the overlap may be at most 30d")
    at, now = key_of(item), engine.now()
    earlier = [{"secret": item["secret"], "until": now + overlap}, *still_signing(engine, item)]
    retiring = [each | {"until": min(each["until"], now + overlap)} for each in earlier if overlap]
    if len(retiring) > MAX_RETIRING:
        raise Conflict(f"{MAX_RETIRING} earlier secrets still sign: wait, or rotate with an overlap of 0s")
    sealed, shown = _new_secret(engine, at, secret)
    changes: Endpoint = {"secret": sealed, "retiring": retiring, "rotated_at": now}
    if not engine.table.attempt(Update(at, changes, expect={"w": item["w"]})):
        raise Conflict("the endpoint was rotated or deleted meanwhile")
    log("endpoint", workspace=keys.workspace_of(item), endpoint=item["name"], id=at.sk, did="rotated", by=by)
    return item | changes, shown


def delete(engine: Engine, item: Endpoint, *, by: str) -> None:
    workspace = keys.workspace_of(item)
    freeing = Delete(_name_key(workspace, item["name"]), expect={"id": item["sk"]})
    if not engine.table.attempt(freeing, Delete(key_of(item))):
        raise NotFound("there is no endpoint with that id")
    log("endpoint", workspace=workspace, endpoint=item["name"], id=item["sk"], did="deleted", by=by)


def reveal(engine: Engine, item: Endpoint) -> tuple[str, list[str]]:
    """The URL, and the secrets that sign now, newest first."""
    at = key_of(item)
    signing = [
        _decrypt(engine, at, "secret", each["secret"]) for each in (item, *still_signing(engine, item))
    ]
    return _decrypt(engine, at, "url", item["url"]), signing


def still_signing(engine: Engine, item: Endpoint) -> list[dict[str, Any]]:
    return [each for each in item.get("retiring", ()) if each["until"] > engine.now()]


def _new_secret(engine: Engine, at: Key, given: str | None) -> tuple[bytes, str | None]:
    """The secret encrypted, and in plain if it was generated."""
    if given is not None:
        return _encrypt(engine, at, "secret", _usable(given.strip())), None
    made = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
    return _encrypt(engine, at, "secret", made), made


def _usable(secret: str) -> str:
    from standardwebhooks import Webhook  # The tick and the worker come here for names, and need not ship it.

    with suppress(Exception):  # It raises three unrelated classes.
        if re.fullmatch(f"[!-~]{{1,{MAX_SECRET}}}", secret) and Webhook(secret):
            return secret
    raise Refused(
        f"the secret must be base64, with or without whsec_ before it, of at most {MAX_SECRET:,} characters: "
        "leave it out to have one generated"
    )


def _binding(engine: Engine, at: Key, field: str) -> dict[str, Any]:
    """Ciphertext that is copied to another workspace, endpoint or field does not decrypt."""
    context = {"workspace": keys.workspace_of(at._asdict()), "endpoint": at.sk, "field": field}
    return {"KeyId": engine.settings["RUNBELL_KEY"], "EncryptionContext": context}


def _encrypt(engine: Engine, at: Key, field: str, text: str) -> bytes:
    reply = engine.clients("kms").encrypt(Plaintext=text.encode(), **_binding(engine, at, field))
    return bytes(reply["CiphertextBlob"])


def _decrypt(engine: Engine, at: Key, field: str, sealed: bytes) -> str:
    reply = engine.clients("kms").decrypt(CiphertextBlob=sealed, **_binding(engine, at, field))
    return str(reply["Plaintext"].decode())
