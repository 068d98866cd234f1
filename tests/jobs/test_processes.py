"""Job code as people write it, in its own process and, as far as that can go, in the harness's."""

import os
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

from runbell.config.problems import ConfigError
from runbell.jobs import processes
from tests.dev.client import eventually
from tests.support import config, states

YAML = """
env: {{REGION: eu, RATE: 1.10}}
sources:
  s: {{}}
jobs:
  one: {{handler: "jobs:one", connections: [key], env: {{REGION: us, DEBUG: True}}}}
  two: {{handler: "jobs:two"}}
triggers:
  one: {{source: s, types: one, job: one, retry: {{attempts: 1}}, timeout: {timeout}}}
  two: {{source: s, types: two, job: two, retry: {{attempts: 1}}}}
"""
IMPORTS = """
import ctypes, logging, os, signal, subprocess, sys, threading, time
def two(run):
    print("two")
    logging.info("logged")
    return {"pid": os.getpid(), "folder": os.getcwd(), "environ": dict(os.environ)}
"""
SECRET = "a-long-secret-" + "x" * 50
both = pytest.mark.parametrize("apart", [True, False], ids=["apart", "inline"])


@pytest.fixture
def apart():
    return True


@pytest.fixture
def play(app, apart):
    """`play(code)` answers a function that makes a run of each job named, and gives those runs in full."""

    def start(code, timeout="1m"):
        h = app(YAML.format(timeout=timeout), IMPORTS + textwrap.dedent(code), secrets={"key": SECRET})
        h.engine.owns_process = apart

        def runs(*jobs, data=None):
            for job in jobs:
                h.send("s", job, data)
                h.deliver("runs")
            return [h.api("GET", f"/v1/runs/{run['id']}").json() for run in h.runs()[-len(jobs) :]]

        runs.h = h
        return runs

    yield start
    processes._make_room(0)


def log_of(run):
    return run["history"][0]["log"]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@both
def test_the_streams_are_whole_and_take_in_children_and_c_code(play):
    [run] = play(r"""
        import click
        def one(run):
            sys.stdout.reconfigure(line_buffering=True)
            click.echo("echo é")
            sys.stdout.buffer.write("bytes é\n".encode(sys.stdout.encoding))
            subprocess.run(["echo", "handed"], stdout=sys.stdout)
            os.system("echo child >&2")
            run.log.info("logged", n=1)
            os.write(2, b"broken \xff\n")
            print(sys.stdout.isatty(), "half \ud83d", run.secret("key"), file=sys.stderr)
            ctypes.CDLL(None).printf(b"from C")
    """)("one")
    assert log_of(run).splitlines() == [
        *("echo é", "bytes é", "handed", "child", "INFO logged n=1", "broken \ufffd"),
        *("False half \ud83d [redacted]", "from C"),
    ]


@both
def test_a_flood_of_output_keeps_both_ends_and_no_piece_of_a_secret(play):
    [run] = play("""
        def one(run):
            print("first")
            text = (run.secret("key") + "\\n") * 40_000
            for at in range(0, len(text), 9973):
                sys.stdout.write(text[at : at + 9973])
            print("last")
    """)("one")
    log = log_of(run)
    assert (log[:6], log[-5:], len(log) < 66_000) == ("first\n", "last\n", True)
    assert "characters left out" in log
    assert "xx" not in log


@both
def test_a_modules_async_objects_serve_every_run_and_its_tasks_end_with_their_own(play):
    runs = play("""
        import asyncio
        POLITE, done = asyncio.Semaphore(1), []
        async def fetch(page):
            async with POLITE:
                await asyncio.sleep(0.002)
                return page
        async def late():
            await asyncio.sleep(0.05)
            print("late")
        async def one(run):
            if run.event.data == "leave":
                asyncio.create_task(late())
                asyncio.get_running_loop().run_in_executor(None, lambda: time.sleep(0.01) or print("thread"))
                return
            await asyncio.sleep(run.event.data or 0)
            return [await asyncio.gather(fetch(1), fetch(2)), os.getpid()]
    """)
    first, second = runs("one", "one")
    assert first["result"] == second["result"] == [[1, 2], first["result"][1]]
    assert log_of(*runs("one", data="leave")) == "thread\n"
    [after] = runs("one", data=0.1)
    assert (after["result"][0], after["history"][0].get("log") or "") == ([1, 2], "")


