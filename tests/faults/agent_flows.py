"""The flows of agents: see `flows`."""

from tests.faults.durable_flows import app, begin, check_no_wait_is_left
from tests.faults.flows import call, flow, post
from tests.jobs.agents.scripted import TOKENS, scripted
from tests.support import emitted, full, jobs

AGENT = "agent: {model: 'bedrock:x', max_tokens: 50, tools: [emit, 'jobs:refund'], approve: refund}"
YAML = app("budget: {daily: {tokens: 100000}}").replace("handler: 'jobs:job'", AGENT)
CODE = "calls, turns, case = [], [], None\ndef refund(order: int):\n    calls.append(order)"


def taking(*turns):
    return scripted(lambda run, turn: jobs().turns.append(turn) or [*turns, "done"][turn - 1])


def check_each_turn_is_told_and_charged(h, count):
    run, turns = full(h), jobs().turns
    assert (run["result"], sorted(turns), len(turns) <= count + 1) == ("done", turns, True)
    told = [each for attempt in run["history"] for each in attempt["transcript"] or ()]
    assert [each["role"] for each in told].count("event") == 1
    assert TOKENS * len(turns) <= run["usage"]["tokens"] < TOKENS * len(turns) + 3000


@flow(YAML, CODE)
def agent_turns(h):
    with taking(("emit", {"source": "out", "type": "e", "data": 1})):
        h.armed = False
        post(h, "a")
        h.armed = True
        h.drain()
        yield {"a": ["t"]}
    assert emitted(h) == [1]
    check_each_turn_is_told_and_charged(h, 2)


@flow(YAML, CODE)
def agent_approval(h):
    with taking(("refund", {"order": 7})):
        begin(h)
        h.armed = False
        call(h, f"/v1/questions/{h.questions()[0]['id']}/answer", {"value": "approve"})
        h.armed = True
        h.drain()
        h.armed = False
        h.advance("5m")
        for action in (each for each in full(h)["actions"] if each["state"] == "unknown"):
            if full(h)["status"] == "escalated":
                call(h, f"/v1/jobs/j/actions/{action['key']}/settle", {"happened": bool(jobs().calls)})
        yield {"a": ["t"]}
    assert (jobs().calls, len(h.questions(None))) == ([7], 1)
    assert [each["state"] for each in full(h)["actions"]] == ["happened"]
    check_each_turn_is_told_and_charged(h, 2)
    check_no_wait_is_left(h)
