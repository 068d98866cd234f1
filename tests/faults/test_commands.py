"""Fails each AWS call around a command in every way.

Each case is played from its start, as a fork could not share the command's processes.
"""

import json

import pytest

from tests.faults.flows import FLOWS, HOOK, Flow, post
from tests.faults.test_calls import cases_of, judge, play, replayed
from tests.runtime.commands.printed import assistant, result, stand_in
from tests.support import config

PROTOCOLS = {
    "json": """printf '{"result": "Fixed.", "usage": {"tokens": 1100}}' > "$RUNBELL_REPLY" """,
    "claude": stand_in(assistant("a"), assistant("a"), result((1000, 100, 0.0045))),
}
LIMITS = "timeout: 30s, retry: {attempts: 4, initial: 1s}, budget: {daily: {tokens: 10000}}"


@pytest.mark.faults
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_call_fails_in_every_way(tmp_path, monkeypatch, protocol):
    starts = tmp_path / "starts"

    def steps(h):
        starts.write_text("")
        h.armed = False
        post(h, "a")
        h.armed = True
        h.drain()
        yield {"a": ["t"]}
        [run], given = h.runs(), starts.read_text().splitlines()
        assert (run["status"], run["result"], set(given)) == ("succeeded", "Fixed.", {"right-secret"})
        assert len(given) <= run["attempts"], "an attempt starts its command once"
        # A worker that dies may not have recorded what its command used, but nothing is recorded twice.
        counted = h.api("GET", "/v1/usage").json()["workspace"]["daily"]["tokens"]
        assert 1100 <= counted <= run["usage"]["tokens"] <= 1100 * len(given)

    script = json.dumps(f"echo $KEY >> starts; {PROTOCOLS[protocol]}")
    job = f"command: [sh, -c, {script}], protocol: {protocol}, connections: k, env: {{KEY: {{secret: k}}}}"
    yaml = config(LIMITS, source=HOOK).replace("handler: 'jobs:job'", job)
    monkeypatch.setitem(FLOWS, protocol, Flow(yaml, "", steps))
    calls = play(tmp_path, protocol)
    judge(protocol, calls, {case: replayed(tmp_path, protocol, *case) for case in cases_of(calls)})
