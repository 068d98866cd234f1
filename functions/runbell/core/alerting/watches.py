"""Watch: evidence by a deadline, or an alert. `checks.judging` looks at each when it is due."""

from dataclasses import dataclass, field

from runbell.aws.writes import EXISTS, Delete, Item, Key, Update, key_of
from runbell.core.alerting import alerts
from runbell.core.store import catalog, due, keys
from runbell.core.store.engine import Engine

ALERTS = {
    "silence": "silence",
    "result": "missing_result",
    "monitor": "missing_result",
    "rejections": "rejections",
}
"""The kind of alert that each kind of watch opens."""


@dataclass
class Verdict:
    problem: str | None = None
    """While there is one, the watch is looked at each minute."""
    again: int | None = None
    """When the clock alone could change the verdict."""
    idle: bool = False
    """Nothing is pending, so the next look matters only if something is written before it."""
    remember: Item = field(default_factory=dict)
    commands: list[str] | None = None


def key(workspace: str, watch: str, subject: str) -> Key:
    return Key(keys.partition(workspace, "watch", watch), subject)


def keeping(engine: Engine, workspace: str, watch: str, subject: str, rule: Item) -> Update:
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
        engine.table.write(Delete(at))


def excuse(engine: Engine, entry: Item, until: int) -> None:
    """Put off a judgement that fell due while the engine itself was down."""
    if keys.word_of(entry) == "watch":
        at = key_of(entry)
        engine.table.attempt(Update(at, due.at(due.WATCH, at, until), expect={"alerting": None}, when=EXISTS))
