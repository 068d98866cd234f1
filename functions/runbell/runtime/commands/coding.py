"""The `claude` and `codex` protocols: a coding agent is briefed, metered, and stopped at a cap."""

from collections import Counter
from typing import Any

from runbell.config import prices
from runbell.errors import BudgetExceeded, Fail, TimedOut
from runbell.runtime import briefing
from runbell.runtime.commands.claude import Claude
from runbell.runtime.commands.codex import Codex
from runbell.runtime.commands.lines import Lines
from runbell.runtime.commands.program import Program
from runbell.runtime.commands.tool import Tool
from runbell.runtime.commands.transcript import Bounded
from runbell.runtime.context import Context
from runbell.runtime.endings import Leaving
from runbell.runtime.link import Shed


def call(run: Context) -> Any:
    brief, transcript = run.order["command"], Bounded(run.transcript, run.redact)
    tool = (Claude if brief["protocol"] == "claude" else Codex)(brief, transcript)
    # A cap may have been set since the trigger was checked.
    if isinstance(tool, Codex) and run.order["terms"]["caps_cost"] and not prices.is_known(tool.model):
        raise Fail(
            "a cost cap needs the price of codex's model: name it with --model, or state the job's price"
        )
    instructions, opening = briefing.instructions(run), briefing.opening(run)
    transcript.add("instructions", text=instructions)
    transcript.add("event", text=opening)
    program = Program(run)
    meter = _Meter(run, tool, program)
    try:
        exited = program.call(f"{instructions}\n\n{opening}\n".encode(errors="replace"), meter.read)
    except (Exception, TimedOut, Leaving):
        meter.close()
        raise
    meter.read(b"\n")
    meter.close()
    if meter.passed and not (meter.may_end and exited.status == 0):
        raise meter.passed
    if tool.verdict and tool.verdict.error and exited.status >= 0:
        raise tool.verdict.error
    exited.check()
    if tool.verdict is None:
        raise Fail(f"the command exited without the line that ends {brief['protocol']}'s work: see its log")
    return tool.verdict.result


class _Meter:
    def __init__(self, run: Context, tool: Tool, program: Program) -> None:
        self._run, self._tool, self._program, self._lines = run, tool, program, Lines()
        self._recorded: Counter[str] = Counter()
        self._reservation: int | None = None
        self._owed = 0, 0
        """The guess that is owed, with what had been recorded by then."""
        self.passed: BudgetExceeded | None = None

    @property
    def may_end(self) -> bool:
        """Work that is done is not shed by an hourly or daily cap, as it would then be done again."""
        verdict = self._tool.verdict
        return isinstance(self.passed, Shed) and verdict is not None and verdict.error is None

    def read(self, chunk: bytes) -> None:
        """After a cap it goes on reading, since what was printed before the kill was spent too."""
        for line in self._lines.feed(chunk):
            self._tool.read(line)
        self._record(self._tool.used - self._recorded)
        self._owe_guess()
        if self.passed and not self.may_end:
            self._program.kill()

    def close(self) -> None:
        """A guess that no total has replaced is charged."""
        self._record(+Counter(cost_microusd=self._guess))
        self._release()

    def _owe_guess(self) -> None:
        """So it is charged even if this process is killed. Each `spend` ends what was owed before it."""
        if (now := (self._guess, self._recorded.total())) != self._owed:
            self._owed = now
            self._release()
            if self._guess and not self.passed:
                try:
                    self._reservation = self._run.engine.reserve({"cost_microusd": self._guess}, True)
                except BudgetExceeded as error:
                    self.passed = error

    def _release(self) -> None:
        reservation, self._reservation = self._reservation, None
        if reservation is not None:
            self._run.engine.release(reservation)

    @property
    def _guess(self) -> int:
        return self._tool.guessed if self._run.order["terms"]["caps_cost"] else 0

    def _record(self, amounts: Counter[str]) -> None:
        if amounts:
            self._recorded += amounts  # First, as the timeout may come between the write and its answer.
            try:
                self._run.engine.spend(dict(amounts))
            except BudgetExceeded as error:
                self.passed = error
