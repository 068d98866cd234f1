"""Each artifact on its own, where the emulator's packages cannot stand in for a missing one."""

import ssl
import subprocess
import sys

import pytest

from runbell.project.build import ARTIFACTS, ENGINE_SERVICES
from runbell.project.template import resources

pytestmark = pytest.mark.deploy
FUNCTIONS = [*ARTIFACTS, "Worker"]

LOAD = """
import sys, runbell.handlers.{handler}, runbell.parsing.multipart_forms
from runbell.aws.clients import Clients
clients = Clients(region_name="eu-west-2", aws_access_key_id="test", aws_secret_access_key="test")
for service in {services}:
    assert clients(service).meta.endpoint_url == f"https://{{service}}.eu-west-2.amazonaws.com"
"""


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_handler_loads_with_only_its_artifact(project, function):
    services = ENGINE_SERVICES + (
        ARTIFACTS[function].services if function in ARTIFACTS else ("sts", "lambda")
    )
    program = LOAD.format(handler=function.lower(), services=services)
    environ = {"AWS_EC2_METADATA_DISABLED": "true", "HOME": str(project.app)}
    subprocess.run(
        [sys.executable, "-SB", "-c", program], cwd=project.runnable / function, env=environ, check=True
    )


@pytest.mark.parametrize("function", ["Ingest", "Worker", "Admin"])
def test_mail_can_be_read_with_only_the_artifact(project, function):
    program = "import runbell.core.intake.inboxes"
    subprocess.run([sys.executable, "-SB", "-c", program], cwd=project.runnable / function, check=True)


def test_ingest_has_the_roots_that_its_environment_names(project):
    variables = resources("AWS::Serverless::Function")["Ingest"]["Environment"]["Variables"]
    bundle = project.built / "Ingest" / variables["AWS_CA_BUNDLE"]["Fn::If"][1].removeprefix("/var/task/")
    trusted = ssl.create_default_context(cafile=bundle).get_ca_certs()
    names = {each["subject"][-1][0][1] for each in trusted}
    # The five that AWS tells those with a trust store of their own to include.
    assert names == {
        "Starfield Services Root Certificate Authority - G2",
        *(f"Amazon Root CA {n}" for n in "1234"),
    }


def test_admin_knows_list_prices_with_only_its_artifact(project):
    program = (
        "from runbell.config import prices, triggers\n"
        "assert prices.is_known({'model': 'bedrock:amazon.nova-lite-v1:0', 'price': None})"
    )
    subprocess.run([sys.executable, "-SB", "-c", program], cwd=project.runnable / "Admin", check=True)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_an_artifact_holds_only_what_it_runs(project, function):
    def has(path):
        return (project.built / function / path).exists()

    assert has("app/deploy_jobs.py") == has("boto3") == (function == "Worker")
    assert has("botocore/data/ec2") == (function == "Worker")
    assert has("runbell/console") == (function == "Admin")
    assert not any(
        map(
            has, ("runbell/dev", "runbell/cli", "runbell/runner", "moto", "werkzeug", "pytest", "pydantic_ai")
        )
    )
    if function == "Ingest":
        assert not any(map(has, ("pydantic", "croniter", "ruamel", "aws_lambda_powertools")))


def test_artifacts_are_for_python_3_13_on_arm(project):
    native = list(project.built.rglob("*.so"))
    assert native
    for path in native:
        assert path.name.endswith((".cpython-313-aarch64-linux-gnu.so", ".abi3.so"))
        assert path.read_bytes()[18] == 183  # AArch64, in the ELF header
    for function in FUNCTIONS:
        compiled = (
            project.built / function / f"runbell/handlers/__pycache__/{function.lower()}.cpython-313.pyc"
        )
        assert compiled.read_bytes()[4] == 1  # hash-based and unchecked
