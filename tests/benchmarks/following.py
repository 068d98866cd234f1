"""Commands that need something to be going on: a run to replay or follow, a pool to serve, a drill."""

import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest

from runbell.cli import main
from runbell.core.store import tokens
from runbell.jobs import processes
from runbell.testing import Harness
from tests.benchmarks import sample
from tests.benchmarks.commands import _cpu, _environ, serving
from tests.benchmarks.meter import metering
from tests.benchmarks.rows import Row, amount
from tests.benchmarks.workspace import yaml
from tests.cli.conftest import describe
from tests.cli.outputs import outputs
from tests.cli.test_drill import DRILL, stage
from tests.dev.client import eventually
from tests.runner.live import Runner
from tests.support import counting

CODE = """
import time
from runbell import Fail

def work(run):
    if run.event.type == "steps":
        for n in range(run.event.data):
            run.step(f"line {n}", dict, n=n)
        raise Fail("no stock")
    for second in range(10):
        for n in range(run.event.data):
            print(f"{second} {n:05} {hash((second, n)):x}".ljust(79, "."))
        time.sleep(1)
"""
Measured = tuple[float, str]
"""Milliseconds of CPU, and what else was used."""


@contextmanager
def _stack(config: str) -> Iterator[tuple[Harness, Path, dict[str, str]]]:
    """The harness, its folder and a command's environment. `h.asked` has each path and reply's size."""
    with redirect_stdout(StringIO()), sample.harness(config, CODE) as h, serving(h) as url:
        h.asked, request = [], h.request

        def noted(method, path, *more):
            reply = request(method, path, *more)
            h.asked.append((path, len(reply.text)))
            return reply

        h.request, token = noted, tokens.create(h.engine, "default", "bench", tokens.SCOPES)
        aim = {"RUNBELL_URL": url, "RUNBELL_TOKEN": token}
        yield h, Path(h.engine.settings["RUNBELL_APP"]), _environ() | aim


def _traffic(h: Harness) -> str:
    return f"requests: {len(h.asked)}, {amount(sum(size for _, size in h.asked) / sample.KB, 'KB')}"


def _replay(steps: int) -> Measured:
    """`replay --fresh` of a run with {} steps"""
    with _stack(yaml(1)) as (h, folder, environ):
        h.send("s0", "steps", steps)
        h.drain()
        words = ["replay", h.runs()[0]["id"], "--fresh"]
        h.asked.clear()
        with counting(h) as calls:
            cpu = _cpu(words, folder, environ)
        traffic = _traffic(h)
        with metering(h.engine) as again:
            h.drain()
        assert [len(h.steps(run["id"])) for run in h.runs()] == [steps] * 2
    made = f"the new run takes {amount(again.cpu, 'ms')} and {again.calls.total()} calls"
    return cpu, f"{traffic}, {calls.total()} AWS calls, and {made}"


def _follow(lines: int) -> Measured:
    """`logs ID -f` for 10 s, lines a second: {}"""
    with _stack(yaml(1)) as (h, folder, environ):
        h.engine.owns_process = True
        h.send("s0", "talk", lines)
        id, worker = h.runs()[0]["id"], threading.Thread(target=h.deliver, args=["runs"])
        h.asked.clear()
        worker.start()
        try:
            cpu = _cpu(["logs", id, "-f"], folder, environ)
        finally:
            worker.join()
            processes.close_idle()
        traffic = _traffic(h)
        assert h.runs()[0]["status"] == "succeeded"
    return cpu, f"{traffic}, of {amount(10 * lines * 80 / sample.KB, 'KB')} printed"


def _runner(jobs: int) -> Measured:
    """`runner` until its first poll, with {} each of jobs, triggers, sources and monitors"""
    with _stack(yaml(jobs // 10).replace("{handler:", "{runner: box, handler:")) as (h, folder, environ):
        environ["RUNBELL_TOKEN"] = tokens.create(h.engine, "default", "box", ["run"], None, "box")
        with counting(h) as calls:
            started = time.monotonic()
            runner = Runner([sys.executable, "-m", "runbell", "runner", "box", "--json"], folder, environ)
            try:
                eventually(lambda: any(path.endswith("/claim") for path, _ in h.asked))
                waited, spent = time.monotonic() - started, psutil.Process(runner.process.pid).cpu_times()
            finally:
                runner.kill()
        return (spent.user + spent.system) * 1000, f"{waited:.1f} s, {_traffic(h)}, {calls.total()} AWS calls"


def _drill(jobs: int) -> Measured:
    """`doctor --drill`, with {} of each"""
    with (
        patch.dict(os.environ, _environ(), clear=True),
        _stack(yaml(jobs // 10).replace("ops@", "ann@")) as (h, folder, environ),
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        h.outputs, waits = outputs(environ["RUNBELL_URL"], h.engine.settings), []
        monkeypatch.chdir(folder)
        monkeypatch.setattr(time, "time_ns", lambda: h.now * 1_000_000)
        monkeypatch.setattr("runbell.cli.account.Clients", lambda **_: h.engine.clients)
        describe(h)
        stage(h, monkeypatch)

        def wait() -> None:
            began = time.thread_time()
            h.advance("5s")
            waits.append(time.thread_time() - began)

        h.wait, began = wait, time.thread_time()
        with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()), suppress(SystemExit):
            main(DRILL.split())
        cpu = (time.thread_time() - began - sum(waits)) * 1000
    text = "".join(each for each in out.getvalue().splitlines() if not each.startswith(('{"l', '{"_', '{"m')))
    steps = [each for each in json.loads(text)["items"] if each["check"].startswith("drill")]
    assert {each["status"] for each in steps} == {"ok"}, steps
    return cpu, f"{_traffic(h)}, {5 * len(waits)} s of waiting"


def following() -> Iterator[Row]:
    """Commands that act on live work, CPU

    Each is timed once, against the harness behind a loopback server, and the sizes are those of the API's
    replies. The first three are new processes, so most of their CPU is imports. The drill runs in the
    benchmark's process on the harness's clock: its CPU includes the emulator's answers to its own AWS calls,
    and leaves out imports and the stack's work. A log keeps only its start and its end, so a follower of a
    noisy one gets less than was printed.
    """
    _drill(10)  # It loads the command.
    for measure, sizes in (
        (_replay, (10, 300)),
        (_follow, (1, 1000)),
        (_runner, (10, 200)),
        (_drill, (10, 100)),
    ):
        (cpu, used), (large, more) = map(measure, sizes)
        note = f"{used}. With {sizes[1]:,}: {amount(large, 'ms')}, {more}"
        yield Row(str(measure.__doc__).format(sizes[0]), cpu, "ms", note=note)


SECTIONS = {"following": following}
