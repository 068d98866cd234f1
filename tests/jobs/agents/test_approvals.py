"""A tool in `approve` is called only as a person approved it, and at most once."""

import re
from pathlib import Path

import pytest
from pydantic_ai import RunContext
from pydantic_ai.exceptions import ApprovalRequired, ToolFailed

from runbell import Fail, Retry
from tests.core.durable.support import answer, do
from tests.jobs.agents.support import KEY, MODELS, ending, latest, names, story, told
from tests.jobs.loopback import Model, Raw, Say, call, serving
from tests.support import emitted, jobs, redeploy

pytestmark = pytest.mark.on_both_hosts

ASKING = {"tools": ["jobs:look", "jobs:refund"], "options": {"approve": ["refund"]}}
REFUND = call("refund", order=7, dollars=12.25)


@pytest.mark.parametrize("model", MODELS)
def test_a_refund_waits_a_day_at_no_cost_and_runs_once_as_approved(agent, model):
    a = agent(REFUND, Raw(503, {}), Say("Paid back."), model=model, **ASKING)
    [question] = a.h.questions()
    assert (question["data"], question["choices"]) == ({"order": 7, "dollars": 12.25}, ["approve", "reject"])
    assert (*ending(a.run), a.run["usage"]["actions"]) == ("waiting", "answer", 0)
    a.h.advance("1d")
    assert (latest(a.h), len(a.requests), jobs().made) == (a.run, 1, [])
    answer(a.h, "approve")
    a.h.advance("1m")
    run = latest(a.h)
    assert (run["result"], jobs().made, run["usage"]["actions"]) == ("Paid back.", [(7, 12.25)], 1)
    assert names(a.h) == ["model 1", "approve refund 1.1", "refund 1.1", "model 2"]
    assert [each["state"] for each in run["actions"]] == ["happened"]


@pytest.mark.parametrize("how", ["rejected", "in time"])
def test_a_call_that_is_rejected_or_not_answered_never_runs(agent, how):
    a = agent(REFUND, Raw(503, {}), call("look", order=1), Raw(503, {}), Say("Sorry."), **ASKING)
    answer(a.h, "reject") if how == "rejected" else a.h.advance("7d")
    redeploy(a.h, '"approve": ["refund"]', '"approve": []')
    a.h.advance("5m")
    run = latest(a.h)
    assert (run["result"], jobs().made, how in told(a)[0]) == ("Sorry.", [], True)
    assert sum(how in entry.get("error", "") for entry in story(run)) == 1


def test_each_call_is_asked_for_and_none_overtakes_one_that_waits(agent):
    calls = [
        ("look", {"order": 1}),
        ("refund", {"order": 2}),
        ("look", {"order": 3}),
        ("refund", {"order": 4}),
    ]
    a = agent(Say(calls=calls), call("refund", order=4), Say("ok"), **ASKING)
    assert names(a.h) == ["model 1", "look 1.1", "approve refund 1.2"]
    for order, value in ((2, "reject"), (4, "approve"), (4, "reject")):
        assert a.h.questions()[0]["data"] == {"order": order}
        answer(a.h, value)
    assert (latest(a.h)["result"], jobs().made) == ("ok", [(4, 1.5)])
    assert [text[:8] for text in told(a)] == ['{"order"', "A person", '{"order"', "refunded", "A person"]


def test_nobody_is_asked_about_arguments_that_do_not_fit(agent):
    a = agent(call("refund", order="x"), Say("ok"), **ASKING)
    assert (a.run["result"], a.h.questions(None)) == ("ok", [])


@pytest.mark.faults
def test_a_question_stands_though_a_deploy_stops_asking(agent):
    a = agent(REFUND, Say("ok"), **ASKING)
    redeploy(a.h, '"approve": ["refund"]', '"approve": []')
    answer(a.h, "reject")
    assert (latest(a.h)["result"], jobs().made) == ("ok", [])


