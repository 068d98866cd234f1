"""pydantic-ai's suite for durable engines. Each of its agents has a real run, which a replay recovers."""

from dataclasses import dataclass

import anyio.to_thread
import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from runbell import Fail
from runbell.runtime.agents import conversation
from runbell.runtime.agents.durability import Durability
from runbell.runtime.agents.turns import Turns
from tests.core.durable.support import do
from tests.faults.world import side_by_side
from tests.support import config, send

YAML = config().replace("handler: 'jobs:job'", "agent: {model: 'bedrock:unused'}")


class Stopping(Turns):
    """Fails the run before it makes one more call than it has room for."""

    room = None

    async def keep(self, name, body):
        if self.room == 0:
            raise Fail("stopped")
        result = await super().keep(name, body)
        self.room = self.room and self.room - 1
        return result


@dataclass
class Engine:
    h: object
    name: str = "Runbell"
    room: int | None = None
    output: object = None

    def durability(self):
        return Durability(lambda: self.turns)

    async def converse(self, functions, output, run):
        self.turns = Stopping(run)
        self.turns.room = self.room
        try:
            self.output = (await self.agent.run(self.prompt)).output
        except Exception as error:
            self.output = error
        raise Fail("so that a replay goes on from its steps")

    async def run(self, agent, prompt):
        self.agent, self.prompt = agent, prompt
        return await self._after(self._start)

    async def recover(self, run, *, after=None):
        if after is not None:  # A kept step cannot be taken back, so another run is stopped there.
            self.room = after
            assert (await self._after(self._start)).units == run.units[:after]
            self.room = None
        return await self._after(lambda: do(self.h, "replay"))

    def _start(self):
        self.h.now += 1
        send(self.h, 1)
        self.h.drain()

    async def _after(self, work):
        self.output = None
        await anyio.to_thread.run_sync(work)
        id = self.h.runs()[-1]["id"]
        return EngineRun(id, self.output, [step["name"] for step in self.h.steps(id)])


class TestRunbell(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, app, monkeypatch):
        engine = Engine(app(YAML))
        monkeypatch.setattr(conversation, "converse", engine.converse)
        with side_by_side():
            yield engine

    @pytest.mark.faults  # It waits 5 s for a second call that no engine with one call at a time begins.
    async def test_concurrent_units_keep_their_results(self, engine):
        await super().test_concurrent_units_keep_their_results(engine)

    @pytest.fixture
    def runs_background_in_foreground(self):
        return True
