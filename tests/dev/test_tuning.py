"""The tuned emulator answers as ministack does, but for the order in which it serves tenants."""

import json
from itertools import product

import pytest

from runbell.aws.clients import Clients
from runbell.aws.table import ConditionFailed
from runbell.aws.writes import Key, Put
from runbell.core.store import keys, run_items
from runbell.core.store.engine import Engine
from runbell.dev.emulator import Emulator
from runbell.dev.loopback import direct
from runbell.dev.provision import provision


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    """On ministack as it comes, and as it is tuned and called by `runbell dev`."""
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
    emulators = [
        Emulator(tmp_path_factory.mktemp("e"), module=m) for m in ("ministack", "runbell.dev.tuning")
    ]
    try:
        for emulator in emulators:
            emulator.wait()
        clients = [Clients(endpoint_url=emulator.url, **keys) for emulator in emulators]
        for service in ("dynamodb", "sqs"):
            direct(clients[1](service))
        yield [Engine(provision(each), each) for each in clients]
    finally:
        for emulator in emulators:
            emulator.process.kill()
            emulator.process.wait()


@pytest.mark.parametrize(
    ("partition", "index", "low", "high"), [("p", None, "s3", "s6"), ("lane", "due", 9, 11)]
)
def test_queries_give_the_same_items_in_the_same_order(engines, partition, index, low, high):
    for engine, pk, n in product(engines, "qp", (5, 1, 7, 3, 6, 2, 4)):
        engine.table.write(Put(Key(pk, f"s{n}"), {"due_lane": "lane", "due_at": 8 + n % 5}))
    for low_, high_, reverse, page in product((None, low), (None, high), (False, True), (None, 3)):
        options = {"index": index, "low": low_, "high": high_, "reverse": reverse, "page": page}
        plain, tuned = (
            [(item["pk"], item["sk"]) for item in engine.table.query(partition, **options)]
            for engine in engines
        )
        assert plain and tuned == plain, options


def test_a_large_item_and_a_refusal_come_back_whole(engines):
    at, item = Key("large", "é"), {"text": "é" * 150_000}
    for engine in engines:
        engine.table.write(Put(at, item))
        with pytest.raises(ConditionFailed) as refusal:
            engine.table.write(Put(at, {}, expect={"text": "other"}))
        assert refusal.value.old["text"] == engine.table.get(at)["text"] == item["text"]


def test_another_triggers_hint_and_a_line_do_not_wait_behind_a_flood(engines):
    engine = engines[1]
    flood = [run_items.hint("default", keys.run_id(engine.stamp(), "flood")) for _ in range(30)]
    later = [run_items.hint("default", keys.run_id(engine.stamp(), "other")), flood[-1] | {"line": True}]
    run_items.post(engine, flood + later)
    replies = [engine.clients("sqs").receive_message(QueueUrl=engine.queue("runs").url) for _ in range(4)]
    assert [json.loads(reply["Messages"][0]["Body"]) for reply in replies] == [flood[0], *later, flood[1]]
