"""What an operator does in each view, checked against the API."""

import pytest
import urllib3
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

MARKUP = (
    '<img src=x onerror="document.title=1"><script>document.title=1</script><a href="javascript:1">${1}</a>'
)


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def confirm(page, opener, answer, within=None):
    press(within or page, opener)
    press(page.get_by_role("dialog"), answer)


def test_event_text_is_only_ever_text(shop, visit):
    dead = shop.run("notes", {"text": MARKUP, "fail": MARKUP}, "dead", type=MARKUP)
    case = shop.run("questions", MARKUP, "succeeded")
    shop.run("payments", {MARKUP: MARKUP}, "succeeded")
    page = visit()
    for place in [
        *(f"runs/{dead['id']}", "runs?status=dead", "runs?group=error", "sources/notes", "cases"),
        *(f"runs/{case['id']}", "approvals", "alerts/dead_run/<img src=x onerror=1>"),
    ]:
        page.goto(f"{shop.stack.url}/console#/{place}")
        page.reload()
        expect(page.get_by_role("main")).to_contain_text("<img src=x onerror=")
        expect(page.locator("main img, main script, a[href^=javascript]")).to_have_count(0)
        assert page.title().endswith("Runbell")


def test_a_trigger_is_previewed_made_tested_run_and_archived(shop, visit):
    page = visit("#/triggers/new")
    page.get_by_label("Name").fill("digest")
    page.get_by_label("Job", exact=True).select_option("echo")
    page.get_by_label("Cron").fill("* * * * *")
    expect(page.get_by_role("main").get_by_role("status")).to_contain_text("min_interval")
    press(page, "Create trigger")
    expect(page.get_by_role("alert")).to_contain_text("min_interval")
    page.get_by_label("Cron").fill("0 7 * * thu")
    page.get_by_label("Time zone").select_option("Asia/Tokyo")
    expect(page.get_by_role("listitem")).to_contain_text(["07:00 GMT+9"] * 5)
    page.get_by_text("Limits and owner").click()
    page.get_by_label("Dollars a day").fill("0.5")
    press(page, "Create trigger")

    card = page.get_by_role("article", name="digest")
    expect(card).to_contain_text("$0.00 of $0.50")
    made = shop.api("GET", "/triggers/digest")
    assert (made["job"], made["cron"], made["timezone"]) == ("echo", "0 7 * * thu", "Asia/Tokyo")
    expect(card).to_contain_text(made["job_version"])
    confirm(page, "Test", "Test", card)
    expect(page.get_by_role("dialog")).to_contain_text("It would run")
    press(page, "Close")

    press(card, "Run now")
    page.get_by_label("Event data").fill("{cost")
    press(page.get_by_role("dialog"), "Run now")
    expect(page.get_by_role("alert")).to_contain_text("is not JSON")
    page.get_by_label("Event data").fill('{"cost": 0.25, "id": 9007199254740993}')
    press(page.get_by_role("dialog"), "Run now")
    expect(page.get_by_label("Result")).to_contain_text("9007199254740993")
    page.get_by_role("link", name="Triggers").click()
    expect(card).to_contain_text("$0.25 of $0.50")
    expect(card).to_contain_text("1 run: 1 succeeded")

    expect(page.get_by_role("button", name="Archive")).to_have_count(1)  # The file owns the others.
    confirm(page, "Archive", "Archive", card)
    expect(card).to_have_count(0)
    assert shop.api("GET", "/triggers/digest")["status"] == "archived"


def test_the_form_also_makes_one_time_and_event_triggers(shop, visit):
    page = visit("#/triggers/new")
    page.get_by_label("Name").fill("big-deals")
    page.get_by_label("Job", exact=True).select_option("echo")
    page.get_by_label("Once").check()
    page.get_by_label("Time", exact=True).fill("2099-03-01T09:00")
    expect(page.get_by_role("listitem")).to_contain_text(["1 Mar 2099, 09:00 UTC"])
    page.get_by_label("On an event").check()
    page.get_by_role("combobox", name="Source").select_option("partner")
    page.get_by_label("Types").fill("deal.*, quote.won")
    page.get_by_label("Only when").fill("data.total > `100`")
    expect(page.get_by_text("It is valid")).to_be_visible()
    press(page, "Create trigger")
    expect(page.get_by_role("article", name="big-deals")).to_contain_text("deal.* and 1 more")
    made = shop.api("DELETE", "/triggers/big-deals")
    assert (made["at"], made["types"], made["when"]) == (None, ["deal.*", "quote.won"], "data.total > `100`")


