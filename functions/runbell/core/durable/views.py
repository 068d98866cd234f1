"""Steps and questions as the API shows them."""

import base64
import json
from typing import Any, Self

from pydantic import Field

from runbell.core.durable import joins
from runbell.core.operate import views
from runbell.core.operate.views import Bulky, Time, View
from runbell.core.runs import journal
from runbell.core.store import blobs, durable_records, keys, names, records
from runbell.core.store.engine import Engine
from runbell.core.store.paging import Page
from runbell.core.store.states import CallKind
from runbell.parsing import bodies


class Cases(View):
    queue: str
    total: int
    ended: int
    succeeded: int


class Step(Bulky):
    number: int = Field(description="It rises from each to the next, with gaps.")
    name: str = Field(description="A nested call's follows those of its steps, with `/` between.")
    kind: CallKind
    status: durable_records.StepStatus
    run: str = Field(description="A replay also lists the steps that it goes on from.")
    started_at: Time
    ended_at: Time | None = None
    until: Time | None = Field(None, description="When a wait ends by the clock.")
    note: str | None = Field(None, description="What it waits for, in words.")
    result: Any
    question: str | None = None
    cases: Cases | None

    @classmethod
    def of(cls, engine: Engine, step: durable_records.Step) -> Self:
        result, cases = blobs.unpack_json(engine, step.get("shown") or step.get("result")), None
        if step["kind"] == "wait" and result:
            result = result["envelope"] | {
                "data": bodies.parse(base64.b64decode(result["body"]), result["format"])
            }
        if step["kind"] == "map":
            ended, succeeded = joins.progress(engine, step)
            queue = names.shown(engine, keys.workspace_of(step), "source", step["source"])
            cases = Cases(queue=queue, total=step["total"], ended=ended, succeeded=succeeded)
        name = "/".join(journal.name_of(step)[1:])
        return cls.build(step, number=int(step["sk"]), name=name, result=result, cases=cases)


class RunInFull(views.RunInFull):
    waits_for: Step | None = Field(description="The durable call at which it is waiting.")


def steps(
    engine: Engine, run: records.Run, limit: int, cursor: str | None = None, *, reverse: bool = False
) -> Page[durable_records.Step]:
    """Oldest first. Those that its replays added are left out."""
    found: list[durable_records.Step] = []
    low, high = (None, cursor) if reverse else (cursor, None)
    for step in engine.table.query(
        journal.partition(run), low=low, high=high, reverse=reverse, page=limit + 10
    ):
        if "kind" in step and step["run"] <= run["sk"] and step["sk"] != cursor:
            if len(found) == limit:
                return found, found[-1]["sk"]
            found.append(step)
    return found, None


class Question(Bulky):
    id: str
    status: durable_records.QuestionStatus
    run: str
    trigger: str
    name: str = Field(description="Of the call that asks it.")
    question: str
    data: Any
    choices: list[str] | None
    to: str | None = None
    value: Any = Field(description="The answer.")
    answered_by: str | None = None
    created_at: Time
    expires_at: Time
    ended_at: Time | None = None

    @classmethod
    def of(cls, engine: Engine, item: durable_records.Question) -> Self:
        trigger = names.shown(engine, keys.workspace_of(item), "trigger", keys.trigger_of(item["run"]))
        data, value = (
            blobs.unpack_json(engine, item.get("data")),
            blobs.unpack_json(engine, item.get("value")),
        )
        choices = json.loads(item.get("choices", "null"))
        return cls.build(item, id=item["sk"], trigger=trigger, data=data, value=value, choices=choices)
