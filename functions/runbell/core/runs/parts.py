"""Text that lies beside one attempt for as long as that can last: its log so far, or something bulky."""

from runbell.aws.writes import Key, Put
from runbell.core.runs import claims
from runbell.core.store import blobs, keys
from runbell.core.store.engine import Engine
from runbell.core.store.runner_records import Part


def _key(workspace: str, attempt: str, name: str) -> Key:
    return Key(keys.partition(workspace, "part", attempt, name), "part")


def put(
    engine: Engine, workspace: str, attempt: str, name: str, text: str, *, inline: int = blobs.INLINE
) -> None:
    """`attempt` is a runner's claim, or whatever else is unique to it."""
    at, raw = _key(workspace, attempt, name), text.encode("utf-8", "surrogatepass")
    packed = blobs.pack(engine, at, raw, inline=inline)
    engine.table.write(Put(at, {"text": packed, "ttl": keys.ttl(engine.now() + claims.KEPT)}))


def get(engine: Engine, workspace: str, attempt: str, name: str) -> str | None:
    part: Part | None = engine.table.get(_key(workspace, attempt, name))
    return None if part is None else blobs.unpack(engine, part["text"]).decode("utf-8", "surrogatepass")
