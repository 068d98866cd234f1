"""A run's timeline and its waits, and questions answered from a phone."""

import pytest
from playwright.sync_api import expect

from tests.console.auditing import audit
from tests.console.test_views import MARKUP, confirm, press

pytestmark = pytest.mark.browser


def asking(shop, text, **more):
    run = shop.run("errands", [["ask", "q", {"question": text, **more}]], "waiting")
    return shop.api("GET", f"/runs/{run['id']}")["waits_for"]["question"], run["id"]


def result(shop, run):
    shop.until(lambda: shop.api("GET", f"/runs/{run}")["status"] == "succeeded")
    return shop.api("GET", f"/runs/{run}")["result"]


def test_a_question_is_answered_from_a_phone_by_the_link_in_its_message(shop, visit):
    id, run = asking(shop, f"Chase? {MARKUP}", choices=["1", MARKUP], data={"total": MARKUP})
    [message] = shop.until(
        lambda: [e for e in list(shop.stack.log) if f"questions/{id}" in e.get("text", "")]
    )
    [link] = (word for word in message["text"].split() if "/console#" in word)
    page = visit(link.removeprefix(f"{shop.stack.url}/console"), token=None, phone=True)
    page.get_by_label("Token").fill(shop.stack.token)
    page.get_by_role("button", name="Sign in").tap()
    expect(page.get_by_role("heading", level=2)).to_have_text(f"Chase? {MARKUP}")
    expect(page.get_by_label("Choices").get_by_role("button")).to_have_text(["1", MARKUP])
    expect(page.get_by_role("link", name="Approvals").locator(".tally")).to_be_visible()
    expect(page.locator("main img, main script, a[href^=javascript]")).to_have_count(0)
    audit(page)

    page.get_by_role("button", name="1", exact=True).tap()
    page.get_by_role("button", name="Send answer").tap()
    expect(page.get_by_role("article")).to_contain_text("Answered by dev")
    expect(page.get_by_label("Choices")).to_have_count(0)
    assert result(shop, run) == "1"


def test_a_written_answer_is_text_unless_it_is_said_to_be_json(shop, visit):
    runs = [asking(shop, text)[1] for text in ("In words?", "In JSON?")]
    page = visit("#/approvals")
    page.get_by_role("link", name="To answer (").click()
    card = page.get_by_role("article").filter(has_text="In words?")
    card.get_by_label("Your answer").fill("[1]")
    confirm(page, "Answer", "Send answer", card)
    expect(card).to_have_count(0)

    page.goto(f"{shop.stack.url}/console#/alerts/question/errands")
    expect(page.get_by_role("heading", level=1)).to_have_text("errands has a question")
    card = page.get_by_role("article").filter(has_text="In JSON?")
    card.get_by_label("Send it as JSON").check()
    card.get_by_label("Your answer").fill("[1")
    press(card, "Answer")
    expect(card.get_by_role("alert")).to_contain_text("The answer is not JSON")
    audit(page)
    card.get_by_label("Your answer").fill("[12345678901234567890]")
    confirm(page, "Answer", "Send answer", card)
    assert [result(shop, run) for run in runs] == ["[1]", [12345678901234567890]]


def test_a_question_that_cannot_be_answered_says_why(shop, visit):
    id, run = asking(shop, "Who is first?", choices=["me", "you"])
    page = visit(f"#/questions/{id}", token=shop.token("onlooker", "read", "operate")[0])
    expect(page.get_by_role("article")).to_contain_text("lacks the approve scope")
    expect(page.get_by_role("article").get_by_role("button")).to_have_count(0)

    page = visit(f"#/runs/{run}", token=shop.token("second", "read", "approve")[0])
    press(page, "me")
    shop.api("POST", f"/questions/{id}/answer", {"value": "you"})
    press(page.get_by_role("dialog"), "Send answer")
    expect(page.get_by_role("dialog", name="Too late")).to_contain_text("Answered by dev")
    assert result(shop, run) == "you"

    cancelled, run = asking(shop, "Still needed?")
    shop.api("POST", f"/runs/{run}/cancel")
    run = shop.run("errands", [["ask", "q", {"question": "Quick?", "timeout": "1s"}]], "succeeded")
    expired = shop.api("GET", f"/runs/{run['id']}/steps")["items"][0]["question"]
    for id, words in ((cancelled, "It was cancelled"), (expired, "It expired"), ("none", "no question")):
        page.goto(f"{shop.stack.url}/console#/questions/{id}")
        expect(page.get_by_role("main")).to_contain_text(words)
        expect(page.get_by_role("main").get_by_role("textbox")).to_have_count(0)


def test_a_long_timeline_opens_at_its_wait_and_a_sleep_is_woken(shop, visit):
    calls = [["step", f"row {n}", n] for n in range(60)] + [["step", MARKUP, {"text": MARKUP}]]
    calls += [["sleep", "nap", {"until": "3d"}]]
    calls += [["wait", "paid", {"source": "payments", "entity": MARKUP, "timeout": "9d"}]]
    run = shop.run("errands", calls, "waiting")
    page = visit(f"#/runs/{run['id']}")
    rows = page.get_by_role("list", name="Steps").get_by_role("listitem")
    expect(rows).to_have_count(25)
    expect(rows.last).to_contain_text("sleep napwaitingEnds in 2d 23h")
    expect(page.get_by_label("Summary")).to_contain_text("Goes onin 2d 23h")
    rows.nth(23).click()
    expect(rows.nth(23).get_by_role("group", name="Result of")).to_contain_text("<img src=x")
    expect(page.locator("main img, main script, a[href^=javascript]")).to_have_count(0)
    audit(page)
    for button, first in [("Earlier", 12), ("First", 0), ("Later", 25), ("Earlier", 0), ("Latest", 37)]:
        press(page, button)
        expect(rows.first.locator(".name")).to_have_text(f"step row {first}")

    confirm(page, "Wake", "Wake run")
    expect(page.get_by_label("Summary")).to_contain_text("Times outin 8d 23h")
    expect(rows.last).to_contain_text("waits for an event of <img src=x")
    expect(page.get_by_role("button", name="Wake")).to_have_count(0)
    expect(page.locator(".attempt summary")).to_contain_text(
        ["Attempt 1 began a wait", "Attempt 1, continued"]
    )


def test_a_map_shows_its_progress_and_leads_to_its_cases(shop, visit):
    items = [{}, {"fail": "a bad row"}, {"later": True}]
    run = shop.run("errands", [["map", "each", {"queue": "rows", "items": items}]], "waiting")
    page = visit(f"#/runs/{run['id']}", phone=True, color_scheme="dark")
    summary = page.get_by_label("Summary")
    expect(summary).to_contain_text("2 of 3 cases ended: 1 succeeded, 1 did not")
    audit(page)
    summary.get_by_role("link", name="Cases of rows").tap()
    page.get_by_text("later: true").tap()
    page.get_by_role("link", name="Run of each-row").tap()
    confirm(page, "Wake", "Wake run")
    expect(page.locator(".attempt")).to_have_count(2)
