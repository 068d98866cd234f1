"""On-call's path from an alert to its end. Each test has a trigger of its own."""

import pytest
from playwright.sync_api import expect

from tests.console.auditing import audit
from tests.console.test_views import confirm, press

pytestmark = pytest.mark.browser


class Desk:
    def __init__(self, shop, name):
        self.shop, self.name = shop, name

    def make(self):
        fields = {"at": "2099-01-01T00:00:00Z", "retry": {"attempts": 1}}
        self.shop.api("POST", "/triggers", {"name": self.name, "job": "chore", **fields})

    def start(self, **data):
        return self.shop.api("POST", f"/triggers/{self.name}/run", {"data": data})["id"]

    def runs(self, query=""):
        return self.shop.every(f"/runs?trigger={self.name}&{query}".rstrip("&"))

    def until(self, count, query):
        return self.shop.until(lambda: len(found := self.runs(query)) == count and found)

    def fail(self, *errors):
        before = len(self.runs("status=dead"))
        ids = [self.start(fail=each) for each in errors]
        self.until(before + len(errors), "status=dead")
        return ids

    def switch(self, verb):
        self.shop.api("POST", f"/triggers/{self.name}/{verb}")

    def bulk(self, verb, status):
        return self.shop.api("POST", f"/runs/{verb}", {"trigger": self.name, "status": status})


@pytest.fixture
def desk(shop, request):
    made = Desk(shop, "-".join(request.node.name.split("_")[1:6]))
    made.make()
    yield made
    made.bulk("cancel", "waiting")
    for status in ("dead", "escalated"):
        made.bulk("dismiss", status)
    shop.api("DELETE", f"/triggers/{made.name}")


def causes(page):
    return page.get_by_role("main").get_by_role("listitem")


def test_causes_are_told_apart_and_one_is_dismissed_while_another_is_replayed(desk, visit):
    desk.fail("status_code=429 for order 1", "status_code=429 for order 404", "status_code=400 for order 2")
    page = visit(f"#/alerts/dead_run/{desk.name}")
    expect(page.get_by_role("heading", level=2)).to_have_text("3 dead runs, 2 causes")
    desk.switch("pause")
    confirm(page, "Replay", "Replay 2 runs", causes(page).first)
    press(page, "Close")
    expect(causes(page).first).to_contain_text("2 being replayed")
    audit(page)
    confirm(page, "Dismiss", "Dismiss 1 run", causes(page).last)
    press(page, "Close")
    assert [run["error"][12:27] for run in desk.runs("unresolved=true")] == ["status_code=429"] * 2

    causes(page).get_by_role("link", name="List them").click()
    expect(causes(page)).to_contain_text(["order 404", "order 1"])


def test_events_whose_replays_end_badly_are_listed_again_once(shop, desk, visit):
    desk.fail("no", "no")
    desk.switch("pause")
    desk.bulk("replay", "dead")
    shop.api("POST", f"/runs/{desk.runs()[0]['id']}/cancel")
    desk.switch("resume")
    desk.until(3, "status=dead")
    page = visit(f"#/alerts/dead_run/{desk.name}")
    expect(page.get_by_role("heading", level=2)).to_have_text("2 dead runs, 1 cause")
    expect(causes(page)).to_contain_text("2 to replay again")
    confirm(page, "Replay all", "Replay 2 runs")
    desk.until(5, "status=dead")
    page.reload()
    confirm(page, "Dismiss all", "Dismiss 2 runs")
    expect(page.get_by_text("No dead run is unresolved.")).to_be_attached()
    assert desk.runs("unresolved=true") == []


def test_a_replay_takes_what_was_shown_once_though_its_reply_is_lost(shop, desk, visit):
    first, *_ = desk.fail("no", "no", "no")
    page, colleague = (visit(f"#/alerts/dead_run/{desk.name}") for _ in range(2))
    for each in (page, colleague):
        press(each, "Replay all")
        expect(each.get_by_role("dialog")).to_contain_text("This will replay 3 runs")
    desk.fail("no")
    shop.api("POST", f"/runs/{first}/dismiss")
    page.route("**/runs/replay", lambda route: (route.fetch(), route.abort()), times=1)
    press(page, "Replay 3 runs")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("It is not known whether 3 of 3 runs were replayed.")
    desk.until(6, "status=dead")
    press(page, "Carry on")
    press(colleague, "Replay 3 runs")
    for each in (page, colleague):
        expect(each.get_by_role("dialog")).to_contain_text("2 of 3 runs are now replayed")
        expect(each.get_by_role("dialog")).to_contain_text("has been dismissed by")
    assert len(desk.runs()) == 6


