import json

import pytest

from runbell import providers
from tests.support import config


@pytest.mark.parametrize(
    "size", [4, pytest.param(30, marks=pytest.mark.faults), pytest.param(1000, marks=pytest.mark.soak)]
)
def test_after_a_crash_halfway_the_senders_retry_completes_the_batch(app, monkeypatch, size):
    h = app(config(source="provider: msgraph, secret: hook"), secrets={"hook": "hush"})
    ids = [f"n{n:04}" for n in range(size)]
    body = json.dumps([{"id": id, "changeType": "created"} for id in ids]).encode()
    request = providers.sign({"provider": "msgraph"}, "hush", "https://runbell.test", body, now=h.now)
    write, left = h.engine.table.write, iter(range(size // 2))

    def crashing(*writes):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return write(*writes)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(h.engine.table, "write", crashing)
        h.post("/hooks/default/s", request.body, request.headers)
    reply = h.post("/hooks/default/s", request.body, request.headers)
    assert [each["status"] for each in reply.json()["events"]] == sorted(
        ["accepted", "duplicate"] * (size // 2), reverse=True
    )
    h.advance("2m")  # The first half's hints were never sent.
    assert sorted((run["event_id"], run["status"]) for run in h.runs()) == [(id, "succeeded") for id in ids]
