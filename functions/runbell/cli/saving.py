"""`runbell runs ID --save-example FILE`."""

import json
import os
import shlex
from pathlib import Path

from runbell.cli import options, stored_runs
from runbell.cli.errors import Failure, UsageError
from runbell.cli.output import Output
from runbell.cli.target import Target
from runbell.config import loader
from runbell.config.problems import ConfigError
from runbell.project import dotenv
from runbell.testing import example_files


def save_example(out: Output, target: Target, run_id: str | None, file: Path) -> None:
    if run_id is None:
        raise UsageError("--save-example needs a run: runbell runs ID --save-example FILE.")
    if file.suffix.lower() not in example_files.SUFFIXES:
        raise UsageError(f"{file} must end in .yaml, .yml or .json, or `runbell test` would pass it over.")
    stored = stored_runs.read(target, run_id)
    run, job = stored.run, stored.run["job"]
    try:
        _create(file, example_files.written(stored.example, file))
    except FileExistsError as error:
        raise Failure(f"{error.filename} exists, and was left alone: choose another name.") from None
    except (OSError, ValueError) as error:
        raise Failure(f"Cannot save {file}: {getattr(error, 'strerror', None) or error}.") from None
    notes = ["It holds production data: read it, and take out what is private, before you commit it."]
    notes += [*stored.notes, *filter(None, [_unseen(target.me["workspace"], job, file)])]
    expects = "the same result" if run["status"] == "succeeded" else "the run to succeed"
    out.result({"file": str(file), "run": run["id"], "job": job, "notes": notes})
    out.line(f"Saved {file}, which expects {expects}.")
    for note in notes:
        out.line(note)
    replay = [target.command("replay", run["id"])] if run["unresolved"] else []
    if replay:
        out.line("Mend the job until the example passes, deploy, and then replay the run.")
    out.suggest(shlex.join(["runbell", "test", job]), *replay)


def _create(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("xb") as stream:
        try:
            stream.write(content)
            stream.flush()
        except OSError:  # Half a file would be in the way of the next try.
            file.unlink()
            raise


def _unseen(workspace: str, job: str, file: Path) -> str | None:
    """What to do if `runbell test` would not find the file."""
    try:
        with dotenv.applied(path := options.config_path(None)):
            loaded = loader.load(path)
    except (ConfigError, Failure):
        return f"`runbell test` finds it in the folder that the job {job} names as its `examples`."
    examples = {
        each["name"]: each["jobs"][job]["examples"] for each in loaded.workspaces if job in each["jobs"]
    }
    named = [examples[workspace]] if workspace in examples else examples.values()
    folders, file = [(loaded.folder / each).resolve() for each in named if each], file.resolve()
    if any(map(file.is_relative_to, folders)):
        return None
    if folders:
        return f"Move it into {os.path.relpath(folders[0])}, where the job's examples are."
    root = loaded.folder.resolve()
    is_placed = file.parent != root and file.is_relative_to(root)
    folder = file.parent.relative_to(root).as_posix() if is_placed else f"examples/{job}"
    written = json.dumps(folder) if shlex.quote(folder) != folder else folder
    move = "" if is_placed else f", and move the file into {os.path.relpath(root / folder)}"
    return f"The job {job} has no examples yet: add `examples: {written}` to it in runbell.yaml{move}."
