"""The runs of one event on one trigger: only one goes at a time, and each goes on from what the last kept."""

from dataclasses import dataclass
from typing import Self

from runbell.aws.writes import ConditionCheck, Write, key_of
from runbell.core.intake import events
from runbell.core.store import blobs, keys, run_items, states
from runbell.core.store.engine import Engine
from runbell.core.store.records import Event, Run

Request = tuple[str, str | None]
"""An emit or proposal that took effect: its digest with which of its like it was, and a proposal's id."""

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

    @classmethod
    def of(cls, engine: Engine, run: Run) -> Self:
        workspace, trigger = keys.workspace_of(run), keys.name_of(run)
        event = events.get(engine, workspace, run["event"])
        ids = [each for each in (events.run_ids(event) if event else ()) if keys.trigger_of(each) == trigger]
        # A debounce gave the event to the `related` run, which is then its run as much as this one.
        given_to = [run["related"]] if (run["status"], run.get("reason")) == ("skipped", "debounce") else []
        return cls(event, list(run_items.many(engine, workspace, [*given_to, *ids, run["sk"]]).values()))

    def unended(self) -> Run | None:
        """One that is cancelled as it runs has not ended until its code has stopped."""
        return next(
            (each for each in self.runs if each["status"] not in states.ENDED or "holds" in each), None
        )

    def since(self, run: Run) -> list[Run]:
        """The run as it was read here, then those that were made after it."""
        ids = [each["sk"] for each in self.runs]
        return self.runs[ids.index(run["sk"]) :] if run["sk"] in ids else [run]

    def has_replaced(self, run: Run) -> bool:
        """A later run that was skipped or cancelled takes the place only of one that ended the same way."""
        later = {each["status"] for each in self.since(run)[1:]}
        return bool(later - ({"skipped", "cancelled"} - {run["status"]}))

    def unchanged(self, run: Run) -> list[Write]:
        """Conditions for moving `run`: no other has been made, or been resumed by a settlement."""
        resumable = [each for each in self.runs if "unknown" in each and each["sk"] != run["sk"]]
        checks: list[Write] = [
            ConditionCheck(key_of(each), expect={"rev": each["rev"]}) for each in resumable[-_MOST_CHECKED:]
        ]
        if self.event:
            checks.append(ConditionCheck(key_of(self.event), expect={"later": self.event.get("later")}))
        return checks
