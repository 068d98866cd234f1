"""Approval and delivery on one real local stack, with a receiver that uses the standardwebhooks library."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from standardwebhooks import Webhook

from runbell.dev.stack import Stack
from tests.core.delivery.servers import serving
from tests.core.delivery.support import answering
from tests.dev.client import Client, eventually

SECRET = "whsec_c2hhcmVkLWJ5LXRoZS10d28taG9va3M="
CONFIG = """
sources:
  orders: {}
  ping: {provider: standard, secret: hook}
  pong: {provider: standard, secret: hook}
jobs:
  pass-on: {handler: "jobs:pass_on", endpoints: [bank, ping, pong]}
triggers:
  pay: {source: orders, job: pass-on, prompt: bank, retry: {initial: 100ms}}
  ping: {source: ping, job: pass-on, prompt: pong, approval: auto, max_depth: 2}
  pong: {source: pong, job: pass-on, prompt: ping, approval: auto, max_depth: 2}
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    (folder / "runbell.yaml").write_text(CONFIG)
    (folder / "jobs.py").write_text("def pass_on(run):\n    run.propose(run.prompt, run.event.data)")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUNBELL_SECRET_HOOK", SECRET)
        stack = Stack(folder / "runbell.yaml", workers=1)
    with stack:
        yield Client(stack.url, stack.token)
        assert [entry for entry in stack.log if entry["message"] == "failure"] == []


@pytest.mark.faults
def test_twenty_approvals_cause_one_delivery_with_one_id_through_503_503_200(client):
    payload = {"to": "Zoë", "amount": 5}
    with serving(answering(503, 503, 200)) as bank:
        secret = client.api("POST", "/v1/endpoints", {"name": "bank", "url": bank.url})["secret"]
        client.api("POST", "/v1/events", {"source": "orders", "type": "order", "data": payload})
        [proposal] = eventually(lambda: client.api("GET", "/v1/proposals?status=proposed")["items"])
        eventually(lambda: client.api("GET", "/v1/alerts?kind=approval")["items"])
        assert bank.got == []

        path, body = f"/v1/proposals/{proposal['id']}", json.dumps({"payload_hash": proposal["payload_hash"]})
        headers = {"Authorization": f"Bearer {client.token}"}
        with ThreadPoolExecutor(20) as pool:
            replies = list(
                pool.map(lambda _: client.request("POST", f"{path}/approve", body, headers), range(20))
            )
        assert sorted(each.status for each in replies) == [200, *[409] * 19]
        eventually(lambda: client.api("GET", path)["status"] == "delivered")

    assert [Webhook(secret).verify(each.body, dict(each.headers)) for each in bank.got] == [payload] * 3
    assert {(each.headers["webhook-id"], hashlib.sha256(each.body).hexdigest()) for each in bank.got} == {
        (proposal["id"], proposal["payload_hash"])
    }
    assert client.run("pay")["usage"]["external_calls"] == 3


def test_two_triggers_that_deliver_to_each_other_stop_at_max_depth(client):
    for name in ("ping", "pong"):
        url = f"{client.url}/hooks/default/{name}"
        client.api("POST", "/v1/endpoints", {"name": name, "url": url, "secret": SECRET})
    client.api("POST", "/v1/events", {"source": "ping", "type": "ball", "data": {}})
    last = client.run("pong", "skipped")
    assert (last["reason"], last["event"]["depth"]) == ("depth", 3)
    runs = [run for run in client.api("GET", "/v1/runs")["items"] if run["trigger"] != "pay"]
    assert [run["trigger"] for run in runs] == ["pong", "ping", "pong", "ping"]
    [alert] = eventually(lambda: client.api("GET", "/v1/alerts?kind=loop")["items"])
    assert alert["subject"] == "pong"
