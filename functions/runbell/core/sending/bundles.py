"""Reads a pile of letters, and makes digests of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from runbell.aws.writes import Delete, Key, key_of
from runbell.core.alerting import letters, messages
from runbell.core.alerting.messages import Message, Worded
from runbell.core.store.engine import Engine

PAGE = 200
"""The most letters of a pile that one round reads."""


@dataclass(frozen=True)
class Opened:
    key: Key
    message: Message
    worded: Worded


class Pile:
    """The first of a recipient's letters. A large one is fetched only when its turn comes."""

    def __init__(self, engine: Engine, recipient: Key, pile: letters.Pile) -> None:
        self._engine = engine
        self._letters = list(islice(letters.waiting(engine, recipient, pile, PAGE), PAGE))
        self._sent = 0

    def __len__(self) -> int:
        return len(self._letters)

    def __iter__(self) -> Iterator[Opened]:
        for letter in self._letters:
            message = letters.read(self._engine, letter)
            yield Opened(key_of(letter), message, messages.word(self._engine, message))

    @property
    def has_more(self) -> bool:
        return self._sent < len(self) or len(self) == PAGE

    def done(self, sent: Sequence[Opened], also: Iterable[Key] = ()) -> None:
        forget(self._engine, [*also, *(each.key for each in sent)])
        self._sent += len(sent)


def forget(engine: Engine, items: Sequence[Key]) -> None:
    engine.table.write_many(map(Delete, items))


def weight(worded: Worded) -> int:
    return messages.weight(worded.entry)


def filled(
    pile: Iterable[Opened], size: int, weigh: Callable[[Worded], int] = weight
) -> Iterator[list[Opened]]:
    """In their order, as many to each digest as it can hold."""
    bundle: list[Opened] = []
    used = 0
    for each in pile:
        more = weigh(each.worded)
        if bundle and used + more > size:
            yield bundle
            bundle, used = [], 0
        bundle.append(each)
        used += more
    if bundle:
        yield bundle
