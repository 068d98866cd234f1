"""Each flow is a small app, what is done to it while a call may fail, and what must be so in the end."""

import json
import os
import textwrap
from dataclasses import dataclass

from runbell import providers
from runbell.core.alerting import letters
from runbell.core.alerting.messages import Message
from runbell.core.delivery import deliveries
from runbell.core.runs.budgets import Scope
from runbell.core.store import tokens
from tests import crowds
from tests.core.delivery.support import answering, listed, register
from tests.core.sending.support import busiest_second, incidents, publishes
from tests.support import config, emitted, end, hints, jobs, redeploy, start, states, told

HOOK = "provider: token, secret: k"
QUICK = "timeout: 5s, retry: {attempts: 4, initial: 1s}"
FLOWS = {}


@dataclass
class Flow:
    yaml: str
    code: str
    play: object


def flow(yaml, code="def job(run):\n    return 1"):
    """The function plays up to its `yield`, which names the events that were acknowledged, then checks."""
    return lambda play: FLOWS.setdefault(play.__name__, Flow(yaml, textwrap.dedent(code), play))


def post(h, id, data=1):
    """As a sender does: again until it is answered with 200."""
    headers = {"authorization": "Bearer right-secret", "idempotency-key": id}
    for _ in range(3):
        if h.post("/hooks/default/s", json.dumps({"n": data}), headers).status == 200:
            return id
    raise AssertionError("the hook never answered 200")


def call(h, path, body=None):
    """As an operator does. A 409 on the second try means that the first took effect."""
    assert any(h.api("POST", path, body).status in (200, 201, 409) for _ in range(3))


@flow(
    config(QUICK, source=HOOK) + f"  u: {{source: s, job: j, {QUICK}}}\n",
    """
    def job(run):
        return len(run.event.body)
    """,
)
def accept(h):
    big = os.urandom(40_000).hex()
    post(h, "a", big), post(h, "a", big)
    h.drain()
    yield {"a": ["t", "u"]}
    assert [run["result"] for run in h.runs()] == [80_009] * 2


@flow(config(QUICK, source="provider: linear, secret: k"))
def seal(h):
    sent = providers.sign({"provider": "linear"}, "right-secret", "", b"{}", id="a", now=h.now)
    for id in ("a", "forged"):
        headers = sent.headers | {"linear-delivery": id}
        assert any(h.post("/hooks/default/s", sent.body, headers).status == 200 for _ in range(3))
    h.drain()
    yield {"a": ["t"]}
    assert states(h) == ["succeeded"]


@flow(config(top="monitors:\n  m: {every: 1h, grace: 1m, secret: k}"))
def pings(h):
    for path, status in [("wrong", 401), ("right-secret/start?rid=a", 200), ("right-secret?rid=b", 200)]:
        assert any(h.request("GET", f"/pings/default/m/{path}").status == status for _ in range(3))
    h.advance("1m")
    yield {}
    assert set(told(h, "missing_result")) == {"ALARM missing_result m"}


@flow(config(f"cron: '0 1 * * *', {QUICK}"))
def occurrence(h):
    h.armed = False
    h.advance("59m59s")
    h.armed, h.idle_calls = True, 19
    h.advance("1s")
    yield {}
    assert [(r["status"], r["scheduled_for"]) for r in h.runs()] == [("succeeded", "2027-01-01T01:00:00Z")]


@flow(config(f"cron: '0 0,23 * * *', {QUICK}"))
def backfill(h):
    span = {"since": "2026-12-31T23:00:00Z", "until": "2027-01-01T00:00:00Z"}
    call(h, "/v1/triggers/t/backfill", span)
    h.drain()
    yield {}
    assert [(r["status"], r["scheduled_for"]) for r in h.runs()] == [
        ("succeeded", each) for each in span.values()
    ]


@flow(config(QUICK))
def mended_memory(h):
    assert any(h.api("PUT", "/v1/jobs/j/memory/a", {"value": 1}).status == 200 for _ in range(3))
    yield {}
    assert h.api("GET", "/v1/jobs/j/memory").json()["memory"] == {"a": 1}


@flow(
    config("timeout: 5s, retry: {attempts: 2, initial: 1s}", source=HOOK),
    """
    def job(run):
        raise ValueError
    """,
)
def attempt(h):
    post(h, "a")
    h.advance("1s")
    yield {"a": ["t"]}
    assert [(run["status"], run["attempts"]) for run in h.runs()] == [("dead", 2)]