def test_pause_all_holds_runs_which_can_be_cancelled_in_bulk(shop, visit):
    page = visit()
    confirm(page, "Pause all", "Pause")
    expect(page.get_by_text("Everything is paused")).to_be_visible()
    held = [shop.run("follow-ups", {"n": n}, "waiting") for n in range(2)]
    page.goto(f"{shop.stack.url}/console#/runs")
    page.get_by_label("Trigger").select_option("follow-up")
    expect(page).to_have_url(f"{shop.stack.url}/console#/runs?trigger=follow-up")
    page.get_by_label("Status").select_option("waiting")
    press(page, "Cancel all that match")
    expect(page.get_by_role("dialog")).to_contain_text("This will cancel 2 runs")
    uncounted = shop.run("follow-ups", {"n": 2}, "waiting")
    press(page, "Cancel 2 runs")
    press(page, "Close")
    confirm(page, "Resume all", "Resume")
    shop.until(lambda: shop.api("GET", f"/runs/{uncounted['id']}")["status"] == "succeeded")
    assert [shop.api("GET", f"/runs/{run['id']}")["status"] for run in held] == ["cancelled"] * 2


def test_a_run_shows_its_log_snapshot_and_chain(shop, visit):
    run = shop.run("notes", {"text": "first", "then": {"later": True}}, "succeeded")
    shop.until(lambda: shop.api("GET", f"/runs/{run['id']}/chain")["after"])
    page = visit(f"#/runs/{run['id']}")
    expect(page.get_by_label("Log of attempt 1")).to_contain_text("heard first")
    page.get_by_text("Limits and policy").click()
    expect(page.get_by_text("daily cost $2.00")).to_be_visible()
    page.get_by_role("link", name="follow-up").click()
    expect(page.get_by_label("Summary")).to_contain_text("waiting: postponed")
    expect(page.get_by_role("link", name="echo-notes")).to_have_attribute("href", f"#/runs/{run['id']}")
    confirm(page, "Cancel", "Cancel run")
    expect(page.get_by_label("Summary")).to_contain_text("Cancelled by")


def test_more_filters_follow_the_address(shop, visit):
    run = shop.run("notes", {"text": "the one"}, "succeeded")
    page = visit("#/runs")
    page.get_by_text("More filters").click()
    page.get_by_label("Event id").fill(run["event_id"])
    page.get_by_label("Since").fill("2020-01-01T00:00")
    press(page, "Apply")
    # The run's row, and below it the event's.
    expect(page.get_by_role("listitem")).to_contain_text(["the one"] * 2)
    expect(page.get_by_role("listitem")).to_have_count(2)
    expect(page.get_by_role("list", name="Events").get_by_role("listitem")).to_have_count(1)
    expect(page.get_by_label("Event id")).to_have_value(run["event_id"])
    page.go_back()
    expect(page.get_by_label("Event id")).to_have_value("")


def test_one_cause_is_dismissed_and_another_run_is_replayed(shop, visit):
    stale = [shop.run("notes", {"fail": f"stale note {n}"}, "dead") for n in (17, 230)]
    other = shop.run("notes", {"fail": "unreadable"}, "dead")
    page = visit("#/runs?group=error")
    cause = page.get_by_role("listitem").filter(has_text="stale note")
    confirm(page, "Dismiss", "Dismiss 2 runs", cause)
    press(page, "Close")
    expect(cause).to_have_count(0)
    unresolved = [shop.api("GET", f"/runs/{run['id']}")["unresolved"] for run in (*stale, other)]
    assert unresolved == [False, False, True]

    page.get_by_role("listitem").filter(has_text="unreadable").get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Run of echo-notes")
    confirm(page, "Replay", "Replay run")
    expect(page.get_by_label("Summary")).to_contain_text("Replay of")
    assert page.url.endswith(shop.api("GET", f"/runs/{other['id']}")["replayed_by"])


def test_an_unknown_outcome_is_settled(shop, visit):
    run = shop.run("refunds", {"key": "refund:shop/7 #1?"}, "escalated")
    page = visit(f"#/runs/{run['id']}")
    press(page, "Settle")
    page.get_by_label("It happened").check()
    page.get_by_role("dialog").get_by_label("Result").fill('{"reference": "R-7"}')
    press(page.get_by_role("dialog"), "Settle")
    expect(page.get_by_label("Summary")).to_contain_text("succeeded")
    assert shop.api("GET", f"/runs/{run['id']}")["result"] == {"reference": "R-7"}


