import json
import shutil
import subprocess

import pytest

from runbell.dev import demo
from runbell.dev.stack import Stack
from tests.dev.client import eventually

STEPS = ["webhook", "duplicate", "forgery", "schedule", "crash", "dead-letter", "silence"]


@pytest.mark.faults
def test_it_sees_every_step_and_leaves_no_process(capsys, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "not-for-the-demo")
    workers, leave = [], Stack.__exit__
    monkeypatch.setattr(
        Stack, "__exit__", lambda stack, *_: workers.extend(stack.worker_pids()) or leave(stack)
    )
    code = demo.demo(json_output=True)
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(line["step"], line["seen"]) for line in lines] == [(step, True) for step in STEPS], lines
    assert (code, len(workers)) == (0, 2)
    eventually(lambda: not any(map(is_running, workers)))


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.mark.faults
def test_it_names_what_it_did_not_see(capsys, monkeypatch, tmp_path):
    config = shutil.copytree(demo.CONFIG.parent, tmp_path / "app") / "runbell.yaml"
    config.write_text(config.read_text().replace("demo_jobs:ship", "demo_jobs:note"))
    monkeypatch.setattr(demo, "CONFIG", config)
    assert demo.demo() == 1
    printed = capsys.readouterr()
    assert "NOT SEEN dead-letter  The run of ship-orders is succeeded, not dead" in printed.out
    assert printed.err == "The demo did not see: dead-letter.\n"
