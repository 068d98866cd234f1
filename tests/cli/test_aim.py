import pytest
from werkzeug import Response

from runbell.cli import http
from runbell.core.store import tokens
from tests.support import config

TWO = config() + "---\nworkspace: other\n" + config()


def refused(runbell, line, code):
    ran = runbell(line, code=code)
    assert (ran.out, ran.err.count("\n")) == ("", 1)
    return ran.err


def test_a_server_that_is_not_there(runbell, monkeypatch, closed_port):
    monkeypatch.setenv("RUNBELL_URL", closed_port)
    assert "Set RUNBELL_TOKEN" in refused(runbell, "runs --json", 4)
    monkeypatch.setenv("RUNBELL_TOKEN", "t")
    assert f"Cannot reach {closed_port}: Connection refused" in refused(runbell, "runs --json", 3)
    assert "Cannot reach" in refused(runbell, "doctor", 3)
    monkeypatch.setenv("RUNBELL_TOKEN", "a\nb")
    assert "no token has" in refused(runbell, "runs", 4)


@pytest.mark.parametrize(
    "url",
    [
        "http://runbell.test",
        "http://127.0.0.1.runbell.test",
        "http://127.0.0.1@runbell.test",
        "runbell.test",
        "http://[",
    ],
)
def test_a_token_never_goes_over_plain_http_to_another_machine(runbell, monkeypatch, url):
    monkeypatch.setattr("runbell.cli.http._client", lambda *_: pytest.fail("a request was made"))
    monkeypatch.setenv("RUNBELL_URL", url)
    monkeypatch.setenv("RUNBELL_TOKEN", "t")
    assert "https" in refused(runbell, "runs", 2)


def test_a_redirect_is_not_followed_and_another_server_is_not_taken_for_runbell(runbell, serve, monkeypatch):
    elsewhere = []
    other = serve(lambda request: elsewhere.append(request) or Response("<html>"))
    monkeypatch.setenv("RUNBELL_TOKEN", "t")
    monkeypatch.setenv(
        "RUNBELL_URL", serve(lambda request: Response(status=307, headers={"location": other}))
    )
    assert "answered 307" in refused(runbell, "runs", 3)
    assert not elsewhere
    monkeypatch.setenv("RUNBELL_URL", other)
    assert "Check the URL" in refused(runbell, "runs", 3)


def test_a_proxy_is_used_for_https_and_never_for_loopback(runbell, serve, monkeypatch):
    asked = []
    proxy = serve(lambda request: asked.append(request) or Response(status=403))
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.setenv(name, proxy)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("RUNBELL_TOKEN", "t")
    monkeypatch.setenv("RUNBELL_URL", serve(lambda request: Response('{"items": [], "next": null}')))
    http._client.cache_clear()
    assert (runbell("jobs").out, asked) == ("No jobs.\n", [])
    monkeypatch.setenv("RUNBELL_URL", "https://runbell.test")
    assert "Cannot reach https://runbell.test: 403" in refused(runbell, "jobs", 3)
    assert [(each.method, each.authorization) for each in asked] == [("CONNECT", None)]
    http._client.cache_clear()
    monkeypatch.setenv("https_proxy", proxy.replace("http", "ftp"))
    assert "HTTPS_PROXY" in refused(runbell, "jobs", 3)


def test_a_busy_server_is_asked_again_only_where_that_is_safe(runbell, serve, monkeypatch):
    statuses = [503, 200, 503, 200]
    monkeypatch.setenv("RUNBELL_TOKEN", "t")
    body = '{"items": [], "next": null, "message": "Service Unavailable"}'
    monkeypatch.setenv("RUNBELL_URL", serve(lambda request: Response(body, statuses.pop(0))))
    assert runbell("jobs").out == "No jobs.\n"
    assert "503: Service Unavailable" in refused(runbell, "triggers run t", 3)
    assert statuses == [200]