def test_what_a_slow_batch_did_not_reach_is_sent_again(desk, visit):
    def only_the_first(route):
        first, *rest = route.request.post_data_json["chosen"]
        route.fulfill(json=route.fetch(post_data={"chosen": [first]}).json() | {"rest": rest})

    desk.fail("no", "no")
    page = visit(f"#/alerts/dead_run/{desk.name}")
    press(page, "Replay all")
    expect(page.get_by_role("dialog")).to_contain_text("This will replay 2 runs")
    page.route("**/runs/replay", only_the_first, times=1)
    press(page, "Replay 2 runs")
    expect(page.get_by_role("dialog")).to_contain_text("Replayed 2 of 2 runs.")
    desk.until(4, "status=dead")


def test_one_run_is_replayed_once_from_two_browsers(desk, visit):
    [id] = desk.fail("\x1b[1;31mred\x1b[0m alert")
    page, colleague = (visit(f"#/runs/{id}") for _ in range(2))
    expect(page.get_by_label("Log of attempt 1")).to_contain_text("red alert")
    assert "u001b" not in page.get_by_label("Summary").inner_text() + page.locator(".attempt").inner_text()
    press(colleague, "Replay")
    page.route("**/replay", lambda route: (route.fetch(), route.abort()), times=1)
    confirm(page, "Replay", "Replay run")
    expect(page.get_by_role("alert")).to_contain_text("may have been made")
    desk.until(2, "status=dead")
    press(page, "Replay run")
    expect(page.get_by_label("Summary")).to_contain_text("Replay of")
    press(colleague, "Replay run")
    expect(colleague.get_by_role("alert")).to_contain_text("has been replayed as")
    assert len(desk.runs()) == 2


def test_a_line_and_a_cancel_say_what_is_so(shop, desk, visit, tmp_path):
    (hold := tmp_path / "hold").touch()
    shop.api("PATCH", f"/triggers/{desk.name}", {"concurrency": {"limit": 1}})
    shop.api("POST", "/pause")
    try:
        first, second = (desk.start(hold=str(hold)) for _ in range(2))
        desk.until(2, "status=waiting")
        listed = visit(f"#/runs?trigger={desk.name}&status=waiting")
        press(listed, "Cancel all that match")
        expect(listed.get_by_role("dialog")).to_contain_text("This will cancel 2 runs")
        page = visit(f"#/runs/{second}")
        expect(page.get_by_label("Summary")).to_contain_text("waiting: paused")
        confirm(page, "Resume all", "Resume")
        expect(page.get_by_label("Summary")).to_contain_text("waiting: capacity")

        desk.until(1, "status=running")
        press(listed, "Cancel 2 runs")
        expect(listed.get_by_role("dialog")).to_contain_text("Cancelled 1 of 2 runs.")
        expect(listed.get_by_role("dialog")).to_contain_text("it has begun")
        page.goto(f"{shop.stack.url}/console#/runs/{first}")
        expect(page.get_by_label("Summary")).to_contain_text("running")
        press(page, "Cancel")
        expect(page.get_by_role("dialog")).to_contain_text("The job is still running, and is not interrupted")
        press(page, "Cancel run")
        expect(page.get_by_label("Summary")).to_contain_text("Its code is still running")
        expect(page.get_by_role("main")).not_to_contain_text("has not been called")
    finally:
        hold.unlink()
        shop.api("POST", "/resume")
    expect(page.get_by_label("Summary")).not_to_contain_text("still running")


def test_any_key_is_settled_from_the_alert_and_a_dismissed_run_needs_a_replay(shop, desk, visit):
    shop.api("PATCH", f"/triggers/{desk.name}", {"job": "refund"})
    dismissed, _ = (desk.start(key=key) for key in ("a/./b?%2F#", ".."))
    desk.until(2, "status=escalated")
    shop.api("POST", f"/runs/{dismissed}/dismiss")
    page = visit(f"#/alerts/escalated/{desk.name}", phone=True)
    expect(causes(page)).to_contain_text("1 to settle")
    expect(page.get_by_role("button", name="Replay")).to_have_count(0)
    audit(page)
    for effect in ("The run resumes.", "it needs a replay."):
        press(page, "Settle")
        expect(page.get_by_role("dialog")).to_contain_text(effect)
        page.get_by_label("It happened").check()
        press(page.get_by_role("dialog"), "Settle")
        expect(page.locator(".toast")).to_contain_text(effect)
        page.goto(f"{shop.stack.url}/console#/runs/{dismissed}")
        expect(page.get_by_label("Summary")).to_be_visible()
    desk.until(1, "status=succeeded")


