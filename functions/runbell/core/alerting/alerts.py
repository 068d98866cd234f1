"""One alert for each kind and subject: a message when it opens, a few reminders, one when it resolves.

Anyone may open an alert or say that its cause has gone. Only the heartbeat posts its letters and resolves it,
and marks a message as sent only afterwards, so a crash can repeat one but not lose it.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT, EXISTS, Key, Update, claiming, key_of
from runbell.core.alerting import letters, messages, standing
from runbell.core.store import catalog, due, keys
from runbell.core.store.engine import Engine
from runbell.core.store.telemetry import log, recoverable
from runbell.parsing.times import DAY, HOUR, format_duration

if TYPE_CHECKING:
    from runbell.core.store.records import Alert, Effect, Row


REMINDERS = (HOUR, 4 * HOUR, DAY, DAY, DAY, 7 * DAY)
"""The gap before each reminder. After the last there is one only if the count has grown, at most daily."""


def key(workspace: str, kind: messages.Kind, subject: str) -> Key:
    return Key(keys.partition(workspace, "alert"), f"{kind}#{subject}")


def open_(
    engine: Engine,
    workspace: str,
    kind: messages.Kind,
    subject: str,
    detail: str,
    *,
    owner: str | None = None,
    also: str | None = None,
    until: int | None = None,
    while_any: str | None = None,
    cause: str | None = None,
    commands: list[str] | None = None,
) -> None:
    """Open an alert, or count one more against it.

    It resolves at `until`, or once the partition `while_any` is empty, or when it is `clear`ed.
    The same `cause` twice in a row counts once. Every `owner` and `also` is told.
    """
    at, now = key(workspace, kind, subject), engine.now()
    changes: Alert = {"state": "open", "detail": detail, "owner": owner or ABSENT, "seq": engine.stamp()}
    changes |= {"until": until or ABSENT, "while_any": while_any or ABSENT, "cause": cause or ABSENT}
    changes |= {"commands": commands or ABSENT, "cleared": ABSENT, "resolved_at": ABSENT, "ttl": ABSENT}
    changes |= due.at(due.WATCH, at, now)
    update = Update(at, changes, default={"since": now}, add={"count": 1})
    if owners := {each for each in (owner, also) if each}:
        update.add = {"count": 1, "owners": owners}
    if cause:
        update.when, update.values = "attribute_not_exists(#cause) OR #cause <> :cause", {"cause": cause}
    engine.table.attempt(update)


def open_engine(engine: Engine, workspace: str, detail: str, until: int) -> None:
    owner = catalog.workspace(engine, workspace)["owner"]
    open_(engine, workspace, "engine", workspace, detail, owner=owner, until=until)


def effect(kind: messages.Kind, subject: str, detail: str, **options: object) -> Effect:
    """`open_`, as an effect for the outbox."""
    return {"do": "alert", "kind": kind, "subject": subject, "detail": detail, "options": options}


def open_from(engine: Engine, workspace: str, effect: Effect) -> None:
    open_(engine, workspace, effect["kind"], effect["subject"], effect["detail"], **effect["options"])


def nudging(engine: Engine, workspace: str, kind: messages.Kind, subject: str, **changes: object) -> Update:
    at = key(workspace, kind, subject)
    return Update(at, changes | due.at(due.WATCH, at, engine.now()), expect={"state": "open"})


def nudge(engine: Engine, workspace: str, kind: messages.Kind, subject: str) -> None:
    """Have the heartbeat see now whether the alert's `while_any` is empty."""
    engine.table.attempt(nudging(engine, workspace, kind, subject))


def clear(engine: Engine, workspace: str, kind: messages.Kind, subject: str) -> None:
    engine.table.attempt(nudging(engine, workspace, kind, subject, cleared=True))


def disown(engine: Engine, workspace: str, addresses: set[str]) -> None:
    """They hear no more of the alerts that are open, whose reminders would tell of newer cases."""
    item: Alert
    for item in engine.table.query(keys.partition(workspace, "alert")):
        if addresses & {item.get("owner"), *item.get("owners", ()), *item.get("told", ())}:
            changes = {"owner": ABSENT} if item.get("owner") in addresses else {}
            leaving = {"owners": addresses, "told": addresses}
            engine.table.attempt(Update(key_of(item), changes, discard=leaving, when=EXISTS))


def flush(engine: Engine, workspace: str, kind: messages.Kind, subject: str) -> None:
    """For the heartbeat, which need not wait for the index to show what it has just done."""
    item = engine.table.get(key(workspace, kind, subject))
    if item and item.get("due_at", due.NEVER) <= engine.now():
        with recoverable("posting an alert"):
            on_due(engine, item)