@both
def test_what_a_job_does_to_its_process_reaches_neither_the_engine_nor_the_next_run(play, apart, tmp_path):
    runs = play("""
        import io, socket, tempfile
        sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8", line_buffering=True)
        os.environ["AT_IMPORT"] = "stays"
        def one(run):
            print("one", os.environ.get("MINE"), os.path.exists("."), flush=True)
            os.environ["MINE"] = "set"
            del os.environ["PATH" if "PATH" in os.environ else "MINE"]
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
            socket.setdefaulttimeout(1e-6), logging.disable(), signal.signal(signal.SIGALRM, signal.SIG_IGN)
            sys.stdout.close(), sys.stderr.detach(), os.close(1)
            sys.stdout = None
            run.memory["runs"] = run.memory.get("runs", 0) + 1
            return [run.memory["runs"], os.getpid()]
    """)
    first, other, second = runs("one", "two", "one")
    assert [log_of(each) for each in (first, other, second)] == [
        *("one None True\n", "two\nINFO logged\n", "one set True\n"),
    ]
    environ = other["result"]["environ"]
    assert ("MINE" in environ, "PATH" in environ, environ["AT_IMPORT"]) == (False, True, "stays")
    assert other["result"]["folder"] == (str(tmp_path) if apart else os.getcwd())
    assert second["result"] == [2, first["result"][1]]
    assert (first["result"][1] != other["result"]["pid"]) == apart


@both
def test_env_is_there_from_the_import_on_as_it_was_written_and_is_the_jobs_own(play):
    one, two = play("""
        AT_IMPORT = [os.environ.get(name) for name in ("REGION", "RATE", "DEBUG")]
        def one(run):
            return AT_IMPORT
    """)("one", "two")
    assert one["result"] == ["us", "1.10", "True"]
    assert [two["result"]["environ"].get(name) for name in ("REGION", "RATE", "DEBUG")] == [
        "eu",
        "1.10",
        None,
    ]
    assert "RATE" not in os.environ


CHILDREN = """
    import multiprocessing, resource
    def one(run):
        fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
        fork.start()
        orphan = subprocess.run("sleep 60 >/dev/null 2>&1 & echo $!", shell=True, capture_output=True).stdout
        apart = subprocess.Popen(["sleep", "60"], start_new_session=True)
        print(fork.pid, int(orphan), apart.pid)
        %s
"""


@pytest.mark.parametrize(
    ("apart", "line", "state", "words"),
    [
        (False, "time.sleep(60)", "dead:timeout", "passed its timeout"),
        (False, "sys.exit(3)", "dead:crash", "SystemExit: 3"),
        (True, "time.sleep(60)", "dead:timeout", "passed its timeout"),
        (True, "signal.alarm(0), ctypes.PyDLL(None).sleep(60)", "dead:timeout", "its process was ended"),
        (True, "os._exit(0)", "dead:crash", "exited with status 0"),
        (
            True,
            "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)), ctypes.string_at(0)",
            "dead:crash",
            "killed by SIGSEGV",
        ),
        (True, "os.killpg(0, signal.SIGKILL)", "dead:crash", "perhaps for want of memory"),
        (True, "raise KeyboardInterrupt", "dead:crash", "status 1"),
        (True, "raise ValueError('no')", "dead:error", "ValueError: no"),
        (False, "sys.exit()", "dead:crash", "call sys.exit(0)"),
    ],
)
def test_an_attempt_that_ends_badly_leaves_nothing_running(play, monkeypatch, apart, line, state, words):
    monkeypatch.setattr(processes, "GRACE", 0.3)
    runs = play(
        "    import resource\n    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))" * apart + CHILDREN % line,
        "1500ms",
    )
    [run] = runs("one")
    assert (states(runs.h), words in run["error"]) == ([state], True), run["error"]
    children = [int(pid) for pid in log_of(run).splitlines()[0].split()]
    eventually(lambda: len(children) == 3 and all(map(is_gone, children)), 5)
    if state == "dead:timeout" or "SEGV" in words:
        assert "in one" in log_of(run)  # It says where the job was.
    assert runs("two")[0]["status"] == "succeeded"


def test_a_failed_attempts_threads_end_with_it_and_a_plain_failure_keeps_its_process(play):
    runs = play("""
        def one(run):
            print(os.getpid())
            if run.event.data:
                threading.Thread(target=time.sleep, args=[60]).start()
            raise ValueError
    """)
    plain = int(log_of(*runs("one")).split()[0])
    assert not is_gone(plain)
    assert int(log_of(*runs("one", data=1)).split()[0]) == plain
    assert is_gone(plain)


