"""Each sample in events/ goes to its handler, on the example app with the AWS sources of the docs."""

import json
import shutil
import sys
import threading
from pathlib import Path

import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from runbell.core.clock import ticks, watchdog
from runbell.core.store import tokens
from runbell.project.build import build
from runbell.project.template import resources
from runbell.testing import Harness
from tests.core.intake.listings import stored
from tests.support import hints

ROOT = Path(__file__).parents[2]
MORE = """
monitors:
  backup: {every: 1d, secret: backup}
sources:
  instances: {eventbridge: {source: [aws.ec2], detail: {state: [terminated]}}}
  price-lists: {s3: {bucket: acme-drops, prefix: prices/, suffix: .csv}}
  inbox: {email: {bucket: acme-mail, prefix: inbox/, allow_from: [supplier.example]}}
"""
DONE = {"batchItemFailures": []}


@pytest.fixture
def config(tmp_path):
    path = shutil.copytree(ROOT / "functions/app", tmp_path / "app") / "runbell.yaml"
    path.write_text(path.read_text().replace("\nsources:\n", MORE, 1))
    return path


@pytest.fixture
def h(config, failures):
    with Harness(config, secrets=dict.fromkeys(("github", "backup"), "sample-secret")) as harness:
        yield harness


def feed(h, name, **changes):
    return h.invoke(name.split("-")[0], json.loads((ROOT / f"events/{name}.json").read_text()) | changes)


def feed_hint(h, name, hint):
    """The sample's ids are made up, so it does nothing. With real ones in their place it does the work."""
    [record] = json.loads((ROOT / f"events/{name}.json").read_text())["Records"]
    assert json.loads(record["body"]).keys() == hint.keys()
    assert feed(h, name) == feed(h, name, Records=[record | {"body": json.dumps(hint)}]) == DONE


def test_every_function_has_a_sample():
    functions = {name.lower() for name in resources("AWS::Serverless::Function")}
    assert {path.stem.split("-")[0] for path in ROOT.glob("events/*.json")} == functions


def test_the_webhook_makes_a_run_for_the_worker(h):
    assert feed(h, "ingest-webhook")["statusCode"] == 200
    feed_hint(h, "worker", *hints(h))
    assert h.runs("review-prs")[0]["reason"] == "debounce"
    h.advance("10s")
    assert h.runs("review-prs")[0]["result"]["pull_request"] == "acme/shop#12"


def test_the_ping_and_the_aws_events_are_taken(h):
    s3 = h.engine.clients("s3")
    s3.create_bucket(Bucket="acme-mail")
    mail = (ROOT / "events/ingest-email.eml").read_bytes()
    s3.put_object(Bucket="acme-mail", Key="inbox/sample0message0id", Body=mail)
    for name in ("eventbridge", "s3", "email"):
        feed(h, f"ingest-{name}")
    assert stored(h, "instances")[0]["data"]["detail"]["state"] == "terminated"
    assert stored(h, "price-lists")[0]["data"]["key"] == "prices/January 2027.csv"
    assert stored(h, "inbox")[0]["data"]["attachments"][0]["filename"] == "F-77.csv"
    assert json.loads(feed(h, "ingest-ping")["body"]) == {"status": "succeeded"}


def test_the_clocks_and_the_timer_do_their_work(h):
    h.advance("4d10h", outage=True)
    assert feed(h, "tick-timer") == DONE
    assert [run["scheduled_for"] for run in h.runs("payment-run")] == ["2027-01-05T10:00:00Z"]
    for name, mark in (("tick", ticks.MARK), ("heartbeat", watchdog.MARK)):
        feed(h, name)
        assert h.engine.table.get(mark)["at"] == h.now


def test_admin_lists_the_triggers_and_deliver_passes_over_an_unknown_proposal(h):
    tokens.create(h.engine, "default", "sample", ["read"], value="sample-token-for-local-use")
    assert "payment-run" in [each["name"] for each in json.loads(feed(h, "admin")["body"])["items"]]
    assert feed(h, "deliver") == DONE


def test_apply_makes_the_rules_and_answers(h, config, tmp_path, monkeypatch):
    build("Compiled", tmp_path / "layer", config)
    monkeypatch.syspath_prepend(tmp_path / "layer/python")
    sys.modules.pop("runbell_compiled", None)
    answers = []
    receiver = Request.application(
        lambda request: answers.append(json.loads(request.get_data())) or Response()
    )
    server = make_server("127.0.0.1", 0, receiver)
    threading.Thread(target=server.handle_request, daemon=True).start()
    feed(h, "apply", ResponseURL=f"http://127.0.0.1:{server.port}/")
    server.server_close()
    assert [each["Status"] for each in answers] == ["SUCCESS"]
    assert len(h.engine.clients("events").list_rules()["Rules"]) == 3
