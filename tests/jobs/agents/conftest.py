import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.jobs.agents.support import BEDROCK, CODE, KEY, OPENAI, TOKEN, latest
from tests.jobs.loopback import Model, serving
from tests.support import jobs


@pytest.fixture
def agent(app, tmp_path):
    """`agent(*turns)` sends one event to an agent whose model takes those turns."""
    with ExitStack() as stack:

        def start(
            *turns,
            model=OPENAI,
            tools=("jobs:look",),
            data=None,
            options=None,
            before=None,
            hooks=None,
            **trigger,
        ):
            server = Model(*turns)
            url, requests = stack.enter_context(serving(server))
            (tmp_path / "spec.md").write_text("Check orders. Done when you have.")
            key = {} if model == BEDROCK else {"connection": "key"}
            job = {"model": model, "tools": tools, "base_url": url, **key, **(options or {})}
            document = {
                "owner": "ops@example.com",
                "people": ["legal@example.com"],
                "sources": {"in": {}, "out": {}, "hook": {"provider": "token", "secret": "hook"}},
                "jobs": {"a": {"agent": job, "spec": "spec.md", "endpoints": ["crm"]}},
                "triggers": {"t": {"source": "in", "job": "a", "prompt": "Be brief.", **trigger}},
            }
            h = app(json.dumps(document), CODE, secrets={"key": KEY, "crm": TOKEN})
            jobs().hooks |= hooks or {}
            before and before(h)
            h.send("in", "order.placed", data)
            h.drain()
            return SimpleNamespace(h=h, server=server, requests=requests, run=latest(h))

        yield start
