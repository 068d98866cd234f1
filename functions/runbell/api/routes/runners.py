"""Runners: list them, and the routes by which one takes a run and makes its attempt."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, Self

from aws_lambda_powertools.event_handler.api_gateway import Router
from pydantic import Field

from runbell.api import pages
from runbell.api.access import Call, needs
from runbell.api.inputs import Input, Query
from runbell.api.pages import Page, Paging
from runbell.api.replies import Forbidden
from runbell.aws.writes import ABSENT
from runbell.core.checks import runners as watched
from runbell.core.operate.views import Time, View
from runbell.core.runs import attempts, claims, live_logs, pulls
from runbell.core.store import keys, run_items, runner_records, runners, tokens
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict, NotFound, Refused
from runbell.core.store.telemetry import recoverable
from runbell.jobs import logs, parcels
from runbell.parsing.spelling import NAME

if TYPE_CHECKING:
    from runbell.jobs.served import Served

router = Router()

_RUN = needs(tokens.RUN)
_NOTED = 500
"""Jobs that a runner's item names."""
_ID = "[0-9a-f]{32}"
Id = Annotated[str, Field(pattern=f"^{_ID}$", description="Random, and chosen by the runner.")]
Name = Annotated[str, Field(pattern=f"^(?:{NAME})$")]
RunId = Annotated[str, Field(pattern=f"^[0-9a-f]{{{keys.STAMP}}}_(?:{NAME})$")]
Jobs = Annotated[dict[Name, Annotated[str, Field(max_length=64)]], Field(max_length=10_000)]
Handle = Annotated[str, Field(pattern=f"^(=|{_ID}$)")]
Parcel = Annotated[
    list[Handle],
    Field(
        min_length=1,
        max_length=parcels.MOST_PIECES,
        description="JSON in pieces. Each is `=` and its text, or the name of a part.",
    ),
]
Secrets = Annotated[
    list[Annotated[list[str], Field(min_length=2, max_length=2)]],
    Field(max_length=1000, description="The name and value of each that the job has been given."),
]


class Speaker(Input):
    id: Id
    pool: Name
    name: str = Field(pattern=r"^[\w.@:-]{1,80}$")
    runs: list[RunId] = Field(max_length=runners.MOST_SLOTS, description="Those that it holds.")


class Report(Speaker):
    slots: int = Field(ge=1, le=runners.MOST_SLOTS)
    state: Literal["serving", "draining", "stopped"]
    jobs: dict[Name, Jobs] = Field(description="By workspace, the version of each that it has for the pool.")


class Compared(View):
    workspace: str
    jobs: list[str] = Field(description="Those that the deployed app gives the pool.")
    lacks: list[str]
    differs: list[str]


class Claiming(Speaker):
    claim: Id
    jobs: Jobs
    after: Name | Literal[""] = Field(description="As the last reply gave it.")
    again: bool = Field(description="An earlier request with this `claim` may have been carried out.")
    takes: bool = Field(description="If not, it only asks what became of that request.")


class Work(View):
    run: str
    job: str = Field(description="As the runner's copy of the app calls it.")
    version: str = Field(description="The job's, as deployed.")
    lease: int = Field(description="In milliseconds, as are the next two.")
    timeout: int
    left: int
    order: list[str]
    secrets: dict[str, str]


class Claimed(View):
    work: Work | None = None
    after: str
    again: bool = Field(default=False, description="Ask again at once.")
    spent: bool = Field(default=False, description="This `claim` is over: ask with another.")


class Renewal(Input):
    log: str | None = Field(None, max_length=parcels.PIECE, description="All of it so far, as JSON.")


class Renewed(View):
    cancelled: bool


class Sending(Input):
    parcel: Parcel
    secrets: Secrets


class Operation(Sending):
    number: int = Field(ge=1, lt=10**9, description="It rises with each, and a repeat has the same.")


class Answered(View):
    parcel: list[str]


class Piece(Input):
    text: str = Field(min_length=1, max_length=parcels.PIECE)


class Part(View):
    name: str


class PartText(View):
    text: str


class Finished(View):
    run: str


