"""Each route of the API, and what its lists read as the history grows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from unittest.mock import patch

from tests.api import conftest as api_tests
from tests.api.test_cost import LISTS, store
from tests.benchmarks import sample
from tests.benchmarks.meter import Usage, metering
from tests.benchmarks.rows import Row, amount
from tests.benchmarks.workspace import SCALES, Workspace, workspace

ROUNDS = (3, 1)
FEW, MANY = 500, 50_000
DURABLE = [each for each in api_tests.ROUTES if re.search("/(steps|wake|questions)", each.openapi_path)]
"""These are timed by `durable.routes`."""
RUNNERS = [each for each in api_tests.ROUTES if "/runners/" in each.openapi_path]
"""These are in the figures of `runners`."""


def _requests(space: Workspace, round: int) -> Iterator[tuple]:
    """The method, the path under /v1, and any body."""
    ids, name = space.trouble(), f"made{round}"
    event, schedule = {"type": "order", "data": space.data}, {"cron": "0 7 * * mon", "job": "j0"}
    yield "POST", "/events", {"source": "s0", "id": "found", "entity": "found", "version": round, **event}
    yield "PUT", "/jobs/j0/memory/note", {"value": space.data}
    for path in (
        *(
            "/me",
            "/runs",
            "/failures",
            f"/runs/{ids['dead']}",
            f"/runs/{ids['dead']}/inputs",
            f"/runs/{ids['dead']}/chain",
            f"/runs/{ids['dead']}/log",
            "/events",
            "/events?id=found",
            "/events?entity=found",
            "/jobs/j0/memory",
            "/queues/s1/cases",
        ),
        *(
            "/triggers",
            "/triggers?cards=true",
            "/triggers/t0",
            "/triggers/t0/activity",
            "/jobs",
            "/sources",
            "/sources/orders/rejections",
        ),
        *("/monitors", "/usage", "/alerts", "/endpoints", "/proposals", f"/proposals/{ids['good']}"),
        *("/templates", "/openapi.json", "/runners", "/counts"),
    ):
        yield "GET", path
    yield "POST", "/events", {"source": "s0", **event}
    yield "DELETE", "/jobs/j0/memory/note"
    yield "POST", "/events/replay", {"source": "s1", "trigger": "t1"}
    for path in (f"{ids['dead']}/replay", f"{ids['queued']}/cancel", f"{ids['dead2']}/dismiss"):
        yield "POST", f"/runs/{path}"
    for verb, status in (("replay", "dead"), ("cancel", "queued"), ("dismiss", "dead")):
        yield "POST", f"/runs/{verb}", {"trigger": "t1", "status": status}
    yield "POST", f"/jobs/j0/actions/{ids['key']}/settle", {"happened": True}
    yield "POST", "/triggers/preview", schedule
    yield "POST", "/triggers", {"name": name, **schedule}
    yield "PATCH", f"/triggers/{name}", {"cron": "0 8 * * mon"}
    yield "POST", f"/triggers/{name}/backfill", {"since": "2026-10-20", "until": "2027-01-01"}  # Ten of them.
    yield "POST", f"/triggers/{name}/test", event
    yield "POST", "/triggers/t0/run", event
    yield "DELETE", f"/triggers/{name}"
    for scope in ("", "/jobs/j0", "/triggers/t0"):
        yield from (("POST", f"{scope}/{verb}") for verb in ("pause", "resume"))
    yield "POST", "/process"
    yield "POST", f"/proposals/{ids['good']}/approve", {"payload_hash": ids["hash"]}
    for path in (f"{ids['bad']}/reject", f"{ids['lost']}/retry", f"{ids['lost2']}/dismiss"):
        yield "POST", f"/proposals/{path}"
    yield "POST", "/endpoints", {"name": name, "url": "https://other.example/in"}
    [endpoint] = (each["id"] for each in space.api("GET", "/endpoints")["items"] if each["name"] == name)
    yield "POST", f"/endpoints/{endpoint}/rotate"
    yield "DELETE", f"/endpoints/{endpoint}"


def _label(method: str, path: str) -> str:
    bare, mark, query = f"/v1{path}".partition("?")
    route = next(each for each in api_tests.ROUTES if each.method == method and each.rule.match(bare))
    return f"{method} {route.openapi_path}{mark}{query}"


def _measure(scale: int, rounds: int) -> dict[str, Usage]:
    """The quickest round, since the very first also loads the route's code."""
    used = defaultdict(list)
    with workspace(scale) as space:
        for round in range(rounds):
            for method, path, *body in _requests(space, round):
                with metering(space.h.engine) as usage:
                    space.api(method, path, *body)
                used[_label(method, path)].append(usage)
    return {label: min(each, key=lambda usage: usage.cpu) for label, each in used.items()}


def routes() -> Iterator[Row]:
    """API routes, CPU

    The warm handler under the harness, less the emulator and HTTP. The usual size is 10 each of sources,
    jobs, triggers and monitors, 20 runs of history, 5 runs in a bulk operation and 1 KB bodies. Ten times
    multiplies them all.
    """
    with patch("sys.stdout"):
        usual, large = map(_measure, SCALES, ROUNDS)
    for label, usage in usual.items():
        calls = f"{usage.calls.total()} and {large[label].calls.total()} calls"
        yield Row(
            f"`{label}`", usage.cpu, "ms", note=f"{amount(large[label].cpu, 'ms')} at ten times; {calls}"
        )
    timed = {label.partition("?")[0] for label in usual}
    yield Row("Routes timed", len(timed), exactly=len(api_tests.ROUTES) - len(DURABLE) - len(RUNNERS))


def pages() -> Iterator[Row]:
    """List pages with 50,000 stored runs, items read

    Pages of 20 under `/v1`. Each target is what the same page reads with 500 stored runs.
    """

    def cost(path: str) -> Usage:
        h.engine.cache.clear()
        with metering(h.engine) as usage:
            assert h.api("GET", f"/v1{path}&limit=20").status == 200
        return usage

    with sample.harness(api_tests.YAML.replace("jobs:work", "bench_jobs:nothing")) as h:
        h.api("GET", "/v1/me")
        store(h, FEW)
        few = {path: cost(path) for path in LISTS}
        store(h, MANY - FEW)
        many = {path: cost(path) for path in LISTS}
    for path in LISTS:
        note = f"{many[path].calls.total()} calls; {few[path].calls.total()} with {FEW} runs"
        yield Row(f"`{path.rstrip('?')}`", many[path].items_read, at_most=few[path].items_read, note=note)
    before, after = (sum(usage.calls.total() for usage in each.values()) for each in (few, many))
    yield Row("Calls for all of these", after, at_most=before)


SECTIONS = {"routes": routes, "pages": pages}
