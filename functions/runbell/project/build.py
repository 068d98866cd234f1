"""Builds one artifact of template.yaml. `sam build` runs this through runbell.mk."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import runbell
from runbell.aws.clients import ON_COLD_START
from runbell.config.loader import Config, load
from runbell.config.problems import ConfigError
from runbell.parsing import bodies
from runbell.parsing.text import printable
from runbell.project import contents, sdks, sizes, slim
from runbell.project.app import ProjectError
from runbell.project.template import granted_actions

PYTHON = "3.13"
PLATFORM = "aarch64-manylinux_2_34"  # Amazon Linux 2023
ENGINE_SERVICES = ("dynamodb", "sqs", "s3", "ssm")
_LOCAL_ONLY = ("cli", "dev", "project", "runner", "testing")
_LISTED = 20


@dataclass(frozen=True)
class Artifact:
    packages: tuple[str, ...] = ()  # beside _EVERYWHERE
    services: tuple[str, ...] = ()  # beside ENGINE_SERVICES


_EVERYWHERE = ("botocore", "jmespath", "multipart")  # Whatever reads an event may need the last two.
_SCHEDULES = ("croniter", "tzdata")
_COMPILER = ("genai-prices", "pydantic", "ruamel.yaml")  # The API checks a trigger as the build does.
_POWERTOOLS = "aws-lambda-powertools"
ARTIFACTS = {
    "Ingest": Artifact(("webencodings",)),
    "Tick": Artifact((*_SCHEDULES, _POWERTOOLS)),
    "Heartbeat": Artifact((*_SCHEDULES, _POWERTOOLS), ("sns",)),
    "Deliver": Artifact((_POWERTOOLS, "standardwebhooks"), ("kms",)),
    "Admin": Artifact((*_SCHEDULES, *_COMPILER, _POWERTOOLS, "standardwebhooks", "webencodings"), ("kms",)),
    "Apply": Artifact((*_SCHEDULES, "typing-extensions"), ("events", "sns")),
}


def build(name: str, target: Path, config_path: Path) -> None:
    """Validate the definitions, then fill `target` for the function or layer of that logical id."""
    config = load(config_path)
    if name == "Compiled":
        _write_layer(target, config)
        return
    data = target / "botocore" / "data"
    if name == "Worker":
        # Jobs may import any of the project's dependencies and call any service.
        _copy_app(target / "app", config)
        _install(target, _locked(_agents(config)), "--requirements", "-")
        slim.strip_models(data, ENGINE_SERVICES)
    else:
        artifact = ARTIFACTS[name]
        _install(target, _locked(), "--constraints", "-", *_EVERYWHERE, *artifact.packages)
        slim.keep_services(data, ENGINE_SERVICES + artifact.services)
        slim.strip_models(data, ENGINE_SERVICES + artifact.services)
        # Not S3's, for which botocore makes calls of its own.
        slim.keep_operations(data, ON_COLD_START, granted_actions())
    if name == "Ingest":
        slim.write_amazon_roots(target)
    _copy_runbell(target / "runbell", console=name == "Admin")
    _precompile(target)
    print(sizes.check(name, target, layers=len(_compiled(config)) if name == "Apply" else 0))


def _write_layer(target: Path, config: Config) -> None:
    for warning in config.warnings:
        print(warning)
    folder = target / "python" / "runbell_compiled"
    folder.mkdir(parents=True)
    (folder / "definitions.json").write_bytes(_compiled(config))


def _compiled(config: Config) -> bytes:
    built_for = {"stage": os.environ.get("STAGE", ""), "worker_timeout": config.worker_seconds}
    return bodies.encode(built_for | {"workspaces": config.workspaces})


def _copy_app(target: Path, config: Config) -> None:
    chosen = contents.select(config)
    target.mkdir(parents=True)
    for path in chosen.files:
        copy = target / path.relative_to(config.folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)
    if names := [str(each.relative_to(config.folder)) for each in chosen.ignored]:
        more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
        print(printable(f"Left out, as git ignores them: {', '.join(names[:_LISTED])}{more}."))


def _agents(config: Config) -> list[Any]:
    """Those that the worker runs. A runner has its own packages."""
    jobs = (job for workspace in config.workspaces for job in workspace["jobs"].values())
    return [job["agent"] for job in jobs if job["agent"] and not job["runner"]]


def _locked(agents: Sequence[Any] = ()) -> str:
    """The lock file as requirements, with hashes. Runbell itself is copied, less its local tools."""
    left_out = ["runbell", *(sdks.unused(Path("uv.lock"), agents) if agents else ())]
    options = [
        "--frozen",
        "--no-default-groups",
        "--no-emit-project",
        *(["--extra", "agent"] if agents else []),
    ]
    return _uv("export", *options, *(f"--no-emit-package={name}" for name in left_out))


def _install(target: Path, locked: str, *wanted: str) -> None:
    options = ["--python", sys.executable, "--python-version", PYTHON, "--python-platform", PLATFORM]
    _uv("pip", "install", "--target", str(target), "--link-mode", "copy", *options, *wanted, stdin=locked)
    # Scripts name this machine's interpreter, and so would change the artifact's hash.
    shutil.rmtree(target / "bin", ignore_errors=True)
    for record in (target / ".lock", *target.glob("*.dist-info/RECORD")):
        record.unlink(missing_ok=True)


def _copy_runbell(target: Path, console: bool) -> None:
    shutil.copytree(Path(runbell.__file__).parent, target, ignore=shutil.ignore_patterns("__pycache__"))
    for part in _LOCAL_ONLY if console else (*_LOCAL_ONLY, "api", "console"):
        shutil.rmtree(target / part, ignore_errors=True)


def runtime_python() -> str:
    """An interpreter on this machine of the version that Lambda runs."""
    run = ("run", "--no-project", "--isolated", "--python", PYTHON, "python")
    return _uv(*run, "-c", "import sys; print(sys._base_executable)").strip()


def _precompile(target: Path) -> None:
    """Lambda cannot cache bytecode, and zipping changes the times that ordinary bytecode is checked by."""
    try:
        python = runtime_python()
    except ProjectError as error:
        print(f"warning: without Python {PYTHON} this is not precompiled, and starts half as fast.\n{error}")
        return
    options = ["-qq", "-j0", "--invalidation-mode", "unchecked-hash", "-s", str(target), "-p", "/var/task"]
    options += ["-x", f"^{re.escape(str(target))}/(?!app/).*/tests/"]  # pandas ships more tests than code.
    # A file that does not compile, such as a template in a library, fails only if it is imported.
    subprocess.run([python, "-m", "compileall", *options, str(target)], check=False)


def _uv(*arguments: str, stdin: str = "") -> str:
    uv = shutil.which(os.environ.get("UV", "uv"))
    if not uv:
        raise ProjectError("The build needs uv. Run it through `sam build`, which installs it.")
    # pyenv hides the versions that are not selected.
    environ = os.environ | ({"PYENV_VERSION": PYTHON} if arguments[0] == "run" else {})
    done = subprocess.run([uv, *arguments], input=stdin, env=environ, capture_output=True, text=True)
    if done.returncode:
        raise ProjectError(f"uv {arguments[0]} failed:\n{done.stderr}")
    return done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[*ARTIFACTS, "Worker", "Compiled"])
    parser.add_argument("target", type=Path)
    parser.add_argument("--config", type=Path, default=Path("runbell.yaml"))
    arguments = parser.parse_args()
    try:
        build(arguments.name, arguments.target.resolve(), arguments.config)
    except (ConfigError, ProjectError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
