import json

import pytest

from runbell.config.problems import ConfigError
from runbell.core.store.errors import Conflict
from tests.support import config, full, hints, jobs, redeploy, replay, send, states, told

JOB = ("  j: {", "  k: {renamed_from: j, ", "job: j", "job: k")
TRIGGER = ("  t: {", "  u: {renamed_from: t, ")
SOURCE = ("  s: {", "  in: {renamed_from: s, ", "source: s", "source: in")
UNSAID = {
    "job": ("  j:", "  k:", "job: j", "job: k"),
    "trigger": ("  t:", "  u:"),
    "source": ("  s:", "  in:", "source: s", "source: in"),
}
PAYS = """
    paid = []
    def job(run):
        run.once("pay", paid.append, 1)
        run.memory["runs"] = run.memory.get("runs", 0) + 1
        if run.event.data == "slow" and run.now.minute < 10:
            run.postpone("10m")
        assert run.event.data != "bad" or run.now.hour
        return [run.job, run.trigger, run.event.source, run.memory["runs"]]
"""


def get(h, path):
    return h.api("GET", f"/v1/{path}").json()


def go_back(h, text):
    redeploy(h, h._path.read_text(), text)


def test_a_rename_keeps_memory_actions_dedupe_and_runs_in_flight_and_shows_the_new_names(app):
    h = app(config(), PAYS)
    h.send("s", "e", "slow", id="a")
    h.drain()
    redeploy(h, *JOB, *TRIGGER, *SOURCE)
    assert h.send("in", "e", "slow", id="a").json()["events"][0]["status"] == "duplicate"
    h.send("in", "e", 2)
    h.advance("11m")
    assert [run["result"] for run in h.runs("u")] == [["k", "u", "in", 3], ["k", "u", "in", 2]]
    assert jobs().paid == [1]
    run, [trigger], [source] = full(h, 0), get(h, "triggers")["items"], get(h, "sources")["items"]
    assert (run["job"], run["trigger"], run["event"]["source"], run["actions"][0]["job"]) == (
        "k",
        "u",
        "in",
        "k",
    )
    assert (trigger["name"], trigger["job"], trigger["source"]) == ("u", "k", "in")
    assert (source["name"], source["triggers"]) == ("in", ["u"])
    assert [each["name"] for path in ("jobs", "usage") for each in get(h, path)["items"]] == ["k", "u"]
    paths = ("runs?job=k", "runs?trigger=u", "events?source=in", "runs?trigger=t")
    assert [len(get(h, path)["items"]) for path in paths] == [2, 2, 2, 0]
    assert get(h, "triggers/t")["error"]["message"] == "the trigger 't' is now called 'u'"


def test_a_rename_keeps_a_cooldown_a_budget_and_a_pause(app):
    h = app(config("cooldown: {period: 1h, key: data}, budget: {daily: {runs: 2}}"))
    send(h, 1)
    h.drain()
    h.api("POST", "/v1/jobs/j/pause")
    redeploy(h, *JOB, *TRIGGER)
    send(h, 1, 2, 3)
    h.drain()
    assert states(h)[1:] == ["skipped:cooldown", "waiting:paused", "waiting:paused"]
    assert h.api("POST", "/v1/jobs/k/resume").json()["name"] == "k"
    h.advance("2m")
    assert states(h)[2:] == ["succeeded", "waiting:budget"]
    assert "budget of trigger u " in h.runs()[-1]["note"]


def test_a_rename_keeps_a_schedules_position_and_a_spent_time(app):
    h = app(config("at: '2027-01-01T00:10:00Z'") + "  daily: {cron: '0 1 * * *', job: j}\n")
    h.advance("59m")
    h.advance("2m", outage=True)
    redeploy(h, *TRIGGER, "  daily: {", "  nightly: {renamed_from: daily, ")
    h.advance("1h")
    assert [(run["trigger"], run["status"]) for run in h.runs()] == [
        ("u", "succeeded"),
        ("nightly", "succeeded"),
    ]


