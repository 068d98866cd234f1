"""Runs, events, actions and proposals as the API shows them. The models also make its OpenAPI document."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from runbell.aws.writes import key_of
from runbell.core.delivery import proposals
from runbell.core.intake import events
from runbell.core.operate import transcripts
from runbell.core.runs import actions, causes, live_logs, moves
from runbell.core.store import blobs, catalog, keys, names, records, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.states import Reason, Status
from runbell.parsing.times import format_time

Time = Annotated[
    str,
    BeforeValidator(lambda time: format_time(time) if isinstance(time, int) else time),
    Field(json_schema_extra={"format": "date-time"}),
]

_EVERY_STEP = 9_999_999
_LIMITS = (
    *("timeout", "retry", "late", "concurrency", "rate", "cooldown", "debounce"),
    *("max_depth", "max_runs_per_chain", "budget", "expect_within"),
)


def optional(description: str) -> Any:
    """A field that is left out when it has no value, where any other is null."""
    return Field(None, description=description, exclude_if=lambda value: value is None)


def _called(engine: Engine, item: records.Row, **identities: str) -> dict[str, str]:
    now = names.of(engine, keys.workspace_of(item))
    return {kind: now.shown(cast(names.Kind, kind), identity) for kind, identity in identities.items()}


class View(BaseModel):
    model_config = ConfigDict(
        defer_build=True, hide_input_in_errors=True, json_schema_serialization_defaults_required=True
    )

    @classmethod
    def build(cls, record: Mapping[str, Any], /, **computed: Any) -> Self:
        """A field that is not `computed` is the record's of the same name. The rest of it is not shown."""
        return cls.model_validate({**record, **computed})


class Bulky(View):
    omitted: list[str] | None = optional("Fields that are null only because the reply was too large.")


class Pause(View):
    by: str
    reason: str | None = None
    at: Time


class Hold(Pause):
    scope: keys.Definition = Field(description="What is paused.")

    @classmethod
    def among(cls, *items: records.Defined) -> list[Self]:
        """The pauses of these triggers, jobs and workspaces."""
        return [cls.build(each["pause"], scope=keys.kind_of(each)) for each in items if "pause" in each]

    @classmethod
    def over_deliveries(cls, engine: Engine, workspace: str) -> list[Self]:
        """The pause of a job or a trigger holds none."""
        whole: records.Workspace = catalog.get(engine, workspace, "workspace", workspace)
        names.prime(engine, whole)
        return cls.among(whole)


class RunUsage(View):
    tokens: int = 0
    cost_microusd: int = 0
    actions: int = 0
    external_calls: int = 0


class RunBrief(View):
    id: str
    status: Status
    reason: Reason | None = None
    created_at: Time
    started_at: Time | None = None
    ended_at: Time | None = None


class Run(Bulky, RunBrief):
    trigger: str
    job: str
    event_id: str
    attempts: int = 0
    result: Any
    error: str | None = None
    note: str | None = Field(None, description="Why it waits or was skipped, in words.")
    cause: str | None = Field(None, description="An id that it shares with the runs that failed as it did.")
    cause_text: str | None = Field(None, description="Its error, less what varies between those runs.")
    still_running: bool | None = optional("It was cancelled as it ran, and its code has not stopped yet.")
    usage: RunUsage
    unresolved: bool = False
    scheduled_for: Time | None = None
    backfill: bool | None = optional("True if a backfill made it.")
    wake_at: Time | None = None
    related: str | None = Field(None, description="The run on account of which this one was skipped.")
    missed: int | None = None
    replay_of: str | None = None
    replayed_by: str | None = None
    resolved_by: str | None = None
    escalated_to: str | None = None
    by: str | None = Field(None, description="The token that started it, if one did.")
    cancelled_by: str | None = None
    dismissed_by: str | None = None
    pool: str | None = optional("Its job's `runner`.")
    runner: str | None = optional("The name of the runner that made its latest attempt.")

    @classmethod
    def of(cls, engine: Engine, run: records.Run, **more: Any) -> Self:
        named = {"id": run["sk"], "event_id": run.get("event_id", run["event"])}
        named |= _called(engine, run, trigger=keys.name_of(run), job=run["job"])
        if cause := causes.of(run):
            named |= {"cause": cause.id, "cause_text": cause.text}
        more["still_running"] = (run["status"] == "cancelled" and run_items.is_under_way(run)) or None
        return cls.build(run, **named, result=blobs.unpack_json(engine, run.get("result")), usage=run, **more)


class Event(Bulky):
    id: str
    source: str
    type: str
    version: str | None
    time: Time
    entity: str | None
    fingerprint: str
    origin: str | None
    correlation_id: str
    causation_id: str | None
    depth: int
    data: Any
    ref: str = Field(description="Unique to this arrival, where `id` may recur.")
    received_at: Time
    parent_run: str | None = None

    @classmethod
    def of(cls, engine: Engine, event: records.Event, **more: Any) -> Self:
        ref, shown = event["sk"], events.shown(event, names.of(engine, keys.workspace_of(event)))
        more |= {"data": events.data(engine, event), "ref": ref, "received_at": keys.time_of(ref)}
        return cls.build(event, **shown, **more)


class Attempt(Bulky):
    attempt: int = 0
    started_at: Time
    ended_at: Time | None = None
    outcome: str
    error: str | None = None
    log: str | None = ""
    transcript: Any = None


