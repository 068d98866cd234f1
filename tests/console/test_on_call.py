"""It is 3 a.m., 400 runs are dead, and on-call has the alert's link and a phone."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_from_the_alert_to_the_cause_and_a_replay_of_all(shop, visit):
    for order in range(400):
        shop.send("orders", {"order": order})
    shop.until(lambda: len(shop.every("/runs?trigger=ship-orders&status=dead")) == 400, pause=2)

    def told(state):
        wanted = {"kind": "dead_run", "subject": "ship-orders", "NewStateValue": state}
        return [each for each in shop.stack.alerts() if wanted.items() <= each.items()]

    [alert] = shop.until(lambda: told("ALARM"))
    page = visit(alert["console"].removeprefix(f"{shop.stack.url}/console"), token=None, phone=True)
    page.get_by_label("Token").fill(shop.stack.token)
    page.get_by_role("button", name="Sign in").tap()

    expect(page.get_by_role("heading", level=1)).to_have_text("ship-orders has dead runs")
    expect(page.get_by_role("heading", level=2)).to_have_text("400 dead runs, 2 causes")
    common, rare = page.get_by_role("main").get_by_role("listitem").all()
    expect(common).to_contain_text("390 runsConnectionError: the carrier answered 503 for order <n>")
    expect(rare).to_contain_text("10 runsKeyError: 'address'")
    expect(common).to_be_in_viewport(ratio=1)

    shop.mended.touch()
    page.get_by_role("button", name="Replay all").tap()
    page.get_by_role("button", name="Replay 400 runs").tap()
    expect(page.get_by_role("dialog")).to_contain_text("Replayed 400 of 400 runs.", timeout=120_000)
    page.get_by_role("button", name="Close").tap()

    shop.until(lambda: told("OK"))
    expect(page.get_by_text("No dead run is unresolved.")).to_be_visible()
    shipped = [run["result"]["shipped"] for run in shop.every("/runs?trigger=ship-orders&status=succeeded")]
    assert sorted(shipped) == list(range(400))

    page.goto(f"{shop.stack.url}/console#/runs?trigger=ship-orders")
    rows = page.get_by_role("main").get_by_role("listitem").get_by_role("link")
    expect(rows).to_have_count(50)
    page.get_by_role("link", name="Older").tap()
    expect(rows.first).to_have_attribute(
        "href", f"#/runs/{shop.every('/runs?trigger=ship-orders')[50]['id']}"
    )