@both
@pytest.mark.faults
def test_a_timeout_behind_a_postponement_still_ends_the_children(play):
    code = """
        def one(run):
            print(subprocess.Popen(["sleep", "60"]).pid)
            try:
                run.postpone("1h")
            finally:
                time.sleep(60)
    """
    [run] = play(code, "1500ms")("one")
    assert run["reason"] == "postponed"
    eventually(lambda: is_gone(int(log_of(run).split()[0])), 5)


def test_a_dead_supervisor_leaves_no_child_that_left_the_group(tmp_path):
    script = """if 1:
        import os, sys, time
        from runbell.jobs.supervisor import Supervised
        leave = "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(60)"
        job = Supervised([sys.executable, "-c", leave], os.environ, ".", [])
        while not (pid := job.read().strip()):
            time.sleep(0.01)
        print(int(pid), flush=True)
        os._exit(1)
    """
    pid = int(subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE).stdout)
    eventually(lambda: is_gone(pid), 10)


@both
def test_a_click_command_is_done_once_in_an_action_or_not(play):
    runs = play("""
        import click
        @click.command()
        def cli():
            click.echo("done")
        def one(run):
            run.memory["runs"] = run.memory.get("runs", 0) + 1
            run.once("key", cli, []) if run.event.data else cli([])
            return run.memory["runs"]
    """)
    found = [*runs("one"), *runs("one", "one", data=1)]
    assert states(runs.h) == ["succeeded"] * 3
    assert [(log_of(run) or "", run["result"]) for run in found] == [*[("done\n", None)] * 2, ("", 3)]


def test_a_child_that_makes_the_pipe_non_blocking_breaks_no_later_write(play):
    runs = play("""
        def one(run):
            if run.event.data:
                return os.get_blocking(1)
            os.set_blocking(1, False)  # As node does.
            subprocess.run(["seq", "40000"], check=True)
            for _ in range(3):
                os.set_blocking(1, False)
                print("x" * 3_000_000)
            os.set_blocking(1, False)
    """)
    assert runs("one")[0]["status"] == "succeeded"
    assert runs("one", data=1)[0]["result"] is True


def test_the_workers_own_keys_are_in_no_log_or_result(play, monkeypatch):
    runs = play("""
        def one(run):
            subprocess.run("env")
            return os.environ["AWS_SESSION_TOKEN"]
    """)
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "k" * 40), patch.setenv("AWS_SESSION_TOKEN", "t/+" * 100)
        [run] = runs("one")
    assert {"AWS_SECRET_ACCESS_KEY=[redacted]", "AWS_SESSION_TOKEN=[redacted]"} < {*log_of(run).splitlines()}
    assert run["result"] == "[redacted]"


def test_a_job_finds_the_files_beside_it_and_none_hides_a_standard_module(play, tmp_path):
    for name in ("queue.py", "email.py", "rates.csv"):
        (tmp_path / name).write_text("1 / 0")
    [run] = play("""
        import urllib3
        async def one(run):
            logging.getLogger("boto3_utils").info("mine")
            return open("rates.csv").read()
    """)("one")
    assert (run["result"], log_of(run)) == ("1 / 0", "INFO mine\n")


def test_a_handler_in_a_module_that_python_has_too_is_refused(app, tmp_path):
    (tmp_path / "mailbox.py").write_text("def job(run): ...")
    with pytest.raises(ConfigError, match="Python has a module 'mailbox' too"):
        app(config().replace("jobs:job", "mailbox:job"))


@both
def test_the_time_zone_in_env_is_the_jobs_own(app, apart):
    h = app(
        config(job="env: {TZ: JST-9}"), "import time\ndef job(run):\n    return time.localtime(0).tm_hour"
    )
    h.engine.owns_process, before = apart, time.localtime(0)
    h.send("s", "e")
    h.drain()
    processes._make_room(0)
    assert (h.runs()[0]["result"], time.localtime(0)) == (9, before)


def test_equal_arguments_are_equal_in_another_process(play):
    runs = play("""
        from dataclasses import dataclass
        from datetime import date
        @dataclass
        class Order:
            tags: list
        def one(run):
            order = Order([{f"tag{n}" for n in range(run.event.data)}])
            return run.once("key", lambda *_: os.getpid(), order, {date(2027, 1, 1): 1, 2: 2, "3": 3})
    """)
    [first] = runs("one", data=20)
    processes._make_room(0)
    assert runs("one", data=20)[0]["result"] == first["result"] > 0
    assert "other arguments" in runs("one", data=21)[0]["error"]