class Runner(View):
    id: str
    name: str
    pool: str
    state: Literal["serving", "draining", "gone"] = Field(
        description="`gone` has not been heard from lately."
    )
    slots: int | None = None
    runs: list[str] = Field(description="Those that it holds.")
    token: str
    lacks: list[str] = Field(description="The pool's jobs that its copy of the app does not have.")
    differs: list[str] = Field(description="Those that it has in another version than the deployed one.")
    started_at: Time
    last_seen_at: Time

    @classmethod
    def of(cls, call: Call, runner: runner_records.Runner) -> Self:
        engine, (pool, id) = call.engine, keys.pair_of(runner)
        runs = run_items.many(engine, call.workspace, runner["runs"]).values()
        held = [run["sk"] for run in runs if "claim" in run and run["runner"] == runner["name"]]
        state = "draining" if "draining" in runner else "serving"
        jobs = {each: _shown(call, runner.get(each, ())) for each in ("lacks", "differs")}  # type: ignore[arg-type]
        state = state if runners.is_online(runner, engine.now()) else "gone"
        return cls.build(
            runner, id=id, pool=pool, state=state, runs=held, last_seen_at=runner["seen_at"], **jobs
        )


class RunnerQuery(Paging):
    pool: Name | None = None


def _shown(call: Call, jobs: Iterable[str]) -> list[str]:
    return sorted(call.names.shown("job", each) for each in jobs)


def _check_pool(call: Call, pool: str) -> None:
    if call.pool not in (pool, tokens.EVERY_POOL):
        raise Forbidden(f"the token {call.by!r} is for the pool {call.pool!r}, not {pool!r}")


def _find(call: Call, id: str) -> runner_records.Claim | None:
    at = claims.key(call.workspace, id)
    claim: runner_records.Claim | None = call.engine.table.get(at) if re.fullmatch(_ID, id) else None
    if claim and claim["token"] != call.by:
        raise Forbidden(f"the token {call.by!r} did not make this claim")
    if claim:
        _check_pool(call, claim["pool"])
    return claim


def _claim(call: Call, id: str) -> runner_records.Claim:
    if (claim := _find(call, id)) is None:
        raise NotFound("there is no such claim")
    return claim


def _served(engine: Engine, claim: runner_records.Claim, secrets: list[list[str]]) -> "Served":
    from runbell.jobs.served import Served  # Most stacks have no runner, and need not load it.

    return Served(engine, claim, secrets)


@router.get("/v1/runners")
def list_runners(call: Call, query: Query[RunnerQuery]) -> Page[Runner]:
    """List the runners that have been heard from in the last day and have not stopped, by pool."""
    return pages.of_all(
        call, query, runners.every(call.engine, call.workspace, query.pool), partial(Runner.of, call)
    )


@router.post("/v1/runners/report", security=_RUN)
def report_runner(call: Call, body: Report) -> Compared:
    """Say that a runner is there, and learn how its copy of the app compares with the deployed one."""
    _check_pool(call, body.pool)
    engine, own = call.engine, body.jobs.get(call.workspace, {})
    deployed = watched.deployed(engine, call.workspace, body.pool)
    found = {job: runners.name_in(own, job, call.names) for job in deployed}
    lacks = [job for job, name in found.items() if name is None]
    differs = [job for job, name in found.items() if name and own[name] != deployed[job]]
    if body.state == "stopped":
        runners.forget(engine, call.workspace, body.pool, body.id)
    else:
        said: runner_records.Runner = {"name": body.name, "token": call.by, "runs": body.runs}
        said |= {"slots": body.slots, "draining": body.state == "draining" or ABSENT}
        said |= {"lacks": lacks[:_NOTED], "differs": differs[:_NOTED]}
        engine.table.write(runners.seeing(engine, call.workspace, body.pool, body.id, said))
    compared = {
        "jobs": _shown(call, deployed),
        "lacks": _shown(call, lacks),
        "differs": _shown(call, differs),
    }
    return Compared(workspace=call.workspace, **compared)