@flow(config(f"concurrency: {{limit: 1, key: data.n}}, rate: {{runs: 2, per: 10s}}, {QUICK}", source=HOOK))
def slot(h):
    h.armed = False
    ids = [post(h, "a")]
    (holder,) = start(h)
    ids += [post(h, "b"), post(h, "c", 2)]
    h.armed = True
    h.drain()
    assert states(h).count("running") == 1
    end(h, holder)
    h.advance("10s")
    yield {id: ["t"] for id in ids}
    assert states(h) == ["succeeded"] * 3
    post(h, "d"), post(h, "e", 2)
    h.advance("1m")
    assert states(h) == ["succeeded"] * 5, "a slot has leaked"


@flow(config(f"concurrency: {{limit: 1}}, {QUICK}", source=HOOK))
def line(h):
    h.armed = False
    ids = [post(h, "a")]
    (holder,) = start(h)
    ids += [post(h, "b"), post(h, "c")]
    h.armed = True
    h.deliver("runs")
    end(h, holder)
    h.deliver("runs")
    yield {id: ["t"] for id in ids}
    assert states(h) == ["succeeded"] * 3


@flow(config(QUICK, "concurrency: {limit: 1}", HOOK))
def shared(h):
    yield from FLOWS["line"].play(h)


@flow(config(QUICK, "rate: {runs: 1, per: 1d}", HOOK))
def recall(h):
    h.armed = False
    ids = [post(h, "a"), post(h, "b")]
    h.drain()
    redeploy(h, "runs: 1", "runs: 2")
    h.advance("5s", outage=True)
    h.armed = True
    while h.deliver("timers") or h.deliver("runs"):
        pass
    yield {id: ["t"] for id in ids}
    assert states(h) == ["succeeded"] * 2


@flow(
    config(f"budget: {{daily: {{tokens: 25, runs: 9}}, overflow: skip}}, {QUICK}", source=HOOK),
    """
    spent = []
    def job(run):
        with run.reserve(tokens=10):
            spent.append(10)
            run.spend(tokens=10)
    """,
)
def meter(h):
    h.armed = False
    ids = [post(h, id) for id in "abc"]
    h.armed = True
    h.drain()
    yield {id: ["t"] for id in ids}
    scope = Scope("default", "trigger", {"name": "t"})
    counted = scope.counters(h.engine.table.get_many(scope.keys(h.now)), h.now)
    # A worker that dies between spending and recording it takes that one amount with it.
    assert sum(jobs().spent) - 10 <= counted["day:tokens"] <= min(sum(jobs().spent), 25)
    assert counted["day:runs"] == sum(bool(run["started_at"]) for run in h.runs())
    assert "skipped:budget" in states(h) and "ALARM budget t" in told(h)


@flow(
    config(QUICK, source=HOOK),
    """
    paid = []
    def job(run):
        run.once('pay', paid.append, 1)
        run.memory['n'] = run.memory.get('n', 0) + 1
        return run.memory['n']
    """,
)
def once(h):
    ids = [post(h, "a"), post(h, "b")]
    h.drain()
    yield {id: ["t"] for id in ids}
    if "escalated:outcome_unknown" in states(h):
        call(h, "/v1/jobs/j/actions/pay/settle", {"happened": bool(jobs().paid)})
        h.advance("1m")
    assert (jobs().paid, sorted(run["result"] for run in h.runs())) == ([1], [1, 2])


@flow(
    config(QUICK, source=HOOK),
    """
    paid = []
    def pay():
        paid.append(1)
        raise OSError
    def job(run):
        return run.once('pay', pay)
    """,
)
def settle(h):
    h.armed = False
    post(h, "a")
    h.drain()
    h.armed = True
    call(h, "/v1/jobs/j/actions/pay/settle", {"happened": True, "result": 7})
    h.drain()
    yield {"a": ["t"]}
    assert (jobs().paid, h.runs()[0]["result"]) == ([1], 7)


@flow(
    config(f"types: [event], {QUICK}", source=HOOK) + f"  u: {{source: s, job: j, types: [next], {QUICK}}}\n",
    """
    def job(run):
        if run.trigger == 't':
            run.emit('s', 'next', 1)
            run.emit('s', 'next', 1)
    """,
)
def emit(h):
    post(h, "a")
    h.drain()
    yield {"a": ["t"]}
    assert states(h, "u") == ["succeeded"] * 2


@flow(
    config(f"debounce: {{period: 5m}}, cooldown: {{period: 1h, key: data.n}}, {QUICK}", source=HOOK),
    """
    def job(run):
        return [event.data['n'] for event in run.events]
    """,
)
def burst(h):
    h.armed = False
    ids = [post(h, "a", 1), post(h, "b", 2), post(h, "c", 2)]
    h.armed = True
    h.advance("5m")
    yield {id: ["t"] for id in ids}
    assert sorted(n for run in h.runs() for n in run["result"] or ()) == [1, 2]


