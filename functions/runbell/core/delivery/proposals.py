"""Proposals: what a run asks to send, and what a person decides about it. `deliveries` takes it from there.

A proposal that waits for a person, `proposed` or `dead`, has a marker that its alert can read consistently.
"""

import heapq
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, NEW, Delete, Key, Put, Update, Write, key_of, present
from runbell.config.compiled import TriggerDefinition
from runbell.core.alerting import alerts
from runbell.core.alerting.messages import Kind
from runbell.core.delivery import endpoints
from runbell.core.intake import emits
from runbell.core.runs import budgets
from runbell.core.runs.facts import Facts
from runbell.core.store import blobs, catalog, due, keys, paging, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict, NotFound
from runbell.core.store.hints import DeliveryHint
from runbell.core.store.paging import Page
from runbell.core.store.records import Effect, Proposal, ProposalStatus, Row, Run
from runbell.core.store.telemetry import log, recoverable
from runbell.errors import Fail
from runbell.parsing import bodies
from runbell.parsing.times import DAY, SECOND

LIFETIME = 7 * DAY
MAX_PAYLOAD = 256 * 1024
MAX_COUNTED = 1000
_FEW = 3
_CROWD = 10
"""Past so many proposals for each trigger, reading them is dearer than a query of each one's markers."""


def key(workspace: str, id: str) -> Key:
    return Key(keys.partition(workspace, "proposal", id), id)


def _proposed(workspace: str, trigger: str) -> str:
    return keys.partition(workspace, "proposed", trigger)


def _of_run(workspace: str, run_id: str) -> str:
    return keys.partition(workspace, "proposals-of", run_id)


def _withdrawal(workspace: str, id: str) -> Key:
    return Key(keys.partition(workspace, "withdrawn", id), id)


def dead_key(item: Proposal) -> Key:
    return Key(keys.partition(keys.workspace_of(item), "undelivered", item["endpoint"]), item["sk"])


def _state(workspace: str, status: ProposalStatus) -> Proposal:
    return {"status": status, "state_key": keys.partition(workspace, "proposals", status)}


def becoming(item: Proposal, status: ProposalStatus) -> Proposal:
    return _state(keys.workspace_of(item), status)


def ending(item: Proposal, status: ProposalStatus, at: int) -> Proposal:
    kept = ABSENT if status == "dead" else keys.ttl(at + item["retention"])
    ended: Proposal = {"ended_at": at, "ttl": kept}
    ended |= due.CLEAR
    return becoming(item, status) | ended


def _queueing(engine: Engine, item: Proposal) -> Proposal:
    safety: Proposal = due.at(due.WORK, key_of(item), engine.now() + run_items.HINT_GRACE)
    return becoming(item, "queued") | safety | {"tries": 0}


def hint_of(item: Mapping[str, Any]) -> DeliveryHint:
    endpoint_id = item.get("endpoint_id")  # Format 1's tickets do not say which.
    return {"workspace": keys.workspace_of(item), "proposal": item["sk"], "endpoint_id": endpoint_id}


def send_hint(engine: Engine, item: Mapping[str, Any]) -> None:
    with recoverable("sending a delivery's hint"):
        hint = hint_of(item)
        engine.queue("deliveries").send(hint, tenant=lambda _: f"{hint['workspace']}_{hint['endpoint_id']}")


def announce(item: Proposal, **fields: Any) -> None:
    named: Any = {name: item.get(name) for name in ("trigger", "endpoint", "status")}
    log("proposal", workspace=keys.workspace_of(item), proposal=item["sk"], **named, **fields)


def _limits(trigger: TriggerDefinition) -> Proposal:
    cap = budgets.run_caps(trigger).get("external_calls")
    return {
        "retry": trigger["retry"],
        "cap": ABSENT if cap is None else cap,
        "owner": trigger["owner"] or ABSENT,
    }


