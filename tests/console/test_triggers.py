"""A trigger's card, page and form say what the API says."""

import json
import re
import zoneinfo
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from runbell.core.operate.activity import Activity
from tests.console.auditing import audit
from tests.console.test_views import confirm, press

pytestmark = pytest.mark.browser

YEARLY = {"cron": "0 0 1 1 *"}


@pytest.fixture
def make(shop):
    """Makes a trigger. All that the API owns are resumed and archived afterwards, as the shop is shared."""
    yield lambda name, **fields: shop.api("POST", "/triggers", {"name": name, "job": "echo", **fields})
    for place in ("", "/jobs/echo"):
        shop.api("POST", f"{place}/resume")
    for each in shop.every("/triggers?archived=false"):
        if each["managed_by"] == "api":
            shop.api("DELETE", f"/triggers/{each['name']}")


def check(page):
    return page.get_by_role("main").get_by_role("status")


def test_every_pause_is_on_the_card_and_archiving_says_what_becomes_of_waiting_runs(shop, visit, make):
    make("yearly", **YEARLY)
    page = visit("#/triggers/yearly")
    confirm(page, "Pause job", "Pause")
    expect(page.get_by_text("Its job is paused")).to_be_visible()
    page.goto(f"{shop.stack.url}/console#/triggers?status=paused")
    card = page.get_by_role("article", name="yearly")
    expect(card).to_contain_text("paused: job")
    expect(card).to_contain_text("Skipped while paused")
    expect(page.get_by_role("article", name="echo-notes")).to_contain_text("Waits while paused")
    confirm(page, "Pause all", "Pause")
    confirm(page, "Resume job", "Resume", card)
    expect(card).to_contain_text("paused: workspace")
    confirm(page, "Pause", "Pause", card)
    confirm(page, "Resume all", "Resume")
    expect(page.get_by_role("article", name="echo-notes")).to_have_count(0)

    run = shop.api("POST", "/triggers/yearly/run")["id"]
    shop.until(lambda: shop.api("GET", f"/runs/{run}")["status"] == "waiting")
    press(card, "Archive")
    expect(page.get_by_role("dialog")).to_contain_text(
        "1 has not ended, and will wait until you resume the trigger"
    )
    press(page.get_by_role("dialog"), "Archive")
    expect(card).to_have_count(0)
    assert shop.api("GET", f"/runs/{run}")["status"] == "waiting"

    page.get_by_role("link", name="New trigger").click()
    page.get_by_label("Name").fill("yearly")
    page.get_by_label("Job", exact=True).select_option("echo")
    page.get_by_label("Cron").fill("@yearly")
    expect(check(page)).to_contain_text("It starts paused")
    press(page, "Create trigger")
    expect(page.locator(".toast")).to_contain_text("It starts paused")
    shop.api("POST", "/triggers/yearly/resume")


def test_the_form_refuses_slips_and_loses_nothing_that_was_typed(shop, visit, make):
    page = visit("#/triggers/new")
    zones = page.get_by_label("Time zone").locator("option")
    expect(zones.first).to_have_text("UTC")
    assert {"Asia/Kolkata", "Europe/Kyiv"} < set(zones.all_text_contents()) <= zoneinfo.available_timezones()
    page.get_by_label("Name").fill("leap-day")
    page.get_by_label("Job", exact=True).select_option("echo")
    page.get_by_label("Cron").fill("0 7 * * thu")
    expect(check(page)).to_contain_text("there is a trigger named 'leap-day' already")
    page.get_by_label("Name").fill("capped")
    page.get_by_label("Prompt").fill("Be brief.")
    page.get_by_label("On an event").check()
    page.get_by_label("Types").fill("a.*")
    page.get_by_label("On a schedule").check()
    for label, typed in {"Name": "capped", "Cron": "0 7 * * thu", "Prompt": "Be brief."}.items():
        expect(page.get_by_label(label)).to_have_value(typed)

    page.get_by_text("Limits and owner").click()
    page.get_by_label("Attempts").fill("0")
    page.get_by_label("Dollars a day").fill("5")
    page.get_by_label("Other fields").fill('{"budget": {"daily": {"cost_usd": 9}}}')
    expect(check(page)).to_contain_text("budget.daily.cost_usd is given twice")
    page.get_by_label("Other fields").fill('{"budget": {"run": {"cost_usd": 0.5}}}')
    page.get_by_text("Limits and owner").click()
    press(page, "Create trigger")
    expect(page.get_by_label("Attempts")).to_be_focused()
    page.get_by_label("Attempts").fill("2")
    press(page, "Create trigger")
    expect(page.get_by_role("article", name="capped")).to_be_visible()
    assert shop.api("GET", "/triggers/capped")["written"] == {
        "job": "echo",
        "cron": "0 7 * * thu",
        "timezone": "UTC",
        "prompt": "Be brief.",
        "retry": {"attempts": 2},
        "budget": {"daily": {"cost_usd": 5}, "run": {"cost_usd": 0.5}},
    }


