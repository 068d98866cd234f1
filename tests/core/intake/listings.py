"""A system that polls and cross-checks list, which the test changes between passes."""

import sys

from tests.support import config

CODE = """
listing, polls = [], []

def job(run):
    return run.event.data

def items(poll):
    polls.append((poll.cursor, poll.since))
    poll.cursor = len(polls)
    for item in listing:
        if isinstance(item, BaseException):
            raise item
        yield item() if callable(item) else item
"""
WRITES = ("PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems")


def listed(app, source, top="", trigger="", **options):
    """The harness, and the module with the `listing` and the `polls` that it was asked with."""
    h = app(config(source=source, top=top, trigger=trigger), CODE, **options)
    __import__("jobs")
    return h, sys.modules["jobs"]


def fired(h):
    return sorted(run["event_id"] for run in h.runs())


def refused(h, source="s"):
    """Oldest first."""
    page = h.api("GET", f"/v1/sources/{source}/rejections?limit=100").json()
    return [f"{each['code']}: {each['message']}" for each in reversed(page["items"])]


def stored(h, source="s"):
    """Oldest first."""
    return h.api("GET", f"/v1/events?source={source}&limit=100").json()["items"][::-1]


def redeploy(h, tmp_path, old, new):
    path = tmp_path / "runbell.yaml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    h.deploy()
