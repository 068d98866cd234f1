"""A monitor's ping. It only notes what the job said: the heartbeat judges, in `monitors`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, unquote

from runbell.aws.writes import EXISTS, Update, key_of
from runbell.core.alerting import watches
from runbell.core.checks import starts
from runbell.core.store import catalog, due, keys, secrets, sources
from runbell.core.store.engine import Engine
from runbell.core.store.telemetry import log, recoverable
from runbell.parsing.spelling import NAME
from runbell.parsing.times import MINUTE
from runbell.providers import Rejected
from runbell.providers.messages import not_authentic
from runbell.providers.signatures import matches

if TYPE_CHECKING:
    from runbell.core.store.records import Watch

_PATH = re.compile(rf"/pings/({NAME})/({NAME})/([^/]+)(?:/(start|fail|-?[0-9]{{1,10}}))?/?")
_METHODS = ("GET", "POST", "HEAD")


def receive(engine: Engine, method: str, path: str, query: str) -> str:
    """Returns `started`, `succeeded` or `failed`. The path holds the secret, so no refusal quotes it."""
    parts = _PATH.fullmatch(path)
    if parts is None:
        shape = "/pings/{workspace}/{monitor}/{secret}, then optionally /start, /fail or /{exit code}"
        raise Rejected(404, "not_found", f"a ping's path is {shape}")
    if method not in _METHODS:
        raise Rejected(405, "method_not_allowed", f"a ping is a {' or '.join(_METHODS)}")
    workspace, name, offered, suffix = parts.groups()
    at, now = watches.key(workspace, "monitor", name), engine.now()
    watch = engine.table.get(at)
    if watch is None:
        raise Rejected(404, "not_found", "there is no such monitor in this workspace")
    try:
        _verify(engine, workspace, catalog.definition(watch)["secret"], unquote(offered))
    except Rejected as refusal:
        _record(engine, watch, refusal)
        raise
    code = int(suffix) if suffix not in (None, "start", "fail") else None
    changes: dict[str, Any] = {"pinged_at": now, **due.at(due.WATCH, at, now)}
    update, running = Update(at, changes, add={"seq": 1}, when=EXISTS), starts.of(watch)
    own = starts.field(parse_qs(query).get("rid", [None])[0])
    if suffix == "start":  # A job that keeps starting and never ends must not put its deadline off.
        status = "started"
        update.default = {own: now} if len(running) < starts.MOST else {}  # The oldest are due first.
    elif suffix == "fail" or code:
        status, update.add = "failed", {"seq": 1, "failures": 1}
        changes |= {"failed_at": now, "exit_code": code, "failing": True}
    else:
        status = "succeeded"
        changes |= {"succeeded_at": now, "failing": None, "stuck": None}
    if status != "started":
        changes |= dict.fromkeys(starts.ended_by(own, running))
    engine.table.attempt(update)
    return status


def _record(engine: Engine, watch: Watch, refusal: Rejected) -> None:
    log(
        "refused",
        workspace=keys.workspace_of(watch),
        monitor=watch["sk"],
        status=refusal.status,
        code=refusal.code,
    )
    if watch.get("refused_at", 0) + MINUTE <= engine.now():  # It bounds the writes that strangers can cause.
        with recoverable("recording a refusal"):
            noted = {"refused_at": engine.now(), "refusal": refusal.message}
            engine.table.attempt(Update(key_of(watch), noted, when=EXISTS))


def _verify(engine: Engine, workspace: str, name: str, offered: str) -> None:
    # The secret may just have been set or changed. The shorter age bounds what strangers can make us read.
    for age in (secrets.MAX_AGE, sources.MAX_AGE):
        known = [value for value in secrets.read(engine, workspace, [name], age).values() if value]
        if matches([offered], known):
            return
    if not known:
        raise Rejected(503, "secret_missing", "this monitor's secret is not set: run `runbell secret set`")
    raise not_authentic("the path does not hold this monitor's secret")
