import pytest

from tests.support import another_worker, config, full, send, states, told

pytestmark = pytest.mark.on_both_hosts

CODE = """
    from runbell import Fail
    from runbell import Retry
    paid, script = [], []
    def pay(amount):
        step = script.pop(0) if script else None
        if callable(step):
            step()
        elif isinstance(step, Retry | Fail):
            raise step
        paid.append(amount)
        if isinstance(step, BaseException):
            raise step
        return {"receipt": len(paid)}
    def job(run):
        try:
            result = getattr(run, run.event.type)("inv/1", pay, run.event.data)
        except ConnectionError:
            raise
        except Exception as error:
            assert isinstance(error, Retry | Fail), "an unknown outcome must not be catchable"
            raise
        if script == ["then fail"]:
            raise ValueError(script.pop())
        return result
"""


@pytest.fixture
def payer(app):
    def start(*script, trigger="timeout: 5s"):
        h = app(config(trigger), CODE)
        jobs = __import__("jobs")
        jobs.script += script
        return h, jobs

    return start


def settle(h, **body):
    return h.api("POST", "/v1/jobs/j/actions/inv%2F1/settle", body).status


def test_once_holds_across_attempts_runs_and_replays(payer):
    h, jobs = payer(None, "then fail")
    send(h, 5, type="once")
    h.advance("10s")
    send(h, 5, 6, type="once")
    h.api("POST", f"/v1/runs/{h.runs()[0]['id']}/replay")
    h.drain()
    assert (jobs.paid, states(h)) == ([5], ["succeeded", "succeeded", "dead:failed", "succeeded"])
    assert [r["usage"]["actions"] for r in h.runs()] == [1, 0, 0, 0]
    assert h.runs()[3]["result"] == full(h, 0)["actions"][0]["result"] == {"receipt": 1}
    assert "other arguments" in h.runs()[2]["error"]


def test_retry_from_the_action_means_that_it_did_not_happen(payer):
    from runbell import Retry

    h, jobs = payer(Retry())
    send(h, 5, type="once")
    h.advance("10s")
    assert (jobs.paid, h.runs()[0]["usage"]["actions"]) == ([5], 2)


@pytest.mark.parametrize(
    ("happened", "paid", "result"), [(True, [5], "by hand"), (False, [5, 5], {"receipt": 2})]
)
def test_an_unknown_outcome_waits_for_a_person_who_settles_every_run_at_once(payer, happened, paid, result):
    h, jobs = payer(OSError("reset"))
    send(h, 5, 5, type="once")
    h.advance("10m")
    assert (jobs.paid, states(h)) == ([5], ["escalated:outcome_unknown"] * 2)
    assert any("runbell settle j inv/1 --happened --stack runbell" in alert["next"] for alert in h.alerts())
    assert settle(h, happened=happened, **({"result": "by hand"} if happened else {})) == 200
    h.drain()
    assert (jobs.paid, [r["result"] for r in h.runs()], told(h)[-1]) == (paid, [result] * 2, "OK escalated t")
    assert settle(h, happened=True) == 409


def test_a_worker_that_dies_in_the_action_escalates_even_on_its_last_attempt(payer):
    h, jobs = payer(KeyboardInterrupt(), trigger="timeout: 5s, retry: {attempts: 1}")
    send(h, 5, type="once")
    with pytest.raises(KeyboardInterrupt):
        h.drain()
    assert settle(h, happened=True) == 409  # For all anyone knows, it is still at work.
    h.advance("90s")
    assert (jobs.paid, states(h)) == ([5], ["escalated:outcome_unknown"])
    assert full(h)["actions"][0]["state"] == "unknown"


def test_idempotent_calls_again_instead(payer):
    h, jobs = payer(ConnectionError(), SystemExit())
    send(h, 5, type="idempotent")
    h.advance("1m")
    send(h, 5, type="idempotent")
    h.drain()
    assert (jobs.paid, states(h)) == ([5, 5, 5], ["succeeded"] * 2)


