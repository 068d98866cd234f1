"""The built template on an emulator that enforces each function's role. The tests run in order."""

import io
import json
import os
import zipfile
from dataclasses import replace
from email.message import EmailMessage

import pytest
from standardwebhooks import Webhook

from runbell.aws.writes import Key
from runbell.core.store import blobs, tokens
from runbell.parsing.times import DAY
from tests.deploy.conftest import SAM, shell
from tests.deploy.deployed import ARN, PARAMETERS, SECRET, Deployed, receiving
from tests.dev.client import eventually

pytestmark = pytest.mark.deploy


@pytest.fixture(scope="module")
def stack(account, project):
    return Deployed(account, project, "first")


@pytest.fixture(scope="module")
def outside(account):
    s3 = account.client("s3")
    s3.create_bucket(Bucket="outside")
    s3.put_bucket_notification_configuration(
        Bucket="outside", NotificationConfiguration={"EventBridgeConfiguration": {}}
    )
    return lambda key, body: s3.put_object(Bucket="outside", Key=key, Body=body)


def role(account, name, principal):
    trust = {"Effect": "Allow", "Principal": principal, "Action": "sts:AssumeRole"}
    document = json.dumps({"Version": "2012-10-17", "Statement": [trust]})
    return account.client("iam").create_role(RoleName=name, AssumeRolePolicyDocument=document)["Role"]["Arn"]


def test_the_template_is_valid():
    assert "is a valid SAM Template" in shell(SAM, "validate", "--lint")


def test_a_large_webhook_becomes_a_finished_run_and_its_follow_up(stack):
    text = os.urandom(100_000).hex()
    assert [stack.order("measure", text=text)["status"] for _ in range(2)] == ["accepted", "duplicate"]
    run = stack.run("measure")
    assert run["result"] == {"length": len(text), "secret": len(SECRET)}
    assert run["event"]["data"]["text"] == text
    assert stack.run("follow")["event"]["depth"] == 1
    assert stack.request("POST", "/hooks/default/orders", "{}", {"Authorization": "Bearer no"}).status == 401


def test_a_retry_comes_back_through_the_timers(stack):
    stack.order("flaky")
    assert stack.run("flaky")["result"] == 2


def test_a_dead_run_reaches_the_dead_queue_and_the_topic(stack, account):
    sqs, pager = account.client("sqs"), stack.pager()

    def receive(url):
        return json.loads(eventually(lambda: sqs.receive_message(QueueUrl=url).get("Messages"))[0]["Body"])

    stack.order("fail")
    dead = stack.run("fail", "dead")
    assert dead["id"] in json.dumps(receive(stack.outputs["DeadQueue"]))
    stack.invoke("Heartbeat")
    alert = json.loads(receive(pager)["Message"])
    assert (alert["NewStateValue"], alert["kind"], alert["subject"]) == ("ALARM", "dead_run", "fail")
    replay = stack.api("POST", f"/v1/runs/{dead['id']}/replay")
    eventually(lambda: stack.api("GET", f"/v1/runs/{replay['id']}")["status"] == "dead")


def test_the_clock_the_console_and_pings_work(stack):
    stack.invoke("Tick")
    stack.api("POST", "/v1/process")
    assert stack.api("GET", "/v1/triggers/nightly")["next_run_at"]
    for path in ("/health", "/console", f"/pings/default/backup/{SECRET}"):
        assert stack.request("GET", path).status == 200


def test_a_poll_runs(stack):
    assert stack.run("listing")["result"] == {"listed": True}


def test_an_escalation_subscribes_its_person(stack):
    stack.order("ask")
    stack.run("ask", "escalated")
    eventually(lambda: stack.invoke("Heartbeat") or "grace@example.com" in stack.subscribers())


def test_the_tick_deletes_an_object_that_nothing_needs(stack, account):
    long_ago = replace(stack.engine, now=lambda: stack.engine.now() - 2 * DAY)
    name = blobs.pack(long_ago, Key("default#run#gone", "gone"), os.urandom(100_000))

    def stored():
        return account.client("s3").list_objects_v2(Bucket=stack.bucket, Prefix=name)["KeyCount"]

    eventually(lambda: stack.invoke("Tick") or not stored())


def test_a_job_gets_only_the_role_that_the_stack_names(stack, account):
    for name in ("granted", "other"):
        role(account, name, {"AWS": "arn:aws:iam::000000000000:root"})
    stack.order("whoami")
    stack.order("trespass")
    assert ":assumed-role/granted/" in stack.run("whoami")["result"]
    assert "AccessDenied" in json.dumps(stack.run("trespass", "dead")["error"])
    assert stack.outputs["NotGranted"] == "JobRoles lacks " + ARN("iam", "", "role/other")