@router.post("/v1/runners/claim", security=_RUN)
def claim_run(call: Call, body: Claiming) -> Claimed:
    """Take the pool's next run, if one can start."""
    _check_pool(call, body.pool)
    engine = call.engine
    taker = claims.Taker(
        call.workspace, body.pool, call.by, body.id, body.name, body.claim, body.jobs, body.runs
    )
    if not (body.again and _find(call, body.claim)):
        if not body.takes:
            return Claimed(after=body.after)
        with suppress(claims.Repeated):
            pulled = pulls.pull(engine, taker, body.after)
            if pulled.facts is None:
                return Claimed(after=pulled.after, again=pulled.again)
            served = _served(engine, _claim(call, body.claim), [])
            if work := served.hand_out(pulled.facts.run, partial(_work, taker)):
                return Claimed(work=work, after=pulled.after)
            return Claimed(after=pulled.after, again=True, spent=True)
    claim = _claim(call, body.claim)
    run = claims.renew_untold(engine, run_items.run_key(call.workspace, claim["run"]), body.claim)
    if run and run["status"] == "running":
        return Claimed(work=_work(taker, _served(engine, claim, [])), after=keys.trigger_of(run["sk"]))
    if run:
        attempts.give_up(engine, run, "it was cancelled before its runner began")
    return Claimed(after=body.after, again=True, spent=True)


def _work(taker: claims.Taker, served: "Served") -> Work:
    attempt = served.attempt
    facts, terms = attempt.facts, attempt.terms()
    return Work(
        run=facts.run["sk"],
        job=taker.name_for(facts.job["name"], facts.names) or facts.shown("job"),
        version=facts.job["version"],
        lease=claims.LEASE,
        timeout=facts.timeout,
        order=served.pack({"run": attempt.brief(), "terms": terms}),
        secrets=attempt.secrets(),
        left=terms["ends_at"] - attempt.now(),
    )


@router.post("/v1/runners/claims/<id>/renew", security=_RUN)
def renew_claim(call: Call, id: str, body: Renewal) -> Renewed:
    """Renew a claim's lease, and show its log so far."""
    at = run_items.run_key(call.workspace, _claim(call, id)["run"])
    log = None if body.log is None else _text(body.log)
    if (run := claims.renew(call.engine, at, id)) is None:
        raise Conflict(f"run {at.sk} is no longer held: its attempt has ended, or its lease")
    if log is not None:
        with recoverable("storing a runner's log"):
            live_logs.put(call.engine, run, log)
    return Renewed(cancelled=run["status"] != "running")


def _text(given: str) -> str:
    with suppress(ValueError, RecursionError):
        if isinstance(text := json.loads(given), str) and len(text) <= logs.LONGEST:
            return text
    raise Refused(f"log: it must be the JSON of a text of at most {logs.LONGEST:,} characters")


@router.post("/v1/runners/claims/<id>/operate", security=_RUN)
def operate_claim(call: Call, id: str, body: Operation) -> Answered:
    """Carry out one operation of a claim's attempt, such as a spend, an action or a step."""
    served = _served(call.engine, _claim(call, id), body.secrets)
    return Answered(parcel=served.operate(body.number, body.parcel))


@router.post("/v1/runners/claims/<id>/finish", security=_RUN)
def finish_claim(call: Call, id: str, body: Sending) -> Finished:
    """Say how a claim's attempt ended. A repeat is a 409, and changes nothing."""
    claim = _claim(call, id)
    _served(call.engine, claim, body.secrets).finish(body.parcel)
    return Finished(run=claim["run"])


@router.post("/v1/runners/claims/<id>/parts", security=_RUN)
def send_part(call: Call, id: str, body: Piece) -> Part:
    """Store a piece of a parcel that is too large for one request."""
    return Part(name=_served(call.engine, _claim(call, id), []).shelf.put(body.text))


@router.get("/v1/runners/claims/<id>/parts/<name>", security=_RUN)
def get_part(call: Call, id: str, name: str) -> PartText:
    """Read a piece of a parcel that was too large for one reply."""
    shelf = _served(call.engine, _claim(call, id), []).shelf
    if not re.fullmatch(_ID, name):
        raise NotFound("this attempt has no such part")
    return PartText(text=shelf.get([name])[0])
