"""What passes between a runner and the stack: who may say it, how often, and how much."""

import json
import os
import shutil
import zlib
from contextlib import suppress

import pytest

from runbell.api import replies
from runbell.core.store import tokens
from runbell.core.store.errors import Refused
from runbell.runner.stack import Refusal, Unanswered
from tests.core.store import shapes
from tests.faults.promises import stored
from tests.runner.support import DONE, by_hand, losing_replies, pooled, take, work
from tests.support import counting, emitted, full, jobs, redeploy, send, states, told

SECRET = "the-crm's-secret"
EVERYTHING = """
    paid = []
    def count(run):
        run.memory["n"] = run.memory.get("n", 0) + 1
        run.emit("out", "e", "x" * 100)
    def job(run):
        with run.reserve(tokens=9):
            run.spend(tokens=7)
        run.once("pay", paid.append, 1)
        run.step("count", count, run)
        run.sleep("nap", "1s")
        run.emit("out", "e", "last")
        return run.step("read", lambda: run.memory["n"])
"""


def with_out(yaml):
    return yaml.replace("sources:\n", "sources:\n  out: {}\n  hook: {provider: token, secret: crm}\n")


def readable(items):
    """The text of these, with what is compressed in them laid open."""
    if isinstance(items, dict | list):
        return " ".join(map(readable, items.values() if isinstance(items, dict) else items))
    return zlib.decompress(items).decode() if isinstance(items, bytes) else str(items)


def test_a_lost_reply_to_any_call_neither_doubles_nor_loses_anything(app):
    h = app(with_out(pooled("budget: {daily: {tokens: 100}}")), EVERYTHING)
    runner = by_hand(h, around=losing_replies())
    send(h, 1)
    work(h, runner)
    h.advance("1s")
    work(h, runner)
    run = full(h)
    assert [each["outcome"] for each in run["history"]] == ["waiting", "succeeded"]
    assert (run["result"], jobs().paid, emitted(h)) == (1, [1], ["x" * 100, "last"])
    assert run["usage"]["tokens"] == h.api("GET", "/v1/usage").json()["workspace"]["daily"]["tokens"] == 14
    for item in stored(h, None):
        shapes.check(item)


@pytest.mark.faults
def test_each_call_may_meet_a_process_that_has_seen_none_of_the_others(app):
    h = app(with_out(pooled()), EVERYTHING)
    runner = by_hand(h, around=lambda call, *_: (h.engine.cache.clear(), call())[1])
    send(h, 1)
    work(h, runner)
    h.advance("1s")
    work(h, runner)
    assert (h.runs()[0]["result"], jobs().paid, emitted(h)) == (1, [1], ["x" * 100, "last"])


@pytest.mark.faults
def test_a_claim_that_arrives_twice_takes_one_run_and_one_that_has_lapsed_is_spent(app):
    h = app(pooled())
    runner = by_hand(h, around=lambda call, path, _: (call(), call())[1])
    send(h, 1, 2)
    h.drain()
    assert runner.claim(()).work["run"] == h.runs()[0]["id"]
    assert states(h) == ["running", "waiting:runner"]
    late = by_hand(h, around=losing_replies())
    with pytest.raises(Unanswered):
        late.claim(())
    h.advance("76s", outage=True)
    assert (late.claim(()), late.has_more) == (None, True)


def test_a_runner_whose_lease_has_run_out_can_keep_nothing_even_before_that_is_noticed(app):
    h = app(pooled("timeout: 1h"))
    runner = by_hand(h)
    send(h, 1)
    (hold,) = take(h, runner)
    h.advance("75s", outage=True)
    before, spending = stored(h, None), {"do": "spend", "with": [{"tokens": 1}]}
    for call in (
        lambda: hold.call("renew", {}, 0),
        lambda: hold.call("operate", {"number": 1, **hold._sending(spending)}, 0),
        lambda: hold.finish(DONE),
    ):
        with pytest.raises(Refusal, match="no longer held"):
            call()
    assert stored(h, None) == before


def test_a_pools_token_acts_only_in_its_pool_and_as_a_run_that_it_holds(app):
    h = app(pooled(job="connections: [crm]"), secrets={"crm": SECRET, "other": "not-this-job's"})
    runner = by_hand(h)
    send(h, 1, 2)
    h.drain()
    made = {"rack": "rack", "box": "box", "twin": "box"}
    token = {
        name: tokens.create(h.engine, "default", name, ["run"], pool=pool) for name, pool in made.items()
    }

    def post(name, path, body):
        return h.post(f"/v1/runners/{path}", json.dumps(body), {"authorization": f"Bearer {token[name]}"})

    def secret(name, which, claim="a" * 32):
        parcel = ["=" + json.dumps({"do": "secret", "with": [which]})]
        return post(name, f"claims/{claim}/operate", {"number": 1, "parcel": parcel, "secrets": []})

    asking = {"id": "0" * 32, "pool": "box", "name": "n", "runs": [], "claim": "a" * 32, "after": ""}
    asking |= {"jobs": runner.copy.versions("default"), "again": True, "takes": True}
    assert post("rack", "claim", asking).status == 403
    assert post("rack", "claim", asking | {"pool": "rack"}).json()["work"] is None
    assert post("box", "claim", asking).json()["work"]["secrets"] == {"crm": SECRET}
    assert "crm" in secret("box", "crm").text and "may not read" in secret("box", "other").text
    assert [secret(name, "crm").status for name in ("twin", "rack")] == [403, 403]
    assert (
        post("twin", "claim", asking).status == post("twin", "claim", asking | {"again": False}).status == 403
    )
    assert secret("box", "crm", "b" * 32).status == 404
    ending = {"parcel": ["=" + json.dumps({"ending": DONE, "log": ""})], "secrets": []}
    assert post("box", f"claims/{'a' * 32}/finish", ending).status == 200
    assert secret("box", "crm").status == 409
    assert SECRET not in post("box", "claim", asking).text and SECRET not in readable(stored(h, None))
    for scopes, pool in ((["run"], None), (["read"], "box"), (["run", "read"], "box")):
        with pytest.raises(Refused, match="scope run"):
            tokens.create(h.engine, "default", "wrong", scopes, pool=pool)


