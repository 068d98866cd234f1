"""Meter: what one attempt spends and reserves, against the caps of its run, trigger and workspace.

Each attempt has an entry on the shared counters, with its reservation and the number of its latest write.
The number is what keeps a repeated `ADD` from counting twice. The entry lapses with the attempt's lease.
"""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, EXISTS, Key, Update, key_of
from runbell.config.compiled import Caps
from runbell.core.runs import budgets
from runbell.core.runs.budgets import Counters, Scope, Shortfall
from runbell.core.store.engine import Engine
from runbell.core.store.leases import LeaseLost
from runbell.core.store.records import Run
from runbell.core.store.telemetry import recoverable
from runbell.errors import BudgetExceeded

USAGE: Final = ("tokens", "cost_microusd", "actions", "external_calls")
_SHARED: Final = ("tokens", "cost_microusd")


class Shed(BudgetExceeded):
    """An hourly or daily cap stopped the attempt."""

    def __init__(self, shortfall: Shortfall) -> None:
        super().__init__(str(shortfall))
        self.shortfall = shortfall
        self.cap = shortfall.window


@dataclass
class _Reservation:
    left: Counter[str]
    at: int
    """What draws on it is counted in the window in which it was granted."""
    is_owed: bool = False


@dataclass
class MeterState:
    entry: str = ""
    used: Counter[str] = field(default_factory=Counter)
    has_spent: bool = False
    open: dict[int, _Reservation] = field(default_factory=dict)
    reservations: int = 0
    writes: int = 0
    touched: dict[str, list[str]] = field(default_factory=dict)
    """For the key of each counter that has its entry, the entries that dead attempts have left there."""
    owed: dict[str, int] = field(default_factory=dict)


