"""Real runner processes against a real local stack, with a network between them that can be cut."""

import json
import os
import random
import select
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from runbell.core.store import tokens
from runbell.core.store.engine import Engine
from tests.benchmarks.live import Live
from tests.dev.client import eventually

APP = Path(__file__).with_name("app")


@contextmanager
def pools(triggers, lease=None, **pool_of):
    """Each trigger has a source and a job of its name. The job is a function of runner_jobs.py, or `job`.

    Its pool is `box`, unless `pool_of` has another. `lease` is in seconds, for a test that cannot wait.
    """
    jobs = {
        name: {"handler": f"runner_jobs:{each.get('job', name)}", "runner": pool_of.get(name, "box")}
        for name, each in triggers.items()
    }
    config = {
        "sources": {"out": {}} | {name: {"provider": "token", "secret": "hook"} for name in triggers},
        "jobs": {name: job | {"connections": ["hook"]} for name, job in jobs.items()},
        "triggers": {name: each | {"source": name, "job": name} for name, each in triggers.items()},
    }
    with TemporaryDirectory() as folder, ExitStack() as cleanup:
        Path(folder, "runner_jobs.py").write_text((APP / "runner_jobs.py").read_text())
        Path(folder, "runbell.yaml").write_text(json.dumps(config))
        running = Pools(Path(folder), 1, {"PYTHONPATH": str(APP), "LEASE": str(lease)} if lease else {})
        cleanup.enter_context(running.stack)
        running.connect()
        running.cleanup = cleanup
        yield running
    assert not running.failures, running.failures[0]


class Pools(Live):
    def pool_token(self, pool):
        engine = Engine(self.stack.variables, self.aws)
        return tokens.create(engine, "default", f"t{os.urandom(4).hex()}", ["run"], pool=pool)

    def runner(self, pool="box", slots=1, url=None, token=None, python=(sys.executable, "-m", "runbell")):
        environ = {"PATH": os.environ["PATH"], "RECORDS": str(self.folder), "RUNBELL_URL": url or self.url}
        command = [*python, "runner", pool, "--slots", str(slots), "--json"]
        runner = Runner(command, self.folder, environ | {"RUNBELL_TOKEN": token or self.token})
        self.cleanup.callback(runner.kill)
        return runner

    def network(self):
        return self.cleanup.enter_context(Network(urlsplit(self.url).port))

    def run_of(self, trigger, event_id, status, seconds=60):
        path = f"/v1/runs?trigger={trigger}&event_id={event_id}&status={status}"
        return self.api(
            "GET", f"/v1/runs/{eventually(lambda: self.api('GET', path)['items'], seconds)[0]['id']}"
        )

    def mark(self, trigger, event_id, what, seconds=60):
        return eventually(lambda: [m for m in self.marks(trigger, what) if m["event"] == event_id], seconds)[
            0
        ]


class Runner:
    def __init__(self, command, folder, environ):
        self.process = subprocess.Popen(command, cwd=folder, env=environ, stdout=subprocess.PIPE)
        self.said = []
        self._reader = threading.Thread(target=lambda: self.said.extend(map(json.loads, self.process.stdout)))
        self._reader.start()

    def says(self, word, seconds=60):
        return eventually(lambda: [each for each in self.said if each["message"] == word], seconds)[0]

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._reader.join()
        self.process.stdout.close()


class Network(socketserver.ThreadingTCPServer):
    """Passes bytes to a port on loopback. It cuts a connection at a request or a reply, by `chance`."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Wire)
        self.to, self.url = port, f"http://127.0.0.1:{self.server_address[1]}"
        self.chance, self.cuts, self.luck = 0, 0, random.Random(1)
        self.is_silent = False
        """It takes what is sent and passes nothing on."""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Wire(socketserver.BaseRequestHandler):
    def handle(self):
        network = self.server
        with suppress(OSError), socket.create_connection(("127.0.0.1", network.to)) as far:
            ends = {self.request: far, far: self.request}
            for each in ends:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select(list(ends), [], [])[0][0]).recv(1 << 16):
                if network.luck.random() < network.chance:
                    network.cuts += 1
                    return
                if not network.is_silent:
                    ends[source].sendall(data)