def test_the_apis_triggers_follow_a_rename_and_can_still_be_changed(app):
    h = app(config("types: [other]"), PAYS)
    h.api("POST", "/v1/triggers", {"name": "made", "source": "s", "job": "j"})
    redeploy(h, *JOB, *SOURCE)
    changed = h.api("PATCH", "/v1/triggers/made", {"prompt": "Go."}).json()
    assert (changed["job"], changed["source"]) == ("k", "in")
    assert h.api("POST", "/v1/triggers", {"name": "more", "source": "in", "job": "k"}).status == 201
    assert h.api("POST", "/v1/triggers", {"name": "stale", "source": "in", "job": "j"}).status == 422
    h.send("in", "e")
    h.drain()
    assert [run["result"][:3] for run in h.runs()] == [["k", "made", "in"], ["k", "more", "in"]]


def test_a_source_answers_to_its_old_name_until_renamed_from_is_removed(app):
    h = app(
        config("when: \"source == 'in'\"", source="provider: token, secret: k"), secrets={"k": "a-secret"}
    )

    def post(name):
        return h.post(f"/hooks/default/{name}", "{}", {"authorization": "Bearer a-secret"}).status

    redeploy(h, *SOURCE)
    assert [post("s"), post("in")] == [200, 200]
    assert get(h, "sources")["items"][0]["url"].endswith("/hooks/default/in")
    redeploy(h, "renamed_from: s, ", "")
    assert [post("s"), post("in")] == [404, 200]
    assert len(h.runs()) == 3


def test_an_open_alert_resolves_under_its_first_alarm_name(app):
    h = app(config("retry: {attempts: 1}"), PAYS)
    send(h, "bad", "bad")
    h.drain()
    hints(h, "dead")
    redeploy(h, *JOB, *TRIGGER)
    replay(h), h.drain()
    assert [(letter["trigger"], letter["job"]) for letter in hints(h, "dead")] == [("u", "k")]
    h.advance("1h")
    assert "runbell replay --trigger u --status dead" in h.alerts()[-1]["next"][1]
    assert h.api("POST", "/v1/runs/replay", {"status": "dead", "trigger": "u"}).json()["done"] == 2
    h.drain()
    assert (told(h)[0], told(h)[-1]) == ("ALARM dead_run t", "OK dead_run u")
    assert len({alert["AlarmName"] for alert in h.alerts()}) == 1
    assert [alert["subject"] for alert in get(h, "alerts")["items"]] == ["u"]


def test_the_old_name_is_free_only_once_renamed_from_is_gone_and_then_starts_anew(app):
    h = app(config(), PAYS)
    send(h, 1)
    h.drain()
    redeploy(h, *JOB, *TRIGGER, *SOURCE)
    made = {"name": "t", "source": "s", "job": "j"}
    assert h.api("POST", "/v1/triggers", made).status == 409
    again = ("jobs:\n", "  s: {}\njobs:\n  j: {handler: 'jobs:job'}\n")
    with pytest.raises(ConfigError, match="'j' is still in use"):
        redeploy(h, *again)
    redeploy(h, *again, *(text for old in "jts" for text in (f"renamed_from: {old}, ", "")))
    assert h.api("POST", "/v1/triggers", made).json().items() >= made.items()
    send(h, 1), h.send("in", "e"), h.deploy(), h.drain()
    assert [run["result"] for run in h.runs()[1:]] == [["j", "t", "s", 1], ["k", "u", "in", 2]]
    assert (jobs().paid, len(h.runs("t"))) == ([1, 1], 1)


def test_renames_follow_one_another_and_going_back_undoes_each(app):
    h = app(config(), PAYS)
    first = redeploy(h, *JOB, *TRIGGER, *SOURCE)
    second = redeploy(h, "k: {renamed_from: j", "m: {renamed_from: k", "job: k", "job: m")
    results = []
    for text, source in ((h._path.read_text(), "in"), (second, "in"), (first, "s")):
        go_back(h, text)
        h.send(source, "e")
        h.drain()
        results.append(h.runs()[-1]["result"])
    assert results == [["m", "u", "in", 1], ["k", "u", "in", 2], ["j", "t", "s", 3]]
    assert jobs().paid == [1]


