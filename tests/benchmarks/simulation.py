"""A stack whose functions run side by side on a simulated clock, for counts at sizes that moto cannot reach.

The real handlers make real botocore calls. Each call takes simulated time, in which other invocations go on,
so they interleave call by call, and in the same order each time. The table is ministack's, in this process.
The queues are here, and serve tenants in turn. The tick and the heartbeat come once a minute, as on AWS.
Jobs run in the worker's process, indexes never lag, and transactions never conflict.
"""

import gc
import heapq
import json
import logging
import pickle
import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

from botocore.awsrequest import AWSResponse
from greenlet import getcurrent, greenlet
from moto.core.botocore_stubber import BotocoreStubber, MockRawResponse

from runbell.aws.writes import decode_item
from runbell.core.store import engine as engines
from runbell.dev.invocations import sqs_event
from runbell.jobs import inline
from runbell.parsing.times import MINUTE, to_duration
from runbell.runtime import timeouts
from runbell.testing import Harness, cloud
from tests.benchmarks import sample
from tests.benchmarks.costs import CALL_MS
from tests.benchmarks.meter import SERVICES, metering

_CONSUMERS = {"runs": ("worker", 1), "express": ("worker", 1), "timers": ("tick", 10)}
"""The function of each queue, and the size of its batches."""


@cache
def _ministack():
    """Importing it sets up the root logger, which would print all that the engine logs."""
    with patch.object(logging, "basicConfig"):
        from runbell.dev import tuning
    tuning.dynamodb._query = tuning.query
    for name in ("_tokenize", "_condition_syntax_error"):
        setattr(tuning.dynamodb, name, lru_cache(1024)(getattr(tuning.dynamodb, name)))
    tuning.dynamodb.copy = SimpleNamespace(deepcopy=lambda value: pickle.loads(pickle.dumps(value)))
    return tuning.dynamodb


def _ask_table(request) -> tuple:
    headers = {"x-amz-target": request.headers["X-Amz-Target"].decode()}
    try:
        _ministack().handle_request("POST", "/", headers, request.body, {}).send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("ministack's table awaited something")


def _item(table: str, key: dict) -> dict:
    return _ministack()._tables[table]["items"].get(key["pk"]["S"], {}).get(key["sk"]["S"], {})


