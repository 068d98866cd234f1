"""One real `runbell dev`, used as a person would. The last test kills it."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import urllib3

from runbell.dev.server import DevError, Stack
from tests.dev.client import Client, eventually

CONFIG = """
sources:
  orders: {provider: token, secret: order-hook}
jobs:
  echo: {handler: "jobs:echo"}
  note: {handler: "jobs:note"}
  quit: {handler: "jobs:quit"}
triggers:
  echo: {source: orders, types: [echo], job: echo}
  note: {source: orders, types: [note], job: note, report_to: [ann@example.com, slack:ops]}
  quit: {source: orders, types: [quit], job: quit, retry: {attempts: 1}}
"""
JOBS = """
import os, subprocess

def echo(run):
    return {"word": "old", "size": len(run.event.body), "environ": dict(os.environ)}

def note(run):
    return "All is well."

def quit(run):
    subprocess.Popen(["sleep", "600"])
    os._exit(3)
"""
ENVIRON = {
    "RUNBELL_SECRET_ORDER_HOOK": "hook-secret",
    "AWS_PROFILE": "production",
    "AWS_SECRET_ACCESS_KEY": "real",
    "AWS_SESSION_TOKEN": "real",
    "COLOUR": "green",
}


def write_app(folder):
    (folder / "jobs.py").write_text(JOBS)
    (folder / "runbell.yaml").write_text(CONFIG)
    return folder / "runbell.yaml"


def processes():
    """The parent and group of every live process."""
    listing = subprocess.check_output(["ps", "-Ao", "pid=,ppid=,pgid=,stat="], text=True)
    rows = [line.split() for line in listing.splitlines()]
    return [tuple(map(int, row[:3])) for row in rows if not row[3].startswith("Z")]


class Dev(Client):
    def __init__(self, folder):
        self.folder, self.output = folder, folder / "output.log"
        command = [
            "-m",
            "runbell",
            "dev",
            f"--config={write_app(folder)}",
            "--port=0",
            "--workers=2",
            "--json",
        ]
        environ = os.environ | ENVIRON | {"RUNBELL_TOKEN": ""}
        with self.output.open("w") as output:
            self.process = subprocess.Popen([sys.executable, *command], env=environ, stdout=output)

    def connect(self):
        [ready] = eventually(lambda: self.shown("ready"), 60)
        super().__init__(ready["url"], ready["token"])
        [self.group] = self.groups()

    def groups(self):
        return [pid for pid, parent, group in processes() if parent == self.process.pid and pid == group]

    def shown(self, message):
        entries = map(json.loads, self.output.read_text().split("\n")[:-1])
        return [entry for entry in entries if entry["message"] == message]

    def echo(self, **data):
        before = len(self.api("GET", "/v1/runs?trigger=echo&status=succeeded")["items"])
        self.hook("orders", "hook-secret", type="echo", n=before, **data)
        eventually(lambda: len(self.api("GET", "/v1/runs?trigger=echo&status=succeeded")["items"]) > before)
        return self.run("echo")["result"]


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    dev = Dev(tmp_path_factory.mktemp("app"))
    try:
        dev.connect()
        yield dev
    finally:
        dev.process.kill()
        dev.process.wait()


def test_a_webhook_runs_its_job_with_the_environment_but_no_aws_credentials(dev):
    assert dev.request("GET", "/health").status == 200
    result = dev.echo(padding=os.urandom(100_000).hex())
    assert result["size"] > 200_000
    environ = result["environ"]
    assert (environ["COLOUR"], environ["AWS_SECRET_ACCESS_KEY"]) == ("green", "test")
    assert not {"AWS_PROFILE", "AWS_SESSION_TOKEN"} & set(environ)
    eventually(lambda: [entry for entry in dev.shown("run") if entry["status"] == "succeeded"])


@pytest.mark.parametrize(("megabytes", "field"), [(5, "error"), (11, "message")])
def test_a_body_too_large_is_refused_by_the_handler_and_then_by_the_gateway(dev, megabytes, field):
    body, headers = b"x" * (megabytes << 20), {"Authorization": "Bearer hook-secret"}
    for sent in (body, iter([body])):
        reply = dev.request("POST", "/hooks/default/orders", sent, headers)
        assert (reply.status, list(reply.json())) == (413, [field])


def test_a_job_that_ends_its_process_is_dead_and_alerts_and_work_goes_on(dev):
    dev.hook("orders", "hook-secret", type="quit")
    assert dev.run("quit", "dead")["reason"] == "crash"
    [alert] = eventually(lambda: dev.shown("sns"))
    assert (alert["kind"], alert["subject"]) == ("dead_run", "quit")
    assert dev.echo()["word"] == "old"


def test_a_report_is_shown_and_slack_needs_no_secret(dev):
    dev.hook("orders", "hook-secret", type="note")
    sent = eventually(lambda: dev.shown("sent")[1:] and dev.shown("sent"))
    assert {(each["to"], each["text"][:12]) for each in sent} == {
        ("ann@example.com", "All is well."),
        ("slack:ops", "All is well."),
    }


def test_a_bad_edit_keeps_the_old_and_a_good_one_takes_effect(dev):
    def edit(name, text, message, expected):
        before = len(dev.shown(message))
        (dev.folder / name).write_text(text)
        assert expected in eventually(lambda: dev.shown(message)[before:])[0]["text"]

    edit("jobs.py", JOBS.replace('"old"', '"new"'), "reloaded", "runbell.yaml")
    assert dev.echo()["word"] == "new"
    edit("runbell.yaml", CONFIG.replace("job: echo", "job: eco"), "failure", "runbell.yaml:9")
    assert dev.echo()["word"] == "new"
    edit("runbell.yaml", CONFIG + "  extra: {source: orders, job: echo}", "reloaded", "runbell.yaml")
    assert dev.api("GET", "/v1/triggers/extra")["status"] == "active"
    dev.api("POST", "/v1/triggers/extra/pause")
    edit("runbell.yaml", CONFIG + "  other: {source: orders, job: echo}", "failure", "renamed_from: extra")
    renamed = "  other: {source: orders, job: echo, renamed_from: extra}"
    edit("runbell.yaml", CONFIG + renamed, "reloaded", "runbell.yaml")
    assert dev.api("GET", "/v1/triggers/other")["status"] == "paused"
    edit("jobs.py", "def echo(:", "failure", "does not compile")


def test_nothing_outlives_a_killed_server(dev):
    def with_a_job():
        """Each job's process has a group of its own, which a reload may just have ended."""
        dev.hook("orders", "hook-secret", type="echo")
        below = {each.pid for each in psutil.Process(dev.process.pid).children(recursive=True)}
        groups = {group for pid, _, group in processes() if pid in below}
        return len(groups) > 1 and groups

    groups = eventually(with_a_job)
    assert len([pid for pid, _, group in processes() if group == dev.group]) >= 5
    dev.process.kill()
    eventually(lambda: all(group not in groups for _, _, group in processes()))


