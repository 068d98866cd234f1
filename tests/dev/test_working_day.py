"""One real `runbell dev` and the commands beside it: .env, buckets, breakpoints, shared code and time."""

import json
import os
import re
import subprocess
import sys
import time

import pytest
import urllib3

from runbell.parsing.times import DAY, HOUR, parse_time
from tests.cli.conftest import runbell  # noqa: F401
from tests.dev.client import Client, eventually

pytestmark = pytest.mark.faults

CONFIG = """
sources:
  orders: {}
  payments: {}
  bus: {eventbridge: {source: [shop]}}
  stripe: {provider: stripe, secret: stripe}
  drops: {s3: {bucket: acme-drops, prefix: in/, suffix: .csv}}
jobs:
  look: {handler: "jobs:look", connections: [crm]}
  read: {handler: "jobs:read", role: "arn:aws:iam::111122223333:role/reader"}
  dun: {handler: "jobs:dun", waits_on: [payments]}
  slow: {handler: "jobs:slow"}
  stamp: {handler: "jobs:stamp"}
  far: {handler: "jobs:slow", runner: box}
triggers:
  look: {source: orders, types: [look], job: look}
  read: {source: drops, job: read}
  dun: {source: orders, types: [dun], job: dun, retry: {attempts: 2, initial: 1h, max: 1h}}
  slow: {source: orders, types: [slow], job: slow, timeout: 1m}
  far: {source: orders, types: [far], job: far, timeout: 1m}
  sold: {source: bus, job: stamp}
  paid: {source: stripe, job: stamp}
  daily: {cron: "0 7 * * *", job: stamp}
"""
JOBS = """
import os, time
import shared

def look(run):
    breakpoint()
    return {"word": shared.WORD, "crm": run.secret("crm")[::-1], "environ": dict(os.environ)}

def read(run):
    found = run.aws.client("s3").get_object(Bucket=run.event.data["bucket"], Key=run.event.data["key"])
    return found["Body"].read().decode()

def dun(run):
    run.sleep("grace", "1d")
    paid = run.wait("paid", "payments", entity="in_1", timeout="1d")
    answer = run.ask("chase", "Chase it?", timeout="1d")
    if run.attempt == 1:
        raise ConnectionError("the mail server is down")
    return [paid, answer]

def slow(run):
    breakpoint()
    while not os.path.exists(run.trigger + ".go"):
        time.sleep(0.05)

def stamp(run):
    return run.now.isoformat()
"""
DOTENV = """
export RUNBELL_SECRET_CRM="from the file"
RUNBELL_SECRET_STRIPE=whsec_local
COLOUR=red
SHAPE=round
RUNBELL_TOKEN=of-production
AWS_PROFILE=production
AWS_SECRET_ACCESS_KEY=real
AWS_ENDPOINT_URL_S3=http://127.0.0.1:1
"""


class Dev(Client):
    def __init__(self, folder):
        self.app, self.output = folder / "app", folder / "output.log"
        self.shared = folder / "lib/shared.py"
        self.app.mkdir()
        self.shared.parent.mkdir()
        self.shared.write_text("WORD = 'old'")
        (self.app / "shared.py").symlink_to(self.shared)
        (self.app / "jobs.py").write_text(JOBS)
        (self.app / "runbell.yaml").write_text(CONFIG)
        (self.app / ".env").write_text(DOTENV, "utf-8-sig", newline="\r\n")
        command = [sys.executable, "-m", "runbell", "dev", "--port=0", "--workers=2"]
        environ = {name: value for name, value in os.environ.items() if not name.startswith("RUNBELL_")}
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                command, cwd=self.app, env=environ | {"COLOUR": "green"}, stdout=output
            )

    def shown(self, pattern):
        return eventually(lambda: re.search(pattern, self.output.read_text()), 90)

    def start(self, type):
        self.api("POST", "/v1/events", {"source": "orders", "type": type})
        return self.api("GET", f"/v1/runs?trigger={type}")["items"][0]["id"]

    def once(self, id, status, reason=None):
        def look():
            run = self.api("GET", f"/v1/runs/{id}")
            return (run["status"], run["reason"]) == (status, reason) and run

        return eventually(look)

    def look(self):
        return self.once(self.start("look"), "succeeded")

    def edit(self, path, text):
        before = self.output.read_text().count("reloaded")
        path.write_text(text)
        eventually(lambda: self.output.read_text().count("reloaded") > before)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    dev = Dev(tmp_path_factory.mktemp("day"))
    try:
        Client.__init__(dev, *dev.shown(r"export RUNBELL_URL=(\S+) RUNBELL_TOKEN=(\S+)").groups())
        yield dev
    finally:
        dev.process.terminate()
        dev.process.wait()


@pytest.fixture
def dev(running, monkeypatch):
    monkeypatch.setenv("RUNBELL_URL", running.url)
    monkeypatch.setenv("RUNBELL_TOKEN", running.token)
    monkeypatch.chdir(running.app)
    return running


def test_a_breakpoint_is_passed_over_and_names_the_command_that_stops_there(dev):
    run = dev.look()
    assert run["attempts"] == 1
    dev.shown(rf"breakpoint\(\) at jobs.py:6 .* runbell run look --from-run {re.escape(run['id'])}")


