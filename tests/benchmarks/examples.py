"""Examples and the harness's files and mail, on small and large inputs."""

import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from email.message import EmailMessage
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from runbell.cli import saving
from runbell.cli.output import Output
from runbell.cli.target import Target
from runbell.testing import Harness
from runbell.testing.examples import run_examples
from tests.benchmarks import sample
from tests.benchmarks.rows import Row
from tests.support import counting

MB = 1024 * 1024
YAML = """
sources:
  s: {}
  drops: {s3: {bucket: drops}}
  inbox: {email: {bucket: mail, allow_from: ["*"]}}
jobs:
  j: {handler: "jobs:job", connections: [key], examples: examples}
triggers:
  t: {source: s, job: j}
  mailed: {source: inbox, job: j}
"""
CODE = """
def job(run):
    for number in range(run.event.data.get("steps", 0)):
        run.step(f"step {number}", dict, number=number)
    return [len(run.attachment(each)) for each in run.event.data.get("attachments", ())]
"""


def _cpu(work: Callable[[], object]) -> float:
    with patch("sys.stdout"):
        started = time.process_time()
        work()
        return (time.process_time() - started) * 1000


def _mail(size: int) -> bytes:
    mail = EmailMessage()
    mail["From"] = "ada@example.com"
    mail.set_content("Attached.")
    mail.add_attachment(random.Random(0).randbytes(size), "application", "pdf", filename="a.pdf")
    return mail.as_bytes()


def _rows(count: int) -> dict[str, object]:
    return {"rows": [{"id": n, "name": f"customer {n}", "total": "240.00"} for n in range(count)]}


def _save(h: Harness, name: str) -> Row:
    with patch("sys.stdout"):
        h.drain()
    run = h.runs()[-1]["id"]

    def call(_, method, path, *rest):
        return h.api(method, f"/v1/{path}").json()

    with patch.object(Target, "_call", call), counting(h) as calls:
        cpu = _cpu(partial(saving.save_example, Output(), Target(), run, Path("saved", name)))
    note = f"with the API's own work: {calls.total()} AWS calls"
    return Row(f"`--save-example`, {name}", cpu, "ms", note=note)


def _test(what: str, files: dict[str, bytes]) -> Row:
    for old in Path("examples").iterdir():
        old.unlink()
    for name, content in files.items():
        Path("examples", name).write_bytes(content)
    results = []
    cpu = _cpu(lambda: results.extend(run_examples("runbell.yaml")))
    assert [each.diff for each in results] == [""] * len(files), results
    return Row(f"`runbell test`, {what}", cpu, "ms")


def examples() -> Iterator[Row]:
    """Examples, files and mail, CPU once the modules are loaded"""
    with TemporaryDirectory() as folder, chdir(folder):
        sample.write_app(Path(folder), YAML, CODE)
        Path("examples").mkdir()
        with Harness("runbell.yaml", secrets={"key": sample.SECRET}) as h:
            _cpu(lambda: (h.drop("drops", "warm", b""), h.mail("inbox", _mail(1)), h.drain()))
            for label, size in (("1 KB", 1024), ("25 MB", 25 * MB)):
                yield Row(f"`h.drop`, {label}", _cpu(partial(h.drop, "drops", "a", bytes(size))), "ms")
                yield Row(f"`h.mail`, {label}", _cpu(partial(h.mail, "inbox", _mail(size))), "ms")
                yield _save(h, f"a mail of {label}.json")
            for label, data in {
                "1 KB": _rows(20),
                "1 MB": _rows(20_000),
                "100 steps": {"steps": 100},
                "1,000 steps": {"steps": 1000},
            }.items():
                _cpu(partial(h.send, "s", "e", data))
                yield from (_save(h, f"{label}.{suffix}") for suffix in ("json", "yaml"))
        small = json.dumps({"event": {"data": _rows(20)}, "expect": []}).encode()
        for count in (1, 100):
            yield _test(f"{count} of 1 KB", {f"{n}.json": small for n in range(count)})
        for file in sorted(Path("saved").iterdir()):
            yield _test(file.name, {file.name: file.read_bytes()})


SECTIONS = {"examples": examples}
