"""The runner's own copy of the app, from which alone it takes code and commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from runbell.config.compiled import JobDefinition
from runbell.config.loader import Config


@dataclass(frozen=True)
class Copy:
    folder: Path
    jobs: dict[str, dict[str, JobDefinition]]
    """By workspace, those that name the pool. One that is being renamed is there under both names."""

    @classmethod
    def of(cls, config: Config, pool: str) -> Self:
        jobs = {
            workspace["name"]: {
                name: job
                for job in workspace["jobs"].values()
                for name in (job["name"], job["renamed_from"])
                if name and job["runner"] == pool
            }
            for workspace in config.workspaces
        }
        return cls(config.folder, {workspace: own for workspace, own in jobs.items() if own})

    def versions(self, workspace: str) -> dict[str, str]:
        return {name: job["version"] for name, job in self.jobs.get(workspace, {}).items()}
