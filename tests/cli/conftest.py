"""The real entry point, against the harness behind a loopback server."""

import io
import json
import os
import shlex
import socket
import sys
import threading
import time
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

from runbell.cli import main
from runbell.core.store import tokens
from runbell.project.template import resources
from tests.cli.outputs import outputs


@dataclass
class Ran:
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def _no_account(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("AWS_", "RUNBELL_"))]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def runbell(capsys, monkeypatch):
    """`runbell("runs --json")` runs a command line, and fails the test unless it exits with `code`."""

    def run(line, *words, code=0, stdin=b"", terminal=False):
        stream = io.TextIOWrapper(io.BytesIO(stdin))
        stream.isatty = lambda: terminal
        monkeypatch.setattr(sys, "stdin", stream)
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([*shlex.split(line.removeprefix("runbell ")), *words])
        out, err = capsys.readouterr()
        # In this process the handlers' own log and metrics share the command's stdout.
        out = "".join(
            each
            for each in out.splitlines(True)
            if not each.startswith(('{"level"', '{"_aws"', '{"message"'))
        )
        assert ended.value.code == code, out + err
        return Ran(code, out, err)

    return run


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


@pytest.fixture
def serve():
    """`serve(answer)` answers each request on loopback with `answer(request)`, and gives the URL."""
    servers = []

    def start(answer):
        server = make_server("127.0.0.1", 0, Request.application(answer), request_handler=_Quiet)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return f"http://127.0.0.1:{server.port}"

    yield start
    for server in servers:
        server.shutdown()


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def stack(app, serve, monkeypatch):
    """As `app`, but reachable as `--stack runbell`, or with `token=True` by RUNBELL_URL and RUNBELL_TOKEN."""

    def start(*arguments, token=False, **options):
        h = app(*arguments, **options)

        def answer(request):
            reply = h.request(
                request.method, request.environ["RAW_URI"], request.get_data(), dict(request.headers)
            )
            return Response(reply.text, reply.status)

        h.url = h.engine.settings["RUNBELL_PUBLIC_URL"] = serve(answer)
        h.outputs = outputs(h.url, h.engine.settings)
        monkeypatch.setattr(time, "time_ns", lambda: h.now * 1_000_000)
        monkeypatch.setattr("runbell.cli.account.Clients", lambda **_: h.engine.clients)
        if token:
            monkeypatch.setenv("RUNBELL_URL", h.url)
            monkeypatch.setenv("RUNBELL_TOKEN", tokens.create(h.engine, h.workspaces[0], "ci", tokens.SCOPES))
        else:
            describe(h)
        return h

    return start


def describe(h):
    """Stands in for CloudFormation and Lambda, which the harness lacks. The deploy test has emulated ones."""

    def answer(model, params, **_):
        asked = params["body"]
        if asked["StackName"] != "runbell":
            return SimpleNamespace(status_code=400), {"Error": {"Code": "ValidationError"}}
        if model.name == "DescribeStacks":
            listed = [{"OutputKey": key, "OutputValue": value} for key, value in h.outputs.items()]
            given = [{"ParameterKey": key, "ParameterValue": value} for key, value in h.parameters.items()]
            return SimpleNamespace(status_code=200), {
                "Stacks": [{"Outputs": listed, "Parameters": given, "StackStatus": "CREATE_COMPLETE"}]
            }
        if asked["LogicalResourceId"] == "Worker":
            return SimpleNamespace(status_code=200), {"StackResourceDetail": {"PhysicalResourceId": "worker"}}
        assert asked["LogicalResourceId"] in resources("AWS::SQS::Queue")
        url = h.engine.clients("sqs").get_queue_url(QueueName=f"runbell-{asked['LogicalResourceId']}")[
            "QueueUrl"
        ]
        return SimpleNamespace(status_code=200), {"StackResourceDetail": {"PhysicalResourceId": url}}

    def settings(**_):
        limits = {"ConcurrentExecutions": h.quota, "UnreservedConcurrentExecutions": h.quota}
        return SimpleNamespace(status_code=200), {"AccountLimit": limits}

    h.parameters, h.quota = {}, 1000
    h.engine.clients("cloudformation").meta.events.register("before-call", answer)
    h.engine.clients("lambda").meta.events.register("before-call.lambda.GetAccountSettings", settings)
