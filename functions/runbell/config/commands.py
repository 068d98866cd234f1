"""Checks a job's `command`, and the keys that go with one."""

import os
from pathlib import Path, PurePosixPath

from runbell.config.models import Job
from runbell.config.problems import Place, show, suggest
from runbell.config.validation import refuse

_SCRIPTS = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php")
_FLAGS = {
    "claude": ("stream-json", "-p, --output-format, stream-json, --verbose"),
    "codex": ("--json", "exec, --json"),
}
"""For each tool, what makes it print JSON lines, and the arguments that it then needs."""


def check(job: Job, folder: Path, place: Place) -> None:
    if not job.command or job.protocol == "json":
        fix = "move it under agent" if job.agent else "remove it"
        refuse(job, ["price"], place, "applies only to a command whose protocol is claude or codex", fix)
    if not job.command:
        refuse(job, ["protocol"], place, "applies only to a command")
        return
    refuse(job, ["waits_on"], place, "a command has no run.wait", "remove it, or use a handler")
    if job.endpoints:
        place.at("endpoints").error("a command cannot propose", "remove it, or use a handler")
    _check_program(job.command[0], bool(job.runner), folder, place.at("command", 0))
    _check_protocol(job, job.command, place)


def secret_env(job: Job, place: Place) -> dict[str, str]:
    """The variables that hold a secret, with its name."""
    named = {name: value["secret"] for name, value in job.env.items() if isinstance(value, dict)}
    for name, secret in named.items():
        here = place.at("env", name)
        if not job.command:
            here.error("only a command takes a secret here", "list it in connections, and use run.secret")
        elif secret not in job.connections:
            # Not quoted, as it may be the secret itself.
            fix = suggest(secret, job.connections, "add its name to connections")
            here.error("this secret is not one of the job's connections", fix)
    return named


def scripts(command: list[str], folder: Path) -> list[Path]:
    """The app's own files that a command runs. Another file that it names may be data, which changes."""
    named = (each for n, each in enumerate(command) if each.endswith(_SCRIPTS) or (n == 0 and "/" in each))
    paths = (PurePosixPath(each) for each in named)
    within = (folder / each for each in paths if not each.is_absolute() and ".." not in each.parts)
    return [each for each in within if os.path.isfile(each)]


def sources(command: list[str], folder: Path, place: Place) -> list[bytes]:
    """What goes into the job's version. What is installed in the folder differs from machine to machine."""
    found = []
    for path in scripts(command, folder):
        if not {"node_modules", ".venv", "venv"} & set(path.relative_to(folder).parts):
            try:
                found.append(path.read_bytes().replace(b"\r\n", b"\n"))
            except OSError as error:
                place.error(f"cannot read {path.name} ({error.strerror})", "check its mode")
    return found


def _check_program(program: str, on_runner: bool, folder: Path, place: Place) -> None:
    """One that is outside the app's folder may be installed only where the job runs."""
    path = folder / program
    if " " in program and not os.path.isabs(program) and not os.path.isfile(path):
        place.error(f"there is no program {show(program)}", "put a comma between a program and its arguments")
    elif "/" not in program:
        if program.endswith(_SCRIPTS) and os.path.isfile(path):
            place.error(f"{program} would be looked for on the PATH", f"write ./{program}")
    elif os.path.isabs(program):
        return
    elif not os.path.isfile(path):
        report = place.warn if on_runner else place.error
        report(f"there is no file {show(program)}", "give its path from the folder of this file")
    elif not os.access(path, os.X_OK):
        place.error(f"{program} is not executable", f"run `chmod +x {program}`, and commit that")
    elif os.access(path, os.R_OK):
        with path.open("rb") as file:
            first = file.readline(256)
        if first.startswith(b"\xef\xbb\xbf#!") or (first.startswith(b"#!") and first.endswith(b"\r\n")):
            fix = "save it with LF line ends and no byte order mark"
            place.error(f"the #! line of {program} cannot be read as it was saved", fix)


def _check_protocol(job: Job, command: list[str], place: Place) -> None:
    """Only the tool itself can be checked, and not a script that starts it."""
    if (tool := PurePosixPath(command[0]).name) not in _FLAGS:
        return
    flag, needed = _FLAGS[tool]
    if "protocol" not in job.written:
        place.at("command").warn(f"no budget counts what {tool} uses", f"add `protocol: {tool}`")
    elif job.protocol == tool and not any(each.endswith(flag) for each in command):
        place.at("command").error(f"{tool} would print no JSON lines", f"begin it like [{tool}, {needed}]")
