import json
import shutil
from pathlib import Path

import botocore
import botocore.session
import pytest
from botocore.loaders import Loader

from runbell.config.problems import ConfigError
from runbell.project import slim
from runbell.project.app import ProjectError, init
from runbell.project.build import build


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
    (tmp_path / "caller.py").write_text("sqs.send_message(**hint)")
    slim.keep_operations(tmp_path, ["sqs"], tmp_path)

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
