"""What `run.map` gives. Its results could fill the worker's memory, so they are read a batch at a time."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, overload

from runbell.run import Outcome


class Outcomes(Sequence[Outcome]):
    def __init__(self, total: int, size: int, read: Callable[[int], list[dict[str, Any]]]) -> None:
        self._numbers, self._size = range(total), size
        self._batch = lru_cache(4)(lambda batch: [Outcome(**each) for each in read(batch)])

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> Outcome: ...
    @overload
    def __getitem__(self, index: slice) -> list[Outcome]: ...
    def __getitem__(self, index: int | slice) -> Outcome | list[Outcome]:
        if isinstance(index, slice):
            return [self[number] for number in self._numbers[index]]
        batch, offset = divmod(self._numbers[index], self._size)
        return self._batch(batch)[offset]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<the outcomes of {len(self)} cases>"
