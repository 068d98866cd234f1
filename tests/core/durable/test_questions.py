from datetime import date
from decimal import Decimal

import pytest

from runbell import Answer, Fail
from runbell.parsing.times import format_time
from tests.core.durable.support import (
    SECRET,
    after,
    answer,
    begin,
    do,
    latest,
    results,
    ship,
    timeline,
    unexplained,
)
from tests.core.sending.support import HOOK
from tests.support import expire, hints, redeploy, states, told

pytestmark = pytest.mark.on_both_hosts


def asks(question="Go on?", **given):
    def job(run):
        reply = run.ask("q", question, **given)
        return reply and [reply.value]

    return job


def statuses(h):
    return [each["status"] for each in h.questions(None)]


def test_a_person_is_asked_and_the_run_goes_on_with_the_answer(app):
    def job(run):
        data = {"total": Decimal("12.50"), "due": date(2027, 2, 3), "iban": "private"}
        reply = run.ask("q", "Chase this invoice?", data=data, choices=["chase", "waive"])
        assert isinstance(reply, Answer)
        return [reply.value, reply.by, reply.at]

    h = begin(app, job, 1)
    [question] = h.questions()
    assert (states(h), question["run"]) == (["waiting:answer"], latest(h)["id"])
    assert question["data"] == {"total": "12.50", "due": "2027-02-03", "iban": "private"}
    assert (question["choices"], question["expires_at"]) == (["chase", "waive"], format_time(after("7d")))
    [message] = [each for each in h.messages("ops@example.com") if "Chase this invoice?" in each.text]
    assert f"questions/{question['id']}" in message.text
    assert "private" not in str([h.messages(), h.alerts()])
    h.advance("1m")
    answer(h, "waive")
    assert results(h) == [["waive", "harness", "2027-01-01T00:01:00+00:00"]]
    assert (statuses(h), told(h)[-1]) == (["answered"], "OK question t")


@pytest.mark.faults
def test_any_json_is_an_answer_and_one_that_is_false_is_told_from_a_timeout(app):
    values = [None, False, {"a": [1.5]}]
    h = begin(app, lambda run: [run.ask(f"q{n}", "What?").value for n in range(len(values))], 1)
    for value in values:
        answer(h, value)
    assert results(h) == [values]


def test_a_question_expires_at_its_timeout_even_if_nothing_is_running(app):
    h = begin(app, asks(timeout="1h"), 1)
    [question] = h.questions()
    h.advance("1h", outage=True)
    late = h.api("POST", f"/v1/questions/{question['id']}/answer", {"value": 1})
    assert (late.status, "expired" in late.text, h.questions()) == (409, True, [])
    h.drain()
    assert (states(h), results(h), timeline(h)) == (["succeeded"], [None], ["ask q expired"])
    assert (len(h.questions("expired")), told(h, "question")[-1]) == (1, "OK question t")


@pytest.mark.faults
def test_an_answer_in_time_stands_though_its_hint_is_lost_and_the_run_goes_on_after_the_timeout(app):
    h = begin(app, asks(timeout="1h"), 1)
    h.answer(h.questions()[0]["id"], "yes")
    assert hints(h) or hints(h, "timers")
    h.advance("2h", outage=True)
    h.advance("16m")
    assert results(h) == [["yes"]]


@pytest.mark.faults
def test_a_question_with_no_time_gives_none_at_once(app):
    h = begin(app, asks(timeout=0), 1)
    assert (states(h), results(h), h.questions(), h.messages()) == (["succeeded"], [None], [], [])


@pytest.mark.faults
def test_each_question_goes_once_to_its_person_whether_by_email_or_slack(app):
    def job(run):
        run.ask("q", f"Question {run.event.data[0]}?", to=run.event.data[1], data="private")
        run.sleep("z", "1s")

    h = begin(app, job, top="people: [legal@example.com, 'slack:hook']")
    h.set_secret("hook", HOOK)
    people = ["legal@example.com", "legal@example.com", "slack:hook", "ops@example.com"]
    for n, to in enumerate([*people[:3], None]):
        h.send("s", "e", [n, to])
        h.advance("1m")
    for question in h.questions():
        h.answer(question["id"], 1)
    h.advance("1m")
    heard = [[each.to for each in h.messages() if f"Question {n}?" in each.text] for n in range(4)]
    assert heard == [[each] for each in people]
    assert "private" not in str(h.messages())


@pytest.mark.faults
def test_the_alert_stays_open_and_reminds_until_the_last_question_is_closed(app):
    h = begin(app, asks(), 1, 2)
    first, second = h.questions()
    h.answer(first["id"], 1)
    sent = len(h.messages("ops@example.com"))
    h.advance("2h")
    assert (set(told(h)), len(h.messages("ops@example.com"))) == ({"ALARM question t"}, sent + 1)
    do(h, "cancel", {"id": second["run"]})
    assert (statuses(h), told(h)[-1]) == (["answered", "cancelled"], "OK question t")


