"""Stores a small stack in today's format: `python -m tests.formats.stored`. Never redo a released one."""

import base64
import gzip
import json
import re
import sys
from contextlib import contextmanager
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory

from urllib3 import encode_multipart_formdata

from runbell.aws.table import FORMAT
from runbell.core.store import tokens
from runbell.parsing.times import format_time
from runbell.testing import Harness
from tests.jobs.loopback import Model, Raw, Say, call, serving

HERE = Path(__file__).parent
APP = HERE / "app/runbell.yaml"
PAGING = HERE / "paging/runbell.yaml"
LETTERS = HERE / "letters/runbell.yaml"
DURABLE = HERE / "durable/runbell.yaml"
POOLED = HERE / "pooled/runbell.yaml"
AGENT = HERE / "agent/runbell.yaml"
SCHEDULED = HERE / "scheduled/runbell.yaml"
SECRETS = {"hook": "hook-secret"}
TOKEN = "a-stored-token"
POOL_TOKEN, CLAIM = "a-stored-pool-token", "c" * 32
SPAN = {"since": "2026-12-31T19:00:00Z", "until": "2026-12-31T23:00:00Z"}
STEP = {"within": [], "name": "step"}
BEGUN = [
    ("reserve", {"tokens": 9}, False),
    ("begin_step", STEP),
    ("memory",),
    ("emit", ["step"], "out", "e", json.dumps("x" * 100), None, False),
    ("spend", {"tokens": 4}),
]
LISTS = ["runs?limit=100", "triggers", "alerts", "proposals", "endpoints", "usage", "monitors", "sources"]
LISTS += [f"events?source={name}" for name in ("hook", "work", "listing")] + ["sources/hook/rejections"]


def hook(h, id, key):
    headers = {"authorization": "Bearer hook-secret", "idempotency-key": id}
    return h.post("/hooks/default/hook", json.dumps({"key": key}), headers).json()["events"][0]["status"]


def answers(h):
    """All that a user can read back."""

    def get(path):
        return h.request("GET", f"/v1/{path}", headers={"authorization": f"Bearer {TOKEN}"}).json()

    paths = LISTS + [f"runs/{run['id']}" for run in h.runs()]
    paths += ["runners", "questions", *(f"runs/{run['id']}/steps" for run in h.runs())]
    return {path: get(path) for path in paths}


def live(h):
    tokens.create(h.engine, "default", "stored", ["read"], TOKEN)
    h.api("POST", "/v1/endpoints", {"name": "bank", "url": "https://bank.example/pay"})
    h.api("POST", "/v1/triggers", {"name": "made", "at": "2027-01-01T01:40:00Z", "job": "job"})
    h.api("POST", "/v1/triggers/held/pause", {"reason": "stored"})
    h.advance("70m")
    hook(h, "first", "a"), hook(h, "second", "a")
    h.post("/hooks/default/hook", "{}"), h.post("/pings/default/backup/hook-secret")
    for what in ("ok", "fail", "pay", "lose", "propose", "postpone", "large"):
        h.send("work", "now", {"do": what, "key": what})
    for type in ("rated", "rated", "burst", "burst", "held"):
        h.send("work", type, {})
    h.send("work", "now", {"key": "postpone"})
    h.drain()
    h.send("work", "now", {"key": "its hint is lost"})


def live_paging(h):
    """Postponed runs, of which one dies and so does its replay, and a body within its dedupe window."""
    h.api("POST", "/v1/endpoints", {"name": "bank", "url": "https://bank.example/pay"})
    for book in ("dies", "waits"):
        h.send("start", "go", book)
    h.advance("11m")
    h.api("POST", f"/v1/runs/{h.runs()[0]['id']}/replay")
    h.advance("11m")
    notify(h, "paid")


def live_letters(h):
    """Reports that wait for a digest or a secret, an open digest of alerts, and a multipart event."""
    tokens.create(h.engine, "default", "stored", ["read"], TOKEN)
    for name in range(8):
        h.send("hook", "ask", name)
    for names in (range(11), ["held"]):
        for name in names:
            h.send("hook", "greet", {"name": name})
        h.advance("1m")
    form, kind = encode_multipart_formdata({"name": "Zoë"}, boundary="b")
    h.post("/hooks/default/hook", form, {"authorization": "Bearer hook-secret", "content-type": kind})


def live_durable(h):
    """A run at each kind of wait, an event that is early for one, and a run that died after its steps."""
    tokens.create(h.engine, "default", "stored", ["read"], TOKEN)
    for what in ("sleep", "wait", "ask", "map", "die"):
        h.send("hook", "go", what)
    h.send("paid", "paid", 1, entity="early")
    h.advance("2m")


def live_pooled(h):
    """A runner holds one run, in the middle of its work. Another waits for its slot, and one for a runner."""
    tokens.create(h.engine, "default", "stored", ["read"], TOKEN)
    tokens.create(h.engine, "default", "box", [tokens.RUN], POOL_TOKEN, pool="box")
    h.runners.work = lambda: False
    h.send("hook", "go", "held"), h.send("hook", "go", "behind"), h.send("hook", "other", "offered")
    h.drain()
    speaker = {"id": "0" * 32, "pool": "box", "name": "stored", "runs": []}
    as_runner(h, "report", speaker | {"slots": 1, "state": "serving", "jobs": {"default": {"job": "old"}}})
    asking = {"claim": CLAIM, "jobs": {"job": "old"}, "after": "", "again": False, "takes": True}
    as_runner(h, "claim", speaker | asking)
    as_runner(h, f"claims/{CLAIM}/renew", {"log": '"so far"'})
    for number, operation in enumerate(BEGUN, 1):
        operate(h, number, *operation)