def test_a_time_is_in_the_browsers_zone_and_one_that_has_passed_is_refused(shop, visit, make):
    page = visit("#/triggers/new", timezone_id="Asia/Kolkata")
    page.get_by_label("Name").fill("too-late")
    page.get_by_label("Job", exact=True).select_option("echo")
    page.get_by_label("Once").check()
    # It is yet to come in UTC.
    page.get_by_label("Time", exact=True).fill(f"{datetime.now(UTC) + timedelta(hours=2):%Y-%m-%dT%H:%M}")
    press(page, "Create trigger")
    for said in (check(page), page.get_by_role("alert")):
        expect(said).to_contain_text(re.compile("has passed, as it is now .* in Asia/Kolkata"))
    assert "too-late" not in [each["name"] for each in shop.every("/triggers?")]


def test_an_edit_changes_only_what_was_touched_and_never_a_colleagues_change(shop, visit, make):
    written = make(
        "new",
        at="2099-01-01T09:00:30+02:00",
        data={"id": 2**63 + 1, "amount": 10.0, "none": None},
        prompt="  Two\r\nlines\n",
        retry={"attempts": 2.0, "max": "1m"},
        budget={"daily": {"cost_usd": "$1.50", "runs": 9}},
        rate=[{"runs": 1, "per": "1m"}],
    )["written"]
    page = visit()
    page.get_by_role("link", name="new", exact=True).click()
    expect(page.get_by_role("main")).to_contain_text("9223372036854775809")
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Attempts").fill("4")
    shop.api("PATCH", "/triggers/new", {"timeout": "1m"})
    press(page, "Save changes")
    expect(page.get_by_role("alert")).to_contain_text("was changed since you read it")
    press(page, "Start again from the latest")
    expect(page.get_by_label("Timeout")).to_have_value("1m")
    audit(page)
    page.get_by_label("Attempts").fill("4")
    page.get_by_label("Other fields").fill(page.get_by_label("Other fields").input_value().replace("9", "7"))
    press(page, "Save changes")
    expect(page.get_by_role("heading", level=1)).to_have_text("new")
    written |= {"timeout": "1m", "retry": {"attempts": 4, "max": "1m"}}
    written["budget"]["daily"]["runs"] = 7
    assert json.dumps(shop.api("GET", "/triggers/new")["written"], sort_keys=True) == json.dumps(
        written, sort_keys=True
    )

    page.get_by_role("link", name="Edit").click()
    expect(page.get_by_label("Attempts")).to_have_value("4")
    page.get_by_label("Data").fill(page.get_by_label("Data").input_value().replace("null", "-0.0"))
    press(page, "Save changes")
    expect(page.get_by_role("heading", level=1)).to_have_text("new")
    stored = json.dumps(shop.api("GET", "/triggers/new")["written"]["data"], sort_keys=True)
    assert stored == '{"amount": 10.0, "id": 9223372036854775809, "none": -0.0}'

    page.goto(f"{shop.stack.url}/console#/triggers/leap-day")
    expect(page.get_by_text("It belongs to runbell.yaml")).to_be_visible()
    expect(page.get_by_role("link", name="Edit")).to_have_count(0)


