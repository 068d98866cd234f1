import os
import shutil
import signal
import subprocess
import sysconfig
from pathlib import Path

import boto3
import pytest

from runbell.dev.emulator import Emulator, without_aws

ROOT = Path(__file__).parents[2]
SAM = ROOT / ".sam-venv/bin/sam"


def shell(*command, cwd=ROOT, ok=True, **variables):
    # A make above us must not pass its flags, nor this checkout's environment, to the make below.
    outer = ("MAKEFLAGS", "MAKELEVEL", "MFLAGS", "VIRTUAL_ENV", "PYTHONPATH")
    environ = {name: value for name, value in without_aws(os.environ).items() if name not in outer}
    environ |= {
        "SAM_CLI_TELEMETRY": "0",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    environ |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    done = subprocess.run(command, cwd=cwd, env=environ | variables, capture_output=True, text=True)
    print(done.stdout, done.stderr)  # pytest shows it after a failure
    assert (done.returncode == 0) == ok, command
    return done.stdout + done.stderr


class Project:
    """This checkout's template, built for a copy of the test app."""

    def __init__(self, folder):
        self.app = Path(shutil.copytree(Path(__file__).with_name("app"), folder / "app"))
        self.config = self.app / "runbell.yaml"
        self.built, self.runnable = folder / "built", folder / "runnable"
        shell(SAM, "build", "--build-dir", self.built, CONFIG=str(self.config))
        # The emulator runs functions on this interpreter, so compiled modules are swapped for its own,
        # which come from the same lock.
        shutil.copytree(self.built, self.runnable, ignore=shutil.ignore_patterns("__pycache__"))
        for name in {found.relative_to(self.built).parts[:2] for found in self.built.rglob("*.so")}:
            shutil.rmtree(self.runnable.joinpath(*name))
            shutil.copytree(Path(sysconfig.get_path("platlib"), name[1]), self.runnable.joinpath(*name))
        # Nor may the emulator's own packages stand in for one that an artifact lacks.
        for module in self.runnable.glob("*/runbell/handlers/__init__.py"):
            hide = "import sys\nsys.path[:] = [p for p in sys.path if 'site-packages' not in p]\n"
            module.write_text(module.read_text() + hide)

    def compile(self, text):
        self.config.write_text(text)
        shutil.rmtree(self.runnable / "Compiled")
        shell(
            "make", "build-Compiled", ARTIFACTS_DIR=str(self.runnable / "Compiled"), CONFIG=str(self.config)
        )


class Account:
    """An emulated account that enforces IAM."""

    def __init__(self, emulator):
        self.emulator = emulator
        self.session = boto3.Session("test", "test", region_name="us-east-1")

    def client(self, service):
        return self.session.client(service, endpoint_url=self.emulator.url)

    def deploy(self, project, stack, **parameters):
        overrides = [f"{name}={value}" for name, value in parameters.items()]
        where = ["--template", project.runnable / "template.yaml", "--config-file", ROOT / "samconfig.toml"]
        command = [
            SAM,
            "deploy",
            "--no-progressbar",
            *where,
            "--stack-name",
            stack,
            "--parameter-overrides",
            *overrides,
        ]
        shell(*command, SAM_CLI_POLL_DELAY="0.5", **self.emulator.variables)

    def outputs(self, stack):
        [described] = self.client("cloudformation").describe_stacks(StackName=stack)["Stacks"]
        return {each["OutputKey"]: each["OutputValue"] for each in described["Outputs"]}

    def physical(self, stack, logical):
        found = self.client("cloudformation").describe_stack_resource(
            StackName=stack, LogicalResourceId=logical
        )
        return found["StackResourceDetail"]["PhysicalResourceId"]


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    emulator = Emulator(tmp_path_factory.mktemp("emulator"), own_group=True, AUTH="true")
    try:
        emulator.wait()
        yield Account(emulator)
    finally:
        os.killpg(emulator.process.pid, signal.SIGKILL)
        emulator.process.wait()
