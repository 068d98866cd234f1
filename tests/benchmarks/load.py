"""Limits, lateness and real payloads on `runbell dev`, with real workers and by the jobs' own records."""

import gzip
import hashlib
import hmac
import json
import math
import os
import threading
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

import psutil

from tests.benchmarks.live import SECRET, at_once, live, outcomes, peak
from tests.benchmarks.rows import Row
from tests.dev.client import eventually

PAYLOADS = "RUNBELL_GITHUB_PAYLOADS"
"""Names a gzipped file with a line `{"event": ..., "payload": ...}` for each webhook."""
BACKLOGS = (200, int(os.environ.get("RUNBELL_BACKLOG", 5000)))
FLOOD = int(os.environ.get("RUNBELL_FLOOD", 20_000))
# A worker that is killed is found out only when the lease ends.
KILLABLE = {"job": "work", "timeout": "10s", "retry": {"attempts": 20, "initial": "500ms", "max": "1s"}}


def burst():
    """200 one-second jobs at once under a limit of 5, with 8 workers."""
    with live({"burst": {"job": "work", "concurrency": {"limit": 5}}}, workers=8) as dev:
        dev.burst("burst", range(200), seconds=1)
        dev.until_moved("burst", "succeeded", 200)
        spans, starts = dev.spans("burst"), Counter(mark["event"] for mark in dev.marks("burst", "start"))
        took = max(end for _, end in spans) - min(start for start, _ in spans)
        busy = 100 * sum(end - start for start, end in spans) / (5 * took)
        yield Row("Most running at once", peak(spans), at_most=5)
        yield Row("Events whose job ran exactly once", list(starts.values()).count(1), exactly=200)
        yield Row("Runs that succeeded", outcomes(dev.runs("burst"))["succeeded"], exactly=200)
        yield Row("Slots busy", busy, "%", at_least=97, note=f"over {took:.0f} s")


def backlog():
    """Backlogs that build up under a pause and then drain, with 4 workers."""
    small, large = figures = [_backlog(size) for size in BACKLOGS]
    for size, each in zip(BACKLOGS, figures, strict=True):
        yield Row(f"Calls per run, backlog of {size:,}", each["per_run"], note="from the hook to the end")
        yield Row(f"Calls a minute while {size:,} are paused", each["paused"], note="with dev's fast clock")
        yield Row(f"Runs a second as {size:,} drain", each["rate"])
    for name, what in (("per_run", "calls per run"), ("paused", "calls a minute while paused")):
        yield Row(f"Difference in {what}", 100 * abs(large[name] / small[name] - 1), "%", at_most=20)
    for phase, wait in large["waits"].items():
        what = f"Another trigger's start, as {BACKLOGS[1]:,} {phase}"
        yield Row(what, wait, "s", at_most=2, note="slowest of 5, if tenants take turns")


def fairness():
    """Another trigger's start behind 200 one-second jobs, with 4 workers.

    Each trigger is a tenant of an SQS fair queue. The emulator has no such queues, so `runbell dev` patches
    it to serve tenants in turn, and the first row measures that patch. Expect AWS to lie between the two
    rows.
    """
    for fair, queue in ((True, "tenants take turns"), (False, "the queue is first in, first out")):
        with live({"flood": {"job": "work"}, "other": {"job": "work"}}, fair=fair) as dev:
            dev.burst("flood", range(200), seconds=1)
            yield Row(f"If {queue}", _slowest_start(dev), "s", note="slowest of 5, from sending the hook")


def _backlog(size):
    with live({"held": {"job": "work"}, "other": {"job": "work"}}, count_calls=True) as dev:
        dev.api("POST", "/v1/triggers/held/pause", {})
        began, before = time.monotonic(), dev.calls()
        dev.burst("held", range(size))
        waits = {"arrive": _slowest_start(dev)}
        dev.until_moved("held", "paused", size)
        eventually(lambda: time.sleep(1) or not dev.hints(), 600)
        parked = dev.calls()
        time.sleep(60)
        paused = dev.calls() - parked
        waits["are paused"] = _slowest_start(dev)
        resumed = time.monotonic()
        dev.api("POST", "/v1/triggers/held/resume")
        waits["drain"] = _slowest_start(dev)
        dev.until_moved("held", "succeeded", size)
        ended = time.monotonic()
        calls = dev.calls() - before - paused * (ended - began) / 60  # less the clock's
        assert len(dev.marks("held", "start")) == size
        per_run = calls / (size + len(dev.marks("other", "start")))
        return {"per_run": per_run, "paused": paused, "rate": size / (ended - resumed), "waits": waits}


