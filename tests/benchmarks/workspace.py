"""A workspace in use, for routes and commands. At scale 1: 10 triggers, 20 runs and 1 KB bodies."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from tests.benchmarks import sample

SCALES = (1, 10)
CODE = """
from runbell import Fail

def lose():
    raise OSError("no answer")

def work(run):
    if run.event.type == "fail":
        raise Fail(f"no stock for {run.event.data['order']}")
    if run.event.type == "pay":
        run.propose("bank", run.event.data)
    if run.event.type == "unknown":
        run.once(run.event.id, lose)
    if run.event.type == "ask":
        run.ask("chase", "Chase this order?", data=run.event.data, choices=["chase", "waive"])
    if run.event.type == "sleep":
        for number, line in enumerate(run.event.data["lines"] * 10):
            print(run.step(f"line {number}", dict, line))
        run.sleep("rest", "1d")
    return {"order": run.event.data["order"]}
"""


def yaml(scale: int) -> str:
    def each(line: str) -> str:
        return "".join(f"  {line.replace('N', str(n))}\n" for n in range(10 * scale))

    return (
        "owner: ops@example.com\n"
        f"sources:\n  orders: {{provider: hmac, secret: orders}}\n{each('sN: {queue: {}}')}"
        f"jobs:\n{each('jN: {handler: bench_jobs:work, endpoints: [bank]}')}"
        f"triggers:\n{each('tN: {source: sN, job: jN}')}"
        f"monitors:\n{each('mN: {every: 1d, secret: orders}')}"
    )


class Workspace:
    def __init__(self, h, scale: int) -> None:
        self.h, self.scale, self._ids = h, scale, count()
        self.data = json.loads(sample.order(0, scale * sample.KB))
        self.api("POST", "/endpoints", {"name": "bank", "url": "https://bank.example/pay"})
        h.receiver = lambda delivery: 400
        for n in range(20 * scale):
            self.send("pay" if n % 10 == 0 else "order", n % (10 * scale))
        for _ in range(5 * scale):
            h.post(sample.HOOK, "unsigned")
        h.drain()

    def api(self, method: str, path: str, body: dict | None = None) -> dict:
        reply = self.h.api(method, f"/v1{path}", body)
        assert reply.status < 300, (path, reply.text)
        return reply.json()

    def send(self, type: str, source: int = 0) -> str:
        id = f"e{next(self._ids)}"
        assert self.h.send(f"s{source}", type, self.data, id).status == 200
        return id

    def trouble(self) -> dict[str, str]:
        """Make things for an operator to act on, and answer their ids. `t1` gets a crowd of dead runs."""
        for type, source in [*[("pay", 0)] * 4, *[("fail", 0)] * 2, *[("fail", 1)] * 5 * self.scale]:
            self.send(type, source)
        key = self.send("unknown")
        self.h.drain()
        good, bad, *lost = self.api("GET", "/proposals?status=proposed&limit=4")["items"]
        for each in lost:
            self.api("POST", f"/proposals/{each['id']}/approve", {"payload_hash": each["payload_hash"]})
        self.h.drain()
        dead = self.api("GET", "/runs?trigger=t0&status=dead&limit=2")["items"]
        [queued] = self.api("GET", f"/runs?event_id={self.send('order')}")["items"]
        ids = {"dead": dead[0], "dead2": dead[1], "queued": queued, "good": good, "bad": bad}
        ids |= {"lost": lost[0], "lost2": lost[1]}
        return {name: each["id"] for name, each in ids.items()} | {"key": key, "hash": good["payload_hash"]}

    def waiting(self) -> dict[str, str]:
        """Make open questions and a run that sleeps after its steps, and answer an id of each."""
        for _ in range(5 * self.scale):
            self.send("ask", 2)
        event = self.send("sleep", 2)
        self.h.drain()
        [asleep] = self.api("GET", f"/runs?event_id={event}")["items"]
        return {"asleep": asleep["id"], "question": self.h.questions()[0]["id"]}


@contextmanager
def workspace(scale: int, more_code: str = "") -> Iterator[Workspace]:
    with sample.harness(yaml(scale), CODE + more_code) as h:
        yield Workspace(h, scale)