def test_a_rename_can_take_the_name_of_something_archived(app):
    h = app(config() + "  u: {source: s, job: j}\n", PAYS)
    send(h, 1)
    h.drain()
    with pytest.raises(Conflict, match="both exist"):
        redeploy(h, "  t: {source: s, job: j, }\n", "", "  u: {", "  u: {renamed_from: t, ")
    redeploy(h, "  u: {source: s, job: j}\n", "")
    redeploy(h, *TRIGGER)
    assert [run["result"][1] for run in h.runs("u")] == ["t"]
    assert len({each["name"] for each in get(h, "triggers")["items"]}) == 2


@pytest.mark.parametrize(
    ("kind", "trigger", "code", "state"),
    [
        ("job", "", "run.once('k', int)", "has `once` keys"),
        ("job", "", "run.memory['k'] = 1", "has memory"),
        ("job", "", "run.postpone('1h')", "has runs that have not ended"),
        ("job", "", "pass", "is paused"),
        ("trigger", "cooldown: {period: 1h}", "pass", "has a cooldown"),
        ("trigger", "", "pass", "is paused"),
        ("trigger", "", "run.postpone('1h')", "has runs that have not ended"),
        ("trigger", "at: '2027-01-01T00:00:00Z'", "pass", "has already fired"),
        ("source", "", "run.postpone('1h')", "has runs that have not ended"),
    ],
)
def test_a_deploy_that_may_be_a_rename_is_refused_with_both_fixes(app, kind, trigger, code, state):
    h = app(config(trigger), f"def job(run):\n    {code}")
    send(h, 1)
    h.drain()
    if state == "is paused":
        h.api("POST", f"/v1/{kind}s/{kind[0]}/pause")
    before = get(h, "triggers")
    with pytest.raises(Conflict, match=f"{state}.*`renamed_from: {kind[0]}`.*a deploy of its own"):
        redeploy(h, *UNSAID[kind])
    assert get(h, "triggers") == before


def test_a_queued_run_counts_but_what_has_no_state_can_be_swapped(app):
    h = app(config("cooldown: {period: 1h}"))
    send(h, 1)
    with pytest.raises(Conflict, match="have not ended"):
        redeploy(h, *UNSAID["job"])
    h.advance("61m")
    redeploy(h, *(text for swaps in UNSAID.values() for text in swaps))
    h.send("in", "e")
    h.drain()
    assert [(run["trigger"], run["status"]) for run in h.runs()] == [("t", "succeeded"), ("u", "succeeded")]


@pytest.mark.parametrize(
    ("field", "entry"), [("source", "  extra: {}\n"), ("job", "  extra: {handler: 'jobs:job'}\n")]
)
def test_a_deploy_cannot_take_what_an_api_trigger_needs_but_going_back_pauses_it(app, field, entry):
    h = app(config())
    before = redeploy(h, f"{field}s:\n", f"{field}s:\n{entry}")
    h.api("POST", "/v1/triggers", {"name": "made", "source": "s", "job": "j", field: "extra"})
    with pytest.raises(Conflict, match=f"its {field} 'extra' is dropped.*runbell triggers archive made"):
        redeploy(h, entry, "", "job: j, ", "job: j, prompt: Another., ")
    go_back(h, before)
    h.drain()
    assert (get(h, "triggers/made")["status"], told(h)) == ("paused", ["ALARM auto_paused made"])


def test_going_back_is_not_refused_for_what_the_dropped_job_has_done(app):
    h = app(config(), PAYS)
    before = redeploy(h, *UNSAID["job"])
    send(h, "slow")
    h.drain()
    go_back(h, before)
    h.advance("11m")
    assert (h.runs()[0]["result"][0], jobs().paid) == ("j", [1])


