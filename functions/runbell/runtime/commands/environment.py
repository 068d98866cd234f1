"""The variables that a command is given."""

import os
import sys
from pathlib import Path

from runbell.errors import Fail
from runbell.runtime.context import Context

_MARK = "RUNBELL_PROCESS"
"""By which the supervisor finds a process that has left its group."""
_ROLE = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_WORKERS_OWN = (*_ROLE, "AWS_CONTAINER_", "AWS_LAMBDA_RUNTIME_API", "AWS_LAMBDA_METADATA_")


def make(run: Context, folder: Path) -> dict[str, str]:
    """A runner's AWS keys are its machine's, which a command may need. The worker's would open the table."""
    brief = run.order["command"]
    hidden = ("RUNBELL_",) if brief["on_runner"] else ("RUNBELL_", *_WORKERS_OWN)
    env = {name: value for name, value in os.environ.items() if name == _MARK or not name.startswith(hidden)}
    if root := env.get("LAMBDA_TASK_ROOT"):  # Where the build puts the app's dependencies.
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (root, env.get("PYTHONPATH"))))
    elif sys.prefix != sys.base_prefix:  # So that `python3` has them here too.
        env["PATH"] = os.pathsep.join((os.path.dirname(sys.executable), env.get("PATH", os.defpath)))
    env |= {"PYTHONBREAKPOINT": "0"} | brief["env"]  # With no terminal, a forgotten one would end it.
    for name, secret in brief["secret_env"].items():
        env[name] = run.secret(secret)
        if "\0" in env[name]:
            raise Fail(f"the secret {secret!r} holds the character U+0000, which no variable can")
    if brief["has_role"]:
        keys = run.engine.assume_role()[:3]
        env |= zip(_ROLE, keys, strict=True)
        for key in keys[1:]:
            run.redact.add("run.aws", key)
    if "HOME" not in env:  # Lambda has none, and many programs need one to write in.
        env["HOME"] = _made(folder / "home")
    return env | {"PWD": run.order["folder"], "RUNBELL_SCRATCH": _made(folder / "scratch")}


def _made(folder: Path) -> str:
    folder.mkdir()
    return str(folder)
