"""A run's journal as one attempt reads and writes it. `core.runs.journal` says how it is stored."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from runbell.aws.table import ConditionFailed, pause
from runbell.aws.writes import Key, Update, Write, creating, key_of, present
from runbell.core.runs import journal
from runbell.core.runs.journal import Name, Progress, name_of, partition, position
from runbell.core.runs.kept import Kept
from runbell.core.store import blobs, keys, outbox, run_items
from runbell.core.store.durable_records import Step
from runbell.core.store.engine import Engine
from runbell.core.store.leases import LeaseLost
from runbell.core.store.records import Blob, Run
from runbell.errors import Fail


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
    """It brings `run` up to date with what it writes there."""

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
        return run_items.durable(self._run) | {"journal": journal.id_of(self._run)}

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
        put = creating({**step, **at._asdict(), **journal.life(engine, run | kept.changes)})
        stored = [outbox.store(engine, keys.workspace_of(run), kept.effects)] if kept.effects else []
        for tries in range(50):
            others: list[Write] = [*kept.committing(), *stored]
            if "journal" in kept.changes and "journal" not in run:
                others.append(journal.keeping(engine, run))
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
            return journal.progress(self._engine, self._run)
        if not (state.is_open and state.calls):
            return None
        return Progress(state.has_kept, self._open_waits(), state.next if state.entered else None)


def _bring_up_to_date(run: Any, changes: Run) -> None:
    run.update(changes)
    for name in changes.keys() - present(changes).keys():
        del run[name]