def test_what_is_approved_is_what_was_shown(shop, visit):
    payload = {"to": "mill\u202egnp", "2": 12345678901234567890, "1": 10.0, "note": 'a, "b": {c}', "none": []}
    shop.run("payments", payload, "succeeded")
    shop.run("payments", {"to": "a stranger"}, "succeeded")
    shop.until(lambda: "a stranger" in str(shop.every("/proposals?status=proposed")))
    page = visit("#/approvals", phone=True)
    press(page.get_by_role("article").filter(has_text="a stranger"), "Reject")
    page.get_by_label("Reason").fill("unknown payee")
    page.keyboard.press("Enter")
    [rejected] = shop.until(lambda: shop.every("/proposals?status=rejected"))
    assert (rejected["payload"], rejected["reason"]) == ({"to": "a stranger"}, "unknown payee")

    shop.bank.status = 400
    press(page.get_by_role("article").filter(has_text="mill"), "Approve")
    dialog = page.get_by_role("dialog")
    assert dialog.get_by_label("Payload").text_content().splitlines() == [
        "{",
        '  "to": "mill\\u202egnp",',
        '  "2": 12345678901234567890,',
        '  "1": 10.0,',
        '  "note": "a, \\"b\\": {c}",',
        '  "none": []',
        "}",
    ]
    press(dialog, "Approve and send")
    [dead] = shop.until(lambda: shop.every("/proposals?unresolved=true"))
    shop.bank.status = 200
    page.get_by_role("link", name="Dead (1)").click()
    expect(page.get_by_role("article")).to_contain_text(dead["payload_hash"])
    confirm(page, "Retry", "Retry")
    shop.until(lambda: shop.every("/proposals?status=delivered"))
    assert dead["payload"] == payload
    assert shop.bank.deliveries == [dead["body"].encode()] * 2


def test_sources_show_refusals_and_monitors_their_state(shop, visit):
    assert urllib3.request("POST", f"{shop.stack.url}/hooks/shop/partner", json={}).status == 401
    assert urllib3.request("GET", f"{shop.stack.url}/pings/shop/backup/not-a-real-backup/3").status == 200
    page = visit("#/sources")
    expect(page.get_by_role("article", name="backup")).to_contain_text("down")
    page.get_by_role("article", name="partner").get_by_role("link", name="request").click()
    [refusal, *_] = shop.api("GET", "/sources/partner/rejections")["items"]
    expect(page.get_by_label("Refusals")).to_contain_text(refusal["message"])
    page.goto(f"{shop.stack.url}/console#/alerts/missing_result/backup")
    expect(page.get_by_role("article", name="backup")).to_contain_text("Exit code3")


def test_a_case_leads_to_its_agents_transcript(shop, visit):
    shop.run("questions", {"text": "When are we paid?"}, "succeeded")
    page = visit("#/cases")
    page.get_by_text("When are we paid?").first.click()
    page.get_by_role("link", name="Run of answer").click()
    expect(page.get_by_label("model", exact=True)).to_have_text("On Tuesday.")
    expect(page.get_by_role("main")).to_contain_text("920 tokens · $0.001")


def test_an_archived_triggers_waiting_run_is_resumed_and_a_resolved_run_starts_over(shop, visit):
    shop.api("POST", "/triggers", {"name": "retired", "at": "2099-01-01T00:00:00Z", "job": "echo"})
    shop.api("POST", "/triggers/retired/pause")
    runs = [shop.api("POST", "/triggers/retired/run")["id"] for _ in range(2)]
    shop.api("POST", f"/runs/{runs[0]}/cancel")
    shop.api("POST", f"/runs/{runs[0]}/replay")
    shop.api("DELETE", "/triggers/retired")
    page = visit("#/triggers?status=archived")
    confirm(page, "Resume", "Resume", page.get_by_role("article", name="retired"))
    shop.until(lambda: len(shop.every("/runs?trigger=retired&status=succeeded")) == 2)

    page = visit(f"#/runs/{runs[0]}")
    press(page, "Replay")
    expect(page.get_by_role("dialog")).to_contain_text("has succeeded in place of")
    page.get_by_label("Start over").check()
    press(page.get_by_role("dialog"), "Replay run")
    shop.until(lambda: len(shop.every("/runs?trigger=retired&status=succeeded")) == 3)


def test_a_commands_run_shows_its_arguments_as_text(shop, visit):
    page = visit(f"#/runs/{shop.run('visitors', {}, 'succeeded')['id']}")
    expect(page.get_by_text('["echo","<b>hello</b>"]')).to_be_visible()


def test_a_count_that_may_be_too_low_says_so(shop, visit):
    counts = {"alerts": 120, "proposals": 9, "questions": 2, "dead_deliveries": 0}
    reply = {name: {"count": count, "exact": name != "proposals"} for name, count in counts.items()}
    page = visit("#/approvals")
    page.route("**/v1/counts", lambda route: route.fulfill(json=reply))
    page.reload()
    expect(page.locator(".tally")).to_have_text(["11+ open", "99+ open"])
    for tab in ("To approve (9+)", "To answer (2)", "Dead"):
        expect(page.get_by_role("link", name=tab, exact=True)).to_be_visible()
