"""Runs that earlier formats stored have causes, though nothing was stored for that."""

import pytest

from runbell.aws.table import FORMAT
from runbell.testing import Harness
from tests.formats import stored


@pytest.mark.parametrize(
    "version", [1, *(pytest.param(n, marks=pytest.mark.faults) for n in range(2, FORMAT + 1))]
)
def test_their_failures_are_counted_listed_and_dismissed_by_cause(version, failures):
    table = stored.read(stored.HERE / f"v{version}-paging.json.gz")
    with Harness(stored.PAGING, now=table["now"], secrets=stored.SECRETS) as h:
        stored.restore(h, table)
        causes = h.api("GET", "/v1/failures").json()["items"]
        assert causes
        for cause in causes:
            listed = h.api("GET", f"/v1/runs?cause={cause['id']}").json()["items"]
            done = h.api("POST", "/v1/runs/dismiss", {"cause": cause["id"]}).json()["done"]
            assert len(listed) == done == cause["count"]
        assert not any(run["unresolved"] for run in h.runs())
