"""`runbell run`. With a stack in this process, the command gets its own, as it does in life."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from runbell.core.store import tokens
from runbell.testing import cloud
from tests.jobs.loopback import Model, Say, serving
from tests.support import config, send, states

MANUAL = (Path(__file__).parents[2] / "docs/local.md").read_text()
APP = """
sources: {s: {}, out: {}}
jobs:
  j: {handler: "jobs:job", connections: [crm, bank], endpoints: [erp]}
triggers:
  t: {source: s, job: j, prompt: Be brief.}
"""
WORK = """
def job(run):
    print("working on", run.event.type)
    run.memory["seen"] = run.event.entity
    run.emit("out", "done", {"n": 1})
    run.propose("erp", {"total": 5})
    paid = run.once("pay", lambda: "paid")
    return [run.event.data, run.prompt, run.secret("crm")[::-1], paid, open("note.txt").read()]
"""
DURABLE = """
import os

def mark(name):
    with open(os.environ["MARKS"], "a") as file:
        print(name, file=file)
    return name.upper()

def job(run):
    loaded = run.step("load", lambda: [mark("load"), run.memory.setdefault("n", 7)])
    answer = run.ask("go", "Go on?")
    paid = run.once("pay", mark, "pay")
    count = run.memory["n"]
    total = 1 / int(os.environ["DIVISOR"])
    sent = run.once("mail/1", mark, "mail")
    return [loaded, answer.value, paid, count, sent, [e.data for e in run.events], os.getenv("RUNBELL_TOKEN")]
"""


@pytest.fixture
def write(tmp_path):
    def write(code, yaml=APP):
        (tmp_path / "runbell.yaml").write_text(yaml)
        (tmp_path / "jobs.py").write_text(code)

    return write


def apart(line, code=0, typed="", **variables):
    command = [sys.executable, "-m", "runbell", *shlex.split(line.removeprefix("runbell "), comments=True)]
    done = subprocess.run(command, input=typed, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def test_it_shows_what_the_job_did_and_says_what_is_real(runbell, write, tmp_path, monkeypatch):
    write(WORK)
    (tmp_path / ".env").write_text("RUNBELL_SECRET_CRM=my-own-key")
    (tmp_path / "note.txt").write_text("beside it")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    line = "run j a=1 --content-type application/x-www-form-urlencoded --type paid --entity e1"
    report = runbell(line, "--config=../runbell.yaml", "--json").json()
    assert report["result"] == [{"a": "1"}, "Be brief.", "yek-nwo-ym", "paid", "beside it"]
    assert (report["log"], report["memory"]) == ("working on paid\n", {"seen": "e1"})
    assert report["emits"] == [{"source": "out", "type": "done", "entity": None, "data": {"n": 1}}]
    assert report["proposals"] == [{"endpoint": "erp", "payload": {"total": 5}}]
    ran = runbell(line, "--config=../runbell.yaml")
    assert 'Would emit done to out: {"n": 1}' in ran.out and 'Would propose to erp: {"total": 5}' in ran.out
    assert "and its actions" in ran.err and "Not real: AWS, emits, proposals, memory" in ran.err
    assert "RUNBELL_SECRET_BANK in .env" in ran.err and "RUNBELL_SECRET_CRM" not in ran.err


LEAKY = """
import sys, time

def job(run):
    key = run.memory["token"] = run.secret("crm")
    sys.stdout.write(f"in halves: {key[:6]}")
    time.sleep(0.15)
    print(key[6:], "and then my-")
    if run.event.data:
        raise OSError(key)
