"""What takes effect together: when an attempt succeeds or postpones, or at a durable call."""

from dataclasses import dataclass, field

from runbell.aws.writes import Write
from runbell.core.runs.memory import Memory
from runbell.core.store.records import Effect, Run


@dataclass
class Kept:
    changes: Run = field(default_factory=Run)
    effects: list[Effect] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    memory: Memory | None = None

    def committing(self) -> list[Write]:
        """Raises `Overtaken`. If the transaction is refused, call `stale` and then this again."""
        return [*self.writes, *([] if self.memory is None else self.memory.commit())]

    def stale(self) -> None:
        if self.memory is not None:
            self.memory.stale()
