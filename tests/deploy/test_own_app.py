"""An app from `runbell init`, taken through the manual: stages, nesting, removal and heavy dependencies."""

import json
import os
import re
import sys
from importlib.metadata import packages_distributions
from urllib.parse import urlparse

import pytest
from samtranslator.translator.transform import transform
from samtranslator.yaml_helper import yaml_parse

from runbell.project import sizes
from tests.deploy.conftest import ROOT, SAM, shell

pytestmark = pytest.mark.deploy
MANUAL = (ROOT / "docs/deploy.md").read_text()
UV = ROOT / ".uv-venv/bin/uv"
RUNBELL = (sys.executable, "-m", "runbell")


def example(heading, language):
    return re.search(rf"^## {heading}\n.*?^```{language}\n(.*?)^```", MANUAL, re.S | re.M)[1]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop") / "automation"
    shell(*RUNBELL, "init", folder, "--source", ROOT)
    with (folder / "runbell.yaml").open("a") as file:
        file.write("  ${STAGE:-dev}-note: {cron: '@yearly', job: greet}\n")
    (folder / "prod.env").write_text("PASSWORD=hunter2")
    (folder.parent / ".gitignore").write_text("*.env")
    return folder


@pytest.fixture
def aimed(account):
    return account.emulator.variables | {"SAM_CLI_POLL_DELAY": "0.5"}


def stored(account, stack):
    return str(account.client("dynamodb").scan(TableName=account.outputs(stack)["Table"])["Items"])


def test_a_stage_takes_only_its_own_build_and_can_be_removed_with_its_data(app, account, aimed, tmp_path):
    stack, formation = "runbell-automation-staging", account.client("cloudformation")
    overrides = "ARGS=--no-progressbar --parameter-overrides LogRetentionDays=7"
    said = shell("make", "deploy", "STAGE=staging", overrides, f"SAM={SAM}", "-o", SAM, cwd=app, **aimed)
    assert "staging-note" in stored(account, stack)
    assert "Left out, as git ignores them: prod.env." in said
    assert not list(app.glob(".aws-sam/build/*/app/prod.env"))

    def changes_to_the_worker(name, *options):
        command = (SAM, "deploy", "--no-progressbar", "--config-env", "production", "--stack-name", name)
        shell(*command, *options, cwd=app, ok=False, **aimed)
        events = formation.describe_stack_events(StackName=name)["StackEvents"]
        assert any("built with STAGE='staging'" in each.get("ResourceStatusReason", "") for each in events)
        return {each["ResourceStatus"] for each in events if each["LogicalResourceId"] == "Worker"}

    assert changes_to_the_worker("runbell-automation-production") == set()
    update = ("--parameter-overrides", "StageName=production", "WorkerMemory=2048")
    assert changes_to_the_worker(stack, *update) == {"CREATE_IN_PROGRESS", "CREATE_COMPLETE"}

    def remains():
        s3, kms = account.client("s3"), account.client("kms")
        keys = (kms.describe_key(KeyId=each["KeyId"])["KeyMetadata"] for each in kms.list_keys()["Keys"])
        names = [
            *account.client("dynamodb").list_tables()["TableNames"],
            *(each["Name"] for each in s3.list_buckets()["Buckets"]),
            *account.client("sqs").list_queues().get("QueueUrls", ()),
            *(each["Name"] for each in account.client("ssm").describe_parameters()["Parameters"]),
            *(each["KeyId"] for each in keys if each["KeyState"] != "PendingDeletion"),
        ]
        return {each for each in names if "automation-staging" in each or each == key}

    key, other = account.physical(stack, "Key"), f"/runbell/{stack}-2/default/signups"
    for secret in (f"/runbell/{stack}/default/signups", f"/runbell/{stack}/default/bank", other):
        account.client("ssm").put_parameter(Name=secret, Value="change-me", Type="SecureString")
    account.client("s3").put_object(Bucket=account.physical(stack, "Bucket"), Key="default/large", Body=b"")
    assert {key, other, account.outputs(stack)["Table"], account.physical(stack, "Bucket")} < remains()
    shell(UV, "venv", "--python", sys.executable, tmp_path / "aws")
    shell(UV, "pip", "install", "--python", tmp_path / "aws", "awscli>=1.40,<2")
    path = f"{tmp_path / 'aws/bin'}:{os.environ['PATH']}"
    # For SQS, version 1 of the CLI ignores that variable and would call AWS itself.
    local = 'aws() { command aws --endpoint-url "$AWS_ENDPOINT_URL" "$@"; }\n'
    shell("sh", "-c", local + example("Remove it", "bash"), STACK=stack, PATH=path, **aimed)
    assert remains() == {other}


