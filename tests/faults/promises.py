"""The promises, as checks on a harness that has been left to settle."""

import json
from collections import Counter

from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.dynamodb.models import dynamodb_backends
from moto.dynamodb.models.dynamo_type import DynamoType

from runbell.aws.writes import decode_item
from runbell.core.store import keys, states
from tests.support import hints


def stored(h, word):
    pages = h.engine.clients("dynamodb").get_paginator("scan").paginate(TableName=h.engine.table.name)
    items = (decode_item(item) for page in pages for item in page["Items"])
    return [item for item in items if word in (None, keys.kind_of(item))]


def peek(h, partition):
    """Read straight from moto, which is quick enough to do after every call."""
    table = dynamodb_backends[DEFAULT_ACCOUNT_ID]["us-east-1"].get_table(h.engine.table.name)
    items = table.items.get(DynamoType({"S": partition}), {}).values()
    return [decode_item(item.to_json()["Attributes"]) for item in items]


def check(h, acknowledged):
    """`acknowledged` maps each event id that was answered with 200 to the triggers that it matches."""
    runs = h.runs()
    stuck = [(run["id"], run["status"], run["reason"]) for run in runs if run["status"] not in states.ENDED]
    assert not stuck, "acknowledged means stored, and brought to an end"

    made = Counter((run["event_id"], run["trigger"]) for run in runs if not run["replay_of"])
    assert {(event, trigger) for event, names in acknowledged.items() for trigger in names} <= set(made)
    assert set(made.values()) <= {1}, "one event, one run for each trigger"
    occurrences = Counter(
        (r["trigger"], r["scheduled_for"]) for r in runs if r["scheduled_for"] and not r["replay_of"]
    )
    assert set(occurrences.values()) <= {1}, "one occurrence, one run"

    for run in runs:
        history = h.api("GET", f"/v1/runs/{run['id']}").json()["history"]
        outcomes = [attempt["outcome"] for attempt in history]
        assert "succeeded" not in outcomes[:-1], "a finished run is never repeated"

    items = stored(h, None)
    waiting = [item["sk"] for item in items if item["sk"].startswith(("again#", "ticket#", "place#"))]
    assert not waiting, "no run is left in a line"
    left = [
        item["pk"]
        for item in items
        if keys.kind_of(item) == "letter"
        or ("due_at" in item and keys.kind_of(item) in ("run", "outbox", "notice"))
    ]
    assert not left, "a settled engine has no work"
    _check_nothing_is_silent(h, runs)


def _check_nothing_is_silent(h, runs):
    assert all(run["reason"] for run in runs if run["status"] == "skipped")
    posted = {letter["run"] for letter in hints(h, "dead")}
    assert posted >= {run["id"] for run in runs if run["status"] == "dead"}, "every dead run is posted"
    latest = {(alert["kind"], alert["subject"]): alert["NewStateValue"] for alert in h.alerts()}
    for status, kind in (("dead", "dead_run"), ("escalated", "escalated")):
        expected = {run["trigger"] for run in runs if run["status"] == status and run["unresolved"]}
        ringing = {subject for (each, subject), state in latest.items() if each == kind and state == "ALARM"}
        assert ringing == expected, json.dumps(h.alerts())
