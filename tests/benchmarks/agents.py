"""A long agent whose workers are killed, and what a turn costs as a conversation grows."""

import json
import logging
import os
import random
import signal
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tests import support
from tests.benchmarks import sample
from tests.benchmarks.live import Live
from tests.benchmarks.meter import Usage, metering, size
from tests.benchmarks.rows import Row, amount
from tests.jobs.agents.crm import serving_crm
from tests.jobs.loopback import Model, Raw, Say, call, serving

TURNS, SECONDS = 60, 0.5
MAX_TOKENS = 500
SIZES = (10, 60, 300)
TOOL = """
import os, signal, time
from pathlib import Path

def look(order: int) -> str:
    calls = Path(os.environ["RECORDS"], "calls")
    with calls.open("a") as file:
        file.write(f"{order} \\n")
    if order == DIES and calls.read_text().count(f"\\n{order} ") == 1:
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(60)
    time.sleep(SECONDS)
    return f"order {order} is open"
"""


def _turn(request) -> int:
    return 1 + sum(each["role"] == "assistant" for each in request.body["messages"])


def _answer(model: Model, request, turns: int) -> Raw:
    """From the conversation alone, as a real model's is."""
    turn = _turn(request)
    model.turns = [call("look", order=turn) if turn < turns else Say("done")]
    return model(request)


def _config(url: str, tool: str, key: str, options: dict | None = None, **trigger) -> str:
    agent = {"model": "openai:gpt-4o", "base_url": url, "max_tokens": MAX_TOKENS, "tools": [tool]}
    job = {"agent": agent | {"connection": key} | (options or {})}
    sources = {"s": {"provider": "token", "secret": key}}
    return json.dumps(
        {"sources": sources, "jobs": {"a": job}, "triggers": {"t": {"source": "s", "job": "a"} | trigger}}
    )


def long_agent() -> Iterator[Row]:
    """An agent of 60 turns, whose worker is killed in a model call and in a tool call

    It runs on `runbell dev` with a `timeout` of 12 s. The model is a server on loopback, reached through
    OpenAI's client library.
    """
    in_model, in_tool = random.Random().sample(range(5, TURNS - 5), 2)
    model, lost = Model(), []

    def answer(request):
        if _turn(request) == in_model and not lost:
            lost.append(request)
            for pid in dev.stack.worker_pids():  # A handover may just have moved it to any of them.
                os.kill(pid, signal.SIGKILL)
            return Raw(None, wait=5)
        return _answer(model, request, TURNS)

    with TemporaryDirectory() as name, serving(answer) as (url, requests):
        folder, soon = Path(name), {"attempts": 2, "initial": "100ms"}
        (folder / "tools.py").write_text(TOOL.replace("DIES", str(in_tool)).replace("SECONDS", str(SECONDS)))
        (folder / "runbell.yaml").write_text(
            _config(url, "tools:look", key="hook", timeout="12s", retry=soon)
        )
        with (dev := Live(folder, 1, {})).stack:
            dev.connect()
            dev.post("s", "only")
            run = dev.api("GET", f"/v1/runs/{dev.ended('t', 1, 300)[0]['id']}")
        looks = Counter(int(line.split()[0]) for line in (folder / "calls").read_text().splitlines())
    asked, ends = Counter(map(_turn, requests)), Counter(each["outcome"] for each in run["history"])
    story = [entry for each in run["history"] for entry in each["transcript"] or ()]
    reserved = [entry["tokens"] for entry in story if entry["role"] == "model" and "error" in entry]
    note = "attempts: " + ", ".join(f"{count} {name}" for name, count in ends.items())
    yield Row("Runs that succeeded", run["result"] == "done" and not dev.failures, exactly=1, note=note)
    yield Row("Handovers", ends["handed_over"], at_least=2)
    yield Row("Attempts killed", ends["crash"], exactly=2)
    yield Row("Turns", len(asked), exactly=TURNS, note=f"in {asked.total()} model calls")
    yield Row("Calls cut short, and made again", asked[in_model] + looks[in_tool] - 2, exactly=2)
    yield Row("Any other repeats", asked.total() + looks.total() - len(asked) - len(looks) - 2, exactly=0)
    yield Row("Reservations charged", len(reserved), exactly=1)
    least = model.usage[in_model - 1][0] + MAX_TOKENS
    yield Row("The reservation, in tokens", sum(reserved), at_least=least, note="the most that it could cost")
    reported = sum(map(sum, model.usage))
    yield Row("Usage, less the reservation", run["usage"]["tokens"] - sum(reserved), exactly=reported)
    told = [entry["calls"] for entry in story if "calls" in entry]
    right = [f'look({{"order": {turn}}})' for turn in range(1, TURNS)]
    yield Row("Transcripts with each call once, in order", told == right, exactly=1)


def _plain(url: str) -> float:
    """Milliseconds of CPU for the same conversation in pydantic-ai alone."""
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def look(order: int) -> str:
        return f"order {order} is open"

    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=url, api_key="dummy"))
    began, agent = time.thread_time(), Agent(model, tools=[look], model_settings={"max_tokens": MAX_TOKENS})
    assert agent.run_sync("go", usage_limits=UsageLimits(request_limit=None)).output == "done"
    return (time.thread_time() - began) * 1000


