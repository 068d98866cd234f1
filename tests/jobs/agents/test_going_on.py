"""An agent goes on from its kept calls, whatever stopped it and whatever was deployed meanwhile."""

import json
from copy import deepcopy
from pathlib import Path

import pytest
from pydantic_ai.exceptions import ModelRetry, ToolFailed

from runbell import Fail, Retry
from runbell.core.runs.memory import Memory
from runbell.runtime.agents import metering
from tests.core.durable.support import answer, do
from tests.faults import promises
from tests.jobs.agents.support import (
    KEY,
    MODELS,
    OPENAI,
    ending,
    latest,
    names,
    reported,
    story,
    told,
)
from tests.jobs.loopback import Raw, Say, call
from tests.support import emitted, jobs, redeploy

pytestmark = pytest.mark.on_both_hosts

TOOLS = ["jobs:look", "jobs:hooked"]
BUSY = Raw(503, {"message": "busy"})


def first_time(act):
    """A tool that does `act` at its first call only."""
    calls = []

    def tool(run, n):
        calls.append(n)
        return act(run) if len(calls) == 1 else "fine"

    return {"hooked": tool}


def raising(error):
    def act(run):
        raise error

    return act


def looks(run):
    return "".join(attempt["log"] or "" for attempt in run["history"]).split()[1::2]


@pytest.mark.parametrize("model", MODELS)
def test_a_postponement_and_a_retry_repeat_no_kept_call(agent, model):
    turns = call("look", order=1), call("hooked"), BUSY, call("look", order=2), Say("ok")
    a = agent(*turns, model=model, tools=TOOLS, hooks=first_time(lambda run: run.postpone("1h")))
    a.h.advance("62m")
    run = latest(a.h)
    assert (run["result"], len(run["history"]), len(a.requests), looks(run)) == ("ok", 3, 5, ["1", "2"])
    assert run["usage"] == reported(a.server, model) | {"actions": 4, "external_calls": 0}
    assert names(a.h) == ["model 1", "look 1.1", "model 2", "hooked 2.1", "model 3", "look 3.1", "model 4"]
    roles = "instructions event model tool model tool tool model tool model"
    assert [entry["role"] for entry in story(run)] == roles.split()


def test_what_is_said_to_the_model_again_is_in_the_transcript_once(agent):
    a = agent(BUSY, call("unlisted"), BUSY, Say("ok"))
    assert [set(each) for each in story(a.run)] == [{"role", "text"}] * 2
    a.h.advance("5m")
    roles = [each["role"] for each in story(latest(a.h))]
    assert roles == ["instructions", "event", "model", "correction", "model"]


def test_the_model_is_sent_the_same_conversation_after_a_retry(agent):
    both = Say(
        calls=(
            ("look", {"order": 1}),
            ("unlisted", {}),
            ("look", {"order": "x"}),
            ("memory", {"action": "get"}),
        )
    )
    a = agent(both, BUSY, Say("ok"), tools=["jobs:look", "memory"])
    a.h.advance("1m")
    before, after = (each.body["messages"][1:] for each in a.requests[1:])
    assert (before, len(told(a))) == (after, 4)


def test_a_run_is_handed_over_between_calls_and_uses_no_attempt(agent):
    def slow(run, n):
        a.h.now += 40_000
        return n

    a = agent(
        BUSY,
        *(call("hooked", n=n) for n in range(4)),
        Say("ok"),
        tools=TOOLS,
        hooks={"hooked": slow},
        timeout="1m",
    )
    a.h.advance("5m")
    run = latest(a.h)
    assert [each["outcome"] for each in run["history"]][1:] == ["handed_over"] * 4 + ["succeeded"]
    assert (told(a), len(a.requests), run["usage"]["actions"]) == (list("0123"), 6, 4)


@pytest.mark.faults
def test_a_budget_and_the_default_stop_are_for_the_whole_run(agent, monkeypatch):
    monkeypatch.setattr(metering, "MAX_CALLS", 4)
    look = call("look", order=1)
    a = agent(look, look, BUSY, look)
    a.h.advance("1m")
    assert (*ending(latest(a.h)), len(a.server.usage)) == ("dead", "budget", 4)
    do(a.h, "replay")  # A person has asked for as many again.
    assert (*ending(latest(a.h)), len(a.server.usage)) == ("dead", "budget", 8)


