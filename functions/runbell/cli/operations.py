"""Changing what runs: replay, cancel, dismiss, wake, settle, pause and resume."""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from runbell.cli import bulk, failures, options
from runbell.cli.errors import Failure, UsageError
from runbell.cli.output import Item, Output, paused, plural
from runbell.cli.target import Target, given, path

PAST = {"replay": "replayed", "cancel": "cancelled", "dismiss": "dismissed"}
All = Annotated[bool, Option("--all", help="The whole workspace.")]


def replay(
    out: Output,
    target: Target,
    filters: options.RunFilters,
    dry_run: options.DryRun = False,
    fresh: Annotated[
        bool,
        Option("--fresh", help="Do again the steps, emits and proposals that it kept. Memory is not reset."),
    ] = False,
) -> None:
    """Run ended runs again, with today's code."""
    _operate(out, target, filters, dry_run, "replay", **({"fresh": True} if fresh else {}))


def cancel(out: Output, target: Target, filters: options.RunFilters, dry_run: options.DryRun = False) -> None:
    """End runs that have not ended."""
    _operate(out, target, filters, dry_run, "cancel")


def dismiss(
    out: Output, target: Target, filters: options.RunFilters, dry_run: options.DryRun = False
) -> None:
    """Resolve dead or escalated runs without a replay."""
    _operate(out, target, filters, dry_run, "dismiss")


def _operate(
    out: Output, target: Target, filters: options.RunFilters, dry_run: bool, verb: str, **body: bool
) -> None:
    query = filters.query()
    if filters.id is not None:
        if dry_run:
            raise UsageError("--dry-run is for filters. To look at one run, use `runbell runs ID`.")
        _on_one(out, target, filters.id, verb, body)
    elif filters.status is None and filters.cause is None:
        usual = "waiting" if verb == "cancel" else "dead"
        raise UsageError(f"Give a run's id, --cause, or filters with --status, such as --status {usual}.")
    else:
        tally = bulk.Tally()
        bulk.follow(out, bulk.on_runs(target, verb, query, tally, dry_run, **body), tally, PAST[verb])
        _report(out, target, filters, tally, verb, dry_run)


def _on_one(out: Output, target: Target, id: str, verb: str, body: Item) -> None:
    run = target.call("POST", path("runs", id, verb), body, key=uuid.uuid4().hex if verb == "replay" else "")
    new = f" as {run['id']}" if verb == "replay" else ""
    out.result(run, f"{PAST[verb].capitalize()} {id}{new}.")
    if run.get("still_running"):
        out.line("Its code is still running. It can begin no action, and its outcome is discarded.")


def _report(
    out: Output, target: Target, filters: options.RunFilters, tally: bulk.Tally, verb: str, dry_run: bool
) -> None:
    did = PAST[verb]
    if not tally.matched:
        failures.check_names(target, filters)
        out.result(tally.shown(), f"There are no runs to {verb}.")
    elif dry_run:
        out.result(tally.shown(), f"Would {verb} {plural(tally.chosen, 'run')}. Nothing was changed.")
        out.line(tally.effect)
    else:
        out.result(tally.shown(), f"{did.capitalize()} {plural(tally.done, 'run')}.")
    for line in remarks(verb, tally):
        out.line(line)
    if verb == "replay" and tally.done:
        out.line("The replays are queued, under their triggers' limits.")
        scope = () if filters.trigger is None else ("--trigger", filters.trigger)
        out.suggest(target.command("runs", *scope, "--since", "10m", "--group", "status"))
    for each in tally.refused:
        out.note(f"  {each['message']}")
    if tally.refused and not dry_run:
        raise Failure(f"{plural(tally.failed, 'run')} could not be {did}.")


def remarks(verb: str, tally: bulk.Tally) -> Iterator[str]:
    if tally.already:
        yield f"{tally.already} more had just been {PAST[verb]}, {bulk.BY_ANOTHER}."
    others = tally.left | {"replay": 0, "replay_again": 0}
    if verb == "replay" and (passed := failures.left_in_words(others, tally.left_words)):
        yield f"Passed over: {passed}."
    if verb == "dismiss" and (taken := failures.left_in_words(others | {"dismiss": 0}, tally.left_words)):
        yield f"That includes {taken}."
    yield from tally.holds


def wake(out: Output, target: Target, run: options.Run) -> None:
    """End a sleep, a postponement or a retry's wait now."""
    out.result(target.post(path("runs", run, "wake")), f"Woke {run}.")


def settle(
    out: Output,
    target: Target,
    job: Annotated[str, Argument(metavar="JOB")],
    key: Annotated[str, Argument(metavar="KEY", help="The key given to run.once.")],
    happened: Annotated[bool, Option("--happened", help="It will not be done again.")] = False,
    did_not_happen: Annotated[bool, Option("--did-not-happen", help="The run will do it.")] = False,
    result: Annotated[str | None, Option(metavar="JSON", help="What run.once then returns.")] = None,
) -> None:
    """Say whether an action of unknown outcome happened."""
    if happened == did_not_happen:
        raise UsageError("Give one of --happened and --did-not-happen.")
    if result is not None and did_not_happen:
        raise UsageError("Only an action that happened has a --result.")
    returned = {} if result is None else {"result": options.read_json(result, "--result")}
    # A URL cannot carry every key: `..` is resolved, and API Gateway cuts a path at `?`.
    body = {"key": key, "happened": happened} | returned
    action = target.post(path("jobs", job, "actions", "-", "settle"), body)
    out.result(action, f"Settled: {key} {'happened' if happened else 'did not happen'}. {action['effect']}")


def scope(verb: str, trigger: str | None, job: str | None, whole: bool) -> tuple[str, str]:
    """The route, and what it acts on in words."""
    if [trigger is not None, job is not None, whole].count(True) != 1:
        raise UsageError(f"Say what to {verb}: --trigger T, --job J, or --all for the whole workspace.")
    if trigger is not None:
        return path("triggers", trigger, verb), f"the trigger {trigger}"
    return (verb, "the whole workspace") if job is None else (path("jobs", job, verb), f"the job {job}")


def pause(
    out: Output,
    target: Target,
    trigger: options.Trigger = None,
    job: options.Job = None,
    whole: All = False,
    reason: options.Note = None,
) -> None:
    """Start no more runs of a trigger, a job or all."""
    route, what = scope("pause", trigger, job, whole)
    out.result(target.post(route, given(reason=reason)))
    out.line(f"Paused {what}. Event runs wait, and occurrences are skipped.")


def resume(
    out: Output, target: Target, trigger: options.Trigger = None, job: options.Job = None, whole: All = False
) -> None:
    """Lift a pause."""
    route, what = scope("resume", trigger, job, whole or (trigger is None and job is None))
    resumed = target.post(route)
    out.result(resumed, f"Resumed {what}.")
    for name, pause in wider_pauses(target, None if trigger is None else resumed["job"]).items():
        out.note(f"{name} is still {paused(pause)}")


def wider_pauses(target: Target, job: str | None) -> dict[str, Item]:
    """The workspace's and this job's, which hold after something within them is resumed."""
    above: dict[str, Item] = {}
    with suppress(Failure):  # The token may not be allowed to read.
        above["The workspace"] = target.get("me")
        if job and (found := next((each for each in target.items("jobs") if each["name"] == job), None)):
            above["Its job"] = found
    return {name: each["pause"] for name, each in above.items() if each["pause"]}


def process(out: Output, target: Target) -> None:
    """Do the workspace's due work now."""
    done = target.post("process")
    out.result(done, f"Started on {plural(done['due'], 'due item')}.")
