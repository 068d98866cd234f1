from uuid import UUID

import pytest

from runbell import Fail
from runbell.config.problems import ConfigError
from tests.core.durable.support import SECRET, begin, do, latest, pay, results, ship, timeline, unexplained
from tests.support import counting, expire, hints, redeploy, send, states

pytestmark = pytest.mark.on_both_hosts


def paid(run, name="w", entity="x", timeout="1h", type=None, source="pay"):
    event = run.wait(name, source, entity=entity, timeout=timeout, type=type)
    return event and event.data


def later(run):
    run.sleep("z", "10m")
    return paid(run)


def test_a_wait_is_given_the_first_event_of_its_source_entity_and_type(app):
    def job(run):
        event = run.wait("w", "pay", entity="x", type="invoice.*", timeout="1h")
        return [event.source, event.type, event.entity, event.data, event.body.decode()]

    h = begin(app, job, 1)
    pay(h, "entity", entity="y", type="invoice.paid")
    pay(h, "no entity", entity=None, type="invoice.paid")
    pay(h, "type", type="refund.paid")
    pay(h, "source", type="invoice.paid", source="out")
    h.drain()
    assert (states(h), timeline(h)) == (["waiting:event"], ["wait w waiting"])
    assert all(word in latest(h)["note"] for word in ("pay", "invoice.*", "x"))
    pay(h, 1, type="invoice.paid")
    pay(h, 2, type="invoice.paid")
    h.drain()
    assert results(h) == [["pay", "invoice.paid", "x", 1, "1"]]
    assert h.steps(latest(h)["id"])[0]["result"]["data"] == 1


def test_an_event_counts_from_the_runs_own_even_before_the_wait_began(app):
    h = begin(app, later)
    pay(h, "too early")
    h.now += 1
    send(h, 1)
    pay(h, "before the run started")
    h.drain()
    h.now += 1
    send(h, 2)
    h.drain()
    pay(h, "during the sleep")
    h.advance("10m")
    assert results(h) == ["before the run started", "during the sleep"]


@pytest.mark.faults
def test_order_holds_while_the_harnesss_clock_stands_still(app):
    h = begin(app, paid)
    for n in range(5):
        h.send("pay", "paid", f"before {n}", entity="x")
        send(h, n)
        h.send("pay", "paid", f"after {n}", entity="x")
    h.drain()
    assert results(h) == [f"after {n}" for n in range(5)]


def test_each_wait_of_a_run_gets_another_event_and_many_runs_get_the_same(app):
    def job(run):
        return [paid(run, "b", type="b"), paid(run, "any"), paid(run, "next"), paid(run, "last", type="[ab]")]

    h = begin(app, job, 1, 2)
    for data, type in enumerate("aba"):
        pay(h, data, type=type)
    h.drain()
    assert states(h) == ["waiting:event"] * 2
    h.advance("10m")
    pay(h, 3, type="b")
    h.drain()
    assert results(h) == [[1, 0, 2, 3]] * 2


@pytest.mark.faults
def test_a_run_is_not_given_its_own_event_or_a_duplicate_of_one_that_it_had(app):
    h = begin(app, lambda run: [paid(run, name, timeout="1m", source="s") for name in "ab"])
    redeploy(h, "waits_on: [pay]", "waits_on: [s]", "source: s, ", "source: s, types: [open], ")
    h.advance("1m")
    h.send("s", "open", "own", entity="x")
    for _ in "12":
        h.now += 1
        h.send("s", "paid", "paid", id="p", entity="x")
        h.drain()
    h.advance("1m")
    assert results(h) == [["paid", None]]


def test_the_timeout_is_judged_by_arrival_and_not_by_when_the_engine_looks(app):
    h = begin(app, lambda run: paid(run, entity=run.event.data), "early", "late", "never")
    h.advance("59m", outage=True)
    pay(h, "in time", entity="early")
    h.advance("2m", outage=True)
    pay(h, "too late", entity="late")
    hints(h)
    h.advance("1h", outage=True)
    h.drain()
    assert (states(h), results(h)) == (["succeeded"] * 3, ["in time", None, None])
    assert timeline(h) == ["wait w expired"]


@pytest.mark.faults
def test_a_wait_that_timed_out_stays_so_and_leaves_a_late_event_to_the_next(app):
    def job(run):
        first = paid(run, "a", timeout="1m")
        run.sleep("z", "10m")
        return [first, paid(run, "b", timeout=0), paid(run, "c", timeout=0)]

    h = begin(app, job, 1)
    h.advance("2m")
    pay(h, "late")
    h.advance("10m")
    assert results(h) == [[None, "late", None]]


def test_an_event_whose_hint_is_lost_still_ends_the_wait(app):
    h = begin(app, paid, 1)
    pay(h, "paid")
    assert hints(h)
    h.advance("3m")
    assert results(h) == ["paid"]