def effect(facts: Facts, endpoint: str, payload: Any, position: int) -> Effect:
    """Check a proposal as the job makes it. Failing keeps the event, alerts the owner and allows a replay."""
    job = facts.job
    if endpoint not in job["endpoints"]:
        # Not a name means that it may be a URL, which must stay out of errors.
        named = repr(endpoint) if isinstance(endpoint, str) and keys.is_name(endpoint) else "that"
        raise Fail(
            f"cannot propose to {named}: the job {facts.shown('job')} does not list it in its endpoints"
        )
    body = bodies.encode(payload)
    if len(body) > MAX_PAYLOAD:
        raise Fail(
            f"cannot propose to {endpoint!r}: the payload is {len(body):,} bytes, and the limit is 256 KB"
        )
    if (endpoint_id := endpoints.id_of(facts.engine, facts.workspace, endpoint)) is None:
        raise Fail(f"cannot propose to {endpoint!r}: register that endpoint, then replay this run")
    proposal: Proposal = {
        "run_id": facts.run["sk"],
        "trigger": facts.trigger["name"],
        "job": job["name"],
        "endpoint": endpoint,
        "endpoint_id": endpoint_id,
        "position": position,
        "payload_hash": keys.digest(body, 64),
        "size": len(body),
        "policy": catalog.dump(catalog.policy(job, facts.trigger)),
        "lineage": emits.lineage(facts.run, facts.event),
        "retention": facts.run["retention"],
    }
    proposal |= _limits(facts.trigger)
    return {"do": "propose", "id": facts.engine.stamp(), "body": body.decode(), "proposal": proposal}


def store(engine: Engine, workspace: str, effect: Effect) -> None:
    at, now = key(workspace, effect["id"]), engine.now()
    item = effect["proposal"] | {"pk": at.pk, "sk": at.sk, "created_at": now, "attempts": 0}
    item["body"] = blobs.pack(engine, at, effect["body"].encode())
    item["list"] = keys.partition(workspace, "proposals")
    item["trigger_state_key"] = _of_run(workspace, item["run_id"])
    waiting, markers = _proposed(workspace, item["trigger"]), []
    if json.loads(item["policy"])["approval"] == "auto":
        item |= _queueing(engine, item) | {"approved_by": "approval: auto", "approved_at": now}
    else:
        expiry: Proposal = {"expires_at": now + LIFETIME}
        item |= becoming(item, "proposed") | expiry | due.at(due.WORK, at, now + LIFETIME)
        markers = [Put(Key(waiting, at.sk), expiry)]
    try:
        engine.table.write(Put(at, item, expect=NEW), *markers)
        announce(item)
    except ConditionFailed as failure:
        item = failure.old
    if item["status"] == "queued":
        send_hint(engine, item)
    elif item["status"] == "proposed":
        detail = f"Run {item['run_id']} proposes a delivery to {item['endpoint']}: proposal {at.sk}."
        options: dict[str, Any] = {"owner": item.get("owner"), "while_any": waiting, "cause": at.sk}
        alerts.open_(engine, workspace, "approval", item["trigger"], detail, **options)


def _as_of(item: Proposal, now: int) -> Proposal:
    """A proposal is expired at its time, whether or not the tick has said so."""
    if item["status"] == "proposed" and item["expires_at"] <= now:
        return item | {"status": "expired", "ended_at": item["expires_at"]}
    return item


def get(engine: Engine, workspace: str, id: str) -> Proposal:
    item = engine.table.get(key(workspace, id)) if keys.is_stamp(id) else None
    if item is None or keys.expired(item, engine.now()):
        raise NotFound(f"there is no proposal {id[:80]!r}")
    return _as_of(item, engine.now())


def _require(item: Proposal, status: str, done: str) -> None:
    if item["status"] != status:
        raise Conflict(f"proposal {item['sk']} is {item['status']}: only a {status} one can be {done}")


