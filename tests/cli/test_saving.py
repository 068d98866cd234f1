"""A stored run is saved with only the `read` scope, and then fails here as it did there."""

import base64
import json
from email.message import EmailMessage
from pathlib import Path

import pytest

from runbell.config.loader import load
from runbell.core.store import tokens
from runbell.testing import example_files
from runbell.testing.examples import run_examples
from runbell.testing.playing import play
from tests.jobs.loopback import Model, Say, call, serving
from tests.support import expire, redeploy

SECRET = "sk/live-0123456789"
YAML = """
sources:
  s: {}
  pay: {}
  parts: {queue: {}}
  hook: {provider: token, secret: hook}
  inbox: {email: {bucket: mail, prefix: in/, allow_from: ["*"]}}
  drops: {s3: {bucket: drops}}
jobs:
  j: {handler: "jobs:job", connections: [key], examples: examples}
  dun: {handler: "jobs:dun", connections: [key], waits_on: [pay], examples: examples}
  part: {handler: "jobs:part"}
triggers:
  t: {source: s, types: e, job: j, retry: {attempts: 1}}
  burst: {source: s, types: b, job: j, debounce: {period: 1m}, retry: {attempts: 1}}
  hooked: {source: hook, job: j, retry: {attempts: 1}}
  mailed: {source: inbox, job: j, retry: {attempts: 1}}
  dropped: {source: drops, job: j, retry: {attempts: 1}}
  hourly: {cron: "@hourly", job: j, retry: {attempts: 1}}
  dun: {source: s, types: d, job: dun, retry: {attempts: 1}}
  parts: {source: parts, job: part, retry: {attempts: 1}}
"""
CODE = """
import hashlib, os, pathlib

def end(seen):
    "What it saw is in its error, so a run that saw anything else fails differently."
    if not os.path.exists("mended"):
        raise KeyError(hashlib.sha256(ascii(seen).encode()).hexdigest())
    return "mended"

def job(run):
    data = run.event.data
    if data == "remember" or (run.trigger == "hourly" and run.now.hour == 1):
        run.memory["last"] = {"at": run.event.time}
        return {"status": "dead"}
    files = [run.attachment(each) for each in data["attachments"]] if run.trigger == "mailed" else []
    events = [{**vars(each), "data": None, "body": None} if files else vars(each) for each in run.events]
    return end([run.id, run.trigger, run.prompt, run.now, run.last_success_at, run.memory, events, files])

def done(what):
    with pathlib.Path("done").open("a") as file:
        file.write(what + " ")
    return {"did": what}

def dun(run):
    def outer():
        return [run.step("a/b", done, "inner"), run.sleep("nap", "3d")]
    seen = [run.step("outer", outer), run.once(f"pay/{run.id}", done, "paid")]
    seen += [vars(run.wait("paid", "pay", entity="in_1", timeout="1d"))]
    seen += [run.wait("never", "pay", entity="in_2", timeout="1d")]
    seen += [run.ask("chase", "Chase?", choices=["yes", "no"]), run.ask("silence", "Well?", timeout="1h")]
    seen += [list(run.map("each", "parts", range(run.event.data)))]
    return end(seen)

def part(run):
    done("case")
    return 1 / run.event.data
"""


@pytest.fixture
def start(stack, monkeypatch, tmp_path):
    def begin(yaml=YAML, code=CODE):
        (tmp_path / "examples").mkdir()
        h = stack(yaml, code, token=True, secrets={"key": SECRET, "hook": "the-hook-token"})
        monkeypatch.setenv("RUNBELL_TOKEN", tokens.create(h.engine, "default", "reader", ["read"]))
        return h

    return begin


def leave(h):
    """Another harness can then begin."""
    h.__exit__()


def again(run, name):
    return play(load("runbell.yaml"), run["job"], example_files.read(Path(name))).run


def mail(*attachments):
    message = EmailMessage()
    message["From"], message["DKIM-Signature"] = "ada@example.com", "b=the-signature"
    message.set_content("See these.")
    for content in attachments:
        message.add_attachment(content, "application", "pdf", filename="a.pdf")
    return message


