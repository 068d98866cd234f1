"""Dead and escalated runs: who hears of them, and how they stop being unresolved."""

import re
import shlex
from collections.abc import Callable
from typing import Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT
from runbell.core.alerting import alerts
from runbell.core.alerting.messages import Kind
from runbell.core.runs import actions, escalations, moves, replays
from runbell.core.store import catalog, keys, names, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.records import Effect, Run
from runbell.core.store.states import Status

_KINDS: dict[Status, Kind] = {"dead": "dead_run", "escalated": "escalated"}


def report(engine: Engine, workspace: str, effect: Effect) -> None:
    """The effect of a run's becoming unresolved: the alert, and the dead letter or the person's message."""
    run = run_items.find(engine, workspace, effect["run"])
    if run is None or run["status"] not in _KINDS:
        return
    trigger, now_called = keys.name_of(run), names.of(engine, workspace)
    job = now_called.shown("job", run["job"])
    owner = catalog.trigger(engine, workspace, trigger)["owner"]
    detail = f"Run {run['sk']} of job {job} is {run['status']}: {run['reason']}"
    # An error's text may quote the event, so only its class is sent.
    named = re.match(r"\w{1,60}(Error|Exception)(?=:|$)", run.get("error", ""))
    if named and run["reason"] == "error":
        detail += f" ({named[0]})"
    detail += "."
    if run["status"] == "escalated":  # The job's words are meant for a person.
        detail += f" {run.get('error') if run['reason'] == 'job' else run.get('note')}"
    options: dict[str, Any] = {
        "while_any": moves.unresolved_key(run).pk,
        "cause": f"{run['sk']} {effect['rev']}",
    }
    alerts.open_(engine, workspace, _KINDS[run["status"]], trigger, detail, owner=owner, **options)
    if run["status"] == "dead":
        letter = {
            "workspace": workspace,
            "trigger": now_called.shown("trigger", trigger),
            "run": run["sk"],
            "job": job,
        }
        engine.queue("dead").send(letter | {"reason": run["reason"], "attempts": run.get("attempts", 0)})
    else:
        awaited = actions.of_run(engine, run, run.get("unknown", ()))
        unknown = [(now_called.shown("job", keys.job_of(each)), each["key"]) for each in awaited]
        escalations.post(engine, run, run.get("escalated_to", owner), detail, _commands(run["sk"], unknown))


def _commands(run_id: str, unknown: list[tuple[str, str]]) -> list[str]:
    """`unknown` has the job and key of each action that must be settled."""
    answers = ("--happened", "--did-not-happen")
    settling = [f"settle {job} {shlex.quote(key)} {answer}" for job, key in unknown for answer in answers]
    return [f"runs {run_id}", *(settling or [f"replay {run_id}", f"dismiss {run_id}"])]


def nudge(engine: Engine, run: Run) -> None:
    alerts.nudge(engine, keys.workspace_of(run), _KINDS[run["status"]], keys.name_of(run))


def resolve(engine: Engine, run: Run, changes: Run, check: Callable[[Run], None] = lambda run: None) -> Run:
    """Returns the run as it then is, which is resolved whether or not it was this call that did it.

    `check` is shown the run each time that it turns out to have changed, and may raise.
    """
    while run.get("unresolved"):
        try:
            run = moves.amend(engine, run, changes | {"unresolved": ABSENT})
            nudge(engine, run)
        except ConditionFailed as failure:
            check(run := failure.old)
    return run


def supersede(engine: Engine, workspace: str, effect: Effect) -> None:
    """The effect of a replay's success: every other run of that event on that trigger is resolved."""
    replay = run_items.find(engine, workspace, effect["run"])
    for run in replays.Family.of(engine, replay).runs if replay else ():
        resolve(engine, run, {"resolved_by": effect["run"]})