def test_sigterm_ends_it_cleanly_even_while_it_starts(tmp_path):
    dev = Dev(tmp_path)
    try:
        [group] = eventually(dev.groups)
        eventually(lambda: any(parent == group for _, parent, _ in processes()))
    finally:
        dev.process.send_signal(signal.SIGTERM)
    assert dev.process.wait(30) == 0
    eventually(lambda: all(each != group for _, _, each in processes()))


@pytest.mark.faults
def test_a_stack_replaces_a_killed_worker_and_cleans_up(tmp_path):
    with Stack(write_app(tmp_path), workers=1, environ=os.environ | ENVIRON) as stack:
        [first] = stack.worker_pids()
        os.kill(first, signal.SIGKILL)
        eventually(lambda: stack.worker_pids() != [first])
        client = Client(stack.url, stack.token)
        client.hook("orders", "hook-secret", type="echo")
        assert client.run("echo")["attempts"] == 1
        scratch = Path(psutil.Process(stack._host.pid).cmdline()[-1])
        assert scratch.is_dir()
    assert not scratch.exists()
    with pytest.raises(urllib3.exceptions.HTTPError):
        client.request("GET", "/health")


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(DevError, match=f"port {port}: Address already in use"):
            Stack(write_app(tmp_path), port).__enter__()
