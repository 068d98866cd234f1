"""Deliveries: each try at an approved proposal, under a lease, and what its answer leads to."""

from dataclasses import dataclass
from http.client import HTTPException
from urllib.parse import quote

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, EXISTS, Key, Put, Update, key_of
from runbell.core.alerting import alerts
from runbell.core.delivery import addresses, endpoints, network, pacing, paused, proposals, slow_lane
from runbell.core.store import blobs, catalog, due, keys, leases, outbox, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.hints import DeliveryHint, SlowLaneHint
from runbell.core.store.leases import Lease
from runbell.core.store.records import Effect, Endpoint, Proposal
from runbell.parsing.times import HOUR, MINUTE, SECOND, to_datetime

LEASE = 70 * SECOND
"""Longer than the deliver function's timeout."""
MAX_RETRY_AFTER = HOUR
"""Or the trigger's `retry.max`, if that is longer."""
_SENDING = ("queued", "retrying")


@dataclass(frozen=True)
class Outcome:
    error: str | None = None
    """None if it was delivered."""
    passing: bool = False
    status: int | None = None
    after: int = 0


def deliver(engine: Engine, hint: DeliveryHint | SlowLaneHint) -> None:
    if "slow_lane" in hint:
        slow_lane.serve(engine, lambda each: _offer(engine, each, in_lane=True))
    else:
        _offer(engine, hint, in_lane=False)


def _around(workspace: str, endpoint_id: str) -> tuple[Key, Key]:
    return endpoints.key(workspace, endpoint_id), pacing.hold_key(workspace, endpoint_id)


def _offer(engine: Engine, hint: DeliveryHint, *, in_lane: bool) -> None:
    workspace, hinted = hint["workspace"], hint.get("endpoint_id")
    at, whole = proposals.key(workspace, hint["proposal"]), catalog.workspace_key(workspace)
    found = engine.table.get_many([at, whole, *(_around(workspace, hinted) if hinted else ())])
    item: Proposal = found.get(at, {})
    if item.get("status") not in _SENDING or item.keys() & {"lease", "wake_at", "held"}:
        return
    if "pause" in found[whole]:
        paused.park(engine, item)
        return
    endpoint, hold = _around(workspace, item["endpoint_id"])
    if hinted != item["endpoint_id"]:
        found = engine.table.get_many([endpoint, hold])
    with pacing.turn(engine, item, found.get(hold, {}), in_lane=in_lane) as turn:
        if turn:
            _try(engine, item, found.get(endpoint), turn)


def _try(engine: Engine, item: Proposal, endpoint: Endpoint | None, turn: pacing.Turn) -> None:
    # Before the lease, so that trouble in KMS or S3 uses up no try.
    revealed = endpoints.reveal(engine, endpoint) if endpoint else None
    body = blobs.unpack(engine, item["body"])
    unchanged = {name: item.get(name) for name in ("status", "tries", "attempts", "wake_at", "held")}
    tried = {"tries": item["tries"] + 1}
    lease = leases.take(engine, key_of(item), engine.now() + LEASE, tried, expect=unchanged)
    if lease is None:
        return
    if revealed is None:
        _finish(engine, lease, Outcome("the endpoint was deleted"))
    elif counted := _count(engine, lease):
        began = engine.now()
        outcome = _send(engine, counted.item, body, *revealed)
        turn.took = engine.now() - began
        _finish(engine, counted, outcome)
    else:
        error = f"the run's budget of {item.get('cap')} external calls is used up"
        _finish(engine, lease, Outcome(error, status=item.get("last_status")))


def _count(engine: Engine, lease: Lease[Proposal]) -> Lease[Proposal] | None:
    """Record a try before it is made. None if the run's cap has no room for it, or the lease is lost."""
    item, cap = lease.item, lease.item.get("cap", due.NEVER)
    run = run_items.run_key(keys.workspace_of(item), item["run_id"])
    changes: Proposal = {"attempts": item["attempts"] + 1, "attempted_at": engine.now()}
    room = f"{EXISTS} AND (attribute_not_exists(#external_calls) OR #external_calls < :cap)"
    spending = Update(run, add={"external_calls": 1}, when=room, values={"cap": cap})
    if cap == 0:
        return None
    try:
        engine.table.write(lease.holding(changes), spending)
    except ConditionFailed as failure:
        if failure.failed != {run: {}} or proposals.calls_made(None, item) >= cap:
            return None
        if not engine.table.attempt(lease.holding(changes)):
            return None
    return Lease(item | changes)


