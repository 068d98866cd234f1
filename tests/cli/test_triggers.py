"""The commands show what the API says of a trigger, and work out nothing."""

from runbell.aws.writes import Put
from runbell.core.delivery import proposals
from runbell.core.operate import activity
from tests.core.delivery.support import listed, register
from tests.histories import store_day
from tests.support import config, send

CODE = """
def job(run):
    if run.event.data == "pay":
        run.propose("bank", 1)
    else:
        run.spend(cost_usd=4.996)
"""


def test_pauses_past_times_and_archiving_are_told(stack, runbell):
    h = stack(config(), CODE, token=True)
    assert "has passed" in runbell("triggers create once --job j --at 2026-12-31T09:00", code=2).err
    runbell("triggers create daily --job j --cron @daily")
    runbell("pause --job j --reason audit")
    assert "daily    paused: job  skipped while paused" in runbell("triggers").out
    assert "the job was paused by ci 0s ago: audit" in runbell("triggers show daily").out
    runbell("triggers run daily")
    h.drain()
    said = runbell("triggers archive daily --dry-run").out
    assert "1 has not ended, and will wait until you resume the job" in said
    assert "daily" in runbell("triggers").out
    runbell("pause --trigger daily")
    runbell("triggers archive daily")
    assert "daily" not in runbell("triggers").out
    assert "daily" in runbell("triggers --status archived").out
    assert "the trigger was paused" in runbell("triggers create daily --job j --cron @daily").out


def test_a_test_takes_an_entity_and_an_origin(stack, runbell):
    stack(config("""when: "entity == 'a' && origin == 'ada'" """), CODE, token=True)
    assert "does not hold: origin == 'ada'" in runbell("triggers test t --entity a").out
    assert "would run" in runbell("triggers test t --entity a --origin ada").out


def test_a_held_delivery_says_so_and_a_dead_one_is_counted_until_it_is_dismissed(stack, runbell):
    h = stack(config("retry: {attempts: 1}", job="endpoints: [bank]"), CODE, token=True)
    register(h)
    h.network.status = 400
    send(h, "pay", "pay")
    h.drain()
    runbell("pause --all")
    ids = [each["id"] for each in listed(h, "proposed")]
    for each in ids:
        assert "not sent until the pause is lifted" in runbell(f"proposals approve {each} --yes").err
    runbell("resume")
    h.advance("2m")
    earlier = proposals.dead_key(proposals.get(h.engine, "default", ids[0]))
    h.engine.table.write(Put(earlier, {}))  # As earlier releases wrote it.
    for left in (2, 1, 0):
        assert runbell("triggers show t --json").json()["dead_deliveries"] == left
        found = runbell("proposals --unresolved --json").json()["items"]
        assert [each["id"] for each in found] == ids[:left]
        if left:
            runbell(f"proposals dismiss {ids[left - 1]}")


def test_spending_is_not_rounded_up_to_its_cap_and_days_say_what_is_not_exact(stack, runbell, monkeypatch):
    monkeypatch.setattr(activity, "MAX_READ", 4)
    monkeypatch.setattr(activity, "MAX_COUNTED", 10)
    monkeypatch.setenv("COLUMNS", "120")
    h = stack(config("budget: {daily: {cost_usd: 5}}", top="retention: 2d"), CODE, token=True)
    h.advance("3d", outage=True)
    send(h, "spend")
    h.drain()
    assert "$4.996/$5.00" in runbell("usage").out
    store_day(h, 1, 20)
    gone, _, busy, today = (
        " ".join(row.split()) for row in runbell("triggers activity t --days 4").out.splitlines()[1:5]
    )
    assert gone == "2027-01-01 ? ? - - $0.00 past retention"
    assert busy == "2027-01-03 10+ 0 ~1s ~1s $0.00 in a sample of 4 runs: 4 succeeded"
    assert today == "2027-01-04 1 0 0s 0s $5.00 1 succeeded"
