"""The `runbell` command. Its modules import what is slow to load inside the commands that need it."""

import sys
from collections.abc import Sequence

_DEV_EXTRA = (
    "cron_descriptor",
    "dotenv",
    "httpx2",
    "mcp",
    "ministack",
    "moto",
    "rich",
    "typer",
    "uvicorn",
    "watchfiles",
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Always ends in `SystemExit`."""
    try:
        from runbell.cli.app import build

        build().main(arguments, prog_name="runbell")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _DEV_EXTRA:
            raise
        sys.exit(f"The runbell command needs the dev extra ({error.name} is missing). {_how_to_install()}")


def _how_to_install() -> str:
    from runbell.project.app import ProjectError, origin

    try:
        return f'Run: pip install "runbell[dev] @ {origin()}"'
    except ProjectError:
        return 'In a clone of Runbell, run: pip install ".[dev]"'
