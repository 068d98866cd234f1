"""What an operator can do to one run as it now is, and what each would do, in words for them."""

from collections.abc import Iterator, Sequence
from typing import Literal

from runbell.core.operate import replaying
from runbell.core.operate.views import Action, View, optional
from runbell.core.runs import actions
from runbell.core.runs.replays import Family
from runbell.core.store import catalog, keys, names, records, run_items, states
from runbell.core.store.engine import Engine

_ANEW = (
    "A new run on the same event starts over with today's code and limits, "
    "and repeats its steps, emits and proposals."
)


class Allowed(View):
    do: Literal["replay", "replay_fresh", "cancel", "dismiss", "wake", "settle"]
    effect: str
    job: str | None = optional("With `key`, the action to settle.")
    key: str | None = optional("With `job`, the action to settle.")


def of(engine: Engine, run: records.Run, taken: Sequence[Action]) -> list[Allowed]:
    """`taken` are the actions that the run shows."""
    workspace, found = keys.workspace_of(run), []
    for each in taken:
        if each.state == "unknown":
            job = names.of(engine, workspace).find("job", each.job) or each.job
            effect = settling(engine, actions.get(engine, workspace, job, each.key), run)
            found.append(Allowed(do="settle", job=each.job, key=each.key, effect=effect))
    if run["status"] in states.ENDED:
        return [*found, *_once_ended(engine, run, is_unsettled=bool(found))]
    if run["status"] == "waiting" and "wake_at" in run and run["reason"] in states.WAKES:
        found.append(Allowed(do="wake", effect=f"This ends {states.WAKES[run['reason']]} now."))
    return [*found, Allowed(do="cancel", effect=_cancelling(engine, run))]


def _cancelling(engine: Engine, run: records.Run) -> str:
    if run["status"] != "running":
        if "started_at" not in run:
            return "The run ends, and its job is never called."
        cases = " Its cases that have not ended are cancelled too." if run.get("reason") == "cases" else ""
        return f"The run ends, and its job is not called again. What it has done so far stands.{cases}"
    job = catalog.version(engine, keys.workspace_of(run), run["versions"].split()[0])
    if job["command"] or job["runner"]:
        return "The job is running, and will be stopped. What it has done so far stands."
    return (
        "The job is still running, and is not interrupted: it goes on until it returns or times out. "
        "It can no longer begin an action, and its result, emits and proposals are discarded."
    )


def _once_ended(engine: Engine, run: records.Run, *, is_unsettled: bool) -> Iterator[Allowed]:
    family = Family.of(engine, run)
    warning = " It will stop at the same action, unless that is settled first." if is_unsettled else ""
    if run["status"] == "succeeded":
        if not replaying.obstacle(engine, family, run, fresh=True):
            yield Allowed(do="replay", effect=_ANEW)
    elif not replaying.obstacle(engine, family, run, fresh=False):
        effect = "A new run on the same event goes on from what this one kept, with today's code and limits."
        yield Allowed(do="replay", effect=effect + _so_far(family, run) + warning)
        yield Allowed(do="replay_fresh", effect=_ANEW + _so_far(family, run) + warning)
    elif not replaying.obstacle(engine, family, run, fresh=True):
        yield Allowed(do="replay_fresh", effect=f"A replay has succeeded in place of this run. {_ANEW}")
    if "unresolved" in run:
        effect = "The run is resolved without being run again."
        if any("unresolved" in each for each in family.before(run)):
            effect += " So are the earlier runs of its event."
        if family.unended():
            effect += " Its replay has not ended, and goes on."
        yield Allowed(do="dismiss", effect=effect)


def _so_far(family: Family, run: records.Run) -> str:
    latest = family.since(run)[-1]
    said = (
        "" if latest["sk"] == run["sk"] else f" It has been replayed already: that run is {latest['status']}."
    )
    return said + (f" It was dismissed by {latest['dismissed_by']}." if "dismissed_by" in latest else "")


def settling(engine: Engine, action: records.Action, run: records.Run | None = None) -> str:
    """What settling does for `run`, by default the one that took the action, and for any others that wait."""
    resumed = [each["sk"] for each, _ in actions.resumable(engine, action)]
    if not (run := run or run_items.find(engine, keys.workspace_of(action), action["run"])):
        return "The runs that wait on this action resume." if resumed else "No run waits on this action."
    family = Family.of(engine, run)
    own = [each["sk"] for each in family.runs if each["sk"] in resumed]
    if own:
        said = "The run resumes." if run["sk"] in own else f"Run {own[0]} of the same event resumes."
    elif going := family.unended():
        said = f"Run {going['sk']} has not ended, and gets the answer if it comes to this action."
    elif any(each["status"] == "succeeded" for each in family.since(run)):
        said = "The event has been dealt with, so its run does not resume."
    else:
        fate = "dismissed" if "dismissed_by" in family.since(run)[-1] else family.since(run)[-1]["status"]
        said = f"The run does not resume, because it is {fate}. To finish its work, it needs a replay."
    others = len(resumed) - len(own)
    return said + (f" Runs of other events that wait on this action resume: {others}." if others else "")
