"""Each app of docs/recipes.md, as it is printed there, does what the page promises."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from werkzeug import Response

from runbell import providers
from runbell.config import loader
from runbell.parsing.times import HOUR, parse_time
from tests.cli.conftest import _no_account, runbell, serve, stack  # noqa: F401
from tests.runtime.commands import printed
from tests.support import states, told

# ruff: noqa: F811
pytestmark = pytest.mark.faults
PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
SECRETS = {name: f"dummy-{name}-secret" for name in ("shop", "stripe", "support", "github", "anthropic")}


def blocks(heading):
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"^```\w+\n(.*?)^```", section, re.S | re.M)


class Shop:
    """`has` answers each GET, and `breaks` gives the status with which a path is refused."""

    def __init__(self):
        self.has, self.breaks, self.tried, self.done = {}, {}, [], []

    def answer(self, request):
        if request.headers["Authorization"] != f"Bearer {SECRETS['shop']}":
            return Response(status=401)
        self.tried.append(request.path)
        if request.path in self.breaks:
            return Response(status=self.breaks[request.path])
        if request.method == "GET":
            return Response(json.dumps(self.has[request.path]))
        self.done.append((request.path, request.get_json(silent=True)))
        return Response('{"cents": 250}')

    def paths(self):
        return [path for path, _ in self.done]


@pytest.fixture
def shop(serve, monkeypatch):
    shop = Shop()
    monkeypatch.setenv("SHOP_URL", serve(shop.answer))
    return shop


@pytest.fixture
def recipe(stack, tmp_path):
    def start(heading):
        named = (re.match(r"# (\S+)\n.*", text, re.S) for text in blocks("The shop's API") + blocks(heading))
        files = {found[1]: found[0] for found in named if found}
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        return stack(files["runbell.yaml"], files.get("jobs.py", ""), token=True, secrets=SECRETS)

    return start


def hook(h, name, type, data):
    """A webhook that is signed as its sender would, under a new id."""
    source = loader.load("runbell.yaml").workspaces[0]["sources"][name]
    path, body = f"/hooks/default/{name}", json.dumps(data).encode()
    signed = providers.sign(
        source, SECRETS[name], h.url + path, body, now=h.now, type=type, id=h.engine.stamp()
    )
    assert h.post(path, signed.body, signed.headers).json()["events"][0]["status"] == "accepted"
    h.drain()


def results(h, trigger=None):
    return [run["result"] for run in h.runs(trigger) if run["status"] == "succeeded"]


def stripe(h, type, invoice):
    hook(h, "stripe", type, {"data": {"object": {"id": invoice}}})


def test_dunning_goes_by_stages_until_the_invoice_is_paid_or_closed(recipe, shop):
    h = recipe("Dunning")
    for invoice in ("unpaid", "paid", "void"):
        shop.has[f"/invoices/{invoice}"] = {"status": "void" if invoice == "void" else "open"}
        stripe(h, "invoice.payment_failed", invoice)
        h.advance("1s")
    h.advance("71h")
    assert shop.done == []
    h.advance("2h")
    assert shop.paths() == ["/invoices/unpaid/remind", "/invoices/paid/remind"]
    stripe(h, "invoice.payment_failed", "unpaid")
    stripe(h, "invoice.paid", "paid")
    assert states(h) == ["waiting:event", "succeeded", "succeeded", "skipped:cooldown"]
    h.advance("3d")
    assert shop.paths()[2:] == ["/invoices/unpaid/warn"]
    h.advance("3d")
    assert shop.paths()[3:] == ["/invoices/unpaid/suspend"]
    assert (results(h), h.alerts()) == (["suspended", "paid", "closed"], [])


def test_dunning_outlasts_a_busy_shop_and_its_replay_checks_again(recipe, shop, runbell):
    h = recipe("Dunning")
    shop.has["/invoices/in_1"], shop.breaks["/invoices/in_1/warn"] = {"status": "open"}, 503
    stripe(h, "invoice.payment_failed", "in_1")
    h.advance("6d1h")
    assert (states(h), shop.tried.count("/invoices/in_1/warn")) == (["dead:error"], 6)
    assert "dead_run" in h.messages("billing@example.com")[0].title
    shop.has["/invoices/in_1"], shop.breaks = {"status": "paid"}, {}
    runbell("replay", h.runs()[0]["id"])
    h.drain()
    assert (results(h), shop.paths()) == (["closed"], ["/invoices/in_1/remind"])


def ask_refund(h, shop, order, cents):
    shop.has[f"/orders/{order}"] = {"id": order, "cents": cents}
    hook(h, "support", "refund.requested", {"order": order, "cents": 1})
    h.advance("1s")


def test_only_a_large_refund_is_asked_about_and_each_order_is_refunded_once(recipe, shop):
    h = recipe("Approval mid-run")
    for order, cents in ((1, 100_00), (1, 100_00), (2, 100_01), (3, 500_00), (3, 500_00)):
        ask_refund(h, shop, order, cents)
    second, third = h.questions()
    assert "Refund $100.01 for order 2?" in h.messages("finance@example.com")[0].text
    shop.has["/orders/2"]["cents"] = 999_00
    h.answer(second["id"], "yes")
    h.answer(third["id"], "no")
    h.drain()
    assert shop.done == [("/orders/1/refund", {"cents": 100_00}), ("/orders/2/refund", {"cents": 100_01})]
    assert results(h)[2:] == [{"refunded": True, "by": "harness"}, {"refunded": False, "by": "harness"}]


def test_a_refund_that_nobody_decides_or_that_breaks_off_goes_to_a_person(recipe, shop, runbell):
    h = recipe("Approval mid-run")
    ask_refund(h, shop, 7, 500_00)
    h.advance("3d1m")
    assert (states(h), shop.done) == (["escalated:job"], [])
    assert any("Nobody has decided" in each.text for each in h.messages("support@example.com"))
    runbell("replay --fresh", h.runs()[0]["id"])
    h.drain()
    shop.breaks["/orders/7/refund"] = 500
    h.answer(h.questions()[0]["id"], "yes")
    h.advance("1h")
    assert states(h)[1:] == ["escalated:outcome_unknown"]
    runbell(re.search(r"`(runbell settle .*?)`", PAGE)[1])
    h.drain()
    assert (results(h), h.questions()) == ([{"refunded": True, "by": "harness"}], [])
    assert shop.tried.count("/orders/7/refund") == 1


def test_a_failed_bill_stops_no_other_and_one_replay_mends_the_night(recipe, shop, runbell):
    h = recipe("Nightly fan-out")
    shop.has["/customers"], shop.breaks["/customers/b/bills"] = ["a", "b", "c"], 402
    h.advance("2h1m")
    assert sorted(shop.paths()) == ["/customers/a/bills", "/customers/c/bills"]
    assert (states(h, "nightly"), h.messages("finance@example.com")) == (["dead:failed"], [])
    assert any("dead_run: nightly" in each.title for each in h.messages("billing@example.com"))
    shop.breaks.clear()
    runbell("replay", h.runs("nightly")[0]["id"])
    h.advance("2m")
    assert shop.done[2:] == [("/customers/b/bills", {"day": "2026-12-31"})]
    [report] = h.messages("finance@example.com")
    assert "cents: 750" in report.text
    assert runbell("alerts --state open --json").json()["items"] == []


def test_a_backfill_bills_the_day_that_a_pause_skipped(recipe, shop, runbell):
    h = recipe("Nightly fan-out")
    shop.has["/customers"] = ["a"]
    runbell("pause --trigger nightly")
    h.advance("3h")
    runbell("resume --trigger nightly")
    h.advance("1d")
    runbell("triggers backfill nightly --since 2027-01-01")
    h.advance("2m")
    assert [body["day"] for _, body in shop.done] == ["2027-01-01", "2026-12-31"]


def test_each_customer_has_a_schedule_of_their_own(recipe, shop, runbell):
    h = recipe("A schedule for each customer")
    create, change = (text.splitlines() for text in blocks("A schedule for each customer")[2:])
    for line in create:
        runbell(line)
    h.deploy()
    shop.breaks["/customers/globex/digests"] = 404
    h.advance("4d")
    assert told(h, "dead_run")[0] == "ALARM dead_run digest-globex"
    shop.breaks.clear()
    h.advance("7d")
    for line in change:
        runbell(line)
    h.advance("7d")
    monday, friday = parse_time("2027-01-04T08:00:00Z"), parse_time("2027-01-15T08:00:00Z")
    assert [(path.split("/")[2], parse_time(body["until"])) for path, body in shop.done] == [
        ("acme", monday + 5 * HOUR),
        ("globex", monday + (7 * 24 - 9) * HOUR),
        ("acme", monday + (7 * 24 + 5) * HOUR),
        ("acme", friday + 5 * HOUR),
    ]
    Path("runbell.yaml").write_text("sources: {other: {}}")
    with pytest.raises(Exception, match="digest-acme"):
        h.deploy()


@pytest.fixture
def coder(recipe, tmp_path, monkeypatch):
    """The app, with a repository on disk, and a function that gives it an issue and a stand-in for Claude."""
    repository, claude = tmp_path / "shop.git", tmp_path / "bin/claude"
    subprocess.run(["git", "init", "--quiet", "--bare", repository], check=True)
    claude.parent.mkdir()
    claude.touch(0o755)
    monkeypatch.setenv("PATH", f"{claude.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("REPOSITORY", str(repository))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    h = recipe("A coding agent")

    def label(name, *steps):
        begin = ("#!/bin/sh", 'test -n "$ANTHROPIC_API_KEY" && cat >> asked.txt', printed.init())
        claude.write_text(printed.stand_in(*begin, *steps) + "\n")
        issue = {"number": 7, "title": "The total is wrong"}
        data = {"label": {"name": name}, "issue": issue, "repository": {"full_name": "acme/shop"}}
        hook(h, "github", "issues.labeled", data)
        h.advance("1m")

    h.label = label
    h.git = lambda *words: subprocess.check_output(["git", "-C", repository, *words], text=True)
    return h


FIXED = (printed.assistant("m1"), printed.result((1000, 100, 0.25)))


def test_a_labelled_issue_becomes_a_branch_and_a_report(coder, runbell):
    coder.label("bug", *FIXED)
    assert coder.runs() == []
    coder.label("agent", *FIXED)
    [run], [branch] = coder.runs(), coder.git("branch").split()
    asked = coder.git("show", f"{branch}:asked.txt")
    assert branch.startswith("agent/") and "Fix the issue" in asked and "The total is wrong" in asked
    assert f"Pushed {branch}" in runbell("logs", run["id"]).out
    assert run["usage"]["cost_microusd"] == 250_000
    assert "Fixed." in coder.messages("maintainers@example.com")[0].text


@pytest.mark.parametrize(
    ("steps", "state"),
    [((printed.assistant("m1", fresh=2_000_000), "sleep 60"), "dead:budget"), (("exit 1",), "dead:error")],
)
def test_an_agent_that_overspends_or_fails_pushes_nothing(coder, runbell, steps, state):
    coder.label("agent", *steps)
    coder.advance("20m")
    [run] = coder.runs()
    assert (states(coder), run["attempts"], coder.git("branch")) == ([state], 1, "")
    assert "dead_run" in coder.messages("maintainers@example.com")[0].title
    coder.label("bug", *FIXED)  # It starts nothing, but mends the stand-in.
    runbell("replay", run["id"])
    coder.drain()
    [branch] = coder.git("branch").split()
    assert coder.git("show", f"{branch}:asked.txt").count("The total is wrong") == 1


def test_issues_wait_while_the_machine_is_off(coder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(coder.runners, "work", lambda: False)
        coder.label("agent", *FIXED)
        coder.advance("6m")
    assert (states(coder), told(coder)) == (["waiting:runner"], ["ALARM no_runner build-box"])
    coder.drain()
    assert results(coder) == ["Fixed."]