def test_a_failure_is_an_example_that_fails_until_the_mend(start, runbell, tmp_path):
    h = start(YAML.replace("[pay], examples: examples", "[pay]"))
    h.send("s", "e", "remember")
    h.send("s", "e", {"total": "1.10", "note": "two\nlines"}, id="evt_1", entity="in_1")
    h.drain()
    good, bad = h.runs()
    said = runbell(f"runs {bad['id']} --save-example examples/bad.yaml").out
    assert "production data" in said and "runbell test j" in said and f"runbell replay {bad['id']}" in said
    assert "the same result" in runbell(f"runs {good['id']} --save-example examples/good.json").out
    text = (tmp_path / "examples/bad.yaml").read_text()
    assert "expect:\n  status: succeeded\n" in text and "total: '1.10'\n    note: |-\n      two\n" in text

    assert "exists" in runbell(f"runs {good['id']} --save-example examples/bad.yaml", code=1).err
    assert (tmp_path / "examples/bad.yaml").read_text() == text
    assert ".json" in runbell(f"runs {bad['id']} --save-example bad.txt", code=2).err
    assert "needs a run" in runbell("runs --save-example bad.yaml", code=2).err
    assert "Move it into examples," in runbell(f"runs {bad['id']} --save-example bad.yaml").out
    redeploy(h, ", examples: examples", "")
    assert "add `examples: my/own`" in runbell(f"runs {bad['id']} --save-example my/own/a.yml").out
    redeploy(h, "connections: [key]}", "connections: [key], examples: examples}")

    leave(h)
    failed = runbell("test", code=1).out
    assert "1 passed, 1 failed" in failed and bad["error"] in failed
    (tmp_path / "mended").touch()
    assert "2 passed" in runbell("test").out


@pytest.mark.faults
def test_a_durable_run_comes_to_its_failure_and_does_nothing_again(start, runbell, tmp_path):
    h = start(YAML.replace('"@hourly"', '"@yearly"'))
    h.send("s", "d", 2)
    h.drain()
    h.send("pay", "paid", {"amount": 7}, entity="in_1")
    h.advance("4d1m")
    h.answer(h.questions()[0]["id"], "yes")
    h.advance("2h")
    [run], before = h.runs("dun"), (tmp_path / "done").read_text()
    assert (run["status"], before) == ("dead", "inner paid case case ")
    runbell(f"runs {run['id']} --save-example dun.yaml")

    path, pieces = f"/v1/runs/{run['id']}/inputs?limit=1", []
    page = h.api("GET", path).json()
    while pieces.extend(page["items"]) or page["next"]:
        page = h.api("GET", f"{path}&cursor={page['next']}").json()
    kinds = "event step sleep step wait wait ask ask map case case action"
    assert [each["kind"] for each in pieces] == kinds.split()

    leave(h)
    assert again(run, "dun.yaml").error == run["error"]
    assert (tmp_path / "done").read_text() == before


@pytest.mark.faults
def test_each_kind_of_event_is_seen_here_as_it_was_there(start, runbell):
    h = start()
    h.advance("2h")
    for number in range(3):
        h.send("s", "b", {"n": number}, entity="one")
    form = b'--b\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\n\xff\x00\r\n--b--\r\n'
    for kind, body in {
        "application/json": b'{\r\n  "a": 1.10,\t"a": "\\ud800" }',
        "application/x-www-form-urlencoded": b"a=1&a=%ff",
        "text/plain; charset=cp1252": b"caf\xe9",
        "application/octet-stream": bytes(range(256)),
        "multipart/form-data; boundary=b": form,
        "text/plain": b"",
    }.items():
        headers = {"content-type": kind, "authorization": "Bearer the-hook-token"}
        assert h.post("/hooks/default/hook", body, headers).status == 200
    h.mail("inbox", mail(b"%PDF\xff\x00", b"", b"plain\r\n"))
    h.drop("drops", "a b.csv", "x")
    h.api("POST", "/v1/triggers/t/run", {"data": [1]})
    h.api("POST", "/v1/triggers/hourly/run", {})
    made = {"name": "made", "job": "j", "source": "pay", "prompt": "Be brief.", "retry": {"attempts": 1}}
    made["timeout"] = "9m"
    assert h.api("POST", "/v1/triggers", made).status == 201
    h.send("pay", "paid", None)
    h.advance("2m")
    dead = [run for run in h.runs() if run["status"] == "dead"]
    assert len(dead) == 13
    for run in dead:
        notes = runbell(f"runs {run['id']} --json --save-example {run['id']}.yaml").json()["notes"]
        assert any("s3://drops/a b.csv" in each for each in notes) == (run["trigger"] == "dropped")
        text = Path(f"{run['id']}.yaml").read_text()
        assert ("timeout: 9m" in text) == (run["trigger"] == "made")
        assert "the-hook-token" not in text and "the-signature" not in text
    leave(h)
    Path("runbell.yaml").write_text(YAML.replace("bucket: mail, prefix: in/", "bucket: own, prefix: x/"))
    assert [again(run, f"{run['id']}.yaml").error for run in dead] == [run["error"] for run in dead]