class Action(Bulky):
    job: str = Field(description="Whose key it is. It is the run's, unless its trigger has changed job.")
    key: str
    state: Literal["happened", "did_not_happen", "running", "unknown"]
    run: str
    at: Time
    result: Any
    settled_by: str | None = None

    @classmethod
    def of(cls, engine: Engine, action: records.Action) -> Self:
        settled = {"done": "happened", "undone": "did_not_happen"}.get(action["state"])
        state = settled or ("running" if actions.is_live(engine, action) else "unknown")
        result = "[redacted]" if "secret" in action else blobs.unpack_json(engine, action.get("result"))
        return cls.build(
            action, state=state, result=result, **_called(engine, action, job=keys.job_of(action))
        )


class Proposal(Bulky):
    id: str = Field(description="Also the `webhook-id` of its delivery.")
    status: records.ProposalStatus
    run_id: str
    trigger: str
    job: str
    endpoint: str
    endpoint_id: str
    payload_hash: str = Field(description="The SHA-256 of `body`, in hex.")
    size: int
    attempts: int
    approved_by: str | None = None
    rejected_by: str | None = None
    retried_by: str | None = None
    dismissed_by: str | None = None
    reason: str | None = Field(None, description="Why it was approved or rejected.")
    error: str | None = None
    last_status: int | None = Field(None, description="The endpoint's HTTP status on the latest try.")
    payload: Any
    body: str | None = Field(description="The very text that is sent, for parsers that round numbers.")
    policy: dict[str, Any]
    created_at: Time
    expires_at: Time | None = None
    approved_at: Time | None = None
    rejected_at: Time | None = None
    attempted_at: Time | None = None
    wake_at: Time | None = Field(None, description="When the next try is due.")
    ended_at: Time | None = None
    held_by: list[Hold] = Field(
        description="The pause that holds it, or would once it is approved or retried."
    )

    @classmethod
    def of(
        cls,
        engine: Engine,
        proposal: records.Proposal,
        *,
        payload: bool = True,
        holds: list[Hold] | None = None,
    ) -> Self:
        """`holds` spares each of many proposals a read."""
        if proposal["status"] in ("delivered", "rejected", "expired"):
            holds = []
        elif holds is None:
            holds = Hold.over_deliveries(engine, keys.workspace_of(proposal))
        body = blobs.unpack(engine, proposal["body"]).decode() if payload else None
        named = _called(engine, proposal, trigger=proposal["trigger"], job=proposal["job"])
        parsed = {"payload": body and json.loads(body), "policy": json.loads(proposal["policy"])}
        return cls.build(proposal, id=proposal["sk"], body=body, held_by=holds, **parsed, **named)


class RunInFull(Run):
    event: Event | None
    event_refs: list[str]
    history: list[Attempt]
    actions: list[Action]
    snapshot: dict[str, Any] | None
    proposals: list[Proposal]

    @classmethod
    def read(cls, engine: Engine, run: records.Run, **more: Any) -> Self:
        event = events.get(engine, keys.workspace_of(run), run["event"])
        return cls.of(
            engine,
            run,
            event=event and Event.of(engine, event),
            event_refs=moves.references(run),
            history=_history(engine, run),
            actions=_actions(engine, run),
            snapshot=_snapshot(engine, run) if "versions" in run else None,
            proposals=_proposals(engine, run),
            **more,
        )


def _history(engine: Engine, run: records.Run) -> list[Attempt]:
    stored = blobs.entries(engine, run.get("history", ()))
    if run_items.is_under_way(run):
        stored.append(_under_way(engine, run))
    told = transcripts.of_attempts(engine, run, stored)
    return [Attempt.build(entry, transcript=part or None) for entry, part in zip(stored, told, strict=True)]


def _under_way(engine: Engine, run: records.Run) -> dict[str, Any]:
    """With its log so far, and for an agent, all the steps that it has kept."""
    job = catalog.version(engine, keys.workspace_of(run), run["versions"].split()[0])
    entry = {"attempt": run["attempts"], "started_at": run_items.attempt_at(run), "outcome": "running"}
    return entry | {"log": live_logs.get(engine, run), "reached": _EVERY_STEP if job["agent"] else 0}


def _actions(engine: Engine, run: records.Run) -> list[Action]:
    own = engine.table.query(actions.run_partition(run), index="list") if run.get("actions") else ()
    awaited = actions.of_run(engine, run, run.get("unknown", ()))
    found = engine.table.get_many(map(key_of, [*own, *awaited])).values()
    return [Action.of(engine, each) for each in sorted(found, key=lambda each: each["token"])]


def _proposals(engine: Engine, run: records.Run) -> list[Proposal]:
    """Without their payloads, if those are too much for one reply."""
    found = proposals.of_run(engine, run)
    fits = sum(each["size"] for each in found) <= proposals.MAX_PAYLOAD
    holds = Hold.over_deliveries(engine, keys.workspace_of(run)) if found else []
    return [Proposal.of(engine, each, payload=fits, holds=holds) for each in found]


def _snapshot(engine: Engine, run: records.Run) -> dict[str, Any]:
    job, trigger = (catalog.version(engine, keys.workspace_of(run), name) for name in run["versions"].split())
    agent = job["agent"]
    return {
        "job_version": job["version"],
        "handler": job["handler"] or job["lambda"],
        "command": job["command"],
        "runner": job["runner"],
        "model": agent and agent["model"],
        "spec": job["spec"],
        "prompt": trigger["prompt"],
        "tools": [name for each in (agent, *agent["mcp"]) for name in each["tools"]] if agent else [],
        "limits": {name: trigger[name] for name in _LIMITS} | {"job_concurrency": job["concurrency"]},
        "policy": catalog.policy(job, trigger),
    }