def _slowest_start(dev):
    def wait():
        seen, sent = len(dev.marks("other", "start")), time.time()
        dev.post("other", seen)
        return eventually(lambda: dev.marks("other", "start")[seen:], 600)[0]["at"] - sent

    return max(wait() for _ in range(5))


def kills():
    """The same burst, with one of the 8 workers killed each second.

    Each attempt that dies with its worker holds its slot until its lease ends.
    """
    with live({"burst": KILLABLE | {"concurrency": {"limit": 5}}}, workers=8) as dev:
        began = time.monotonic()
        with dev.killing(every=1):
            dev.burst("burst", range(200), seconds=1)
            eventually(lambda: len({mark["run"] for mark in dev.marks("burst", "end")}) == 200, 600)
        runs = dev.ended("burst", 200)
        took, retries = time.monotonic() - began, sum(run["attempts"] - 1 for run in runs)
        yield Row("Workers killed", len(dev.killed), note=f"{retries} attempts were cut short")
        yield Row("Runs that succeeded", outcomes(runs)["succeeded"], exactly=200, note=f"in {took:.0f} s")
        yield Row("Most running at once", peak(dev.spans("burst")), at_most=5)
        yield Row("Jobs repeated without a kill", len(dev.repeats("burst", runs)), exactly=0)
        last = time.time()
        dev.burst("burst", range(200, 205), seconds=3)
        dev.ended("burst", 205)
        after = [span for span in dev.spans("burst") if span[0] > last]
        yield Row("Slots that the next five runs fill at once", peak(after), exactly=5)


def budget():
    """Thirty runs at once that each reserve and spend $0.10 under a cap of $1, with 30 workers."""
    cap = {"daily": {"cost_usd": 1}, "overflow": "skip"}
    with live({"spend": {"job": "spend", "concurrency": {"limit": 30}, "budget": cap}}, workers=30) as dev:
        dev.burst("spend", range(30))
        runs = dev.ended("spend", 30)
        yield Row("Spent, by the jobs' record", len(dev.marks("spend", "spent")) / 10, "$", exactly=1)
        usage = sum(run["usage"]["cost_microusd"] for run in runs)
        yield Row("Spent, by the runs' usage", usage / 1e6, "$", exactly=1)
        yield Row("Runs skipped for the budget", outcomes(runs)["skipped: budget"], exactly=20)


def loops():
    """Loops, at the default limits."""
    cases = {  # what each trigger emits to, the jobs that may run, and the skips that end it
        "A job that emits to itself": ({"own": "own"}, 1, 1),
        "Two triggers in a cycle": ({"ping": "pong", "pong": "ping"}, 6, 1),
        "A threefold fan-out": ({"left": "right right right", "right": "left left left"}, 50, 101),
    }
    emits = {name: to for each, *_ in cases.values() for name, to in each.items()}
    with live({name: {"job": "emit", "prompt": to} for name, to in emits.items()}) as dev:
        for what, (names, most, skips) in cases.items():
            dev.post(next(iter(names)), "first")
            ends = _at_rest(dev, names)
            yield Row(f"{what}: jobs run", sum(len(dev.marks(name)) for name in names), exactly=most)
            skipped = {name: count for name, count in ends.items() if name.startswith("skipped")}
            note = ", ".join(f"{count} {name}" for name, count in skipped.items())
            yield Row(f"{what}: skips recorded", sum(skipped.values()), exactly=skips, note=note)


def _at_rest(dev, triggers):
    """How the runs ended, once two looks in a row find the same and none unfinished."""
    before = None
    for _ in range(60):
        time.sleep(2)
        ends = outcomes(run for name in triggers for run in dev.runs(name))
        if ends == before and all(name.startswith(("succeeded", "skipped")) for name in ends):
            return ends
        before = ends
    raise AssertionError(f"the loop has not ended: {ends}")


def lateness():
    """Schedule lateness with 50 due at once, measured inside the job.

    Here the emulator, the tick and the workers share this machine's cores, so fifty starts are as late as the
    CPU that they need takes to come by. Other work on the machine makes them several times later, and the
    note says how much there was. On AWS, SQS's whole-second delays add up to 1 s.
    """
    for workers in (4, 8):
        with live({"unused": {"job": "work"}}, workers) as dev:
            began, before = time.monotonic(), _cpu_of_other_work()
            late = sorted(
                each for turn in range(4) for each in _fire(dev, [f"t{turn}-{n}" for n in range(50)])
            )
            cores = max(0, _cpu_of_other_work() - before) / (time.monotonic() - began)
        note = f"median {late[len(late) // 2]:.2f} s, of {len(late)} starts in 4 rounds"
        note += f"; other work kept {cores:.1f} cores busy"
        yield Row(f"p99, {workers} workers", late[math.ceil(len(late) * 0.99) - 1], "s", at_most=2, note=note)