def test_a_kept_result_with_a_secret_is_given_again_and_the_claim_has_no_copy(app):
    code = """
        def job(run):
            kept = [run.once("k", run.secret, "crm"), run.step("a", run.secret, "crm")]
            run.sleep("nap", "1s")
            return list(map(len, kept))
    """
    h, lose, seen = app(pooled(job="connections: [crm]"), code, secrets={"crm": SECRET}), losing_replies(), []

    def around(*call):
        seen.append(readable(stored(h, "claim") + stored(h, "part")))
        return lose(*call)

    send(h, 1)
    h.drain()
    runner = by_hand(h, around=around)
    h.advance("1s")
    work(h, runner)
    assert h.runs()[0]["result"] == [len(SECRET)] * 2
    assert SECRET in readable(stored(h, None)) and not any(SECRET in each for each in seen)


def test_a_run_whose_event_cannot_be_read_fails_and_its_runner_takes_the_next(app):
    h = app(pooled("timeout: 24h, retry: {attempts: 1}"))
    runner = by_hand(h)
    send(h, os.urandom(20_000).hex(), "small")
    s3, bucket = h.engine.clients("s3"), h.engine.settings["RUNBELL_BUCKET"]
    for each in s3.list_objects_v2(Bucket=bucket)["Contents"]:
        s3.delete_object(Bucket=bucket, Key=each["Key"])
    h.drain()
    assert (runner.claim(()), runner.has_more) == (None, True)
    work(h, runner)
    assert (states(h), "NoSuchKey" in h.runs()[0]["error"]) == (["dead:error", "succeeded"], True)


def test_a_run_whose_runner_is_never_told_of_it_is_a_crash_within_minutes(app):
    def around(call, path, _):
        if (reply := call()) and path == "claim" and reply["work"]:
            raise Unanswered("a proxy drops it")
        return reply

    h = app(pooled("timeout: 24h, retry: {attempts: 1}"))
    runner = by_hand(h, around=around)
    send(h, 1)
    h.drain()
    for _ in range(5):
        with suppress(Unanswered):
            runner.claim(())
        h.advance("35s")
    assert states(h) == ["dead:crash"]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("run.emit('out', None)", "the type must be text"),
        pytest.param("run.emit(7, 'e')", "cannot emit", marks=pytest.mark.faults),
        pytest.param("run.secret(None)", "may not read the secret None", marks=pytest.mark.faults),
        pytest.param("run.propose([], {})", "cannot propose to that", marks=pytest.mark.faults),
    ],
)
def test_a_jobs_own_mistake_in_a_call_fails_it_as_on_lambda(app, call, error):
    h = app(with_out(pooled()), f"def job(run): {call}")
    send(h, 1)
    h.drain()
    assert (states(h), error in h.runs()[0]["error"]) == (["dead:failed"], True)


def test_what_is_not_an_operation_of_a_job_is_refused_and_changes_nothing(app):
    h = app(pooled())
    runner = by_hand(h)
    send(h, 1)
    (hold,) = take(h, runner)
    before = stored(h, None)
    wrong = [{"do": "spend", "with": [each]} for each in ({"tokens": -1}, {"rev": 1}, {"tokens": 0.5}, 7)]
    wrong += [{"do": name, "with": []} for name in ("spend", "outcome", "secrets", "__init__", "take", None)]
    parcels = [["=" + json.dumps(each)] for each in (*wrong, [])] + [["={"], ["=" + "[" * 100_000], ["x"], []]
    for parcel in parcels:
        for path, more in (("operate", {"number": 1}), ("finish", {})):
            with pytest.raises(Refusal) as refusal:
                hold.call(path, {"parcel": parcel, "secrets": [], **more}, 0)
            assert refusal.value.status == 422
    for ending in ({"kind": "won"}, DONE | {"after": "soon"}, DONE | {"result": "x" * 600_000}):
        with pytest.raises(Refusal, match="ending"):
            hold.finish(ending)
    with pytest.raises(Refusal, match="log"):
        hold.call("renew", {"log": "7"}, 0)
    assert stored(h, None) == before


