import pytest

from runbell.core.runs.budgets import Scope
from runbell.core.runs.meters import Meter, Shed
from tests.support import another_worker, config, send, start, states, told

pytestmark = pytest.mark.on_both_hosts

DONE = ["succeeded"]
SPENDS = "def job(run):\n    run.spend(tokens=run.event.data)"


def test_a_runs_cap_covers_all_its_attempts_and_records_what_was_spent(app):
    code = "def job(run):\n    run.spend(tokens=60, cost_usd=0.1, external_calls=1)\n    raise ValueError"
    h = app(config("budget: {run: {tokens: 100}}"), code)
    send(h, 1)
    h.advance("1m")
    usage = {"tokens": 120, "cost_microusd": 200_000, "actions": 0, "external_calls": 2}
    assert (states(h), h.runs()[0]["usage"]) == (["dead:budget"], usage)


def test_a_cap_may_be_reached_exactly_and_the_rest_wait_for_the_next_window(app):
    code = "def job(run):\n    with run.reserve(cost_usd=0.1):\n        run.spend(cost_usd=0.1)"
    h = app(config(top="budget: {hourly: {cost_usd: 0.3}}"), code, now="2027-01-01T00:30:00Z")
    send(h, *range(5))
    h.advance("29m")
    assert (states(h), told(h)) == (DONE * 3 + ["waiting:budget"] * 2, ["ALARM budget default"])
    h.advance("1m")
    assert (states(h), told(h)[1:]) == (DONE * 5, ["OK budget default"])


def test_a_reservation_that_does_not_fit_stops_the_block_and_uses_no_attempt(app):
    code = """
        def job(run):
            with run.reserve(tokens=60):
                run.spend(tokens=run.event.data)
            return run.attempt
    """
    h = app(config("budget: {daily: {tokens: 100}}, expect_within: 2d"), code)
    send(h, 10, 50, 5)
    h.drain()
    assert (states(h), h.runs()[2]["usage"]["tokens"]) == (DONE * 2 + ["waiting:budget"], 0)
    h.advance("1d")
    assert h.runs()[2]["result"] == 1


def test_a_cap_on_runs_is_exact_and_can_skip(app):
    h = app(
        config("budget: {daily: {runs: 2}, overflow: skip}"), "def job(run):\n    assert run.attempt == 2"
    )
    send(h, *range(3))
    h.advance("1m")
    assert states(h) == DONE * 2 + ["skipped:budget"]


def test_a_used_up_budget_skips_occurrences(app):
    h = app(config("cron: '0 */8 * * *', budget: {daily: {runs: 1}}"))
    h.advance("24h")
    assert states(h) == ["succeeded", "skipped:budget", "succeeded"]


@pytest.mark.on_lambda("it plays the workers")
def test_other_runs_reservations_count_until_their_leases_end(app):
    h = app(config("timeout: 1m"))
    send(h, 1, 2)
    scope = Scope("default", "trigger", {"name": "t", "budget": {"daily": {"tokens": 100}}})
    dead, other = (Meter(h.engine, run, [scope], None) for run in start(h))
    dead.reserve({"tokens": 70})
    with pytest.raises(Shed):
        other.reserve({"tokens": 31})
    other.release(other.reserve({"tokens": 30}))
    h.advance("2m", outage=True)
    other.reserve({"tokens": 100})
    other.spend({"tokens": 100})


def test_a_run_that_only_a_reservation_crowded_out_does_not_wait_for_the_next_day(app):
    code = """
        def job(run):
            with run.reserve(tokens=60):
                meanwhile(run.event.data)
                run.spend(tokens=1)
    """
    h = app(config("budget: {daily: {tokens: 100}}"), code)
    __import__("jobs").meanwhile = lambda first: first and (send(h, 0), another_worker(h))
    send(h, 1)
    h.drain()
    assert states(h) == ["succeeded", "waiting:budget"]
    h.advance("4s")
    assert (states(h), told(h)) == (DONE * 2, [])


@pytest.mark.parametrize("amount", ["tokens=-1", "cost_usd=float('nan')", "tokens=1.5", "cost_usd='lots'"])
def test_a_nonsense_amount_is_an_error_and_no_refund(app, amount):
    h = app(config("retry: {attempts: 1}"), f"def job(run):\n    run.spend({amount})")
    send(h, 1)
    h.drain()
    assert (h.runs()[0]["error"][:10], h.runs()[0]["usage"]["tokens"]) == ("ValueError", 0)


def test_a_run_too_dear_for_any_window_dies_rather_than_use_up_every_one(app):
    h = app(config("expect_within: 1d", top="budget: {hourly: {tokens: 100}}"), SPENDS)
    send(h, 101, 1)
    h.advance("59m")
    assert states(h) == ["waiting:budget"] * 2
    h.advance("5h")
    assert (states(h), h.runs()[0]["usage"]["tokens"]) == (["dead:budget", "succeeded"], 303)


def test_a_runs_cap_holds_though_the_job_wraps_the_exception(app):
    code = """
        def job(run):
            try:
                run.spend(tokens=11)
            except Exception:
                raise RuntimeError
    """
    h = app(config("budget: {run: {tokens: 10}}"), code)
    send(h, 1)
    h.advance("1m")
    assert (states(h), h.runs()[0]["usage"]["tokens"]) == (["dead:budget"], 11)


def test_a_reservation_that_no_window_could_hold_ends_the_run(app):
    code = "def job(run):\n    with run.reserve(cost_usd=run.event.data):\n        pass"
    h = app(config("budget: {hourly: {cost_usd: 1}}"), code)
    send(h, 2, 1)
    h.drain()
    assert states(h) == ["dead:budget", "succeeded"]
    assert (
        h.runs()[0]["error"]
        == "a reservation of $2.00 can never fit in the hourly budget of trigger t ($1.00)"
    )


@pytest.mark.parametrize("starts", ["", "at: '2027-01-01T00:31:00Z', "])
def test_a_run_that_has_postponed_waits_for_a_budget_that_would_skip_a_new_one(app, starts):
    code = """
        def job(run):
            with run.reserve(tokens=60):
                run.spend(tokens=60)
            run.memory["page"] = run.memory.get("page", 0) + 1
            if run.memory["page"] == 1:
                run.postpone("1s")
            return run.memory["page"]
    """
    yaml = config(f"{starts}budget: {{hourly: {{tokens: 100}}, overflow: skip}}")
    h = app(yaml, code, now="2027-01-01T00:30:00Z")
    if not starts:
        send(h, 1)
    h.advance("2m")
    assert states(h) == ["waiting:budget"]
    h.advance("29m", outage=True)
    h.advance("1m")
    assert h.runs()[0]["result"] == 2