def _require_endpoint(engine: Engine, item: Proposal, instead: str) -> None:
    if engine.table.get(endpoints.key(keys.workspace_of(item), item["endpoint_id"])) is None:
        raise Conflict(f"the endpoint of proposal {item['sk']} was deleted: {instead} it, and replay its run")


def _change(
    engine: Engine, item: Proposal, changes: Proposal, unmarking: Write, alert: tuple[Kind, str]
) -> Proposal:
    """Whoever takes the marker away has the one decision."""
    dead = {"status": "dead", "w": item["w"]}
    expect = dead if item["status"] == "dead" else {"status": "proposed"}
    writes = [Update(key_of(item), changes, expect=expect), unmarking]
    if "early" in item:  # Its run may be replayed long after this record has expired.
        at = _withdrawal(keys.workspace_of(item), item["sk"])
        writes.append(Delete(at) if changes.get("status") == "queued" else Put(at, {}))
    if not engine.table.attempt(*writes):
        raise Conflict(f"proposal {item['sk']} has just been decided by someone else")
    item = present(item | changes)
    if item["status"] == "queued":
        send_hint(engine, item)
    with recoverable("nudging an alert"):
        alerts.nudge(engine, keys.workspace_of(item), *alert)
    announce(item, **{name: value for name, value in changes.items() if name.endswith("_by")})
    return item


def _decide(engine: Engine, item: Proposal, changes: Proposal) -> Proposal:
    marker = Key(_proposed(keys.workspace_of(item), item["trigger"]), item["sk"])
    return _change(engine, item, changes, Delete(marker), ("approval", item["trigger"]))


def _revisit(engine: Engine, item: Proposal, changes: Proposal) -> Proposal:
    return _change(engine, item, changes, Delete(dead_key(item)), ("dead_delivery", item["endpoint"]))


def approve(
    engine: Engine, item: Proposal, payload_hash: str, *, by: str, reason: str | None = None
) -> Proposal:
    _require(item, "proposed", "approved")
    if payload_hash != item["payload_hash"]:
        raise Conflict(f"that is not the payload_hash of proposal {item['sk']}: read the proposal again")
    _require_endpoint(engine, item, "reject")
    record: Proposal = {"approved_by": by, "approved_at": engine.now(), "reason": reason or ABSENT}
    return _decide(engine, item, _queueing(engine, item) | record)


def reject(engine: Engine, item: Proposal, *, by: str, reason: str | None = None) -> Proposal:
    _require(item, "proposed", "rejected")
    record: Proposal = {"rejected_by": by, "rejected_at": engine.now(), "reason": reason or ABSENT}
    return _decide(engine, item, ending(item, "rejected", engine.now()) | record)


def expire(engine: Engine, item: Proposal) -> None:
    try:
        _decide(engine, item, ending(item, "expired", item["expires_at"]))
    except Conflict:
        return


def retry(engine: Engine, item: Proposal, *, by: str) -> Proposal:
    """Another round of tries, under the trigger's limits of today."""
    _require(item, "dead", "retried")
    _require_endpoint(engine, item, "dismiss")
    workspace = keys.workspace_of(item)
    limits = _limits(catalog.trigger(engine, workspace, item["trigger"]))
    run = run_items.find(engine, workspace, item["run_id"])
    if limits["cap"] is not None and calls_made(run, item) >= limits["cap"]:
        raise Conflict(
            f"run {item['run_id']} has used its {limits['cap']} external calls: "
            f"raise budget.run.external_calls on its trigger, then retry"
        )
    fresh: Proposal = {"ended_at": ABSENT, "ttl": ABSENT, "dismissed_by": ABSENT, "retried_by": by}
    return _revisit(engine, item, _queueing(engine, item) | limits | fresh)


def calls_made(run: Run | None, item: Proposal) -> int:
    """A proposal can outlive its run's record. Then only its own tries are known."""
    return run.get("external_calls", 0) if run else item["attempts"]


