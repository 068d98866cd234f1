"""Hourly and daily budgets. An item holds a scope's counters for a UTC day and each of its hours."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from runbell.aws.writes import Key, Update
from runbell.config.compiled import Caps, JobDefinition, Overflow, TriggerDefinition, WorkspaceDefinition
from runbell.core.alerting import alerts, messages
from runbell.core.store import catalog, keys
from runbell.core.store.engine import Engine
from runbell.core.store.records import Defined, Effect
from runbell.parsing.times import DAY, HOUR, format_time

Window = Literal["daily", "hourly"]
Counters = dict[str, Any]
"""A meter's item: amounts under the names that `counter` makes, and an entry for each live attempt."""

WINDOWS: dict[Window, int] = {"daily": DAY, "hourly": HOUR}
UNITS = ("runs", "tokens", "cost_microusd")
KEPT = 35 * DAY


@dataclass(frozen=True)
class Scope:
    """A workspace, a job or a trigger."""

    workspace: str
    kind: keys.Definition
    definition: WorkspaceDefinition | JobDefinition | TriggerDefinition
    shown: str = ""

    def key(self, instant: int) -> Key:
        name = self.definition["name"]
        return Key(keys.partition(self.workspace, "meter", self.kind, name), format_time(instant)[:10])

    def runs_key(self, instant: int) -> Key:
        """Runs are counted in transactions, which would conflict with spending on the same item."""
        return self.key(instant)._replace(sk=f"{format_time(instant)[:10]}#runs")

    def keys(self, instant: int) -> list[Key]:
        return [self.key(instant), self.runs_key(instant)]

    def counters(self, items: Mapping[Key, Any], instant: int) -> Counters:
        return {name: value for key in self.keys(instant) for name, value in items.get(key, {}).items()}

    def caps(self) -> list[tuple[Window, str, int]]:
        """Each cap as its window, unit and amount, the longer window first."""
        budget = self.definition["budget"]
        limits = [(window, budget.get(window) or {}) for window in WINDOWS] if budget else []
        return [(w, unit, cap) for w, caps in limits for unit in UNITS if (cap := caps.get(unit)) is not None]


@dataclass(frozen=True)
class Shortfall:
    scope: Scope
    window: Window
    unit: str
    cap: int
    at: int
    passing: bool = False
    """Only other runs' reservations are in the way, and they may not use all that they hold."""

    @property
    def until(self) -> int:
        return (self.at // WINDOWS[self.window] + 1) * WINDOWS[self.window]

    @property
    def overflow(self) -> Overflow:
        return budget["overflow"] if (budget := self.scope.definition["budget"]) else "queue"

    def is_outdated(self, engine: Engine) -> bool:
        """The budget may have changed since the attempt read it, or since it was stopped by it."""
        scope = self.scope
        stored: Defined = catalog.get(engine, scope.workspace, scope.kind, scope.definition["name"])
        has_changed = catalog.definition(stored)["budget"] != scope.definition["budget"]
        return has_changed or (self.window, self.unit, self.cap) not in scope.caps()

    def __str__(self) -> str:
        owner = f"{self.scope.kind} {self.scope.shown}"
        return f"the {self.window} budget of {owner} ({describe(self.unit, self.cap)}) is used up"

    def alert(self, held_up: str | None) -> Effect:
        """`held_up` owns the run that it stops, and may not own the budget."""
        name, owner = self.scope.definition["name"], self.scope.definition["owner"]
        name = f"{messages.OF_JOB}{name}" if self.scope.kind == "job" else name
        detail = f"Runs are being held or skipped until {format_time(self.until)}: {self}."
        return alerts.effect("budget", name, detail, owner=owner, also=held_up, until=self.until)


def describe(unit: str, amount: int) -> str:
    if unit == "cost_microusd":
        return f"${amount // 10**6}.{f'{amount % 10**6:06}'.rstrip('0'):0<2}"
    return f"{amount} {unit.replace('_', ' ')}"


def counter(window: str, unit: str, instant: int) -> str:
    return f"{'day' if window == 'daily' else instant % DAY // HOUR}:{unit}"


def adding(scope: Scope, amounts: Mapping[str, int], instant: int) -> Update:
    add = {counter(window, unit, instant): n for window in WINDOWS for unit, n in amounts.items() if n}
    return Update(scope.key(instant), {"ttl": keys.ttl(instant + KEPT)}, add=add)


def used_up(scope: Scope, item: Counters, now: int, *, started: bool) -> Shortfall | None:
    """A run that has started is counted already, so only its tokens and money can hold it back."""
    for window, unit, cap in scope.caps():
        if item.get(counter(window, unit, now), 0) >= cap and not (started and unit == "runs"):
            return Shortfall(scope, window, unit, cap, now)
    return None


def counting_run(scope: Scope, now: int) -> list[Update]:
    """Joins the claim of a run, so that the count is exact. Only a scope that caps runs pays for it."""
    caps = {window: cap for window, unit, cap in scope.caps() if unit == "runs"}
    if not caps:
        return []
    update = adding(scope, {"runs": 1}, now)
    update.key = scope.runs_key(now)
    update.when = " AND ".join(f"NOT ${each} >= :{each}_cap" for each in caps)  # True where it is absent.
    update.values = {each: counter(each, "runs", now) for each in caps} | {
        f"{w}_cap": n for w, n in caps.items()
    }
    return [update]


def run_caps(trigger: TriggerDefinition) -> Caps:
    return (trigger["budget"]["run"] if trigger["budget"] else None) or {}
