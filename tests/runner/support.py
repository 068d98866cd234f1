"""Runners that a test drives by hand, through the real routes."""

from dataclasses import replace

from runbell.config import loader
from runbell.runner.claiming import Claimer
from runbell.runner.copies import Copy
from runbell.runner.stack import Unanswered
from tests.support import config

DONE = {"kind": "succeeded"}


def pooled(trigger="", job="", **more):
    return config(trigger, f"runner: box, {job}", **more)


def by_hand(h, pool="box", name="one", path=None, around=None):
    """The harness's own runners stand down. `around(call, path, body)` makes each of this one's calls."""
    h.runners.work = lambda: False
    stack = plain = h.runners.stack("default")
    if around:
        stack = replace(plain, call=lambda at, body, _: around(lambda: plain.call(at, body, 0), at, body))
    claimer = Claimer(stack, Copy.of(loader.load(path or h._path), pool), pool, name, 3)
    claimer.compared = claimer.report("serving", ())
    return claimer


def take(h, claimer):
    """Everything that can start now."""
    h.drain()
    holds = []
    while hold := claimer.claim([each.work["run"] for each in holds]):
        holds.append(hold)
    return holds


def work(h, claimer):
    while True:
        h.drain()
        try:
            if not (hold := claimer.claim(())):
                return
        except Unanswered:
            continue
        h.runners.attempt(claimer, hold)


def losing_replies():
    """Each call is carried out twice, and the first reply is lost."""
    lost = []

    def around(call, path, body):
        if path != "report" and (not lost or lost.pop() != path):
            lost.append(path)
            call()
            raise Unanswered("the reply was lost")
        return call()

    return around