@pytest.mark.faults
def test_what_is_too_large_for_one_reply_is_saved_whole(start, runbell):
    h = start()
    for _ in range(2):
        assert h.send("s", "b", ['"' * 1000] * 1200).status == 200
    h.mail("inbox", mail(bytes(range(256)) * 20_000))
    h.advance("2m")
    dead = [run for run in h.runs() if run["status"] == "dead"]
    assert [run["trigger"] for run in dead] == ["burst", "mailed"]
    for run in dead:
        assert (
            "end the file's name in .json" in runbell(f"runs {run['id']} --save-example a.yaml", code=1).err
        )
        runbell(f"runs {run['id']} --save-example {run['id']}.json")
    assert not Path("a.yaml").exists()
    leave(h)
    assert [again(run, f"{run['id']}.json").error for run in dead] == [run["error"] for run in dead]


SHIP = """
import os

def label():
    open("labelled", "w").close()

def job(run):
    receipt = run.once("pay", lambda: {"id": 7, "with": run.secret("key")})
    os.stat(f"mended-{receipt['id']}")
    return run.once("label/7", label)
dun = part = job
"""


def test_a_saved_example_takes_no_action_that_the_replay_will(start, runbell, tmp_path):
    def tried(old, new):
        saved.write_text(text.replace(old, new))
        [result] = run_examples("runbell.yaml", "j")
        return result.diff, Path("labelled").exists()

    h = start(code=SHIP)
    h.send("s", "e", {})
    h.drain()
    runbell(f"runs {h.runs()[0]['id']} --save-example examples/a.yaml")
    leave(h)
    text = (saved := tmp_path / "examples/a.yaml").read_text()
    assert "with: '[redacted]'" in text and "mended-7" in tried("", "")[0]
    Path("mended-7").touch()
    why, has_acted = tried("status: succeeded", "status: escalated")
    assert 'add to `actions`: {key: "label/7", result: ...}' in why and not has_acted
    assert tried("actions:\n", "actions:\n  - {key: label/7}\n") == ("", False)
    assert tried("act: []", "act: [label/*]") == ("", True)


def test_saving_finds_the_folder_of_its_own_workspace_with_the_dotenv(start, runbell, tmp_path):
    h = start()
    h.send("s", "e", {})
    h.drain()
    other = "---\nworkspace: us\njobs: {j: {handler: 'jobs:job', examples: us}}"
    (tmp_path / "us").mkdir()
    (tmp_path / "runbell.yaml").write_text(YAML.replace("bucket: drops", "bucket: '${DROPS}'") + other)
    (tmp_path / ".env").write_text("DROPS=drops")
    assert "Move it into examples," in runbell(f"runs {h.runs()[0]['id']} --save-example us/a.yaml").out


LEAKY = """
def job(run):
    key = run.secret("key")
    run.step("remember", run.memory.update, {"token": key})
    run.step("log in", lambda: {"url": f"https://crm/?key={key}"})
    run.once("register", lambda: key)
    raise KeyError("oops")
dun = part = job
"""


