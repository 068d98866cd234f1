from collections import Counter

from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.dynamodb.models import dynamodb_backends

from runbell.aws.writes import encode_item, key_of
from runbell.core.intake import events
from runbell.core.store import run_items
from runbell.parsing.draft import Draft
from runbell.parsing.times import DAY
from runbell.testing.cloud import REGION

LISTS = [
    *(f"/runs?{each}" for each in ("", "trigger=on-case", "job=work", "status=dead", "status=succeeded")),
    *(f"/runs?{each}" for each in ("unresolved=true", "status=running", "reason=failed&trigger=on-case")),
    *(
        "/triggers?cards=true",
        "/events?",
        "/events?source=cases",
        "/sources?",
        "/usage?",
        "/alerts?",
        "/jobs?",
    ),
    *("/queues/cases/cases?", "/queues/cases/cases?status=dead"),
]


def store(h, count):
    """Events with their runs, one in ten dead, put straight into the emulator."""
    table = dynamodb_backends[DEFAULT_ACCOUNT_ID][REGION].tables[h.engine.table.name]
    for n in range(count):
        event = events.build(h.engine, "default", "_cases", Draft("x", b"{}", {}), DAY) | {
            "triggers": ["on-case"]
        }
        run = run_items.new(h.engine, event, {"name": "on-case", "job": "work"}, event["sk"])
        run |= {"status": "succeeded", "due_lane": None, "due_at": None}
        if n % 10 == 0:
            run |= {"status": "dead", "reason": "failed", "unresolved": True}
            run |= run_items.state_keys(key_of(run), "dead", "failed", True)
        for item in (event, run):
            table.put_item(encode_item(item))


def test_a_page_costs_the_same_with_ten_times_the_runs(api, h):
    spent = Counter()

    def count(parsed, **_):
        spent["calls"] += 1
        spent["items"] += parsed.get("ScannedCount", 0) + sum(map(len, parsed.get("Responses", {}).values()))

    def cost(path):
        spent.clear()
        h.engine.cache.clear()
        api.get(f"{path}&limit=5")
        return dict(spent)

    api.get("/me")
    h.engine.clients("dynamodb").meta.events.register("after-call.dynamodb", count)
    store(h, 150)
    before = {path: cost(path) for path in LISTS}
    store(h, 1350)
    assert {path: cost(path) for path in LISTS} == before
    assert before["/runs?"] == {"calls": 4, "items": 13}, "the token, the index, the runs and their names"
