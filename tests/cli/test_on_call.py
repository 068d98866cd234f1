"""It is 3 a.m., and all that on-call has is the alert's text and AWS credentials."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import get_args

import boto3
import pytest
import urllib3

from runbell.cli.app import build
from runbell.core.alerting import messages
from runbell.core.operate import bulk
from runbell.core.runs import unresolved
from runbell.dev.stack import Stack
from tests.cli.outputs import outputs
from tests.support import config, send, states, told

CONFIG = "workspace: shop\n" + config("retry: {attempts: 1}")
JOB = """
from pathlib import Path
from typing import get_args

def job(run):
    order = run.event.data["order"]
    if Path(__file__).with_name("mended").exists():
        return order
    if order % 10 == 0:
        raise KeyError("currency")
    raise ConnectionError(f"HTTP 503 from https://erp.example.com/orders/{order} after {order / 7:.2f}s")
"""
CAUSE = "ConnectionError: HTTP 503 from https://erp.example.com/orders/<n> after <n>s"


def commands_in(text):
    return re.findall(r"^  (runbell .*)$", text, re.MULTILINE)


def test_from_the_alert_alone_find_the_cause_and_replay(stack, runbell, tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "BATCH", 4)
    h = stack(CONFIG + "---\nworkspace: other\n", JOB)
    emails = []
    h.engine.clients("sns").meta.events.register(
        "provide-client-params.sns.Publish",
        lambda params, **_: emails.append(json.loads(params["Message"])["email"]),
    )
    send(h, *({"order": order} for order in range(1, 11)))
    h.drain()
    [look, replay] = commands_in(emails[0])

    summary = runbell(look).out
    assert re.search(rf"9  {re.escape(CAUSE)}\n(?s:.*)1  KeyError: 'currency'", summary)
    [sample] = commands_in(summary)
    assert 'jobs.py", line' in runbell(sample).out

    (tmp_path / "mended").touch()
    assert "Would replay 10 runs" in runbell(replay, "--dry-run").out
    assert states(h) == ["dead:error"] * 10
    replayed = runbell(replay)
    assert "Replayed 10 runs" in replayed.out
    assert "8 matched, 8 replayed" in replayed.err
    assert "no runs to replay" in runbell(replay).out
    h.advance("1m")
    assert sorted(run["result"] for run in h.runs()[10:]) == list(range(1, 11))
    assert {run["by"] for run in h.runs()[10:]} == {"aws:user/moto"}
    assert told(h) == ["ALARM dead_run t", "OK dead_run t"]
    assert "10  succeeded" in runbell(commands_in(replayed.out)[0]).out
    assert runbell(look).out == "No failures.\n"


def test_an_unknown_outcome_is_settled_by_the_command_in_its_message(stack, runbell):
    key = "pay/it's 100% #1?"
    h = stack(config(), f"def job(run):\n    return run.once({key!r}, lambda: 1 / 0)")
    send(h, {})
    h.drain()
    [[show, settle, otherwise]] = [alert["next"] for alert in h.alerts() if alert["run"]]
    assert "--did-not-happen" in runbell(show).out and "--did-not-happen" in otherwise
    runbell(settle, "--did-not-happen", code=2)
    runbell(settle, "--result", '{"paid": 5}')
    h.drain()
    assert (h.runs()[0]["status"], h.runs()[0]["result"]) == ("succeeded", {"paid": 5})


def named_commands():
    run = "0" * 20 + "_t"
    yield from (each.format("t") for _, commands in messages._KINDS.values() for each in commands)
    yield from unresolved._commands(run, [])
    yield from unresolved._commands(run, [("j", key) for key in ("a key", "-5", "-hx=1")])
    yield "monitors"


@pytest.mark.parametrize("line", sorted(set(named_commands())))
def test_every_command_that_an_alert_names_is_understood(line, runbell):
    # An empty aim is refused only once the rest of the line has been read.
    assert "is empty" in runbell(line, "--stack", "prod", "--workspace", "", code=2).err


def test_the_runbook_has_every_kind_and_the_docs_name_only_real_commands_and_options():
    docs = Path(__file__).parents[2] / "docs"
    assert set(re.findall(r"^## `(\w+)`$", (docs / "runbook.md").read_text(), re.MULTILINE)) == set(
        get_args(messages.Kind)
    )
    text = (docs / "runbook.md").read_text() + (docs / "cli.md").read_text()
    root, lines = build(), re.findall(r"(?:^|`)runbell ([a-z][^`#\n]*)", text, re.MULTILINE)
    for line in lines:
        name, *words = shlex.split(line)
        command = root.commands[name]
        if hasattr(command, "commands"):
            command = command.commands.get(words[0] if words else "", command.commands["list"])
        known = {option for each in command.params for option in each.opts}
        assert {word for word in words if word.startswith("--")} <= known, line
    assert {line.split()[0] for line in lines} == set(root.commands)


def wait_for(condition):
    for _ in range(600):
        if found := condition():
            return found
        time.sleep(0.5)
    raise AssertionError("it never came about")


@pytest.mark.soak
def test_four_hundred_dead_runs_on_a_real_stack(tmp_path):
    (tmp_path / "runbell.yaml").write_text(CONFIG)
    (tmp_path / "jobs.py").write_text(JOB)
    with Stack(tmp_path / "runbell.yaml", workers=2) as stack:
        aws = {name: value for name, value in stack.variables.items() if name.startswith("AWS_")}
        session = boto3.Session("test", "test", region_name=aws["AWS_REGION"])
        template = {
            "Resources": {"RunsDlq": {"Type": "AWS::SQS::Queue"}},
            "Outputs": {key: {"Value": value} for key, value in outputs(stack.url, stack.variables).items()},
        }
        cloudformation = session.client("cloudformation", endpoint_url=aws["AWS_ENDPOINT_URL"])
        cloudformation.create_stack(StackName="prod", TemplateBody=json.dumps(template))

        def shell(line):
            # A local stack's alerts leave out the aim that a deployed one adds.
            words = [sys.executable, "-m", *shlex.split(line), "--stack", "prod", "--workspace", "shop"]
            return subprocess.run(
                words, env=os.environ | aws, check=True, capture_output=True, text=True
            ).stdout

        def post(order):
            event = {"source": "s", "type": "order", "data": {"order": order}}
            headers = {"authorization": f"Bearer {stack.token}"}
            return urllib3.request("POST", f"{stack.url}/v1/events", json=event, headers=headers).status

        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(post, range(1, 401))) == {200}
        look, replay = wait_for(stack.alerts)[0]["next"]
        wait_for(lambda: "400 failures in 2 groups" in shell(look))
        (tmp_path / "mended").touch()
        began = time.monotonic()
        assert f"360  {CAUSE}" in shell(look)
        assert "Replayed 400 runs" in shell(replay)
        print(f"Found the cause and replayed in {time.monotonic() - began:.1f} s")
        wait_for(lambda: stack.alerts()[-1]["NewStateValue"] == "OK")
        succeeded = json.loads(shell("runbell runs --status succeeded --limit 0 --json"))["items"]
        assert sorted(run["result"] for run in succeeded) == list(range(1, 401))
