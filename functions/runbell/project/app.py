"""Starts an app from the scaffold, and keeps the files that Runbell owns in it up to date."""

import difflib
import hashlib
import json
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.metadata import distribution, version
from pathlib import Path

from runbell.parsing.text import decode

SCAFFOLD = Path(__file__).with_name("scaffold")
SCHEMA = "runbell.schema.json"
NESTED = "automation"
"""The app's folder within a SAM project."""
HOW_TO_NEST = f"""This is a SAM project, and none of its own files was changed.
`make deploy` in {NESTED} gives Runbell a stack of its own.
To make it part of yours instead, add this to your template's Resources:

  Runbell:
    Type: AWS::Serverless::Application
    Properties:
      Location: {NESTED}/template.yaml

Then: sam build --build-in-source && sam deploy --capabilities CAPABILITY_IAM CAPABILITY_AUTO_EXPAND
"""
_OF_SAM = (
    "template.yaml",
    "template.yml",
    "template.json",
    "samconfig.toml",
    "samconfig.yaml",
    "samconfig.yml",
)
_STAMPED = ("template.yaml", "runbell.mk")
_STAMP = re.compile(r"# Written by runbell \S+ \(sha256 (\w+)\)[^\n]*\n")
_DEPENDENCY = re.compile(r'("runbell(?:\[[\w, ]+\])? @ )[^"]+(")')


class ProjectError(Exception):
    """Something that the user can put right; the message says how."""


@dataclass
class Upgrade:
    version: str
    replaced: list[str] = field(default_factory=list)
    diffs: dict[str, str] = field(default_factory=dict)  # of edited files, which are left as they are


def home_in(folder: Path) -> Path:
    """Where an app lives. A SAM project has a template, and often a Makefile and more, of its own."""
    is_sam = any((folder / name).exists() for name in _OF_SAM) and not (folder / "runbell.mk").exists()
    return folder / NESTED if is_sam else folder


def init(folder: Path | str, source: str | None = None) -> list[Path]:
    """Write a new app and return its files. `source` is the URL to install Runbell from."""
    project, folder = Path(folder), home_in(Path(folder))
    name = re.sub(r"[^a-z0-9]+", "-", project.resolve().name.lower()).strip("-")
    stack = "runbell-" + name[:40].rstrip("-") if name and name != "runbell" else "runbell-app"
    files = {
        path.relative_to(SCAFFOLD / "app").as_posix().removesuffix(".in"): _read(path).replace("NAME", stack)
        for path in sorted((SCAFFOLD / "app").rglob("*.in"))
    }
    files[".gitignore"] = files.pop("gitignore")
    files["pyproject.toml"] = _depend_on(source or origin(), files["pyproject.toml"])
    files["samconfig.toml"] = _read(SCAFFOLD / "samconfig.toml").replace('"runbell', f'"{stack}')
    files |= {name: _stamped(name) for name in _STAMPED} | {SCHEMA: _schema()}
    if folder != project:
        files["tests/conftest.py"] = _read(SCAFFOLD / "conftest.py.in")
    _check_room(folder, files, must_be_empty=folder != project)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        _write(folder / name, text)
    return [folder / name for name in files]


def _check_room(folder: Path, names: Collection[str], must_be_empty: bool) -> None:
    """Before anything is written, so that a refusal leaves no half of an app."""
    fix = "Name a new or empty folder."
    for each in sorted({folder / above for name in names for above in Path(name).parents}):
        if os.path.lexists(each) and not each.is_dir():
            raise ProjectError(f"{each} is a file. {fix}")
    if must_be_empty and folder.exists():  # What the project keeps there would be deployed with the jobs.
        names = sorted(os.listdir(folder))[:10]
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise ProjectError(f"{folder} already has {', '.join(taken)}. {fix}")


def upgrade(folder: Path | str = ".", source: str | None = None, force: bool = False) -> Upgrade:
    """Bring an app to the installed version. An edited file is replaced only with `force`."""
    folder = home_in(Path(folder))
    if not all((folder / name).is_file() for name in ("pyproject.toml", *_STAMPED)):
        raise ProjectError(f"{folder} is not an app made by `runbell init`. Run this in the app's folder.")
    wanted = {name: _stamped(name) for name in _STAMPED} | {
        SCHEMA: _schema(),
        "pyproject.toml": _depend_on(source or origin(), _read(folder / "pyproject.toml")),
    }
    done = Upgrade(version("runbell"))
    for name, new in wanted.items():
        old = _read(folder / name) if (folder / name).exists() else ""
        if old == new:
            continue
        if name in _STAMPED and _edited(old) and not force:
            lines = difflib.unified_diff(old.splitlines(True), new.splitlines(True), name, f"{name} (new)")
            done.diffs[name] = "".join(lines)
        else:
            _write(folder / name, new)
            done.replaced.append(name)
    return done


def origin() -> str:
    """Where this package was installed from. Its bare name could be anybody's on a public index."""
    recorded = distribution("runbell").read_text("direct_url.json")
    if not recorded:
        raise ProjectError(
            "Runbell was not installed from a path or URL. Give its source, such as git+https://..."
        )
    origin = json.loads(recorded)
    url: str = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"{url}#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else url


def _depend_on(source: str, pyproject: str) -> str:
    url = source if "://" in source else Path(source).resolve().as_uri()
    return _DEPENDENCY.sub(lambda found: found[1] + json.dumps(url)[1:-1] + found[2], pyproject)


def _stamped(name: str) -> str:
    text = _read(SCAFFOLD / name)
    return f"# Written by runbell {version('runbell')} (sha256 {_digest(text)}). Do not edit.\n{text}"


def _edited(text: str) -> bool:
    stamp = _STAMP.match(text)
    return not stamp or stamp[1] != _digest(text[stamp.end() :])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _schema() -> str:
    from runbell.config.schema import json_schema  # pydantic is slow to load

    return json.dumps(json_schema(), indent=2) + "\n"


def _read(path: Path) -> str:
    # A byte-order mark or CRLF, added by an editor or by git, is not an edit.
    return decode(path.read_bytes(), "surrogateescape")


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="surrogateescape")
