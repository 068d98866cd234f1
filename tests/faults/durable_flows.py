"""The flows of durable runs: see `flows`."""

from unittest.mock import patch

from runbell.core.durable import joins
from tests.faults import promises
from tests.faults.flows import HOOK, QUICK, call, flow, post
from tests.support import config, emitted, jobs, redeploy, states, told


def app(trigger="", job=""):
    sources = "sources:\n  out: {}\n  paid: {entity: data.n}\n  q: {queue: {}}\n"
    yaml = config(f"{QUICK}, {trigger}", job, HOOK).replace("sources:\n", sources)
    yaml = yaml.replace("jobs:\n", "jobs:\n  c: {handler: 'jobs:case'}\n")
    return f"{yaml}  c: {{source: q, job: c, {QUICK}}}\n"


def code(job, case="return run.event.data * 2"):
    return f"from runbell import Fail\ncalls = []\ndef case(run):\n    {case}\ndef job(run):\n    {job}"


def begin(h):
    """As far as its first wait, with no fault."""
    h.armed = False
    post(h, "a")
    h.drain()
    h.armed = True
    return h.runs("t")[0]["id"]


def pay(h, id):
    assert any(h.send("paid", "paid", {"n": 1}, id).status == 200 for _ in range(3))


def kept(h, index=-1):
    return [f"{step['name']}:{step['status']}" for step in h.steps(h.runs("t")[index]["id"])]


def check_no_wait_is_left(h):
    assert not promises.stored(h, "waiter") + promises.stored(h, "asked")
    items = [each for kind in ("step", "pointer", "question", "map") for each in promises.stored(h, kind)]
    assert not [each for each in items if "due_at" in each or each.get("status") in ("waiting", "open")]


@flow(
    app(),
    """
    import os
    calls, BIG = [], os.urandom(20_000).hex()
    case = None
    def count(run):
        calls.append("count")
        run.emit("out", "e", "inside")
        run.memory["n"] = run.memory.get("n", 0) + 1
        return run.memory["n"]
    def job(run):
        small = run.step("small", lambda: calls.append("small") or len(calls))
        run.emit("out", "e", "before")
        n = run.step("count", count, run)
        big = run.step("big", lambda: calls.append("big") or BIG)
        return small, n, big == BIG, run.step("read", lambda: run.memory["n"])
    """,
)
def steps(h):
    h.armed = False
    post(h, "a")
    h.armed = True
    h.drain()
    yield {"a": ["t"]}
    calls = jobs().calls
    assert h.runs()[0]["result"] == [calls.count("small"), 1, True, 1]
    assert calls == sorted(calls, key=["small", "count", "big"].index), "a kept step was called again"
    assert len(calls) <= 4 and sorted(emitted(h)) == ["before", "inside"]
    assert kept(h) == ["small:done", "count:done", "big:done", "read:done"]


@flow(app("concurrency: {key: data.n}"), code("return [run.step(n, slow, n) for n in 'ab']"))
def handover(h):
    def slow(name):
        h.now += 3000
        return jobs().calls.append(name) or name

    h.armed, jobs().slow = False, slow
    post(h, "a")
    h.armed = True
    h.drain()
    yield {"a": ["t"]}
    assert (h.runs()[0]["result"], sorted(jobs().calls)) == (["a", "b"], jobs().calls)
    assert len(jobs().calls) <= 3


@flow(app(), code("run.sleep('short', '1s'); run.sleep('long', '30d'); return 1"))
def sleep(h):
    h.armed = False
    post(h, "a")
    h.armed = True
    h.advance("1s")
    h.armed = False
    h.advance("5m")
    assert (states(h), kept(h)) == (["waiting:sleep"], ["short:done", "long:waiting"])
    h.armed = True
    call(h, f"/v1/runs/{h.runs()[0]['id']}/wake")
    h.drain()
    yield {"a": ["t"]}
    assert (states(h), kept(h)) == (["succeeded"], ["short:done", "long:done"])


@flow(
    app(job="waits_on: [paid]"),
    code("return [(e := run.wait(n, 'paid', entity=1, timeout='30d')) and e.id for n in ('early', 'late')]"),
)
def event_wait(h):
    h.armed = False
    pay(h, "too soon"), post(h, "a"), pay(h, "early")
    h.armed = True
    h.drain()
    pay(h, "late")
    h.drain()
    yield {"a": ["t"]}
    assert h.runs()[0]["result"] == ["early", "late"]
    check_no_wait_is_left(h)


