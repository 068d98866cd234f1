"""Each command, as a process of its own."""

import json
import os
import re
import resource
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

from runbell.aws.clients import Clients
from runbell.core.store import tokens
from runbell.dev.emulator import without_aws
from runbell.dev.stack import Stack
from tests.benchmarks import sample
from tests.benchmarks.rows import Row, amount
from tests.benchmarks.workspace import CODE, SCALES, workspace, yaml
from tests.cli.outputs import outputs

# What follows a `|` is left out of the row's name.
LOCAL = ["--help", "next | @daily --count {five}", "validate", "test", "init | new", "upgrade | new"]
LOCAL += ["run | j0 @data.json", "run --example | examples/0.json j0", "--version"]
LOCAL += ["next --every | 90m --start 2027-01-01T00:00:00Z --count {five}"]
DURABLE = [
    *("steps | {asleep}", "questions", "questions {question}", "answer | {question} chase"),
    *("run --from-run | {asleep} j2", "wake | {asleep}", "runners"),
]
BY_TOKEN = [
    *("whoami", "runs", "runs {dead}", "runs --group error", "events", "cases | s1", "triggers"),
    *("triggers show | t0", "jobs", "sources", "sources rejections | orders", "monitors", "usage", "alerts"),
    "counts",
    *("logs", "logs {dead}", "logs {dead} -f"),
    "triggers activity | t0",
    "runs {dead} --save-example | saved.yaml",
    *("endpoints", "proposals", "proposals show | {good}", "templates", "openapi"),
    "failures",
    *("send | orders @data.json", "events replay | --trigger t1"),
    *("replay | --trigger t1 --status dead", "cancel | --trigger t1 --status queued"),
    *("dismiss | --trigger t1 --status dead", "settle | j0 {key} --happened"),
    *("triggers create | made --job j0 --cron @daily", "triggers update | made --cron @weekly"),
    *(
        "triggers backfill | made --since 70d",
        "triggers test | t0 --data @data.json",
        "triggers run | t0 --data @data.json",
        "triggers archive | made",
    ),
    *(
        "memory set | j0 note @data.json",
        "memory list | j0",
        "memory get | j0 note",
        "memory delete | j0 note",
    ),
    *("events --id | none", "events --entity | none"),
    *("pause | --all", "resume", "process"),
    *("proposals approve | {good} --yes", "proposals reject | {bad}", "proposals retry | {lost}"),
    *("proposals dismiss | {lost2}", "endpoints add | other https://other.example/in"),
    *("endpoints rotate | other", "endpoints remove | other"),
]
BY_STACK = [
    *("secret set | spare", "secret list", "secret delete | spare"),
    *("token create | ci", "token list", "token revoke | ci", "doctor"),
]


def _cpu(words: list[str], folder: Path, environ: dict[str, str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "runbell", *words]
    done = subprocess.run(command, cwd=folder, env=environ, input="a-value", capture_output=True, text=True)
    # The doctor finds that nobody is subscribed.
    assert done.returncode in ((0, 1) if words[0] == "doctor" else (0,)), (words, done.stdout, done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000


def _each(lines: list[str], folder: Path, environ: dict[str, str], aim: str = "", **ids) -> dict[str, float]:
    return {
        re.sub("{.*}", "ID", line.partition(" | ")[0]): _cpu(
            shlex.split(f"{line.replace('|', '')} {aim}".format(**ids)), folder, environ
        )
        for line in lines
    }


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


@contextmanager
def serving(h) -> Iterator[str]:
    @Request.application
    def answer(request):
        reply = h.request(
            request.method, request.environ["RAW_URI"], request.get_data(), dict(request.headers)
        )
        return Response(reply.text, reply.status)

    server = make_server("127.0.0.1", 0, answer, request_handler=_Quiet)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        url = h.engine.settings["RUNBELL_PUBLIC_URL"] = f"http://127.0.0.1:{server.port}"
        yield url
    finally:
        server.shutdown()


def _write_app(folder: Path, scale: int) -> None:
    sample.write_app(folder, yaml(scale).replace("j0: {", "j0: {examples: examples, "), CODE)
    (folder / "examples").mkdir()
    for n in range(3 * scale):
        data = json.loads(sample.order(n))
        example = {"event": {"type": "order", "data": data}, "expect": {"order": data["order"]}}
        (folder / f"examples/{n}.json").write_text(json.dumps(example))
    (folder / "data.json").write_bytes(sample.order(0, scale * sample.KB))


def _describe(stack: Stack) -> None:
    """Give the local stack the outputs of a deployed one, so that `--stack` finds it."""
    at = {"endpoint_url": stack.variables["AWS_ENDPOINT_URL"], "region_name": "us-east-1"}
    template = {
        "Resources": {"RunsDlq": {"Type": "AWS::SQS::Queue"}},
        "Outputs": {key: {"Value": value} for key, value in outputs(stack.url, stack.variables).items()},
    }
    cloudformation = Clients(**at, aws_access_key_id="test", aws_secret_access_key="test")("cloudformation")
    cloudformation.create_stack(StackName="bench", TemplateBody=json.dumps(template))
    cloudformation.get_waiter("stack_create_complete").wait(StackName="bench", WaiterConfig={"Delay": 1})


def _environ() -> dict[str, str]:
    kept = {name: value for name, value in without_aws(os.environ).items() if not name.startswith("RUNBELL_")}
    return kept | {"AWS_EC2_METADATA_DISABLED": "true", "RUNBELL_SECRET_ORDERS": sample.SECRET}


def _measure(scale: int) -> dict[str, float]:
    environ = _environ()
    with TemporaryDirectory() as name:
        _write_app(folder := Path(name), scale)
        times = _each(LOCAL, folder, environ, five=5 * scale)
        with patch("sys.stdout"), workspace(scale) as space, serving(space.h) as url:
            token = tokens.create(space.h.engine, "default", "bench", tokens.SCOPES)
            aimed = environ | {"RUNBELL_URL": url, "RUNBELL_TOKEN": token}
            times |= _each(BY_TOKEN, folder, aimed, **space.trouble())
            times |= _each(DURABLE, folder, aimed, **space.waiting())
        started = time.monotonic()
        with Stack(folder / "runbell.yaml", environ=environ) as stack:
            ready = (time.monotonic() - started) * 1000
            by_token = environ | {"RUNBELL_URL": stack.url, "RUNBELL_TOKEN": stack.token}
            times |= _each(["skip | 1m"], folder, by_token)
            _describe(stack)
            aws = {name: value for name, value in stack.variables.items() if name.startswith("AWS_")}
            times |= _each(BY_STACK, folder, environ | aws, "--stack bench")
    return {f"`{name}`": cpu for name, cpu in times.items()} | {
        "`dev`, wall time until its stack is ready": ready
    }


def commands() -> Iterator[Row]:
    """Commands, CPU

    Each is a new process, timed once, and most of that is imports. The sizes are those of `routes`.
    """
    usual, large = map(_measure, SCALES)
    for name, cpu in usual.items():
        yield Row(name, cpu, "ms", note=f"{amount(large[name], 'ms')} at ten times")
    started = time.monotonic()
    _cpu(["demo"], Path.cwd(), _environ())
    yield Row("`demo`, wall time", time.monotonic() - started, "s")


SECTIONS = {"commands": commands}