def test_without_a_region_or_credentials(runbell, monkeypatch, closed_port):
    monkeypatch.setenv("AWS_ENDPOINT_URL", closed_port)
    assert "AWS_REGION" in refused(runbell, "runs --stack prod", 2)
    monkeypatch.setenv("AWS_REGION", "eu-west-2")
    assert "AWS credentials" in refused(runbell, "doctor --stack prod", 4)
    monkeypatch.setenv("AWS_PROFILE", "nobody")
    assert "nobody" in refused(runbell, "runs --stack prod", 4)


def test_a_stack_its_workspaces_and_their_tokens(stack, runbell, monkeypatch):
    h = stack(TWO)
    assert "no stack 'prod' in us-east-1" in refused(runbell, "runs --stack prod", 5)
    assert "default, other" in refused(runbell, "runs --stack runbell --workspace oter", 5)
    assert runbell("whoami --stack runbell --json").json()["workspace"] == "default"

    made = runbell("token create ci --scope read,emit --stack runbell --workspace other")
    monkeypatch.setenv("RUNBELL_TOKEN", made.out)
    assert "name       ci\nscopes     emit, read\nworkspace  other" in runbell("whoami --stack runbell").out
    assert "for the workspace other" in refused(runbell, "runs --stack runbell --workspace default", 4)
    assert "'operate'" in refused(runbell, "pause --all --stack runbell --workspace other", 4)
    assert "already" in refused(runbell, "token create ci --stack runbell --workspace other", 1)
    listed = runbell("token list --stack runbell --workspace other --json")
    assert [each["name"] for each in listed.json()["items"]] == ["ci"]
    assert made.out.strip() not in listed.out
    assert runbell("token --stack runbell").out == "No tokens.\n"

    runbell("token revoke ci --stack runbell --workspace other")
    assert "Unset it" in refused(runbell, "runs --stack runbell", 4)
    refused(runbell, "token revoke ci --stack runbell --workspace other", 5)
    del h.outputs["Table"]
    assert "lacks Runbell's outputs" in refused(runbell, "runs --stack runbell", 5)


def test_a_lent_token_expires_and_long_work_borrows_another(stack, monkeypatch):
    from runbell.cli.target import Target

    h, lent, lend = stack(config()), [], tokens.lend
    monkeypatch.setattr(tokens, "lend", lambda *given: lent.append(lend(*given)) or lent[-1])
    target = Target("runbell", None)
    target.get("jobs")
    target.get("jobs")
    h.advance("16m", outage=True)
    assert target.get("me")["name"] == "aws:user/moto"
    answers = [h.request("GET", "/v1/me", headers={"authorization": f"Bearer {each}"}) for each in lent]
    assert [each.status for each in answers] == [401, 200]


def test_a_pools_token_is_made_for_one_pool_and_a_runner_says_what_it_lacks(stack, runbell, monkeypatch):
    h = stack(config(job="runner: box"))
    for wrong, code in (("--scope run", 1), ("--pool box", 1), ("--scope run --pool '*'", 2)):
        assert "pool" in refused(runbell, f"token create box {wrong} --stack runbell", code)
    made = runbell("token create box --scope run --pool box --stack runbell")
    assert "run (pool box)" in runbell("token --stack runbell").out
    assert runbell("runners --stack runbell").out == "No runners.\n"
    assert "--scope run --pool box" in refused(runbell, "runner box", 4)
    monkeypatch.setenv("RUNBELL_URL", h.url)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    for token, line, code, said in (
        (made.out, "runner rack", 2, "has `runner: rack`"),
        (made.out, "runs", 4, "lacks the scope 'read'"),
        (tokens.create(h.engine, "default", "ci", tokens.SCOPES), "runner box", 4, "lacks the scope 'run'"),
    ):
        monkeypatch.setenv("RUNBELL_TOKEN", token)
        assert said in refused(runbell, line, code)
