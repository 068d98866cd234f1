"""The runs of one event on one trigger: only one goes at a time, and each goes on from what the last kept."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

from runbell.aws.writes import ABSENT, EXISTS, ConditionCheck, Key, Update, Write, key_of
from runbell.core.intake import events
from runbell.core.store import blobs, keys, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.records import Event, Run

Request = tuple[str, str | None]
"""An emit or proposal that took effect: its digest with which of its like it was, and a proposal's id."""

_GIVEN = ("skipped", "debounce")
_MOST_CHECKED = 50
"""A transaction takes 100 items."""


def kept(engine: Engine, run: Run) -> list[Request]:
    return blobs.entries(engine, run.get("kept", ()))


def is_alone(run: Run) -> bool:
    """It is its event's only run, as most are, so its family need not be read."""
    return not run.keys() & {"replayed_by", "replay_of", "related", "absorbed"}


@dataclass(frozen=True)
class Family:
    event: Event | None
    """None once it has expired."""
    runs: list[Run]
    """Oldest first."""
    leader: Self | None = None
    """If a debounce gave the event to another's run, the family of that run."""
    beside: Sequence[Run] = ()
    """If it gave other events to this one's run, their replays."""

    @classmethod
    def of(cls, engine: Engine, run: Run) -> Self:
        return cls.of_each(engine, [run])[0]

    @classmethod
    def of_each(cls, engine: Engine, runs: Sequence[Run]) -> list[Self]:
        """Of runs of one workspace, read together."""
        if not runs:
            return []
        workspace = keys.workspace_of(runs[0])
        stored = engine.table.get_many(events.key(workspace, run["event"]) for run in runs)
        their: list[Event | None] = [stored.get(events.key(workspace, run["event"])) for run in runs]

        def load(ids: Iterable[Iterable[str]]) -> list[list[Run]]:
            """For each of `runs`, those of its ids that are on its trigger."""
            own = [
                [id for id in dict.fromkeys(each) if keys.trigger_of(id) == keys.name_of(run)]
                for run, each in zip(runs, ids, strict=True)
            ]
            found = run_items.many(engine, workspace, chain(*own))
            return [[found[id] for id in each if id in found] for each in own]

        members = load(
            [*(events.run_ids(engine, event) if event else ()), run["sk"]]
            for run, event in zip(runs, their, strict=True)
        )
        given_to = load(
            [each["related"] for each in family if (each["status"], each.get("reason")) == _GIVEN]
            for family in members
        )
        leaders = iter(cls.of_each(engine, [each[0] for each in given_to if each]))
        beside = load(event.get("beside", ()) if event else () for event in their)
        return [
            cls(event, family, next(leaders) if led else None, others)
            for event, family, led, others in zip(their, members, given_to, beside, strict=True)
        ]

    def unended(self) -> Run | None:
        every = (*self.runs, *self.beside, *(self.leader.runs if self.leader else ()))
        return next(filter(run_items.is_unended, every), None)

    def since(self, run: Run) -> list[Run]:
        """The run as it was read here, then those that were made after it."""
        ids = [each["sk"] for each in self.runs]
        return self.runs[ids.index(run["sk"]) :] if run["sk"] in ids else [run]

    def before(self, run: Run) -> list[Run]:
        return self.runs[: len(self.runs) - len(self.since(run))]

    def has_replaced(self, run: Run) -> bool:
        """A later run that was skipped or cancelled takes the place only of one that ended the same way."""
        later = {each["status"] for each in self.since(run)[1:]}
        return bool(later - ({"skipped", "cancelled"} - {run["status"]}))

    def round(self, run: Run) -> list[Run]:
        """The runs that share this one's work: all since the last success or fresh start before it."""
        found = self.since(run)
        for earlier in reversed(self.before(run)):
            if "fresh" in found[0] or earlier["status"] == "succeeded":
                return found
            found.insert(0, earlier)
        led = self.leader.round(self.leader.runs[-1]) if self.leader and "fresh" not in found[0] else []
        return found if led and led[-1]["status"] == "succeeded" else led + found

    def unchanged(self, run: Run) -> list[Write]:
        """Conditions for moving `run`: no other has been made, or been resumed by a settlement."""
        resumable = [each for each in self.runs if "unknown" in each and each["sk"] != run["sk"]]
        checks: list[Write] = [
            ConditionCheck(key_of(each), expect={"rev": each["rev"]}) for each in resumable[-_MOST_CHECKED:]
        ]
        if self.event:
            as_read = {"later": self.event.get("later"), "beside": self.event.get("beside")}
            checks.append(ConditionCheck(key_of(self.event), expect=as_read))
        return checks

    def joining(self, replay: str) -> list[Write]:
        """Makes a replay known to the leader's family, if that is still as it was read."""
        if not (event := self.leader and self.leader.event):
            return []
        return [
            Update(key_of(event), add={"beside": {replay}}, expect={"later": event.get("later")}, when=EXISTS)
        ]


def going_on(
    engine: Engine, heir: Key, runs: list[Run], withdrawn: Callable[[list[str]], set[str]] | None = None
) -> Run:
    """What `runs` kept, less any `withdrawn` proposals. It is copied, so that it outlives them."""
    made = dict.fromkeys((mark, proposal) for run in runs for mark, proposal in kept(engine, run))
    gone = withdrawn([proposal for _, proposal in made if proposal]) if withdrawn else set()
    standing = [(mark, proposal) for mark, proposal in made if proposal not in gone]
    inherited = {mark for run in runs for mark in blobs.unpack_json(engine, run.get("withdrawn")) or ()}
    owed = sorted({*inherited, *(mark for mark, _ in made)} - {mark for mark, _ in standing})
    carried: dict[str, Counter[tuple[str, ...]]] = {"emits": Counter(), "proposals": Counter()}
    for run in runs:
        for part, requests in (blobs.unpack_json(engine, run.get("carried")) or {}).items():
            carried[part] |= Counter(map(tuple, requests))
    listed = {part: list(requests.elements()) for part, requests in carried.items()}
    return {
        "kept": blobs.append(engine, heir, (), standing) if standing else ABSENT,
        "withdrawn": blobs.pack_json(engine, heir, owed) if owed else ABSENT,
        "carried": blobs.pack_json(engine, heir, listed) if any(listed.values()) else ABSENT,
    }
