"""Signing in, scopes, the keyboard, and what a screen reader or a small screen gets."""

import pytest
import urllib3
from playwright.sync_api import expect

from tests.console.auditing import audit

pytestmark = pytest.mark.browser


def stored(page):
    return page.evaluate("[sessionStorage, localStorage].map((each) => Object.values(each))")


def test_a_token_in_the_link_is_kept_for_the_tab_and_leaves_the_address(shop, visit):
    page = visit(f"#token={shop.stack.token}", token=None)
    expect(page.get_by_role("heading", level=1)).to_have_text("Triggers")
    assert page.url == f"{shop.stack.url}/console#/"
    assert stored(page) == [[shop.stack.token], []]


def test_a_wrong_token_is_refused_and_a_remembered_one_lasts_until_sign_out(shop, visit):
    page = visit("#/sources", token=None)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    assert stored(page) == [[], []]

    page.get_by_label("Token").fill(f" {shop.stack.token} ")
    page.get_by_label("Remember me").check()
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Sources")
    another = page.context.new_page()
    another.goto(page.url)
    another.get_by_role("button", name="Sign out").click()
    expect(another.get_by_label("Token")).to_be_visible()
    assert stored(another) == [[], []]


def test_a_reader_is_offered_no_change_and_is_signed_out_when_revoked(shop, visit):
    dead = shop.run("notes", {"fail": "for the reader"}, "dead")
    shop.run("payments", {"for": "the reader"}, "succeeded")
    token, revoke = shop.token("reader", "read")
    page = visit(token=token)
    for place, text in {
        "#/": "echo-notes",
        "#/runs?status=dead": "for the reader",
        "#/runs?group=error": "for the reader",
        f"#/runs/{dead['id']}": "for the reader",
        "#/approvals": "the reader",
        "#/triggers/new": "cannot make triggers",
    }.items():
        page.goto(f"{shop.stack.url}/console{place}")
        expect(page.locator(".loading")).to_have_count(0)
        expect(page.get_by_role("main")).to_contain_text(text)
        expect(page.get_by_role("button")).to_have_text(["Skip to the page", "Sign out"])
    revoke()
    page.goto(f"{shop.stack.url}/console#/sources")
    expect(page.get_by_role("alert")).to_contain_text("Sign in again")
    assert page.url.endswith("#/sources")


def tab_to(page, target):
    target.wait_for()
    for _ in range(80):
        page.keyboard.press("Tab")
        if target.evaluate("(element) => element === document.activeElement"):
            return
    pytest.fail("Tab does not reach it.")


def test_a_trigger_is_paused_and_resumed_by_keyboard_alone(shop, visit):
    page = visit()
    card = page.get_by_role("article", name="leap-day")
    tab_to(page, card.get_by_role("button", name="Pause"))
    page.keyboard.press("Enter")
    expect(page.get_by_label("Reason")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)
    page.keyboard.press("Space")
    expect(page.get_by_label("Reason")).to_be_focused()
    page.keyboard.type("stocktaking\n")
    expect(card.get_by_role("button", name="Resume")).to_be_focused()
    expect(page.get_by_role("status")).to_have_text("Paused leap-day.")
    assert shop.api("GET", "/triggers/leap-day")["pause"]["reason"] == "stocktaking"

    page.keyboard.press("Enter")
    tab_to(page, page.get_by_role("dialog").get_by_role("button", name="Resume"))
    page.keyboard.press("Enter")
    expect(card).to_contain_text("active")


def test_it_refreshes_itself_and_leaves_what_is_being_typed(shop, visit):
    page = visit()
    page.clock.install()
    page.goto(f"{shop.stack.url}/console#/runs?trigger=echo-notes")
    page.get_by_text("More filters").click()
    page.get_by_label("Event id").fill("half-ty")
    expect(page.locator(".loading")).to_have_count(0)
    shop.run("notes", {"text": "fresh news"}, "succeeded")
    page.clock.fast_forward(16_000)
    expect(page.get_by_role("main")).to_contain_text("fresh news")
    expect(page.get_by_label("Event id")).to_be_focused()
    expect(page.get_by_label("Event id")).to_have_value("half-ty")

    page.context.set_offline(True)
    page.clock.fast_forward(16_000)
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    expect(page.get_by_role("main")).to_contain_text("fresh news")
    page.context.set_offline(False)
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize(("scheme", "phone"), [("light", False), ("dark", True)])
def test_every_view_passes_axe_and_fits_the_screen(shop, visit, scheme, phone):
    dead = shop.run("notes", {"fail": "x" * 300}, "dead")
    answered = shop.run("questions", {"text": "When?"}, "succeeded")
    shop.run("payments", {"total": "1.00"}, "succeeded")
    urllib3.request("POST", f"{shop.stack.url}/hooks/shop/partner", json={})
    audit(visit(token=None, phone=phone, color_scheme=scheme))
    page = visit(phone=phone, color_scheme=scheme)
    for place in [
        *("triggers/new", "runs", f"runs/{dead['id']}", "runs?group=error", f"runs/{answered['id']}"),
        *("sources", "sources/partner", "cases", "approvals", "alerts", "alerts/dead_run/echo-notes"),
        *("triggers/echo-notes", "triggers/nothing"),
        *("runs/nothing", "nowhere", "triggers"),
    ]:
        page.goto(f"{shop.stack.url}/console#/{place}")
        page.reload()
        audit(page)
    page.get_by_role("button", name="Run now").first.click()
    page.get_by_role("dialog").wait_for()
    audit(page)


def test_it_opens_with_one_request_and_outlasts_throttled_reads(shop, visit):
    page = visit()
    asked = []

    def throttle(route):
        asked.append(url := route.request.url)
        if "/v1/" in url and asked.count(url) <= 2:
            return route.fulfill(status=503, json={"message": "Service Unavailable"})
        return route.continue_()

    page.route("**/*", throttle)
    page.reload()
    # Sooner than the refresh that would hide a missing retry.
    page.get_by_role("button", name="Sign out").wait_for(timeout=12_000)
    assert [url for url in asked if "/v1/" not in url] == [f"{shop.stack.url}/console"]
    assert asked.count(f"{shop.stack.url}/v1/me") == 3
    assert page.locator(".brand img").evaluate("logo => logo.decode().then(() => logo.naturalWidth)")
