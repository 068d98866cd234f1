"""Where Runbell reaches into moto and botocore, it gets what the plain library gives."""

import base64
import random
from contextlib import ExitStack
from unittest.mock import patch

import pytest
from botocore.exceptions import ClientError
from moto.dynamodb.models import DynamoDBBackend
from moto.dynamodb.models.table import Table as MotoTable

from runbell.aws import table
from runbell.aws.writes import Key, Put, Update
from runbell.testing import cloud

pytestmark = pytest.mark.plain


def create(dynamodb, name, *keys):
    def schema(*names):
        return [
            {"AttributeName": n, "KeyType": kind} for n, kind in zip(names, ("HASH", "RANGE"), strict=False)
        ]

    types = dict.fromkeys((*keys, "lane"), "S") | {"at": "N"}
    dynamodb.create_table(
        TableName=name,
        KeySchema=schema(*keys),
        AttributeDefinitions=[{"AttributeName": n, "AttributeType": kind} for n, kind in types.items()],
        GlobalSecondaryIndexes=[
            {
                "IndexName": "due",
                "KeySchema": schema("lane", "at"),
                "Projection": {"ProjectionType": "KEYS_ONLY"},
            }
        ],
        BillingMode="PAY_PER_REQUEST",
    )


def any_write(chance, name, key):
    """Conditions fail often, and one update in five is invalid once it has found its item."""
    at, due = {"TableName": name, "Key": key}, {"N": str(chance.randrange(10**6))}
    exists = {"ConditionExpression": chance.choice(["attribute_exists(pk)", "attribute_not_exists(pk)"])}
    lane = {"S": chance.choice("xy")}
    expression = chance.choice(["SET lane = :lane, #at = :at"] * 4 + ["SET lane = :lane, #at = absent + :at"])
    values = {
        "ExpressionAttributeValues": {":lane": lane, ":at": due},
        "ExpressionAttributeNames": {"#at": "at"},
    }
    kind, request = chance.choice(
        [
            ("Put", {"TableName": name, "Item": key | {"lane": lane, "at": due}}),
            ("Put", {"TableName": name, "Item": key | {"other": due}}),
            ("Update", at | values | {"UpdateExpression": expression}),
            ("Delete", at),
            ("ConditionCheck", at | exists),
        ]
    )
    condition = exists if chance.random() < 0.2 else {}
    return {kind: request | condition | {"ReturnValuesOnConditionCheckFailure": "ALL_OLD"}}


def any_query(chance, name):
    index = chance.choice([{}, {"IndexName": "due"}])
    values = {":h": {"S": chance.choice("xyz" if index else "abz")}}
    condition = "lane = :h" if index else "pk = :h"
    if name == "pairs" and not index:
        condition += chance.choice([" AND sk >= :r", " AND sk < :r", " AND sk BETWEEN :r AND :r", ""])
        values |= {":r": {"S": chance.choice("1234")}} if ":r" in condition else {}
    return index | {
        "TableName": name,
        "KeyConditionExpression": condition,
        "ExpressionAttributeValues": values,
        "ScanIndexForward": chance.random() < 0.5,
        "Limit": chance.choice([1, 2, 50]),
    }


def replies(patched):
    chance, seen = random.Random(1), []
    places = [("pairs", {"pk": {"S": pk}, "sk": {"S": sk}}) for pk in "ab" for sk in "123"]
    places += [("singles", {"pk": {"S": pk}}) for pk in "ab"]
    taken = patch.object(cloud.shortcuts, "PATCHES", cloud.shortcuts.PATCHES if patched else [])
    with taken, cloud.emulate(lambda: 0) as clients, ExitStack() as stack:
        if not patched:
            stack.enter_context(patch.object(MotoTable, "query", cloud._moto_query))
            stack.enter_context(patch.object(DynamoDBBackend, "transact_write_items", cloud._moto_transact))
        dynamodb = clients("dynamodb")
        create(dynamodb, "pairs", "pk", "sk")
        create(dynamodb, "singles", "pk")
        for _ in range(50):
            writes = [any_write(chance, *place) for place in chance.sample(places, 3)]
            try:
                dynamodb.transact_write_items(TransactItems=writes)
                seen.append("written")
            except ClientError as error:
                seen += ["refused", error.response["Error"], error.response.get("CancellationReasons")]
            for name in ("pairs", "singles"):
                seen.append(sorted(map(str, dynamodb.scan(TableName=name)["Items"])))
            for name, _ in chance.sample(places, 2):
                pages = dynamodb.get_paginator("query").paginate(**any_query(chance, name))
                seen += [(page["Items"], page["Count"], page.get("LastEvaluatedKey")) for page in pages]
    return seen


def test_queries_and_transactions_answer_as_plain_moto_does():
    plain = replies(patched=False)
    assert plain.count("written") > 10 < plain.count("refused")
    assert replies(patched=True) == plain


def test_items_taken_as_sent_are_those_that_botocore_would_parse():
    key = Key("a", "b")
    item = {"n": -5, "text": "é\n", "empty": "", "no": False, "set": {"x", "y"}, "raw": bytes(range(256))}
    item["nested"] = {"list": [b"\xff", {"B": base64.b64encode(b"text").decode()}, []], "S": {}}

    def read(clients):
        things = table.Table(clients, "things")
        things.write(Put(key, item))
        found = [things.get(key), *things.get_many([key]).values(), *things.query("a")]
        found.append(things.write(Update(key, {"n": -5})))
        return [{name: each[name] for name in item} for each in found]

    with cloud.emulate(lambda: 0) as clients:
        create(clients("dynamodb"), "things", "pk", "sk")
        with patch.object(table, "_take_as_sent", lambda **_: None):
            assert read(clients.make) == [item] * 4
        assert read(clients) == [item] * 4
        sent = clients("dynamodb").get_item(TableName="things", Key={"pk": {"S": "a"}, "sk": {"S": "b"}})
        assert isinstance(sent["Item"]["raw"]["B"], str)  # So the shortcut was taken.
