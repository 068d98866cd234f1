"""Command jobs as the stack and the tools see them, and what is true of them only in the worker."""

import json
from pathlib import Path

import psutil
import pytest

from runbell.config import loader
from runbell.core.store.errors import Refused
from runbell.dev.server import Stack
from runbell.project import build
from runbell.project.app import ProjectError
from runbell.testing.examples import run_examples
from tests.dev.client import Client, eventually
from tests.jobs.test_processes import is_gone
from tests.runtime.commands.printed import result, stand_in
from tests.runtime.commands.test_jobs import CHILDREN
from tests.support import redeploy

POOL = """
sources: {s: {}}
jobs:
  far: {command: [make, "all of it"], runner: box}
  near: {handler: "jobs:job"}
"""


def variables(host):
    return dict(line.partition("=")[::2] for line in host.read("variables").splitlines())


@pytest.mark.faults
def test_in_the_worker_it_has_no_aws_keys_but_a_home_and_the_apps_packages(host, monkeypatch):
    host.deploy('env > variables; touch "$HOME/.config"')
    own = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN")
    with monkeypatch.context() as patch:
        for name in own:
            patch.setenv(name, "the-workers")
        patch.setenv("LAMBDA_TASK_ROOT", "/var/task")
        patch.setenv("PYTHONPATH", "/var/runtime")
        patch.delenv("HOME")
        assert host.run()["state"] == "succeeded"
    given = variables(host)
    assert ("the-workers" in given.values(), "AWS_ACCESS_KEY_ID" in given) == (False, False)
    assert given["PYTHONPATH"] == "/var/task:/var/runtime"


@pytest.mark.faults
def test_a_role_gives_it_keys_that_its_log_does_not_show(host):
    role = {"role": "arn:aws:iam::123456789012:role/reports"}
    run = host.deploy('env > variables; echo "$AWS_SECRET_ACCESS_KEY $AWS_SESSION_TOKEN"; exit 1', role).run()
    assert variables(host)["AWS_ACCESS_KEY_ID"].startswith("ASIA")
    assert (run["log"], run["error"][-21:]) == ("[redacted] [redacted]\n", "[redacted] [redacted]")


def test_the_api_shows_it_and_allows_a_long_timeout_only_while_it_has_a_runner(app):
    h = app(POOL)
    shown = [
        [job[key] for key in ("kind", "target", "protocol", "runner")]
        for job in h.api("GET", "/v1/jobs").json()["items"]
    ]
    assert shown == [["command", "make 'all of it'", "json", "box"], ["handler", "jobs:job", None, None]]

    def create(job, timeout):
        return h.api("POST", "/v1/triggers", {"name": "t", "source": "s", "job": job, "timeout": timeout})

    assert "give the job a runner" in create("near", "2h").text
    assert "at most 24h" in create("far", "25h").text
    assert create("far", "24h").status == 201
    assert h.api("PATCH", "/v1/triggers/t", {"job": "near"}).status == 422
    with pytest.raises(Refused, match=r"'t' was made through the API.*keep a runner"):
        redeploy(h, ", runner: box", "")
    assert h.api("PATCH", "/v1/triggers/t", {"timeout": "5m"}).status == 200
    redeploy(h, ", runner: box", "")


def write(folder, job, /, **files):
    for name, text in files.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    (folder / "runbell.yaml").write_text(f"jobs:\n  j: {job}\n")
    return folder / "runbell.yaml"


def test_the_build_ships_a_script_that_can_be_run_and_refuses_to_leave_it_out(tmp_path):
    (folder := tmp_path / "app").mkdir()
    path = write(folder, "{command: [./job]}", job="#!/bin/sh\n")
    build._copy_app(tmp_path / "built", loader.load(path))
    assert (tmp_path / "built/job").stat().st_mode & 0o777 == 0o755
    (folder / ".gitignore").write_text("job\n")
    with pytest.raises(ProjectError, match=r"A command runs job, .*include: \[job\]"):
        build._copy_app(tmp_path / "again", loader.load(path))
    build._copy_app(tmp_path / "again", loader.load(write(folder, "{command: [./job], runner: box}")))


@pytest.mark.faults
def test_examples_run_it_with_only_its_models_key(tmp_path, monkeypatch, failures):
    monkeypatch.setenv("RUNBELL_SECRET_MODEL", "real-model")
    monkeypatch.setenv("RUNBELL_SECRET_GITHUB", "real-github")
    env = "{ANTHROPIC_API_KEY: {secret: model}, GH_TOKEN: {secret: github}}"
    job = (
        f"{{command: [sh, job.sh], protocol: claude, connections: [model, github], env: {env}, examples: e}}"
    )
    script = stand_in("echo $ANTHROPIC_API_KEY $GH_TOKEN > given", result())
    (tmp_path / "e").mkdir()
    for name, expected in (("a", "Fixed."), ("b", "Broken.")):
        (tmp_path / f"e/{name}.json").write_text(json.dumps({"event": {}, "expect": {"result": expected}}))
    results = run_examples(write(tmp_path, job, **{"job.sh": script}))
    assert [each.passed for each in results] == [True, False], results
    assert (tmp_path / "given").read_text() == "real-model dummy-value-of-github\n"


@pytest.mark.faults
def test_runbell_dev_runs_it_and_a_worker_that_is_killed_leaves_nothing(tmp_path):
    script = (
        f'#!/bin/sh\ngrep -q stay && {{ {CHILDREN} sleep 100; }}\necho hello; echo 7 > "$RUNBELL_REPLY"\n'
    )
    path = write(tmp_path, "{command: [./go]}", go=script)
    path.write_text(path.read_text() + "sources: {s: {}}\ntriggers: {t: {source: s, job: j}}\n")
    with Stack(path, 0, 1) as stack:
        client = Client(stack.url, stack.token)
        client.api("POST", "/v1/events", {"source": "s", "type": "asked"})
        run = client.run("t")
        assert (run["result"], run["history"][0]["log"]) == (7, "hello\n")

        client.api("POST", "/v1/events", {"source": "s", "type": "stay"})
        eventually((tmp_path / "ready").exists)
        pids = [int(each) for each in (tmp_path / "pids").read_text().split()]
        worker = psutil.Process(pids[0]).parent().parent()
        assert worker in psutil.Process().children(recursive=True)
        worker.kill()
        scratch = Path((tmp_path / "scratch").read_text().strip())
        eventually(lambda: all(map(is_gone, pids)) and not scratch.exists(), 10)