"""


@pytest.mark.faults
@pytest.mark.parametrize(("line", "code"), [("run j", 0), ("run j true --pdb", 1)])
def test_a_connection_s_value_is_not_shown(write, line, code):
    write(LEAKY)
    done = apart(line, code, typed="c\n", RUNBELL_SECRET_CRM="my-own-key")
    shown = done.stdout + done.stderr
    assert "in halves: [redacted] and then my-\n" in shown and "own-key" not in shown


def test_a_schedule_s_job_gets_the_schedule_s_data(runbell, write):
    write(
        "def job(run):\n    return [run.event.type, run.event.data]", config("cron: '@daily', data: {n: 1}")
    )
    assert runbell("run j --json").json()["result"] == ["schedule", {"n": 1}]


def test_a_failure_is_not_retried_and_keeps_nothing(runbell, write):
    write("def job(run):\n    print('try')\n    run.emit('out', 'x')\n    raise OSError('\\x1b[2J')")
    report = runbell("run j --json", code=1).json()
    assert (report["status"], report["reason"], report["error"]) == ("dead", "error", "OSError: \x1b[2J")
    assert (report["log"].count("try\n"), report["emits"]) == (1, [])


def test_an_example_s_actions_are_held_unless_they_are_named(runbell, write, tmp_path):
    write("def job(run):\n    return [run.once(key, str.upper, key) for key in ('old', 'new[1]')]")
    (tmp_path / "e.yaml").write_text("{event: {}, actions: [{key: old, result: kept}], expect: 1}")
    assert "--act 'new[1]'" in runbell("run j --example e.yaml", code=6).out
    assert runbell("run j --example e.yaml --act new[1] --act old --json").json()["result"] == [
        "kept",
        "NEW[1]",
    ]


def test_examples_outlast_a_rename_and_get_no_token(runbell, write, tmp_path, monkeypatch):
    app = """
sources: {new: {renamed_from: old}}
jobs: {j: {handler: "jobs:job", examples: examples}}
triggers:
  t: {source: new, job: j, renamed_from: was}
  daily: {cron: "@daily", job: j, renamed_from: nightly}
