"""What only real runners can show: they are killed, frozen, cut off and told to stop."""

import json
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tests.dev.client import eventually
from tests.runner.live import pools

pytestmark = pytest.mark.faults

LEASE = 8
AGAIN = {"timeout": "2h", "retry": {"attempts": 20, "initial": "1s", "max": "1s"}}
CAPPED = AGAIN | {"job": "gated", "budget": {"run": {"tokens": 10}}}


@pytest.fixture(scope="module")
def stack():
    triggers = {"shared": AGAIN | {"concurrency": {"limit": 5}}, "gated": CAPPED, "quick": {}}
    with pools(triggers, LEASE, quick="rack") as running:
        yield running


@pytest.fixture
def dev(stack):
    """Each test's runners end with it."""
    outer = stack.cleanup
    with type(outer)() as stack.cleanup:
        yield stack
    stack.cleanup = outer


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def begin(dev, event, **data):
    dev.post("gated", event, **data)
    return dev.mark("gated", event, "start")


def let_go(dev, event, attempt=1):
    (dev.folder / f"{event}.{attempt}").touch()


def until_stopped(started, seconds):
    eventually(lambda: not is_alive(started["pid"]) and not is_alive(started["child"]), seconds)


def outputs(dev, type):
    found, cursor = [], ""
    while cursor is not None:
        page = dev.api("GET", f"/v1/events?source=out&limit=100{cursor}")
        found += [each["data"] for each in page["items"] if each["type"] == type]
        cursor = page["next"] and f"&cursor={page['next']}"
    return found


def test_three_runners_that_are_killed_and_cut_off_end_each_of_300_jobs_once_under_the_limit(dev):
    network, chance, kills = dev.network(), random.Random(3), 0
    network.chance = 0.02
    runners = [dev.runner(slots=3, url=network.url) for _ in range(3)]
    dev.burst("shared", range(300))
    deadline = time.monotonic() + 500
    while dev.moves["shared", "succeeded"] < 300:
        assert time.monotonic() < deadline, dev.moves
        time.sleep(chance.uniform(2, 10))
        runners.pop(chance.randrange(3)).kill()
        runners.append(dev.runner(slots=3, url=network.url))
        kills += 1
    runs = [dev.api("GET", f"/v1/runs/{run['id']}") for run in dev.ended("shared", 300)]
    outcomes = Counter(attempt["outcome"] for run in runs for attempt in run["history"])
    print(f"{kills} kills, {network.cuts} cuts, {dict(outcomes)}")
    assert sorted(int(run["result"]) for run in runs) == list(range(300))
    assert (outcomes["succeeded"], set(outcomes)) == (300, {"succeeded", "crash"})
    assert outcomes["crash"] <= 3 * kills and network.cuts > 50, "only a kill costs an attempt"
    assert sorted(map(int, outputs(dev, "done"))) == list(range(300))
    assert not dev.marks("shared", "over the limit")
    assert max(mark["lock"] for mark in dev.marks("shared", "start")) == 4, "the limit was never reached"
    eventually(lambda: not dev.has_slots_in_use("shared"))


def test_a_runner_that_is_frozen_past_its_lease_and_then_woken_can_keep_nothing(dev):
    frozen = dev.runner()
    begin(dev, "frozen")
    frozen.process.send_signal(signal.SIGSTOP)
    let_go(dev, "frozen")  # Its job goes on, and asks for its memory.
    dev.run_of("gated", "frozen", "waiting")
    dev.runner()
    eventually(lambda: len([each for each in dev.marks("gated", "start") if each["event"] == "frozen"]) == 2)
    frozen.process.send_signal(signal.SIGCONT)
    assert "no longer held" in frozen.says("unconfirmed")["text"]
    let_go(dev, "frozen", 2)
    run = dev.run_of("gated", "frozen", "succeeded")
    assert (run["result"], [each["outcome"] for each in run["history"]]) == (2, ["crash", "succeeded"])
    assert [each for each in outputs(dev, "kept") if each[0] == "frozen"] == [["frozen", 2]]
    assert [each["attempt"] for each in dev.marks("gated", "paid") if each["event"] == "frozen"] == [2]


def test_a_pools_token_reads_no_run_takes_no_other_pools_work_and_reads_no_other_runs_secret(dev):
    box, rack = dev.pool_token("box"), dev.pool_token("rack")
    dev.runner(token=box)
    started = begin(dev, "held")
    assert box not in json.dumps(started["environ"]) and "RUNBELL_TOKEN" not in started["environ"]
    dev.post("quick", "theirs")
    wrong = dev.runner("rack", token=box)
    assert wrong.process.wait(60) == 4
    assert dev.run_of("quick", "theirs", "waiting")["reason"] == "runner"

    def status(token, method, path, body=None):
        return dev.request(
            method, f"/v1/{path}", json.dumps(body or {}), {"Authorization": f"Bearer {token}"}
        ).status

    assert {status(box, "GET", path) for path in ("runs", f"runs/{started['run']}", "runners", "me")} == {403}
    keys = {"pk": {"S": "default#run#gated"}, "sk": {"S": started["run"]}}
    claim = dev.aws("dynamodb").get_item(TableName=dev.stack.variables["RUNBELL_TABLE"], Key=keys)["Item"][
        "claim"
    ]
    asking = {"number": 1, "parcel": ['={"do": "secret", "with": ["hook"]}'], "secrets": []}
    path = f"runners/claims/{claim['S']}/operate"
    assert [status(each, "POST", path, asking) for each in (rack, dev.pool_token("box"), box)] == [
        403,
        403,
        200,
    ]
    let_go(dev, "held")
    dev.run_of("gated", "held", "succeeded")
    assert status(box, "POST", path, asking) == 409
    until_stopped(started, 5)


