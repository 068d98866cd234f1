"""The engine's clients are set up with less work than botocore's own, and must come out the same."""

from functools import partial

import botocore.session
import pytest
from botocore import handlers

from runbell.aws.clients import ON_COLD_START, Clients
from runbell.core.store import engine

KEYS = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
KINDS = sorted({event.partition(".")[0] for event, *_ in handlers.BUILTIN_HANDLERS})


def handlers_by_event(client, search):
    model = client.meta.service_model
    events = [
        f"{kind}.{model.service_id.hyphenize()}.{name}" for kind in KINDS for name in model.operation_names
    ]
    builtin = [handler for _, handler, *_ in handlers.BUILTIN_HANDLERS]
    return {event: [each for each in search(event) if each in builtin] for event in events}


def search_with_aliases(events, event):
    return events._emitter._handlers.prefix_search(events._alias_event_name(event))


@pytest.mark.parametrize("services", [(*ON_COLD_START, "s3"), ("events", "lambda", "sqs")])
def test_each_operation_has_the_handlers_that_plain_botocore_gives_it_in_its_order(services):
    ours, plain = Clients(**KEYS), botocore.session.get_session()
    for service in services:
        client = plain.create_client(service, **KEYS)
        expected = handlers_by_event(client, partial(search_with_aliases, client.meta.events))
        assert any(expected.values())
        assert handlers_by_event(ours(service), ours(service).meta.events._handlers.prefix_search) == expected


def test_a_function_signs_with_the_keys_that_lambda_gives_it(monkeypatch):
    given = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key", "AWS_SESSION_TOKEN": "session"}
    for name, value in (given | {"AWS_DEFAULT_REGION": "us-east-1", "RUNBELL_TABLE": "table"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(engine, "_current", None)
    signing = engine.current().clients("sqs")._get_credentials().get_frozen_credentials()
    assert signing[:3] == ("id", "key", "session")