"""
    write("import os\ndef job(run): return [run.trigger, run.event.source, os.getenv('RUNBELL_TOKEN')]", app)
    (folder := tmp_path / "examples").mkdir()
    (folder / "a.yaml").write_text("{trigger: was, event: {source: old}, expect: [t, new, null]}")
    (folder / "b.yaml").write_text(
        "{trigger: nightly, event: {source: nightly}, expect: [daily, daily, null]}"
    )
    monkeypatch.setenv("RUNBELL_TOKEN", "of-production")
    assert "2 passed" in runbell("test").out
    assert os.environ["RUNBELL_TOKEN"] == "of-production"


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("jj", 5, "There is no job 'jj'"),
        ("j {} --from-run x", 2, "Give one event"),
        ("j --type x --example e.yaml", 2, "Give one event"),
        ("j {", 2, "--content-type"),
        ("j --example missing.yaml", 2, "cannot read"),
        ("j --trigger u", 2, "no trigger 'u'"),
        ("j --from-run x", 4, "no token"),
    ],
)
def test_bad_input_is_named_and_nothing_runs(runbell, write, line, code, cause):
    write("open('ran', 'w').close()\ndef job(run): pass")
    assert cause in runbell(f"run {line}", code=code).err
    assert not Path("ran").exists()


def test_only_dev_skips_time(runbell, stack):
    h = stack(config(), token=True)
    assert h.api("POST", "/v1/dev/skip", {"by": "1d"}).status == 404
    assert "Only `runbell dev`" in runbell("skip 1d", code=1).err
    assert "Only `runbell dev`" in runbell("skip 1d --stack runbell", code=2).err


def test_with_aws_credentials_it_borrows_a_token_that_can_only_read(runbell, stack):
    h = stack(config())
    runbell("run j --stack runbell --from-run 0123-t", code=5)
    lent = h.engine.clients("dynamodb").scan(TableName=h.engine.table.name)["Items"]
    assert [each["scopes"] for each in lent if "scopes" in each] == [{"L": [{"S": "read"}]}]


@pytest.mark.faults
def test_a_stored_run_comes_to_its_failure_and_repeats_nothing(stack, tmp_path, monkeypatch):
    def stored():
        return [each.to_json() for each in cloud.backing(h.engine.table.name).all_items()]

    monkeypatch.setenv("MARKS", str(marks := tmp_path / "marks"))
    monkeypatch.setenv("DIVISOR", "0")
    h = stack(config("retry: {attempts: 1}, debounce: {period: 10s}"), DURABLE, token=True)
    monkeypatch.setenv("RUNBELL_TOKEN", tokens.create(h.engine, "default", "reader", ["read"]))
    send(h, 1, 2)
    h.advance("1m")
    h.answer(h.questions()[0]["id"], "yes")
    h.drain()
    [id] = [each["id"] for each in h.runs() if each["status"] == "dead"]
    marks.write_text("")
    before, line = stored(), f"run j --from-run {id} --json"

    assert "ZeroDivisionError" in json.loads(apart(line, 1).stdout)["error"]
    assert json.loads(apart(line, 6, DIVISOR="1").stdout)["held"] == ["mail/1"]
    assert marks.read_text() == ""
    report = json.loads(apart(f"{line} --act '*'", DIVISOR="1").stdout)
    assert report["result"] == [["LOAD", 7], "yes", "PAY", 7, "MAIL", [1, 2], None]
    assert marks.read_text() == "mail\n"
    apart(f"{line} --fresh", 1)
    assert marks.read_text() == "mail\nload\n"
    assert stored() == before


@pytest.mark.faults
def test_an_agent_goes_on_from_its_kept_turns(stack):
    code = "import os\nfrom runbell import Fail\ndef look(n: int) -> int:\n"
    code += "    if n == 2 and not os.getenv('MENDED'):\n        raise Fail('broken')\n    return n"
    turns = [Say(calls=[("look", {"n": n})]) for n in (1, 2)]
    with serving(Model(*turns, Say("All done."))) as (url, requests):
        agent = {"model": "openai:gpt-4o", "connection": "key", "base_url": url, "tools": ["jobs:look"]}
        app = {"sources": {"s": {}}, "jobs": {"j": {"agent": agent}}}
        app["triggers"] = {"t": {"source": "s", "job": "j", "prompt": "Look."}}
        h = stack(json.dumps(app), code, token=True, secrets={"key": "production-key"})
        send(h, {})
        h.drain()
        line = f"run j --from-run {h.runs()[0]['id']} --json"
        assert (json.loads(apart(line, 1).stdout)["error"], len(requests)) == ("broken", 2)
        done = apart(line, MENDED="1", RUNBELL_SECRET_KEY="my-own-key")
        assert (json.loads(done.stdout)["result"], len(requests)) == ("All done.", 3)
        assert "my-own-key" in str(requests[-1].headers)


@pytest.mark.faults
def test_a_breakpoint_has_a_prompt_and_outlasts_the_timeout(write):
    write("def job(run):\n    word = 'here'\n    breakpoint()\n    return word", config("timeout: 1s"))
    done = apart("run j --json", typed="p word\nimport time; time.sleep(1.5)\nc\n")
    assert "(Pdb) 'here'" in done.stderr
    assert json.loads(done.stdout)["result"] == "here"
    apart("run j", 130, typed="q\n")


@pytest.mark.faults
def test_pdb_stops_inside_an_action_that_raised(write):
    write("def pay(total):\n    raise OSError\ndef job(run):\n    run.once('pay', pay, 41)", config())
    done = apart("run j --pdb", 1, typed="p total + 1\nc\n")
    assert "(Pdb) 42" in done.stderr and "outcome_unknown" in done.stdout


@pytest.mark.faults
def test_the_manual_s_walk_from_an_alert_to_a_replay(stack, tmp_path):
    walk = MANUAL.partition("## From an alert")[2].partition("\n## ")[0]
    [yaml], (broken, mended), (first, second) = (
        re.findall(rf"```{language}\n(.*?)```", walk, re.S) for language in ("yaml", "python", "sh")
    )
    (tmp_path / "examples/ship").mkdir(parents=True)
    h = stack(yaml, broken, token=True)
    h.send("orders", "paid", {"id": 7, "address": {"city": "Cork"}})
    h.drain()
    id = h.runs()[0]["id"]
    causes, show, debug, save, test = first.replace("ID", id).splitlines()

    def leads(said, line):
        return line.partition("#")[0].partition(" examples/")[0].strip() in said

    assert leads("\n".join(h.alerts()[0]["next"]), causes)
    assert leads(apart(causes).stdout, show)
    assert leads(apart(show).stdout, debug)
    done = apart(debug, 1, typed="p order\nc\n")
    assert "KeyError: 'zip'" in done.stderr and "(Pdb) {'id': 7, 'address': {'city': 'Cork'}}" in done.stderr
    assert leads(done.stdout, save)
    assert leads(apart(save).stdout, test)
    assert "0 passed, 1 failed" in apart(test, 1).stdout

    (tmp_path / "jobs.py").write_text(mended)
    test, deploy, replay = second.replace("ID", id).splitlines()
    assert "1 passed, 0 failed" in apart(test).stdout
    assert deploy == "make deploy"
    del sys.modules["jobs"]
    h.deploy()
    apart(replay)
    h.advance("2m")
    assert states(h) == ["dead:error", "succeeded"]
    assert [each["NewStateValue"] for each in h.alerts()] == ["ALARM", "OK"]
    for line in re.search(r"## Run one job\n.*?```sh\n(.*?)```", MANUAL, re.S)[1].splitlines():
        assert "succeeded" in apart(line).stdout
