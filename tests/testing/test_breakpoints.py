"""A person at a terminal, who types only once the prompt has been shown."""

import os
import pty
import select
import subprocess
import sys
from contextlib import contextmanager

import pytest

YAML = """
sources: {s: {}}
jobs: {j: {handler: "jobs:job", examples: examples}}
triggers: {t: {source: s, job: j, timeout: 2s, retry: {attempts: 3}}}
"""
CODE = """
def job(run):
    total = run.step("first", lambda: 6)
    STOP
    print("the total is", total)
    return run.step("second", lambda: total * 7)
"""
TEST = """
from runbell.testing import Harness

def test_it():
    with Harness("runbell.yaml") as h:
        h.send("s", "e")
        h.advance("1m")
        assert [(run["result"], run["attempts"]) for run in h.runs()] == [(42, 1)]
"""
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
RUNBELL = ["-m", "runbell", "test"]


@pytest.fixture
def terminal(tmp_path):
    @contextmanager
    def start(words, stop="breakpoint()"):
        (tmp_path / "examples").mkdir()
        files = {"runbell.yaml": YAML, "jobs.py": CODE.replace("STOP", stop), "test_it.py": TEST}
        for name, text in (files | {"examples/a.yaml": "{event: {}, expect: 42}"}).items():
            (tmp_path / name).write_text(text)
        ours, theirs = pty.openpty()
        environ = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "PYTHONBREAKPOINT"))}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        process = subprocess.Popen([sys.executable, *words], cwd=tmp_path, env=environ, **streams)

        def talk(line, until="(Pdb) "):
            os.write(ours, f"{line}\n".encode() if line else b"")
            shown = b""
            while until.encode() not in shown:
                assert select.select([ours], [], [], 60)[0], shown.decode()
                shown += os.read(ours, 65536)
            return shown.decode()

        try:
            yield talk, process
        finally:
            process.kill()
            process.wait()
            os.close(ours)
            os.close(theirs)

    return start


@pytest.mark.faults
@pytest.mark.parametrize(
    ("words", "stop"),
    [
        (PYTEST, "breakpoint()"),
        ([*PYTEST, "-s"], "import pdb; pdb.set_trace()"),
        (RUNBELL, "breakpoint()"),
    ],
    ids=["pytest", "pytest -s", "runbell test"],
)
def test_a_breakpoint_shows_its_prompt_and_outlasts_the_timeout(terminal, words, stop):
    with terminal(words, stop) as (talk, process):
        assert "jobs.py" in talk("")
        assert "606" in talk("p __import__('time').sleep(2.2) or total * 101")
        assert "the total is 6" in talk("next")
        assert "(Pdb)" not in talk("continue", until="1 passed")
        assert process.wait(60) == 0


@pytest.mark.faults
@pytest.mark.parametrize(("words", "code"), [(PYTEST, 2), (RUNBELL, 130)], ids=["pytest", "runbell test"])
def test_to_quit_ends_the_command_and_is_no_failure_to_retry(terminal, words, code):
    with terminal(words) as (talk, process):
        talk("")
        talk("quit", until="quit")
        assert process.wait(60) == code


@pytest.mark.faults
def test_a_debugger_that_was_attached_before_the_job_has_its_prompt_too(terminal):
    with terminal([*PYTEST, "--trace"], "pass") as (talk, _):
        talk("")
        talk("break jobs.py:5")
        assert "jobs.py(5)job()" in talk("continue")
        assert "606" in talk("p __import__('time').sleep(2.2) or total * 101")
        talk("continue", until="1 passed")


@pytest.mark.faults
def test_a_post_mortem_opens_where_the_job_raised(terminal):
    stop = "print('on its way', chr(27) + ']0;x'); {}['oops']"
    with terminal(["-m", "runbell", "run", "j", "--pdb"], stop) as (talk, process):
        shown = talk("")
        assert "on its way" in shown and "KeyError: 'oops'" in shown and "jobs.py(4)job()" in shown
        assert "\x1b]0" not in shown
        assert "606" in talk("p total * 101")
        talk("continue", until="KeyError: 'oops'")
        assert process.wait(60) == 1


@pytest.mark.faults
@pytest.mark.parametrize("words", ["run j", "run j --json", "test"])
def test_what_a_job_prints_after_a_prompt_does_not_act_on_the_terminal(terminal, words):
    stop = "breakpoint(); title = chr(27) + ']0;x'\n    print(title)"
    stop += "\n    __import__('os').system(f'echo \"{title}\"')"
    with terminal(["-m", "runbell", *words.split()], stop) as (talk, process):
        talk("")
        stepped = talk("next")
        assert "606" in talk("p total * 101")
        shown = stepped + talk("continue", until="the total is 6")
        assert shown.count("\\x1b]0;x") == 2 and "\x1b]0" not in shown
        assert process.wait(60) == 0


def test_a_breakpoint_gets_the_streams_back_and_the_next_attempt_has_its_log_and_timeout(
    app, monkeypatch, capfd
):
    def hook():
        print("at the prompt in", sys._getframe(1).f_code.co_name)

    monkeypatch.setattr(sys, "breakpointhook", hook)
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    code = """
    import signal

    def job(run):
        print("before")
        if run.event.data:
            breakpoint()
        return signal.getitimer(signal.ITIMER_REAL)[0] > 0
    """
    h = app(YAML.replace(", examples: examples", "").replace("2s", "1m"), code)
    h.send("s", "e", True)
    h.send("s", "e", False)
    h.drain()
    runs = [h.api("GET", f"/v1/runs/{each['id']}").json() for each in h.runs()]
    assert [(run["result"], run["history"][0]["log"]) for run in runs] == [
        (False, "before\n"),
        (True, "before\n"),
    ]
    assert "at the prompt in job" in capfd.readouterr().out
    assert sys.breakpointhook is hook