@flow(
    app(job="waits_on: [paid]"),
    code("return run.wait('w', 'paid', entity=1, timeout='1s'), run.ask('q', 'Well?', timeout='1s')"),
)
def timeouts(h):
    begin(h)
    h.advance("2s")
    h.armed = False
    pay(h, "too late")
    yield {"a": ["t"]}
    assert (h.runs()[0]["result"], kept(h)) == ([None, None], ["w:expired", "q:expired"])
    assert told(h, "question")[-1:] in ([], ["OK question t"])
    check_no_wait_is_left(h)


@flow(app(), code("run.sleep('z', '1s'); return run.wait('w', 'paid', entity=1, timeout='30d').id"))
def waits_on(h):
    """A deploy adds it when the event has come already."""
    begin(h)
    h.armed = False
    pay(h, "early")
    h.armed = True
    redeploy(h, "'jobs:job', ", "'jobs:job', waits_on: [paid]")
    h.advance("1s")
    yield {"a": ["t"]}
    assert h.runs()[0]["result"] == "early"


@flow(app("owner: ann@example.com"), code("return run.ask('q', 'Go on?', choices=['yes', 'no']).value"))
def ask(h):
    h.armed = False
    post(h, "a")
    h.armed = True
    h.drain()
    h.armed = False
    h.advance("5m")
    (question,) = h.questions(None)
    assert any(f"questions/{question['id']}" in each.text for each in h.messages("ann@example.com"))
    h.armed = True
    call(h, f"/v1/questions/{question['id']}/answer", {"value": "yes"})
    h.drain()
    yield {"a": ["t"]}
    assert (h.runs()[0]["result"], told(h, "question")[-1]) == ("yes", "OK question t")
    check_no_wait_is_left(h)


@flow(app(), code("run.step('s', calls.append, 1); return run.ask('q', 'Go on?').value"))
def cancel_and_replay(h):
    run = begin(h)
    call(h, f"/v1/runs/{run}/cancel")
    call(h, f"/v1/runs/{run}/replay")
    h.drain()
    h.armed = False
    h.advance("5m")
    assert [each["status"] for each in h.questions(None)] == ["cancelled", "open"]
    h.answer(h.questions()[0]["id"], 7)
    yield {"a": ["t"]}
    assert (states(h), h.runs()[1]["result"], jobs().calls) == (["cancelled", "succeeded"], 7, [1])
    check_no_wait_is_left(h)


_MAP = "calls.append(1); return [each.result or each.status for each in run.map('m', 'q', [1, 2, 3]{})]"


@flow(app(), code(_MAP.format("")))
def fan_out(h):
    with patch.object(joins, "BATCH", 2):
        h.armed = False
        post(h, "a")
        h.armed = True
        h.drain()
        yield {"a": ["t"]}
    assert (h.runs("t")[0]["result"], states(h, "c")) == ([2, 4, 6], ["succeeded"] * 3)
    assert len(jobs().calls) <= 3, "it starts, and is resumed once"
    check_no_wait_is_left(h)


_SLOW = "run.event.data == 1 or run.now.minute >= 5 or run.sleep('z', '30d'); return run.event.data * 2"


@flow(app(), code(_MAP.format(", timeout='1s'"), _SLOW))
def map_timeout(h):
    begin(h)
    h.advance("1s")
    yield {"a": ["t"]}
    assert h.runs("t")[0]["result"] == [2, "cancelled", "cancelled"]
    assert sorted(states(h, "c")) == ["cancelled", "cancelled", "succeeded"]
    check_no_wait_is_left(h)


@flow(app(), code(_MAP.format("").replace(", 3]", "]"), _SLOW))
def map_replay(h):
    run = begin(h)
    call(h, f"/v1/runs/{run}/cancel")
    h.drain()
    h.armed = False
    h.advance("5m")
    assert sorted(states(h, "c")) == ["cancelled", "succeeded"]
    call(h, f"/v1/runs/{run}/replay")
    h.armed = True
    h.drain()
    yield {"a": ["t"]}
    assert h.runs("t")[1]["result"] == [2, 4]
    assert sorted(states(h, "c")) == ["cancelled", "succeeded", "succeeded"]
    check_no_wait_is_left(h)
