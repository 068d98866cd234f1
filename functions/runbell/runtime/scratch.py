"""A folder that a job's process may make, and which its supervisor removes however the process ends."""

import fcntl
import os
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path

VARIABLE = "RUNBELL_PROCESS_FOLDER"
_PREFIX = "runbell-scratch-"
_YOUNG = 60
"""Seconds for which a folder may be without its lock, as it is made first."""
_LONGEST = 256
"""Characters of a path within the folder. A far longer one is too much for the system, and for `rmtree`."""


def path(mark: str) -> str:
    return os.path.join(tempfile.gettempdir(), _PREFIX + mark)


def make() -> Path:
    """This process's own. It stays locked for as long as the process lives."""
    folder = Path(os.environ[VARIABLE])
    _remove_abandoned(folder.parent)
    folder.mkdir(0o700)
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    return folder


def _remove_abandoned(within: Path) -> None:
    """Lambda keeps /tmp when it kills every process for want of memory, and a machine may lose power."""
    for folder in within.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # It is in use, or has just gone.
            held = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                found = os.fstat(held)
                if found.st_uid == os.getuid() and found.st_mtime < time.time() - _YOUNG:
                    fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(str(folder))
            finally:
                os.close(held)


def remove(folder: str) -> None:
    # Some tools, such as Go, leave folders that cannot be written, and so cannot be emptied.
    locked = [folder]
    while locked:
        with suppress(OSError):
            if stat.S_ISDIR(os.lstat(each := locked.pop()).st_mode):
                os.chmod(each, 0o700)
                if len(each) > len(folder) + _LONGEST:
                    os.rename(each, nearer := os.path.join(folder, os.urandom(12).hex()))
                    each = nearer
                locked += [entry.path for entry in os.scandir(each) if entry.is_dir(follow_symlinks=False)]
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
