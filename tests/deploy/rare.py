"""What the fault flows leave out: the rest of the API, mail, large values and a deploy's odd cases."""

import gzip
import json
import os
import re
from pathlib import Path

from runbell.api.app import Api
from tests.core.delivery.support import act, answering, approve, listed, register
from tests.faults import durable_flows, runner_flows
from tests.faults.flows import HOOK, QUICK, Flow, post
from tests.support import config, hints, redeploy, send, states

EVENTS = Path(__file__).parents[2] / "events"
AGENT = "  clerk: {agent: {model: 'bedrock:global.anthropic.claude-haiku-4-5-20251001-v1:0'}}\ntriggers:"
RARE = {}


def flow(yaml, code="def job(run):\n    return 1"):
    return lambda play: RARE.setdefault(play.__name__, Flow(yaml, code, play))


def done(h, method, path, body=None):
    reply = h.api(method, f"/v1{path}", body)
    assert reply.status < 300, reply.text
    return reply.json()


@flow(config(QUICK, source=HOOK) + "  u: {source: s, job: j, rate: {runs: 1, per: 1d}}\n")
def backlog(h):
    h.armed = False
    done(h, "POST", "/triggers/t/pause")
    send(h, *range(25))
    h.drain()
    h.armed = True
    redeploy(h, f"  t: {{source: s, job: j, {QUICK}}}\n", "", "runs: 1,", "runs: 2,")
    h.armed = False
    yield
    assert states(h, "t") == ["waiting:paused"] * 25
    done(h, "POST", "/runs/cancel", {"trigger": "t", "status": "waiting"})


@flow(config(source=HOOK).replace("triggers:", AGENT))
def authoring(h):
    h.armed = False
    capped = {"name": "a", "cron": "0 9 * * *", "timezone": "Asia/Tokyo", "job": "clerk", "prompt": "Go."}
    capped["budget"] = {"run": {"cost_usd": 0.1}}
    done(h, "POST", "/triggers/preview", capped)
    done(h, "POST", "/triggers", capped)
    done(h, "PATCH", "/triggers/a", {"cron": "0 10 * * *"})
    done(h, "DELETE", "/triggers/a")
    done(h, "POST", "/triggers", {"name": "b", "source": "s", "job": "j"})
    done(h, "POST", "/triggers/b/test", {"type": "e", "data": {}})
    yield


@flow(
    config(QUICK, "endpoints: [bank]", HOOK, top="owner: ada@example.com\npeople: [grace@example.com]"),
    """
import os
def job(run):
    large = os.urandom(40_000).hex()
    print(large)
    if run.event.type == "ask":
        run.escalate("Why?", to="grace@example.com")
    if run.event.type == "e":
        run.memory["large"] = large
        run.emit("s", "ask", large)
        run.propose("bank", large), run.propose("bank", 2)
    return large
""",
)
def operating(h):
    h.armed = False
    endpoint = register(h)
    send(h, os.urandom(40_000).hex())
    h.receiver = answering(410)
    h.drain()
    first, second = listed(h)
    approve(h, first), act(h, second, "reject")
    h.drain()
    act(h, first, "retry"), h.drain(), act(h, first, "dismiss")
    run = h.runs()[0]["id"]
    for route in Api().routes:
        if route.method == "GET":
            id = first["id"] if "proposals" in route.path else run
            name = "s" if "sources" in route.path else "t"
            assert h.api("GET", re.sub("{.+}", name, route.openapi_path.replace("{id}", id))).status < 500
    assert h.request("GET", "/console").status == 200
    done(h, "POST", "/runs/dismiss", {"status": "escalated"})
    done(h, "POST", "/events/replay", {"source": "s", "trigger": "t"})
    done(h, "POST", "/jobs/j/pause"), done(h, "POST", "/process"), done(h, "POST", "/jobs/j/resume")
    done(h, "POST", f"/endpoints/{endpoint['id']}/rotate"), done(h, "DELETE", f"/endpoints/{endpoint['id']}")
    yield
    h.advance("33d", outage=True)
    h.drain()


