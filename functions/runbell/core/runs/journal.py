"""A run's journal: one item for each durable call, each written once at the next free position.

An attempt that takes over from another first writes a seal there. The other's next write then fails, so a
step needs no transaction to be sure of its lease. A run's replays write on in the same journal.

The steps of a first attempt expire by themselves, which is free. If the run outlasts that attempt, the
journal gets an item of its own, which keeps all that is in it for as long as any of its runs.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Final

from runbell.aws.table import ConditionFailed, pause
from runbell.aws.writes import (
    ABSENT,
    EXISTS,
    ConditionCheck,
    Delete,
    Key,
    Update,
    Write,
    creating,
    key_of,
    present,
)
from runbell.core.runs.kept import Kept
from runbell.core.store import blobs, due, durable_records, keys, outbox, run_items
from runbell.core.store.durable_records import Step
from runbell.core.store.engine import Engine
from runbell.core.store.leases import LeaseLost
from runbell.core.store.records import Blob, Row, Run
from runbell.errors import Fail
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


def _life(engine: Engine, run: Run) -> Row:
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


@dataclass
class JournalState:
    is_open: bool = False
    """The attempt has taken the journal over, and the rest is known."""
    next: int = 0
    calls: int = 0
    size: int = 0
    entered: int = 0
    has_kept: bool = False
    is_unsure: bool = False


@dataclass
class Contents:
    """A journal's first items. Only a wait ever changes, so they can be held between a runner's calls."""

    length: int = 0
    steps: dict[Name, Step] = field(default_factory=dict)
    requests: list[Blob] = field(default_factory=list)
    waiting: set[Name] = field(default_factory=set)
    weight: int = 0
    """Roughly the bytes of memory that it takes."""

    def add(self, step: Step) -> None:
        self.length += 1
        self.weight += 2000 + sum(len(each) for each in step.values() if isinstance(each, bytes))
        self.requests += [step["requests"]] if "requests" in step else []
        if "kind" in step:
            self.note(step)

    def note(self, step: Step) -> None:
        self.steps[name := name_of(step)] = step
        (self.waiting.add if step["status"] == "waiting" else self.waiting.discard)(name)


class Journal:
    """As one attempt has it. It brings `run` up to date with what it writes there."""

    def __init__(self, engine: Engine, run: Run, state: JournalState, contents: Contents) -> None:
        self._engine, self._run, self.state, self._contents = engine, run, state, contents
        self._is_read = False

    @property
    def steps(self) -> dict[Name, Step]:
        """The latest of each name. Reading them takes the journal over."""
        if not self._is_read:
            self._catch_up() if self.state.is_open else self._take_over()
            self._is_read = True
        return self._contents.steps

    def _take_over(self) -> None:
        state, contents = self.state, self._contents
        state.next = state.calls = state.size = state.entered = 0
        vars(contents).update(vars(Contents()))
        while "journal" in self._run or "history" in self._run:
            for step in self._engine.table.query(partition(self._run), low=position(state.next)):
                if step["sk"] != position(state.next):
                    raise Fail("some of this run's steps have expired: replay it with --fresh")
                self._count(step)
            if self._write(Step(), Kept(self._lasting())):
                break
        state.is_open = True

    def _catch_up(self) -> None:
        """With what this attempt has done through other processes."""
        table, contents = self._engine.table, self._contents
        for step in table.get_many(key_of(contents.steps[name]) for name in contents.waiting).values():
            contents.note(step)
        if contents.length < self.state.next:
            low, high = position(contents.length), position(self.state.next - 1)
            for step in table.query(partition(self._run), low=low, high=high):
                contents.add(step)

    def _count(self, step: Step) -> None:
        self.state.next += 1
        self.state.calls += "kind" in step
        self.state.size += step.get("size", 0)
        self.state.entered += step.get("entry_count", 0)
        self._contents.add(step)

    def _lasting(self) -> Run:
        return run_items.durable(self._run) | {"journal": id_of(self._run)}

    def next_key(self) -> Key:
        self.steps  # noqa: B018 - They say where it is.
        return Key(partition(self._run), position(self.state.next))

    def requests(self) -> Iterator[str]:
        """The marks of the emits that have taken effect with its steps."""
        if "journal" in self._run and self.steps:
            yield from blobs.entries(self._engine, self._contents.requests)

    def last(self) -> None:
        """Before writing anything but a step into it, as nothing else expires by itself."""
        self.next_key()
        if "journal" not in self._run and not self._write(Step(), Kept(self._lasting())):
            raise LeaseLost

    def append(self, step: Step, kept: Kept) -> Step:
        """Raises `LeaseLost`, or `Overtaken` if what the step read of memory has changed."""
        at = self.next_key()
        step = present(step | {"pk": at.pk, "sk": at.sk, "run": self._run["sk"], "rev": self._run["rev"]})
        if step["status"] == "waiting":
            kept.changes |= self._lasting() | {"open_waits": [*self._open_waits(), at.sk]}
        if not self._write(step, kept):
            raise LeaseLost
        self.state.has_kept = True
        return step

    def note(self, step: Step) -> Step:
        """A wait as it now is, which others may end."""
        self.state.size += step.get("size", 0) - self.steps[name_of(step)].get("size", 0)
        self._contents.note(step)
        return step

    def _write(self, step: Step, kept: Kept) -> bool:
        """False if the position is taken."""
        engine, run, at = self._engine, self._run, Key(partition(self._run), position(self.state.next))
        if engine.now() >= run["lease_until"]:
            raise LeaseLost
        put = creating({**step, **at._asdict(), **_life(engine, run | kept.changes)})
        stored = [outbox.store(engine, keys.workspace_of(run), kept.effects)] if kept.effects else []
        for tries in range(50):
            others: list[Write] = [*kept.committing(), *stored]
            if "journal" in kept.changes and "journal" not in run:
                others.append(keeping(engine, run))
            if others or kept.changes:
                others.append(Update(key_of(run), kept.changes, expect={"rev": run["rev"]}))
            try:
                engine.table.write(put, *others)
            except ConditionFailed as failure:
                if key_of(run) in failure.failed:
                    raise LeaseLost from None
                if at in failure.failed:
                    return False
                kept.stale()
                pause(tries)
                continue
            except Exception:
                self.state.is_unsure = True
                raise
            self._count(step)
            _bring_up_to_date(run, kept.changes)
            for each in stored:
                outbox.flush(engine, each)
            return True
        raise TimeoutError(f"could not keep a step of run {run['sk']}")

    def _open_waits(self) -> list[str]:
        return [step["sk"] for step in self.steps.values() if step["status"] == "waiting"]

    def progress(self) -> Progress | None:
        if (state := self.state).is_unsure:  # A write may apply though it raises.
            stored: Run = self._engine.table.get(key_of(self._run)) or Run()
            self._run.update(stored if stored.get("rev") == self._run["rev"] else Run())
            return progress(self._engine, self._run)
        if not (state.is_open and state.calls):
            return None
        return Progress(state.has_kept, self._open_waits(), state.next if state.entered else None)


def _bring_up_to_date(run: Any, changes: Run) -> None:
    run.update(changes)
    for name in changes.keys() - present(changes).keys():
        del run[name]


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
                creating({"pk": partition(run), "sk": position(number), **_life(engine, run)}), held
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