@pytest.mark.faults
def test_an_entity_is_text_or_a_number_and_may_come_from_the_sources_expr_or_an_emit(app):
    def job(run):
        if run.event.data == "emit":
            run.emit("pay", "e", {"id": 8})
            return run.emit("pay", "e", {"id": 0}, entity=UUID(int=9))
        return [paid(run, f"w{n}", entity=each)["id"] for n, each in enumerate([7, "8", UUID(int=9), "é #/"])]

    h = begin(app, job, "wait", pay="entity: data.id")
    pay(h, {"id": "7"}, entity=None)
    pay(h, {"id": "é #/"}, entity=None)
    send(h, "emit")
    h.drain()
    assert results(h)[0] == ["7", 8, 0, "é #/"]


@pytest.mark.faults
def test_a_run_may_wait_for_the_reply_to_its_own_emit(app):
    def job(run):
        run.emit("q", "request", 21)
        return paid(run)

    h = begin(app, job, 1, case=lambda run: run.emit("pay", "reply", run.event.data * 2, entity="x"))
    assert (results(h), len(h.runs("each"))) == ([42], 1)


@pytest.mark.faults
def test_a_webhooks_event_ends_a_wait_and_costs_ingest_no_further_call(app):
    h = begin(app, paid, 1, pay="provider: token, secret: key, entity: data.id")
    headers = {"authorization": f"Bearer {SECRET}", "content-type": "application/json"}
    assert h.post("/hooks/default/pay", '{"id": "other"}', headers).status == 200
    with counting(h) as calls:
        h.post("/hooks/default/pay", '{"id": "x"}', headers)
    h.drain()
    assert (results(h), calls.total()) == ([{"id": "x"}], 2)


def test_each_misuse_is_a_fail_that_names_the_fix(app):
    def waits(**given):
        return lambda run: paid(run, **given)

    misuses = [
        (waits(source="out"), "add out to the `waits_on` of the job j"),
        (waits(source="nope"), "no source 'nope'"),
        (waits(entity=None), "an entity is text or a number"),
        (waits(entity=""), "an entity is text or a number"),
        (waits(entity={"id": 1}), "an entity is text or a number"),
        (waits(entity=SECRET), "connection 'key'"),
        (waits(type=["a", "b"]), "type must be text"),
        (waits(timeout=None), "30s"),
        (waits(timeout="367d"), "366 days"),
    ]
    assert unexplained(app, misuses) == []


def test_waits_on_names_declared_sources(app):
    h = begin(app, paid)
    with pytest.raises(ConfigError, match=r"waits_on: there is no source 'pya'\. Did you mean 'pay'"):
        redeploy(h, "[pay]", "[pya]")
    with pytest.raises(ConfigError, match="It is now called 'paid'"):
        redeploy(h, "  pay: {", "  paid: {renamed_from: pay")
    with pytest.raises(ConfigError, match=r"a lambda job has no run\.wait"):
        redeploy(h, "handler: 'jobs:job'", "lambda: 'arn:aws:lambda:us-east-1:123456789012:function:f'")


@pytest.mark.faults
def test_a_replay_keeps_the_event_that_its_run_was_given_and_a_fresh_one_finds_it_again(app):
    def job(run):
        found = [paid(run, "a"), paid(run, "b")]
        if len(h.runs()) == 1:
            raise Fail
        return found

    h = begin(app, job, 1)
    for data in "abc":
        pay(h, data)
    h.drain()
    do(h, "replay")
    do(h, "replay", fresh=True)
    assert results(h) == [None, [*"ab"], [*"ab"]]


def test_an_event_that_comes_between_a_cancel_and_the_replay_is_not_missed(app):
    h = begin(app, paid, 1)
    do(h, "cancel")
    pay(h, "meanwhile")
    h.drain()
    assert (states(h), timeline(h)) == (["cancelled"], ["wait w cancelled"])
    do(h, "replay")
    assert results(h) == [None, "meanwhile"]


def test_a_deploy_that_adds_a_wait_and_waits_on_finds_an_event_from_before_it(app):
    h = begin(app, lambda run: run.sleep("z", "10m"), 1)
    pay(h, "other", entity="y", source="out")
    pay(h, "before the deploy", source="out")
    h.advance("5m")
    redeploy(h, "[pay]", "[pay, out]")
    pay(h, "just after it", source="out")
    ship(lambda run: [paid(run, name, source="out") for name in "abc"])
    h.advance("10m")
    pay(h, "later", source="out")
    h.drain()
    assert results(h) == [["before the deploy", "just after it", "later"]]


@pytest.mark.faults
def test_a_deploy_that_drops_waits_on_strands_no_wait_that_has_begun(app):
    h = begin(app, paid, 1)
    redeploy(h, "waits_on: [pay], ", "")
    h.advance("5m")
    h.deploy()
    pay(h, "paid")
    h.drain()
    assert results(h) == ["paid"]


@pytest.mark.faults
def test_an_event_is_found_though_waits_on_was_dropped_when_it_came(app):
    h = begin(app, later, 1)
    before = redeploy(h, "waits_on: [pay], ", "")
    h.advance("2m")
    pay(h, "paid")
    h.advance("2m")
    h._path.write_text(before)
    h.deploy()
    h.advance("10m")
    assert results(h) == ["paid"]


