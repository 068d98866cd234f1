"""How an attempt ends, whether its worker says so or its lease runs out, and what follows from that."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from runbell.aws.table import ConditionFailed, pause
from runbell.aws.writes import ABSENT, ConditionCheck, Update, key_of, present
from runbell.config.compiled import Retry, TriggerDefinition
from runbell.core.runs import (
    actions,
    claims,
    escalations,
    facts,
    journal,
    live_logs,
    meters,
    moves,
    parking,
    reports,
    screening,
    slots,
    waits,
)
from runbell.core.runs.budgets import Shortfall
from runbell.core.runs.kept import Kept
from runbell.core.runs.memory import Overtaken
from runbell.core.runs.moves import Move
from runbell.core.store import blobs, catalog, due, keys, run_items, states
from runbell.core.store.durable_records import Step
from runbell.core.store.engine import Engine
from runbell.core.store.records import Action, Blob, Effect, Run
from runbell.core.store.telemetry import log
from runbell.parsing import transcripts
from runbell.parsing.times import MINUTE, SECOND, format_time

MAX_DEFERRALS = 1000
"""Attempts that use none up (postponed, shed or overtaken in memory) that one run may make."""
MAX_SHEDS = 3
"""A run too dear for its hourly or daily budget would otherwise use up every window from now on."""
_MOST_CHUNKS = 100
_CROWDED: Retry = {"attempts": MAX_DEFERRALS, "initial": 4 * SECOND, "max": 15 * MINUTE}

Kind = Literal[
    "succeeded", "error", "failed", "timeout", "crash", "budget", "shed", "escalated", "unknown", "postponed",
    "busy", "overtaken", "waiting", "handed_over",
]  # fmt: skip


@dataclass
class Outcome:
    kind: Kind
    error: str | None = None
    result: Any = None
    after: int | None = None
    """The wait that the job asked for."""
    to: str | None = None
    shortfall: Shortfall | None = None
    unsure: list[str] = field(default_factory=list)
    """Actions that were begun and may have no recorded outcome."""
    log: str = ""
    transcript: Any = None
    kept: Kept | None = None
    spent: bool = False
    """Whether the attempt used any tokens or money."""
    progress: journal.Progress | None = None
    step: Step | None = None
    """The one that it is `waiting` for."""


def finish(engine: Engine, run: Run, outcome: Outcome, *, goes_on: bool = False) -> Run | None:
    """`run` is as it was claimed. If it has moved since, the lease is lost, and this decides nothing."""
    if outcome.log:
        log("job_log", run=run["sk"], attempt=run["attempts"], log=outcome.log)
    for tries in range(50):
        try:
            return moves.move(engine, run, replace(_plan(engine, run, outcome), goes_on=goes_on))
        except Overtaken:
            outcome.kind, outcome.kept, outcome.result = "overtaken", None, None
        except ConditionFailed as failure:
            if key_of(run) in failure.failed:
                _lost(engine, run, failure.failed[key_of(run)], outcome)
                return None
            if outcome.step and key_of(outcome.step) in failure.failed:
                outcome.step = None
            if outcome.kept:
                outcome.kept.stale()
            pause(tries)
    raise TimeoutError(f"could not end run {run['sk']}")


def _lost(engine: Engine, run: Run, current: Run, outcome: Outcome) -> None:
    log("lease_lost", run=run["sk"], status=current.get("status"))
    if (
        current.get("status") == "cancelled"
        and "holds" in current
        and current["lease_until"] == run["lease_until"]
    ):
        _let_go(engine, current, outcome)


def _let_go(engine: Engine, run: Run, outcome: Outcome) -> None:
    """A run that is cancelled as it runs keeps its slots until its code has really stopped."""
    changes = Run(history=_history(engine, run, outcome), lease_until=ABSENT)
    changes["journal"] = journal.id_of(run) if outcome.progress else run.get("journal", ABSENT)
    try:
        moves.move(engine, run, Move("cancelled", None, changes))
    except ConditionFailed as failure:
        if "holds" in failure.old:
            _let_go(engine, failure.old, outcome)


def _plan(engine: Engine, run: Run, outcome: Outcome) -> Move:
    trigger: TriggerDefinition = catalog.version(engine, keys.workspace_of(run), run["versions"].split()[1])
    unknown = actions.undecided(engine, run, outcome.unsure)
    lasting = _progress(run, outcome)
    since: Run = present(run | lasting)
    if outcome.progress and outcome.progress.is_new:
        since["attempts"] = 1
    move = _ask_person(since, unknown) if unknown else _next(engine, since, trigger, outcome)
    if (kept := outcome.kept) and not unknown:
        move.writes = [*move.writes, *kept.committing()]
        move.changes, move.effects = move.changes | kept.changes, [*kept.effects, *move.effects]
    if (move.status, move.reason) == ("waiting", "budget"):
        move.writes = [waits.watching(engine, keys.workspace_of(run), trigger)]
    if move.status in ("waiting", "queued"):
        move.holds = slots.keys_held(run)
    ended: Run = {"history": _history(engine, run, outcome), "lease_until": ABSENT, "acting": ABSENT}
    if move.status == "succeeded" and "journal" not in run:
        lasting.pop("journal", None)  # Its steps expire with it.
    move.changes = ended | lasting | {"error": outcome.error or ABSENT} | move.changes
    return move


def _progress(run: Run, outcome: Outcome) -> Run:
    """Failures and deferrals are counted from the last call that was newly kept."""
    if (made := outcome.progress) is None:
        return {}
    changes: Run = {"journal": journal.id_of(run)}
    if made.open_waits is not None:
        changes["open_waits"] = made.open_waits or ABSENT
    return changes | {"failures": ABSENT, "deferrals": ABSENT, "sheds": ABSENT} if made.is_new else changes


def _ask_person(run: Run, unknown: list[Action]) -> Move:
    named = [action["key"] for action in unknown]
    note = f"nobody knows whether the action {', '.join(map(repr, named))} happened: look, then settle it"
    changes: Run = {"note": note, "unknown": named, "failures": run["attempts"]}
    return Move(
        "escalated", "outcome_unknown", changes, writes=[actions.awaiting(each, run) for each in unknown]
    )


def _next(engine: Engine, run: Run, trigger: TriggerDefinition, outcome: Outcome) -> Move:
    now, kind = engine.now(), outcome.kind
    if kind == "succeeded":
        result = ABSENT if outcome.result is None else blobs.pack_json(engine, key_of(run), outcome.result)
        replayed: list[Effect] = (
            [{"do": "supersede", "run": run["sk"], "event": run["event"]}] if "replay_of" in run else []
        )
        reported = reports.effects(engine, run, trigger, outcome.result)
        return Move(kind, None, {"result": result}, effects=[*replayed, *reported])
    if kind == "escalated" and (refusal := escalations.refusal(engine, run, outcome.to)):
        return Move("dead", "failed", {"error": f"cannot escalate ({outcome.error}): {refusal}"})
    if kind == "escalated":
        return Move("escalated", "job", {"escalated_to": outcome.to or ABSENT})
    if kind == "waiting" and (step := outcome.step):
        waiting: Run = {"note": step["note"], "waits_for": step["sk"], "waits_since": now}
        # Whoever ends the wait then looks at the run, so one of the two sees the other.
        still = ConditionCheck(key_of(step), expect={"status": "waiting"})
        return Move("waiting", states.WAITS_FOR[step["kind"]], waiting, wake_at=step["until"], writes=[still])
    if kind in ("waiting", "handed_over"):
        return Move("queued", None, {"ready_at": now})
    if kind in ("failed", "budget"):
        return Move("dead", kind)
    if kind in ("timeout", "crash") and trigger["on_crash"] == "escalate":
        return Move("escalated", "outcome_unknown", {"note": f"the attempt ended in a {kind}"})
    if kind in ("error", "timeout", "crash"):
        if run["attempts"] >= trigger["retry"]["attempts"]:
            return Move("dead", kind)
        wait = states.backoff(trigger["retry"], run["attempts"], engine.random)
        again = now + (wait if outcome.after is None else outcome.after)
        return Move("waiting", "retry", {"failures": run["attempts"]}, wake_at=again)
    return _defer(engine, run, trigger, outcome)


def _defer(engine: Engine, run: Run, trigger: TriggerDefinition, outcome: Outcome) -> Move:
    deferrals = run.get("deferrals", 0) + 1
    if deferrals > MAX_DEFERRALS:
        return Move("dead", "failed", {"error": f"the run was put off more than {MAX_DEFERRALS} times"})
    changes: Run = {"deferrals": deferrals, "error": ABSENT, "note": outcome.error or ABSENT}
    if short := outcome.shortfall:
        if short.is_outdated(engine):
            return Move("waiting", "budget", changes, wake_at=engine.now())
        overflows = short.overflow == "skip" and not run_items.is_after_the_fact(run)
        skips = run_items.is_occurrence(run) or overflows
        if skips and not run.keys() & {"journal", "deferrals"}:  # Or part of its work may have been kept.
            return Move("skipped", "budget", changes, effects=[short.alert(trigger["owner"])])
        if outcome.spent:  # An attempt that got nowhere does not end the wait.
            changes["ready_at"] = engine.now()
        if outcome.spent and not short.passing:
            changes["sheds"] = run.get("sheds", 0) + 1
            if changes["sheds"] >= MAX_SHEDS:
                error = (
                    f"{outcome.error}, and the run has spent part of it in {MAX_SHEDS} windows without ending"
                )
                return Move("dead", "budget", {"error": error}, effects=[short.alert(trigger["owner"])])
        if short.passing:
            again = engine.now() + states.backoff(_CROWDED, deferrals, engine.random)
            return Move("waiting", "budget", changes, wake_at=min(again, short.until))
        return Move(
            "waiting", "budget", changes, wake_at=short.until, effects=[short.alert(trigger["owner"])]
        )
    if outcome.kind in ("postponed", "busy"):
        return Move("waiting", "postponed", changes, wake_at=engine.now() + (outcome.after or 0))
    return Move("waiting", "retry", changes, wake_at=engine.now())


def _history(engine: Engine, run: Run, outcome: Outcome) -> list[Blob]:
    entry = {
        "attempt": run["attempts"],
        "started_at": format_time(run_items.attempt_at(run)),
        "ended_at": format_time(engine.now()),
        "outcome": outcome.kind,
        "error": outcome.error,
        "log": outcome.log,
        "transcript": outcome.transcript,
        "reached": outcome.progress and outcome.progress.reached,
    }
    past = run.get("history", [])
    if "journal" in run and len(past) > _MOST_CHUNKS:  # Nothing else bounds a durable run's attempts.
        past = [past[0], *past[2:]]
    return blobs.append(engine, key_of(run), past, [{k: v for k, v in entry.items() if v}])


def on_due(engine: Engine, run: Run) -> None:
    """A wait is over, a lease has run out, or a hint has not been answered."""
    at, now = key_of(run), engine.now()
    later = run_items.held_until(run) if "lease_until" in run else run.get("wake_at", 0)
    if later > now:
        lane = due.TIMER if "wake_at" in run else due.WORK
        unchanged = {"rev": run["rev"], "due_at": run.get("due_at")}
        moved = engine.table.attempt(Update(at, due.at(lane, at, later), expect=unchanged))
        return due.set_timer(engine, at, later if moved and (lane == due.TIMER or "claim" in run) else None)
    if "claim" in run:
        if claims.revoke(engine, run):
            error = f"the runner {run['runner']} stopped renewing its lease: it died, or was cut off"
            give_up(engine, run, error, live_logs.get(engine, run))
        else:
            due.set_timer(engine, at, now)
    elif "lease_until" in run:
        error = "the worker died, or was ended at the timeout, before it could report"
        give_up(engine, run, error, live_logs.get(engine, run))
    elif "wake_at" not in run:
        # Hinting again could pile up messages behind busy workers. A line asks for one at a time.
        parking.send_back(engine, run)
    elif screening.has_caught_up(engine, run):
        wake(engine, run)
    else:
        due.set_timer(engine, at, now + SECOND)
    return None


def give_up(engine: Engine, run: Run, error: str, log: str = "") -> None:
    """End an attempt that cannot say what it did, by what it wrote as it went."""
    outcome = Outcome("crash", error, unsure=run.get("acting", []), log=log)
    outcome.progress = journal.progress(engine, run)
    if "owes" in run:
        meters.charge_owed(engine, run, facts.of(engine, run).scopes)
        outcome.transcript = [transcripts.unanswered(run["owes"])]
    if "claim" in run:
        meters.free(engine, run, facts.as_claimed(engine, run).scopes)
    (finish if run["status"] == "running" else _let_go)(engine, run, outcome)


def waking(engine: Engine, run: Run) -> Move:
    ready: Run = {} if run.get("reason") == "budget" else {"ready_at": min(run["wake_at"], engine.now())}
    return Move("queued", None, ready | {"gathers_at": ABSENT, "gathered": ABSENT}, slots.keys_held(run))


def wake(engine: Engine, run: Run) -> None:
    try:
        moves.move(engine, run, waking(engine, run))
    except ConditionFailed as failure:
        due.set_timer(engine, key_of(run), failure.old.get("wake_at"))
