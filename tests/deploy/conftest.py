import fcntl
import os
import shutil
import signal
import subprocess
import sysconfig
import venv
from pathlib import Path

import boto3
import pytest

from runbell.dev.emulator import Emulator, without_aws

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
SAM = ROOT / ".sam-venv/bin/sam"
_ISOLATE = """
import sys
sys.path[:] = [each for each in sys.path if "site-packages" not in each and each != {!r} + "/functions"]
sys.executable = {!r}
"""
"""The emulator's packages may not stand in for one that an artifact lacks, nor in a job's process."""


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


def build(target, app, checkout=ROOT):
    shell(SAM, "build", "--build-dir", target, cwd=checkout, CONFIG=str(HERE / app / "runbell.yaml"))
    return target


def rebuild(target, config):
    """One artifact, which `target` is named after."""
    shell("make", f"build-{target.name}", ARTIFACTS_DIR=str(target), CONFIG=str(config))


class Project:
    """A copy of a test app, and of what was `built` for it, which the emulator can run."""

    def __init__(self, folder, app, built):
        self.app = Path(shutil.copytree(HERE / app, folder / "app"))
        self.config = self.app / "runbell.yaml"
        self.built, self.runnable = built, folder / "runnable"
        self.python = folder / "bare/bin/python"
        venv.create(folder / "bare", symlinks=True)
        self.runnable.mkdir()
        shutil.copy(built / "template.yaml", self.runnable)
        for artifact in filter(Path.is_dir, built.iterdir()):
            self._adapt(artifact, self.runnable / artifact.name)

    def with_app(self, folder, app):
        """Only the artifacts that depend on the app are built again."""
        built, own = folder / "built", ("Worker", "Compiled")
        for name in own:
            rebuild(built / name, HERE / app / "runbell.yaml")
        for path in self.built.iterdir():
            if path.name not in own:
                (built / path.name).symlink_to(path)
        return Project(folder, app, built)

    def _adapt(self, built, runnable):
        # The emulator runs functions on this interpreter, so compiled modules are swapped for its own,
        # which come from the same lock.
        shutil.copytree(built, runnable, ignore=shutil.ignore_patterns("__pycache__"))
        for name in {found.relative_to(built).parts[0] for found in built.rglob("*.so")}:
            here = Path(sysconfig.get_path("platlib"))
            if name.endswith(".so"):  # Its name says which Python it is for.
                shutil.copy(next(here.glob(f"{name.partition('.')[0]}.*so")), runnable)
            else:
                shutil.rmtree(runnable / name)
                shutil.copytree(here / name, runnable / name)
        if (module := runnable / "runbell/handlers/__init__.py").exists():
            module.write_text(module.read_text() + _ISOLATE.format(str(ROOT), str(self.python)))

    def compile(self, text):
        self.config.write_text(text)
        shutil.rmtree(self.runnable / "Compiled")
        rebuild(self.runnable / "Compiled", self.config)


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
def project(tmp_path_factory, worker_id):
    """pytest's workers share one build."""
    own = tmp_path_factory.getbasetemp()
    built = (own if worker_id == "master" else own.parent) / "built"
    with built.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (built / "template.yaml").exists():
            build(built, "app")
    return Project(tmp_path_factory.mktemp("project"), "app", built)


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    emulator = Emulator(tmp_path_factory.mktemp("emulator"), own_group=True, AUTH="true")
    try:
        emulator.wait()
        yield Account(emulator)
    finally:
        os.killpg(emulator.process.pid, signal.SIGKILL)
        emulator.process.wait()
