"""The functions as they are built for deployment, each in its own process, against a loopback emulator."""

import atexit
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path

from runbell.aws.clients import Clients
from runbell.config import loader
from runbell.core.deploy import apply
from runbell.core.store import secrets
from runbell.core.store.engine import Engine
from runbell.dev.emulator import Emulator
from runbell.dev.provision import provision
from runbell.project import build
from tests.benchmarks import sample

HERE = Path(__file__).parent
# Where `make setup` puts it. Make's own `UV` is relative, and some sections run in another folder.
os.environ["UV"] = str(HERE.parents[1] / ".uv-venv/bin/uv")


@cache
def scratch() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="runbell-bench-"))
    atexit.register(shutil.rmtree, folder)
    return folder


@cache
def python() -> str:
    return build.runtime_python()


@cache
def artifact(name: str) -> Path:
    with redirect_stdout(None):  # It would print the artifact's size into a table.
        build.build(name, scratch() / name, sample.write_app(scratch() / "app"))
    return scratch() / name


@cache
def baseline(precompiled: bool) -> Path:
    """Stock `sam build` installs the requirements beside the code and leaves out bytecode."""
    target = scratch() / f"baseline-{precompiled}"
    if precompiled:
        shutil.copytree(baseline(False), target, copy_function=os.link)
        build._precompile(target)
    else:
        build._install(target, build._locked(), "--constraints", "-", "boto3", "aws-lambda-powertools")
        shutil.copytree(HERE / "baseline", target, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__py*"))
    return target


@contextmanager
def stack(
    yaml: str = sample.YAML, module: str = "ministack", code: str = sample.CODE, **options
) -> Iterator[Engine]:
    """An engine on ministack with `yaml` applied. Its settings are a function's whole environment."""
    emulator = Emulator(scratch(), module=module)
    try:
        emulator.wait()
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        clients = Clients(endpoint_url=emulator.url, region_name="us-east-1", **keys)
        settings = emulator.variables | provision(clients) | for_baseline(clients)
        settings |= {"RUNBELL_APP": "app"}
        engine = Engine(settings, clients, **options)
        applied = sample.write_app(scratch() / "applied", yaml, code)
        apply.definitions(engine, loader.load(applied).workspaces)
        secrets.write(engine, "default", "orders", sample.SECRET)
        yield engine
    finally:
        emulator.process.kill()
        emulator.process.wait()


def for_baseline(clients: Clients) -> dict[str, str]:
    clients("dynamodb").create_table(
        TableName="idempotency",
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
    )
    queue = clients("sqs").create_queue(QueueName="baseline")["QueueUrl"]
    return {"IDEMPOTENCY_TABLE": "idempotency", "QUEUE_URL": queue, "WEBHOOK_SECRET": sample.SECRET}


class Function:
    """One execution environment. `-S` hides this machine's packages, and `-B` plays the read-only folder."""

    def __init__(self, folder: Path, module: str, environ: dict[str, str]) -> None:
        self.log = Path(tempfile.mkdtemp(dir=scratch())) / "log"
        ours, theirs = os.pipe()
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                [python(), "-SB", HERE / "invoke.py", module],
                cwd=folder,
                env={"HOME": str(scratch()), "BENCH_REPLIES": str(theirs), **environ},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[theirs],
                text=True,
            )
        os.close(theirs)
        self._replies = os.fdopen(ours)

    def __enter__(self) -> "Function":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
        self._replies.close()

    def __call__(self, event: dict) -> dict:
        """CPU ms (`cpu`, `less_http`, `since_start`), peak `memory` in MB, and the `reply`."""
        print(json.dumps(event), file=self._process.stdin, flush=True)
        line = self._replies.readline()
        answer = json.loads(line) if line else {"reply": {"statusCode": 500}}
        if answer["reply"].get("statusCode", 200) >= 300 or answer["reply"].get("batchItemFailures"):
            raise RuntimeError(f"{answer['reply']}\n{self.log.read_text()[-3000:]}")
        return answer
