import json
import re
import shutil
from pathlib import Path

import botocore
import botocore.session
import pytest
from botocore.loaders import Loader

from runbell.aws.clients import ON_COLD_START
from runbell.config.loader import load
from runbell.config.problems import ConfigError
from runbell.project import sdks, sizes, slim
from runbell.project.app import ProjectError, init
from runbell.project.build import _LOCAL_ONLY, _agents, build
from runbell.project.template import granted_actions


@pytest.fixture
def config(tmp_path):
    init(tmp_path / "app", "https://example.com/runbell.whl")
    return tmp_path / "app/runbell.yaml"


def test_the_layer_changes_when_job_code_does_and_not_otherwise(config, tmp_path):
    def compiled(name):
        build("Compiled", tmp_path / name, config)
        return (tmp_path / name / "python/runbell_compiled/definitions.json").read_text()

    first, again = compiled("first"), compiled("again")
    jobs = config.with_name("jobs.py")
    jobs.write_text(jobs.read_text().replace("Welcome", "Hello"))
    assert first == again != compiled("edited")
    assert list(json.loads(first)["workspaces"][0]["triggers"]) == ["greet-signups"]


def test_a_bad_file_builds_nothing(config, tmp_path):
    config.write_text(config.read_text().replace("job: greet", "job: gret"))
    with pytest.raises(ConfigError, match="Did you mean 'greet'"):
        build("Ingest", tmp_path / "out", config)
    assert not (tmp_path / "out").exists()


def test_a_missing_tool_is_named(config, tmp_path, monkeypatch):
    monkeypatch.setenv("UV", str(tmp_path / "uv"))
    with pytest.raises(ProjectError, match="needs uv"):
        build("Ingest", tmp_path / "out", config)


@pytest.mark.parametrize("region", ["eu-west-2", "us-gov-west-1", "cn-north-1"])
def test_slim_data_makes_the_same_request(tmp_path, region):
    stock = Path(botocore.__file__).with_name("data")
    for name in ("sqs", "sns"):
        shutil.copytree(stock / name, tmp_path / name)
    for path in stock.glob("*.json*"):
        shutil.copy(path, tmp_path)
    slim.keep_services(tmp_path, ["sqs"])
    slim.strip_models(tmp_path, ["sqs"])
    slim.keep_operations(tmp_path, ["sqs"], ["sqs:SendMessage", "sns:PurgeQueue"])

    def request(data):
        def keep(request, **_):
            raise LookupError(request.url, request.body, request.headers["X-Amz-Target"])

        session = botocore.session.get_session()
        session.register_component("data_loader", Loader([str(data)], include_default_search_paths=False))
        client = session.create_client("sqs", region, aws_access_key_id="test", aws_secret_access_key="test")
        client.meta.events.register_first("before-send", keep)
        with pytest.raises(LookupError) as unsent:
            client.send_message(QueueUrl="queue", MessageBody="hint")
        return unsent.value.args

    assert request(tmp_path) == request(stock)
    assert not (tmp_path / "sns").exists()
    model = next(tmp_path.glob("sqs/*/service-2.json")).read_text()
    assert "<p>" not in model and "PurgeQueue" not in model and "QueueDoesNotExist" in model


def test_slimming_keeps_every_operation_that_the_functions_name(tmp_path):
    source = Path(slim.__file__).parents[1]
    deployed = (path for path in source.rglob("*.py") if path.relative_to(source).parts[0] not in _LOCAL_ONLY)
    called = {word for path in deployed for word in re.findall(r"\.(\w+)\(", path.read_text())}
    called -= {
        "put_parameter",
        "scan",
    }  # Only the command line sets a secret, and that scan is Runbell's own.
    stock = Path(botocore.__file__).with_name("data")

    def operations(data, service):
        model = Loader([str(data)], include_default_search_paths=False).load_service_model(
            service, "service-2"
        )
        return called & set(map(botocore.xform_name, model["operations"]))

    for service in ON_COLD_START:
        shutil.copytree(stock / service, tmp_path / service)
        slim.keep_operations(tmp_path, [service], granted_actions())
        assert operations(tmp_path, service) == operations(stock, service) != set()


LOCK = Path(__file__).parents[2] / "uv.lock"


def agents(*models, mcp=()):
    return [{"model": model, "mcp": mcp} for model in models]


@pytest.mark.parametrize(
    ("models", "left_out"),
    [
        (["bedrock:global.anthropic.claude"], {"anthropic", "openai", "tiktoken"}),
        (["anthropic:claude", "bedrock:nova"], {"openai", "tiktoken"}),
        (["openai-chat:gpt"], {"anthropic"}),
        (["deepseek:chat", "anthropic:claude"], set()),
    ],
)
def test_only_the_sdks_of_the_apps_models_are_shipped(models, left_out):
    watched = {"anthropic", "openai", "tiktoken", "boto3", "httpx2", "pydantic", "pydantic-ai-slim"}
    assert watched & set(sdks.unused(LOCK, agents(*models))) == left_out


def test_the_mcp_client_is_shipped_only_where_an_agent_has_a_server():
    client = {"fastmcp-slim", "mcp", "mcp-types", "starlette", "cryptography", "jsonschema"}
    plain, served = agents("bedrock:nova"), agents("bedrock:nova", mcp=[{"url": "https://example.com"}])
    assert client <= set(sdks.unused(LOCK, plain))
    assert not client & set(sdks.unused(LOCK, plain + served))


def test_an_agent_on_a_runner_adds_nothing_to_the_worker(tmp_path):
    (tmp_path / "runbell.yaml").write_text(
        "jobs:\n  here: {agent: {model: 'bedrock:a'}}\n  there: {agent: {model: 'bedrock:b'}, runner: box}\n"
    )
    assert [each["model"] for each in _agents(load(tmp_path / "runbell.yaml"))] == ["bedrock:a"]


def test_an_sdk_that_the_app_itself_depends_on_is_shipped(tmp_path):
    app = """
[[package]]
name = "mine"
source = { virtual = "." }
dependencies = [{ name = "runbell" }]
optional-dependencies.agent = [{ name = "runbell", extra = ["agent"] }, { name = "openai" }]
"""
    (tmp_path / "uv.lock").write_text(
        LOCK.read_text().replace('editable = "."', 'directory = "/runbell"') + app
    )
    assert {"anthropic", "openai"} & set(sdks.unused(tmp_path / "uv.lock", agents("bedrock:nova"))) == {
        "anthropic"
    }


def test_an_artifact_over_the_limit_names_its_largest_parts(tmp_path):
    for name, megabytes in {
        "numpy/a.so": 60,
        "numpy.libs/b.so": 70,
        "app/models/c": 100,
        "six.py": 20,
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with (tmp_path / name).open("wb") as sparse:
            sparse.truncate(megabytes * 2**20)
    assert sizes.check("Worker", tmp_path) == "Worker takes 250.0 MB of the 250.0 MB that Lambda allows."
    with pytest.raises(ProjectError, match=r"130\.0 MB  numpy\n +100\.0 MB  app/models\n +20\.0 MB  six\.py"):
        sizes.check("Worker", tmp_path, layers=1)