def test_the_log_shows_while_it_runs_and_a_cancel_stops_the_job_and_its_children(dev):
    runner = dev.runner(slots=2)
    started = begin(dev, "cancelled")
    path = f"/v1/runs/{started['run']}"
    assert eventually(lambda: dev.api("GET", path)["history"][0]["log"]) == "began with [redacted]\n"
    environ = {"RUNBELL_URL": dev.url, "RUNBELL_TOKEN": dev.token}
    for words, shown in ((["runs", started["run"]], "began with"), (["runners"], "1/2")):
        assert shown in subprocess.check_output(
            [sys.executable, "-m", "runbell", *words], env=environ, text=True
        )
    dev.api("POST", f"{path}/cancel")
    until_stopped(started, LEASE / 2)
    assert "was cancelled" in runner.says("ended")["text"]
    eventually(lambda: not dev.has_slots_in_use("gated"), LEASE / 2)


def test_a_job_that_goes_on_past_a_cap_is_stopped_with_its_children(dev):
    dev.runner()
    until_stopped(begin(dev, "capped", spend=11), 20)
    assert dev.run_of("gated", "capped", "dead")["reason"] == "budget"


def test_it_rides_out_a_short_cut_and_in_a_long_one_stops_the_job_before_the_lease_ends(dev):
    network = dev.network()
    runner = dev.runner(slots=2, url=network.url)
    begin(dev, "short")
    network.chance = 1
    let_go(dev, "short")
    time.sleep(LEASE / 3)
    network.chance = 0
    assert len(dev.run_of("gated", "short", "succeeded")["history"]) == 1
    assert runner.says("trouble") and runner.says("recovered")

    started = begin(dev, "long")
    network.is_silent = True
    until_stopped(started, LEASE)
    assert dev.api("GET", f"/v1/runs/{started['run']}")["status"] == "running"
    dev.api("POST", f"/v1/runs/{started['run']}/cancel")


def test_sigterm_takes_no_more_runs_and_lets_those_in_hand_finish_and_a_second_ends_them(dev):
    runner = dev.runner(slots=2)
    begin(dev, "in-hand")
    runner.process.terminate()
    runner.says("draining")
    dev.post("gated", "later")
    eventually(lambda: "draining" in [each["state"] for each in dev.api("GET", "/v1/runners")["items"]])
    time.sleep(1)
    let_go(dev, "in-hand")
    assert runner.process.wait(30) == 0
    assert (
        dev.run_of("gated", "in-hand", "succeeded")["attempts"],
        dev.run_of("gated", "later", "waiting")["attempts"],
    ) == (1, 0)
    assert "draining" not in [each["state"] for each in dev.api("GET", "/v1/runners")["items"]]

    runner = dev.runner()
    started = dev.mark("gated", "later", "start")
    runner.process.terminate()
    runner.says("draining")
    runner.process.terminate()
    assert runner.process.wait(30) == 0
    until_stopped(started, 1)
    run = dev.api("POST", f"/v1/runs/{started['run']}/cancel")
    assert run["error"] == "its runner was stopped"


def test_it_waits_for_a_stack_that_is_not_up_and_serves_it_when_it_is(dev):
    network = dev.network()
    network.to, port = 0, network.to
    runner = dev.runner("rack", url=network.url)
    runner.says("trouble")
    network.to = port
    dev.post("quick", "after")
    assert dev.run_of("quick", "after", "succeeded")["result"] == "after"


def test_the_runner_extra_is_enough_and_has_no_emulator(dev, tmp_path):
    root, venv = Path(__file__).parents[2], tmp_path / "venv"
    options = ["--quiet", "--locked", "--no-default-groups", "--no-editable", "--extra", "runner"]
    uv = [
        "env",
        f"UV_PROJECT_ENVIRONMENT={venv}",
        root / ".uv-venv/bin/uv",
        "sync",
        "--python",
        sys.executable,
    ]
    subprocess.run([*uv, *options], cwd=root, check=True)
    installed = {each.name.partition("-")[0] for each in venv.glob("lib/*/site-packages/*.dist-info")}
    assert "runbell" in installed and not installed & {
        "moto",
        "ministack",
        "uvicorn",
        "pydantic_ai_slim",
        "mcp",
    }
    dev.runner("rack", python=[venv / "bin/runbell"])
    dev.post("quick", "bare")
    assert dev.run_of("quick", "bare", "succeeded")["result"] == "bare"
