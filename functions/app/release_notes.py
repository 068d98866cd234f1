#!/usr/bin/env python3
"""A command job: lists what a release changed, from a fresh checkout. It needs only Python and git."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

CHECKOUT = os.environ["RUNBELL_SCRATCH"]
LISTED = 500


def git(*arguments: str) -> str:
    """What git says of an error goes to the log, and its last line becomes the attempt's error."""
    done = subprocess.run(["git", "-C", CHECKOUT, *arguments], stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout.decode(errors="replace")


def notes(data: Any) -> dict[str, Any]:
    git("clone", "--quiet", "--", os.environ["REPOSITORY"], ".")
    tag = data.get("tag") if isinstance(data, dict) else None
    # The event comes from outside, so only the name of a real tag is ever handed to git.
    if tag not in git("tag").splitlines():
        return {"fail": f"the repository has no tag {tag!r}"}
    git("checkout", "--quiet", f"refs/tags/{tag}")
    earlier = git("tag", "--merged", "HEAD", "--no-contains", "HEAD").splitlines()
    changes = git(
        "log", "--no-merges", "--format=%s", "HEAD", *(f"^refs/tags/{each}" for each in earlier), "--"
    )
    subjects = changes.splitlines()
    return {"result": {"tag": tag, "commits": len(subjects), "changes": subjects[:LISTED]}}


if __name__ == "__main__":
    reply = notes(json.load(sys.stdin.buffer)["event"]["data"])
    Path(os.environ["RUNBELL_REPLY"]).write_text(json.dumps(reply))
