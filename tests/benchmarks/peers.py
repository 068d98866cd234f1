"""The same work on `runbell dev` and on DBOS, one after the other, judged from what the jobs record."""

import ast
import os
import subprocess
import sys
from collections.abc import Iterator

from tests.benchmarks import deployed
from tests.benchmarks.rows import Row

POSTGRES = "RUNBELL_BENCH_POSTGRES"
"""Names a PostgreSQL database on loopback that DBOS may fill."""
DBOS = "dbos==3.9.0"
TURNS = 3


def _play(*command: str) -> dict[str, float]:
    notes = deployed.scratch() / "peer-notes"
    notes.write_text("")
    done = subprocess.run(
        command,
        cwd=deployed.HERE / "baseline",
        env=os.environ | {"NOTES": str(notes), "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return ast.literal_eval(done.stdout[done.stdout.rindex("{") :])


def peers() -> Iterator[Row]:
    """Under a limit of 5, beside DBOS polling each 20 ms

    The median of three turns each, with six workers. The jobs for "slots busy" take half a second. Empty
    runs fill the machine's cores, mostly with the emulator's HTTP, so that row says nothing of AWS.
    """
    own, theirs = [], []
    for _ in range(TURNS):
        own.append(_play(sys.executable, "with_runbell.py"))
        if url := os.environ.get(POSTGRES):
            apart = (os.environ["UV"], "run", "--no-project", "--isolated", "--with", DBOS)
            theirs.append(_play(*apart, "python", "with_dbos.py", url, "0.02"))
    for name in own[0]:
        ours, others = (sorted(each[name] for each in figures) for figures in (own, theirs))
        note = f"DBOS {others[TURNS // 2]:g}" if others else f"DBOS skipped: {POSTGRES} is not set"
        target = {"at_least": 120} if name == "empty runs a second" else {}
        yield Row(name.capitalize(), ours[TURNS // 2], note=f"{ours[0]:g} to {ours[-1]:g}; {note}", **target)


SECTIONS = {"peers": peers}
