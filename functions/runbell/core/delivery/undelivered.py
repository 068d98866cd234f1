"""The dead deliveries that nobody has retried or dismissed. An endpoint's alert is open while it has any."""

import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

from runbell.core.alerting import alerts
from runbell.core.delivery import proposals
from runbell.core.store import keys, paging
from runbell.core.store.engine import Engine
from runbell.core.store.paging import Page
from runbell.core.store.records import Proposal, Undelivered


def _markers(engine: Engine, workspace: str, below: str | None, size: int) -> list[Iterator[Undelivered]]:
    """Each endpoint's, newest first."""
    partition, kind = alerts.key(workspace, "dead_delivery", "")
    stored = engine.table.query(partition, low=kind, high=f"{kind}~")
    failing = (keys.pair_of(each)[1] for each in stored if each["state"] == "open")
    return [
        engine.table.query(
            keys.partition(workspace, "undelivered", each), high=below, reverse=True, page=size
        )
        for each in failing
    ]


def page(engine: Engine, workspace: str, limit: int, cursor: str | None) -> Page[Proposal]:
    def load(markers: list[Undelivered]) -> list[Proposal]:
        return list(engine.table.get_many(proposals.key(workspace, each["sk"]) for each in markers).values())

    newest = heapq.merge(*_markers(engine, workspace, cursor, limit + 2), key=itemgetter("sk"), reverse=True)
    return paging.page(newest, load, limit, cursor)


def by_trigger(engine: Engine, workspace: str) -> Counter[str]:
    """Among the latest `MAX_COUNTED` of each endpoint."""
    most = proposals.MAX_COUNTED
    lists = engine.each(lambda each: list(islice(each, most)), _markers(engine, workspace, None, most))
    markers = [marker for each in lists for marker in each]
    unnamed = (proposals.key(workspace, each["sk"]) for each in markers if "trigger" not in each)
    named = [*(each for each in markers if "trigger" in each), *engine.table.get_many(unnamed).values()]
    return Counter(each["trigger"] for each in named)