@flow(config(QUICK, source="provider: token, secret: [k, earlier], id: data.n"))
def requests(h):
    h.armed = False
    post(h, "a")
    form = '--b\r\nContent-Disposition: form-data; name="n"\r\n\r\n2\r\n--b--\r\n'
    for body, headers in [
        (form, {"content-type": "multipart/form-data; boundary=b"}),
        (gzip.compress(b'{"n": 3}'), {"content-encoding": "gzip"}),
        (b"caf\xe9", {"content-type": "text/plain; charset=latin1"}),
    ]:
        assert (
            h.post("/hooks/default/s", body, headers | {"authorization": "Bearer right-secret"}).status == 200
        )
    assert {h.post("/hooks/default/s", "{}").status for _ in range(30)} == {401}
    yield


@flow(
    config(QUICK, source="email: {bucket: acme-mail, prefix: inbox/, allow_from: [supplier.example]}"),
    "def job(run):\n    return len(run.attachment(run.event.data['attachments'][0]))",
)
def mail(h):
    h.armed = False
    event, s3 = json.loads((EVENTS / "ingest-email.json").read_text()), h.engine.clients("s3")
    s3.create_bucket(Bucket="acme-mail")
    key = event["event"]["detail"]["object"]["key"]
    s3.put_object(Bucket="acme-mail", Key=key, Body=(EVENTS / "ingest-email.eml").read_bytes())
    h.invoke("ingest", event | {"source": "s"})
    yield
    assert states(h) == ["succeeded"]


@flow(
    durable_flows.app(job="waits_on: [paid]").replace("queue: {}", "queue: {}, entity: data.n"),
    """
import os
LARGE = os.urandom(40_000).hex()
def case(run):
    return LARGE if run.event.data["n"] or run.now.minute >= 20 else run.sleep("z", "30d")
def job(run):
    run.wait("w", "paid", entity=1, timeout="30d")
    run.ask("q", "Go on?", data=LARGE)
    return len(run.map("m", "q", [{"n": n, "large": LARGE} for n in range(2)]))
""",
)
def unhinted(h):
    """The tick does what a worker would have, with values that go to S3."""

    def by_the_tick():
        hints(h)
        h.advance("3m")

    run = durable_flows.begin(h)
    h.armed = False
    h.send("paid", "paid", {"n": 1, "large": os.urandom(40_000).hex()})
    by_the_tick()
    h.answer(h.questions()[0]["id"], os.urandom(40_000).hex())
    h.deliver("runs")
    by_the_tick()
    done(h, "POST", f"/runs/{run}/cancel")
    by_the_tick()
    h.advance("20m")
    done(h, "POST", f"/runs/{run}/replay")
    h.deliver("runs")
    by_the_tick()
    assert len(h.steps(run)) == 3
    yield
    assert h.runs("t")[1]["result"] == 2
    h.advance("40d", outage=True)
    h.drain()


RARE["mail_on_a_runner"] = runner_flows.on_a_runner(RARE["mail"])


@flow(
    config(f"types: [e], {QUICK}", "runner: box, connections: [k], endpoints: [bank], waits_on: [s]").replace(
        "sources:\n", "sources:\n  q: {queue: {}}\n"
    )
    + "  c: {source: q, job: j}\n",
    """
import os
def job(run):
    if run.event.source == "q":
        return run.secret("k") and run.last_success_at
    large = run.step("large", lambda: os.urandom(600_000).hex())
    run.propose("bank", 1)
    run.map("cases", "q", [1])
    run.wait("never", "s", entity="x", timeout="1s")
    run.ask("unanswered", "Well?", timeout="1s")
    run.escalate("Why?")
""",
)
def everything_on_a_runner(h):
    h.armed = False
    register(h)
    send(h, 1)
    h.advance("5s")
    done(h, "GET", "/runners")
    yield
    assert states(h) == ["escalated:job", "succeeded"]
