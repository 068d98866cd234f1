"""A run's journal: one item for each durable call, each written once at the next free position.

An attempt that takes over from another first writes a seal there. The other's next write then fails, so a
step needs no transaction to be sure of its lease. A run's replays write on in the same journal.
`jobs.journal` does the writing.

The steps of a first attempt expire by themselves, which is free. If the run outlasts that attempt, the
journal gets an item of its own, which keeps all that is in it for as long as any of its runs.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Final

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import (
    ABSENT,
    EXISTS,
    ConditionCheck,
    Delete,
    Key,
    Update,
    creating,
    key_of,
    present,
)
from runbell.core.store import due, durable_records, keys, run_items
from runbell.core.store.durable_records import Step
from runbell.core.store.engine import Engine
from runbell.core.store.records import Row, Run
from runbell.parsing.times import DAY

_SPARE = 7 * DAY
"""By which a step outlives its run's retention, so that an outage does not cost it before it is kept."""
_PARTS: Final = ("step", "map", "batch", "tally", "case")
_AT_A_GO = 500

Name = tuple[str, ...]
"""A call's kind, the steps that it is within, and its own name."""


def id_of(run: Run) -> str:
    return run.get("journal", run["sk"])


def partition(run: Run, kind: keys.Kind = "step") -> str:
    return keys.partition(keys.workspace_of(run), kind, id_of(run))


def beside(item: Row, kind: keys.Kind, sk: str) -> Key:
    """The key of another item of the journal that this one is in."""
    return Key(keys.partition(keys.workspace_of(item), kind, keys.name_of(item)), sk)


def name_of(step: Step) -> Name:
    return step["kind"], *step.get("within", ()), step["name"]


def position(number: int) -> str:
    return f"{number:07}"


def life(engine: Engine, run: Run) -> Row:
    return {} if "journal" in run else {"ttl": keys.ttl(engine.now() + run["retention"] + _SPARE)}


def keeping(engine: Engine, run: Run) -> Update:
    """For the transaction that first gives a run its `journal`."""
    at = Key(partition(run, "journal"), "journal")
    expires_at = run.get("started_at", engine.now()) + run["retention"] + _SPARE
    first = present(due.at(due.WORK, at, expires_at - _SPARE)) | {"expires_at": expires_at}
    return Update(at, default=first, add={"runs": {run["sk"]}})


def releasing(engine: Engine, run: Run) -> list[Update]:
    """For the transaction that ends a run. Its journal may have been put off to the end of a long wait."""
    if "journal" not in run or (
        "replay_of" not in run and engine.now() < run["created_at"] + run["retention"]
    ):
        return []
    look = keeping(engine, run)
    look.set = due.at(due.WORK, look.key, engine.now())
    look.default = {"expires_at": look.default["expires_at"]}
    return [look]


@dataclass(frozen=True)
class Progress:
    """What an attempt leaves of a journal that is not empty."""

    is_new: bool
    """It kept a call that was not kept before."""
    open_waits: list[str] | None = None
    """None if they are not known."""
    reached: int | None = None
    """The next free position, by which a transcript's entries are told from the next attempt's."""


def _tail(engine: Engine, run: Run) -> Iterator[Step]:
    return islice(engine.table.query(partition(run), reverse=True, page=2), 2)


def progress(engine: Engine, run: Run) -> Progress | None:
    """Of an attempt that could not say."""
    tail = list(_tail(engine, run))
    own = any((each.get("run"), each.get("rev")) == (run["sk"], run["rev"]) for each in tail)
    return Progress(own, reached=int(tail[0]["sk"]) + 1) if tail else None


def seal(engine: Engine, run: Run) -> None:
    """Stop the attempt of a cancelled run at its next call. Its lease must not be over."""
    for _ in range(20):
        number = next((int(each["sk"]) + 1 for each in _tail(engine, run)), 0)
        held = ConditionCheck(key_of(run), expect={"lease_until": run["lease_until"]})
        try:
            engine.table.write(
                creating({"pk": partition(run), "sk": position(number), **life(engine, run)}), held
            )
        except ConditionFailed as failure:
            if held.key not in failure.failed:
                continue
        return


def inherited(runs: Iterable[Run]) -> str | None:
    """The journal in which a replay of these runs goes on."""
    return next((run["journal"] for run in reversed(list(runs)) if "journal" in run), None)


def on_due(engine: Engine, item: durable_records.Journal) -> None:
    at, now = key_of(item), engine.now()
    runs = run_items.many(engine, keys.workspace_of(item), item["runs"]).values()
    lives = [
        run["ttl"] * 1000 if "ttl" in run else max(now, run.get("wake_at", 0)) + run["retention"]
        for run in runs
    ]
    until = max(lives, default=0) + DAY
    changes: durable_records.Journal = {}
    if until <= now:
        parts = chain.from_iterable(
            engine.table.query(beside(item, kind, "").pk, page=_AT_A_GO) for kind in _PARTS
        )
        lasting = islice((each for each in parts if "ttl" not in each), _AT_A_GO)
        if not engine.each(lambda each: engine.table.write(Delete(key_of(each))), lasting):
            engine.table.attempt(Delete(at, expect={"runs": item["runs"]}))
            return
        until = now
    elif until > item["expires_at"] - _SPARE // 2:
        expiring = (each for each in engine.table.query(beside(item, "step", "").pk) if "ttl" in each)
        sparing = (Update(key_of(each), {"ttl": ABSENT}, when=EXISTS) for each in islice(expiring, _AT_A_GO))
        if len(engine.each(engine.table.attempt, sparing)) < _AT_A_GO:
            changes["expires_at"] = due.NEVER
        else:
            until = now
    engine.table.attempt(
        Update(at, changes | due.at(due.WORK, at, max(until, now + due.RECHECK)), when=EXISTS)
    )
