"""Lease: one holder at a time for work that is not a run, such as a poll's pass or a delivery.

The item is due when its lease ends, so the tick finds the work of a holder that died.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import EXISTS, Key, Update, key_of
from runbell.core.store import due
from runbell.core.store.engine import Engine
from runbell.core.store.records import Leased

L = TypeVar("L", bound=Leased)
FREE = {"lease": None, "lease_until": None}


class LeaseLost(Exception):
    """A run's attempt has been cancelled or given up for dead, and can decide nothing."""


@dataclass(frozen=True)
class Lease(Generic[L]):
    item: L
    """As it was once taken."""

    @property
    def key(self) -> Key:
        return key_of(self.item)

    @property
    def until(self) -> int:
        return self.item["lease_until"]

    def holding(self, changes: Mapping[str, Any], **options: Any) -> Update:
        """A write whose condition fails once the lease is another's, or nobody's."""
        return Update(self.key, changes, expect={"lease": self.item["lease"]}, **options)

    def releasing(self, changes: Mapping[str, Any], **options: Any) -> Update:
        """The holder's last write. `changes` should set the item's next due time, or clear it."""
        return self.holding({**changes, **FREE}, **options)


def take(
    engine: Engine,
    key: Key,
    until: int,
    changes: Mapping[str, Any] | None = None,
    *,
    expect: Mapping[str, Any] | None = None,
) -> Lease[Any] | None:
    """None if the item is gone, is not as `expect` says, or is held.

    A lease that has lapsed still holds the item: `lapsed` lets its `on_due` count the loss and release it.
    """
    held = {"lease": engine.stamp(), "lease_until": until, **due.at(due.WORK, key, until)}
    taking = Update(key, {**(changes or {}), **held}, expect={**(expect or {}), "lease": None}, when=EXISTS)
    try:
        return Lease(engine.table.write(taking))
    except ConditionFailed:
        return None


def lapsed(engine: Engine, item: L) -> Lease[L] | None:
    """The lease of a holder that did not finish in time, to be released in its name."""
    return Lease(item) if "lease" in item and item["lease_until"] <= engine.now() else None
