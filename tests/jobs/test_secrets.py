import json

import pytest

from runbell.core.store import secrets
from tests.core.delivery.support import listed, register
from tests.support import config, emitted, full, jobs, send, states

pytestmark = pytest.mark.on_both_hosts

CODE = """
    def job(run):
        print(run.event.data)
        run.memory.setdefault("kept", run.event.data)
        if run.event.type == "emit":
            run.emit("out", "e", run.event.data)
        if run.event.type == "propose":
            run.propose("bank", run.event.data)
        return run.event.data if run.event.type != "recall" else run.memory["kept"] == run.event.data
"""


@pytest.fixture
def holding(app):
    def start(secret):
        yaml = config(job="connections: [key], endpoints: [bank]").replace(
            "sources:\n", "sources:\n  out: {}\n"
        )
        h = app(yaml, CODE, secrets={"key": secret})
        register(h)
        return h

    return start


@pytest.mark.parametrize("verb", ["emit", "propose"])
@pytest.mark.parametrize(
    "data",
    [
        'x é"long-secret',
        {'é"long-secret': 1},
        "?k=%C3%A9%22long-secret",
        [json.dumps({"key": 'é"long-secret'})],
    ],
)
def test_what_holds_a_connection_is_refused_by_name_and_never_altered(holding, verb, data):
    h = holding('é"long-secret')
    send(h, data, type=verb)
    h.drain()
    assert (states(h), emitted(h), listed(h)) == (["dead:failed"], [], [])
    assert f"cannot {verb}: it holds the value of the connection 'key'" in h.runs()[0]["error"]


def test_a_short_value_is_hidden_in_the_log_and_left_in_data(holding):
    h, payment = holding("4400"), {"amount": "14400.00"}
    send(h, payment, type="emit"), send(h, payment, type="propose")
    h.drain()
    assert [*emitted(h), listed(h)[0]["payload"], h.runs()[0]["result"]] == [payment] * 3
    assert "1[redacted].00" in full(h)["history"][0]["log"]


def test_memory_is_kept_whole_and_a_result_is_shown_without_the_value(holding):
    h = holding("a-long-secret")
    send(h, "is a-long-secret"), h.drain()
    send(h, "is a-long-secret", type="recall"), h.drain()
    assert [run["result"] for run in h.runs()] == ["is [redacted]", True]


def test_a_secret_that_is_deleted_during_an_attempt_is_named_and_the_run_is_retried(app):
    h = app(
        config(job="connections: [key]"),
        "def job(run):\n    delete()\n    run.secret('key')",
        secrets={"key": "k"},
    )

    def delete():
        h.engine.clients("ssm").delete_parameter(Name=secrets.parameter(h.engine, "default", "key"))
        del h.engine.cache["secret", "default", "key"]

    jobs().delete = delete
    send(h, 1)
    h.drain()
    assert (states(h), "the secret 'key' is no longer set" in h.runs()[0]["error"]) == (
        ["waiting:retry"],
        True,
    )
