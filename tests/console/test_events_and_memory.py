"""What came of an event or a case, what a source counts, and a job's memory."""

import re

import pytest
import urllib3
from playwright.sync_api import expect

from tests.console.auditing import audit

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module", autouse=True)
def _triggers(shop):
    made = {
        "bill": {"source": "parcels", "types": "parcel.*"},
        "label": {"source": "parcels", "when": "data.to && data.kg > `1`"},
        "claim": {"source": "returns"},
    }
    for name, fields in made.items():
        shop.api("POST", "/triggers", {"name": name, "job": "login", "retry": {"attempts": 1}, **fields})
    yield
    shop.api("POST", "/runs/dismiss", {"status": "dead", "job": "login"})
    for name in made:
        shop.api("DELETE", f"/triggers/{name}")


def test_an_event_that_matched_no_trigger_is_found_with_the_reasons(shop, visit):
    event = {
        "source": "parcels",
        "type": "weighed",
        "id": "w/1",
        "entity": "p-9",
        "data": {"to": "x", "kg": 1},
    }
    shop.api("POST", "/events", event)
    page = visit("#/runs?event_id=w%2F1")
    found = page.get_by_role("list", name="Events")
    expect(found).to_contain_text("bill made no run: the type 'weighed' matches none")
    expect(found).to_contain_text("label made no run: this condition of `when` does not hold: data.kg > `1`")
    page.goto(f"{shop.stack.url}/console#/runs?event_id=never-sent")
    expect(page.get_by_text("No stored event has that id.")).to_be_visible()

    page = visit("#/sources", phone=True)
    page.get_by_role("link", name="Find an event").click()
    page.get_by_label("Entity").fill("p-9")
    page.get_by_role("button", name="Find events").click()
    expect(page.get_by_role("list", name="Events")).to_contain_text("w/1")
    audit(page)


def test_a_source_s_row_shows_the_run_that_died_and_not_the_one_that_succeeded(shop, visit):
    dead = shop.run("parcels", {"to": "x", "kg": 2, "broken": "bill"}, "dead", "parcel.sent")
    shop.until(lambda: shop.every(f"/runs?event_id={dead['event_id']}&status=succeeded"))
    row = visit("#/sources/parcels").locator("summary", has_text="parcel.sent")
    expect(row.locator(".badge")).to_have_text("dead: failed")


def test_cases_show_their_outcome_cost_and_id_and_what_is_left_to_do(shop, visit):
    paid = shop.run("returns", {"n": 1}, "succeeded")
    left, closed = (shop.run("returns", {"n": n, "broken": "claim"}, "dead") for n in (2, 3))
    shop.api("POST", f"/runs/{closed['id']}/dismiss")
    page = visit("#/cases/returns")

    def row(run):
        return page.locator("summary", has_text=run["event_id"])

    expect(row(paid)).to_contain_text(re.compile(r"succeeded.*paid: true.*\$0.02", re.DOTALL))
    expect(row(left)).to_contain_text("Replay or dismiss it. no such account")
    expect(row(closed).locator(".badge")).to_have_text("dismissed: failed")
    expect(row(closed)).not_to_contain_text("Replay")
    audit(page)


def test_a_flood_of_refusals_is_at_least_so_many_and_a_failed_pass_is_called_one(shop, visit):
    def source(name):
        return next(each for each in shop.every("/sources?") if each["name"] == name)

    for _ in range(60):
        assert urllib3.request("POST", f"{shop.stack.url}/hooks/shop/flooded", json={}).status == 401
    shop.until(lambda: source("ledger")["failed_passes"])
    page = visit("#/sources")
    expect(page.get_by_role("article", name="flooded")).to_contain_text(
        re.compile(r"(60|at least \d+) requests")
    )
    ledger = page.get_by_role("article", name="ledger")
    expect(ledger).to_contain_text(re.compile("failing.*Failed1 pass", re.DOTALL))
    expect(ledger).not_to_contain_text("Refused")
    ledger.get_by_role("link", name="1 pass").click()
    expect(page.get_by_label("Refusals")).to_contain_text("Failed pass")


def test_a_job_s_memory_is_seen_and_mended_and_a_hidden_value_is_not_written_back(shop, visit):
    def save(**fields):
        for label, text in fields.items():
            page.get_by_role("dialog").get_by_label(label, exact=True).fill(text)
        page.get_by_role("button", name="Save").click()

    def memory():
        return shop.api("GET", "/jobs/login/memory")["memory"]

    shop.run("returns", {}, "succeeded")
    page = visit("#/jobs/login")
    page.get_by_role("button", name="Add a key").click()
    save(Key="..", Value='{"id": 9007199254740993}')
    dots = page.get_by_role("listitem").filter(has_text="9007199254740993")
    dots.locator("summary").click()
    dots.get_by_role("button", name="Change").click()
    save()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert memory()[".."] == {"id": 9007199254740993}
    audit(page)
    dots.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Delete key").click()
    expect(dots).to_have_count(0)

    page.get_by_text("session").click()
    expect(page.get_by_label("Value of session")).to_contain_text('"token": "[redacted]"')
    page.get_by_role("button", name="Replace").click()
    expect(page.get_by_role("dialog").get_by_label("Value")).to_have_value("")
    save(Value='{"token": "[redacted]", "uses": 0}')
    expect(page.get_by_role("alert")).to_contain_text("stands for a connection's value")
    assert memory() == {"session": {"token": "[redacted]", "uses": 1}}