@pytest.mark.faults
def test_a_token_cap_holds_across_attempts(agent):
    look = call("look", order=1)
    a = agent(look, BUSY, look, BUSY, look, budget={"run": {"tokens": 4000}})
    a.h.advance("5m")
    run = latest(a.h)
    assert (*ending(run), len(run["history"])) == ("dead", "budget", 3)
    assert 2800 < run["usage"]["tokens"] == reported(a.server, OPENAI)["tokens"] <= 4000


def test_what_a_tool_does_takes_effect_when_it_returns(agent):
    sets, emits = call("memory", action="set", key="k", value=1), call("emit", source="out", type="e", data=7)
    a = agent(sets, emits, BUSY, Raw(400, {"message": "no"}), tools=["memory", "emit"])
    assert emitted(a.h) == [7]
    a.h.advance("1m")
    assert (ending(latest(a.h)), emitted(a.h)) == (("dead", "failed"), [7])
    assert Memory(a.h.engine, "default", "a").seen == {"k": "1"}


def test_the_transcript_so_far_shows_while_it_runs(agent):
    seen, stacks = [], []
    hooks = {"hooked": lambda run, n: seen.extend(latest(stacks[0])["history"])}
    agent(call("look", order=1), call("hooked"), Say("ok"), tools=TOOLS, hooks=hooks, before=stacks.append)
    (attempt,) = seen
    assert attempt["outcome"] == "running"
    assert [each["role"] for each in attempt["transcript"]][-3:] == ["model", "tool", "model"]


def test_what_a_tool_did_before_it_raised_is_dropped(agent):
    def tool(run, n):
        run.emit("out", "e", len(emits))
        emits.append(n)
        if len(emits) == 1:
            raise Retry("later")

    emits = []
    a = agent(call("hooked"), Say("ok"), tools=TOOLS, hooks={"hooked": tool})
    a.h.advance("1m")
    assert (latest(a.h)["result"], emitted(a.h)) == ("ok", [1])


@pytest.mark.parametrize(("fresh", "looked", "calls"), [(False, [], 3), (True, ["1"], 5)])
def test_a_replay_goes_on_unless_it_is_fresh(agent, fresh, looked, calls):
    turns = [call("look", order=1), call("hooked")] * (1 + fresh)
    a = agent(*turns, Say("ok"), tools=TOOLS, hooks=first_time(raising(Fail("no"))))
    do(a.h, "replay", fresh=fresh)
    run = latest(a.h)
    assert (run["result"], looks(run), len(a.requests)) == ("ok", looked, calls)
    assert run["usage"]["tokens"] == sum(map(sum, a.server.usage[2:]))
    assert [each["role"] for each in story(run)] == ["instructions", "event", *["model", "tool"] * 2, "model"]


def test_a_replay_goes_past_the_escalation_that_a_person_has_seen(agent):
    a = agent(call("escalate", why="No order."), Say("ok"), tools=["escalate"])
    do(a.h, "replay")
    assert (latest(a.h)["result"], len(a.requests)) == ("ok", 2)
    assert "A person has seen this" in told(a)[0]


def test_a_deploy_may_take_a_tool_away_or_change_it(agent, tmp_path):
    a = agent(
        call("look", order=1),
        call("hooked"),
        call("look", order=2),
        Say("ok"),
        tools=TOOLS,
        hooks={"hooked": lambda run, n: run.ask("q", "Well?").value},
    )
    redeploy(a.h, '"jobs:look", ', "")
    answer(a.h, "yes")
    run = latest(a.h)
    assert (run["result"], looks(run), told(a)[:2]) == ("ok", ["1"], ['{"order":1,"state":"open"}', "yes"])
    assert [each["function"]["name"] for each in a.requests[-1].body["tools"]] == ["hooked"]


@pytest.mark.faults
def test_a_call_that_was_refused_is_not_made_once_its_tool_is_added(agent):
    a = agent(call("refund", order=1), BUSY, Say("ok"))
    a.server.turns.insert(0, call("look", order=1))
    a.server.turns.insert(1, BUSY)
    a.h.advance("15s")
    redeploy(a.h, '"jobs:look"', '"jobs:look", "jobs:refund"')
    a.h.advance("5m")
    assert (latest(a.h)["result"], jobs().made) == ("ok", [])


