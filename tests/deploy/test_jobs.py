"""Jobs in their own processes, inside a deployed worker that has the agent extra. The tests run in order."""

import json
import re

import psutil
import pytest

from tests.deploy.deployed import PARAMETERS, Deployed
from tests.dev.client import eventually
from tests.jobs.agents.crm import serving_crm
from tests.jobs.loopback import Model, Say, call, serving

pytestmark = pytest.mark.deploy


@pytest.fixture(scope="module")
def model():
    with serving(Model(Say("All is in order."), call("crm_find", name="Ada"), Say("Found."))) as served:
        yield served


@pytest.fixture(scope="module")
def crm():
    with serving_crm() as served:
        yield served


@pytest.fixture(scope="module")
def own(project, model, crm, tmp_path_factory):
    built = project.with_app(tmp_path_factory.mktemp("jobs"), "jobs_app")
    text = built.config.read_text().replace("http://127.0.0.1:2/mcp", crm.url)
    built.compile(re.sub(r"http://127.0.0.1:1\b", model[0], text))
    return built


@pytest.fixture(scope="module")
def stack(account, own):
    return Deployed(account, own, "jobs")


def test_a_job_and_its_children_see_env_from_its_import_on(stack):
    stack.order("settings"), stack.order("export")
    assert stack.run("settings")["result"] == ["https://erp.example.com", "100", "100"]
    assert stack.run("export")["result"] == ["https://erp.example.com", "1.10", "1.10"]


def test_a_jobs_process_has_the_artifacts_packages_and_not_the_emulators(stack):
    shipped, installed = ["runbell", "boto3", "psutil", "pydantic_ai"], ["moto", "openai", "pip"]
    stack.order("origins", modules=shipped + installed)
    expected = {name: f"../{name}/__init__.py" for name in shipped} | dict.fromkeys(installed)
    assert stack.run("origins")["result"] == expected


def test_a_commands_script_is_shipped_and_runs_without_the_workers_keys(stack, own):
    assert (own.built / "Worker/app/tally.sh").stat().st_mode & 0o111 == 0o111
    stack.order("tally")
    run = stack.run("tally")
    assert (run["result"], run["history"][0]["log"]) == (100, "keys: none\n")


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("trigger", "attempts", "said"), [("crash", 2, "killed by SIGSEGV"), ("hang", 1, "did not stop")]
)
def test_a_job_that_is_lost_is_reported_with_its_log_and_leaves_no_child(stack, trigger, attempts, said):
    stack.order(trigger)
    run = stack.run(trigger, "dead")
    assert said in run["error"]
    children = {int(pid) for pid in re.findall(r"child (\d+)", json.dumps(run["history"]))}
    assert len(children) == run["attempts"] == attempts
    eventually(lambda: not any(map(is_running, children)), 5)


def test_the_api_makes_an_agents_trigger_whose_cost_cap_holds(stack, model):
    for name, cap in (("ample", 0.1), ("scant", 0.000001)):
        trigger = {"name": name, "cron": "@yearly", "job": "clerk", "prompt": "Check the books."}
        stack.api("POST", "/v1/triggers", trigger | {"budget": {"run": {"cost_usd": cap}}})
        stack.api("POST", f"/v1/triggers/{name}/run", {})
    run = stack.run("ample")
    assert run["result"] == "All is in order."
    assert 0 < run["usage"]["cost_microusd"] < 100_000
    assert stack.run("scant", "dead")["reason"] == "budget"
    assert len(model[1]) == 1


def test_an_agent_calls_a_servers_tool_once_it_is_approved(stack, model, crm):
    stack.api("POST", "/v1/triggers", {"name": "find", "cron": "@yearly", "job": "finder"})
    stack.api("POST", "/v1/triggers/find/run", {})
    (question,) = eventually(lambda: stack.api("GET", "/v1/questions?status=open")["items"], 60)
    assert (question["data"], crm.calls) == ({"name": "Ada"}, [])
    stack.api("POST", f"/v1/questions/{question['id']}/answer", {"value": "approve"})
    run = stack.run("find")
    assert (run["result"], crm.calls, len(model[1])) == ("Found.", [("find", "Ada", None)], 3)
    assert [entry["role"] for entry in run["history"][-1]["transcript"]] == ["tool", "model"]


def test_a_durable_run_goes_through_every_kind_of_wait(stack):
    stack.order("ship", order=7), stack.order("paid", order=7, amount=12)
    (question,) = eventually(lambda: stack.api("GET", "/v1/questions?status=open")["items"])
    stack.api("POST", f"/v1/questions/{question['id']}/answer", {"value": "sea"})
    run = stack.run("ship")
    assert run["result"] == [12, "sea", [0, 2, 4]]
    assert len(run["history"]) > 2 and len({each["log"] for each in run["history"]}) == 1


def test_a_paused_trigger_is_removed_and_its_backlog_is_kept(stack, account, own):
    def listed(wanted):
        return {
            run["id"] for run in stack.api("GET", f"/v1/runs?trigger=retired&limit=100&{wanted}")["items"]
        }

    stack.api("POST", "/v1/triggers/retired/pause")
    for number in range(25):
        stack.order("retired", number=number)
    eventually(lambda: len(listed("reason=paused")) == 25)
    backlog = listed("reason=paused")
    own.compile(re.sub(r"  retired: .*\n", "", own.config.read_text()))
    account.deploy(own, stack.name, **PARAMETERS)
    eventually(lambda: stack.api("GET", "/v1/triggers/retired")["status"] == "archived")
    stack.invoke("Tick")
    assert listed("reason=paused") == backlog
    stack.api("POST", "/v1/triggers/retired/resume")
    eventually(lambda: listed("status=succeeded") == backlog, 90)


def test_no_function_was_refused_a_call_or_lacked_a_module(stack):
    assert '"Succeeded"' in stack.log()
    assert stack.failures() == []
