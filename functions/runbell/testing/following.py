"""Takes an example's run through its retries and waits, moving the clock in place of waiting."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from runbell.aws.writes import Key, key_of
from runbell.config.tools import of_server
from runbell.core.durable import joins, maps, questions, waiting
from runbell.core.runs import journal
from runbell.core.runs.cases import CaseId
from runbell.core.store import keys, run_items, states
from runbell.core.store.durable_records import Step
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Refused
from runbell.core.store.records import Run
from runbell.jobs import execution
from runbell.testing.bench import Bench

MAX_ATTEMPTS = 100
"""A run that is still retrying or waiting after so many is compared as it stands."""
_PLACE = re.compile(r"^approve (\S+) \d+\.\d+$|^\S+ \d+\.\d+/")
"""An example cannot know in which turn a model will call a tool, so its answer need not say."""
Stop = Callable[[Run], bool]
"""Whether to leave a waiting run as it is."""


def never(run: Run) -> bool:
    return False


class Follower:
    """Only the run and the cases of its maps are worked on: no schedule fires, and emits start no job."""

    def __init__(self, bench: Bench, engine: Engine, answers: Mapping[str, Any]) -> None:
        self._bench, self._engine, self._answers = bench, engine, answers
        self._answered: set[str] = set()
        self._remarks: dict[str, None] = {}

    @property
    def remarks(self) -> list[str]:
        """What happened on the way that may explain an unexpected end."""
        return list(self._remarks)

    @property
    def unasked(self) -> list[str]:
        return sorted(self._answers.keys() - self._answered)

    def follow(self, run: Run, stop: Stop) -> Run:
        """Raises `ValueError` for an answer that the run cannot take."""
        for left in reversed(range(MAX_ATTEMPTS)):
            execution.work(self._engine, run_items.hint(keys.workspace_of(run), run["sk"]))
            run = self._read(run)
            while run.get("reason") == "runner" and self._bench.runners.work():
                run = self._read(run)
            if run["status"] == "queued":  # It was handed over.
                continue
            if run["status"] != "waiting" or "wake_at" not in run:
                return run
            step = self._awaited(run)
            if step and step["kind"] == "ask" and self._answer(step):
                continue
            if stop(run):
                return run
            if left:
                self._end_wait(run, step)
        self._remarks[f"It had not ended after {MAX_ATTEMPTS} attempts and waits."] = None
        return self._read(run)

    def _read(self, run: Run) -> Run:
        return self._engine.table.get(key_of(run)) or run

    def _awaited(self, run: Run) -> Step | None:
        at = Key(journal.partition(run), run["waits_for"]) if "waits_for" in run else None
        return at and self._engine.table.get(at)

    def _answer(self, step: Step) -> bool:
        known = {of_server(each): each for each in self._answers}
        known |= {each: each for each in self._answers}
        if (name := known.get(_name(step)) or known.get(_PLACE.sub(r"\1", _name(step)))) is None:
            return False
        question = questions.get(self._engine, keys.workspace_of(step), step["question"])
        try:
            questions.answer(self._engine, question, self._answers[name], by="example")
        except Refused as refusal:
            raise ValueError(f"answers.{name}: {str(refusal).removeprefix('value: ')}") from None
        self._answered.add(name)
        return True

    def _end_wait(self, run: Run, step: Step | None) -> None:
        if step and step["kind"] == "map":
            self._work_cases(step)
        elif step and (key := {"ask": "answers", "wait": "events"}.get(step["kind"])):
            self._remarks[f"{_name(step)!r} timed out, as the example's `{key}` has nothing for it."] = None
        if "wake_at" in (run := self._read(run)):
            self._bench.now = max(self._bench.now, run["wake_at"])
            waiting.on_run_due(self._engine, run)

    def _work_cases(self, step: Step) -> None:
        self._bench.add_consumer(step["source"])
        for _ in joins.batches(step["total"]):
            if "due_at" in (item := maps.of(self._engine, step)):
                maps.on_due(self._engine, item)
        for case in sorted(self._cases(step), key=lambda each: CaseId.of(each).number):
            ended = self.follow(case, never)
            if ended["status"] in states.BAD and len(self._remarks) < 10:
                why = f"{ended['status']}: {ended.get('error') or ended.get('note')}"
                self._remarks[f"A case of {_name(step)!r} is {why}"] = None

    def _cases(self, step: Step) -> Iterator[Run]:
        queued = run_items.in_hand(self._engine, keys.workspace_of(step))
        runs = self._engine.table.get_many(map(key_of, queued)).values()
        return (run for run in runs if "case" in run and CaseId.of(run).map == step["map"])


def _name(step: Step) -> str:
    return "/".join(journal.name_of(step)[1:])