def test_a_concurrent_caller_is_postponed_and_then_gets_the_result(payer):
    h, jobs = payer(lambda: (send(h, 5, type="once"), another_worker(h)))
    send(h, 5, type="once")
    h.drain()
    assert states(h) == ["succeeded", "waiting:postponed"]
    h.advance("5s")
    assert (jobs.paid, h.runs()[1]["result"]) == ([5], {"receipt": 1})


def test_a_cancelled_run_can_begin_no_action(app):
    h = app(config(), "paid = []\ndef job(run):\n    cancel(run.id)\n    run.once('k', paid.append, 1)")
    jobs = __import__("jobs")
    jobs.cancel = lambda run: h.api("POST", f"/v1/runs/{run}/cancel")
    send(h, 1)
    h.drain()
    assert (jobs.paid, states(h)) == ([], ["cancelled"])


def test_the_cap_on_actions_stops_the_action_before_it_happens(app):
    code = """
        paid = []
        async def pay(n):
            paid.append(n)
        async def job(run):
            for n in range(5):
                await run.once(f"k{n}", pay, n)
    """
    h = app(config("budget: {run: {actions: 2}}"), code)
    send(h, 1)
    h.drain()
    assert (__import__("jobs").paid, states(h)) == ([0, 1], ["dead:budget"])


def test_a_secret_in_a_result_reaches_jobs_only_and_one_in_a_key_is_refused(app):
    code = """
        def job(run):
            assert run.once("k", lambda: f"{run.secret('k')}-labs") == "acme-corp-labs"
            run.once(run.secret("k"), print)
    """
    h = app(config(job="connections: [k]"), code, secrets={"k": "acme-corp"})
    send(h, 1, 2)
    h.drain()
    assert ["must not hold a secret" in run["error"] for run in h.runs()] == [True, True]
    assert "acme-corp" not in str([full(h, 0), h.alerts()])


def test_an_action_that_is_begun_again_is_no_longer_shown_as_settled(app):
    h = app(config(), "def job(run):\n    return run.once('k', lambda: 1 / (run.attempt - 1))")
    send(h, 1)
    h.drain()
    assert h.api("POST", "/v1/jobs/j/actions/k/settle", {"happened": False}).json()["settled_by"] == "harness"
    h.drain()
    assert [(each["state"], each["settled_by"]) for each in full(h)["actions"]] == [("happened", None)]


SAME_KEY = """
    import asyncio, time
    from concurrent.futures import ThreadPoolExecutor
    sent, doubts = [], []
    async def send():
        await asyncio.sleep(0.02)
        sent.append(1)
        if doubts:
            raise doubts.pop()
        return len(sent)
    def send_now():
        time.sleep(0.02)
        sent.append(1)
        return len(sent)
    async def job(run):
        if run.event.data == "threads":
            with ThreadPoolExecutor(3) as pool:
                return list(pool.map(lambda _: run.once("inv/1", send_now), range(3)))
        fn = send if run.event.data == "async" else lambda: send()
        return await asyncio.gather(*(run.once("inv/1", fn) for _ in range(3)))
"""


@pytest.mark.parametrize("way", ["threads", "async", "lambda"])
def test_calls_that_share_a_key_get_one_result_at_once_and_in_later_runs(app, way):
    h = app(config(), SAME_KEY)
    send(h, way, way)
    h.drain()
    assert [run["result"] for run in h.runs()] == [[1, 1, 1]] * 2


def test_a_lambda_around_an_async_call_can_be_awaited_once_it_is_settled(app):
    h = app(config(), SAME_KEY)
    __import__("jobs").doubts.append(ConnectionError())
    send(h, "lambda")
    h.drain()
    assert (states(h), settle(h, happened=True, result=7)) == (["escalated:outcome_unknown"], 200)
    h.drain()
    assert h.runs()[0]["result"] == [7, 7, 7]
