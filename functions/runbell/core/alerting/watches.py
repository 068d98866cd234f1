"""Watch: evidence by a deadline, or an alert. `checks.judging` looks at each when it is due."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from runbell.aws.writes import EXISTS, Delete, Key, Update, key_of
from runbell.core.alerting import alerts, standing
from runbell.core.alerting.messages import Kind
from runbell.core.store import catalog, due, keys
from runbell.core.store.engine import Engine

if TYPE_CHECKING:
    from runbell.core.store.records import Effect, Row, Watch


ALERTS: dict[str, Kind] = {
    "silence": "silence",
    "result": "missing_result",
    "monitor": "missing_result",
    "rejections": "rejections",
    "pool": "no_runner",
}
"""The kind of alert that each kind of watch opens."""


@dataclass
class Verdict:
    problem: str | None = None
    again: int | None = None
    """When the clock alone could change the verdict."""
    idle: bool = False
    """Nothing is pending, so the next look matters only if something is written before it."""
    remember: Watch | None = None
    commands: list[str] | None = None
    owners: set[str] | None = None
    """Whose work the problem holds up. They are told in place of the rule's owner."""
    grounds: standing.Grounds | None = None
    """What else could end the problem, beside a write to the watch. If None, it is judged each minute."""


def key(workspace: str, watch: str, subject: str) -> Key:
    return Key(keys.partition(workspace, "watch", watch), subject)


def keeping(engine: Engine, workspace: str, watch: str, subject: str, rule: Mapping[str, object]) -> Update:
    """Start a watch or change its rule, which has an `owner` and whatever the judge needs."""
    at, now = key(workspace, watch, subject), engine.now()
    return Update(
        at, {"definition": catalog.dump(rule), **due.at(due.WATCH, at, now)}, default={"since": now}
    )


def drop(engine: Engine, workspace: str, watch: str, subject: str) -> None:
    at = key(workspace, watch, subject)
    if item := engine.table.get(at):
        if "alerting" in item:
            alerts.clear(engine, workspace, ALERTS[watch], subject)
        engine.table.write(Delete(at), standing.noting(at, None))


def rejudge(engine: Engine, workspace: str, effect: Effect) -> None:
    """Have the `expect_within` of the effect's run looked at now."""
    at = key(workspace, "result", keys.trigger_of(effect["run"]))
    engine.table.attempt(Update(at, due.at(due.WATCH, at, engine.now()), add={"seq": 1}, when=EXISTS))


def excuse(engine: Engine, entry: Row, until: int) -> None:
    """Put off a judgement that fell due while the engine itself was down."""
    if keys.kind_of(entry) == "watch":
        at = key_of(entry)
        engine.table.attempt(Update(at, due.at(due.WATCH, at, until), expect={"alerting": None}, when=EXISTS))
