"""Loads runbell.yaml: one compiled workspace per document, or every problem at once."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runbell.config.code import App
from runbell.config.jobs import compile_job
from runbell.config.models import Job, Monitor, Source, Workspace
from runbell.config.problems import ConfigError, Place, Problem, problem, show
from runbell.config.reading import read_documents
from runbell.config.sources import compile_monitor, compile_source
from runbell.config.triggers import build_trigger, check_reference, compile_budget
from runbell.config.validation import check_name, validate
from runbell.parsing.times import SECOND

WORKER_SECONDS = range(60, 1801)
_SECTIONS = ("sources", "jobs", "triggers", "monitors")


@dataclass(frozen=True)
class Config:
    workspaces: list[Any]
    """Each is a `compiled.WorkspaceDefinition`."""
    warnings: list[Problem]
    folder: Path
    worker_seconds: int
    """The worker's timeout, against which the triggers' were checked."""
    modules: set[str]
    """Those that hold a handler or a tool."""
    include: list[str]
    """The globs of every workspace. They share one worker."""


def load(path: str | os.PathLike[str], *, environ: Mapping[str, str] = os.environ) -> Config:
    seconds = environ.get("RUNBELL_WORKER_TIMEOUT", "900")
    if seconds not in map(str, WORKER_SECONDS):
        fix = f"Give it in seconds, from {WORKER_SECONDS[0]} to {WORKER_SECONDS[-1]}, as WorkerTimeout takes."
        raise ConfigError([Problem("", 0, f"RUNBELL_WORKER_TIMEOUT is {show(seconds)}", fix)])
    worker_timeout = int(seconds) * SECOND
    root = Place(os.fspath(path))
    app = App(Path(path).parent.resolve())
    workspaces = []
    first_lines: dict[str, int] = {}
    for data, place in read_documents(Path(path), environ, root):
        if not isinstance(data, dict):
            place.error(f"expected a mapping, not {show(data)}", "start with sources:, jobs: or triggers:")
            continue
        workspaces.append(_workspace(data, app, worker_timeout, place))
        written = data.get("workspace")
        name, here = "default" if written is None else str(written), place.at("workspace")
        if name in first_lines:
            message = f"duplicate workspace {show(name)}, first defined on line {first_lines[name]}"
            here.error(message, "give each document its own `workspace`, or join them")
        first_lines.setdefault(name, here.line)
    if root.errors:
        raise ConfigError(root.errors)
    if not workspaces:
        raise ConfigError([problem(root.file, 1, "the file is empty", "add sources, jobs and triggers")])
    return Config(workspaces, root.warnings, app.folder, int(seconds), app.named, app.include)


def _workspace(data: dict[str, Any], app: App, worker_timeout: int, place: Place) -> dict[str, Any]:
    """Each entry is validated alone, so that one mistake hides no other. An invalid one compiles to None."""
    top = {key: value for key, value in data.items() if key not in _SECTIONS}
    settings = validate(Workspace, top, place) or _lenient_settings(top)
    owner = settings.owner
    app.include += settings.include
    workspace: dict[str, Any] = {
        "name": settings.workspace,
        "owner": owner,
        "env": settings.env,
        "budget": compile_budget(settings.budget),
        "min_interval": settings.min_interval,
        "retention": settings.retention,
        **{section: {} for section in _SECTIONS},
    }
    for name, fields, here in _entries(data, "sources", place):
        source = validate(Source, fields, here)
        workspace["sources"][name] = source and compile_source(name, source, owner, app, here)
    for name, fields, here in _entries(data, "jobs", place):
        job = validate(Job, fields, here)
        workspace["jobs"][name] = job and compile_job(name, job, owner, settings.env, app, here)
        for awaited in job.waits_on if job else ():
            check_reference("source", awaited, workspace, here.at("waits_on"))
    for name, fields, here in _entries(data, "triggers", place):
        workspace["triggers"][name] = build_trigger(name, fields, workspace, worker_timeout, here)
    for name, fields, here in _entries(data, "monitors", place):
        if name in workspace["triggers"]:
            here.error("a trigger has this name too, and the two would share one alert", "Rename one")
        monitor = validate(Monitor, fields, here)
        workspace["monitors"][name] = monitor and compile_monitor(name, monitor, owner, here)
    for section in ("sources", "jobs", "triggers"):
        _check_renames(workspace[section], place.at(section))
    owners = {entry["owner"] for section in _SECTIONS for entry in workspace[section].values() if entry}
    readers = {each for trigger in workspace["triggers"].values() if trigger for each in trigger["report_to"]}
    return workspace | {"people": sorted(filter(None, {owner, *owners, *readers, *settings.people}))}


def _check_renames(entries: dict[str, Any], place: Place) -> None:
    heirs: dict[str, str] = {}
    for name, entry in entries.items():
        if old := entry and entry["renamed_from"]:
            here = place.at(name, "renamed_from")
            if old == name:
                here.error("it is renamed from itself", "give the name that it had before")
            elif old in entries:
                here.error(
                    f"{old!r} is still in use", "use that name again only after renamed_from is removed"
                )
            elif heirs.setdefault(old, name) != name:
                here.error(f"{heirs[old]!r} is renamed from {old!r} too", "keep it on only one")


def _lenient_settings(top: dict[str, Any]) -> Workspace:
    """The settings that are valid by themselves, so that the sections can still be checked."""
    known = {key: top[key] for key in Workspace.known_keys() if key in top}
    valid = {key: value for key, value in known.items() if validate(Workspace, {key: value}, Place())}
    return Workspace.model_validate(({"min_interval": "1m"} if "min_interval" in top else {}) | valid)


def _entries(data: dict[str, Any], section: str, place: Place) -> Iterator[tuple[str, Any, Place]]:
    entries = data.get(section)
    if isinstance(entries, dict):
        for name, fields in entries.items():
            here = place.at(section, name)
            check_name(name, here)
            yield name, fields, here
    elif entries is not None:
        place.at(section).error(f"expected a mapping, not {show(entries)}", "write each as `name: {...}`")