def measured(turns: int):
    """What is used up to the last turn, at which the provider is busy; what a retry uses; and the steps."""
    model, busy = Model(), [Raw(503, {})]

    def answer(request):
        return busy.pop() if _turn(request) == turns and busy else _answer(model, request, turns)

    code = 'def look(order: int) -> str:\n    return f"order {order} is open"'
    with serving(answer) as (url, _):
        trigger = {"key": "orders", "timeout": "14m", "budget": {"run": {"tokens": 10**9}}}
        with sample.harness(_config(url, "bench_jobs:look", **trigger), code) as h:
            support.send(h, 1)
            with metering(h.engine) as first:
                h.drain()
            h.wake(h.runs()[0]["id"])
            with metering(h.engine) as retry:
                h.drain()
            assert h.runs()[0]["result"] == "done"
            pages = h.engine.clients("dynamodb").get_paginator("scan").paginate(TableName=h.engine.table.name)
            stored = sum(
                size(each) for page in pages for each in page["Items"] if "#step#" in each["pk"]["S"]
            )
        return first, retry, stored, _plain(url)


def turn() -> Iterator[Row]:
    """One turn of an agent: a model call and a tool call

    It runs in the harness, and the CPU leaves out the emulator's. pydantic-ai reads the whole history at
    each turn, at a kept one too, so the CPU to go on grows with the square of the turns.
    """
    measured(2)
    for turns in SIZES:
        first, retry, stored, plain = measured(turns)
        note = f"{first.write_units.total() / turns:.1f} write units, and {stored / turns:,.0f} bytes stored"
        yield Row(f"AWS calls a turn, of {turns}", first.calls.total() / turns, note=note)
        note = f"{plain / turns:.1f} ms in pydantic-ai alone"
        yield Row(f"CPU a turn, of {turns}", first.cpu / turns, "ms", note=note)
        note = f"{retry.cpu:,.0f} ms of CPU"
        yield Row(f"AWS calls to go on at turn {turns} and end", retry.calls.total(), note=note)


ORDERS = """
from pydantic import BaseModel

class Line(BaseModel):
    sku: str
    title: str
    quantity: int
    unit_amount: int

class Order(BaseModel):
    lines: list[Line]

def refund(value: dict) -> dict:
    return value
"""


def _conversation(turns: list[Say], options: dict, result: object = "done") -> Usage:
    """What one run uses, with each of its questions approved."""
    with serving(Model(*turns)) as (url, requests):
        trigger = {"key": "orders", "timeout": "14m", "budget": {"run": {"tokens": 10**9}}}
        with sample.harness(_config(url, "bench_jobs:refund", options=options, **trigger), ORDERS) as h:
            support.send(h, 1)
            with metering(h.engine) as used:
                h.drain()
                while asked := h.questions():
                    h.answer(asked[0]["id"], "approve")
                    h.drain()
            [run] = h.runs()
            assert (run["result"], len(requests)) == (result, len(turns)), run
    return used


def agent_options() -> Iterator[Row]:
    """An agent's `approve`, `mcp` and `output`, CPU for a whole run

    Each runs once in the harness, and the CPU leaves out the emulator's and the servers'. The model and the
    MCP server are on loopback, and a call's arguments are an order of 1 KB. The figures for `approve` include
    listing and answering each question. After each answer the run goes on from the top, through its kept
    turns, so that part grows with the square of the approvals.
    """

    def calls(tool: str, count: int, options: dict) -> Usage:
        turns = [call(tool, value=json.loads(sample.order(n))) for n in range(count)]
        return _conversation([*turns, Say("done")], options)

    def served(count: int) -> Usage:
        # Finding no handler, the server's SDK would add one that prints every later section's log.
        with patch.object(logging.root, "handlers", [logging.NullHandler()]), serving_crm() as crm:
            used = calls("echo", count, {"mcp": [{"url": crm.url, "tools": ["echo"]}]})
        assert len(crm.calls) == count
        return used

    def typed(kb: int) -> Usage:
        order = {"lines": json.loads(sample.order(kb, kb * sample.KB))["lines"]}
        return _conversation([call("final_result", **order)], {"output": "bench_jobs:Order"}, order)

    served(1)  # It loads the libraries.
    for what, measure, sizes in (
        ("{} calls of a plain tool", lambda count: calls("refund", count, {}), (3, 30)),
        ("{} calls under `approve`", lambda count: calls("refund", count, {"approve": ["refund"]}), (3, 30)),
        ("{} calls of an `mcp` tool", served, (3, 30)),
        ("{} KB of `output`", typed, (2, 200)),
    ):
        small, large = map(measure, sizes)
        note = f"{amount(large.cpu, 'ms')} for {sizes[1]}; {small.calls.total()} and {large.calls.total()}"
        yield Row(what.format(sizes[0]), small.cpu, "ms", note=f"{note} AWS calls")


SECTIONS = {"long-agent": long_agent, "agent-turn": turn, "agent-options": agent_options}
