"""An address that a deploy takes out of runbell.yaml, or puts into it."""

import pytest

from runbell.core.deploy import apply
from tests.core.sending.support import HOOK
from tests.support import config, redeploy, send, told

SECRETS = {"old": HOOK, "new": HOOK}
each_way = pytest.mark.parametrize("old", ["slack:old", "old@example.com"])


@each_way
def test_a_former_owner_hears_no_more_of_an_open_alert(app, old):
    h = app(config(top=f"owner: {old}"), "def job(run):\n    run.escalate(run.event.data)", secrets=SECRETS)
    send(h, "first case")
    h.advance("1m")
    heard = h.messages(old)
    redeploy(h, old, "slack:new")
    h.advance("2h")
    send(h, "second case")
    h.advance("5h")
    h.api("POST", "/v1/runs/dismiss", {"status": "escalated"})
    h.advance("1m")
    assert heard and h.messages(old) == heard
    assert "second case" in h.messages("slack:new")[0].text
    assert told(h)[-1] == "OK escalated t"


@each_way
def test_reports_that_wait_or_come_from_an_archived_trigger_do_not_go(app, old):
    h = app(config(top=f"people: ['{old}']"), secrets=SECRETS)
    h.api("POST", "/v1/triggers", {"name": "a", "source": "s", "job": "j", "report_to": [old]})
    send(h, *range(1, 12))
    h.advance("1m")
    send(h, "held")
    h.advance("1m")
    heard = h.messages(old)
    h.api("DELETE", "/v1/triggers/a")
    redeploy(h, f"'{old}'", "")
    assert h.api("POST", f"/v1/runs/{h.runs('a')[0]['id']}/replay", {"fresh": True}).status == 201
    h.advance("1h")
    assert heard and h.messages(old) == heard


def test_dropping_a_channel_that_keeps_failing_ends_its_alert(app):
    h = app(config("report_to: slack:old"), secrets=SECRETS)
    h.receiver = lambda delivery: 503
    send(h, 1)
    h.advance("10m")
    tries = len(h.deliveries())
    redeploy(h, "report_to: slack:old", "")
    h.advance("1h")
    assert (told(h)[-1], len(h.deliveries())) == ("OK unreachable slack:old", tries)
    assert "they are dropped" in h.alerts()[-1]["NewStateReason"]


def test_a_new_reader_misses_no_report_from_the_middle_of_its_deploy(app, monkeypatch):
    h = app(config(), secrets=SECRETS)
    monkeypatch.setattr(apply.monitors, "keep", lambda *_: (send(h, "early"), h.drain()))
    redeploy(h, "job: j, ", "job: j, report_to: slack:new")
    h.advance("1m")
    assert ["early" in each.text for each in h.messages("slack:new")] == [True]


def test_a_job_escalates_to_a_slack_address_only_while_the_file_names_it(app):
    code = "def job(run):\n    run.escalate('over the limit', to='slack:old')"
    h = app(config(top="people: [slack:old]"), code, secrets=SECRETS)
    send(h, 1)
    h.advance("1m")
    (heard,) = h.messages("slack:old")
    assert "over the limit" in heard.text
    redeploy(h, "slack:old", "slack:new")
    send(h, 2)
    h.advance("1m")
    runs = {run["status"]: run for run in h.runs()}
    assert runs["escalated"]["escalated_to"] == "slack:old"
    assert "(over the limit): runbell.yaml does not name slack:old" in runs["dead"]["error"]
    assert h.messages("slack:old") == [heard]


@pytest.mark.parametrize("to", ["finance", "slack:", "slack:Two words", 7])
def test_an_escalation_to_what_is_no_address_fails_and_keeps_its_words(app, to):
    h = app(config(), f"def job(run):\n    run.escalate('over the limit', to={to!r})")
    send(h, 1)
    h.drain()
    (run,) = h.runs()
    assert run["status"] == "dead"
    assert f"(over the limit): {to!r} is neither an email address nor slack:SECRET" in run["error"]


@each_way
def test_a_trigger_from_the_api_follows_its_job_s_owner_unless_it_names_one(app, old):
    h = app(
        config("types: none", top=f"owner: {old}"), "def job(run):\n    run.escalate('?')", secrets=SECRETS
    )
    for name, owner in (("follows", None), ("names", "ann@example.com")):
        h.api("POST", "/v1/triggers", {"name": name, "source": "s", "job": "j", "owner": owner})
    redeploy(h, old, "slack:new")
    send(h, 1)
    h.advance("1m")
    owners = {each["subject"]: each["owner"] for each in h.alerts()}
    assert (owners, h.messages(old)) == ({"follows": "slack:new", "names": "ann@example.com"}, [])
