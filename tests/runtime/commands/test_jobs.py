"""Command jobs, through the real handlers and real processes. Each start costs time, so most are `faults`."""

import json
import sys
import threading
from pathlib import Path

import pytest

from tests.dev.client import eventually
from tests.jobs.test_processes import is_gone
from tests.runtime.commands.hosts import SECRET
from tests.runtime.commands.printed import assistant, init, item, result, stand_in, thread, turn

pytestmark = pytest.mark.on_both_hosts

slow = pytest.mark.faults
RETRY, FAILED, UNKNOWN = "waiting:retry", "dead:failed", "escalated:outcome_unknown"
CHILDREN = f"""
    echo "$RUNBELL_SCRATCH" > scratch
    mkdir -p "$RUNBELL_SCRATCH/locked/in" && chmod 0 "$RUNBELL_SCRATCH/locked"
    echo $$ > pids
    (trap '' TERM; exec sleep 100) & echo $! >> pids
    (env -i sleep 100 & echo $! >> pids)
    {sys.executable} -Sc 'import subprocess
print(subprocess.Popen(["sleep", "100"], start_new_session=True).pid)' >> pids
    touch ready
"""
"""Leaves a child that ignores SIGTERM, an orphan with no environment, and one in a session of its own."""


def assert_nothing_is_left(host):
    pids = [int(each) for each in host.read("pids").split()]
    assert len(pids) == 4
    eventually(lambda: all(map(is_gone, pids)), 2)
    assert not Path(host.read("scratch").strip()).parent.exists()


def spent(run):
    return run["usage"]["tokens"], run["usage"]["cost_microusd"]


def test_a_command_gets_its_arguments_as_written_the_run_and_its_secret(host):
    arguments = ["a b", "$HOME", "*", "; echo no", "", "{event.data}"]
    host.deploy(
        """
        printf '[%s]' "$@"; echo
        cat > given; pwd > folder; printf %s "$KEY" > key
        echo "$REGION $KEY" >&2
        ls -A "$RUNBELL_SCRATCH"
        echo '{"result": {"rows": 3}, "usage": {"tokens": 7, "cost_usd": 0.25}}' > "$RUNBELL_REPLY"
        """,
        {"command": ["./job.sh", *arguments], "env": {"KEY": {"secret": "key"}}},
        {"env": {"REGION": "eu", "KEY": "the workspace's"}},
        prompt="Go.",
        budget={"run": {"tokens": 50}},
    )
    run = host.run({"n": "$(touch pwned) é"})
    assert (run["state"], run["result"], spent(run)) == ("succeeded", {"rows": 3}, (7, 250_000))
    assert run["log"] == "[a b][$HOME][*][; echo no][][{event.data}]\neu [redacted]\n"
    assert (host.read("key"), host.read("folder").strip()) == (SECRET, str(host.folder))
    given = json.loads(host.read("given"))
    assert (given["id"], given["prompt"], given["events"]) == (run["id"], "Go.", None)
    assert (given["event"]["data"], given["budget_left"]["tokens"]) == ({"n": "$(touch pwned) é"}, 50)
    assert run["snapshot"]["command"] == ["./job.sh", *arguments]


def reply(text, then=""):
    return f"printf '{text}' > \"$RUNBELL_REPLY\"; {then}"


