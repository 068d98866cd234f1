"""Keeps a job from taking its actions. Which keys production has taken cannot be known here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from unittest.mock import patch

from runbell.core.runs import actions
from runbell.jobs.attempt import Attempt
from runbell.runtime.protocol import Claim


@contextmanager
def actions_held(but: Sequence[str]) -> Iterator[list[str]]:
    """Yields the keys at which runs were stopped. `but` are keys, or globs of them, that may be taken."""
    held: list[str] = []
    begin = Attempt.begin_action

    def guarded(attempt: Attempt, name: str, repeatable: bool, arguments: str) -> Claim:
        [stored] = actions.of_run(attempt.facts.engine, attempt.facts.run, [name])
        if stored.get("state") == "done" or any(name == each or fnmatchcase(name, each) for each in but):
            return begin(attempt, name, repeatable, arguments)
        held.append(name)
        return {"leave": {"kind": "escalated", "error": f"it was stopped before the action {name!r}"}}

    with patch.object(Attempt, "begin_action", guarded):
        yield held
