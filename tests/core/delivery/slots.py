"""The deliver function's two slots on a simulated clock, behind a queue.

Threads take turns, and only a wait moves the clock, so each play is the same however busy the machine is.
"""

import heapq
import threading
from collections import defaultdict
from itertools import count

from moto.core import DEFAULT_ACCOUNT_ID
from moto.sqs.models import sqs_backends

from runbell.core.delivery.network import Network
from runbell.dev.invocations import sqs_event
from runbell.parsing.times import MINUTE, SECOND
from runbell.project.template import resources, template
from runbell.testing import cloud
from tests.core.delivery.support import register
from tests.support import config

HANG = int(Network.seconds * SECOND)
CALL = 5
"""Milliseconds for each call to DynamoDB."""
_DELIVER = resources("AWS::Serverless::Function")["Deliver"]
_QUEUE = _DELIVER["Events"]["Queue"]["Properties"]
_SLOTS = template()["Parameters"]["DeliveryConcurrency"]["Default"]
CODE = """
def job(run):
    for endpoint in run.event.data:
        run.propose(endpoint, endpoint)
"""


def yaml(endpoints, trigger="retry: {attempts: 1}"):
    return config(f"approval: auto, {trigger}", f"endpoints: [{', '.join(endpoints)}]")


class Slots:
    """`takes` has how long each endpoint takes to answer, and can be changed. At `HANG` it never does.

    The queue is first in, first out, unless it is `fair`. Then its tenants take turns.
    """

    def __init__(self, h, takes, fair=False):
        self.h, self.takes = h, takes
        self._fair, self._served = fair, defaultdict(int)
        self.answered = defaultdict(list)
        """When each endpoint's tries ended, counted from the start."""
        self.most_at_once = defaultdict(int)
        self._start, self._open = h.now, defaultdict(int)
        self._waits, self._order, self._yielded = [], count(), threading.Semaphore(0)
        self._errors, self._stopping = [], False
        for name in takes:
            register(h, name, f"https://{name}.example/in")
        h.receiver = self._receive

    def propose(self, *endpoints):
        """Their hints join the queue in this order."""
        for start in range(0, len(endpoints), 50):
            self.h.send("s", "e", endpoints[start : start + 50])
            self.h.deliver("runs")

    def play(self, duration, meanwhile=()):
        """`meanwhile` has pairs of a time from now and what to do then. Tries under way at the end finish."""
        engine, end, self._stopping = self.h.engine, self.h.now + duration, False
        events = engine.clients("dynamodb").meta.events
        engine.each = self._each
        events.register("before-call", self._call)
        try:
            for work in [self._slot] * _SLOTS + [self._tick]:
                self._spawn(work)
            for at, act in [(self.h.now + after, act) for after, act in meanwhile]:
                self._run_to(at)
                act()
            self._run_to(end)
        finally:
            self._stopping = True
            self._run_to(None)
            events.unregister("before-call", self._call)
            del engine.each
        assert not self._errors, self._errors[0]

    def _slot(self):
        sqs, url = self.h.engine.clients("sqs"), self.h.engine.queue("deliveries").url
        while not self._stopping:
            if not cloud.has_messages(url):
                self._wait(100)
                continue
            if self._fair:
                self._take_turns(url)
            messages = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=_QUEUE["BatchSize"])["Messages"]
            for each in messages:
                sqs.delete_message(QueueUrl=url, ReceiptHandle=each["ReceiptHandle"])
            began = self.h.now
            assert not self.h.invoke("deliver", sqs_event(messages))["batchItemFailures"]
            assert self.h.now - began < _DELIVER["Timeout"] * SECOND

    def _take_turns(self, url):
        waiting = sqs_backends[DEFAULT_ACCOUNT_ID][cloud.REGION].get_queue(url.rpartition("/")[2])._messages
        waiting.sort(key=lambda message: self._served[message.group_id])
        self._served[waiting[0].group_id] = next(self._order)

    def _tick(self):
        minute = self.h.now // MINUTE
        while not self._stopping:
            if minute < (minute := self.h.now // MINUTE):
                self.h.invoke("tick")
            self.h.deliver("timers")
            self._wait(SECOND)

    def _receive(self, delivery):
        name = delivery.json()
        takes = self.takes[name]
        self._open[name] += 1
        self.most_at_once[name] = max(self.most_at_once[name], self._open[name])
        self._wait(takes)
        self._open[name] -= 1
        self.answered[name].append(self.h.now - self._start)
        if takes == HANG:
            raise TimeoutError
        return 200

    def _call(self, **_):
        if threading.current_thread() is not threading.main_thread():
            self._wait(CALL)

    def _each(self, work, items):
        items = list(items)
        if len(items) < 2 or threading.current_thread() is threading.main_thread():
            return [work(item) for item in items]
        results, left, joined = {}, enumerate(items), threading.Semaphore(0)
        running = set(range(min(len(items), type(self.h.engine).threads)))

        def pooled(me):
            try:
                for place, item in left:
                    results[place] = work(item)
            finally:
                running.remove(me)
                if not running:
                    self._schedule(0, joined)

        for me in running:
            self._spawn(lambda me=me: pooled(me))
        self._yielded.release()
        joined.acquire()
        return [results[place] for place in range(len(items))]

    def _spawn(self, work):
        def run():
            turn.acquire()
            try:
                work()
            except BaseException as error:
                self._errors.append(error)
            self._yielded.release()

        self._schedule(0, turn := threading.Semaphore(0))
        threading.Thread(target=run, daemon=True).start()

    def _schedule(self, after, turn):
        heapq.heappush(self._waits, (self.h.now + after, next(self._order), turn))

    def _wait(self, duration):
        if threading.current_thread() is threading.main_thread():  # Between plays.
            self.h.now += duration
            return
        self._schedule(duration, turn := threading.Semaphore(0))
        self._yielded.release()
        turn.acquire()

    def _run_to(self, end):
        while self._waits and (end is None or self._waits[0][0] <= end):
            self.h.now, _, turn = heapq.heappop(self._waits)
            turn.release()
            self._yielded.acquire()
        self.h.now = max(self.h.now, end or 0)
