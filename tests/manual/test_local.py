"""The script of docs/local.md, as it is printed there."""

import re
import subprocess
import sys

import pytest

from tests.manual.pages import example


@pytest.mark.faults
def test_the_script_starts_a_stack_with_two_workers(tmp_path):
    (tmp_path / "runbell.yaml").write_text(example("jobs", "Writing jobs", "yaml"))
    (tmp_path / "jobs.py").write_text(example("jobs", "Writing jobs", "python"))
    (tmp_path / "script.py").write_text(example("local", "In a script", "python"))
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"^http://127\.0\.0\.1:\d+ \S+ \[\d+, \d+.*\] \[\]$", done.stdout, re.M), done.stdout
