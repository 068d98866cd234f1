"""The app of the agents' tests, and small words for its runs."""

import math

import pytest

BEDROCK, OPENAI = "bedrock:amazon.nova-pro-v1:0", "openai:gpt-4o"
# The providers' list prices, in dollars per million tokens of input and of output.
PRICES = {
    BEDROCK: (0.8, 3.2),
    OPENAI: (2.5, 10),
    "openai-responses:gpt-4o": (2.5, 10),
    "anthropic:claude-haiku-4-5": (1, 5),
}
MODELS = [pytest.param(each, marks=() if each == OPENAI else pytest.mark.faults) for each in PRICES]
KEY, TOKEN = "sk-the-jobs-own-key", "the-servers-own-token"
CODE = '''
from __future__ import annotations
import signal, time
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING
from pydantic import BaseModel
from runbell import Fail, Retry
if TYPE_CHECKING:
    from runbell import Run

def look(order: int) -> dict:
    """Look an order up."""
    print("looked", order)
    return {"order": order, "state": "open"}

async def pay(run: Run, order: int) -> str:
    return run.once(f"pay:{order}", lambda: print("paid", order) or "paid")

def leave(run: Run, how: str) -> str:
    if how == "postpone":
        run.postpone("1h")
    if how == "sleep":
        signal.setitimer(signal.ITIMER_REAL, 0.01)  # Brings the timeout forward.
        time.sleep(60)
    if how == "spend":
        run.spend(external_calls=5)
    if how == "leak":
        return run.secret("key") + "x" * 20_000
    raise {"fail": Fail("no"), "retry": Retry("later", after="2h"), "bug": KeyError("oops")}[how]

def account(run: Run):
    from dataclasses import make_dataclass
    return make_dataclass("Account", ["name", "key"])("ours", run.secret("key"))

def refund(order: int, dollars: float = 1.5) -> str:
    """Pay an order back."""
    return hooks["refund"](order, dollars)

def hooked(run: Run, n: int = 0):
    return hooks["hooked"](run, n)

made = []
hooks = {"refund": lambda *arguments: made.append(arguments) or "refunded"}

class Verdict(BaseModel):
    pay: bool
    on: date
    dollars: Decimal = Decimal(0)

def unlisted():
    print("unlisted ran")
'''


def latest(h):
    return h.api("GET", f"/v1/runs/{h.runs('t')[-1]['id']}").json()


def ending(run):
    return run["status"], run["reason"]


def said(run, role):
    return [entry for entry in run["history"][-1]["transcript"] if entry["role"] == role]


def reported(server, model):
    cost = sum(math.ceil(round(i * PRICES[model][0] + o * PRICES[model][1], 6)) for i, o in server.usage)
    return {"tokens": sum(map(sum, server.usage)), "cost_microusd": cost}


def told(a, turn=-1):
    """What the model was told of its tool calls, in one of its requests."""
    return [each["content"] for each in a.requests[turn].body["messages"] if each["role"] == "tool"]


def story(run):
    return [entry for attempt in run["history"] for entry in attempt["transcript"] or ()]


def names(h):
    return [step["name"] for step in h.steps(h.runs("t")[-1]["id"])]