@pytest.mark.faults
def test_a_wait_whose_source_is_dropped_ends_at_its_timeout(app):
    h = begin(app, paid, 1)
    redeploy(h, "waits_on: [pay], ", "", "  pay: {}\n", "")
    h.advance("1h")
    assert (states(h), results(h)) == (["succeeded"], [None])


@pytest.mark.faults
def test_a_wait_that_a_deploy_puts_before_another_does_not_share_its_event(app):
    h = begin(app, lambda run: paid(run, "old"), 1)
    ship(lambda run: [paid(run, "new"), paid(run, "old")])
    for data in (1, 2):
        pay(h, data)
        h.drain()
    assert sorted(results(h)[0]) == [1, 2]


@pytest.mark.faults
def test_a_wait_follows_a_rename_of_its_source_job_and_trigger(app):
    h = begin(app, lambda run: [paid(run, "a"), paid(run, "b")], 1)
    redeploy(
        h,
        *("  pay: {", "  money: {renamed_from: pay", "[pay]", "[money]"),
        *("  j: {", "  k: {renamed_from: j, ", "job: j", "job: k", "  t: {", "  u: {renamed_from: t, "),
    )
    ship(lambda run: [run.wait(name, "money", entity="x", timeout="1h").source for name in "ab"])
    pay(h, source="money")
    h.drain()
    assert "money" in latest(h, "u")["note"]
    pay(h, source="money")
    h.drain()
    assert results(h, "u") == [["money", "money"]]


@pytest.mark.faults
def test_an_event_that_a_run_was_given_lasts_as_long_as_the_run(app):
    def job(run):
        data = paid(run)
        run.sleep("z", "20d")
        return [len(data), data == paid(run, "again", timeout=0)]

    h = begin(app, job, 1, top="retention: 1h")
    big = "".join(str(hash(n / 7)) for n in range(3000))
    pay(h, big)
    h.advance("19d")
    expire(h)
    h.advance("1d")
    assert results(h) == [[len(big), False]]


@pytest.mark.faults
def test_a_wait_whose_early_event_has_passed_retention_is_a_fail_and_not_a_timeout(app):
    def job(run):
        run.sleep("z", "40d")
        return paid(run, entity=run.event.data)

    h = begin(app, job, "x", "unpaid")
    pay(h, "paid on the first day")
    h.advance("39d")
    expire(h)
    h.advance("1d1h")
    assert (states(h), "retention" in h.runs()[0]["error"]) == (["dead:failed", "succeeded"], True)


@pytest.mark.faults
def test_a_schedules_run_is_given_what_came_after_its_occurrence(app):
    h = begin(app, later, trigger="cron: '0 1 * * *'")
    h.advance("59m")
    pay(h, "before")
    h.advance("2m")
    pay(h, "after")
    h.advance("10m")
    assert results(h) == ["after"]


@pytest.mark.faults
def test_a_run_that_a_person_starts_is_given_what_came_after(app):
    h = begin(app, paid)
    pay(h, "before")
    h.now += 1
    h.api("POST", "/v1/triggers/t/run", {})
    pay(h, "after")
    h.drain()
    assert results(h) == ["after"]


@pytest.mark.faults
def test_an_event_that_comes_as_the_function_is_left_to_wait_ends_the_wait(app):
    def job(run):
        try:
            return paid(run)
        finally:
            if timeline(h) == ["wait w waiting"]:
                pay(h, "meanwhile")
                h.deliver("runs")

    h = begin(app, job)
    send(h, 1)
    h.drain()
    assert results(h) == ["meanwhile"]


@pytest.mark.faults
def test_a_replay_of_a_cancelled_wait_looks_for_what_todays_code_names(app):
    h = begin(app, lambda run: paid(run, entity="wrong"), 1)
    pay(h, "paid")
    do(h, "cancel")
    ship(paid)
    do(h, "replay")
    assert results(h) == [None, "paid"]


@pytest.mark.faults
def test_waits_on_two_sources_get_events_that_came_in_the_other_order(app):
    h = begin(app, lambda run: [paid(run, "a"), paid(run, "b", source="out"), paid(run, "c", timeout=0)])
    redeploy(h, "[pay]", "[pay, out]")
    send(h, 1)
    pay(h, "out", source="out")
    pay(h, "pay")
    h.drain()
    assert results(h) == [["pay", "out", None]]


@pytest.mark.faults
def test_an_event_that_is_not_json_is_given_whole_and_can_be_listed(app):
    def job(run):
        return list(run.wait("w", "pay", entity="x", timeout="1h").body)

    h = begin(app, job, 1, pay="provider: token, secret: key, entity: headers.about")
    headers = {"authorization": f"Bearer {SECRET}", "content-type": "application/octet-stream", "about": "x"}
    assert h.post("/hooks/default/pay", b"\xff\x00", headers).status == 200
    h.drain()
    assert (results(h), timeline(h)) == ([[255, 0]], ["wait w done"])
