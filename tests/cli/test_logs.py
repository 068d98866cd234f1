"""Logs as they are written. Where the command would pause, the test takes a turn."""

import json
import re
import threading
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runbell.cli import logs as command
from runbell.jobs import logs, processes, showing
from runbell.runtime.redactor import Redactor
from tests.dev.client import eventually

YAML = """
sources: {s: {}}
jobs:
  talk: {handler: "jobs:talk", connections: [key]}
  hold: {handler: "jobs:hold", connections: [key]}
triggers:
  talk: {source: s, types: talk, job: talk, retry: {attempts: 2, initial: 1m}}
  hold: {source: s, types: hold, job: hold, retry: {attempts: 1}}
"""
CODE = """
import os, time

def talk(run):
    data = run.event.data
    print(data["say"] * data.get("times", 1), "in attempt", run.attempt)
    for nap in range(data.get("naps", 0)):
        run.sleep(f"nap {nap}", "1h")
    if run.attempt <= data.get("fails", 0):
        raise OSError("no luck")

def hold(run):
    print("begun with", run.secret("key"))
    print("half a line", end="")
    while not os.path.exists("go"):
        time.sleep(0.01)
    print(", and the rest")
"""
SECRET = "a-long-secret-value"


@pytest.fixture
def h(stack):
    return stack(YAML, CODE, token=True, secrets={"key": SECRET})


@pytest.fixture
def between(monkeypatch):
    """`between(*turns)`: each pause of the command takes the next turn, and the last is Ctrl-C."""

    def plan(*turns):
        left = list(turns)

        def pause(_):
            if not left:
                raise KeyboardInterrupt
            left.pop(0)()

        monkeypatch.setattr(command, "time", SimpleNamespace(sleep=pause))
        return left

    return plan


def talk(h, say, **data):
    h.send("s", "talk", {"say": say, **data})
    h.drain()
    return h.runs()[-1]["id"]


def said(text):
    return re.findall(r"^(.*) in attempt (\d)$", text, re.M)


def test_a_run_is_followed_through_its_wait_and_retry_to_its_end(h, runbell, between):
    id = talk(h, "hello", naps=1, fails=1)
    assert runbell(f"logs {id}").out == "hello in attempt 1\n"
    left = between(
        *[lambda: None, lambda: h.advance("1h"), lambda: None, lambda: h.advance("5m")], pytest.fail
    )
    ran = runbell(f"logs {id} -f")
    assert said(ran.out) == [("hello", "1"), ("hello", "1"), ("hello", "2")] and left == [pytest.fail]
    assert ran.out.count("OSError: no luck") == 1
    notes = re.findall(rf"^== {id}: ([\w: ]+)", ran.err, re.M)
    assert [each for each in notes if "attempt" not in each] == [
        *("waiting: sleep", "error: OSError: no luck", "waiting: retry", "succeeded")
    ]
    parts = [json.loads(line) for line in runbell(f"logs {id} --json").out.splitlines()]
    assert [(each["run"], each["outcome"]) for each in parts] == [
        (id, outcome) for outcome in ("waiting", "error", "succeeded")
    ]


def test_without_an_id_each_run_is_shown_once(h, runbell, between):
    assert runbell("logs").out == "No runs.\n"
    talk(h, "sleeper", naps=1)
    for number in range(3):
        talk(h, f"old {number}")
    assert [each for each, _ in said(runbell("logs --limit 2").out)] == ["old 1", "old 2"]
    assert said(runbell("logs --job hold").out) == []
    between(lambda: talk(h, "\x1b]0;new"), lambda: None, lambda: h.advance("1h"), lambda: None)
    assert [each for each, _ in said(runbell("logs -f --limit 1").out)] == ["old 2", r"\x1b]0;new", "sleeper"]
    assert "no trigger" in runbell("logs --trigger tlak", code=5).err
    runbell("logs some-id --job talk", code=2)
    runbell("logs some-id", code=5)


def test_a_long_history_comes_in_pages_though_its_attempts_began_at_once(h):
    id = talk(h, "x", times=60_000, naps=5)
    for _ in range(5):
        h.wake(id)
        h.drain()
    history = h.api("GET", f"/v1/runs/{id}").json()["history"]
    pages = [h.api("GET", f"/v1/runs/{id}/log").json()]
    while not pages[-1]["ended"]:
        pages.append(h.api("GET", f"/v1/runs/{id}/log?cursor={pages[-1]['cursor']}").json())
    assert [page["more"] for page in pages] == [True, False]
    assert [part["log"] for page in pages for part in page["items"]] == [each["log"] for each in history]
    foreign = h.api("GET", f"/v1/runs/{id}/steps?limit=1").json()["next"]
    assert h.api("GET", f"/v1/runs/{id}/log?cursor={foreign}").status == 422


@pytest.fixture
def holding(h, monkeypatch, tmp_path):
    """A worker on a thread, whose job has begun. Gives the run's id, and a function that lets it end."""
    monkeypatch.setattr(showing, "EVERY", 0.02)
    h.engine.owns_process = True
    h.send("s", "hold")
    id, worker = h.runs()[0]["id"], threading.Thread(target=h.deliver, args=["runs"])
    worker.start()

    def release():
        (tmp_path / "go").touch()
        worker.join()

    try:
        eventually(lambda: "begun" in h.api("GET", f"/v1/runs/{id}/log").text)
        yield id, release
    finally:
        release()
        processes.close_idle()


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_workers_log_shows_while_its_job_goes_on(h, runbell, between, holding, cancelled):
    id, release = holding
    if cancelled:
        runbell(f"cancel {id}")
    assert runbell(f"logs {id}").out == "begun with [redacted]\n"
    left = between(lambda: None, release, pytest.fail)
    assert runbell(f"logs {id} -f").out == "begun with [redacted]\nhalf a line, and the rest\n"
    assert left == [pytest.fail]


def test_an_attempt_whose_worker_is_lost_keeps_its_log_so_far(h, holding):
    id, _ = holding
    h.advance("20m")
    [attempt] = h.api("GET", f"/v1/runs/{id}").json()["history"]
    assert attempt["outcome"] == "crash" and attempt["log"].startswith("begun with [redacted]\n")


@given(st.lists(st.sampled_from([1, 2, 300, 2000, 9000]), min_size=1, max_size=6))
def test_a_follower_gets_each_line_once_or_is_told_how_much_it_missed(bursts):
    log, whole, heard, read = logs.Log(Redactor()), "", "", 0
    for number, lines in enumerate(bursts):
        text = "".join(f"{number} {line:07}\n" for line in range(lines)) + "open "
        log.write(text)
        whole += text
        new, read = logs.after(log.so_far(), read, goes_on=True)
        heard += new
    heard += logs.after(log.text(), read, goes_on=False)[0]
    at, pieces = 0, re.split(r"\n\[([\d,]+) characters left out\]\n", heard)
    for piece, missed in zip(pieces[::2], [*pieces[1::2], "0"], strict=True):
        assert whole.startswith(piece, at)
        at += len(piece) + int(missed.replace(",", ""))
    assert at == len(whole) and (max(bursts) > 2000 or len(pieces) == 1)