def _cpu_of_other_work():
    """The seconds that the machine has spent on anything but this process and its descendants."""
    own, machine = psutil.Process(), psutil.cpu_times()
    spent = machine.user + machine.nice + machine.system + machine.steal
    for each in (own, *own.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            spent -= sum(each.cpu_times()[:4])
    return spent


def _fire(dev, names):
    due = int(time.time()) + 10
    at = datetime.fromtimestamp(due, UTC).isoformat()
    for name in names:
        dev.api("POST", "/v1/triggers", {"name": name, "job": "work", "at": at})
    assert time.time() < due, "the triggers were not all made before their time"
    eventually(lambda: all(dev.moves[name, "succeeded"] for name in names), 120)
    return [mark["at"] - due for name in names for mark in dev.marks(name, "start")]


def flood():
    """Lateness during a flood of 20,000 events whose jobs take 5 s, with 2 workers.

    A schedule fires every 10 s until the tick has put the whole flood in line. Its runs go to the express
    workers, so this does not rest on fair queues.
    """
    with live({"flood": {"job": "work"}}, workers=2) as dev:
        sending = threading.Thread(target=dev.burst, args=("flood", range(FLOOD)), kwargs={"seconds": 5})
        sending.start()
        late, turn, began = [], 0, time.monotonic()
        # Until the tick has put them all in line, which is the rest of what a flood costs.
        while sending.is_alive() or dev.moves["flood", "capacity"] + dev.moves["flood", "running"] < FLOOD:
            late += _fire(dev, [f"t{(turn := turn + 1)}"])
        sending.join()
        note = (
            f"median {sorted(late)[len(late) // 2]:.2f} s, of {len(late)} in {time.monotonic() - began:.0f} s"
        )
        yield Row("The latest schedule", max(late), "s", at_most=2, note=note)
        yield Row("Hints that still wait", dev.hints())


def github():
    """Real GitHub payloads, each signed and sent twice at once, with 4 workers.

    The payloads are those of the octokit/webhooks contributors.
    """
    if not os.environ.get(PAYLOADS):
        yield Row("Payloads", 0, note=f"skipped: {PAYLOADS} does not name a file of them")
        return
    with gzip.open(os.environ[PAYLOADS], "rt", encoding="utf-8") as file:
        hooks = {f"delivery-{n}": json.loads(line) for n, line in enumerate(file)}
    bodies = {name: json.dumps(hook["payload"], ensure_ascii=False).encode() for name, hook in hooks.items()}
    with live({"github": {"job": "digest"}}) as dev:

        def send(name):
            signature = "sha256=" + hmac.new(SECRET.encode(), bodies[name], "sha256").hexdigest()
            headers = {"X-GitHub-Event": hooks[name]["event"], "X-GitHub-Delivery": name}
            return dev.deliver("github", bodies[name], headers | {"X-Hub-Signature-256": signature})

        began = time.monotonic()
        answers = at_once(send, [name for name in hooks for _ in range(2)])
        answered = time.monotonic() - began
        dev.until_moved("github", "succeeded", len(hooks))
        took, runs, marks = time.monotonic() - began, dev.runs("github"), dev.marks("github")
        whole = {
            run["event_id"]
            for run in runs
            if dev.api("GET", f"/v1/runs/{run['id']}")["result"] == hooks[run["event_id"]]["payload"]
        }
    whole &= {m["event"] for m in marks if m["body"] == hashlib.sha256(bodies[m["event"]]).hexdigest()}
    yield Row("Answered as duplicates", answers.count("duplicate"), exactly=len(hooks))
    yield Row("Runs", len(runs), exactly=len(hooks))
    yield Row("Runs that succeeded", outcomes(runs)["succeeded"], exactly=len(hooks))
    yield Row("Calls of the job", len(marks), exactly=len(hooks))
    yield Row("With their bytes and their data intact", len(whole), exactly=len(hooks))
    yield Row("Until every hook was answered", answered, "s")
    yield Row("Until every run had ended", took, "s")


SECTIONS = {
    each.__name__: each for each in (burst, backlog, fairness, kills, budget, loops, lateness, flood, github)
}
