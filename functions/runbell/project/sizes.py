"""Holds an artifact to Lambda's limit, which AWS would otherwise report only halfway through a deploy."""

from collections import Counter
from pathlib import Path

from runbell.project.app import ProjectError

LIMIT = 262_144_000
"""Bytes of a function's code and layers together, unzipped."""
_LISTED = 8


def check(name: str, target: Path, layers: int = 0) -> str:
    """Returns the size in words. `layers` is the bytes of those that the function is given."""
    parts = Counter({"its layer, of runbell.yaml": layers} if layers else {})
    for path in target.rglob("*"):
        if path.is_file():
            top, *below = path.relative_to(target).parts
            parts[f"app/{below[0]}" if top == "app" else top.removesuffix(".libs")] += path.stat().st_size
    said = f"{name} takes {_mb(parts.total())} of the {_mb(LIMIT)} that Lambda allows."
    if parts.total() > LIMIT:
        largest = "".join(f"\n{_mb(size):>11}  {part}" for part, size in parts.most_common(_LISTED))
        fix = "Drop a dependency, keep large files in S3, or move their job to a `lambda` job or a runner."
        raise ProjectError(f"{said} Its largest parts are:{largest}\n{fix}")
    return said


def _mb(size: int) -> str:
    return f"{size / 2**20:.1f} MB"
