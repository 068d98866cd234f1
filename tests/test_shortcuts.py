"""The shortcuts change nothing that a caller of botocore can see."""

import copy
import re
from contextlib import nullcontext, suppress
from unittest.mock import patch

import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError
from moto.moto_api._internal import mock_random
from moto.sqs import models as sqs_models

from runbell.testing import cloud
from tests import shortcuts
from tests.faults.flows import FLOWS
from tests.faults.test_calls import play


def compare(work):
    """Note the calls of `work` on the plain path, and make them again with the shortcuts. Counts them."""
    calls, make = [], BaseClient._make_api_call

    def noting(client, operation, params):
        if client.meta.service_model.service_name not in ("dynamodb", "sqs", "sns"):
            return make(client, operation, params)
        mock_random.seed(len(calls))  # For message ids and receipt handles.
        calls.append(call := [sqs_models.unix_time_millis(), client, operation, copy.deepcopy(params)])
        try:
            call.append(comparable(reply := make(client, operation, params)))
        except ClientError as error:
            call += [type(error).__name__, comparable(error.response)]
            raise
        return reply

    with (
        patch.object(BaseClient, "_make_api_call", noting),
        patch("moto.core.responses.gen_amzn_requestid_long"),
    ):
        with patch.object(cloud.shortcuts, "PATCHES", []):
            work()
        plain, calls, now = calls, [], 0
        with shortcuts.taken(), cloud.emulate(lambda: now):
            for expected in plain:
                now, client, operation, params = expected[:4]
                with suppress(ClientError):
                    noting(client, operation, copy.deepcopy(params))
                assert calls[-1] == expected
    mock_random.seed()
    return len(calls)


def comparable(reply):
    reply = copy.deepcopy(reply)
    reply["ResponseMetadata"] = reply["ResponseMetadata"]["HTTPStatusCode"]
    reply.get("TableDescription", {}).pop("CreationDateTime", None)
    return reply


@pytest.mark.parametrize(
    "name",
    [name if name in ("slot", "meter") else pytest.param(name, marks=pytest.mark.faults) for name in FLOWS],
)
def test_the_calls_of_a_flow_get_the_same_replies(tmp_path, name):
    assert compare(lambda: play(tmp_path, name)) > 50


KEY = {"pk": {"S": "a"}}
ITEM = KEY | {
    "n": {"N": "1.50"},
    "b": {"B": b"\x00\xff"},
    "empty": {"S": ""},
    "no": {"BOOL": False},
    "nil": {"NULL": True},
    "ss": {"SS": ["x"]},
    "ns": {"NS": ["1"]},
    "bs": {"BS": [b"\xfe"]},
    "l": {"L": [{"B": b"\x01"}, {"L": []}, {"M": {}}]},
    "m": {"M": {"S": {"M": {"b": {"B": b"\x02"}}}, "items": {"S": "é"}}},
}
VALUES = {":one": {"N": "1"}, ":l": {"L": [{"S": "z"}]}, ":ss": {"SS": ["x"]}, ":s": {"S": "s"}}
GOOD = [
    "SET n = n + :one, fresh = if_not_exists(fresh, :one) REMOVE nil ADD tally :one",
    "SET l = list_append(l, :l), m.S.deep = :s",
    "SET other_list = list_append(if_not_exists(other_list, :l), :l), twin = l",
    "REMOVE l[0], l[1] DELETE ss :ss",
]
BAD = [
    "SET n = :one SET b = :one",
    "ADD n :one REMOVE b ADD tally :one",
    "REMOVE n SET b = :one REMOVE l",
    "SET n = :one, n = :s",
    "SET m.S = :s REMOVE m",
    "SET pk = :s",
    "SET n = absent + :one",
    "SET n = empty + :one",
    "SET absent.deep = :one",
    "SET n = :unvalued",
    "SET status = :one",
    "SET n = = :one",
]


def update(expression):
    values = {name: VALUES[name] for name in re.findall(r":\w+", expression) if name in VALUES}
    named = {"ExpressionAttributeValues": values} if values else {}
    return {"TableName": "things", "Key": KEY, "UpdateExpression": expression, **named}


def awkward_calls():
    with cloud.emulate(lambda: 10**12) as clients:
        dynamodb, sqs, table = clients("dynamodb"), clients("sqs"), {"TableName": "things"}
        dynamodb.create_table(
            **table,
            KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "pk", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
        dynamodb.put_item(**table, Item=ITEM)
        for expression in GOOD * 2:  # The second time, the syntax tree has been used before.
            dynamodb.update_item(**update(expression), ReturnValues="ALL_NEW", ReturnConsumedCapacity="TOTAL")
        fails = {
            "ConditionExpression": "attribute_not_exists(pk)",
            "ReturnValuesOnConditionCheckFailure": "ALL_OLD",
        }
        url = sqs.create_queue(QueueName="q")["QueueUrl"]
        refused = [
            *((dynamodb.update_item, update(expression)) for expression in BAD * 2),
            (dynamodb.update_item, update(GOOD[0]) | fails),
            (dynamodb.transact_write_items, {"TransactItems": [{"Update": update(GOOD[0]) | fails}]}),
            (dynamodb.put_item, table | {"Item": KEY | {"big": {"S": "x" * 410_000}}}),
            (dynamodb.get_item, {"TableName": "absent", "Key": KEY}),
            (sqs.send_message, {"QueueUrl": url + "-absent", "MessageBody": "a"}),
            (sqs.send_message_batch, {"QueueUrl": url, "Entries": []}),
            (sqs.delete_message, {"QueueUrl": url, "ReceiptHandle": "wrong"}),
        ]
        for call, params in refused:
            with pytest.raises(ClientError):
                call(**params)
        dynamodb.scan(**table)
        dynamodb.batch_get_item(RequestItems={"things": {"Keys": [KEY, {"pk": {"S": "absent"}}]}})
        dynamodb.delete_item(**table, Key=KEY, ReturnValues="ALL_OLD")
        dynamodb.get_item(**table, Key=KEY)
        entries = [{"Id": str(delay), "MessageBody": "é<&>", "DelaySeconds": delay} for delay in (0, 5, 901)]
        sqs.send_message_batch(QueueUrl=url, Entries=entries)
        sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, AttributeNames=["All"])


def test_every_type_and_refusal_is_the_same():
    compare(awkward_calls)


def test_a_short_call_emits_every_event_but_the_one_that_signs():
    def events(path):
        seen = []
        with path, cloud.emulate(lambda: 0) as clients:
            clients("dynamodb").meta.events.register_first(
                "*", lambda event_name, **_: seen.append(event_name)
            )
            clients("dynamodb").list_tables()
        return {name.partition(".")[0] for name in seen}

    plain, short = events(nullcontext()), events(shortcuts.taken())
    assert {"before-call", "before-parse", "after-call"} <= short
    assert plain ^ short == {"request-created", "choose-signer", "before-sign"}