def test_a_lambda_job_is_invoked(stack, account):
    code = io.BytesIO()
    with zipfile.ZipFile(code, "w") as archive:
        archive.writestr("remote.py", "def handler(event, context): return 'from afar'")
    account.client("lambda").create_function(
        FunctionName="remote",
        Runtime="python3.13",
        Handler="remote.handler",
        Role=role(account, "remote", {"Service": "lambda.amazonaws.com"}),
        Code={"ZipFile": code.getvalue()},
    )
    stack.order("remote")
    assert stack.run("remote")["result"] == "from afar"


def test_events_files_and_mail_arrive_through_their_rules(stack, account, outside):
    assert stack.rules() == {"shipping", "drops", "inbox"}
    entry = {"Source": "shop.shipping", "DetailType": "Shipped", "Detail": '{"parcel": "p-1"}'}
    account.client("events").put_events(Entries=[entry])
    outside("drops/notes.txt", b"not wanted")
    outside("drops/orders.csv", b"a,b")
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "ada@example.com", "inbox@example.com", "Invoice"
    mail["Authentication-Results"] = "amazonses.com; spf=pass; dmarc=pass header.from=example.com;"
    mail["X-SES-Virus-Verdict"] = mail["X-SES-Spam-Verdict"] = "PASS"
    mail.set_content("Please pay.")
    outside("mail/1", bytes(mail))
    assert "p-1" in json.dumps(stack.run("shipping")["result"])
    assert stack.run("inbox")["result"]["subject"] == "Invoice"
    assert [each["key"] for each in eventually(lambda: stack.results("drops"))] == ["drops/orders.csv"]


def test_an_approved_proposal_is_decrypted_signed_and_delivered(stack):
    stack.allow_loopback()
    with receiving() as (url, received):
        endpoint = stack.api("POST", "/v1/endpoints", {"name": "bank", "url": url})
        stack.order("pay")
        [proposal] = eventually(lambda: stack.api("GET", "/v1/proposals?status=proposed")["items"])
        seen = {"payload_hash": proposal["payload_hash"]}
        stack.api("POST", f"/v1/proposals/{proposal['id']}/approve", seen)
        eventually(lambda: stack.api("GET", "/v1/proposals?status=delivered")["items"])
    assert [Webhook(endpoint["secret"]).verify(*each) for each in received] == [{"amount": 5}]


def test_a_redeploy_applies_the_changed_file_and_keeps_pauses(stack, account, project):
    assert stack.subscribers() == {"on-call@example.com", "owner@example.com", "grace@example.com"}
    stack.api("POST", "/v1/triggers/flaky/pause")
    lines = [line for line in project.config.read_text().splitlines(True) if "shipping" not in line]
    project.compile("".join(lines).replace("triggers:", "triggers:\n  added: {source: orders, job: follow}"))
    account.deploy(project, stack.name, **PARAMETERS)
    eventually(lambda: "added" in [each["name"] for each in stack.api("GET", "/v1/triggers")["items"]])
    assert stack.api("GET", "/v1/triggers/shipping")["status"] == "archived"
    assert stack.api("GET", "/v1/triggers/flaky")["status"] == "paused"
    assert stack.rules() == {"drops", "inbox"}
    eventually(lambda: stack.order("any", nonce=os.urandom(4).hex()) and stack.results("added"))


def test_a_rename_keeps_the_pause_and_the_rule(stack, account, project, outside):
    text = project.config.read_text().replace("  flaky: {source", "  retried: {renamed_from: flaky, source")
    text = text.replace("  drops: {s3", "  files: {renamed_from: drops, s3").replace(
        "source: drops", "source: files"
    )
    project.compile(text)
    account.deploy(project, stack.name, **PARAMETERS)
    eventually(lambda: "retried" in [each["name"] for each in stack.api("GET", "/v1/triggers")["items"]])
    assert (stack.api("GET", "/v1/triggers/retried")["status"], stack.results("retried")) == ("paused", [2])
    outside("drops/later.csv", b"a,b")
    eventually(lambda: len(stack.api("GET", "/v1/events?source=files")["items"]) == 2)


def test_a_second_stack_shares_nothing_and_its_deletion_keeps_its_data(stack, account, project):
    second = Deployed(account, project, "second")
    assert second.api("GET", "/v1/triggers/retried")["status"] == "active"  # It is paused in the first.
    assert second.request("GET", "/v1/runs", None, {"Authorization": f"Bearer {stack.token}"}).status == 401
    formation = account.client("cloudformation")
    formation.delete_stack(StackName="second")
    formation.get_waiter("stack_delete_complete").wait(StackName="second", WaiterConfig={"Delay": 1})
    assert tokens.find(second.engine, second.token)
    assert (second.rules(), stack.rules()) == (set(), {"drops", "inbox"})


def test_no_function_was_refused_a_call_or_lacked_a_module(stack):
    log = stack.log()
    assert '"Succeeded"' in log and '"Heartbeat"' in log  # the metrics that the alarm and dashboard read
    assert stack.failures() == []