@flow(
    config(QUICK, source=HOOK),
    """
    from runbell import Fail
    def job(run):
        if not run.now.minute:
            raise Fail
    """,
)
def replay(h):
    h.armed = False
    post(h, "a")
    h.advance("1m")
    call(h, "/v1/pause")
    chosen = h.api("POST", "/v1/runs/replay", {"status": "dead", "dry_run": True}).json()["chosen"]
    h.armed = True
    call(h, "/v1/runs/replay", {"chosen": chosen})
    h.drain()
    call(h, "/v1/resume")
    h.drain()
    yield {"a": ["t"]}
    assert [(run["status"], run["unresolved"]) for run in h.runs()] == [("dead", False), ("succeeded", False)]


@flow(config(QUICK))
def manual(h):
    h.armed = False
    token = tokens.create(h.engine, "default", "ada", ["operate"])
    h.armed = True
    headers, body = {"authorization": f"Bearer {token}", "idempotency-key": "a"}, os.urandom(40_000).hex()
    sent = [h.post("/v1/triggers/t/run", json.dumps({"data": body}), headers) for _ in range(3)]
    h.drain()
    yield {}
    assert states(h) == ["succeeded"]
    assert {reply.json()["id"] for reply in sent if reply.status == 201} == {h.runs()[0]["id"]}


@flow(config(QUICK, source=f"{HOOK}, heartbeat: {{expect_every: 1h}}"))
def alert(h):
    h.advance("1h")
    h.advance("3m")
    assert set(told(h)) == {"ALARM silence s"}
    post(h, "a")
    h.advance("1m")
    yield {"a": ["t"]}
    assert told(h)[-1] == "OK silence s" and len(told(h)) <= 3


@flow(config(QUICK))
def storm(h):
    h.armed = False
    seen, names = publishes(h), "abcdefg"
    for ok in (False, True):
        h.armed = False
        for name in names:
            letters.alert(h.engine, Message("default", "loop", name, None, "why", ok, opens=not ok))
        h.armed = True
        h.advance("3m")
        assert {f"ALARM loop {name}" for name in names} <= set(told(h))
    yield {}
    assert {f"OK loop {name}" for name in names} <= set(told(h))
    assert incidents(seen) == set()
    assert busiest_second(seen) <= 7, "six, and one that the SDK repeats"


@flow(
    config(f"report_to: [ann@example.com, slack:ops], {QUICK}", source=HOOK),
    "def job(run):\n    return 'short'",
)
def report(h):
    h.set_secret("ops", "https://hooks.slack.com/services/T0/B0/secret")
    answers = [404]
    h.receiver = lambda _: answers.pop() if answers else 200
    post(h, "a")
    h.advance("2m")
    yield {"a": ["t"]}
    for address in ("ann@example.com", "slack:ops"):
        assert [each.text[:5] for each in h.messages(address)] in (["short"], ["short"] * 2)
    assert told(h)[-1:] in ([], ["OK unreachable slack:ops"])


@flow(
    config(QUICK, source="poll: {handler: 'jobs:items', every: 5m, backlog: true}"),
    """
    def job(run):
        return run.event.id
    def items(poll):
        first = poll.cursor or 0
        poll.cursor = 3
        return [{"id": n} for n in range(first, 3)]
    """,
)
def poll(h):
    h.drain()
    h.armed = False
    h.advance("20m")
    yield {str(n): ["t"] for n in range(3)}
    assert states(h) == ["succeeded"] * 3


@flow(config(QUICK, "endpoints: [bank]", HOOK), "def job(run):\n    run.propose('bank', {'pay': 5})")
def delivery(h):
    h.armed = False
    register(h)
    h.receiver = answering(503, 200)
    post(h, "a")
    h.armed = True
    h.drain()
    h.armed = False
    h.advance("3m")
    (proposal,) = listed(h)
    assert h.deliveries() == [], "nothing leaves without approval"
    h.armed = True
    call(h, f"/v1/proposals/{proposal['id']}/approve", {"payload_hash": proposal["payload_hash"]})
    h.advance("2s")
    yield {"a": ["t"]}
    assert [each["status"] for each in listed(h)] == ["delivered"]
    assert {(each.headers["webhook-id"], each.body) for each in h.deliveries()} == {
        (proposal["id"], b'{"pay":5}')
    }
    assert told(h)[-1] == "OK approval t"