def on_due(engine: Engine, item: Alert) -> None:
    at, now = key_of(item), engine.now()
    # Beats can overlap. This one has the alert until its next look, unless it dies.
    busy = due.at(due.WATCH, at, now + due.RECHECK) | {"busy_until": now + due.RECHECK}
    try:
        item = engine.table.write(claiming(at, busy, now, "busy_until"))
    except ConditionFailed as failure:
        after = due.at(due.WATCH, at, failure.old["busy_until"] + 1)
        engine.table.attempt(Update(at, after, expect={"w": failure.old["w"]}))
        return
    marker = None
    if item["state"] == "open":
        marker = engine.table.first(item["while_any"]) if "while_any" in item else None
        over = _is_over(engine, item, marker)
        item = _tell(engine, item, over=over)
        item = _resolve(engine, item) if over else item
    changes: Alert = {"busy_until": ABSENT}
    if item["state"] == "resolved" and "owes_ok" in item:
        lasted = format_duration((item["resolved_at"] - item["opened_at"]) // 1000 * 1000)
        _post(engine, item, _owners(item), f"Resolved after {lasted}. It was: {item['detail']}", ok=True)
        changes["owes_ok"] = ABSENT
    unchanged = {"seq": item["seq"], "due_at": busy["due_at"]}
    # A nudge can be lost, but the partition cannot become empty without losing this marker.
    is_sure = keys.pair_of(item)[0] == "question"  # Its nudges go through the outbox.
    grounds = None if marker is None else standing.Grounds(() if is_sure else [marker])
    noted = [standing.noting(at, grounds)] if "while_any" in item else []
    leaving = Update(at, changes | _next_look(engine, item, grounds), expect=unchanged)
    if not engine.table.attempt(leaving, *noted):
        engine.table.write(Update(at, changes))


def _tell(engine: Engine, item: Alert, *, over: bool) -> Alert:
    now, sent, owners = engine.now(), item.get("sent", 0), item.get("owners", set())
    told: Alert = {"told": owners or ABSENT}
    if sent == 0:
        _post(engine, item, _owners(item), item["detail"], opens=True)
    elif _reminder_at(item) <= now and not over:
        lasted = format_duration((now - item["since"]) // 60_000 * 60_000)
        _post(
            engine, item, _owners(item), f"Still open after {lasted}, count {item['count']}. {item['detail']}"
        )
    elif newly := owners - item.get("told", set()):
        _post(engine, item, newly, item["detail"])
        engine.table.write(Update(key_of(item), told))
        return item | told
    else:
        return item
    told |= {"sent": sent + 1, "sent_at": now, "sent_count": item["count"]}
    engine.table.write(Update(key_of(item), told))
    return item | told


def _owners(item: Alert) -> Collection[str | None]:
    return (item.get("told") if item["state"] == "resolved" else item.get("owners")) or [item.get("owner")]


def _reminder_at(item: Alert) -> int:
    if "sent" not in item:
        return due.NEVER
    gap = REMINDERS[item["sent"] - 1] if item["sent"] <= len(REMINDERS) else due.NEVER
    return min(due.NEVER, item["sent_at"] + (min(gap, DAY) if item["count"] > item["sent_count"] else gap))


def _is_over(engine: Engine, item: Alert, marker: Row | None) -> bool:
    if "while_any" in item:
        return marker is None
    return "cleared" in item or item.get("until", due.NEVER) <= engine.now()


def _resolve(engine: Engine, item: Alert) -> Alert:
    now = engine.now()
    changes = {
        "state": "resolved",
        "resolved_at": now,
        "opened_at": item["since"],
        "last_count": item["count"],
    }
    changes |= {"owes_ok": True, "ttl": keys.ttl(now + 90 * DAY)}
    changes |= dict.fromkeys(("since", "count", "sent", "sent_at", "sent_count", "cleared", "owners"))
    with suppress(ConditionFailed):  # It was opened again meanwhile.
        item = engine.table.write(Update(key_of(item), changes, expect={"seq": item["seq"]}))
    return item


def _next_look(engine: Engine, item: Alert, grounds: standing.Grounds | None) -> Any:
    at = key_of(item)
    deadline = min(_reminder_at(item), item.get("until", due.NEVER))
    if item["state"] == "resolved":
        return due.CLEAR
    if "while_any" in item:
        return standing.next_look(engine, at, grounds, deadline)
    return due.CLEAR if deadline == due.NEVER else due.at(due.WATCH, at, deadline)


def _post(
    engine: Engine,
    item: Alert,
    owners: Collection[str | None],
    reason: str,
    ok: bool = False,
    opens: bool = False,
) -> None:
    """A message has one `owner`, so each gets their own."""
    workspace, (kind, subject) = keys.workspace_of(item), keys.pair_of(item)
    count, commands = item.get("count") or item["last_count"], tuple(item.get("commands", ()))
    for owner in sorted(owners, key=str):
        message = messages.Message(workspace, kind, subject, owner, reason, ok, count, None, commands, opens)
        letters.alert(engine, message)
    log("alert", workspace=workspace, kind=kind, subject=subject, state=item["state"])
