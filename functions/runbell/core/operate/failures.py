"""Unresolved runs by cause. An event counts once, under the cause of its latest unresolved run."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Self

from pydantic import Field

from runbell.core.operate import listing, todo
from runbell.core.operate.todo import Standing
from runbell.core.operate.views import Time, View
from runbell.core.runs import causes
from runbell.core.store import keys, names, paging
from runbell.core.store.engine import Engine
from runbell.core.store.states import Reason, Status

_AT_ONCE = 100
_UNSETTLED = 5


class Left(View):
    """How many events there are with each thing left to do."""

    replay: int = Field(0, description="It has not been replayed.")
    replay_again: int = Field(0, description="Its replay failed too, or was skipped or cancelled.")
    settle: int = Field(0, description="A person must say whether an action happened.")
    replaying: int = Field(0, description="A replay has not ended, so there is nothing to do but wait.")
    dismiss: int = Field(0, description="Its replay was dismissed, and it has not been.")

    @classmethod
    def of(cls, standings: Iterable[Standing]) -> Self:
        return cls.model_validate(Counter(each.todo for each in standings))


LEFT_WORDS = {name: words.counted for name, words in todo.WORDS.items() if name in Left.model_fields}


class Unsettled(View):
    run: str
    job: str
    key: str


class FailureCause(View):
    id: str = Field(description="The `cause` of its runs.")
    status: Status
    reason: Reason
    error: str = Field(description="What its runs' errors have in common.")
    count: int
    left: Left
    triggers: dict[str, int]
    sample: str = Field(description="The id of its latest run.")
    sample_error: str | None
    first_at: Time
    last_at: Time
    unsettled: list[Unsettled] = Field(description="The first few actions to settle.")

    @classmethod
    def of(cls, called: names.Names, cause: causes.Cause, group: list[Standing]) -> Self:
        latest = group[0].run
        triggers = Counter(called.shown("trigger", keys.name_of(each.run)) for each in group)
        unsettled = (
            Unsettled(run=each.run["sk"], job=called.shown("job", keys.job_of(action)), key=action["key"])
            for each in group
            if each.todo == "settle"
            for action in each.unsettled
        )
        return cls.build(
            latest,
            id=cause.id,
            error=cause.text,
            count=len(group),
            left=Left.of(group),
            triggers=dict(triggers.most_common()),
            sample=latest["sk"],
            sample_error=latest.get("error") or latest.get("note"),
            first_at=group[-1].run["created_at"],
            last_at=latest["created_at"],
            unsettled=list(islice(unsettled, _UNSETTLED)),
        )


def page(
    engine: Engine, workspace: str, filters: listing.Filters, limit: int, cursor: str | None
) -> tuple[list[FailureCause], int, str | None]:
    """The causes of the next runs, the commonest first; how many runs were `replaced`; and the next cursor.

    A page ends before the run that would make it more than `limit` causes, or after `MAX_READ` runs.
    """
    groups: dict[str, tuple[causes.Cause, list[Standing]]] = {}
    replaced, last = 0, cursor

    def ending(following: str | None) -> tuple[list[FailureCause], int, str | None]:
        called = names.of(engine, workspace)
        found = [FailureCause.of(called, *each) for each in groups.values()]
        return sorted(found, key=lambda each: -each.count), replaced, following

    entries = listing.entries(engine, workspace, filters, cursor, paging.MAX_READ + 2)
    for _ in range(0, paging.MAX_READ, _AT_ONCE):
        if not (ids := [each["sk"] for each in islice(entries, _AT_ONCE)]):
            return ending(None)
        runs = [run for run in listing.found(engine, workspace, ids).values() if filters.admit(run)]
        for standing in todo.of_each(engine, runs):
            if standing.todo == "replaced":
                replaced += 1
            elif cause := causes.of(standing.run):
                if cause.id not in groups and len(groups) == limit:
                    return ending(last)
                groups.setdefault(cause.id, (cause, []))[1].append(standing)
            last = standing.run["sk"]
        last = ids[-1]
    return ending(last if next(entries, None) else None)
