"""A monitor's ping. It only notes what the job said: the heartbeat judges, in `monitors`."""

import re
from urllib.parse import unquote

from runbell.aws.writes import EXISTS, Update
from runbell.core.alerting import watches
from runbell.core.store import catalog, due, keys, secrets, sources
from runbell.core.store.engine import Engine
from runbell.providers import Rejected
from runbell.providers.messages import not_authentic
from runbell.providers.signatures import matches

_PATH = re.compile(rf"/ping/({keys.NAME})/({keys.NAME})/([^/]+)(?:/(start|fail|-?[0-9]{{1,10}}))?/?")
_METHODS = ("GET", "POST", "HEAD")


def receive(engine: Engine, method: str, path: str) -> str:
    """Returns `started`, `succeeded` or `failed`. The path holds the secret, so no refusal quotes it."""
    parts = _PATH.fullmatch(path)
    if parts is None:
        shape = "/ping/{workspace}/{monitor}/{secret}, then optionally /start, /fail or /{exit code}"
        raise Rejected(404, "not_found", f"a ping's path is {shape}")
    if method not in _METHODS:
        raise Rejected(405, "method_not_allowed", f"a ping is a {' or '.join(_METHODS)}")
    workspace, name, offered, suffix = parts.groups()
    at, now = watches.key(workspace, "monitor", name), engine.now()
    watch = engine.table.get(at)
    if watch is None:
        raise Rejected(404, "not_found", "there is no such monitor in this workspace")
    _verify(engine, workspace, catalog.definition(watch)["secret"], unquote(offered))
    code = int(suffix) if suffix not in (None, "start", "fail") else None
    changes = {"pinged_at": now, **due.at(due.WATCH, at, now)}
    update = Update(at, changes, add={"seq": 1}, when=EXISTS)
    if suffix == "start":  # A job that keeps starting and never ends must not put its deadline off.
        status, update.default = "started", {"started_at": now}
    elif suffix == "fail" or code:
        status, update.add = "failed", {"seq": 1, "failures": 1}
        changes |= {"failed_at": now, "exit_code": code, "failing": True, "started_at": None}
    else:
        status = "succeeded"
        changes |= {"succeeded_at": now, "failing": None, "started_at": None}
    engine.table.attempt(update)
    return status


def _verify(engine: Engine, workspace: str, name: str, offered: str) -> None:
    # The secret may just have been set or changed. The shorter age bounds what strangers can make us read.
    for age in (secrets.MAX_AGE, sources.MAX_AGE):
        known = [value for value in secrets.read(engine, workspace, [name], age).values() if value]
        if matches([offered], known):
            return
    if not known:
        raise Rejected(503, "secret_missing", "this monitor's secret is not set: run `runbell secret set`")
    raise not_authentic("the path does not hold this monitor's secret")