def test_no_connections_value_is_saved_however_it_is_spelled(start, runbell):
    h = start(code=LEAKY)
    headers = {"content-type": "application/json", "authorization": "Bearer the-hook-token"}
    h.post("/hooks/default/hook", json.dumps({"key": SECRET, "n": 1}).replace("/", "\\/"), headers)
    h.send("s", "e", {"key": SECRET, "n": 1}, entity=SECRET)
    h.mail("inbox", mail(b"\xff" + SECRET.encode()))
    h.drain()
    for run in h.runs():
        assert "was taken out" in runbell(f"runs {run['id']} --save-example {run['trigger']}.json").out
        saved = json.loads(text := Path(f"{run['trigger']}.json").read_text())
        assert "0123456789" not in text
        if run["trigger"] == "mailed":
            assert base64.b64decode(saved["event"]["attachments"][0]["base64"]) == b"\xff[redacted]"
        else:
            assert saved["event"]["data"] == {"key": "[redacted]", "n": 1}
    assert len(h.runs()) == 3


@pytest.mark.faults
def test_the_last_success_is_what_the_last_attempt_saw_and_is_no_backfills(start, runbell):
    code = """
def job(run):
    if run.event.data == "naps":
        run.sleep("nap", "5m")
        raise KeyError(str(run.last_success_at))
"""
    h = start(code=CODE + code)

    def post(route, **body):
        reply = h.api("POST", f"/v1/triggers/hourly/{route}", body).json()
        h.advance("1m")
        return reply

    bad = post("run", data="naps")["id"]
    post("run")
    assert post("backfill", since="2026-12-31T22:30:00Z", until="2026-12-31T23:30:00Z")["done"] == 1
    h.advance("3m")
    runbell(f"runs {bad} --save-example a.yaml")
    [error] = filter(None, (each["error"] for each in h.runs()))
    assert error == "KeyError: '2027-01-01 00:01:00+00:00'"
    assert example_files.read(Path("a.yaml")).last_success_at == "2027-01-01T00:01:00Z"


@pytest.mark.faults
def test_what_is_gone_is_named(start, runbell):
    h = start(YAML.replace('"@hourly"', '"@yearly"'))
    h.mail("inbox", mail(b"x"))
    h.drain()
    [run] = h.runs()
    place = h.api("GET", f"/v1/runs/{run['id']}").json()["event"]["data"]
    h.engine.clients("s3").delete_object(Bucket=place["bucket"], Key=place["key"])
    assert "attachments are missing" in runbell(f"runs {run['id']} --save-example a.yaml").out
    h.send("s", "e", "remember")
    h.advance("400d", outage=True)
    expire(h)
    h.drain()
    assert "has expired" in runbell(f"runs {h.runs('t')[0]['id']} --save-example b.yaml", code=1).err
    assert not Path("b.yaml").exists()


TOOLS = """
import os

def look_up(order: int) -> str:
    "Look up an order."
    with open("done", "a") as file:
        file.write("looked ")
    return "It is late."

def refund(order: int) -> str:
    "Refund an order."
    from runbell import Fail
    if not os.path.exists("mended"):
        raise Fail(f"no refund for {order}")
    return "Refunded."
"""


@pytest.mark.faults
def test_an_agent_comes_to_its_failure_with_no_call_of_its_model(start, runbell, tmp_path):
    with serving(Model(call("look_up", order=7), call("refund", order=7), Say("Done."))) as (url, asked):
        agent = {"model": "openai:x", "connection": "key", "base_url": url, "approve": "refund"}
        job = {"agent": agent | {"tools": ["jobs:look_up", "jobs:refund"]}, "examples": "examples"}
        triggers = {"t": {"source": "s", "job": "j"}}
        h = start(json.dumps({"sources": {"s": {}}, "jobs": {"j": job}, "triggers": triggers}), TOOLS)
        h.send("s", "e", {})
        h.drain()
        h.answer(h.questions()[0]["id"], "approve")
        h.drain()
        [run] = h.runs()
        runbell(f"runs {run['id']} --save-example examples/a.yaml")
        leave(h)
        assert again(run, "examples/a.yaml").error == run["error"] == "no refund for 7"
        assert len(asked) == 2
        (tmp_path / "mended").touch()
        assert "was stopped before it" in run_examples("runbell.yaml")[0].diff
        saved = tmp_path / "examples/a.yaml"
        saved.write_text(saved.read_text().replace("act: []", "act: ['*']"))
        assert [each.diff for each in run_examples("runbell.yaml")] == [""]
        assert (len(asked), (tmp_path / "done").read_text()) == (3, "looked ")