@pytest.mark.faults
def test_a_deploy_that_begins_to_ask_does_not_ask_about_calls_that_were_made(agent):
    a = agent(REFUND, Raw(503, {}), Say("ok"), **ASKING | {"options": {"approve": []}})
    redeploy(a.h, '"approve": []', '"approve": ["refund"]')
    a.h.advance("1m")
    assert (latest(a.h)["result"], len(jobs().made), a.h.questions(None)) == ("ok", 1, [])


@pytest.mark.faults
def test_an_approved_call_of_a_tool_that_was_taken_away_is_not_made(agent):
    a = agent(REFUND, Say("ok"), **ASKING)
    redeploy(a.h, '"approve": ["refund"]', '"approve": []', ', "jobs:refund"', "")
    answer(a.h, "approve")
    assert (latest(a.h)["result"], jobs().made, "taken away" in told(a)[0]) == ("ok", [], True)


def failing_once(error):
    def refund(*arguments):
        jobs().made.append(arguments)
        if len(jobs().made) == 1:
            raise error
        return "refunded"

    return {"refund": refund}


@pytest.mark.parametrize(
    ("settled", "made", "text"),
    [({"happened": True, "result": "re_1"}, 1, "re_1"), ({"happened": False}, 2, "refunded")],
)
def test_an_approved_call_that_may_have_happened_goes_to_a_person(agent, settled, made, text):
    a = agent(REFUND, Say("ok"), **ASKING, hooks=failing_once(ConnectionResetError()))
    answer(a.h, "approve")
    a.h.advance("10m")
    run = latest(a.h)
    assert (*ending(run), len(jobs().made)) == ("escalated", "outcome_unknown", 1)
    assert a.h.api("POST", f"/v1/jobs/a/actions/{run['actions'][0]['key']}/settle", settled).status == 200
    a.h.drain()
    assert (latest(a.h)["result"], len(jobs().made), told(a)) == ("ok", made, [text])


@pytest.mark.parametrize(
    ("error", "made", "text"), [(Retry("busy"), 2, "refunded"), (ToolFailed("No."), 1, "No.")]
)
@pytest.mark.faults
def test_a_tool_that_knows_how_it_went_needs_nobody(agent, error, made, text):
    a = agent(REFUND, Say("ok"), **ASKING, hooks=failing_once(error))
    answer(a.h, "approve")
    a.h.advance("1m")
    assert (latest(a.h)["result"], len(jobs().made), text in told(a)[0]) == ("ok", made, True)
    assert len(a.h.questions(None)) == 1


def in_another_currency(order: int, currency: str):
    raise AssertionError


@pytest.mark.parametrize(("happened", "text"), [(True, "re_1"), (False, "was not made")])
@pytest.mark.parametrize("mend", ["changed", "taken away"])
@pytest.mark.faults
def test_a_settlement_stands_though_the_tool_has_been_mended_since(agent, mend, happened, text):
    a = agent(REFUND, Say("ok"), **ASKING, hooks=failing_once(KeyError("currency")))
    answer(a.h, "approve")
    assert story(latest(a.h))[-1]["error"] == "KeyError: 'currency'"
    if mend == "changed":
        jobs().refund = in_another_currency
    else:
        redeploy(a.h, '"approve": ["refund"]', '"approve": []', ', "jobs:refund"', "")
    settled = {"happened": True, "result": "re_1"} if happened else {"happened": False}
    a.h.api("POST", f"/v1/jobs/a/actions/{latest(a.h)['actions'][0]['key']}/settle", settled)
    a.h.drain()
    [action] = latest(a.h)["actions"]
    assert (latest(a.h)["result"], text in told(a)[0], action["state"] == "happened") == (
        "ok",
        True,
        happened,
    )


def refusing(run, n):
    raise Fail("No such order.")


