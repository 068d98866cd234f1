import pytest

from tests.core.delivery.support import register
from tests.support import config, redeploy, send, start, states, told

CONNECTED = ("handler: 'jobs:job', ", "handler: 'jobs:job', connections: [crm], ")
RETRIES = (
    "from runbell import Retry\ndef job(run):\n    if run.attempt == 1:\n        raise Retry(after='3h')"
)


def heard(h, kind):
    return [(alert["NewStateValue"], alert["owner"]) for alert in h.alerts() if alert["kind"] == kind]


@pytest.mark.parametrize("trigger", ["expect_within: 1h", "cron: '0 9 1 6 *', expect_within: 1h"])
def test_a_run_that_has_begun_is_watched_from_when_it_is_ready(app, trigger):
    h = app(config(trigger), RETRIES)
    h.api("POST", "/v1/triggers/t/run")
    h.drain()
    redeploy(h, *CONNECTED)
    h.advance("3h58m")
    assert (states(h), told(h)) == (["waiting:connection"], [])
    h.advance("3m")
    assert told(h) == ["ALARM missing_result t"]
    assert "ready at 2027-01-01T03:00:00Z and had not gone on 1h later" in h.alerts()[0]["NewStateReason"]
    h.set_secret("crm", "a-long-secret")
    h.advance("3m")
    assert (states(h), told(h)[1:]) == (["succeeded"], ["OK missing_result t"])


def test_a_run_that_is_shed_again_and_again_is_told_of(app):
    code = "def job(run):\n    with run.reserve(tokens=60):\n        run.spend(tokens=60)"
    h = app(config("budget: {daily: {tokens: 100}}"), code)
    send(h, 1, 2)
    h.advance("62m")
    assert (states(h)[1], told(h, "missing_result")) == ("waiting:budget", ["ALARM missing_result t"])


def test_a_persons_pause_is_no_cause_for_alarm_but_an_automatic_one_is(app):
    h = app(config(job="connections: [crm]") + "  u: {source: s, job: j}\n")
    h.api("POST", "/v1/triggers/u/pause")
    send(h, 1, 2, 3)
    h.advance("62m")
    assert told(h, "missing_result") == ["ALARM missing_result t"]


def test_time_spent_paused_does_not_count_after_a_resume(app):
    h = app(config("rate: {runs: 1, per: 2h}"))
    h.api("POST", "/v1/pause")
    send(h, 1, 2)
    h.advance("3h")
    h.api("POST", "/v1/resume")
    h.advance("59m")
    assert (states(h), told(h)) == (["succeeded", "waiting:rate"], [])
    h.advance("2m")
    assert told(h) == ["ALARM missing_result t"]


def test_a_slow_occurrences_success_resolves_the_alert(app):
    code = "def job(run):\n    if run.now.hour == 0:\n        run.postpone('62m')"
    h = app(config("cron: '*/5 * * * *'"), code)
    h.advance("66m")
    assert told(h) == ["ALARM missing_result t"]
    h.advance("30m")
    assert told(h)[1:] == ["OK missing_result t"]


def test_a_runs_reason_is_why_it_waits_now(app):
    h = app(config("concurrency: {limit: 1}"))

    def reasons():
        listed = {
            why: len(h.api("GET", f"/v1/runs?reason={why}").json()["items"]) for why in ("paused", "capacity")
        }
        assert h.api("GET", f"/v1/runs/{h.runs()[-1]['id']}").json()["reason"] == h.runs()[-1]["reason"]
        return states(h), listed

    h.api("POST", "/v1/pause")
    send(h, 1, 2, 3)
    h.drain()
    h.api("POST", "/v1/resume")
    start(h)
    assert reasons() == (["running", "waiting:capacity", "waiting:capacity"], {"paused": 0, "capacity": 2})
    send(h, 4)
    h.drain()
    h.api("POST", "/v1/jobs/j/pause")
    assert reasons() == (["running"] + ["waiting:paused"] * 3, {"paused": 3, "capacity": 0})


TWO = config(
    "owner: ann@example.com, approval: auto, types: [a]", "endpoints: [bank]", top="owner: ops@example.com"
)
TWO += "  u: {source: s, job: j, owner: bob@example.com, approval: auto, types: [b]}\n"


def test_each_owner_hears_of_a_dead_delivery_and_of_its_end(app):
    h = app(TWO, "def job(run):\n    run.propose('bank', 1)")
    register(h)
    h.receiver = lambda delivery: 400
    for type in "aba":
        send(h, 1, type=type)
        h.advance("5m")
    assert heard(h, "dead_delivery") == [("ALARM", "ann@example.com"), ("ALARM", "bob@example.com")]
    for each in h.api("GET", "/v1/proposals").json()["items"]:
        h.api("POST", f"/v1/proposals/{each['id']}/dismiss")
    h.drain()
    assert heard(h, "dead_delivery")[2:] == [("OK", "ann@example.com"), ("OK", "bob@example.com")]


def test_the_owner_of_a_run_that_the_workspaces_budget_holds_is_told(app):
    h = app("budget: {daily: {runs: 1}}\n" + TWO)
    send(h, 1, type="a"), h.drain()
    send(h, 1, type="b"), h.drain()
    assert heard(h, "budget") == [("ALARM", "bob@example.com"), ("ALARM", "ops@example.com")]
