"""`runbell dev`: a local stack that shows what it does and follows edits."""

import os
import signal
from pathlib import Path

from watchfiles import Change, DefaultFilter, watch

from runbell.config import commands
from runbell.config.problems import ConfigError
from runbell.dev.screen import Screen
from runbell.dev.stack import DevError, Entry, Stack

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
        jobs = [job for workspace in stack.config.workspaces for job in workspace["jobs"].values()]
        named = {(folder / job["spec_path"]).resolve() for job in jobs if job["spec_path"]}
        named |= {each.resolve() for job in jobs for each in commands.scripts(job["command"] or [], folder)}
        relative = os.path.relpath(path, folder)
        wanted = path.endswith((".py", ".md")) or Path(path) in named or relative == stack.path.name
        return wanted and not relative.startswith(".") and ordinary(change, relative)

    changes = watch(
        folder, watch_filter=matters, rust_timeout=200, yield_on_timeout=True, ignore_permission_denied=True
    )
    next(changes)  # Watching has begun, so no edit after the next line is missed.
    _announce(stack, screen, _ready(stack))
    for changed in changes:
        if stack.failure:
            raise DevError(stack.failure)
        if changed:
            try:
                stack.reload()
            except ConfigError as error:
                screen.show({"message": "failure", "text": f"{error}\nThe last good definitions still run."})
            else:
                _announce(stack, screen, {"message": "reloaded", "text": str(stack.path)})


def _announce(stack: Stack, screen: Screen, entry: Entry) -> None:
    for warning in stack.config.warnings:
        screen.show({"message": "warning", "text": str(warning)})
    screen.show(entry)


def _ready(stack: Stack) -> Entry:
    token = {} if os.environ.get("RUNBELL_TOKEN") else {"token": stack.token}
    hooks = [
        f"POST {stack.url}/hooks/{workspace['name']}/{name}"
        for workspace in stack.config.workspaces
        for name, source in workspace["sources"].items()
        if source["kind"] == "webhook"
    ]
    lines = [
        f"Runbell is at {stack.url}, with its console at {stack.url}/console"
        + (f"#token={stack.token}" if token else ""),
        *hooks,
        f"export RUNBELL_URL={stack.url}" + (f" RUNBELL_TOKEN={stack.token}" if token else ""),
        "State is scratch: it is kept in an emulator, and is gone when you stop with Ctrl-C.",
    ]
    return {"message": "ready", "url": stack.url, **token, "text": "\n".join(lines)}
