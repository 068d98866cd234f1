"""`runbell test`: past events with known answers, run in the harness."""

import copy
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from random import Random

from runbell.aws.writes import Put, key_of
from runbell.config.compiled import JobDefinition, TriggerDefinition, WorkspaceDefinition
from runbell.config.loader import Config, load
from runbell.config.problems import suggest
from runbell.config.triggers import compile_trigger
from runbell.core.delivery import endpoints
from runbell.core.deploy import apply
from runbell.core.intake import emits, events
from runbell.core.operate.views import RunInFull
from runbell.core.store import keys, run_items, secrets, sources
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Refused
from runbell.parsing.draft import Draft
from runbell.testing import cloud, example_files, modules
from runbell.testing.example_files import Example
from runbell.testing.following import Follower
from runbell.testing.harness import Harness

_LOG_LINES = 15
_KEYS = {
    "json": (),
    "claude": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
    "codex": ("CODEX_API_KEY", "OPENAI_API_KEY"),
}
"""The variables in which a command's tool looks for its model's key."""
_Chosen = list[tuple[WorkspaceDefinition, JobDefinition]]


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
    with Harness(config_path) as harness:
        bench = _Bench(harness, loaded, chosen)
        return [result for workspace, each in chosen for result in bench.run_job(workspace, each)]


def _choose(loaded: Config, name: str | None) -> _Chosen:
    jobs = [(workspace, job) for workspace in loaded.workspaces for job in workspace["jobs"].values()]
    names = [job["name"] for _, job in jobs]
    if name is not None and name not in names:
        raise ExamplesError(f"There is no job {name!r}: {suggest(name, names)}")
    chosen = [(workspace, job) for workspace, job in jobs if job["examples"] and name in (None, job["name"])]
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


class _Bench:
    """One harness for all the examples. Before each, its table and its clock are put back."""

    def __init__(self, harness: Harness, loaded: Config, chosen: _Chosen) -> None:
        self._harness, self._folder, self._start = harness, loaded.folder, harness.now
        for workspace in loaded.workspaces:
            for trigger in workspace["triggers"].values():
                trigger.update({"cooldown": None, "debounce": None, "rate": []})
        for workspace, job in chosen:
            for each in _with_consumers(workspace, job):
                self._provide(workspace, each)
        apply.definitions(harness.engine, loaded.workspaces)
        self._table = cloud.backing(harness.engine.table.name)
        self._items = copy.deepcopy(self._table.items)

    def _provide(self, workspace: WorkspaceDefinition, job: JobDefinition) -> None:
        """Stand-ins for the job's connections and endpoints, and for a trigger if it has none."""
        engine, name = self._harness.engine, workspace["name"]
        for secret in job["connections"]:
            self._harness.set_secret(secret, _model_key(job, secret) or f"dummy-value-of-{secret}", name)
        local = replace(engine, settings={**engine.settings, "RUNBELL_LOCAL": "1"})
        for endpoint in job["endpoints"]:
            if endpoints.id_of(engine, name, endpoint) is None:  # Nothing is ever delivered to it.
                endpoints.create(local, name, endpoint, "http://127.0.0.1/unused", None, by="examples")
        if not _triggers(workspace, job):
            spare = f"example-{keys.digest(job['name'], 8)}"
            written = {"job": job["name"], "cron": "@yearly"}
            workspace["triggers"][spare] = compile_trigger(spare, written, dict(workspace))

    def run_job(self, workspace: WorkspaceDefinition, job: JobDefinition) -> Iterator[Result]:
        examples = str(job["examples"])
        folder = self._folder / examples
        files = _files(folder)
        if problem := _unreachable(job) if files else "the folder has no .json, .yaml or .yml file":
            yield Result(job["name"], examples, False, _text([f"{examples}: {problem}"]))
            return
        for path in files:
            name = Path(examples, path.relative_to(folder)).as_posix()
            try:
                example = example_files.read(path)
                lines = self._run(workspace, *_aim(workspace, job, example), example)
            except ValueError as error:
                lines = [f"{name}: {error}"]
            yield Result(job["name"], name, not lines, _text(lines))

    def _run(
        self, workspace: WorkspaceDefinition, trigger: TriggerDefinition, draft: Draft, example: Example
    ) -> list[str]:
        self._table.items = copy.deepcopy(self._items)
        self._harness.now = self._start if draft.time is None else draft.time
        engine = replace(self._harness.engine, cache={}, random=Random(0))
        stream = keys.stream(trigger["source"] or trigger["name"], direct=not trigger["source"])
        event = events.build(engine, workspace["name"], stream, draft, workspace["retention"])
        new = run_items.new(engine, event, trigger, event["sk"])
        engine.table.write(Put(key_of(event), event), Put(key_of(new), new))
        for later in example.events:  # A wait takes an event that came before it began.
            _send(engine, workspace["name"], later)
        follower = Follower(self._harness, engine, example)
        with modules.importing_from(self._folder):  # Anew, so that no global lasts from one to the next.
            run = follower.follow(new)
        return _judge(example, RunInFull.read(engine, run), follower)


