"""What is left to do about an ended run, which depends on the other runs of its event."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from runbell.core.runs import actions
from runbell.core.runs.replays import Family, is_alone
from runbell.core.store import states
from runbell.core.store.engine import Engine
from runbell.core.store.records import Action, Run

Todo = Literal["replay", "replay_again", "settle", "replaying", "dismiss", "replaced"]
"""`dismiss` is for a run whose replay was dismissed. A later run stands for the event of one `replaced`."""

REPLAYABLE: tuple[Todo, ...] = ("replay", "replay_again")


class Words(NamedTuple):
    counted: str
    """To follow a number of events."""
    task: str | None
    """What a person is to do about one."""


WORDS: dict[Todo, Words] = {
    "replay": Words("to replay", "replay or dismiss it"),
    "replay_again": Words("to replay again", "replay or dismiss it"),
    "settle": Words("to settle", "settle its action"),
    "replaying": Words("being replayed", None),
    "dismiss": Words("to dismiss, as the replay was", "dismiss it"),
    "replaced": Words("replaced by a later run", None),
}


@dataclass(frozen=True)
class Standing:
    run: Run
    todo: Todo
    later: list[Run]
    """The unresolved runs that were made of its event after it."""
    unsettled: list[Action]


def of_each(engine: Engine, runs: Sequence[Run]) -> list[Standing]:
    """A hundred runs take a few calls, and none if each is its event's only run and took no action."""
    related = [run for run in runs if not is_alone(run)]
    families = dict(zip((run["sk"] for run in related), Family.of_each(engine, related), strict=True))
    awaited = actions.of_runs(engine, [(run, run.get("unknown", ())) for run in runs])
    return [
        _standing(run, families.get(run["sk"]) or Family(None, [run]), asked)
        for run, asked in zip(runs, awaited, strict=True)
    ]


def _standing(run: Run, family: Family, awaited: list[Action]) -> Standing:
    since = family.since(run)[1:]
    later = [each for each in since if "unresolved" in each]
    unsettled = [each for each in awaited if each.get("state") == "begun"]
    todo: Todo = "replay_again" if run.keys() & {"replayed_by", "replay_of"} else "replay"
    if later or (run["status"] not in states.BAD and family.has_replaced(run)):
        todo = "replaced"
    elif family.unended() or any(each["status"] == "succeeded" for each in since):
        todo = "replaying"  # A success resolves the others a moment after it ends.
    elif family.has_replaced(run):
        todo = "dismiss"
    elif unsettled:
        todo = "settle"
    return Standing(run, todo, later, unsettled)