@slow
@pytest.mark.parametrize(
    ("script", "state", "outcome"),
    [
        ("true", "succeeded", None),
        (reply(r"\357\273\277 \r\n"), "succeeded", None),
        (reply(r'\357\273\277{\r\n "result": "é"\r\n}\r\n'), "succeeded", "é"),
        (reply(r"\377\376[\0001\000]\000"), "succeeded", [1]),
        (reply('{"rows": 1, "fail": true}'), "succeeded", {"rows": 1, "fail": True}),
        (reply("1", "exec >&- 2>&-; sleep 0.2"), "succeeded", 1),
        ("trap '' TERM; kill 0; " + reply("1"), "succeeded", 1),
        ("echo one; echo 'fatal: no remote' >&2; echo; exit 128", RETRY, "status 128: fatal: no remote"),
        ('echo "bad key $KEY"; exit 1', RETRY, "status 1: bad key [redacted]"),
        (reply('{"result": 1}', "exit 2"), RETRY, "exited with status 2"),
        (reply('{"resu', "exit 2"), RETRY, "exited with status 2"),
        (reply('{"retry": "not ready"}'), RETRY, "not ready"),
        (reply('{"fail": "no such account"}', "exit 1"), FAILED, "no such account"),
        (reply('{"usage": {"tokens": 51}}'), "dead:budget", "50 tokens"),
        (reply('{"usage": {"token": 1}}'), FAILED, "usage takes only"),
        (reply('{"resu'), FAILED, "reply cannot be read: the body is not JSON"),
        (reply("[" * 5000), FAILED, "nests deeper"),
        ('head -c 7000000 /dev/zero > "$RUNBELL_REPLY"', FAILED, "larger than 6 MB"),
        ('printf \'"%0300000d"\' 1 > "$RUNBELL_REPLY"', FAILED, "the limit is 256 KB"),
        ('mkfifo "$RUNBELL_REPLY"', FAILED, "not a plain file"),
        ("kill -9 $$", UNKNOWN, "the command was killed by SIGKILL"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_its_status_and_its_reply_end_the_attempt(host, script, state, outcome):
    job = {"env": {"KEY": {"secret": "key"}}}
    run = host.deploy(script, job, on_crash="escalate", budget={"run": {"tokens": 50}}).run()
    assert run["state"] == state
    assert run["result"] == outcome if state == "succeeded" else outcome in run["error"]


@slow
def test_the_log_says_why_a_reply_with_another_key_was_not_heeded(host):
    run = host.deploy(reply('{"retry": true, "retryAfter": 5}')).run()
    assert (run["state"], run["result"]) == ("succeeded", {"retry": True, "retryAfter": 5})
    assert "'retryAfter', so all of it is the result, and its `retry` has no effect" in run["log"]


@slow
def test_a_scratch_folder_is_removed_however_deep_it_is(host):
    deep = "import os\nfor _ in range(3000): os.mkdir('in'); os.chdir('in'); os.chmod('..', 0o500)"
    script = f'echo "$RUNBELL_SCRATCH" > scratch; cd "$RUNBELL_SCRATCH"; {sys.executable} -Sc "{deep}"'
    assert host.deploy(script).run()["state"] == "succeeded"
    assert not Path(host.read("scratch").strip()).parent.exists()


@slow
def test_a_retry_comes_when_it_asked_with_a_new_scratch_folder_and_usage_adds_up(host):
    host.deploy("""
        ls -A "$RUNBELL_SCRATCH"; touch "$RUNBELL_SCRATCH/left"; test -e "$RUNBELL_REPLY" && echo stale
        grep -q '"attempt":2' || later='"retry_after": "1h",'
        echo "{$later \\"usage\\": {\\"tokens\\": 5}}" > "$RUNBELL_REPLY"
        test -z "$later"
    """)
    assert host.run()["wake_at"].startswith("2027-01-01T01:00:00")
    host.h.advance("1h", outage=True)
    host.work()
    run = host.latest()
    assert (run["state"], run["attempts"], run["usage"]["tokens"]) == ("succeeded", 2, 10)
    assert not run["log"]


@slow
@pytest.mark.parametrize(
    ("content", "mode", "words"),
    [
        (None, 0, "there is no file ./job.sh"),
        (b"#!/bin/sh\n", 0o644, "./job.sh is not executable"),
        (b"#!/bin/sh\r\ntrue\r\n", 0o755, "the interpreter of ./job.sh is missing"),
        (b"true\n", 0o755, "./job.sh has no #! line"),
    ],
)
def test_a_program_that_cannot_start_says_why_and_is_not_retried(host, content, mode, words):
    host.deploy()
    (path := host.folder / "job.sh").unlink()
    if content:
        path.write_bytes(content)
        path.chmod(mode)
    run = host.run()
    assert (run["state"], words in run["error"]) == (FAILED, True), run["error"]


@slow
def test_a_program_that_is_not_installed_is_named(host):
    run = host.deploy(job={"command": ["no-such-program"]}).run()
    assert (run["state"], "no program 'no-such-program' on the" in run["error"]) == (FAILED, True)


@slow
def test_a_large_input_that_is_never_read_and_a_flood_of_output_hold_nothing_up(host):
    host.deploy('echo first; yes "$KEY" | head -n 400000; echo last', {"env": {"KEY": {"secret": "key"}}})
    run = host.run("a" * 3_000_000)
    log = run["log"]
    assert (run["state"], log[:6], log[-5:], len(log) < 66_000) == ("succeeded", "first\n", "last\n", True)
    assert ("characters left out" in log, "secret" in log) == (True, False)


@slow
def test_a_burst_is_given_whole(host):
    host.deploy("cat > given", debounce={"period": "5s"})
    host.run(1), host.run(2)
    host.h.advance("5s", outage=True)
    host.work()
    assert [each["data"] for each in json.loads(host.read("given"))["events"]] == [1, 2]


@slow
def test_it_is_given_none_of_runbells_own_variables(host, monkeypatch):
    monkeypatch.setenv("RUNBELL_TOKEN", "a-token")
    monkeypatch.setenv("RUNBELL_SECRET_OTHER", "another job's")
    host.deploy("env > variables").run()
    names = {line.partition("=")[0] for line in host.read("variables").splitlines()}
    own = {"RUNBELL_PROCESS", "RUNBELL_REPLY", "RUNBELL_SCRATCH"}
    assert ({name for name in names if name.startswith("RUNBELL_")}, "PATH" in names) == (own, True)


@slow
def test_children_that_hold_its_output_open_end_with_it(host):
    assert host.deploy(CHILDREN).run()["state"] == "succeeded"
    assert_nothing_is_left(host)


@slow
def test_a_timeout_leaves_nothing_and_counts_what_was_reported(host):
    script = CHILDREN + reply('{"usage": {"tokens": 9}}', "echo working; sleep 100")
    run = host.deploy(script, timeout="3s", on_crash="escalate").run()
    assert (run["state"], "timeout of 3s" in run["error"], run["usage"]["tokens"]) == (UNKNOWN, True, 9)
    assert run["log"] == "working\n"
    assert_nothing_is_left(host)


@slow
def test_nothing_is_left_when_the_process_that_watches_it_is_killed(host):
    assert host.deploy(CHILDREN + "kill -9 $PPID; sleep 100", on_crash="escalate").run()["state"] == UNKNOWN
    assert_nothing_is_left(host)


@slow
@pytest.mark.on_lambda("a runner learns of it as it renews, which runner/test_live.py shows")
def test_a_cancel_stops_it(host):
    host.deploy(CHILDREN + "sleep 30; touch finished")

    def cancel():
        eventually((host.folder / "ready").exists)
        host.h.api("POST", f"/v1/runs/{host.h.runs()[0]['id']}/cancel")

    (person := threading.Thread(target=cancel)).start()
    run = host.run()
    person.join()
    assert (run["state"], (host.folder / "finished").exists()) == ("cancelled", False)
    assert_nothing_is_left(host)


CLAUDE = {"protocol": "claude"}
CODEX = {"protocol": "codex", "price": {"input": 2, "cached_input": 0.5, "output": 10}}
GOING_ON = "sleep 30; touch finished"


def test_claude_is_briefed_as_an_agent_is_and_each_token_counts_once(host):
    (host.folder / "spec.md").write_text("Fix it. Done when it is fixed.")
    call = {"type": "tool_use", "id": "call", "name": "Bash", "input": {"command": "ls"}}
    answer = {"type": "tool_result", "tool_use_id": "call", "content": f"found {SECRET}"}
    script = stand_in(
        "cat > given; echo 'npm warn: not JSON'",
        init(),
        assistant("a", content=[{"type": "text", "text": "Looking."}]),
        "sleep 0.05",
        assistant("a", content=[call]),
        {"type": "user", "message": {"content": [answer]}},
        result((1000, 150, 0.00525), (400, 50, 0.001)),
    )
    run = host.deploy(script, CLAUDE | {"spec": "spec.md"}, prompt="Be brief.").run({"title": "</event>"})
    assert (run["state"], run["result"], spent(run)) == ("succeeded", "Fixed.", (1600, 6250))
    given = host.read("given")
    assert given.startswith("Fix it. Done when it is fixed.\n\nBe brief.\n\nYou are working unattended")
    assert given.endswith('"data":{"title":"\\u003c/event>"}}\n</event>\n')
    assert run["history"][0]["transcript"][2:] == [
        {"role": "model", "text": "Looking.", "tokens": 1100, "cost_microusd": 4500},
        {"role": "model", "calls": 'Bash({"command":"ls"})'},
        {"role": "tool", "name": "Bash", "result": "found [redacted]"},
    ]
    assert (run["log"].startswith("npm warn"), SECRET in run["log"]) == (True, False)


@slow
@pytest.mark.parametrize(
    ("last", "state", "words"),
    [
        ([result(subtype="error_max_turns"), "exit 1"], FAILED, "error_max_turns"),
        ([result(subtype="error_max_budget_usd"), "exit 1"], "dead:budget", "error_max_budget_usd"),
        ([result(subtype="error_during_execution", errors=["a", "b"])], RETRY, "execution: a; b"),
        ([result(is_error=True, result="API Error: 529")], RETRY, "claude failed: API Error: 529"),
        ([result(), "echo 'push refused' >&2; exit 1"], RETRY, "status 1: push refused"),
        (["exit 1"], RETRY, "the command exited with status 1"),
        (["exit 0"], FAILED, "without the line that ends claude's work"),
        (["kill -9 $$"], UNKNOWN, "killed by SIGKILL"),
    ],
)
def test_however_claude_fails_what_it_had_reported_is_charged(host, last, state, words):
    run = host.deploy(stand_in(assistant("a"), *last), CLAUDE, on_crash="escalate").run()
    assert (run["state"], spent(run), words in run["error"]) == (state, (1100, 4500), True), run["error"]


@slow
def test_a_timeout_keeps_claudes_usage_and_transcript(host):
    run = host.deploy(stand_in(assistant("a"), GOING_ON), CLAUDE, timeout="4s").run()
    assert (run["state"], spent(run)) == (RETRY, (1100, 4500))
    assert [each["role"] for each in run["history"][0]["transcript"]] == ["instructions", "event", "model"]


@slow
def test_a_huge_line_and_a_last_line_with_no_end_lose_no_usage(host):
    huge = """printf '{"type":"user","x":"'; head -c 20000000 /dev/zero | tr '\\0' a; echo '"}'"""
    last = f"printf %s '{json.dumps(result((2000, 200, 0.009)))}'"
    run = host.deploy(stand_in(assistant("a"), huge, last), CLAUDE).run()
    assert (run["state"], spent(run), len(run["log"]) < 66_000) == ("succeeded", (2200, 9000), True)


DAILY = {"budget": {"daily": {"cost_usd": 0.01}}}


@slow
@pytest.mark.parametrize(
    ("where", "state"),
    [
        ({"budget": {"run": {"tokens": 3000}}}, "dead:budget"),
        ({"budget": {"run": {"cost_usd": 0.01}}}, "dead:budget"),
        (DAILY, "waiting:budget"),
        ({"job": DAILY}, "waiting:budget"),
        ({"top": DAILY}, "waiting:budget"),
    ],
    ids=["run's tokens", "run's cost", "trigger", "job", "workspace"],
)
def test_claude_is_stopped_with_its_children_when_it_passes_a_cap(host, where, state):
    script = stand_in(CHILDREN, assistant("a"), assistant("b"), "sleep 0.3", assistant("c"), GOING_ON)
    run = host.deploy(script, **where | {"job": CLAUDE | where.get("job", {})}).run()
    assert (run["state"], spent(run), (host.folder / "finished").exists()) == (state, (3300, 13_500), False)
    assert host.h.api("GET", "/v1/usage").json()["workspace"]["daily"]["cost_microusd"] == 13_500
    assert_nothing_is_left(host)


@slow
def test_a_runs_cap_covers_all_its_attempts(host):
    script = stand_in(assistant("a"), result((1000, 100, 0.0045), subtype="error_during_execution"))
    assert host.deploy(script, CLAUDE, budget={"run": {"tokens": 2000}}).run()["state"] == RETRY
    host.h.advance("10s", outage=True)
    host.work()
    assert (host.latest()["state"], spent(host.latest())) == ("dead:budget", (2200, 9000))


@slow
@pytest.mark.parametrize(
    ("job", "lines"),
    [(CLAUDE, [result((1000, 100, 0.02))]), (CODEX, turn(5000, out=1000))],
    ids=["claude", "codex"],
)
def test_work_that_passes_a_daily_cap_as_it_ends_is_not_done_again_and_the_next_run_waits(host, job, lines):
    run = host.deploy(stand_in(*lines, "sleep 0.3"), job, **DAILY).run()
    assert (run["state"], run["usage"]["cost_microusd"]) == ("succeeded", 20_000)
    assert (host.run()["state"], host.latest()["attempts"]) == ("waiting:budget", 0)


@slow
@pytest.mark.parametrize(
    ("cap", "last", "state", "cost"),
    [(1, result((1000, 100, 0.002)), "succeeded", 2000), (0.02, GOING_ON, "dead:budget", 22_500)],
    ids=["ends", "stopped"],
)
def test_a_model_with_no_known_price_is_judged_dear_until_claude_says_what_it_cost(
    host, cap, last, state, cost
):
    script = stand_in(assistant("a", model="claude-unheard-of"), "sleep 0.5", last)
    run = host.deploy(script, CLAUDE, budget={"run": {"cost_usd": cap}}).run()
    assert (run["state"], spent(run)) == (state, (1100, cost))


@slow
def test_codex_gives_its_last_message_and_is_charged_by_its_price(host):
    ran = item("command_execution", command="ls", aggregated_output="a.py", exit_code=0, status="completed")
    started, *rest = turn(1000, cached=600)
    script = stand_in(
        "cat > given", thread(), started, {"type": "error", "message": "Reconnecting"}, ran, *rest
    )
    run = host.deploy(script, CODEX).run({"n": 1})
    assert (run["state"], run["result"], spent(run)) == ("succeeded", "Fixed.", (1100, 800 + 300 + 1000))
    assert '"data":{"n":1}' in host.read("given")
    assert run["history"][0]["transcript"][2:] == [
        {
            "role": "tool",
            "name": "command_execution",
            "calls": '{"command":"ls","exit_code":0}',
            "result": "a.py",
        },
        {"role": "model", "text": "Fixed."},
    ]


@slow
@pytest.mark.parametrize(
    ("lines", "budget", "state", "words"),
    [
        (
            [{"type": "turn.failed", "error": {"message": "quota"}}, "exit 1"],
            {},
            RETRY,
            "codex failed: quota",
        ),
        ([*turn(), GOING_ON], {"run": {"tokens": 1000}}, "dead:budget", "1000 tokens"),
        ([*turn(), "sleep 0.3", turn()[0], GOING_ON], {"daily": {"tokens": 1000}}, "waiting:budget", "daily"),
    ],
    ids=["fails", "run", "daily"],
)
def test_codex_is_judged_when_a_turn_ends(host, lines, budget, state, words):
    run = host.deploy(stand_in(thread(), *lines), CODEX, budget=budget).run()
    assert (run["state"], (host.folder / "finished").exists()) == (state, False)
    assert words in (run["error"] or run["note"])


@slow
@pytest.mark.parametrize("once", [{"retry": {"attempts": 1}}, {"on_crash": "escalate"}])
def test_work_that_must_not_be_repeated_is_not_begun_again_after_an_hourly_cap(host, once):
    script = stand_in(assistant("a"), "sleep 100")
    run = host.deploy(script, {"protocol": "claude"}, budget={"hourly": {"tokens": 500}}, **once).run()
    assert (run["state"], "hourly" in run["error"]) == ("dead:budget", True)


@slow
def test_a_guess_is_charged_though_the_process_that_made_it_is_killed(host):
    script = stand_in(assistant("a", 100_000, 0, model="claude-next"), "sleep 3; kill -9 $PPID")
    run = host.deploy(script, {"protocol": "claude"}, budget={"daily": {"cost_usd": 50}}).run()
    assert (run["history"][0]["outcome"], spent(run)) == ("crash", (100_000, 1_500_000))


@slow
def test_a_secret_is_hidden_line_by_line_and_though_standard_error_breaks_in(host):
    lines = ["-----BEGIN KEY-----", "dummy-first-line", "dummy-second-line"]
    script = f"""
        echo $KEY; printf '%s' "$KEY" | sed 's/$/\\r/'; echo
        printf {SECRET[:12]}; sleep 0.2; echo between >&2; sleep 0.2; printf {SECRET[12:]}
    """
    job = {"protocol": "codex", "connections": ["key", "pem"]}
    host.deploy(script, job | {"env": {"KEY": {"secret": "pem"}, "OTHER": {"secret": "key"}}})
    host.h.set_secret("pem", "\n".join(lines))
    log = host.run()["log"]
    assert ([each for each in (*lines, SECRET[:12]) if each in log], log.count("[redacted]")) == ([], 7)


@slow
def test_a_timeout_ends_a_child_that_has_its_own_session_and_environment(host):
    code = "import subprocess as s; p = s.Popen(['/bin/sleep', '100'], env={}, start_new_session=True)"
    host.deploy(f'{sys.executable} -Sc "{code}; print(p.pid, flush=True); p.wait()"', timeout="3s")
    pid = int(host.run()["log"].split()[0])
    eventually(lambda: is_gone(pid), 2)


@slow
def test_its_env_is_its_own_and_python_has_the_apps_dependencies(host, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    host.deploy("echo $PYTHONHOME; PYTHONHOME= python3 -c 'import runbell'", {"env": {"PYTHONHOME": "/none"}})
    run = host.run()
    assert (run["state"], run["log"]) == ("succeeded", "/none\n")