@pytest.mark.parametrize(
    "change", [{"question": "Really?"}, {"data": {"total": 6}}, {"choices": ["yes", "no", "later"]}], ids=str
)
@pytest.mark.faults
def test_an_answer_holds_only_for_the_same_question_data_and_choices(app, change):
    same = {"data": {"total": 5}, "choices": ["yes", "no"]}
    h = begin(app, asks(**same), 1)
    ship(asks(**same | change))
    answer(h, "yes")
    assert (states(h), statuses(h)) == (["waiting:answer"], ["answered", "open"])
    answer(h, "no")
    assert results(h) == [["no"]]


@pytest.mark.faults
def test_an_answer_holds_whatever_the_order_of_keys_the_person_or_the_timeout(app):
    h = begin(app, asks(data={"a": 1, "b": 2}), 1)
    ship(asks(data={"b": 2, "a": 1}, to="legal@example.com", timeout="1h"))
    answer(h, "yes")
    assert results(h) == [["yes"]]


@pytest.mark.faults
def test_a_question_that_changes_on_every_pass_says_so_when_it_is_asked_again(app):
    h = begin(app, lambda run: run.ask("q", "Go on?", data=run.now), 1)
    h.advance("1m")
    answer(h, "yes")
    assert (states(h), "changed" in latest(h)["note"]) == (["waiting:answer"], True)


@pytest.mark.faults
def test_a_question_that_changes_on_every_pass_still_ends_at_its_timeout(app):
    h = begin(app, lambda run: run.ask("q", "Go on?", data=run.now, timeout="1h"), 1)
    h.advance("3h")
    assert (states(h), results(h)) == (["succeeded"], [None])


@pytest.mark.faults
def test_a_replay_keeps_an_answer_and_asks_again_what_was_cancelled_and_a_fresh_one_asks_all(app):
    h = begin(app, lambda run: [run.ask(name, name).value for name in "ab"], 1)
    answer(h, 1)
    do(h, "cancel")
    late = h.api("POST", f"/v1/questions/{h.questions('cancelled')[0]['id']}/answer", {"value": 0})
    assert (late.status, "cancelled" in late.text) == (409, True)
    do(h, "replay")
    assert [(each["question"], each["run"]) for each in h.questions()] == [("b", latest(h)["id"])]
    answer(h, 2)
    assert results(h) == [None, [1, 2]]
    do(h, "replay")
    assert [each["question"] for each in h.questions()] == ["a"]


@pytest.mark.faults
def test_a_replay_of_a_run_that_gave_up_at_the_timeout_goes_on_from_that_timeout(app):
    def job(run):
        if not run.ask("q", "Go on?", timeout="1m"):
            raise Fail("nobody answered")

    h = begin(app, job, 1)
    h.advance("1m")
    do(h, "replay")
    assert (states(h), statuses(h)) == (["dead:failed"] * 2, ["expired"])
    do(h, "replay", fresh=True)
    assert statuses(h) == ["expired", "open"]


def test_each_misuse_is_a_fail_that_names_the_fix(app):
    misuses = [
        (asks(""), "a question must be text"),
        (asks("x" * 4001), "4,000"),
        (asks(to="legal"), "email address"),
        (asks(to="slack:unknown"), "people"),
        (asks(choices="yes"), "choices must be a list"),
        (asks(choices=[]), "choices must be a list"),
        (asks(choices=[True, False]), "each choice must be text"),
        (asks(choices=["x" * 201]), "200 characters"),
        (asks(choices=[str(n) for n in range(21)]), "20"),
        (asks(data=b"x"), "bytes"),
        (asks(data="x" * 300_000), "256 KB"),
        (asks(timeout="367d"), "366 days"),
        (asks(f"Is it {SECRET}?"), "connection 'key'"),
        (asks(data={"key": SECRET}), "connection 'key'"),
        (asks(choices=[SECRET]), "connection 'key'"),
    ]
    assert unexplained(app, misuses) == []


@pytest.mark.faults
def test_a_question_follows_its_triggers_rename_and_is_answered_after_it_is_archived(app):
    h = begin(app, asks(), 1)
    redeploy(h, "  t: {", "  u: {renamed_from: t, ")
    assert h.questions()[0]["trigger"] == "u"
    redeploy(h, "  u: {renamed_from: t, source: s, job: j, }\n", "")
    answer(h, "yes")
    assert ([run["result"] for run in h.runs()], told(h, "question")[-1]) == ([["yes"]], "OK question u")


@pytest.mark.faults
def test_a_question_and_its_answer_outlast_retention_while_their_run_waits(app):
    big = "".join(str(hash(n / 7)) for n in range(3000))

    def job(run):
        reply = run.ask("q", "Go on?", data=big, timeout="30d")
        run.sleep("z", "20d")
        return reply.value == big

    h = begin(app, job, 1, top="retention: 1h")
    h.advance("20d")
    expire(h)
    assert h.questions()[0]["data"] == big
    answer(h, big)
    h.advance("19d")
    expire(h)
    h.advance("1d")
    assert (results(h), h.questions(None)) == ([True], [])


@pytest.mark.faults
def test_with_no_owner_on_call_is_asked(app):
    h = begin(app, asks())
    redeploy(h, "owner: ops@example.com", "")
    h.send("s", "e")
    h.drain()
    assert (h.messages(), "Go on?" in str(h.alerts())) == ([], True)