class Simulation(Harness):
    """Move it on with `run_for` and `run_until`. What is called from outside those takes no time."""

    def __init__(self, path: Path, workers: int) -> None:
        super().__init__(path, secrets={"orders": sample.SECRET})
        self.chance = random.Random(1)
        self.latency: Callable[[], int] = lambda: CALL_MS
        self.copies: Callable[[], int] = lambda: 1
        """How many times the next message is delivered."""
        self.invocations = Counter()
        self._places = {"runs": workers, "express": 2, "timers": 2}
        self._hub, self._agenda, self._begun = getcurrent(), [], set()
        self._queues = {name: defaultdict(deque) for name in _CONSUMERS}
        self._failures = []

    def __enter__(self) -> "Simulation":
        with patch.object(cloud, "emulate", partial(self._emulate, cloud.emulate)):
            super().__enter__()
        _ministack()._ttl_settings.clear()  # It would go by the real clock.
        self._names = {self.engine.queue(name).url: name for name in _CONSUMERS}
        self._idle = {name: [self.environment() for _ in range(n)] for name, n in self._places.items()}
        for service in SERVICES:
            self.engine.clients(service).meta.events.register("before-call", self._take_time)
        for function, offset in (("tick", MINUTE), ("heartbeat", MINUTE // 2)):
            self._each_minute(function, self.environment(), self.now + offset)
        return self

    def __exit__(self, *error: object) -> None:
        try:
            while self._begun:  # Or they would go on once collected, with no emulator in place.
                at, _, actor = heapq.heappop(self._agenda)
                if actor in self._begun:
                    self._switch(at, actor)
        finally:
            super().__exit__(*error)
        assert not self._failures, self._failures[0]

    @contextmanager
    def _emulate(self, emulate, now) -> Iterator:
        def respond(stubber, event_name, request, **more):
            if ".dynamodb." in event_name:
                status, headers, body = _ask_table(request)
            elif event_name.endswith(".SendMessageBatch"):
                status, headers, body = 200, {}, self._send(json.loads(request.body))
            else:
                return moto(stubber, event_name, request, **more)
            return AWSResponse(request.url, status, headers, MockRawResponse(body))

        errors = logging.Handler(logging.ERROR)
        errors.emit = lambda record: self._failures.append(record.getMessage().replace("\\n", "\n"))
        with emulate(now) as clients, ExitStack() as stack:
            moto = BotocoreStubber.__call__
            stack.enter_context(patch.object(BotocoreStubber, "__call__", respond))
            # Attempts that overlap cannot each borrow the process's streams and its alarm.
            stack.enter_context(patch.object(inline, "lending", lambda *_: nullcontext(lambda: None)))
            stack.enter_context(patch.object(timeouts, "call", lambda work, *_: work()))
            logging.getLogger("runbell").addHandler(errors)
            stack.callback(logging.getLogger("runbell").removeHandler, errors)
            stack.callback(_ministack().reset)
            stack.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(50_000)  # The table is millions of small objects, none of them garbage.
            yield clients

    def metering(self):
        return metering(self.engine, _item)

    def stored(self, partition: str) -> list[dict]:
        """Read without a call."""
        items = _ministack()._tables[self.engine.table.name]["items"].get(partition, {})
        return [decode_item(items[sk]) for sk in sorted(items)]

    def peek(self, key) -> dict:
        return decode_item(_item(self.engine.table.name, {"pk": {"S": key.pk}, "sk": {"S": key.sk}}))

    def environment(self) -> engines.Engine:
        """The engine of one more execution environment, which has caches of its own."""
        return replace(self.engine, cache={}, counts=Counter(), posted=set(), sleep=self.sleep)

    def call(self, engine: engines.Engine, function: str, event: dict | None = None):
        """A handler takes its engine before its first call, and so before any other can go on."""
        self.invocations[function] += 1
        engines.use(engine)
        return self.invoke(function, event)

    def at(self, instant: int, work: Callable[[], object]) -> None:
        heapq.heappush(self._agenda, (instant, self.chance.random(), greenlet(work, self._hub)))

    def sleep(self, duration: int) -> None:
        if getcurrent() is not self._hub:
            heapq.heappush(self._agenda, (self.now + duration, self.chance.random(), getcurrent()))
            self._hub.switch()

    def run_for(self, duration: str) -> None:
        self.run_until(lambda: False, duration)

    def run_until(self, is_done: Callable[[], object], at_most: str) -> bool:
        end = self.now + to_duration(at_most)
        while not is_done():
            if self._agenda[0][0] > end:
                self.now = end
                return False
            at, _, actor = heapq.heappop(self._agenda)
            self._switch(at, actor)
        return True

    def is_at_rest(self) -> bool:
        """No function is at work, and no message waits for one. Some may be delayed."""
        return not self._begun and self._agenda[0][0] > self.now

    def _switch(self, at: int, actor: greenlet) -> None:
        self.now = max(self.now, at)
        self._begun.add(actor)
        try:
            actor.switch()
        finally:
            engines.use(self.engine)
            if actor.dead:
                self._begun.remove(actor)

    def _take_time(self, **_) -> None:
        self.sleep(self.latency())

    def _each_minute(self, function: str, engine: engines.Engine, instant: int) -> None:
        def fire():
            self._each_minute(function, engine, instant + MINUTE)
            self.call(engine, function)

        self.at(instant, fire)

    def _send(self, request: dict) -> bytes:
        for entry in request["Entries"]:
            for _ in range(self.copies()):
                appearing = partial(self._appear, self._names[request["QueueUrl"]], entry)
                self.at(self.now + 1000 * entry.get("DelaySeconds", 0), appearing)
        return b"{}"

    def _appear(self, name: str, entry: dict) -> None:
        """If one of the queue's consumers is free, it goes on until the queue is empty."""
        tenants, (function, batch) = self._queues[name], _CONSUMERS[name]
        tenants[entry.get("MessageGroupId")].append(entry["MessageBody"])
        if self._idle[name]:
            engine = self._idle[name].pop()
            while bodies := [_take(tenants) for _ in range(batch) if tenants]:
                self.call(engine, function, as_batch(*bodies))  # One that fails is logged as a failure.
            self._idle[name].append(engine)


def as_batch(*bodies: str) -> dict:
    return sqs_event({"MessageId": "m", "ReceiptHandle": "r", "Body": body} for body in bodies)


def _take(tenants: dict[str | None, deque]) -> str:
    waiting = tenants.pop(tenant := next(iter(tenants)))
    if len(waiting) > 1:
        tenants[tenant] = waiting
    return waiting.popleft()


@contextmanager
def simulation(yaml: str, workers: int = 4, **jobs: Callable) -> Iterator[Simulation]:
    """Each of `jobs` is a function of the module `bench_jobs`."""
    declared = "".join(f"def {name}(run): ...\n" for name in jobs)
    with (
        TemporaryDirectory() as folder,
        Simulation(sample.write_app(Path(folder), yaml, declared), workers) as sim,
    ):
        vars(__import__("bench_jobs")).update(jobs)
        yield sim
