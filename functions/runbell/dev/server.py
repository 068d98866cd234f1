"""`runbell dev`: a local stack that shows what it does and follows edits."""

import os
import signal
from pathlib import Path
from urllib.parse import quote

from watchfiles import Change, DefaultFilter, watch

from runbell.config import commands
from runbell.config.problems import ConfigError
from runbell.dev import buckets
from runbell.dev.outside import Outside
from runbell.dev.screen import Screen
from runbell.dev.stack import DevError, Entry, Stack
from runbell.project import dotenv
from runbell.runtime import imports

__all__ = ["DevError", "Stack", "serve"]


def serve(config: Path, port: int = 8080, workers: int = 4, json_output: bool = False) -> None:
    """Run until SIGINT or SIGTERM. Raises `ConfigError` or `DevError` if it cannot start or go on."""
    screen = Screen(json_output)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        with Stack(config, port, workers, on_entry=screen.show) as stack:
            _follow(stack, screen)
    except KeyboardInterrupt:
        screen.show({"message": "stopped", "text": "The scratch state is gone."})


def _follow(stack: Stack, screen: Screen) -> None:
    folder, ordinary = stack.config.folder.resolve(), DefaultFilter()

    def matters(change: Change, path: str) -> bool:
        # Not the files that jobs write as they run.
        relative = os.path.relpath(path, folder)
        is_code = (
            path.endswith((".py", ".md")) and not relative.startswith(".") and ordinary(change, relative)
        )
        return is_code or Path(path) in _named(stack)

    changes = watch(
        folder, watch_filter=matters, rust_timeout=200, yield_on_timeout=True, ignore_permission_denied=True
    )
    next(changes)  # Watching has begun, so no edit after the next line is missed.
    outside = Outside(folder, Path(stack.variables[imports.VARIABLE]))
    outside.follow(_named(stack))
    _announce(stack, screen, _ready(stack))
    for changed in changes:
        if stack.failure:
            raise DevError(stack.failure)
        if outside.changed() or changed:
            ways_in = _ways_in(stack)
            try:
                stack.reload()
            except ConfigError as error:
                screen.show({"message": "failure", "text": f"{error}\nThe last good definitions still run."})
            else:
                outside.follow(_named(stack))
                lines = [str(stack.path), *(each for each in _ways_in(stack) if each not in ways_in)]
                _announce(stack, screen, {"message": "reloaded", "text": "\n".join(lines)})


def _named(stack: Stack) -> set[Path]:
    """The files that the app is made of, besides those that it imports."""
    folder = stack.config.folder
    jobs = [job for workspace in stack.config.workspaces for job in workspace["jobs"].values()]
    specs = (folder / job["spec_path"] for job in jobs if job["spec_path"])
    scripts = (each for job in jobs for each in commands.scripts(job["command"] or [], folder))
    return {each.resolve() for each in (stack.path, folder / dotenv.NAME, *specs, *scripts)}


def _announce(stack: Stack, screen: Screen, entry: Entry) -> None:
    for warning in stack.config.warnings:
        screen.show({"message": "warning", "text": str(warning)})
    screen.show(entry)


def _ways_in(stack: Stack) -> list[str]:
    drops = [
        f"To drop a file in {name}: curl -T FILE {stack.variables['AWS_ENDPOINT_URL']}/{place['bucket']}/"
        + quote(f"{place['prefix'] or ''}NAME{place.get('suffix') or ''}")
        for name, place in buckets.places(stack.config.workspaces)
    ]
    hooks = [
        f"POST {stack.url}/hooks/{workspace['name']}/{name}"
        for workspace in stack.config.workspaces
        for name, source in workspace["sources"].items()
        if source["kind"] == "webhook"
    ]
    return hooks + drops


def _ready(stack: Stack) -> Entry:
    token = {} if os.environ.get("RUNBELL_TOKEN") else {"token": stack.token}
    emulator = stack.variables["AWS_ENDPOINT_URL"]
    lines = [
        f"Runbell is at {stack.url}, with its console at {stack.url}/console"
        + (f"#token={stack.token}" if token else ""),
        *_ways_in(stack),
        f"AWS is emulated at {emulator}. To use it: AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test "
        f"aws --region {stack.variables['AWS_REGION']} --endpoint-url {emulator} s3 ls",
        f"export RUNBELL_URL={stack.url}" + (f" RUNBELL_TOKEN={stack.token}" if token else ""),
        "State is scratch: it is kept in an emulator, and is gone when you stop with Ctrl-C.",
    ]
    return {"message": "ready", "url": stack.url, "emulator": emulator, **token, "text": "\n".join(lines)}
