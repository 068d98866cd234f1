"""What is known from a coding agent's JSON lines, whichever tool prints them."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, NamedTuple

from runbell.config import prices
from runbell.runtime.agents.transcript import Transcript
from runbell.runtime.protocol import CommandBrief


class Tokens(NamedTuple):
    """As `prices` reads them: the input includes what was read from a cache or written to one."""

    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0

    @property
    def total(self) -> int:
        return self.input_tokens + self.output_tokens

    def cost(self, model: dict[str, Any]) -> int | None:
        # The list of prices refuses more cached tokens than there were in all.
        whole = max(self.input_tokens, self.cache_read_tokens + self.cache_write_tokens)
        return prices.cost(model, self._replace(input_tokens=whole))

    def beyond(self, before: "Tokens") -> "Tokens":
        return Tokens(*(max(now - then, 0) for now, then in zip(self, before, strict=True)))


class Verdict(NamedTuple):
    result: Any = None
    error: Exception | None = None


class Tool(ABC):
    def __init__(self, brief: CommandBrief, transcript: Transcript) -> None:
        self.brief, self.transcript = brief, transcript
        self.used: Counter[str] = Counter()
        """All that it has reported. It never goes down."""
        self.guessed = 0
        """The most, in microdollars, that the tokens whose price is not known yet are taken to cost."""
        self.verdict: Verdict | None = None
        """How it said that its work ended. None while it is working."""

    @abstractmethod
    def read(self, line: dict[str, Any]) -> None:
        """Passes over a line that it does not know, as the tools add new ones often."""
