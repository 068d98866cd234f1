"""A bounded log of what each source refused, and the alert for refusals that persist."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from runbell.aws.writes import Item, Key, Put
from runbell.core.alerting import watches
from runbell.core.alerting.standing import Grounds
from runbell.core.intake import events
from runbell.core.store import keys, names
from runbell.core.store.engine import Engine
from runbell.core.store.sources import Source
from runbell.core.store.telemetry import log, recoverable
from runbell.parsing.times import DAY, HOUR, MINUTE

if TYPE_CHECKING:
    from runbell.core.store.records import Watch


KEPT = 50
PER_MINUTE = 30
"""How many one process records for a source, which bounds the writes that strangers can cause."""
STREAK = 5
"""So many in a day with nothing accepted since, the last of them within the hour, open the alert."""
FLOOD = 20
"""As do so many in 15 minutes, whatever else was accepted."""

Kind = Literal["request", "failed_pass", "bad_item", "never_arrived"]
_KINDS: dict[str, Kind] = {
    "pass_failed": "failed_pass",
    "bad_item": "bad_item",
    "never_arrived": "never_arrived",
}
_COUNTERS = {"failed_pass": "failed_passes", "bad_item": "bad_items", "never_arrived": "never_arrived"}


def kind_of(code: str) -> Kind:
    return _KINDS.get(code, "request")


def counts(source: Source, watch: Mapping[str, Any]) -> dict[str, int]:
    """Earlier releases counted every kind as one, and only a webhook or an AWS source can refuse a sender."""
    others = {name: watch.get(name, 0) for name in _COUNTERS.values()}
    has_senders = source.definition["kind"] in ("webhook", "email", "s3")
    return others | {"rejections": watch.get("seq", 0) - sum(others.values()) if has_senders else 0}


def record(engine: Engine, source: Source, status: int, code: str, message: str, **details: object) -> None:
    log("refused", workspace=source.workspace, source=source.shown, status=status, code=code)
    recent: list[None] = engine.cached(("refusals", source.workspace, source.name), MINUTE, list)
    if len(recent) >= PER_MINUTE:
        return
    recent.append(None)
    with recoverable("recording a refusal"):
        rule = {"owner": source.definition["owner"]}
        counting = watches.keeping(engine, source.workspace, "rejections", source.name, rule)
        counting.add = dict.fromkeys({"seq", _COUNTERS.get(kind_of(code), "seq")}, 1)
        if len(recent) >= PER_MINUTE:
            counting.set = {**counting.set, "uncounted": True}
        count = engine.table.write(counting)["seq"]
        slot = Key(_partition(source.workspace, source.name), f"{count % KEPT:02}")
        entry = {
            "stamp": engine.stamp(),
            "status": status,
            "code": code,
            "message": message[:4000],
            **details,
        }
        engine.table.write(Put(slot, entry | {"ttl": keys.ttl(engine.now() + source.retention)}))


def _partition(workspace: str, source: str) -> str:
    return keys.partition(workspace, "rejection", source)


def newest(engine: Engine, workspace: str, source: str) -> list[Item]:
    kept = (
        each
        for each in engine.table.query(_partition(workspace, source))
        if not keys.expired(each, engine.now())
    )
    return sorted(kept, key=lambda each: each["stamp"], reverse=True)


def judge(engine: Engine, watch: Watch, rule: object) -> watches.Verdict:
    workspace, source, now = keys.workspace_of(watch), watch["sk"], engine.now()
    # What is only `noted` here has an alert of its own.
    entries = [each for each in newest(engine, workspace, source) if "noted" not in each]
    accepted = events.last_arrival(engine, workspace, source) or ""
    times = [keys.time_of(each["stamp"]) for each in entries]
    streak = [each for each in entries if each["stamp"] > max(accepted, keys.floor(now - DAY))]
    ends = [times[FLOOD - 1] + 15 * MINUTE] if len(times) >= FLOOD else []
    ends += [min(times[0] + HOUR, times[STREAK - 1] + DAY)] if len(streak) >= STREAK else []
    if max(ends, default=0) <= now:
        # The count is written before the entry, so this look may have come between the two.
        return watches.Verdict(
            again=watch["due_at"] + MINUTE if watch.get("seen") != watch["seq"] else None,
            remember={"seen": watch["seq"]},
        )
    latest = entries[0]
    shown = names.shown(engine, workspace, "source", source)
    problem = f"{shown} keeps refusing requests, most lately with {latest['status']} {latest['code']}."
    return watches.Verdict(problem, again=max(ends), grounds=Grounds(source=source))