def test_archived_triggers_and_dry_runs_hide_nothing_and_a_cap_is_not_met_by_rounding(shop, visit, make):
    make("tried", **YEARLY, budget={"daily": {"cost_usd": 1.1}})
    run = shop.api("POST", "/triggers/tried/run", {"data": {"cost": 1.096}})["id"]
    for n in range(48):
        make(f"old-{n}", **YEARLY)
        shop.api("DELETE", f"/triggers/old-{n}")
        shop.api("POST", "/triggers/tried/test")
    shop.until(lambda: shop.api("GET", f"/runs/{run}")["status"] == "succeeded")
    page = visit()
    card = page.get_by_role("article", name="tried")
    expect(card).to_contain_text("1 run: 1 succeeded")
    expect(card).to_contain_text("$1.096 of $1.10")
    expect(page.get_by_role("article")).to_have_count(len(shop.every("/triggers?archived=false")))
    card.get_by_role("link", name="tried").click()
    page.get_by_text("The figures as a table").click()
    expect(page.get_by_role("row").filter(has_text="1 succeeded")).to_contain_text("$1.10")


def test_a_filter_can_be_read_and_a_test_names_the_part_that_missed(visit, make):
    when = "entity == 'acme' && origin != 'bot'"
    make("picky", source="partner", types=["deal"], when=when)
    page = visit()
    card, dialog = page.get_by_role("article", name="picky"), page.get_by_role("dialog")
    expect(card).to_contain_text(when)
    for typed, said in [
        ({"Event type": "quote"}, "matches none of the trigger's types"),
        ({"Entity": "acme", "Origin": "bot"}, "does not hold: origin != 'bot'"),
        ({"Entity": "acme"}, "It would run"),
    ]:
        press(card, "Test")
        for label, text in typed.items():
            dialog.get_by_label(label).fill(text)
        press(dialog, "Test")
        expect(dialog).to_contain_text(said)
        press(dialog, "Close")


def test_approve_says_that_a_pause_holds_it_and_a_dead_delivery_is_counted(shop, visit, make):
    make("payer", **YEARLY, job="pay")
    shop.api("POST", "/triggers/payer/run", {"data": {"to": "the baker"}})
    shop.until(lambda: "the baker" in str(shop.every("/proposals?status=proposed")))
    shop.api("POST", "/pause")
    page = visit("#/approvals")
    press(page.get_by_role("article").filter(has_text="the baker"), "Approve")
    expect(page.get_by_role("dialog")).to_contain_text("not sent until the workspace is resumed")
    press(page.get_by_role("dialog"), "Approve")
    expect(page.locator(".toast")).to_have_text("Approved. It is not sent until the workspace is resumed.")
    shop.bank.status = 400
    try:
        shop.api("POST", "/resume")
        [dead] = shop.until(lambda: shop.every("/proposals?unresolved=true"))
    finally:
        shop.bank.status = 200
        shop.bank.deliveries.clear()
    waiting = len(shop.every("/proposals?status=proposed") + shop.every("/questions?status=open"))
    page.goto(f"{shop.stack.url}/console#/triggers")
    page.reload()
    expect(page.get_by_role("link", name="Approvals")).to_contain_text(f"{waiting + 1} open")
    page.get_by_role("article", name="payer").get_by_role("link", name="1 dead delivery").click()
    expect(page.get_by_role("link", name="Dead (1)")).to_be_visible()
    confirm(page, "Dismiss", "Dismiss")
    expect(page.get_by_role("link", name="Dead", exact=True)).to_be_visible()
    expect(page.get_by_text(dead["payload_hash"])).to_have_count(0)


def test_a_phones_row_has_the_whole_name_beside_a_long_badge(shop, visit):
    shop.run("refunds", {"key": "for-a-phone"}, "escalated")
    page = visit("#/runs?trigger=refund-orders&status=escalated", phone=True)
    name = page.locator(".entry .name").first
    expect(name).to_have_text("refund-orders")
    assert name.evaluate("name => name.scrollWidth <= name.clientWidth && name.clientHeight < 30")
    audit(page)


