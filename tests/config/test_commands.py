import pytest


def job_of(loaded):
    return loaded.workspaces[0]["jobs"]["j"]


def test_arguments_are_as_written_and_a_secret_takes_a_variables_place(load):
    job = job_of(
        load("""
env: {KEY: plain, REGION: eu}
jobs:
  j:
    command: [sleep, 1.10, True, 007, "", -1, "$${HOME}"]
    connections: [api]
    env: {KEY: {secret: api}}
""")
    )
    assert job["command"] == ["sleep", "1.10", "True", "007", "", "-1", "${HOME}"]
    assert (job["env"], job["secret_env"]) == ({"REGION": "eu"}, {"KEY": "api"})


def test_the_version_follows_its_script_but_not_its_line_ends_or_its_data(load, tmp_path):
    def version(script, data):
        (tmp_path / "run.py").write_bytes(script)
        (tmp_path / "state.db").write_text(data)
        return job_of(load("jobs: {j: {command: [python3, run.py, state.db]}}"))["version"]

    assert version(b"a\n", "1") == version(b"a\r\n", "2") != version(b"b\n", "1")


@pytest.mark.parametrize("script", [b"#!/bin/sh\r\ntrue\r\n", b"\xef\xbb\xbf#!/bin/sh\n"])
def test_a_script_that_was_saved_on_windows_is_refused(problems, tmp_path, script):
    (tmp_path / "go").write_bytes(script)
    (tmp_path / "go").chmod(0o755)
    [problem] = problems("jobs:\n  j:\n    command: [./go]")
    assert (problem.line, problem.fix) == (3, "Save it with LF line ends and no byte order mark.")


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("command: [claude, -p]", "no budget counts what claude uses"),
        ("command: [./made], runner: a", "no file"),
    ],
)
def test_what_may_be_meant_is_a_warning(load, job, words):
    [warning] = load(f"jobs: {{j: {{{job}}}}}").warnings
    assert words in warning.message


def test_a_cost_cap_on_codex_needs_a_price(load, problems):
    text = """
budget: {daily: {cost_usd: 5}}
jobs: {j: {protocol: codex, command: [codex, exec, --json%s}}
triggers: {t: {cron: "@daily", job: j}}
"""
    for unpriced in ("]", ", -m, unheard-of]"):
        [problem] = problems(text % unpriced)
        assert (problem.line, "codex reports no dollars" in problem.message) == (4, True)
    for priced in (", --model, gpt-5-codex]", "], price: {input: 1, output: 8}"):
        assert load(text % priced).warnings == []
    assert (
        "claude or codex" in problems("jobs: {j: {command: [ls], price: {input: 1, output: 8}}}")[0].message
    )
