"""`runbell test`: past events with known answers, run in the harness."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from runbell.config.compiled import JobDefinition, WorkspaceDefinition
from runbell.config.loader import Config, load
from runbell.core.store import secrets
from runbell.core.store.records import Run
from runbell.jobs import debugging
from runbell.testing import example_files, expecting, playing
from runbell.testing.bench import Bench, Chosen, model_key
from runbell.testing.holding import actions_held
from runbell.testing.shapes import Example

_LOG_LINES = 15


@dataclass(frozen=True)
class Result:
    job: str
    file: str
    """Relative to the folder of runbell.yaml."""
    passed: bool
    diff: str
    """Why it did not pass: a diff, or the fault in the file. Empty if it did."""


class ExamplesError(Exception):
    """The job that was asked for does not exist, or there is no example to run."""


def run_examples(config_path: str | PathLike[str], job: str | None = None) -> list[Result]:
    """Raises `ConfigError` for a bad runbell.yaml. A bad example is a result that did not pass."""
    loaded = load(Path(config_path))
    chosen = _choose(loaded, job)
    with Bench(loaded, chosen, {}) as bench, debugging.watched():
        return [result for each in chosen for result in _run_job(bench, loaded.folder, *each)]


def _choose(loaded: Config, name: str | None) -> Chosen:
    try:
        chosen = [(workspace, job) for workspace, job in playing.jobs(loaded, name) if job["examples"]]
    except ValueError as error:
        raise ExamplesError(str(error)) from None
    if not chosen:
        who = f"The job {name} has no" if name else "No job has"
        raise ExamplesError(f"{who} examples: name a folder of {{event, expect}} files in its `examples`.")
    return chosen


def _files(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.suffix.lower() in example_files.SUFFIXES)
    hidden = (".", "__MACOSX")
    return sorted(
        p for p in found if not any(part.startswith(hidden) for part in p.relative_to(folder).parts)
    )


def _run_job(
    bench: Bench, root: Path, workspace: WorkspaceDefinition, job: JobDefinition
) -> Iterator[Result]:
    examples = str(job["examples"])
    files = _files(folder := root / examples)
    if problem := _unreachable(job) if files else "the folder has no .json, .yaml or .yml file":
        yield Result(job["name"], examples, False, _text([f"{examples}: {problem}"]))
        return
    for path in files:
        name = Path(examples, path.relative_to(folder)).as_posix()
        try:
            lines = _run(bench, workspace, job, example_files.read(path))
        except ValueError as error:
            lines = [f"{name}: {error}"]
        yield Result(job["name"], name, not lines, _text(lines))


def _run(bench: Bench, workspace: WorkspaceDefinition, job: JobDefinition, example: Example) -> list[str]:
    """Why it does not pass, or nothing."""
    outcome = example.outcome

    def is_expected(run: Run) -> bool:
        return outcome.get("status") == "waiting" and outcome.get("reason") in (None, run["reason"])

    with actions_held(example.act) as held:
        played = playing.play_on(bench, workspace, job, example, is_expected)
    if held:  # Whatever it expects, as the run did not come to its own end.
        key = json.dumps(held[0], ensure_ascii=False)
        return [
            f"The job came as far as the action {key}, and was stopped before it.",
            f"To give it a result and call nothing, add to `actions`: {{key: {key}, result: ...}}",
            f"To really take it at every test, add {key} to the list in `act`.",
        ]
    run, lines = played.run, expecting.compare(example, played.run)
    lines += [f"The run did not ask {name!r}, which is in `answers`." for name in played.unasked]
    if lines:
        lines += played.remarks
    if lines and (why := run.error or run.note):
        lines += f"Why: {why}".splitlines()
    if lines and run.history and (log := run.history[-1].log):
        lines += ["Log:", *(f"  {line}" for line in log.splitlines()[-_LOG_LINES:])]
    return lines


def _unreachable(job: JobDefinition) -> str | None:
    agent = job["agent"]
    if job["lambda"] and not os.environ.get("AWS_ENDPOINT_URL_LAMBDA"):
        return "examples reach no AWS account: serve the function locally, and set AWS_ENDPOINT_URL_LAMBDA"
    if not agent or agent["base_url"]:
        return None
    if agent["model"].startswith("bedrock:"):
        return "examples reach no AWS account: give the agent a base_url, or a model outside Bedrock"
    if not model_key(job, agent["connection"]):
        return f"these examples call {agent['model']}: put its key in {secrets.variable(agent['connection'])}"
    return None


def _text(lines: list[str]) -> str:
    return "\n".join(line if len(line) <= 500 else f"{line[:500]}..." for line in lines)