def _send(engine: Engine, workspace: str, event: example_files.Later) -> None:
    try:
        source = sources.named(engine, workspace, event.source)
        emits.accept(engine, source, [event.draft("event")], source.retention)
    except Refused as refusal:
        raise ValueError(f"events: {refusal}") from None


def _with_consumers(workspace: WorkspaceDefinition, job: JobDefinition) -> list[JobDefinition]:
    """The job, and those that may be given the cases of its maps."""
    queues = {name for name, source in workspace["sources"].items() if source["kind"] == "queue"}
    consumers = {each["job"] for each in workspace["triggers"].values() if each["source"] in queues}
    return [job, *(each for name, each in workspace["jobs"].items() if name in consumers)]


def _model_key(job: JobDefinition, secret: str) -> str | None:
    """A model cannot be called without its real key. No other secret is ever real."""
    own = {name for variable, name in job["secret_env"].items() if variable in _KEYS[job["protocol"]]}
    if secret in own or (job["agent"] and job["agent"]["connection"] == secret):
        return os.environ.get(secrets.variable(secret))
    return None


def _unreachable(job: JobDefinition) -> str | None:
    agent = job["agent"]
    if job["lambda"] and not os.environ.get("AWS_ENDPOINT_URL_LAMBDA"):
        return "examples reach no AWS account: serve the function locally, and set AWS_ENDPOINT_URL_LAMBDA"
    if not agent or agent["base_url"]:
        return None
    if agent["model"].startswith("bedrock:"):
        return "examples reach no AWS account: give the agent a base_url, or a model outside Bedrock"
    if not _model_key(job, agent["connection"]):
        return f"these examples call {agent['model']}: put its key in {secrets.variable(agent['connection'])}"
    return None


def _triggers(workspace: WorkspaceDefinition, job: JobDefinition) -> dict[str, TriggerDefinition]:
    return {name: each for name, each in workspace["triggers"].items() if each["job"] == job["name"]}


def _aim(
    workspace: WorkspaceDefinition, job: JobDefinition, example: Example
) -> tuple[TriggerDefinition, Draft]:
    """The trigger that the example names, else the job's first that wants the event, else its first."""
    triggers, event = _triggers(workspace, job), example.event
    if example.trigger is not None and example.trigger not in triggers:
        raise ValueError(f"the job has no trigger {example.trigger!r}: {suggest(example.trigger, triggers)}")
    there = [each for name, each in triggers.items() if event.source in (None, each["source"] or name)]
    if not there:
        raise ValueError(f"no trigger of the job has the source {event.source!r}")

    def wants(trigger: TriggerDefinition) -> bool:
        if not trigger["source"] or event.type == "schedule":
            return not trigger["source"] and event.type == "schedule"
        seen = event.model_dump() | {"type": event.type or "event", "source": trigger["source"]}
        return events.match(sources.route_of(trigger), seen) == {}

    trigger = triggers.get(example.trigger or "") or next(filter(wants, there), there[0])
    return trigger, event.draft("event" if trigger["source"] else "schedule")


def _judge(example: Example, run: RunInFull, follower: Follower) -> list[str]:
    lines = example_files.compare(example, run)
    lines += [f"The run did not ask {name!r}, which is in `answers`." for name in follower.unasked]
    if lines:
        lines += follower.remarks
    if lines and (why := run.error or run.note):
        lines += f"Why: {why}".splitlines()
    if lines and run.history and (log := run.history[-1].log):
        lines += ["Log:", *(f"  {line}" for line in log.splitlines()[-_LOG_LINES:])]
    return lines


def _text(lines: list[str]) -> str:
    return "\n".join(line if len(line) <= 500 else f"{line[:500]}..." for line in lines)