def dismiss(engine: Engine, item: Proposal, *, by: str) -> Proposal:
    """Give up on a dead delivery, so that its alert can resolve and its record expire."""
    _require(item, "dead", "dismissed")
    if "dismissed_by" in item:
        return item
    return _revisit(engine, item, {"dismissed_by": by, "ttl": keys.ttl(engine.now() + item["retention"])})


def pending(engine: Engine, workspace: str, trigger: str) -> int:
    """How many await a decision, counted up to `MAX_COUNTED`."""
    markers = engine.table.query(_proposed(workspace, trigger), reverse=True, page=MAX_COUNTED)
    return sum(each["expires_at"] > engine.now() for each in islice(markers, MAX_COUNTED))


def pending_of(engine: Engine, workspace: str, triggers: Sequence[str]) -> dict[str, int]:
    """`pending` for each that has any, without a query for each."""
    if len(triggers) > _FEW:  # A trigger's alert is open while any of its proposals waits.
        stored = engine.table.get_many(alerts.key(workspace, "approval", name) for name in triggers)
        triggers = [keys.pair_of(each)[1] for each in stored.values() if each["state"] == "open"]
    if len(triggers) > _FEW:
        most = _CROWD * len(triggers)
        index = engine.table.query(_state(workspace, "proposed")["state_key"], index="state", page=most)
        if len(entries := list(islice(index, most))) < most:
            counts = Counter(
                each["trigger"] for each in _read(engine, entries) if each["status"] == "proposed"
            )
            return {name: min(counts[name], MAX_COUNTED) for name in triggers}
    return dict(
        zip(triggers, engine.each(lambda name: pending(engine, workspace, name), triggers), strict=True)
    )


def of_run(engine: Engine, run: Run) -> list[Proposal]:
    """The latest `MAX_COUNTED`, in the order in which they were made."""
    if run["status"] != "succeeded" and "proposed" not in run:
        return []
    partition = _of_run(keys.workspace_of(run), run["sk"])
    entries = islice(engine.table.query(partition, index="trigger_state", reverse=True), MAX_COUNTED)
    return sorted(_read(engine, entries), key=lambda each: each["position"])


def _read(engine: Engine, entries: Iterable[Row]) -> list[Proposal]:
    now = engine.now()
    return [
        _as_of(each, now)
        for each in engine.table.get_many(map(key_of, entries)).values()
        if not keys.expired(each, now)
    ]


def page(
    engine: Engine, workspace: str, status: ProposalStatus | None, limit: int, cursor: str | None = None
) -> Page[Proposal]:
    def load(entries: list[Row]) -> Iterator[Proposal]:
        return (each for each in _read(engine, entries) if status in (None, each["status"]))

    return paging.page(_candidates(engine, workspace, status, cursor or "~", limit + 2), load, limit, cursor)


def _candidates(
    engine: Engine, workspace: str, status: ProposalStatus | None, below: str, size: int
) -> Iterator[Row]:
    def newest(partition: str, index: str, high: str = below) -> Iterator[Row]:
        return engine.table.query(partition, index=index, high=high, reverse=True, page=size)

    if status is None:
        streams = [newest(keys.partition(workspace, "proposals"), "list")]
    else:
        streams = [newest(_state(workspace, status)["state_key"], "state")]
    if status == "expired":  # Also those that the tick has not reached.
        old = min(below, keys.floor(engine.now() - LIFETIME + SECOND))
        streams.append(newest(_state(workspace, "proposed")["state_key"], "state", old))
    return (next(same) for _, same in groupby(heapq.merge(*streams, key=key_of, reverse=True), key_of))


def withdrawn(engine: Engine, workspace: str, ids: list[str]) -> set[str]:
    """Those of a run's early proposals that were rejected, have expired or were dismissed."""
    marked = engine.table.get_many(_withdrawal(workspace, each) for each in ids)
    stored = engine.table.get_many(key(workspace, each) for each in ids).values()
    lapsed = (each["sk"] for each in stored if _as_of(each, engine.now())["status"] == "expired")
    return {*lapsed, *(at.sk for at in marked)}