class Meter:
    def __init__(
        self,
        engine: Engine,
        run: Run,
        scopes: Sequence[Scope],
        caps: Caps | None,
        state: MeterState | None = None,
    ) -> None:
        self._engine, self._run, self._scopes, self._caps = engine, run, scopes, caps or {}
        self.state = state = state or MeterState()
        if not state.entry:
            state.entry = _entry(run.get("claim") or engine.stamp())
            state.used.update({unit: run.get(unit, 0) for unit in USAGE})
        self.used = state.used
        self._lock = threading.RLock()

    def spend(self, amounts: Mapping[str, int]) -> None:
        """Record it whatever the caps and the lease say, as it has been spent. Then check the caps."""
        amounts = {unit: amount for unit, amount in amounts.items() if amount}
        with self._lock:
            if amounts:
                self._record(amounts)
            at = next((each.at for each in reversed(self.state.open.values())), self._engine.now())
            self._draw(amounts)
            shared: dict[str, int] = {unit: amounts[unit] for unit in _SHARED if unit in amounts}
            items = [(scope, self._post(scope, shared, at)) for scope in self._scopes] if shared else []
            self.check({})
            for scope, item in items:
                self._check_scope(scope, item, at, Counter())

    def check(self, more: Mapping[str, int]) -> None:
        """Raise if so much more would pass one of the run's own caps."""
        for unit, cap in self._caps.items():
            if cap is not None and self.used[unit] + more.get(unit, 0) > cap:
                raise BudgetExceeded(f"the run's budget of {budgets.describe(unit, cap)} is used up")

    def room(self, unit: str) -> int | None:
        """What the run's own cap still allows, or None if it has none."""
        cap = self._caps.get(unit)
        return None if cap is None else int(cap - self.used[unit] - self._reserved()[unit])

    def reserve(self, amounts: Mapping[str, int], *, owed: bool = False) -> int:
        """Returns a number for `release`.

        What is `owed` is for a call that is billed even if nobody reads its answer. The next `spend` says
        what it cost.
        """
        state, reservation = self.state, _Reservation(Counter(amounts), self._engine.now(), owed)
        with self._lock:
            self.check(self._reserved() + reservation.left)
            self._check_can_fit(self._reserved() + reservation.left)
            number = state.reservations = state.reservations + 1
            state.open[number] = reservation
            try:
                # Written first and judged after: of two that race for the last room, the second sees both.
                for scope in self._capped():
                    item = self._post(scope, {}, reservation.at)
                    self._check_scope(scope, item, reservation.at, self._all_reserved(item))
                if owed and not self._note_owed({unit: amounts.get(unit, 0) for unit in _SHARED}):
                    raise LeaseLost("the run was cancelled, or its lease was lost")
            except Exception:
                self.release(number)
                raise
        return number

    def release(self, number: int) -> None:
        with self._lock:
            reservation = self.state.open.pop(number)
            if reservation.is_owed and self.state.owed:
                with recoverable("freeing a reservation"):
                    self._note_owed({})
            with recoverable("freeing a reservation"):
                for scope in self._capped() if +reservation.left else ():
                    if " ".join(scope.key(reservation.at)) in self.state.touched:
                        self._post(scope, {}, reservation.at)

    def _note_owed(self, owes: dict[str, int]) -> bool:
        noting = Update(key_of(self._run), {"owes": owes or ABSENT}, expect={"rev": self._run["rev"]})
        is_held = bool(self._engine.table.attempt(noting))
        self.state.owed = owes if is_held else {}
        return is_held

    def close(self) -> None:
        """Take this attempt's entries off the counters, with any that dead attempts left."""
        for number in list(self.state.open):
            self.release(number)
        for at, lapsed in self.state.touched.items():
            with recoverable("closing a meter"):
                self._engine.table.write(Update(Key(*at.split()), dict.fromkeys([self.state.entry, *lapsed])))

    def _check_can_fit(self, wanted: Counter[str]) -> None:
        """What is more than a whole window allows would wait for the next one for ever."""
        for scope in self._scopes:
            for window, unit, cap in scope.caps():
                if wanted[unit] > cap:
                    error = BudgetExceeded(
                        f"a reservation of {budgets.describe(unit, wanted[unit])} can never fit in the "
                        f"{window} budget of {scope.kind} {scope.shown} ({budgets.describe(unit, cap)})"
                    )
                    error.cap = window
                    raise error

    def _capped(self) -> list[Scope]:
        return [scope for scope in self._scopes if any(unit in _SHARED for _, unit, _ in scope.caps())]

    def _reserved(self) -> Counter[str]:
        return sum((each.left for each in self.state.open.values()), Counter())

    def _all_reserved(self, item: Counters) -> Counter[str]:
        live = [entry for entry in _entries(item).values() if entry["until"] > self._engine.now()]
        return Counter({unit: sum(entry.get(unit, 0) for entry in live) for unit in _SHARED})

    def _draw(self, amounts: Mapping[str, int]) -> None:
        owed = Counter(amounts)
        for reservation in reversed(self.state.open.values()):
            drawn = reservation.left & owed
            reservation.left -= drawn
            owed -= drawn

    def _record(self, amounts: Mapping[str, int]) -> None:
        self.state.writes += 1
        mark = f"{self.state.entry}/{self.state.writes}"
        fresh = f"{EXISTS} AND (attribute_not_exists(#spent) OR #spent <> :mark)"
        changes: Run = {"spent": mark, "owes": ABSENT} if self.state.owed else {"spent": mark}
        self._engine.table.attempt(
            Update(key_of(self._run), changes, add=amounts, when=fresh, values={"mark": mark})
        )
        self.used.update(amounts)
        self.state.has_spent |= any(unit in amounts for unit in _SHARED)
        self.state.owed = {}

    def _post(self, scope: Scope, amounts: Mapping[str, int], at: int) -> Counters:
        self.state.writes += 1
        update = budgets.adding(scope, amounts, at)
        entry = {"n": self.state.writes, "until": self._run["lease_until"], **self._reserved()}
        update.set = {**update.set, self.state.entry: entry}
        update.when = "attribute_not_exists($entry) OR $entry.#n < :n"
        update.values = {"entry": self.state.entry, "n": self.state.writes}
        try:
            item: Counters = self._engine.table.write(update)
        except ConditionFailed as failure:
            item = failure.old
        lapsed = [name for name, each in _entries(item).items() if each["until"] <= self._engine.now()]
        self.state.touched[" ".join(update.key)] = lapsed[:40]
        return item

    def _check_scope(self, scope: Scope, item: Counters, at: int, reserved: Counter[str]) -> None:
        for window, unit, cap in scope.caps():
            spent = item.get(budgets.counter(window, unit, at), 0)
            if unit in _SHARED and spent + reserved[unit] > cap:
                passing = spent + self._reserved()[unit] <= cap
                raise Shed(Shortfall(scope, window, unit, cap, at, passing))


def charge_owed(engine: Engine, run: Run, scopes: Sequence[Scope]) -> None:
    """For an attempt whose worker died in a model call."""
    owed = {unit: amount for unit, amount in run["owes"].items() if amount}
    own = Update(
        key_of(run), {"owes": ABSENT}, add=owed, expect={"rev": run["rev"]}, when="attribute_exists(#owes)"
    )
    engine.table.attempt(own, *(budgets.adding(scope, owed, engine.now()) for scope in scopes))


def free(engine: Engine, run: Run, scopes: Sequence[Scope]) -> None:
    """For an attempt whose runner died. Its entries would hold their reservations until its timeout."""
    for scope in filter(Scope.caps, scopes):
        engine.table.attempt(Update(scope.key(engine.now()), {_entry(run["claim"]): ABSENT}, when=EXISTS))


def _entry(unique: str) -> str:
    return f"attempt:{unique[-12:]}"


def _entries(item: Counters) -> dict[str, dict[str, int]]:
    return {name: entry for name, entry in item.items() if name.startswith("attempt:")}
