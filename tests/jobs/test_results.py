"""Whatever a job returns or raises, its attempt is reported."""

import pytest

from tests.support import config, full, send, states

pytestmark = pytest.mark.on_both_hosts

HEAD = """
import enum, signal, sys, time
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID
from pydantic import BaseModel
from runbell import Fail, Retry

class Unit(enum.Enum):
    KG = "kg"

class Customer(BaseModel):
    since: date

@dataclass(slots=True)
class Line:
    total: Decimal
    note: object = None

class Mute(Exception):
    def __str__(self):
        return None

class Leaves(Exception):
    def __str__(self):
        sys.exit(1)

class Lookup(Exception):
    def __getattr__(self, name):
        return {}[name]

class Empty(Exception):
    def __len__(self):
        raise TypeError

class Slow(Exception):
    def __str__(self):
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)  # Brings the timeout forward.
        while True:
            pass

class MuteFail(Mute, Fail):
    pass

class Busy(Retry):
    def __init__(self):
        pass

@dataclass(frozen=True)
class Frozen(Fail):
    code: int

class Lazy(dict):
    def items(self):
        raise Mute

def throw(error):
    raise error
"""


@pytest.fixture
def play(app):
    def start(line, job="", **options):
        code = f"{HEAD}\ndef job(run):\n    print('working')\n    {line}"
        h = app(config("retry: {attempts: 2, initial: 1s}", job), code, **options)
        send(h, {})
        h.advance("1m")
        return states(h)[0], full(h)

    return start


RICH = """{
        "line": Line(Decimal("14400.00"), (Unit.KG, {10, 9, "a"})),
        date(2027, 1, 2): Customer(since=date(2020, 5, 1)),
        UUID(int=1): datetime(2027, 1, 2, 3, tzinfo=UTC),
    }"""
KEPT = {
    "line": {"total": "14400.00", "note": ["kg", [9, 10, "a"]]},
    "2027-01-02": {"since": "2020-05-01"},
    "00000000-0000-0000-0000-000000000001": "2027-01-02T03:00:00+00:00",
}


def test_ordinary_objects_are_kept_as_json(play):
    assert play(f"return {RICH}")[1]["result"] == KEPT


def test_an_action_gives_its_first_caller_the_json_too(play):
    assert play(f"return run.once('a', lambda: {RICH}) == {KEPT}")[1]["result"] is True


def test_a_secret_inside_an_object_is_redacted(play):
    _, run = play("return Line(1, {run.secret('k')})", "connections: [k]", secrets={"k": "a-long-secret"})
    assert run["result"] == {"total": 1, "note": ["[redacted]"]}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("return Line(1, b'x')", "type bytes"),
        ("return (n for n in iter(int, 1))", "type generator"),
        ("return Line", "type type"),
        ("return {(1, 2): 3}", "not tuple"),
        ("return {Unit.KG: 1, 'kg': 2}", "two keys"),
        ("return {1: 1, '1': 2}", "two keys"),
        ("line = Line(1); line.note = [line, line]; return line", "holds itself"),
        ("return Lazy(a=1)", "reading it raised Mute"),
        ("return {'x' * 300_000}", "256 KB"),
    ],
)
def test_a_result_that_cannot_be_kept_fails_the_run_once_with_the_cause(play, line, cause):
    state, run = play(line)
    assert (state, run["attempts"]) == ("dead:failed", 1)
    assert cause in run["error"]


@pytest.mark.parametrize(
    ("line", "state", "error"),
    [
        ("raise Mute", "dead:error", "Mute: (its message cannot be printed)"),
        ("raise Leaves", "dead:error", "Leaves: (its message cannot be printed)"),
        ("raise Lookup('no row')", "dead:error", "Lookup: no row"),
        ("raise Fail('no') from Empty()", "dead:failed", "no"),
        ("raise MuteFail", "dead:failed", "(its message cannot be printed)"),
        ("raise Busy", "dead:error", "the job asked for a retry"),
        ("raise Frozen(7)", "dead:failed", "7"),
        ("raise OSError('caf\\udce9')", "dead:error", "OSError: caf\\udce9"),
        ("raise ExceptionGroup('all', [Mute(), ExceptionGroup('one', [Fail('no')])])", "dead:failed", "no"),
        ("raise Slow", "dead:timeout", "the attempt passed its timeout of 5m"),
        (
            "run.once('a', throw, Mute())",
            "escalated:outcome_unknown",
            "Mute: (its message cannot be printed)",
        ),
    ],
)
def test_an_awkward_exception_is_reported_like_any_other(play, line, state, error):
    ended, run = play(line)
    assert (ended, run["error"]) == (state, error)
    assert "working" in run["history"][0]["log"]


def test_a_poll_that_raises_what_cannot_be_printed_is_a_failed_pass(app):
    h = app(
        config(source="poll: {handler: 'jobs:job', every: 5m}"), f"{HEAD}\ndef job(poll):\n    raise Mute"
    )
    h.drain()
    assert "Mute" in h.api("GET", "/v1/sources/s/rejections").text
