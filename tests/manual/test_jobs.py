"""The examples of docs/jobs.md, and the first of docs/durable.md, as they are printed there."""

from tests.manual.pages import example
from tests.support import config, jobs, send, states


def code(page, heading, function):
    return f"{example(page, heading, 'python')}\njob = {function}\n"


def test_the_first_job_greets(app):
    h = app(example("jobs", "Writing jobs", "yaml"), example("jobs", "Writing jobs", "python"))
    h.send("signups", "user.created", {"name": "Ada"})
    h.drain()
    assert [run["result"] for run in h.runs()] == [{"greeting": "Welcome, Ada!"}]


def test_a_job_fails_escalates_or_asks_for_a_retry(app):
    h = app(config(), code("jobs", "How an attempt ends", "pay"))
    send(h, *({"number": total, "total": total} for total in (0, 20_000, 5)))
    h.drain()
    assert states(h) == ["dead:failed", "escalated:job", "waiting:retry"]


def test_an_invoice_that_comes_twice_is_paid_once(app, tmp_path):
    (tmp_path / "bank.py").write_text(
        "paid = []\ndef transfer(total):\n    paid.append(total)\n    return 'F-1'"
    )
    h = app(config(), code("jobs", "Actions", "pay"))
    send(h, *[{"number": 42, "total": 5}] * 2)
    h.drain()
    assert ([run["result"] for run in h.runs()], jobs().bank.paid) == (["F-1", "F-1"], [5])


def test_memory_lasts_between_runs(app):
    h = app(config(), code("jobs", "Memory", "digest"))
    send(h, 1, 2)
    h.drain()
    assert [run["result"] for run in h.runs()] == [{"runs": 1}, {"runs": 2}]


def test_a_job_that_postpones_sends_each_page_and_begins_once(app):
    h = app(config().replace("sources:", "sources:\n  rows: {}"), code("jobs", "What is kept", "sync"))
    send(h, {})
    h.advance("5m")
    events = h.api("GET", "/v1/events?source=rows").json()["items"]
    assert (states(h), sorted(each["type"] for each in events)) == (
        ["succeeded"],
        ["page"] * 5 + ["sync.began"],
    )


def test_a_durable_run_makes_one_invoice_and_sends_it_a_day_later(app, tmp_path):
    (tmp_path / "billing.py").write_text(
        "done = []\n"
        "def make_invoice(id):\n    done.append('made')\n    return 7\n"
        "def send_invoice(number):\n    done.append(number)"
    )
    h = app(config(), code("durable", "Durable runs", "invoice"))
    send(h, {"id": 1})
    h.drain()
    assert (states(h), jobs().billing.done) == (["waiting:sleep"], ["made"])
    h.advance("1d")
    assert (states(h), jobs().billing.done) == (["succeeded"], ["made", 7])
