"""`run.ask`: a question is open until its first answer, its time, or its run's end."""

import heapq
import json
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from runbell.aws.writes import ABSENT, Delete, Key, Put, Update, creating, key_of, present
from runbell.core.alerting import alerts, letters, messages
from runbell.core.durable import waking
from runbell.core.runs.kept import Kept
from runbell.core.store import blobs, due, keys, outbox, paging
from runbell.core.store.durable_records import Question, QuestionStatus, Step, StepStatus
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict, NotFound, Refused
from runbell.core.store.paging import Page
from runbell.core.store.records import Effect, Row, Run
from runbell.parsing import bodies
from runbell.parsing.times import format_time

MAX_ANSWER = 256 * 1024
_STEP: dict[QuestionStatus, StepStatus] = {"answered": "done", "expired": "expired", "cancelled": "cancelled"}


def key(workspace: str, id: str) -> Key:
    return Key(keys.partition(workspace, "question", id), id)


def _by_status(workspace: str, status: QuestionStatus) -> str:
    return keys.state_partition(workspace, f"question.{status}")


def _marker(item: Question) -> Key:
    """Keeps the trigger's alert open."""
    return Key(keys.partition(keys.workspace_of(item), "asked", keys.trigger_of(item["run"])), item["sk"])


def asking(engine: Engine, run: Run, step: Step, fields: Question, data: Any, owner: str | None) -> Kept:
    """What the step's transaction adds. The heartbeat then tells the person."""
    workspace, now = keys.workspace_of(run), engine.now()
    at = key(workspace, step["question"])
    item: Question = fields | {
        "pk": at.pk,
        "sk": at.sk,
        "status": "open",
        "run": run["sk"],
        "name": step["name"],
    }
    item |= {"step": list(key_of(step)), "created_at": now, "expires_at": step["until"]}
    item |= {"list": keys.partition(workspace, "questions"), "state_key": _by_status(workspace, "open")}
    item |= {"retention": run["retention"], "to": fields.get("to") or owner or ABSENT}
    item["data"] = ABSENT if data is None else blobs.pack_json(engine, at, data)
    detail = f"Run {run['sk']} waits for an answer until {format_time(step['until'])}."
    alert = alerts.effect(
        "question", keys.name_of(run), detail, owner=owner, while_any=_marker(item).pk, cause=at.sk
    )
    return Kept(effects=[alert], writes=[creating(item | due.at(due.WATCH, at, now)), Put(_marker(item), {})])


def on_due(engine: Engine, item: Question) -> None:
    at = key_of(item)
    if not engine.table.attempt(
        Update(at, due.at(due.WATCH, at, engine.now() + due.RECHECK), expect={"w": item["w"]})
    ):
        return
    choices = f" ({' / '.join(json.loads(item['choices']))})" if "choices" in item else ""
    text = f"{item['question']}{choices}\n\nRun {item['run']} waits until {format_time(item['expires_at'])}."
    commands = (f"questions {at.sk}", f"answer {at.sk} {'CHOICE' if choices else 'VALUE'}")
    about = keys.workspace_of(item), "question", keys.trigger_of(item["run"]), item.get("to")
    letters.alert(engine, messages.Message(*about, text, run=item["run"], commands=commands, question=at.sk))
    engine.table.attempt(Update(at, due.CLEAR, expect={"status": "open"}))


def _as_of(item: Question, now: int) -> Question:
    is_over = item["status"] == "open" and item["expires_at"] <= now
    return item | {"status": "expired", "ended_at": item["expires_at"]} if is_over else item


def get(engine: Engine, workspace: str, id: str) -> Question:
    item = engine.table.get(key(workspace, id)) if keys.is_stamp(id) else None
    if item is None or keys.expired(item, engine.now()):
        raise NotFound(f"there is no question {id[:80]!r}")
    return _as_of(item, engine.now())


def page(
    engine: Engine, workspace: str, status: QuestionStatus | None, limit: int, cursor: str | None = None
) -> Page[Question]:
    now = engine.now()

    def load(entries: list[Row]) -> Iterator[Question]:
        stored = (
            each
            for each in engine.table.get_many(map(key_of, entries)).values()
            if not keys.expired(each, now)
        )
        return (each for each in (_as_of(each, now) for each in stored) if status in (None, each["status"]))

    def newest(partition: str, index: str) -> Iterator[Row]:
        return engine.table.query(partition, index=index, high=cursor, reverse=True, page=limit + 2)

    streams = [
        newest(_by_status(workspace, status), "state")
        if status
        else newest(keys.partition(workspace, "questions"), "list")
    ]
    if status == "expired":  # One that has lapsed is stored as open until its run's timer closes it.
        streams.append(newest(_by_status(workspace, "open"), "state"))
    merged = heapq.merge(*streams, key=itemgetter("sk"), reverse=True)
    return paging.page((next(same) for _, same in groupby(merged, itemgetter("sk"))), load, limit, cursor)


def answer(engine: Engine, item: Question, value: Any, *, by: str) -> Question:
    if item["status"] == "open":
        choices = json.loads(item.get("choices", "null"))
        if choices and value not in choices:
            raise Refused(f"value: the answer must be one of {', '.join(map(json.dumps, choices))}")
        if len(raw := bodies.encode(value)) > MAX_ANSWER:
            raise Refused(f"value: it is {len(raw):,} bytes as JSON, and the limit is 256 KB")
        given = waking.result(
            engine, Key(*item["step"]), {"value": value, "by": by, "at": format_time(engine.now())}
        )
        changes: Question = {"value": blobs.pack(engine, key_of(item), raw), "answered_by": by}
        if answered := _close(engine, item, "answered", changes, given):
            return answered
        item = get(engine, keys.workspace_of(item), item["sk"])
    how = f"was answered by {item['answered_by']}" if "answered_by" in item else f"is {item['status']}"
    raise Conflict(f"it is too late: this question {how}")


def close(engine: Engine, step: Step, status: QuestionStatus) -> Step:
    """Unless it has been answered. Returns the step as it then is."""
    if item := engine.table.get(key(keys.workspace_of(step), step["question"])):
        _close(engine, item, status, {}, {})
    closed: Step = engine.table.get(key_of(step)) or step | {"status": "cancelled"}
    return closed


def _close(
    engine: Engine, item: Question, status: QuestionStatus, changes: Question, given: Step
) -> Question | None:
    workspace, now, (pk, sk) = keys.workspace_of(item), engine.now(), item["step"]
    changes = changes | {"status": status, "state_key": _by_status(workspace, status), "ended_at": now}
    changes |= {"ttl": keys.ttl(now + item["retention"])} | due.CLEAR
    stored = outbox.store(engine, workspace, [{"do": "closed", "step": item["step"], "run": item["run"]}])
    ending = waking.ending(engine, Step(pk=pk, sk=sk), _STEP[status], given)
    closing = Update(key_of(item), changes, expect={"status": "open"})
    if not engine.table.attempt(closing, ending, Delete(_marker(item)), stored):
        return None
    outbox.flush(engine, stored)
    return present(item | changes)


def follow_close(engine: Engine, workspace: str, effect: Effect) -> None:
    if step := engine.table.get(Key(*effect["step"])):
        waking.wake(engine, step)
    alerts.nudge(engine, workspace, "question", keys.trigger_of(effect["run"]))
