"""The runs of one event on one trigger: only one goes at a time, and each goes on from what the last kept."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from runbell.aws.writes import ABSENT, EXISTS, ConditionCheck, Key, Update, Write, key_of
from runbell.core.intake import events
from runbell.core.store import blobs, keys, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.records import Event, Run

Request = tuple[str, str | None]
"""An emit or proposal that took effect: its digest with which of its like it was, and a proposal's id."""

_GIVEN = ("skipped", "debounce")
_MOST_CHECKED = 50
"""A transaction takes 100 items."""


def kept(engine: Engine, run: Run) -> list[Request]:
    return blobs.entries(engine, run.get("kept", ()))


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
        workspace, trigger = keys.workspace_of(run), keys.name_of(run)
        event = events.get(engine, workspace, run["event"])

        def load(ids: Iterable[str]) -> list[Run]:
            own = (each for each in ids if keys.trigger_of(each) == trigger)
            return list(run_items.many(engine, workspace, own).values())

        runs = load([*(events.run_ids(engine, event) if event else ()), run["sk"]])
        given_to = load(each["related"] for each in runs if (each["status"], each.get("reason")) == _GIVEN)
        leader = cls.of(engine, given_to[0]) if given_to else None
        return cls(event, runs, leader, load(event.get("beside", ()) if event else ()))

    def unended(self) -> Run | None:
        """One that is cancelled as it runs has not ended until its code has stopped."""
        every = (*self.runs, *self.beside, *(self.leader.runs if self.leader else ()))
        return next((each for each in every if each["status"] not in states.ENDED or "holds" in each), None)

    def since(self, run: Run) -> list[Run]:
        """The run as it was read here, then those that were made after it."""
        ids = [each["sk"] for each in self.runs]
        return self.runs[ids.index(run["sk"]) :] if run["sk"] in ids else [run]

    def has_replaced(self, run: Run) -> bool:
        """A later run that was skipped or cancelled takes the place only of one that ended the same way."""
        later = {each["status"] for each in self.since(run)[1:]}
        return bool(later - ({"skipped", "cancelled"} - {run["status"]}))

    def round(self, run: Run) -> list[Run]:
        """The runs that share this one's work: all since the last success or fresh start before it."""
        found = self.since(run)
        for earlier in reversed(self.runs[: len(self.runs) - len(found)]):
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