def test_a_tab_keeps_to_the_workspace_that_it_shows(shop, desk, visit):
    desk.fail("no")
    [alert] = shop.until(lambda: [each for each in shop.stack.alerts() if each["subject"] == desk.name])
    depot, _ = shop.token("on-call", "read", "operate", workspace="depot")

    def sign_in(page, token):
        page.get_by_label("Token").fill(token)
        page.get_by_label("Remember me").check()
        press(page, "Sign in")

    page = visit(alert["console"].removeprefix(f"{shop.stack.url}/console"), token=depot)
    expect(page.get_by_role("alert")).to_have_text("It is about shop, and you are signed in to depot.")
    audit(page)
    press(page, "Sign in with another token")
    sign_in(page, depot)
    expect(page.get_by_role("alert")).to_contain_text("this link is for shop")
    sign_in(page, shop.stack.token)
    press(page, "Dismiss all")
    expect(page.get_by_role("dialog")).to_contain_text("This will dismiss 1 run")

    other = page.context.new_page()
    other.goto(f"{shop.stack.url}/console#/alerts?workspace=depot")
    press(other, "Sign in with another token")
    sign_in(other, depot)
    expect(other.get_by_role("banner")).to_contain_text("depot")
    expect(page.get_by_role("alert")).to_contain_text("Another tab")
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_filters_take_what_is_on_screen_and_a_reader_is_told(shop, desk, visit):
    shop.api("POST", f"/triggers/{desk.name}/test")
    [run] = desk.runs()
    page = visit(f"#/runs?trigger={desk.name}", token=shop.token("bystander", "read")[0])
    expect(page.get_by_role("main")).to_contain_text("This sign-in is read-only.")
    page.get_by_text("More filters").click()
    page.get_by_label("Reason").fill(causes(page).locator(".badge").inner_text())
    page.get_by_label("Until").fill(run["created_at"][:16])
    with page.expect_response("**/v1/runs?*reason=dry_run*") as asked:
        press(page, "Apply")
    assert [each["id"] for each in asked.value.json()["items"]] == [run["id"]]
    expect(page.get_by_label("Until")).to_have_value(run["created_at"][:16])


def test_a_count_that_is_not_whole_says_so_and_goes_on(desk, visit):
    desk.fail("rare", "common", "common")
    page = visit()
    page.route("**/v1/failures?*", lambda route: route.continue_(url=route.request.url.replace("=100", "=1")))
    page.evaluate(f"location.hash = '#/alerts/dead_run/{desk.name}'")
    expect(page.get_by_role("heading", level=2)).to_have_text("At least 2 dead runs, 1 cause")
    press(page, "Count older runs")
    expect(page.get_by_role("heading", level=2)).to_have_text("3 dead runs, 2 causes")


def test_run_now_makes_one_run_though_its_reply_is_lost(desk, visit):
    page = visit(f"#/triggers/{desk.name}")
    page.route("**/run", lambda route: (route.fetch(), route.abort()), times=1)
    confirm(page, "Run now", "Run now")
    expect(page.get_by_role("alert")).to_contain_text("may have been made")
    press(page.get_by_role("dialog"), "Run now")
    expect(page.get_by_label("Summary")).to_contain_text("succeeded")
    assert len(desk.runs()) == 1

    desk.switch("pause")
    page.evaluate(f"location.hash = '#/runs?trigger={desk.name}&status=succeeded'")
    press(page, "Replay all that match")
    expect(page.get_by_role("dialog")).to_contain_text("repeats its steps, emits and proposals")
    expect(page.get_by_role("dialog")).to_contain_text(f"The trigger {desk.name} is paused")
    audit(page)


def test_an_error_has_no_colours_and_hides_nothing_wherever_it_is_shown(shop, visit):
    run = shop.run("notes", {"fail": "\x1b[31mpay\x1b[0m \u202e001"}, "dead")
    page = visit(f"#/runs/{run['id']}")
    expect(page.locator(".problem")).to_have_text([r"pay \u202e001"] * 2)
    page.evaluate(f"location.hash = '#/events?id={run['event_id']}'")
    expect(page.locator("p", has_text="Run of echo-notes")).to_contain_text(r"pay \u202e001")
    shop.api("POST", f"/runs/{run['id']}/dismiss")