@pytest.mark.faults
def test_the_kill_does_not_wait_for_a_call_that_the_engine_is_making(play, monkeypatch, tmp_path):
    monkeypatch.setattr(processes, "GRACE", 0)
    runs = play(
        """
        def one(run):
            signal.alarm(0)
            with open(run.event.data, "w") as file:
                file.write(str(os.getpid()))
            run.last_success_at
        """,
        "1500ms",
    )
    pid, seen = tmp_path / "pid", []
    monkeypatch.setattr(
        "runbell.core.runs.slots.last_success_at",
        lambda *_: seen.append(eventually(lambda: is_gone(int(pid.read_text())), 10)),
    )
    assert (runs("one", data=str(pid))[0]["reason"], seen) == ("timeout", [True])


def test_a_signal_that_interrupts_an_operation_leaves_the_next_its_own_answer(play, monkeypatch):
    monkeypatch.setattr("runbell.core.runs.slots.last_success_at", lambda *_: time.sleep(0.1) or 5)
    [run] = play("""
        def one(run):
            signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            try:
                run.last_success_at
            except ZeroDivisionError:
                return run.now.year
    """)("one")
    assert run["result"] == 2027


def test_threads_share_a_run_and_a_fork_or_a_later_attempt_is_told_that_it_cannot(play):
    runs = play("""
        from concurrent.futures import ThreadPoolExecutor
        kept = []
        def one(run):
            if kept:
                return kept[0].now
            kept.append(run)
            if not (child := os.fork()):
                return run.now
            os.waitpid(child, 0)
            with ThreadPoolExecutor(4) as pool:
                return list(pool.map(lambda n: run.once(f"k{n}", int, n), range(8)))
    """)
    first, second = runs("one", "one")
    assert (first["result"], first["usage"]["actions"]) == (list(range(8)), 8)
    assert "attempt is over" in second["error"]


def test_a_crash_after_spending_keeps_the_cost_and_nothing_else(play):
    runs = play("""
        def one(run):
            if run.event.data:
                return dict(run.memory)
            run.memory["half"] = 1
            run.emit("s", "never")
            with run.reserve(tokens=50):
                run.spend(tokens=7)
                try:
                    run.postpone("1s")
                finally:
                    os._exit(1)
    """)
    [run] = runs("one")
    assert (run["reason"], run["usage"]["tokens"]) == ("crash", 7)
    assert runs("one", data=1)[0]["result"] == {}
    assert len(runs.h.api("GET", "/v1/events?source=s").json()["items"]) == 2


def test_a_process_that_died_idle_is_replaced_and_idle_ones_make_way_when_memory_is_short(play, monkeypatch):
    runs = play("one = two")
    first, other = (run["result"]["pid"] for run in runs("one", "two"))
    os.kill(first, 9)
    eventually(lambda: is_gone(first))
    assert (runs("one")[0]["status"], is_gone(other)) == ("succeeded", False)
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "16")
    runs("one")
    assert is_gone(other)


def test_a_poll_has_a_process_of_its_own_too(app, caplog):
    code = """
        import os, subprocess
        REGION = os.environ["REGION"]
        async def job(poll):
            subprocess.run(["echo", "from a child"])
            poll.cursor = (poll.cursor or 0) + 1
            if poll.cursor == 2 and not os.path.exists(died := __file__ + ".died"):
                os.mkdir(died), os._exit(7)
            yield {"id": f"{REGION}{poll.cursor}"}
    """
    yaml = "env: {REGION: eu}\nsources: {s: {poll: {handler: 'jobs:job', every: 5m, backlog: true}}}"
    h = app(yaml, code)
    h.engine.owns_process = True
    try:
        h.advance("6m")
    finally:
        processes._make_room(0)
    assert [each["id"] for each in h.api("GET", "/v1/events?source=s").json()["items"]] == ["eu2", "eu1"]
    assert "exited with status 7" in h.api("GET", "/v1/sources/s/rejections").text
    assert caplog.text.count("from a child") == 3


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ("{2FA: x}", "is not a variable's name"),
        ("{RUNBELL_TABLE: x}", "Runbell's own"),
        ("{AWS_SECRET_ACCESS_KEY: x}", "AWS_SECRET_ACCESS_KEY: AWS keys do not belong"),
        ("{KEY: {secret: key}}", "use run.secret"),
        ("{LIST: [1, 2]}", "expected text"),
        (r'{NUL: "a\0"}', "U+0000"),
        ("{LONG: %s}" % ("x" * 4096), "the limit is 4 KB"),
    ],
    ids=lambda each: each[:20],
)
def test_an_env_that_cannot_work_is_refused_with_the_cause(app, env, words):
    with pytest.raises(ConfigError) as refusal:
        app(config(job=f"env: {env}"))
    assert words in str(refusal.value)
