"""Everything that admission and an attempt need to know about a run, from consistent reads."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from runbell.aws.writes import Item, Key
from runbell.core.intake import events
from runbell.core.runs.budgets import Scope
from runbell.core.store import catalog, keys, run_items
from runbell.core.store.engine import Engine
from runbell.parsing import exprs


@dataclass
class Facts:
    engine: Engine
    run: Item
    items: dict[Key, Item]
    now: int

    @cached_property
    def workspace(self) -> str:
        return keys.workspace_of(self.run)

    @cached_property
    def workspace_item(self) -> Item:
        return self.items[catalog.workspace_key(self.workspace)]

    @cached_property
    def trigger_item(self) -> Item:
        return self.items[catalog.key(self.workspace, "trigger", keys.name_of(self.run))]

    @cached_property
    def job_item(self) -> Item:
        return self.items[catalog.key(self.workspace, "job", self.trigger["job"])]

    @cached_property
    def trigger(self) -> Item:
        return catalog.definition(self.trigger_item)

    @cached_property
    def job(self) -> Item:
        return catalog.definition(self.job_item)

    @cached_property
    def scopes(self) -> list[Scope]:
        whole = catalog.definition(self.workspace_item)
        return [Scope(self.workspace, "trigger", self.trigger), Scope(self.workspace, "workspace", whole)]

    @cached_property
    def event(self) -> Item:
        """Empty if it has expired."""
        return self.items.get(events.key(self.workspace, self.run["event"]), {})

    @cached_property
    def content(self) -> tuple[bytes, Any]:
        return events.content(self.engine, self.event)

    @property
    def started(self) -> bool:
        return "started_at" in self.run

    def key(self, setting: str, rule: Item) -> Any:
        """The value of a rule's `key` for this event. Raises `ExprError` if it fails or is null."""
        if rule["key"] is None:
            return ""
        try:
            value = exprs.evaluate(rule["key"], events.envelope(self.event) | {"data": self.content[1]})
        except exprs.ExprError as error:
            raise exprs.ExprError(f"{setting}.key: {error}") from None
        if value is None:
            raise exprs.ExprError(f"{setting}.key: {rule['key']} is null for this event")
        # Senders are not consistent: order 7 and order "7" are one order.
        return str(value) if type(value) is int else value

    def claim_key(self, setting: str) -> Key:
        """Where the `cooldown` or the `debounce` notes which run has this event's key."""
        value = keys.digest(self.key(setting, self.trigger[setting]))
        return Key(keys.partition(self.workspace, setting, self.trigger["name"], value), setting)

    def holder(self, at: Key) -> tuple[Item, Item]:
        """Such a claim and the run that holds it. Either may be empty."""
        claim = self.engine.table.get(at) or {}
        run = claim and self.engine.table.get(run_items.run_key(self.workspace, claim["run"]))
        return claim, run or {}


def first_keys(engine: Engine, run: Key) -> list[Key]:
    """What can be read along with the run, before it is known what it names.

    It most likely has the job and the source of its trigger's last run. If so, `gather` need read no more.
    """
    workspace, _, trigger = run.pk.split("#")
    first = [run, catalog.workspace_key(workspace), catalog.key(workspace, "trigger", trigger)]
    if last := engine.cache.get(("last run", run.pk)):
        job, suffix = last[1]
        first += [job, events.key(workspace, run.sk[: keys.STAMP] + suffix)]
    return first


def gather(engine: Engine, run: Item, items: dict[Key, Item]) -> Facts:
    """`items` holds those at `first_keys`."""
    facts = Facts(engine, run, items, engine.now())
    wanted = [
        catalog.key(facts.workspace, "job", facts.trigger["job"]),
        events.key(facts.workspace, run["event"]),
    ]
    engine.cache["last run", run["pk"]] = (facts.now, (wanted[0], run["event"][keys.STAMP :]))
    wanted += [key for scope in facts.scopes if scope.caps() for key in scope.keys(facts.now)]
    items |= engine.table.get_many(key for key in wanted if key not in items)
    return facts
