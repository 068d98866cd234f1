"""A job that is an agent: its model, its tools, and what must be so of them. See `work` and `accounts`."""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

from runbell.runtime import agent, loop
from tests.apps import durable_steps, steps, work
from tests.apps.accounts import account
from tests.apps.model import Attempt
from tests.jobs.agents.scripted import TOKENS, scripted

MODULE = """

def page(run, turn: int):
    return TOOLS["page"](run, turn)


def refund(run, turn: int, ticket: str):
    return TOOLS["refund"](run, ticket)
"""
STEPS = steps.STEPS | {durable_steps.answer: 8, durable_steps.cancel_and_replay: 3, steps.send: 4}


@contextmanager
def conversing(world, jobs):
    load = agent.load

    def decide(run, turn):
        world.model.turns.append((run.id, turn))
        calls = world.app.jobs[world.in_hand[-1].job].script.calls
        if turn > len(calls):
            return "done"
        ticket = {"ticket": f"<ticket {len(world.model.turns)}>"} if calls[turn - 1].kind == "refund" else {}
        return calls[turn - 1].kind, {"turn": turn, **ticket}

    def page(run, turn):
        attempt = world.in_hand[-1]
        point = Attempt(f"<step {len(world.log)}>", run.id, attempt.job, attempt.trigger, call=f"page {turn}")
        world.say(f"{point.mark} is called")
        world.in_hand.append(attempt)  # So that nothing overtakes it: a process has one event loop.
        try:
            work.do_page(world, run, point, world.app.jobs[attempt.job].script, point.call, 0)
            point.ending = "kept"
            return point.mark
        finally:
            world.in_hand.pop()
            world.model.attempts.append(point)

    def refund(run, ticket):
        world.say(f"refunds {ticket}")
        world.model.refunds.append(ticket)

    def loaded(brief):
        return lambda run: work.work(world, run, lambda *_: loop.settle(load(brief)(run)))

    jobs.TOOLS = {"page": page, "refund": refund}
    with scripted(decide), patch.object(agent, "load", loaded):
        yield


@account
def a_refund_is_made_once_and_only_if_approved(books):
    model, made = books.model, Counter(books.model.refunds)
    asked = [each for each in books.world.listed("questions") if "approve" in each["choices"]]
    approved = {each["data"]["ticket"] for each in asked if model.answered.get(each["id"]) == "approve"}
    yield from (f"{ticket} was not approved" for ticket in made.keys() - approved)
    yield from (f"{ticket} was refunded {count} times" for ticket, count in made.items() if count > 1)
    for run in (run["id"] for run in books.runs if run["status"] == "succeeded"):
        if len({each.job for each in model.attempts if each.run == run}) > 1:
            continue  # Its trigger was pointed at another job.
        for step in books.steps.get(run, ()):
            ticket = next((q["data"]["ticket"] for q in asked if q["id"] == step.get("question")), None)
            if ticket in approved and not made[ticket]:
                yield f"{run} succeeded without the refund of {ticket}"


@account
def a_model_is_called_once_for_a_turn_and_each_call_is_charged(books):
    """But for a call that a crash cut short, or that passed a cap."""
    for run in books.runs:
        turns = [turn for id, turn in books.model.turns if id == run["id"]]
        used, reported = run["usage"]["tokens"], TOKENS * len(turns)
        if turns and (
            used < reported or (not books.crashed and (used > reported or len({*turns}) < len(turns)))
        ):
            yield f"{run['id']} was charged {used} tokens for the turns {turns}"
