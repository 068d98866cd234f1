"""A runner, the log of its run while that goes on, and a copy of the app that is out of date."""

import json

import pytest
from playwright.sync_api import expect

from tests.console.auditing import audit

pytestmark = pytest.mark.browser


@pytest.mark.parametrize("phone", [False, True])
def test_from_a_runner_to_the_log_of_the_run_that_it_holds(shop, visit, phone):
    name, claim = f"build-{int(phone)}", str(int(phone)) * 32
    shop.api("POST", "/triggers", {"name": name, "cron": "0 0 29 2 *", "job": "build"})
    run = shop.api("POST", f"/triggers/{name}/run")
    speaker = {"id": claim, "pool": "box", "name": "rack-7.example.com:4242", "runs": []}
    report = speaker | {"slots": 2, "state": "serving", "jobs": {"shop": {"build": "older"}}}
    shop.api("POST", "/runners/report", report)
    asking = {"claim": claim, "jobs": {"build": "older"}, "after": "", "again": False, "takes": True}
    shop.until(lambda: shop.api("POST", "/runners/claim", speaker | asking)["work"])

    page = visit(phone=phone)
    page.get_by_role("navigation", name="Sections").get_by_role("link", name="Runners").click()
    card = page.get_by_role("article", name=speaker["name"])
    expect(card).to_contain_text("1 of 2")
    expect(card).to_contain_text("Its copy of build differs from the deployed one.")
    audit(page)
    card.get_by_role("link", name=run["id"]).click()
    expect(page.get_by_role("region", name="Summary")).to_contain_text(speaker["name"])
    shop.api("POST", f"/runners/claims/{claim}/renew", {"log": json.dumps("<b>compiling</b>")})
    expect(page.get_by_text("<b>compiling</b>")).to_be_visible()

    ending = json.dumps({"ending": {"kind": "succeeded"}, "log": ""})
    shop.api("POST", f"/runners/claims/{claim}/finish", {"parcel": [f"={ending}"], "secrets": []})
    shop.api("POST", "/runners/report", report | {"state": "stopped"})
    shop.api("DELETE", f"/triggers/{name}")