@pytest.mark.faults
def test_a_kept_call_stands_though_its_arguments_no_longer_fit(agent):
    def look(order: list) -> str:
        raise AssertionError

    a = agent(call("look", order=1), BUSY, Say("ok"))
    jobs().look = look
    a.h.advance("1m")
    assert (latest(a.h)["result"], told(a)) == ("ok", ['{"order":1,"state":"open"}'])


@pytest.mark.parametrize(
    ("turn", "options"),
    [(call("look", order="x"), {}), (Say(), {}), (Say("In prose."), {"output": "jobs:Verdict"})],
    ids=["arguments", "nothing", "prose"],
)
@pytest.mark.faults
def test_a_model_that_is_always_wrong_is_stopped(agent, turn, options):
    a = agent(turn, options=options, budget={"run": {"actions": 5}})
    assert [each["role"] for each in story(a.run)][2:] == ["model", "correction"] * metering.MAX_WRONG
    assert (*ending(a.run), len(a.requests)) == ("dead", "failed", metering.MAX_WRONG)
    assert "wrong 10 times in a row" in a.run["error"]


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ([float("nan")], "[null]"),
        ({1: {2}}, '{"1":[2]}'),
        (["a\ud800"], '["a?"]'),
        ({"n": iter(["1"])}, '{"n":["1"]}'),
        ([KEY.encode(), b"\xff", Path(KEY)], '["[redacted]","/w==","[redacted]"]'),
    ],
    ids=["nan", "set", "surrogate", "iterator", "secrets"],
)
@pytest.mark.faults
def test_an_odd_result_reaches_the_model_as_json(agent, value, shown):
    a = agent(call("hooked"), Say("ok"), tools=TOOLS, hooks={"hooked": lambda run, n: deepcopy(value)})
    assert (a.run["result"], told(a)) == ("ok", [shown])


@pytest.mark.parametrize("kind", [ToolFailed, ModelRetry])
def test_what_a_tool_tells_the_model_by_raising_has_no_secret(agent, kind):
    a = agent(call("hooked"), Say("ok"), tools=TOOLS, hooks=first_time(raising(kind(f"401 for ?key={KEY}"))))
    assert "401 for ?key=[redacted]" in told(a)[0]


def test_half_a_character_from_the_model_does_not_stop_its_next_call(agent):
    a = agent(Say("Looking \ud83d", (("look", {"order": 1}),)), Say("ok"))
    assert (a.run["result"], story(a.run)[2]["text"]) == ("ok", "Looking ?")


def test_a_result_that_is_no_json_fails_by_name(agent):
    a = agent(call("hooked"), Say("ok"), tools=TOOLS, hooks={"hooked": lambda run, n: object()})
    assert ending(a.run) == ("dead", "failed")
    assert "what a tool returned cannot be kept" in a.run["error"]


@pytest.mark.faults
def test_a_result_too_large_to_keep_is_told_to_the_model(agent):
    a = agent(call("hooked"), Say("ok"), tools=TOOLS, hooks={"hooked": lambda run, n: "x" * 4_000_000})
    assert (a.run["result"], "3 MB is the most" in told(a)[0]) == ("ok", True)


@pytest.mark.faults
def test_each_response_is_stored_once_so_a_late_turn_takes_no_more_than_an_early_one(agent):
    a = agent(*(call("look", order=1000 + n) for n in range(12)), Say("ok"))
    items = [each for each in promises.stored(a.h, "step") if each.get("name", "").startswith("model")]
    sizes = [len(each["result"]) + len(each["entries"]) for each in items[1:-1]]
    assert len(sizes) == 11 and max(sizes) < min(sizes) + 30
    steps = a.h.steps(a.run["id"])
    assert [
        step["name"]
        for step in steps
        if "1003"
        in json.dumps(step["result"]["parts"] if "parts" in step["result"] else step["result"]["result"])
    ] == ["model 4", "look 4.1"]


def test_the_instructions_say_when_the_trigger_last_succeeded(agent):
    a = agent(Say("ok"))
    a.h.advance("1h")
    a.h.send("in", "order.placed", 2)
    a.h.drain()
    first, second = (each.body["messages"][0]["content"] for each in a.requests)
    assert "has had no successful run" in first
    assert "last successful run began at 2027-01-01T00:00:00" in second
