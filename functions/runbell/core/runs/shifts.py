"""What a worker does for one hint: the run that it names, and then those in line, for a moment.

A slot that is in demand passes from run to run with its worker, or with a hint once the moment is over. Only
a baton looks for further room, so a line has about as many hints abroad as there are workers to take them.
"""

from runbell.aws.writes import ABSENT, EXISTS, Update, Write
from runbell.core.runs import attempts, gates, lines, slots
from runbell.core.runs.admission import Admission, Caller
from runbell.core.runs.attempts import Outcome
from runbell.core.runs.facts import Facts
from runbell.core.store import keys, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.hints import Baton, RunHint
from runbell.core.store.records import Line
from runbell.core.store.telemetry import recoverable
from runbell.parsing.times import MINUTE, SECOND

MOMENT = SECOND
"""After this, or after `MOST_TRIES` runs, other triggers get their chance at the worker."""
MOST_TRIES = 50
_PUT_OFF = 5 * SECOND
_WIDEST = 100


class Shift:
    def __init__(self, engine: Engine, hint: RunHint, caller: Caller = "worker") -> None:
        self._engine, self._hint, self._caller = engine, hint, caller
        self.was_cut_short = False
        """Its moment was over before the line stopped or was empty."""
        self._workspace = hint["workspace"]
        self._line = lines.key(self._workspace, keys.trigger_of(hint["run"]))
        self._ends, self._tries = engine.now() + MOMENT, 0
        self._serving, self._has_baton, self._picked = "line" in hint, "baton" in hint, False
        if "pooled" in hint:
            run_items.note_pool(engine, Line(pk=self._line.pk, pool="any"))
        if "spare" in hint:
            slots.keep_spare(engine, self._workspace, hint["spare"])

    def claim(self) -> Facts | None:
        """The next run to attempt, which is then given to `finish`."""
        if self._tries == 0 and not self._serving and (facts := self._named()):
            return facts
        if self._tries == 0 and "back" in self._hint.get("baton", ()):
            self._serving = lines.look_back(self._engine, self._line, self._hint["run"])
        while self._serving:
            if self._is_over():
                self.was_cut_short = True
                self._hand_over()
                break
            if facts := self._from_line():
                return facts
        return None

    def finish(self, facts: Facts, outcome: Outcome) -> None:
        ended = attempts.finish(self._engine, facts.run, outcome, goes_on=True)
        self._serving = ended is not None and "wanted" in ended

    def _admission(self, run_id: str) -> Admission:
        return Admission(self._engine, run_items.run_key(self._workspace, run_id), self._caller)

    def _named(self) -> Facts | None:
        admission, called = self._admission(self._hint["run"]), self._hint.get("called")
        admission.called, self._tries = called is not None, 1
        result = admission.decide()
        if isinstance(result, Facts):
            return result
        if result == "elsewhere":
            run_items.post(self._engine, [self._hint])
        if (
            result == "gone"
            and called
            and "express" not in self._hint
            and (gate := keys.gate_id(called)).scope == "job"
        ):
            gates.wake(self._engine, self._workspace, gate)  # Two that ended together called the same run.
        self._serving = self._has_baton = result == "unattended"
        return None

    def _is_over(self) -> bool:
        """An express worker is kept free of lines."""
        is_late = self._engine.now() >= self._ends or self._tries >= MOST_TRIES
        return self._tries > 0 and (is_late or "express" in self._hint)

    def _hand_over(self) -> None:
        with recoverable("handing a line over"):
            if self._has_baton:
                lines.call(self._engine, self._line, Baton(at=self._engine.now()))
            elif self._picked:
                lines.call(self._engine, self._line)
            else:
                lines.call_if_open(self._engine, self._line)
        self._serving = False

    def _from_line(self) -> Facts | None:
        engine, spread = self._engine, self._spread
        count = round(spread) + self._has_baton
        along: list[Write] = []
        # A run that took a message to reach makes up for that call, unless others may be after it too.
        line, ids = lines.first(engine, self._line, count, along if (self._tries, count) == (0, 1) else None)
        if (self._tries == 0 and self._puts_off_baton(line, ids)) or not ids:
            self._serving = False
            return None
        pick = engine.random.randrange(min(round(spread), len(ids))) if len(ids) > 1 and spread >= 1.5 else 0
        admission = self._admission(ids[pick])
        admission.along = along
        admission.turn, self._picked, self._tries = "early" if pick else "first", True, self._tries + 1
        result = admission.decide()
        if not isinstance(result, Facts):
            self._spread = {"gone": min(spread * 2, _WIDEST), "behind": 1}.get(result, spread)
            self._serving = result not in ("stopped", "elsewhere")
            if result == "elsewhere":
                lines.call(engine, self._line, Baton(at=engine.now()), ids[pick])
            return None
        self._spread = max(1, min(spread * 0.97, 2 * result.trigger["concurrency"]["limit"] - 1))
        if self._has_baton:
            self._has_baton, head = False, next((each for each in ids if each != ids[pick]), None)
            with recoverable("passing a baton"):
                lines.call(engine, self._line, Baton(at=engine.now()), head)
        return result

    @property
    def _spread(self) -> float:
        """How many of the first in line to pick from. It grows while workers go for the same run."""
        return float(self._engine.cache.get(("spread", self._line), (0, 1))[1])

    @_spread.setter
    def _spread(self, spread: float) -> None:
        self._engine.cache["spread", self._line] = (self._engine.now(), spread)

    def _puts_off_baton(self, line: Line, ids: list[str]) -> bool:
        """If it was slow to come and the line has moved meanwhile, the line has all the workers there are."""
        baton, head, now = self._hint.get("baton"), self._hint["run"], self._engine.now()
        if baton is None:
            return False
        if "unanswered" in line:
            self._engine.table.attempt(Update(self._line, {"unanswered": ABSENT}, when=EXISTS))
        if now < baton["at"]:  # Early, by another machine's clock.
            lines.call(self._engine, self._line, baton)
            return True
        if not ids or now - baton["at"] < MOMENT or head in (ids[0], lines.nobody(self._line)):
            return False
        if now < (until := baton.get("until", now + MINUTE - 2 * _PUT_OFF)):
            lines.call(self._engine, self._line, Baton(at=now + _PUT_OFF, until=until), ids[0])
        return True