@pytest.mark.faults
@pytest.mark.parametrize(
    ("call", "error"), [("run.aws", "has no run.aws"), ("run.emit('hook', 'e')", "not an internal source")]
)
def test_a_job_on_a_runner_has_no_aws_and_emits_only_inward(app, call, error):
    h = app(with_out(pooled()), f"def job(run): {call}")
    send(h, 1)
    h.drain()
    assert (states(h), error in h.runs()[0]["error"]) == (["dead:failed"], True)


@pytest.mark.faults
def test_a_secret_that_is_rotated_during_an_attempt_is_still_kept_out_of_what_it_emits(app):
    code = "def job(run):\n    old = run.secret('crm')\n    rotate()\n    run.emit('out', 'e', old)"
    h = app(with_out(pooled(job="connections: [crm]")), code, secrets={"crm": SECRET})
    jobs().rotate = lambda: h.set_secret("crm", "its-new-value")
    send(h, 1)
    h.drain()
    assert "holds the value of the connection 'crm'" in h.runs()[0]["error"]


@pytest.mark.faults
def test_the_runners_own_token_is_kept_out_of_a_log_and_a_result(app):
    h = app(pooled(), "def job(run):\n    print(run.event.data)\n    return [run.event.data]")
    runner = by_hand(h)
    send(h, "rb_found-in-proc")
    (hold,) = take(h, runner)
    hold.hide({"token": "rb_found-in-proc"})
    h.runners.attempt(runner, hold)
    assert (full(h)["result"], full(h)["history"][0]["log"]) == (["[redacted]"], "[redacted]\n")


@pytest.mark.faults
def test_the_largest_event_and_steps_pass_in_calls_that_lambda_takes(app):
    code = """
        def job(run):
            made = [run.step(name, lambda: text * 1_000_000) for name, text in (("a", '\\\\"'), ("b", "😀"))]
            run.sleep("nap", "1s")
            return [len(run.event.data), *map(len, made), made[1][-1]]
    """
    h, sizes = app(pooled(), code), []

    def measure(call, _, body):
        reply = call()
        sizes.extend(replies.size(json.dumps(each).encode()) for each in (body, reply))
        return reply

    runner = by_hand(h, around=measure)
    send(h, "x" * 4_100_000)
    work(h, runner)
    h.advance("1s")
    work(h, runner)
    assert h.runs()[0]["result"] == [4_100_000, 2_000_000, 1_000_000, "😀"]
    assert 1_000_000 < max(sizes) < 4_200_000


@pytest.mark.faults
def test_a_step_that_emits_costs_the_same_however_many_came_before(app):
    code = """
        def job(run):
            for n in range(60):
                run.step(f"s{n:02}", run.emit, "out", "e", f"{n:02}")
                note()
    """
    h, seen = app(with_out(pooled()), code), []
    send(h, 1)
    with counting(h) as calls:
        jobs().note = lambda: seen.append((calls.copy(), len(stored(h, "claim")[0]["state"])))
        h.drain()
    (early, small), (late, large) = ((seen[n + 1][0] - seen[n][0], seen[n][1]) for n in (5, 58))
    assert (early, large - small < 10) == (late, True)


def test_a_copy_that_lacks_a_job_leaves_its_runs_and_one_that_differs_says_so(app, tmp_path):
    h = app(pooled("types: [e]"))
    old = shutil.copytree(tmp_path, tmp_path / "old", ignore=shutil.ignore_patterns("old")) / "runbell.yaml"
    added = "jobs:\n  k: {handler: 'jobs:job', runner: box}\n", "triggers:\n  u: {source: s, job: k}\n"
    redeploy(h, "j: {handler", "j2: {renamed_from: j, handler", "job: j", "job: j2")
    redeploy(h, "jobs:\n", added[0], "triggers:\n", added[1])
    runner = by_hand(h, path=old)
    assert runner.compared == {"workspace": "default", "jobs": ["j2", "k"], "lacks": ["k"], "differs": ["j2"]}
    send(h, 1)
    (hold,) = take(h, runner)
    (listed,) = h.api("GET", "/v1/runners").json()["items"]
    shown = {name: listed[name] for name in ("name", "pool", "slots", "state", "runs", "lacks", "differs")}
    assert list(shown.values()) == ["one", "box", 3, "serving", [hold.work["run"]], ["k"], ["j2"]]
    h.runners.attempt(runner, hold)
    assert (states(h, "t"), states(h, "u")) == (["succeeded"], ["waiting:runner"])
    assert "the deployed version is" in full(h, 0)["history"][0]["log"]
    for _ in range(6):
        runner.report("serving", ())
        h.advance("1m")
    assert told(h, "no_runner") == ["ALARM no_runner box"]
    assert "no runner's copy of the app has that job" in h.alerts()[0]["NewStateReason"]
    h.advance("2m")
    assert [(each["state"], each["runs"]) for each in h.api("GET", "/v1/runners").json()["items"]] == [
        ("gone", [])
    ]
    runner.report("stopped", ())
    assert h.api("GET", "/v1/runners").json()["items"] == []
