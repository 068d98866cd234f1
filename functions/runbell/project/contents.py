"""Which files of the app's folder go to the worker."""

import ast
import glob
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from runbell.config import commands
from runbell.config.code import App
from runbell.config.loader import Config
from runbell.project.app import ProjectError
from runbell.project.ignored import Git

_NOT_JOB_CODE = ("__pycache__", "node_modules", "samconfig.toml", "uv.lock")


@dataclass
class Contents:
    """Paths are under the app's folder, as jobs know them: a link is replaced by what it leads to."""

    files: list[Path] = field(default_factory=list)
    ignored: list[Path] = field(default_factory=list)  # A folder stands for all that is in it.


def select(config: Config) -> Contents:
    """Raises ProjectError if git ignores a file that the app cannot do without."""
    with TemporaryDirectory() as scratch:
        git, folder = Git(Path(scratch)), config.folder
        if not (folder / ".git").exists() and git.ignored(folder.parent, [folder.name]):
            raise ProjectError(
                f"git ignores all of {folder}, so the build cannot tell its code from its secrets. "
                "Take it out of the .gitignore above it, or run `git init` in it."
            )
        walk = _Walk(git, set(_included(config)))
        walk.enter(folder, (), hidden=False)
    found = walk.found
    gone, kept = set(found.ignored), set(found.files)
    lost = [each for each in _needed(config) if each not in kept and gone & {each, *each.parents}]
    if names := ", ".join(sorted(each.relative_to(folder).as_posix() for each in lost)):
        raise ProjectError(
            f"The app needs {names}, which git ignores, so the build would leave it out. "
            f"Stop ignoring it, or add this to runbell.yaml: include: [{names}]"
        )
    if names := ", ".join(sorted(each.relative_to(folder).as_posix() for each in _scripts(config) - kept)):
        raise ProjectError(
            f"A command runs {names}, which the build would leave out, as it is hidden or git ignores it. "
            f"Move it, or add this to runbell.yaml: include: [{names}]"
        )
    return found


def _scripts(config: Config) -> set[Path]:
    """Those of the commands that the worker runs. A runner has its own copy of the app."""
    jobs = (job for each in config.workspaces for job in each["jobs"].values() if not job["runner"])
    return {path for job in jobs for path in commands.scripts(job["command"] or [], config.folder)}


def _included(config: Config) -> Iterator[Path]:
    for pattern in config.include:
        found = glob.glob(pattern, root_dir=config.folder, recursive=True)
        # For `folder/**`, Python 3.11 gives the folder even if there is none.
        if not (matches := [each for each in found if (config.folder / each).exists()]):
            raise ProjectError(
                f"include: {pattern!r} matches nothing in {config.folder}. Make them first, or remove it."
            )
        yield from (config.folder / each for each in matches)


class _Walk:
    def __init__(self, git: Git, included: set[Path]) -> None:
        self.git, self.included, self.found = git, included, Contents()
        self.on_the_way = {above for each in included for above in each.parents}

    def enter(self, folder: Path, above: tuple[Path, ...], hidden: bool) -> None:
        """In a folder that is `hidden`, only what is included counts."""
        real = folder.resolve()
        if any(each.is_relative_to(real) for each in above):
            raise ProjectError(f"The link {folder} leads to a folder that holds it. Remove it, or ignore it.")
        entries = sorted(folder.iterdir())
        whole = not self.included.isdisjoint((folder, *folder.parents))
        ignored = set() if whole else self.git.ignored(real, [each.name for each in entries])
        for path in entries:
            named = path in self.included
            skipped = path.name == "__pycache__" or (not named and (hidden or _is_tooling(path)))
            if not (skipped or named or whole) and (path.name in ignored or self._leads_to_ignored(path)):
                self.found.ignored.append(path)
                skipped = True
            if path.is_dir():
                if not skipped or (path in self.on_the_way and path.name != "__pycache__"):
                    self.enter(path, (*above, real), skipped)
            elif not skipped and path.is_file():
                self.found.files.append(path)
            elif not skipped and not path.exists():
                raise ProjectError(f"The link {path} leads nowhere. Mend it, remove it or ignore it.")

    def _leads_to_ignored(self, path: Path) -> bool:
        if not (path.is_symlink() and path.exists()):
            return False
        target = path.resolve()
        return bool(target.name and self.git.ignored(target.parent, [target.name]))


def _is_tooling(path: Path) -> bool:
    return path.name.startswith(".") or path.name in _NOT_JOB_CODE or (path / "pyvenv.cfg").exists()


def _needed(config: Config) -> set[Path]:
    """The specs, the modules that the definitions name, and those that they import whatever happens."""
    app, modules, seen = App(config.folder), list(config.modules), set()
    specs = (job["spec_path"] for each in config.workspaces for job in each["jobs"].values())
    needed = {config.folder / spec for spec in specs if spec and ".." not in Path(spec).parts}
    while modules:
        if (name := modules.pop()) and name not in seen:
            seen.add(name)
            modules.append(name.rpartition(".")[0])
            if path := app.find(name):
                needed.add(path)
                modules += _imports(path, path.parent.relative_to(config.folder).parts)
    return needed


def _imports(path: Path, package: tuple[str, ...]) -> Iterator[str]:
    """An import under `try` or `if`, as of someone's local settings, may be meant to fail."""
    with suppress(SyntaxError, ValueError, RecursionError):  # The compiler has warned of it.
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = package[: len(package) + 1 - node.level] if node.level else ()
                yield from (".".join(filter(None, (*base, node.module, each.name))) for each in node.names)