def test_it_nests_in_another_template(app, account, aimed):
    shop, s3 = app.parent, account.client("s3")
    (shop / "template.yaml").write_text(
        "Transform: AWS::Serverless-2016-10-31\n" + example("Nest it .*?", "yml")
    )
    assert "automation already has" in shell(*RUNBELL, "init", shop, ok=False)
    build, deploy = (line.split()[1:] for line in example("Nest it .*?", "sh").splitlines())
    shell(SAM, *build, cwd=shop)
    s3.create_bucket(Bucket="packaged")
    shell(
        SAM,
        "package",
        "--s3-bucket",
        "packaged",
        "--output-template-file",
        "packaged.yaml",
        cwd=shop,
        **aimed,
    )

    # Unlike CloudFormation, ministack does not apply a nested template's transform, so SAM's translator does.
    url = yaml_parse((shop / "packaged.yaml").read_text())["Resources"]["Runbell"]["Properties"]["Location"]
    at = {"Bucket": "packaged", "Key": urlparse(url).path.rpartition("/")[2]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        translated = transform(yaml_parse(s3.get_object(**at)["Body"].read().decode()), {}, None)
    s3.put_object(**at, Body=json.dumps(translated))
    # Only by an address of this form does SAM know that it is uploaded. ministack reads just the path.
    packaged = (shop / "packaged.yaml").read_text().replace(url, f"s3://emulator/packaged/{at['Key']}")
    (shop / "packaged.yaml").write_text(packaged)

    shell(SAM, *deploy, "--template", "packaged.yaml", "--stack-name", "shop", cwd=shop, **aimed)
    outputs = account.outputs("shop")
    nested = outputs["RunbellStack"]
    assert outputs["RunbellUrl"] == account.outputs(nested)["Url"]
    assert "dev-note" in stored(account, nested)
    assert "signups" in shell(*RUNBELL, "secret", "list", "--stack", nested, **aimed)


def built_worker(app, worker, agent, *dependencies):
    for name, old, new in (
        ("pyproject.toml", "dependencies = [", "".join(f'"{each}", ' for each in dependencies)),
        (
            "runbell.yaml",
            "jobs:\n",
            f"  desk: {{agent: {{model: 'bedrock:amazon.nova-lite-v1:0'{agent}}}}}\n",
        ),
    ):
        (app / name).write_text((app / name).read_text().replace(old, old + new, 1))
    shell("make", "build-Worker", f"ARTIFACTS_DIR={worker}", cwd=app)
    assert sum(each.stat().st_size for each in worker.rglob("*") if each.is_file()) < sizes.LIMIT
    return set(os.listdir(worker))


def imports_with_only(packages, *modules):
    """The artifact may be for another processor, so this hides here whatever it does not have."""
    absent = set(packages_distributions()) - {each.partition(".")[0] for each in packages}
    hide = f"import sys; sys.modules.update(dict.fromkeys({absent - sys.stdlib_module_names}))"
    shell(sys.executable, "-c", f"{hide}; import {', '.join(modules)}")


BEDROCK = (
    "runbell.runtime.agents.conversation",
    "pydantic_ai.models.bedrock",
    "pydantic_ai.providers.bedrock",
)


def test_pandas_psycopg_and_a_bedrock_agent_fit(app, tmp_path):
    packages = built_worker(app, tmp_path / "worker", "", "pandas", "psycopg[binary]")
    assert {"pandas", "psycopg", "pydantic_ai"} < packages
    assert not packages & {"anthropic", "openai", "tiktoken", "mcp", "fastmcp"}
    imports_with_only(packages, *BEDROCK)


def test_an_agent_that_has_a_server_is_given_the_mcp_client(tmp_path):
    shell(*RUNBELL, "init", app := tmp_path / "app", "--source", ROOT)
    packages = built_worker(
        app, tmp_path / "worker", ", mcp: [{url: 'https://example.com/mcp', tools: [find]}]"
    )
    assert {"mcp", "fastmcp"} < packages
    imports_with_only(packages, *BEDROCK, "runbell.runtime.agents.servers")
