import json
import shutil
import sys
import threading
from pathlib import Path

import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from runbell import providers
from runbell.core.intake import events
from tests.core.intake.listings import WRITES, fired, listed, redeploy, refused, stored
from tests.support import config, counting, expire, told

BOTH = ["ALARM drift s", "OK drift s"]


def checked(app, more="", source="", **options):
    check = f"cross_check: {{handler: 'jobs:items', every: 5m, {more}}}"
    return listed(
        app, f"provider: token, secret: hook, {source} {check}", secrets={"hook": "hush"}, **options
    )


def hook(h, id, **data):
    headers = {"authorization": "Bearer hush", "idempotency-key": id}
    reply = h.post("/hooks/default/s", json.dumps(data), headers)
    assert reply.status == 200, reply.text
    return reply.json()["events"][0]["status"]


def item(h, id, **more):
    return {"id": id, "type": "order", "time": h.now, "data": {"from": "the list"}, **more}


@pytest.mark.parametrize("size", [20, pytest.param(1000, marks=pytest.mark.soak)])
def test_dropping_one_webhook_in_ten_alerts_and_runs_each_event_once(app, size):
    h, system = checked(app)
    ids = [f"e{n:04}" for n in range(size)]
    system.listing += [item(h, id, version=7) for id in ids]
    for id in ids:
        if not id.endswith("9"):
            hook(h, id)
    h.advance("9m")
    assert (len(h.runs()), told(h)) == (size - size // 10, [])
    h.advance("1m")
    assert told(h) == BOTH[:1]
    assert h.alerts()[0]["NewStateReason"].startswith(f"{size // 10} of the items")
    assert "'e0009'" in refused(h)[0]
    assert hook(h, "e0009", late=True) == "duplicate"
    h.advance("10m")
    assert (fired(h), told(h)) == (ids, BOTH)


def test_the_alert_is_published_even_if_the_next_pass_comes_before_the_heartbeat(app):
    h, system = checked(app, "grace: 0s")
    system.listing.append(item(h, "a"))
    for _ in range(2):
        h.invoke("tick")
        while h.deliver("runs"):
            pass
        h.advance("5m", outage=True)
    assert (len(system.polls), told(h)) == (2, [])
    h.invoke("heartbeat")
    assert (fired(h), told(h, "drift")) == (["a"], BOTH)


def test_what_is_older_than_the_source_or_arrives_within_its_grace_is_no_drift(app):
    h, system = checked(app)
    system.listing += [item(h, "old", time="2026-12-31T23:59:59Z"), item(h, "slow")]
    h.advance("7m")
    hook(h, "slow")
    h.advance("20m")
    assert (fired(h), told(h)) == (["slow"], [])


def test_without_a_time_grace_counts_from_first_sight(app):
    h, system = checked(app)
    h.advance("12m")
    system.listing.append(item(h, "a", time=None))
    h.advance("12m")
    assert told(h) == []
    h.advance("1m")
    assert (fired(h), told(h)) == (["a"], BOTH[:1])


def test_an_item_that_is_listed_only_once_is_still_awaited(app):
    h, system = checked(app)
    system.listing += [item(h, "lost"), item(h, "slow"), item(h, "untyped", type=None)]
    h.drain()
    system.listing.clear()
    hook(h, "slow")
    h.advance("20m")
    assert (fired(h), told(h)) == (["lost", "slow"], BOTH)
    assert stored(h)[-1]["data"] == {"from": "the list"}
    assert h.engine.table.first("default#awaited#s") is None


def test_an_awaited_item_whose_time_moved_on_is_not_lost(app):
    h, system = checked(app)
    system.listing.append(lambda: item(h, "a"))
    h.advance("10m")
    system.listing.clear()
    h.advance("10m")
    assert fired(h) == ["a"]


@pytest.mark.parametrize(("rule", "type"), [("repair: false", "order"), ("", None)])
def test_what_is_not_repaired_keeps_the_alert_open_until_it_arrives(app, rule, type):
    h, system = checked(app, rule)
    system.listing.append(item(h, "a", type=type, time=None))
    h.advance("40m")
    assert (fired(h), told(h)) == ([], BOTH[:1])
    hook(h, "a")
    h.advance("5m")
    assert (fired(h), told(h)) == (["a"], BOTH)


def test_an_id_matches_whatever_its_version(app):
    h, system = checked(app, "grace: 0s")
    h.api("POST", "/v1/events", {"source": "s", "type": "order", "data": 1, "id": "a", "version": "1"})
    system.listing.append(item(h, "a", version=2))
    h.drain()
    assert (fired(h), told(h)) == (["a"], [])


def test_another_match_reads_each_event_once_and_repairs_once(app, monkeypatch):
    h, system = checked(app, "match: data.order")
    for n in range(5):
        hook(h, f"delivery-{n}", order=n)
    system.listing += [item(h, n) for n in range(6)]
    h.advance("1m", outage=True)
    h.deliver("runs")
    read, document = [], events.document
    monkeypatch.setattr(
        events, "document", lambda engine, event: read.append(event["id"]) or document(engine, event)
    )
    h.advance("30m")
    assert sorted(read) == fired(h) == ["5", *(f"delivery-{n}" for n in range(5))]
    assert told(h) == BOTH


def test_a_changed_match_reads_the_events_anew_and_removal_resolves(app, tmp_path):
    h, system = checked(app, "match: data.order, repair: false")
    hook(h, "d", order=1, invoice=2)
    system.listing.append(item(h, 2))
    h.advance("10m")
    redeploy(h, tmp_path, "data.order", "data.invoice")
    h.advance("5m")
    assert told(h) == BOTH
    system.listing.append(item(h, 3))
    h.advance("10m")
    redeploy(
        h, tmp_path, "cross_check: {handler: 'jobs:items', every: 5m, match: data.invoice, repair: false}", ""
    )
    h.drain()
    assert told(h) == BOTH * 2


@pytest.mark.parametrize("match", ["id", "data.order"])
def test_an_arrival_is_remembered_for_as_long_as_it_is_listed_at_no_cost_in_writes(app, match):
    h, system = checked(app, f"match: {match}", "dedupe_window: 1h,", top="retention: 1h")
    for n in range(15):
        hook(h, f"e{n}", order=f"e{n}")
        system.listing.append(item(h, f"e{n}", time=None))
    h.advance("5m")
    for _ in range(2):
        h.advance("80d", outage=True)
        expire(h)
        h.advance("15m")
    with counting(h) as calls:
        h.advance("5m")
    assert (h.runs(), told(h, "drift")) == ([], [])
    assert sum(calls[name] for name in WRITES) < 15


def test_a_repair_is_no_sign_that_the_sender_is_alive(app):
    h, system = checked(app, source="heartbeat: {expect_every: 15m},")
    system.listing.append(item(h, "a"))
    h.advance("15m")
    assert (fired(h), told(h, "silence")) == (["a"], ["ALARM silence s"])


@pytest.fixture
def stripe():
    """Stripe's list of events, on loopback: newest first, two to a page."""
    held = []

    @Request.application
    def api(request):
        if (request.path, request.headers["Authorization"]) != ("/v1/events", "Bearer rk_test_1"):
            return Response(status=401)
        since, types = request.args.get("created[gte]", 0, int), request.args.getlist("types[]")
        found = [each for each in reversed(held) if each["created"] >= since and each["type"] in types]
        if after := request.args.get("starting_after"):
            found = found[[each["id"] for each in found].index(after) + 1 :]
        return Response(json.dumps({"object": "list", "data": found[:2], "has_more": len(found) > 2}))

    server = make_server("127.0.0.1", 0, api)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield f"http://127.0.0.1:{server.port}", held
    server.shutdown()
    server.server_close()


def test_the_example_repairs_what_stripe_did_not_deliver(app, tmp_path, stripe):
    url, held = stripe
    shutil.copy(Path(__file__).parents[3] / "functions/app/checks.py", tmp_path)
    check = "cross_check: {handler: 'checks:stripe_events', every: 5m}"
    source = f"provider: stripe, secret: stripe, connections: [stripe-api], {check}"
    h = app(config(source=source), secrets={"stripe": "whsec_1", "stripe-api": "rk_test_1"})
    __import__("checks")
    sys.modules["checks"].API = url

    def deliver(event):
        body = json.dumps(event).encode()
        request = providers.sign({"provider": "stripe"}, "whsec_1", "https://runbell.test", body, now=h.now)
        return h.post("/hooks/default/s", request.body, request.headers).json()["events"][0]["status"]

    h.advance("1m")
    for n, type in enumerate(["invoice.paid"] * 5 + ["charge.updated"]):
        held.append(
            {"id": f"evt_{n}", "type": type, "created": h.now // 1000, "data": {"object": {"id": f"in_{n}"}}}
        )
    assert [deliver(event) for event in held[1:5]] == ["accepted"] * 4
    h.advance("20m")
    assert deliver(held[0]) == "duplicate"
    assert (fired(h), told(h)) == ([f"evt_{n}" for n in range(5)], BOTH)
    assert (stored(h)[-1]["entity"], stored(h)[-1]["data"]) == ("in_0", held[0])

    h.set_secret("stripe-api", "revoked")
    h.advance("15m")
    assert told(h)[2:] == ["ALARM source_error s"]
    assert "Stripe answered 401" in refused(h)[-1]