def _send(engine: Engine, item: Proposal, body: bytes, url: str, secrets: list[str]) -> Outcome:
    wire = network.of(engine)
    try:
        target = addresses.parse(url, local=engine.local)
        checked = addresses.resolve(target, wire.resolve)
        answer = wire.post(target, checked, _headers(engine, item, body, secrets), body)
    except addresses.NotPublic as refusal:
        return Outcome(str(refusal))
    except (OSError, HTTPException) as error:
        return Outcome(network.describe(error), passing=True)
    status = answer.status
    if answer.is_success:
        return Outcome(status=status)
    problem = f"the endpoint answered {status}" + (", and redirects are not followed" * (status // 100 == 3))
    return Outcome(problem, answer.is_passing, status, answer.wait(engine.now()))


def _headers(engine: Engine, item: Proposal, body: bytes, secrets: list[str]) -> dict[str, str]:
    from standardwebhooks import Webhook  # The tick comes here for what is due, and need not ship it.

    now, chain = (engine.now() - engine.skipped()) // SECOND * SECOND, item["lineage"]
    signatures = [Webhook(secret).sign(item["sk"], to_datetime(now), body.decode()) for secret in secrets]
    return {
        "content-type": "application/json",
        "user-agent": "Runbell",
        "webhook-id": item["sk"],
        "webhook-timestamp": str(now // SECOND),
        "webhook-signature": " ".join(signatures),
        "runbell-correlation-id": quote(chain["correlation_id"], safe=""),
        "runbell-causation-id": quote(chain["causation_id"], safe=""),
        "runbell-depth": str(chain["depth"]),
    }


def _finish(engine: Engine, lease: Lease[Proposal], outcome: Outcome) -> None:
    """If the lease is lost, this decides nothing."""
    item, now = lease.item, engine.now()
    retry, stored = item["retry"], []
    changes: Proposal = {
        "error": outcome.error or ABSENT,
        "last_status": outcome.status or ABSENT,
        "hints": ABSENT,
    }
    if outcome.error is None:
        changes |= proposals.ending(item, "delivered", now)
    elif outcome.passing and item["tries"] < retry["attempts"]:
        asked = min(outcome.after, max(MAX_RETRY_AFTER, retry["max"]))
        again = now + max(states.backoff(retry, item["tries"], engine.random), asked)
        changes |= proposals.becoming(item, "retrying") | {"wake_at": again}
        changes |= due.at(due.TIMER, lease.key, again)
    else:
        changes |= proposals.ending(item, "dead", now)
        stored = [outbox.store(engine, keys.workspace_of(item), [_alert(item, outcome.error)])]
    markers = [Put(proposals.dead_key(item), {"trigger": item["trigger"]})] if stored else []
    if engine.table.attempt(lease.releasing(changes), *markers, *stored):
        proposals.announce(item | changes, attempts=item["attempts"], error=outcome.error)
        due.set_timer(engine, lease.key, changes.get("wake_at"))
        for each in stored:
            outbox.flush(engine, each)


def _alert(item: Proposal, error: str | None) -> Effect:
    detail = f"Proposal {item['sk']} of run {item['run_id']} was not delivered: {error}."
    options = {"owner": item.get("owner"), "while_any": proposals.dead_key(item).pk, "cause": item["lease"]}
    return alerts.effect("dead_delivery", item["endpoint"], detail, **options)


def on_due(engine: Engine, item: Proposal) -> None:
    """A proposal has expired, a lease has run out, a wait is over, or a hint has not been answered."""
    if item["status"] == "proposed":
        proposals.expire(engine, item)
    elif lease := leases.lapsed(engine, item):
        pacing.lost(engine, item)
        _finish(engine, lease, Outcome("a try did not report back, and may have arrived", passing=True))
    else:
        # Ever less often, so that hints do not pile up behind a long queue.
        at, hints = key_of(item), item.get("hints", 0)
        again = engine.now() + min(run_items.HINT_GRACE << min(hints, 4), 15 * MINUTE)
        changes = {"wake_at": None, "hints": hints + 1, **due.at(due.WORK, at, again)}
        if engine.table.attempt(Update(at, changes, expect={"w": item["w"]})):
            proposals.send_hint(engine, item)