@contextmanager
def conversing(*turns, **options):
    """The agent's app, with a model that takes these turns. Gives the harness and the model's requests."""
    with serving(Model(*turns)) as (url, requests), TemporaryDirectory() as folder:
        path = copytree(AGENT.parent, Path(folder, "app")) / AGENT.name
        path.write_text(re.sub(r"http://\S+", url, path.read_text()))
        with Harness(path, secrets=SECRETS, **options) as h:
            yield h, requests


AGENT_TURNS = (
    Say("Looking.", (("look", {"order": 1}), ("look", {"order": "x"}))),
    call("refund", order=1),
    Raw(503, {}),
    call("refund", order=2),
)


def live_agent(h):
    """One agent has made an approved call and waits to retry. Another waits for approval."""
    tokens.create(h.engine, "default", "stored", ["read"], TOKEN)
    h.send("hook", "ticket", 1)
    h.drain()
    h.answer(h.questions()[0]["id"], "approve")
    h.advance("1m")
    h.send("hook", "ticket", 2)
    h.advance("1m")


def live_scheduled(h):
    """An interval with data, halfway through a backfill. Memory that a person set, and an event's entity."""
    tokens.create(h.engine, "default", "stored", ["read"], TOKEN)
    h.api("PUT", "/v1/jobs/job/memory/by%20hand", {"value": 7})
    h.send("hook", "paid", {}, entity="in_1")
    h.api("POST", "/v1/triggers/often/backfill", SPAN)
    h.advance("7m")


def as_runner(h, path, body):
    reply = h.post(f"/v1/runners/{path}", json.dumps(body), {"authorization": f"Bearer {POOL_TOKEN}"})
    assert reply.status == 200, reply.text
    return reply.json()


def operate(h, number, name, *arguments):
    parcel = ["=" + json.dumps({"do": name, "with": arguments})]
    reply = as_runner(h, f"claims/{CLAIM}/operate", {"number": number, "parcel": parcel, "secrets": []})
    return json.loads(reply["parcel"][0][1:])["answer"]


def notify(h, type):
    headers = {"authorization": "Bearer hook-secret", "x-type": type}
    return h.post("/hooks/default/hook", "{}", headers).json()["events"][0]["status"]


def dump(h):
    dynamodb, s3, bucket = (
        h.engine.clients("dynamodb"),
        h.engine.clients("s3"),
        h.engine.settings["RUNBELL_BUCKET"],
    )
    names = [each["Key"] for each in s3.list_objects_v2(Bucket=bucket).get("Contents", ())]
    stored = {
        "now": format_time(h.now),
        "answers": answers(h),
        "items": [
            each
            for each in dynamodb.scan(TableName=h.engine.table.name)["Items"]
            if "harness" not in str(each.get("name"))
        ],
        "objects": {name: s3.get_object(Bucket=bucket, Key=name)["Body"].read() for name in names},
    }
    text = json.dumps(stored, default=lambda raw: {"base64": base64.b64encode(raw).decode()})
    return gzip.compress(text.encode(), mtime=0)


def read(path):
    def revive(value):
        return base64.b64decode(value["base64"]) if list(value) == ["base64"] else value

    return json.loads(gzip.decompress(path.read_bytes()), object_hook=revive)


def restore(h, stored):
    dynamodb, table = h.engine.clients("dynamodb"), h.engine.table.name
    for item in dynamodb.scan(TableName=table)["Items"]:
        dynamodb.delete_item(TableName=table, Key={"pk": item["pk"], "sk": item["sk"]})
    for item in stored["items"]:
        dynamodb.put_item(TableName=table, Item=item)
    for name, body in stored["objects"].items():
        h.engine.clients("s3").put_object(Bucket=h.engine.settings["RUNBELL_BUCKET"], Key=name, Body=body)
    h.engine.cache.clear()


if __name__ == "__main__":
    sys.tracebacklimit = 0  # Or a stored log would have the paths of this machine.
    with Harness(APP, secrets=SECRETS) as h:
        live(h)
        (HERE / f"v{FORMAT}.json.gz").write_bytes(dump(h))
    with Harness(PAGING, secrets=SECRETS) as h:
        live_paging(h)
        (HERE / f"v{FORMAT}-paging.json.gz").write_bytes(dump(h))
    with Harness(LETTERS, secrets=SECRETS) as h:
        live_letters(h)
        (HERE / f"v{FORMAT}-letters.json.gz").write_bytes(dump(h))
    with Harness(DURABLE, secrets=SECRETS) as h:
        live_durable(h)
        (HERE / f"v{FORMAT}-durable.json.gz").write_bytes(dump(h))
    with Harness(POOLED, secrets=SECRETS) as h:
        live_pooled(h)
        (HERE / f"v{FORMAT}-pooled.json.gz").write_bytes(dump(h))
    with Harness(SCHEDULED, secrets=SECRETS) as h:
        live_scheduled(h)
        (HERE / f"v{FORMAT}-scheduled.json.gz").write_bytes(dump(h))
    with conversing(*AGENT_TURNS) as (h, _):
        live_agent(h)
        (HERE / f"v{FORMAT}-agent.json.gz").write_bytes(dump(h))