@pytest.mark.parametrize("data", ["slow", "bad"])
def test_a_run_and_its_replay_repeat_no_action_when_their_trigger_changes_job(app, data):
    h = app(config("retry: {attempts: 1}").replace("jobs:\n", "jobs:\n  k: {handler: 'jobs:job'}\n"), PAYS)
    send(h, data)
    h.drain()
    redeploy(h, "job: j", "job: k")
    h.advance("70m")
    replay(h, fresh=True), h.drain()
    assert (h.runs()[-1]["result"][0], jobs().paid) == ("k", [1])


def test_an_unknown_outcome_under_the_earlier_job_is_settled_there(app):
    yaml = config().replace("jobs:\n", "jobs:\n  k: {handler: 'jobs:job'}\n")
    h = app(yaml, "def job(run):\n    return run.once('pay', lambda: 1 / 0)")
    send(h, 1)
    h.drain()
    redeploy(h, "job: j", "job: k")
    replay(h), h.drain()
    assert "runbell settle j pay --happened" in json.dumps(h.alerts()[-1]["next"])
    h.api("POST", "/v1/jobs/j/actions/pay/settle", {"happened": True, "result": 7})
    h.drain()
    assert [run["result"] for run in h.runs()] == [None, 7]


@pytest.mark.parametrize("swaps", [JOB + TRIGGER + SOURCE, UNSAID["trigger"], UNSAID["source"]])
def test_each_event_that_arrives_during_a_deploy_gets_exactly_one_run(app, swaps):
    h = app(config())
    h.api("GET", "/v1/me")
    hooks, sent = h.engine.clients("dynamodb").meta.events, []

    def arrive(**_):
        hooks.unregister("after-call", arrive)
        h.engine.cache.clear()
        replies = [h.api("POST", "/v1/events", {"source": name, "type": "e"}) for name in ("s", "in")]
        sent.extend(each for each in replies if each.status == 200)
        hooks.register("after-call", arrive)

    hooks.register("after-call", arrive)
    redeploy(h, *swaps)
    hooks.unregister("after-call", arrive)
    h.drain()
    assert len(sent) > 10 and states(h) == ["succeeded"] * len(sent)
    assert {run["event_id"] for run in h.runs()} == {reply.json()["events"][0]["id"] for reply in sent}


def test_only_the_file_renames_and_one_name_has_one_heir(app):
    h = app(config())
    reply = h.api("POST", "/v1/triggers", {"name": "u", "source": "s", "job": "j", "renamed_from": "t"})
    assert (reply.status, "only runbell.yaml" in reply.text) == (422, True)
    with pytest.raises(ConfigError, match="'u' is renamed from 't' too"):
        redeploy(h, "  t: {", "  u: {renamed_from: t, source: s, job: j}\n  v: {renamed_from: t, ")


EMITS = """
    meanwhile = []
    def job(run):
        if run.event.type == "e":
            while meanwhile:
                meanwhile.pop()()
            run.emit("s", "next")
        return run.event.origin
"""


def test_exprs_that_name_a_renamed_trigger_or_source_go_on_working(app):
    after = "  after: {source: s, job: j, when: \"origin == 'trigger:t'\"}\n"
    h = app(config("types: [e]") + after, EMITS)
    made = {"source": "s", "job": "j", "when": "origin == 'trigger:t' && source == 's'"}
    h.api("POST", "/v1/triggers", made | {"name": "made"})
    h.api("POST", "/v1/triggers", made | {"name": "cool", "cooldown": {"period": "1d", "key": "origin"}})
    send(h, 1), h.drain()
    jobs().meanwhile.append(lambda: redeploy(h, *TRIGGER, *SOURCE, "trigger:t", "trigger:u"))
    send(h, 2), h.drain()
    send(h, 3), h.drain()
    assert states(h, "after") == states(h, "made") == ["succeeded"] * 3
    assert states(h, "cool") == ["succeeded"] + ["skipped:cooldown"] * 2
    assert h.runs("after")[-1]["result"] == full(h)["event"]["origin"] == "trigger:u"
    assert get(h, "triggers/made")["when"].startswith("origin == 'trigger:u'")


