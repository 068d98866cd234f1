"""`output` and `settings`."""

import pytest
from pydantic_ai.settings import ModelSettings

from runbell.config import agents
from tests.core.durable.support import answer
from tests.jobs.agents.support import BEDROCK, MODELS, OPENAI, ending, latest, said
from tests.jobs.loopback import Raw, Say, call
from tests.support import jobs, redeploy

pytestmark = pytest.mark.on_both_hosts

TYPED = {"output": "jobs:Verdict"}
RIGHT = {"pay": True, "on": "2027-02-01", "dollars": "12.50"}


@pytest.mark.parametrize("model", MODELS)
def test_the_result_fits_its_model_or_is_sent_back(agent, model):
    turns = Say("Pay it."), call("final_result", pay="perhaps"), Raw(503, {}), call("final_result", **RIGHT)
    a = agent(*turns, model=model, options=TYPED)
    a.h.advance("1m")
    assert (latest(a.h)["result"], len(a.requests), a.run["usage"]["actions"]) == (RIGHT, 4, 0)
    assert "valid boolean" in said(latest(a.h), "correction")[-1]["text"]


def test_a_result_that_never_fits_is_a_failure_that_says_why(agent):
    a = agent(call("final_result", pay=True), options=TYPED)
    assert (*ending(a.run), a.run["result"]) == ("dead", "failed", None)
    assert "Field required" in a.run["error"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("value", ["approve", "reject"])
@pytest.mark.faults
def test_a_result_beside_a_call_that_waits_is_not_given_before_the_answer(agent, order, value):
    both = Say(calls=(("refund", {"order": 1}), ("final_result", RIGHT))[::order])
    later = call("final_result", **RIGHT | {"pay": value == "approve"})
    a = agent(both, later, tools=["jobs:refund"], options=TYPED | {"approve": "refund"})
    assert (*ending(a.run), jobs().made) == ("waiting", "answer", [])
    answer(a.h, value)
    assert (latest(a.h)["result"]["pay"], len(jobs().made)) == (value == "approve", value == "approve")


def test_a_result_is_not_taken_before_the_model_has_seen_its_other_calls(agent):
    both = Say(calls=(("look", {"order": 1}), ("final_result", RIGHT)))
    a = agent(both, call("final_result", **RIGHT | {"pay": False}), options=TYPED)
    assert (a.run["result"]["pay"], a.run["history"][0]["log"]) == (False, "looked 1\n")


def test_an_output_that_is_no_model_fails_before_any_call(agent):
    a = agent(Say("ok"), options={"output": "jobs:look"})
    assert (*ending(a.run), a.requests) == ("dead", "failed", [])
    assert "must be a pydantic model" in a.run["error"]


@pytest.mark.faults
def test_an_answer_that_was_sent_back_stays_so_after_a_deploy(agent):
    a = agent(Say("Too soon."), call("look", order=1), Raw(503, {}), Say("Now."), options=TYPED)
    redeploy(a.h, '"jobs:Verdict"', "null")
    a.h.advance("1m")
    assert latest(a.h)["result"] == "Now."


@pytest.mark.parametrize("model", [BEDROCK, OPENAI])
def test_settings_reach_the_model(agent, model):
    settings = {"temperature": 0.25, "extra_headers": {"x-team": "payables"}}
    a = agent(Say("ok"), model=model, options={"settings": settings, "connection": "key"})
    body = a.requests[0].body
    assert (body["inferenceConfig"] if model == BEDROCK else body)["temperature"] == 0.25
    assert a.requests[0].headers["x-team"] == "payables"


def test_the_file_takes_every_setting_that_pydantic_ai_has():
    assert {*agents.SETTINGS, *agents.OURS} == ModelSettings.__annotations__.keys()
