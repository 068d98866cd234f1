import logging
import socket

import pytest
from botocore.exceptions import ClientError

from runbell.core.delivery import endpoints
from tests.core.delivery.support import (
    URL,
    act,
    answering,
    approve,
    listed,
    propose,
    read,
    register,
    signed_by,
)
from tests.support import full

GIVEN = "whsec_Z2l2ZW4tYnktdGhlLXJlY2VpdmVyLTAxMjM0NQ=="


def test_the_url_and_the_secret_are_nowhere_after_creation(bank, caplog):
    caplog.set_level(logging.INFO)
    h = bank("retry: {attempts: 1}")
    h.receiver = answering(ConnectionRefusedError(f"cannot reach {URL}"))
    approve(h, propose(h))
    h.drain()
    [sent] = h.deliveries()
    assert sent.url == URL
    assert signed_by(sent, h.bank["secret"])
    table = h.engine.clients("dynamodb").scan(TableName=h.engine.table.name)
    seen = repr([h.api("GET", "/v1/endpoints").json(), listed(h), full(h), h.alerts(), caplog.text, table])
    assert "ConnectionRefusedError" in seen
    for hidden in ("bank.example", "t0ken", h.bank["secret"].removeprefix("whsec_")):
        assert hidden not in seen


def test_registration(bank):
    h = bank()
    given = register(h, "given", " https://a.example/" + "x" * 4000 + "\n", secret=f"{GIVEN}\n")
    assert "secret" not in given
    assert endpoints.reveal(h.engine, endpoints.get(h.engine, "default", given["id"]))[1] == [GIVEN]
    for status, fields in [
        (409, {"name": "bank"}),
        (422, {"name": "Not a name"}),
        (422, {"url": "http://127.0.0.1:8080/"}),
        *((422, {"secret": each}) for each in ("", "whsec_", "abcde", "pässword", "a b c d", "A" * 2000, 7)),
    ]:
        reply = h.api("POST", "/v1/endpoints", {"name": "new", "url": URL, **fields})
        assert (reply.status, "t0ken" in reply.text) == (status, False), fields
    first = h.api("GET", "/v1/endpoints?limit=1").json()
    second = h.api("GET", f"/v1/endpoints?limit=1&cursor={first['next']}").json()
    assert (first["items"], second["items"][0]["name"], second["next"]) == ([given], "bank", None)
    assert [h.api("DELETE", f"/v1/endpoints/{given['id']}").status for _ in range(2)] == [200, 404]


def test_a_name_is_checked_at_registration_and_again_for_each_try(bank):
    h = bank("approval: auto")

    def missing(host, port):
        raise socket.gaierror(host)

    h.resolver = lambda host, port: ["10.0.0.7"]
    assert h.api("POST", "/v1/endpoints", {"name": "inside", "url": URL}).status == 422
    h.resolver = missing
    register(h, "not-yet")
    proposal = propose(h)
    assert (proposal["status"], proposal["error"]) == ("retrying", "the host's name did not resolve")

    found = iter([["93.184.215.7"], ["10.0.0.7"]])
    h.resolver, h.receiver = lambda host, port: next(found), answering(503)
    h.advance("1m")
    assert [each.addresses for each in h.deliveries()] == [["93.184.215.7"]]
    assert read(h, proposal)["error"] == "the URL's host resolves to an address that is not public"
    assert read(h, proposal)["status"] == "dead"


def test_both_secrets_sign_during_an_overlap(bank):
    h = bank("approval: auto")
    path, old = f"/v1/endpoints/{h.bank['id']}/rotate", h.bank["secret"]

    def signers(*secrets):
        propose(h)
        return [signed_by(h.deliveries()[-1], each) for each in secrets]

    rotated = h.api("POST", path, {"overlap": "1h"}).json()
    assert (rotated["id"], rotated["overlap_until"]) == (h.bank["id"], "2027-01-01T01:00:00Z")
    assert signers(old, rotated["secret"]) == [True, True]
    h.advance("1h")
    assert signers(old, rotated["secret"]) == [False, True]
    assert [h.api("POST", path).status for _ in range(5)] == [200, 200, 200, 200, 409]
    assert signers(rotated["secret"]) == [True]
    assert "secret" not in h.api("POST", path, {"secret": GIVEN, "overlap": "0s"}).json()
    assert signers(rotated["secret"], GIVEN) == [False, True]
    assert [h.api("POST", path, {"overlap": each}).status for each in ("soon", "31d")] == [422, 422]


def test_a_new_endpoint_of_the_same_name_gets_nothing_meant_for_the_old(bank):
    h = bank()
    approved, waiting = propose(h), propose(h)
    approve(h, approved)
    h.api("DELETE", f"/v1/endpoints/{h.bank['id']}")
    assert register(h)["id"] != h.bank["id"]
    assert approve(h, waiting).status == 409
    h.drain()
    assert (read(h, approved)["status"], read(h, approved)["error"]) == ("dead", "the endpoint was deleted")
    assert act(h, approved, "retry").status == 409
    assert h.deliveries() == []


def test_ciphertext_is_bound_to_its_endpoint(bank):
    h = bank()
    one, other = (endpoints.get(h.engine, "default", each["id"]) for each in (h.bank, register(h, "other")))
    with pytest.raises(ClientError, match="InvalidCiphertext"):
        endpoints.reveal(h.engine, one | {"url": other["url"]})