def test_a_rename_is_made_even_when_both_names_are_archived(app):
    other = "  k: {handler: 'jobs:job'}\n"
    h = app(config().replace("jobs:\n", "jobs:\n" + other), PAYS)
    send(h, 1), h.drain()
    whole = redeploy(h, other, "")
    go_back(h, "sources: {s: {}}")
    go_back(h, whole.replace(other, "").replace(*JOB[:2]).replace(*JOB[2:]))
    send(h, 1), h.drain()
    assert (h.runs()[-1]["result"], jobs().paid) == (["k", "t", "s", 2], [1])


def test_a_time_that_is_due_counts_as_fired(app):
    h = app(config("at: '2027-01-01T00:10:00Z'"))
    h.advance("11m", outage=True)
    with pytest.raises(Conflict, match="has already fired"):
        redeploy(h, *UNSAID["trigger"])


def test_going_back_from_deploys_that_failed_midway_leaves_nothing_of_them(app, monkeypatch):
    h = app(config(), PAYS)
    good = h._path.read_text()
    with monkeypatch.context() as patch:
        patch.setattr("runbell.core.intake.passes.keep", lambda *_: 1 / 0)
        for name in ("new", "newer"):
            with pytest.raises(ZeroDivisionError):
                redeploy(h, "sources:\n", f"sources:\n  {name}: {{}}\n", "source: s", f"source: {name}")
    assert h.api("POST", "/v1/triggers", {"name": "made", "source": "s", "job": "j"}).status == 201
    go_back(h, good)
    sent = [h.api("POST", "/v1/events", {"source": name, "type": "e"}) for name in ("new", "newer", "s")]
    assert [each.status for each in sent] == [404, 404, 200]
    assert len(h.runs("t")) == 1


def test_a_rename_that_is_said_a_deploy_late_is_refused_with_the_way_to_make_it(app):
    h = app(config("budget: {daily: {runs: 9}}"))
    send(h, 1), h.drain()
    redeploy(h, *UNSAID["trigger"])
    late = ("  u: {", "  u: {renamed_from: t, ")
    with pytest.raises(Conflict, match="drop 'u' in a deploy of its own"):
        redeploy(h, *late)
    whole = redeploy(h, "triggers:\n  u:", "#")
    go_back(h, whole.replace(*late))
    h.deploy()
    assert (len(h.runs("u")), get(h, "usage")["items"][0]["daily"]["runs"]) == (1, 1)


@pytest.mark.parametrize(
    ("swaps", "problem"),
    [(SOURCE[:2], "It is now called 'in'"), (("  j: {", "  j: {renamed_from: j, "), "renamed from itself")],
)
def test_a_half_made_rename_is_told_its_fix(app, swaps, problem):
    with pytest.raises(ConfigError, match=problem):
        redeploy(app(config()), *swaps)


def test_a_source_that_runs_only_wait_on_is_not_dropped_for_another(app):
    yaml = config(job="waits_on: [paid]").replace("sources:\n", "sources:\n  paid: {}\n")
    h = app(yaml, "def job(run):\n    run.wait('w', 'paid', entity=1, timeout='1h')")
    send(h, 1)
    h.drain()
    with pytest.raises(Conflict, match=r"have not ended.*`renamed_from: paid`"):
        redeploy(h, "paid", "settled")
    h.api("POST", "/v1/runs/cancel", {"status": "waiting"})
    redeploy(h, "paid", "settled")


@pytest.mark.parametrize(
    ("swaps", "problem"),
    [
        (("  spare: {}", "  spare: {queue: {}}"), "the queue 'spare' already has a consumer"),
        (("jobs:\n", "monitors: {b: {every: 1h, secret: k}}\njobs:\n"), "the monitor 'b' .* share its alert"),
    ],
)
def test_a_deploy_cannot_make_what_the_api_would_have_refused(app, swaps, problem):
    h = app(config().replace("sources:\n", "sources:\n  spare: {}\n"))
    for name in "ab":
        h.api("POST", "/v1/triggers", {"name": name, "source": "spare", "job": "j"})
    with pytest.raises(Conflict, match=problem):
        redeploy(h, *swaps)
    h.api("DELETE", "/v1/triggers/b")
    redeploy(h, *swaps)
