"""The drill against the harness, whose clock moves whenever the command waits."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from runbell.cli.drill import waiting
from runbell.core.sending import email
from runbell.core.store import catalog
from runbell.testing import cloud
from tests.cli.test_doctor import answer_with
from tests.core.sending.support import HOOK, incidents, publishes, unconfirmed
from tests.support import config, send, states, told

DRILL = "doctor --drill --stack runbell --json"
AIM = " --stack runbell --workspace runbell-drill"
PEOPLE = "owner: ann@example.com\npeople: [slack:ops]"


def stage(h, monkeypatch):
    """Subscribes the owner, lets alarms ring, and moves the clock in place of each wait."""
    sns, h.rung = h.engine.clients("sns"), []
    people = h.engine.settings["RUNBELL_PEOPLE_TOPIC"]
    email.invite(h.engine, people, "ann@example.com", email.policy_for("ann@example.com"))

    def ring(params, **_):  # moto's alarms have no actions.
        h.rung.append(params["StateValue"])
        if h.alarms_arrive:
            document = {"AlarmName": params["AlarmName"], "NewStateReason": params["StateReason"]}
            document |= {"NewStateValue": params["StateValue"], "kind": "alarm"}
            sns.publish(TopicArn=h.outputs["Topic"], Subject="Alarm", Message=json.dumps(document))

    h.alarms_arrive = True
    h.engine.clients("cloudwatch").meta.events.register("provide-client-params.*.SetAlarmState", ring)
    h.wait = lambda: h.advance("5s")
    monkeypatch.setattr(waiting, "time", SimpleNamespace(sleep=lambda _: h.wait()))
    request = h.request

    def served(*arguments):
        h.now += 1
        return request(*arguments)

    h.request = served
    h.drain()


@pytest.fixture
def start(stack, monkeypatch):
    def start(yaml=None, code="def job(run):\n    1 / 0"):
        h = stack(yaml or config("retry: {attempts: 1}", top=PEOPLE), code, secrets={"ops": HOOK})
        stage(h, monkeypatch)
        return h

    return start


def drilled(ran):
    items = (each for each in ran.json()["items"] if each["check"].startswith("drill"))
    return [(each["check"].removeprefix("drill "), each["status"], each["detail"]) for each in items]


def amiss(ran):
    return {(check, status): detail for check, status, detail in drilled(ran) if status != "ok"}


def traces(h):
    """What a drill must leave as it found it."""
    clients = h.engine.clients
    return {
        "queues": clients("sqs").list_queues()["QueueUrls"],
        "subscriptions": clients("sns").list_subscriptions()["Subscriptions"],
        "secrets": [each["Name"] for each in clients("ssm").describe_parameters()["Parameters"]],
        "alarms": clients("cloudwatch").describe_alarms()["MetricAlarms"],
        "workspaces": catalog.workspaces(h.engine),
    }


def assert_nothing_follows(h, seen):
    h.advance("3m")
    assert not {each for each in incidents(seen) if "/default/" not in each}
    before = len(seen)
    h.advance("3d")
    assert [each.subject for each in seen[before:] if "drill" in each.machine] == []
    due = [pk for pk, _ in cloud.due_items(h.engine.table.name) if pk.startswith(catalog.DRILL)]
    assert [pk for pk in due if "#blob#" not in pk] == []  # The webhook's body is deleted with its event.


def test_it_passes_twice_and_touches_none_of_the_teams_work(start, runbell, monkeypatch):
    h = start()
    send(h, 1)
    h.drain()
    runbell("pause --all --stack runbell")
    send(h, 2)
    h.drain()
    before, seen = traces(h), publishes(h)
    monkeypatch.setenv("RUNBELL_TOKEN", runbell("token create ci --stack runbell").out.strip())
    for _ in range(2):
        ran = runbell(DRILL, code=1)  # The team has a dead run.
        assert [each[:2] for each in drilled(ran)] == [
            (step, "ok")
            for step in ("dead letter", "webhook", "gzip", "ping", "timer", "alarm", "alert", *["people"] * 2)
        ]
    assert "A timer fired 0.0 s late" in drilled(ran)[4][2]
    assert (traces(h), states(h), h.rung) == (before, ["dead:error", "waiting:paused"], ["ALARM", "OK"] * 2)
    letters = h.engine.clients("sqs").receive_message(QueueUrl=h.outputs["DeadQueue"], MaxNumberOfMessages=10)
    assert [json.loads(each["Body"])["workspace"] for each in letters["Messages"]] == ["default"]
    tested = [each.to for each in h.messages() if "only a test" in each.title]
    assert sorted(tested) == ["ann@example.com"] * 2 + ["slack:ops"] * 2
    h.deploy()
    assert_nothing_follows(h, seen)


def test_each_way_to_a_person_that_is_broken_is_named(start, runbell):
    h = start(config(top="owner: ann@example.com\npeople: [slack:unset]"))
    h.alarms_arrive = False
    with unconfirmed(h.engine, "ann@example.com"):
        found = amiss(runbell(DRILL, code=1))
    assert set(found) == {("alarm", "problem"), ("people", "warning"), ("people", "problem")}
    assert "ann@example.com, who has no confirmed" in found["people", "warning"]
    assert "slack:unset in default as the secret unset is not set" in found["people", "problem"]
    h.advance("10m")
    assert told(h, "unreachable") == ["ALARM unreachable slack:unset"]
    h.set_secret("unset", HOOK)
    h.advance("1h")
    assert len([each for each in h.messages("slack:unset") if "only a test" in each.title]) == 1
    assert h.api("GET", "/v1/alerts?state=open").json()["items"] == []


def test_a_stack_whose_functions_do_not_run_fails_each_step_and_is_left_clean(start, runbell):
    h = start()
    before, seen = traces(h), publishes(h)
    h.wait = lambda: h.advance("10s", outage=True)
    found = amiss(runbell(DRILL, code=1))
    assert set(found) == {("alert", "unchecked")} | {
        (step, "problem") for step in ("dead letter", "webhook", "timer", "people")
    }
    assert "is still queued after 30s" in found["webhook", "problem"]
    assert traces(h) == before
    assert {run["status"] for run in h.runs(workspace=catalog.DRILL)} == {"cancelled"}
    assert_nothing_follows(h, seen)
    assert h.messages() == []


def test_what_may_not_be_read_back_is_unchecked(start, runbell):
    h = start()
    answer_with(h, "sqs.CreateQueue", 403, {"Error": {"Code": "AccessDenied", "Message": "no"}})
    assert set(amiss(runbell(DRILL))) == {(step, "unchecked") for step in ("alarm", "alert", "people")}


def test_an_interrupted_drill_clears_up(start, runbell):
    h = start()
    before, seen = traces(h), publishes(h)

    def interrupt():
        h.drain()
        raise KeyboardInterrupt

    h.wait = interrupt
    runbell(DRILL, code=130)
    assert traces(h) == before
    assert_nothing_follows(h, seen)


@pytest.mark.faults
def test_the_drill_after_a_killed_one_waits_its_turn_and_clears_up(start, runbell, monkeypatch):
    h = start()
    before, seen, wait = traces(h), publishes(h), h.wait
    kept = []

    class Killed(ExitStack):
        def __exit__(self, *_):
            kept.append(self.pop_all())

    def kill():
        h.drain()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        for module in ("ground", "listener"):
            patch.setattr(f"runbell.cli.drill.{module}.ExitStack", Killed)
        h.wait = kill
        runbell(DRILL, code=130)
    assert "Another drill is under way" in amiss(runbell(DRILL, code=1))["drill", "problem"]
    assert "only-a-test" in runbell(h.alerts()[-1]["next"][0].partition(" --group")[0] + AIM).out
    h.advance("6m")
    h.wait = wait
    assert amiss(runbell(DRILL)) == {}
    assert traces(h) == before
    assert_nothing_follows(h, seen)
    kept.clear()  # While the table is still there, as collecting them runs their last steps.


def test_it_will_not_take_a_workspace_of_the_teams(start, runbell):
    h = start(config(top=f"workspace: {catalog.DRILL}"))
    assert "needs the name" in amiss(runbell(DRILL, code=1))["drill", "problem"]
    assert h.api("GET", "/v1/triggers/t").json()["status"] == "active"


def test_it_needs_a_stack(stack, runbell):
    stack(config(), token=True)
    assert "--stack" in runbell("doctor --drill", code=2).err