def day(number, runs=0, failed=0, outcomes=None, exact=True, **more):
    timed = {"runs": 100, "median_ms": 900, "longest_ms": 61_000} if runs else None
    return {
        "date": f"2027-03-{number:02}",
        "outcomes": outcomes or {},
        "durations": timed,
        "runs": {"count": runs, "exact": exact},
        "failed": {"count": failed, "exact": not more.get("expired")},
        "sampled": runs > 100,
        "expired": False,
        "tokens": 0,
        "cost_microusd": runs * 10_000,
        **more,
    }


def test_the_charts_say_what_is_a_sample_a_lower_bound_or_past_retention(visit):
    days = [
        day(1, exact=False, expired=True),
        day(2),
        day(3, 3, 1, {"succeeded": 2, "dead": 1}),
        day(4, 2000, 2, {"succeeded": 100}, exact=False),
    ]
    reply = Activity.model_validate({"trigger": "leap-day", "days": days}).model_dump()
    page = visit(phone=True)
    page.route("**/activity", lambda route: route.fulfill(json=reply))
    page.get_by_role("link", name="leap-day").click()
    outcomes, failures = (page.get_by_role("img", name=f"{each} by day") for each in ("Outcomes", "Failures"))
    expect(outcomes.locator("g > text:first-of-type")).to_have_text(["?", "", "3", "2K+"])
    expect(failures.locator("g > text:first-of-type")).to_have_text(["?", "", "1", "2"])
    expect(outcomes.locator(".bad")).to_have_count(2)
    assert min(each.bounding_box()["height"] for each in outcomes.locator(".good, .bad").all()) > 2.9
    expect(page.get_by_text("Runs in all: at least 2,003. The scale is logarithmic.")).to_be_visible()
    page.get_by_text("The figures as a table").click()
    busy, _, empty, gone = page.locator("tbody tr").all()
    expect(busy.get_by_role("cell")).to_contain_text(
        ["at least 2,000", "2", "in a sample of 100", "in a sample"]
    )
    expect(empty.get_by_role("cell").first).to_have_text("0")
    expect(gone.get_by_role("cell")).to_contain_text(["not known", "not known", "past retention"])
    audit(page)


def test_an_interval_with_data_is_made_and_backfilled_after_a_count(shop, visit, make):
    now = datetime.now(UTC)
    page = visit("#/triggers/new")
    page.get_by_label("Name").fill("sweep")
    page.get_by_label("Job", exact=True).select_option("echo")
    page.get_by_label("At an interval").check()
    page.get_by_label("Every").fill("90m")
    page.get_by_label("Start").fill(f"{now - timedelta(hours=4):%Y-%m-%dT%H:%M}")
    page.get_by_label("Data").fill('{"region": "eu"}')
    press(page, "Create trigger")
    card, dialog = page.get_by_role("article", name="sweep"), page.get_by_role("dialog")
    expect(card).to_contain_text("Every 90m")
    card.get_by_role("link", name="sweep").click()
    expect(page.get_by_role("link", name="See the job's memory")).to_have_attribute("href", "#/jobs/echo")
    press(page, "Backfill")
    dialog.get_by_label("Since", exact=True).fill(f"{now - timedelta(hours=5):%Y-%m-%dT%H:%M}")
    press(dialog, "Count")
    expect(dialog).to_contain_text("3 occurrences")
    assert shop.every("/runs?trigger=sweep") == []
    page.route("**/backfill", lambda route: (route.fetch(), route.abort()), times=1)
    press(dialog, "Backfill")
    expect(dialog.get_by_role("alert")).to_contain_text("may have been made")
    press(dialog, "Backfill")
    expect(dialog).to_contain_text("Made 3 of 3 runs")
    done = shop.until(lambda: len(runs := shop.every("/runs?trigger=sweep&status=succeeded")) == 3 and runs)
    assert [run["result"] for run in done] == [{"region": "eu"}] * 3
