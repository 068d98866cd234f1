"""Small words for the engine's tests."""

import json
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

from runbell.aws.writes import ABSENT, Put, creating, present
from runbell.config import loader
from runbell.core.intake import events
from runbell.core.runs import attempts
from runbell.core.runs.shifts import Shift
from runbell.core.store import catalog, keys
from runbell.testing import cloud

BURST = "def job(run):\n    return [event.data for event in run.events]"


def config(trigger="", job="", source="", top=""):
    """One source `s`, one job `j` and one trigger `t`, each with any further fields in flow style."""
    joined = "" if "cron:" in trigger or trigger.startswith(("at:", "every:")) else "source: s, "
    return (
        f"{top}\nsources:\n  s: {{{source}}}\njobs:\n  j: {{handler: 'jobs:job', {job}}}\n"
        f"triggers:\n  t: {{{joined}job: j, {trigger}}}\n"
    )


@contextmanager
def on_runners(pool="box"):
    """Every job that can have a runner is compiled as if its file named this pool."""

    def compile_job(name, job, *rest):
        movable = not (job.lambda_ or job.role or job.runner)
        return compile_as_written(name, job.model_copy(update={"runner": pool}) if movable else job, *rest)

    compile_as_written = loader.compile_job
    with patch.object(loader, "compile_job", compile_job):
        yield


def states(h, trigger=None):
    return [":".join(filter(None, (run["status"], run["reason"]))) for run in h.runs(trigger)]


def told(h, kind=None):
    return [
        f"{a['NewStateValue']} {a['kind']} {a['subject']}" for a in h.alerts() if kind in (None, a["kind"])
    ]


def full(h, index=-1):
    return h.api("GET", f"/v1/runs/{h.runs()[index]['id']}").json()


def send(h, *datas, type="e"):
    for data in datas:
        assert h.send("s", type, data).status == 200


def hints(h, queue="runs", raw=False):
    """Take every visible message off a queue."""
    sqs, url, found = h.engine.clients("sqs"), h.engine.queue(queue).url, []
    while cloud.has_messages(url):
        for message in sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10)["Messages"]:
            sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
            found.append(message["Body"] if raw else json.loads(message["Body"]))
    return found


def another_worker(h):
    """Make the attempts that are waiting, from within one that is under way."""
    h.deliver("runs")
    if h.runners.claimers:
        h.deliver("timers")
        h.runners.work()


def start(h):
    """Play a worker for each hint. It claims what it can, and is then in the middle of its job."""
    claimed = []
    while waiting := hints(h):
        claimed += [facts.run for hint in waiting if (facts := Shift(h.engine, hint).claim())]
    return claimed


def end(h, run, kind="succeeded", **fields):
    attempts.finish(h.engine, run, attempts.Outcome(kind, **fields))


@contextmanager
def counting(h, services=("dynamodb", "sqs", "sns", "ssm", "s3")):
    calls = Counter()

    def count(model, **_):
        calls[model.name] += 1

    for service in services:
        h.engine.clients(service).meta.events.register("before-call", count)
    try:
        yield calls
    finally:
        for service in services:
            h.engine.clients(service).meta.events.unregister("before-call", count)


def expire(h):
    """Do what DynamoDB's TTL does at its promptest."""
    dynamodb, name = h.engine.clients("dynamodb"), h.engine.table.name
    for page in dynamodb.get_paginator("scan").paginate(TableName=name):
        for item in page["Items"]:
            if "ttl" in item and int(item["ttl"]["N"]) * 1000 <= h.now:
                dynamodb.delete_item(TableName=name, Key={"pk": item["pk"], "sk": item["sk"]})
    h.engine.cache.clear()


def redeploy(h, *swaps):
    """Deploy with each text of runbell.yaml replaced by the one after it. Returns the file as it was."""
    before = text = h._path.read_text()
    for old, new in zip(swaps[::2], swaps[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    h._path.write_text(text)
    try:
        h.deploy()
    except Exception:
        h._path.write_text(before)
        raise
    return before


@contextmanager
def earlier_release(h):
    """It is rolled back to. Its deploy marks nothing, and it indexes no event."""
    deploys = h.engine.table.get(catalog.WORKSPACES)
    h.engine.table.write(Put(catalog.WORKSPACES, {name: deploys[name] for name in ("names", "deploys")}))

    def unlisted(item):
        return creating(present(item | {"list": ABSENT}) if keys.kind_of(item) == "event" else item)

    with patch.object(events, "creating", unlisted):
        yield


def replay(h, index=-1, **body):
    return h.api("POST", f"/v1/runs/{h.runs()[index]['id']}/replay", body)


def emitted(h, source="out"):
    """The data of a source's events, oldest first."""
    return [each["data"] for each in h.api("GET", f"/v1/events?source={source}&limit=100").json()["items"]][
        ::-1
    ]


def jobs():
    """The app's module, as the worker has it."""
    return __import__("jobs")