def test_dotenv_lies_under_the_real_variables_and_opens_no_way_to_aws(dev):
    result = dev.look()["result"]
    environ = result["environ"]
    assert (result["crm"][::-1], environ["COLOUR"], environ["SHAPE"]) == ("from the file", "green", "round")
    assert environ["AWS_SECRET_ACCESS_KEY"] == "test"
    assert not {"AWS_PROFILE", "AWS_ENDPOINT_URL_S3", "RUNBELL_TOKEN"} & set(environ)
    assert dev.token != "of-production"
    dev.edit(dev.app / ".env", DOTENV.replace("SHAPE=round", "SIZE=large").replace("the file", "an edit"))
    result = dev.look()["result"]
    assert (result["crm"][::-1], result["environ"]["SIZE"]) == ("from an edit", "large")
    assert "SHAPE" not in result["environ"]


def test_shared_code_outside_the_folder_is_reloaded(dev):
    assert dev.look()["result"]["word"] == "old"
    dev.edit(dev.shared, "WORD = 'newer'")
    assert dev.look()["result"]["word"] == "newer"


def test_a_file_dropped_as_it_says_becomes_a_run(dev):
    emulator, url = dev.shown(r"AWS is emulated at (\S+)\. ")[1], dev.shown(r"curl -T FILE (\S+)")[1]
    assert url == f"{emulator}/acme-drops/in/NAME.csv"
    for name in ("notes.txt", "march%20orders.csv"):
        assert urllib3.request("PUT", url.replace("NAME.csv", name), body=b"id,total").status == 200
    run = dev.run("read")
    assert (run["event"]["data"]["key"], run["result"]) == ("in/march orders.csv", "id,total")
    assert len(dev.api("GET", "/v1/runs?trigger=read")["items"]) == 1


def test_an_event_put_on_the_emulator_s_bus_becomes_a_run(dev):
    entry = {"Source": "shop", "DetailType": "sold", "Detail": "{}"}
    headers = {"X-Amz-Target": "AWSEvents.PutEvents", "Content-Type": "application/x-amz-json-1.1"}
    urllib3.request("POST", dev.shown(r"emulated at (\S+)\. ")[1], json={"Entries": [entry]}, headers=headers)
    assert dev.run("sold")["event"]["type"] == "sold"


def test_three_days_pass_by_the_commands_that_it_prints(dev, runbell):  # noqa: F811
    id = dev.start("dun")
    dev.once(id, "waiting", "sleep")
    runbell(dev.shown(rf"runbell skip {re.escape(id)}")[0])
    assert dev.api("GET", f"/v1/runs/{id}")["reason"] == "event"
    now = parse_time(runbell("skip 2d2h --json").json()["now"])
    run = dev.api("GET", f"/v1/runs/{id}")
    assert (run["status"], run["attempts"], run["result"]) == ("succeeded", 2, [None, None])
    assert 3 * DAY < parse_time(run["ended_at"]) - parse_time(run["created_at"]) < 3 * DAY + 2 * HOUR
    assert 3 * DAY + HOUR < now - time.time() * 1000 < 3 * DAY + 3 * HOUR
    daily = dev.api("GET", "/v1/runs?trigger=daily")["items"]
    assert len(daily) in (3, 4) and {each["result"][11:16] for each in daily} == {"07:00"}
    assert {each["kind"] for each in dev.api("GET", "/v1/alerts")["items"]} <= {"question"}
    assert " ago" in runbell("runs --trigger dun").out
    assert "waits for no time" in runbell("skip", id, code=1).err
    assert "not a duration" in runbell("skip 3days", code=2).err


def test_after_a_skip_a_signature_dated_by_the_real_clock_is_taken(dev, runbell):  # noqa: F811
    runbell("skip 1h")
    runbell("send stripe --type invoice.paid {}")
    assert dev.run("paid")["attempts"] == 1


def test_wake_ends_a_sleep(dev, runbell):  # noqa: F811
    id = dev.start("dun")
    runbell(dev.shown(rf"runbell wake {re.escape(id)}")[0])
    dev.once(id, "waiting", "event")
    runbell("cancel", id)


@pytest.fixture
def runner(dev):
    with subprocess.Popen([sys.executable, "-m", "runbell", "runner", "box"]) as process:
        yield
        process.kill()


@pytest.mark.parametrize("trigger", ["slow", "far"])
def test_the_clock_waits_for_an_attempt_in_flight_here_or_on_a_runner(dev, trigger, request):
    id = dev.start(trigger)
    if trigger == "far":
        request.getfixturevalue("runner")
    dev.once(id, "running")
    reply = dev.api("POST", "/v1/dev/skip", {"by": "1h"})
    assert (reply["done"], reply["moved"]) == (False, False)
    (dev.app / f"{trigger}.go").touch()
    eventually(lambda: dev.api("POST", "/v1/dev/skip", {"until": reply["until"]})["done"])
    [attempt] = dev.once(id, "succeeded")["history"]
    assert "breakpoint() at jobs.py" in attempt["log"]


@pytest.mark.parametrize(
    ("token", "body", "status"),
    [("guess", {"by": "1h"}, 401), (None, {"by": 5}, 422), (None, {"until": "2200-01-01T00:00:00Z"}, 422)],
)
def test_a_skip_needs_the_token_and_a_time(dev, token, body, status):
    headers = {"Authorization": f"Bearer {token or dev.token}"}
    assert dev.request("POST", "/v1/dev/skip", json.dumps(body), headers).status == status
