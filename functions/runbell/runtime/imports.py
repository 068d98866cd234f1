"""Tells `runbell dev` which files a job has imported, so that it follows edits to them wherever they are."""

import json
import os
import sys

VARIABLE = "RUNBELL_IMPORTS"
"""Names the file that gets a line for each. Only `runbell dev` sets it."""
_NOT_EDITED = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)
_noted: set[str] = set()


def note() -> None:
    if not (path := os.environ.get(VARIABLE)):
        return
    names = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    new = {name for name in names if isinstance(name, str)} - _noted
    _noted.update(new)
    own = (each for each in new if not each.startswith(_NOT_EDITED) and "site-packages" not in each)
    if lines := [json.dumps([os.path.abspath(each), stamp(each)]) + "\n" for each in own]:
        with open(path, "a") as file:
            file.write("".join(lines))


def stamp(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None