@pytest.mark.parametrize(
    ("tool", "end"),
    [
        (refusing, ("dead", "failed")),
        (lambda run, n: run.emit("nowhere", "e"), ("escalated", "outcome_unknown")),
    ],
    ids=["the tool's", "Runbell's"],
)
@pytest.mark.faults
def test_only_the_tools_own_fail_says_that_an_approved_call_did_not_happen(agent, tool, end):
    a = agent(call("hooked"), tools=["jobs:hooked"], options={"approve": "hooked"}, hooks={"hooked": tool})
    answer(a.h, "approve")
    assert ending(latest(a.h)) == end


@pytest.mark.parametrize("behind", [(), (("refund", {"order": 1}),)])
@pytest.mark.faults
def test_a_tool_that_asks_for_approval_by_itself_is_never_taken_for_approved(agent, behind):
    def look(context: RunContext, order: int):
        if not context.tool_call_approved:
            raise ApprovalRequired

    turn = Say(calls=(*behind, ("look", {"order": 2})))
    a = agent(turn, Say("ok"), **ASKING, before=lambda h: setattr(jobs(), "look", look))
    if behind:
        answer(a.h, "approve")
    assert (*ending(latest(a.h)), "list it in agent.approve" in latest(a.h)["error"]) == (
        "dead",
        "failed",
        True,
    )


def test_arguments_that_cannot_be_put_to_a_person_are_sent_back(agent):
    a = agent(call("refund", order=1, dollars=float("inf")), Say("ok"), **ASKING)
    assert (a.run["result"], jobs().made, "cannot be put to a person" in told(a)[0]) == ("ok", [], True)


@pytest.mark.faults
def test_a_replay_keeps_an_approved_call_and_a_fresh_one_asks_again(agent):
    refused = Raw(400, {"message": "no"})
    a = agent(REFUND, refused, refused, REFUND, Say("ok"), **ASKING)
    answer(a.h, "approve")
    do(a.h, "replay")
    assert (ending(latest(a.h)), len(jobs().made), a.h.questions()) == (("dead", "failed"), 1, [])
    do(a.h, "replay", fresh=True)
    answer(a.h, "approve")
    assert (latest(a.h)["result"], len(jobs().made)) == ("ok", 2)


@pytest.mark.faults
def test_a_built_in_tool_can_wait_too(agent):
    a = agent(
        call("emit", source="out", type="e", data=1), Say("ok"), tools=["emit"], options={"approve": "emit"}
    )
    assert emitted(a.h) == []
    answer(a.h, "approve")
    assert (latest(a.h)["result"], emitted(a.h)) == ("ok", [1])


def test_an_approved_tool_may_use_the_run(agent):
    def tool(run, n):
        run.memory["n"] = n
        run.emit("out", "e", n)
        return run.once("inner", lambda: "done")

    a = agent(
        call("hooked", n=3),
        Say("ok"),
        tools=["jobs:hooked"],
        options={"approve": "hooked"},
        hooks={"hooked": tool},
    )
    answer(a.h, "approve")
    assert (latest(a.h)["result"], emitted(a.h), told(a)) == ("ok", [3], ["done"])


def test_the_manuals_example_runs(app, tmp_path):
    page = (Path(__file__).parents[3] / "docs/agents.md").read_text()
    yaml, code = re.search(
        r"### Asking before.*?```yaml\n(.*?)```.*?```python\n(.*?)```", page, re.S
    ).groups()
    (tmp_path / "shop.py").write_text(code)
    verdict = {"refunded": True, "reply": "Sorry."}
    with serving(Model(call("refund", order="A1", dollars=20), call("final_result", **verdict))) as (
        url,
        sent,
    ):
        h = app(yaml.replace("      tools:", f"      base_url: {url}\n      tools:"), secrets={"openai": KEY})
        h.send("tickets", "opened", {"text": "It came broken."})
        h.drain()
        answer(h, "approve")
    assert (h.runs()[0]["result"], sent[1].body["messages"][-1]["content"]) == (
        verdict,
        "refund of $20 for A1",
    )