def _paced(h, takes):
    """Three deliveries, of which two reach the other slot while the first is the endpoint's trial."""
    h.armed = False
    register(h)
    post(h, "a")
    h.deliver("runs")

    def receiver(delivery):
        armed, h.armed = h.armed, False
        others = hints(h, "deliveries") if len(h.deliveries()) == 1 else ()
        h.armed = armed
        for hint in others:
            deliveries.deliver(h.engine, hint)
        h.now += takes
        return 200

    first, *others = hints(h, "deliveries")
    h.engine.queue("deliveries").send(*others)
    h.receiver, h.armed = receiver, True
    h.invoke("deliver", {"Records": [{"messageId": "first", "body": json.dumps(first)}]})
    h.drain()
    yield {"a": ["t"]}
    assert [each["status"] for each in listed(h)] == ["delivered"] * 3
    assert {each.json() for each in h.deliveries()} == {0, 1, 2} and len(h.deliveries()) <= 5


_THREE = (
    config(f"approval: auto, {QUICK}", "endpoints: [bank]", HOOK),
    "def job(run):\n    for n in range(3):\n        run.propose('bank', n)",
)


@flow(*_THREE)
def trial(h):
    yield from _paced(h, 0)


@flow(*_THREE)
def slow_lane(h):
    yield from _paced(h, 2000)


@flow(crowds.yaml(6), crowds.CODE)
def summary(h):
    def latest():
        cards, sources = (h.api("GET", f"/v1/{each}") for each in ("triggers?cards=true", "sources"))
        return cards, sources, h.api("GET", "/v1/events")

    def put(item):
        h.engine.clients("dynamodb").put_item(TableName=h.engine.table.name, Item=item)

    h.armed = False
    crowds.store(h, range(6), put=put)
    h.advance("2m")
    h.armed = True
    latest()
    h.armed = False
    crowds.store(h, range(6), put=put)
    h.advance("31m", outage=True)
    h.armed = True
    h.api("GET", "/v1/triggers")  # It folds the feed.
    yield {}
    cards, sources, events = (each.json()["items"] for each in latest())
    assert ([len(each["recent"]) for each in cards], len(events)) == ([2] * 6, 12)
    assert {each["last_arrival_at"] for each in sources} == {"2027-01-01T00:02:00Z"}


@flow(
    config(
        "timeout: 5s, retry: {attempts: 2, initial: 1s}, approval: auto", "endpoints: [bank]", HOOK
    ).replace("sources:\n", "sources:\n  out: {}\n"),
    """
    from runbell import Fail
    def job(run):
        page = run.memory.get("page", 0)
        run.emit("out", "e", "began")
        run.propose("bank", "began")
        if page == 1 and run.now.minute < 5:
            raise Fail
        run.emit("out", "e", page)
        run.memory["page"] = page + 1
        if page == 0:
            run.postpone("1s")
    """,
)
def keep(h):
    h.armed = False
    register(h)
    post(h, "a")
    h.armed = True
    h.drain()
    h.armed = False
    h.advance("5m")
    h.armed = True
    call(h, f"/v1/runs/{h.runs()[0]['id']}/replay")
    h.drain()
    yield {"a": ["t"]}
    assert (states(h), sorted(map(str, emitted(h)))) == (["dead:failed", "succeeded"], ["0", "1", "began"])
    assert [each["status"] for each in listed(h)] == ["delivered"]


@flow(
    config(QUICK, source=HOOK) + f"  daily: {{cron: '1 0 * * *', job: j, {QUICK}}}\n",
    """
    paid = []
    def job(run):
        run.once("pay", paid.append, 1)
        if run.now.minute < 2:
            run.postpone("2m")
        return run.job, run.trigger
    """,
)
def rename(h):
    h.armed = False
    post(h, "a")
    h.drain()
    h.advance("61s", outage=True)  # The occurrence is due as the deploy changes its schedule.
    swaps = [("  s: {", "  in: {renamed_from: s, "), ("source: s", "source: in"), ("job: j", "job: k")]
    swaps += [
        ("  j: {", "  k: {renamed_from: j, "),
        ("  t: {", "  u: {renamed_from: t, "),
        ("1 0 *", "0 9 *"),
    ]
    h.armed = True
    redeploy(h, *(text for swap in swaps for text in swap))
    h.armed = False
    post(h, "a"), post(h, "b")
    yield {"a": ["u"], "b": ["u"]}
    assert jobs().paid == [1]
    assert sorted(run["result"] for run in h.runs()) == [["k", "daily"], ["k", "u"], ["k", "u"]]


@flow(
    config(f"cron: '1 0 * * *', expect_within: 5m, concurrency: {{limit: 1}}, {QUICK}", "connections: [crm]"),
)
def wait(h):
    h.armed = False
    call(h, "/v1/triggers/t/run")
    redeploy(h, "1 0 * * *", "0 9 * * *")
    h.armed = True
    h.drain()
    h.armed = False
    h.advance("9m")
    assert set(told(h)) == {"ALARM missing_result t"}
    h.set_secret("crm", "a-long-secret")
    yield {}
    assert (states(h), told(h)[-1]) == (["succeeded"], "OK missing_result t")
