"""Lambda jobs, through real botocore against a loopback server; and `run.aws`."""

import json
import socket
from contextlib import ExitStack
from urllib.parse import unquote

import pytest

from tests.jobs.loopback import Raw, serving

ARN = "arn:aws:lambda:eu-west-2:123456789012:function:report:live"


@pytest.fixture
def remote(app, monkeypatch):
    """`remote(*replies)` answers the harness and the function's requests. The last reply repeats."""
    with ExitStack() as stack:

        def start(*replies, data=({"n": 1},), url=None, **trigger):
            left = list(replies)
            served, requests = stack.enter_context(serving(lambda _: left.pop(0) if left[1:] else left[0]))
            monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", url or served)
            trigger = {"source": "in", "job": "j", "on_crash": "escalate", **trigger}
            document = {"sources": {"in": {}}, "jobs": {"j": {"lambda": ARN}}, "triggers": {"t": trigger}}
            h = app(json.dumps(document))
            for each in data:
                h.send("in", "asked", each)
            h.drain()
            return h, requests

        yield start


def raised(**error):
    return Raw(200, error, {"X-Amz-Function-Error": "Unhandled"})


def refused(status, code):
    return Raw(status, {"message": "no"}, {"x-amzn-ErrorType": code})


def test_the_function_gets_the_run_in_its_own_region(remote):
    h, (request,) = remote(Raw(200, {"rows": 3}), prompt="Go.", budget={"run": {"tokens": 50}})
    (run,) = h.runs()
    assert (run["status"], run["result"]) == ("succeeded", {"rows": 3})
    assert unquote(request.path) == f"/2015-03-31/functions/{ARN}/invocations"
    assert "/eu-west-2/lambda/" in request.headers["Authorization"]
    sent = request.body
    assert (sent["id"], sent["attempt"], sent["prompt"], sent["events"]) == (run["id"], 1, "Go.", None)
    assert (sent["event"]["type"], sent["event"]["data"]) == ("asked", {"n": 1})
    assert sent["deadline"].startswith("2027-01-01T00:05:00")
    assert sent["budget_left"] == {
        "tokens": 50,
        "cost_microusd": None,
        "actions": None,
        "external_calls": None,
    }


def test_the_log_says_why_a_reply_with_another_key_was_not_heeded(remote):
    h, _ = remote(Raw(200, {"fail": "no", "why": 1}), Raw(200, {"why": 1}), data=[1, 2])
    logs = [h.api("GET", f"/v1/runs/{run['id']}").json()["history"][0]["log"] for run in h.runs()]
    assert logs == [
        "The reply has the key 'why', so all of it is the result, and its `fail` has no effect.\n",
        "",
    ]


def test_usage_adds_up_over_a_retry_that_the_function_timed(remote):
    usage = {"tokens": 10, "cost_usd": 0.1, "external_calls": 1}
    later = {"retry": "not ready", "retry_after": "1h", "usage": usage}
    h, requests = remote(Raw(200, later), Raw(200, {"result": {"fail": 0}, "usage": usage}))
    h.advance("59m")
    assert (len(requests), h.runs()[0]["error"]) == (1, "not ready")
    h.advance("1m")
    assert h.runs()[0]["result"] == {"fail": 0}
    assert h.runs()[0]["usage"] == {"tokens": 20, "cost_microusd": 200_000, "actions": 0, "external_calls": 2}


def test_work_that_is_done_is_not_done_again_for_passing_a_daily_cap(remote):
    h, requests = remote(Raw(200, {"usage": {"tokens": 51}}), data=[1, 2], budget={"daily": {"tokens": 50}})
    assert [(run["status"], run["reason"]) for run in h.runs()] == [
        ("succeeded", None),
        ("waiting", "budget"),
    ]
    assert len(requests) == 1


RETRY, FAILED, UNKNOWN = ("waiting", "retry"), ("dead", "failed"), ("escalated", "outcome_unknown")


@pytest.mark.parametrize(
    ("reply", "ending", "words"),
    [
        (Raw(200, {"fail": "no such account"}), FAILED, "no such account"),
        (Raw(200, {"usage": {"tokens": 51}}), ("dead", "budget"), "50 tokens"),
        (Raw(200, {"usage": {"token": 1}}), FAILED, "usage takes only"),
        (Raw(200, {"retry_after": "soon"}), FAILED, "soon"),
        (Raw(200, {"retry": {"after": "1h"}}), FAILED, "goes in retry_after"),
        (Raw(200, b"<html>"), FAILED, "cannot be read"),
        (raised(errorType="KeyError", errorMessage="'x'", stackTrace=["line 3"]), RETRY, "KeyError: 'x'"),
        (raised(errorType="Fail", errorMessage="never"), FAILED, "never"),
        (raised(errorType="Sandbox.Timedout", errorMessage="Task timed out"), UNKNOWN, "timed out"),
        (raised(errorType="Runtime.ExitError", errorMessage="killed"), UNKNOWN, "killed"),
        (refused(429, "TooManyRequestsException"), RETRY, "did not start"),
        (refused(403, "AccessDeniedException"), FAILED, "JobFunctions"),
        (refused(500, "ServiceException"), UNKNOWN, "may have run"),
        (Raw(None), UNKNOWN, "reply was lost"),
        (Raw(200, b"{", {"Content-Length": 100}), UNKNOWN, "reply was lost"),
        (Raw(None, hang=True), UNKNOWN, "timeout of 5m"),
    ],
)
def test_each_answer_ends_the_attempt_after_one_invoke(remote, reply, ending, words):
    h, requests = remote(reply, budget={"run": {"tokens": 50}})
    (run,) = h.runs()
    assert (run["status"], run["reason"], len(requests)) == (*ending, 1)
    assert words in run["error"]


def test_a_connection_that_never_opened_is_an_ordinary_retry(remote):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        h, _ = remote(Raw(200), url=f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert (h.runs()[0]["status"], h.runs()[0]["reason"]) == RETRY


def test_a_burst_is_sent_whole(remote):
    h, requests = remote(Raw(200, b""), data=[1, 2], debounce={"period": "5s"})
    h.advance("5s")
    assert [event["data"] for event in requests[0].body["events"]] == [1, 2]


def test_a_run_too_large_for_lambda_is_not_sent(remote):
    h, requests = remote(Raw(200), data=["a" * 2_200_000, "b" * 2_200_000], debounce={"period": "5s"})
    h.advance("5s")
    assert (h.runs()[0]["reason"], requests) == ("failed", [])
    assert "at most 6 MB" in h.runs()[0]["error"]


def test_run_aws_is_the_jobs_role_and_needs_one(app):
    h = app(
        """
        sources: {in: {}}
        jobs:
          with: {handler: "jobs:who", role: "arn:aws:iam::123456789012:role/reports"}
          without: {handler: "jobs:who"}
        triggers:
          with: {source: in, job: with}
          without: {source: in, job: without}
        """,
        """
        def who(run):
            keys = run.aws.get_credentials()
            return [run.aws.client("sts").get_caller_identity()["Arn"], keys.secret_key, keys.token]
        """,
    )
    h.send("in", "asked")
    h.drain()
    (run,), (refusal,) = h.runs("with"), h.runs("without")
    caller = f"arn:aws:sts::123456789012:assumed-role/reports/runbell-{run['id']}"
    assert run["result"] == [caller, "[redacted]", "[redacted]"]
    assert (refusal["reason"], "needs a role" in refusal["error"]) == ("failed", True)
