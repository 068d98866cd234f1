"""What an operator can do to a run as it now is, and what each operation would do, in words for them."""

from collections.abc import Iterator, Sequence
from typing import Literal

from runbell.core.operate import bulk, listing, replaying
from runbell.core.operate.views import Action, View, optional
from runbell.core.runs import actions
from runbell.core.runs.replays import Family
from runbell.core.store import catalog, keys, names, records, run_items, states
from runbell.core.store.engine import Engine

_ANEW = (
    "A new run on the same event starts over with today's code and limits, "
    "and repeats its steps, emits and proposals."
)
_GOES_ON = "A new run on the same event goes on from what the last one kept, with today's code and limits."
_SKIPS = {
    "dry_run": " This was a test, but a replay calls the job for real.",
    "debounce": " A debounce gave the event to another run, so the job may get it twice.",
}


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
        effect = f"This ends {states.WAKES[run['reason']]} now."
        found.append(Allowed(do="wake", effect=effect + _held(engine, run)))
    burst = " The other events of its burst go with it." if run.get("absorbed") else ""
    return [*found, Allowed(do="cancel", effect=_cancelling(engine, run) + burst)]


def in_bulk(verb: bulk.Verb, filters: listing.Filters, *, fresh: bool = False) -> str:
    """What the operation does to each run that it takes."""
    if verb == "dismiss":
        return "Each is resolved without being run again, and so are the earlier runs of its event."
    status = filters.implied().status
    if verb == "replay":
        return (_ANEW if fresh or status == "succeeded" else _GOES_ON) + _SKIPS.get(filters.reason or "", "")
    if status == "running":
        return (
            "Their code is still running. Only commands and jobs on runners are stopped. The others go on "
            "until they return or time out, but can begin no action, and their outcomes are discarded."
        )
    return "Each ends, with any cases that it waits for. One that begins or ends meanwhile is left alone."


def holds(engine: Engine, runs: Sequence[records.Run]) -> list[str]:
    """A sentence for each pause that would keep one of these runs, or its replay, from starting."""
    if not runs:
        return []
    workspace = keys.workspace_of(runs[0])
    called = names.of(engine, workspace)
    own = (catalog.key(workspace, "trigger", name) for name in sorted({keys.name_of(run) for run in runs}))
    triggers = list(engine.table.get_many(own).values())
    jobs = sorted({catalog.key(workspace, "job", catalog.definition(each)["job"]) for each in triggers})
    above = engine.table.get_many([catalog.workspace_key(workspace), *jobs]).values()

    def said(item: records.Defined) -> str:
        if (kind := keys.kind_of(item)) == "workspace":
            return "The workspace is paused, so no run starts until it is resumed."
        name = called.shown("job" if kind == "job" else "trigger", item["sk"])
        return f"The {kind} {name} is paused, so its runs wait until it is resumed."

    return [said(each) for each in (*above, *triggers) if "pause" in each]


def _held(engine: Engine, run: records.Run) -> str:
    return "".join(f" {each}" for each in holds(engine, [run]))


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
    notes = _SKIPS.get(run.get("reason") or "", "") + _held(engine, run)
    if run["status"] == "succeeded":
        if not replaying.obstacle(engine, family, run, fresh=True):
            yield Allowed(do="replay", effect=_ANEW + _so_far(family, run) + notes)
    elif not replaying.obstacle(engine, family, run, fresh=False):
        yield Allowed(do="replay", effect=_GOES_ON + _so_far(family, run) + warning + notes)
        yield Allowed(do="replay_fresh", effect=_ANEW + _so_far(family, run) + warning + notes)
    elif not replaying.obstacle(engine, family, run, fresh=True):
        effect = f"A replay has succeeded in place of this run. {_ANEW}"
        yield Allowed(do="replay_fresh", effect=effect + notes)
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
        said += _held(engine, run)
    elif going := family.unended():
        said = f"Run {going['sk']} has not ended, and gets the answer if it comes to this action."
    elif any(each["status"] == "succeeded" for each in family.since(run)):
        said = "The event has been dealt with, so its run does not resume."
    else:
        fate = "dismissed" if "dismissed_by" in family.since(run)[-1] else family.since(run)[-1]["status"]
        said = f"The run does not resume, because it is {fate}. To finish its work, it needs a replay."
    others = len(resumed) - len(own)
    return said + (f" Runs of other events that wait on this action resume: {others}." if others else "")
