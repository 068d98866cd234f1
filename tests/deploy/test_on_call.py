"""On-call's tools through the emulated API Gateway, with each function's role enforced."""

import json
import shutil
from urllib.parse import quote

import pytest
from playwright.sync_api import sync_playwright

from runbell.cli import main
from tests.console.conftest import QUIET
from tests.deploy.deployed import Deployed
from tests.dev.client import eventually

pytestmark = pytest.mark.deploy


@pytest.fixture(scope="module")
def stack(account, project):
    return Deployed(account, project, "operated")


@pytest.fixture
def runbell(stack, capsys):
    def run(*words):
        capsys.readouterr()
        with stack.aimed_at(), pytest.raises(SystemExit) as ended:
            main([*words, "--stack", stack.name, "--json"])
        said = capsys.readouterr()
        assert ended.value.code == 0, said
        return json.loads(said.out)

    return run


def unsettled(stack, key):
    """The id of a run that waits to be told whether the action with this key happened."""
    path = f"/v1/runs?status=escalated&event_id={stack.order('charge', key=key)['id']}"
    return eventually(lambda: stack.api("GET", path)["items"])[0]["id"]


def ended(stack, id):
    eventually(lambda: stack.api("GET", f"/v1/runs/{id}")["status"] == "succeeded")
    return stack.api("GET", f"/v1/runs/{id}")


def test_a_token_is_made_used_and_revoked(stack, runbell):
    bearer = {"Authorization": f"Bearer {runbell('token', 'create', 'reader', '--scope', 'read')['token']}"}
    assert stack.request("GET", "/v1/me", None, bearer).json()["scopes"] == ["read"]
    assert stack.request("POST", "/v1/pause", None, bearer).status == 403
    assert {each["name"] for each in runbell("token", "list")["items"]} == {"reader", "test"}
    runbell("token", "revoke", "reader")
    assert stack.request("GET", "/v1/me", None, bearer).status == 401


@pytest.mark.parametrize("key", ["invoice/7", "pay?to=a&b", "50%2F/?#", ".."])
def test_the_command_settles_any_key(stack, runbell, key):
    id = unsettled(stack, key)
    runbell("settle", "charge", key, "--happened", "--result", json.dumps({"for": key}))
    assert ended(stack, id)["result"] == {"for": key}


def test_a_key_with_a_slash_can_be_settled_in_the_path(stack):
    id = unsettled(stack, "refund/8")
    stack.api("POST", f"/v1/jobs/charge/actions/{quote('refund/8', safe='')}/settle", {"happened": True})
    assert [each["state"] for each in ended(stack, id)["actions"]] == ["happened"]


def test_the_commands_read_a_log_and_mend_memory(stack, runbell):
    key = "a/b?c=d&e+%2F"
    runbell("memory", "set", "charge", key, "7")
    assert stack.api("GET", "/v1/jobs/charge/memory")["memory"] == {key: 7}
    runbell("memory", "delete", "charge", key)
    assert stack.api("GET", "/v1/jobs/charge/memory")["memory"] == {}
    assert runbell("logs", unsettled(stack, "logged"))["log"].startswith("charging logged\n")


def test_the_console_loads_in_one_request_and_settles_a_key(stack, runbell, account):
    id = unsettled(stack, "a/b?c")
    token = runbell("token", "create", "ada", "--scope", "read,operate")["token"]
    # Chromium itself takes every name under `localhost` to be loopback.
    url = account.emulator.url.replace("127.0.0.1", stack.headers["Host"])
    faults, asked = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("request", lambda request: asked.append(request.url))
        policy = page.goto(f"{url}/console#/runs/{id}").headers["content-security-policy"]
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("button", name="Settle").first.click()
        page.get_by_label("It happened").check()
        page.get_by_role("dialog").get_by_role("button", name="Settle").click()
        assert ended(stack, id)["actions"][0]["settled_by"] == "ada"
    assert (faults, "default-src 'none'" in policy) == ([], True)
    assert [each for each in asked if not each.startswith(f"{url}/v1/")] == [f"{url}/console"]


def test_no_function_was_refused_a_call(stack):
    assert stack.failures() == []
