"""Sums up runs, so that four hundred failures read as the two or three causes that they have."""

import re
from collections import Counter
from collections.abc import Iterable

from runbell.cli.output import Item, state

_READ = 500
# What differs between two runs with one cause. Earlier patterns win.
_VARYING = {
    "time": r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*(?:Z|[+-]\d\d:?\d\d)?)?",
    "email": r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+",
    "id": r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-f]+\b"
    r"|\b[a-z]{2,8}_(?-i:(?=[a-z]*[A-Z0-9]))[a-z0-9]{8,}\b"
    r"|\b(?=[a-z_]*\d)(?=\d*[a-z_])\w{8,}\b",
    "n": r"(?<![a-z\d])\d+(?:[.,]\d+)*",
}
# An HTTP status or an errno is the cause itself, as is the name of the exception.
_KEPT = (
    r"^\w+(?=:)|\b(?:http|status|code|error|errno|answered|returned)[ :=(]{1,3}\d{1,3}\b"
    r"|\b[45]\d\d(?= (?-i:[A-Z][a-z]))"
)
_PARTS = "|".join(f"(?P<{name}>{pattern})" for name, pattern in ({"kept": _KEPT} | _VARYING).items())


def normalise(error: str) -> str:
    first = error[:_READ].strip().partition("\n")[0].strip()
    return re.sub(_PARTS, lambda found: found["kept"] or f"<{found.lastgroup}>", first, flags=re.IGNORECASE)


def group(runs: Iterable[Item], by: str) -> list[Item]:
    """The largest first. `runs` are newest first, so each sample is its group's latest."""
    groups: dict[tuple[str, str], Item] = {}
    for run in runs:
        if by == "error" and not run["error"] and run["status"] not in ("dead", "escalated"):
            continue
        value = normalise(run["error"] or run["note"] or "") if by == "error" else run[by]
        blank = {"status": run["status"], "reason": run["reason"], by: value, "count": 0}
        latest = {"sample": run["id"], "sample_error": run["error"], "last_at": run["created_at"]}
        found = groups.setdefault((state(run), value), blank | {"triggers": Counter()} | latest)
        found["count"] += 1
        found["triggers"][run["trigger"]] += 1
        found["first_at"] = run["created_at"]
    return sorted(groups.values(), key=lambda each: -each["count"])
