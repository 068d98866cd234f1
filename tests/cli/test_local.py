import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from runbell.cli.app import build
from tests.support import config


def python(code, *arguments, **options):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, **options)


def test_next_gives_a_json_list_of_utc_times_or_the_schedule_in_words(runbell):
    line = "next '0 7 * * thu' --timezone Europe/London --after 2027-03-20T00:00:00Z --count 2"
    assert runbell(line, "--json").json() == ["2027-03-25T07:00:00Z", "2027-04-01T06:00:00Z"]
    assert "At 07:00, only on Thursday" in (text := runbell(line).out)
    assert "Thu 01 Apr 2027 07:00 BST" in text
    assert "on day 1 of the month" in runbell("next @monthly").out
    assert "not always 45 minutes apart" in runbell("next '*/45 * * * *'").out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("'0 0 30 2 *'", "never fires"),
        ("'* * * * * *'", "not five"),
        ("@daily --timezone Mars/Base", "not a time zone"),
        ("@daily --timezone Europe", "not a time zone"),
        ("@daily --after tomorrow", "ISO 8601"),
    ],
)
def test_next_refuses_in_one_line(runbell, line, cause):
    ran = runbell(f"next {line} --json", code=2)
    assert cause in ran.err
    assert (ran.out, ran.err.count("\n")) == ("", 1)


def test_validate_finds_the_file_and_reports_each_problem_with_its_line(runbell, tmp_path):
    assert "--config" in runbell("validate", code=1).err
    (folder := tmp_path / "functions/app").mkdir(parents=True)
    (folder / "runbell.yaml").write_text(config())
    (folder / "jobs.py").write_text("def job(run): pass")
    assert "1 source, 1 job, 1 trigger" in runbell("validate").out
    (tmp_path / "runbell.yaml").write_text("sources:\n  s: {provder: github}\n")
    ran = runbell("validate --json", code=1)
    assert [each["line"] for each in ran.json()["problems"]] == [2]
    assert "runbell.yaml:2:" in ran.err
    assert "runbell.yaml:2:" in runbell("dev --port 0", code=1).err
    assert runbell("validate --config functions/app/runbell.yaml --json").json()["valid"]


def test_a_new_app_passes_its_examples_and_upgrade_keeps_an_edit(runbell, tmp_path, monkeypatch):
    assert "app/runbell.yaml" in runbell("init app --json").json()["files"]
    assert "already has" in runbell("init app", code=1).err
    monkeypatch.chdir(app := tmp_path / "app")
    assert runbell("test --json").json()["passed"] == 1
    (app / "jobs.py").write_text("def greet(run):\n    print('noise')\n    return 'wrong'\n")
    assert "0 passed, 1 failed" in runbell("test", code=1).out
    assert "already" in runbell("upgrade").out
    with (app / "template.yaml").open("a") as file:
        file.write("# mine\n")
    assert "-# mine" in runbell("upgrade", code=1).out
    assert runbell("upgrade --force --json").json()["replaced"] == ["template.yaml"]


def test_every_command_takes_json():
    def leaves(command):
        children = getattr(command, "commands", {}).values()
        return [leaf for child in children for leaf in leaves(child)] or [command]

    assert all(any("--json" in option.opts for option in leaf.params) for leaf in leaves(build()))


def test_help_loads_nothing_slow():
    slow = "{'boto3', 'botocore', 'pydantic', 'rich', 'croniter', 'urllib3', 'httpx2', 'ruamel'}"
    check = f"import atexit, sys; atexit.register(lambda: print({slow} & set(sys.modules)))"
    done = python(f"{check}; from runbell.cli import main; main()", "--help")
    assert "doctor" in done.stdout
    assert done.stdout.endswith("set()\n")


@pytest.mark.parametrize(("missing", "command"), [("typer", "--help"), ("watchfiles", "dev"), ("mcp", "mcp")])
def test_without_the_extra_it_says_what_to_install(missing, command):
    done = python(
        f"import sys; sys.modules[{missing!r}] = None; from runbell.cli import main; main()", command
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert 'pip install "runbell[dev] @ file://' in done.stderr


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "runbell", "next", "@daily"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("rep", "replay"),
        ("proposals ap", "approve"),
        ("runs --unr", "--unresolved"),
        ("events --sou", "--source"),
    ],
)
def test_the_shell_completes(runbell, monkeypatch, typed, offered):
    monkeypatch.setenv("_RUNBELL_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"runbell {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert runbell("").out.split() == [offered]


def test_version(runbell):
    declared = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["version"]
    assert runbell("--version").out == f"runbell {declared}\n"
