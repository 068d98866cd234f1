"""Dead and escalated runs: who hears of them, and how they stop being unresolved."""

import re
import shlex
from typing import Any

from runbell.aws.table import ConditionFailed
from runbell.aws.writes import ABSENT
from runbell.core.alerting import alerts
from runbell.core.alerting.messages import Kind
from runbell.core.intake import events
from runbell.core.runs import escalations, moves
from runbell.core.store import catalog, keys, run_items
from runbell.core.store.engine import Engine
from runbell.core.store.records import Effect, Run
from runbell.core.store.states import Status

_KINDS: dict[Status, Kind] = {"dead": "dead_run", "escalated": "escalated"}


def report(engine: Engine, workspace: str, effect: Effect) -> None:
    """The effect of a run's becoming unresolved: the alert, and the dead letter or the person's message."""
    run = run_items.find(engine, workspace, effect["run"])
    if run is None or run["status"] not in _KINDS:
        return
    trigger = keys.name_of(run)
    owner = catalog.trigger(engine, workspace, trigger)["owner"]
    detail = f"Run {run['sk']} of job {run['job']} is {run['status']}: {run['reason']}"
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
        letter = {"workspace": workspace, "trigger": trigger, "run": run["sk"], "job": run["job"]}
        engine.queue("dead").send(letter | {"reason": run["reason"], "attempts": run.get("attempts", 0)})
    else:
        escalations.post(engine, run, run.get("escalated_to", owner), detail, _commands(run))


def _commands(run: Run) -> list[str]:
    settling = [
        f"settle {run['job']} {shlex.quote(name)} {answer}"
        for name in run.get("unknown", ())
        for answer in ("--happened", "--did-not-happen")
    ]
    return [f"runs {run['sk']}", *(settling or [f"replay {run['sk']}", f"dismiss {run['sk']}"])]


def nudge(engine: Engine, run: Run) -> None:
    alerts.nudge(engine, keys.workspace_of(run), _KINDS[run["status"]], keys.name_of(run))


def resolve(engine: Engine, run: Run, changes: Run) -> Run:
    """Returns the run as it then is, which is resolved whether or not it was this call that did it."""
    while run.get("unresolved"):
        try:
            run = moves.amend(engine, run, changes | {"unresolved": ABSENT})
            nudge(engine, run)
        except ConditionFailed as failure:
            run = failure.old
    return run


def supersede(engine: Engine, workspace: str, effect: Effect) -> None:
    """The effect of a replay's success: every other run of that event on that trigger is resolved."""
    event = events.get(engine, workspace, effect["event"])
    trigger = keys.trigger_of(effect["run"])
    others = [each for each in events.run_ids(event) if keys.trigger_of(each) == trigger] if event else []
    for run in run_items.many(engine, workspace, others).values():
        resolve(engine, run, {"resolved_by": effect["run"]})
