"""A large batch and a large poll on the local stack. `pytest -m soak -s` prints their times."""

import json
import time

import pytest

from runbell.aws.clients import Clients
from runbell.aws.table import Table
from runbell.core.intake import events, passes
from runbell.dev.stack import Stack
from tests.dev.client import Client, eventually

pytestmark = pytest.mark.soak

CODE = """
import os, pathlib, signal

def items(poll):
    mark = pathlib.Path(__file__).with_name("killed")
    for n in range(10_000):
        if n == 5_050 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        yield {"id": n, "data": {"n": n}}
    poll.cursor = "end"
"""


def start(tmp_path, source):
    (tmp_path / "jobs.py").write_text(CODE)
    (tmp_path / "runbell.yaml").write_text(f"sources:\n  s: {{{source}}}\n")
    return Stack(tmp_path / "runbell.yaml", workers=1, environ={"RUNBELL_SECRET_HOOK": "hush"})


def table_of(stack):
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    clients = Clients(endpoint_url=stack.variables["AWS_ENDPOINT_URL"], region_name="us-east-1", **keys)
    return Table(clients, stack.variables["RUNBELL_TABLE"])


def ids(table):
    return sorted(int(event["id"]) for event in table.query(events.stream("default", "s")))


def test_a_batch_of_a_thousand_is_stored_whole(tmp_path):
    value = [{"id": n, "changeType": "created", "clientState": "hush"} for n in range(1000)]
    with start(tmp_path, "provider: msgraph, secret: hook") as stack:
        began = time.monotonic()
        reply = Client(stack.url, "").request("POST", "/hooks/default/s", json.dumps({"value": value}))
        print(f"\nthe batch took {time.monotonic() - began:.1f} s")
        assert reply.status == 200
        assert ids(table_of(stack)) == list(range(1000))


def test_a_poll_of_ten_thousand_whose_worker_is_killed_midway_loses_and_doubles_nothing(tmp_path):
    with start(tmp_path, "poll: {handler: 'jobs:items', every: 1m, backlog: true}") as stack:
        began, table, at = time.monotonic(), table_of(stack), passes.key("default", "s", "poll")
        first = eventually(lambda: time.sleep(0.2) or table.get(at).get("good_at"), 600)
        print(f"\nthe poll took {time.monotonic() - began:.1f} s, with its killed pass")
        second = eventually(lambda: time.sleep(0.2) or {table.get(at)["good_at"]} - {first}, 600).pop()
        print(f"the unchanged listing took {time.time() - second / 1000:.1f} s")
        assert (tmp_path / "killed").exists()
        assert ids(table) == list(range(10_000))
