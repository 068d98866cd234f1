"""What else happens to an app whose operators backfill its schedule and mend its memory."""

from collections import Counter
from itertools import pairwise

from tests.apps import accounts, drawing, steps
from tests.apps.model import ENDED

SPAN = {"since": "2026-01-01", "until": "2027-01-02"}
"""The drawn crons fire three times in each year's first minutes."""


def give_a_schedule(chance, app):
    fields = {"job": chance.choice(list(app.jobs)), "timeout": "1m", "expect_within": "5m"}
    fields |= {"cron": drawing._cron(chance), "data": {"key": "x"}} | drawing._optional(
        chance, drawing.TRIGGER
    )
    app.triggers["t9"] = drawing.Thing("t9", fields)


def backfill(world):
    model, before = world.model, {run["id"] for run in world.h.runs()}
    if "cron" not in model.thing("t9").fields or "t9" not in world.app.triggers:
        return
    world.post(f"/v1/triggers/{model.name_of('t9')}/backfill", SPAN)
    after = world.h.runs()
    made = [run for run in after if run["id"] not in before and run.get("backfill")]
    runs = {run["id"]: run for run in after if run not in made}
    for new in made:
        same = [run for run in runs.values() if _occurrence(model, run) == _occurrence(model, new)]
        assert all(run["status"] in {*ENDED} - {"succeeded"} for run in same), f"{new['id']} doubles one"
        if new["replay_of"]:
            model.replayed(
                new["id"], runs[new["replay_of"]], [*runs.values()], steps._proposals(world), False
            )


def _occurrence(model, run):
    return model.ids[run["trigger"]], run["scheduled_for"]


def _mend(world, _=None):
    job, value = world.chance.choice(sorted(world.app.jobs)), len(world.log)
    assert (
        world.h.api("PUT", f"/v1/jobs/{world.model.name_of(job)}/memory/note", {"value": value}).status == 200
    )
    world.say(f"{job} is given the note {value}")
    world.model.notes[job] = {"note": value}


def mend_memory(world):
    steps.send(world)
    world.meanwhile.append(_mend)


@accounts.account
def backfills_go_one_at_a_time(books):
    """A settled run joins the back, and a cancelled one may have been ended before its code stopped."""
    runs = [
        run
        for run in books.runs
        if books.trigger(run) == "t9" and (run.get("backfill") or not run["replay_of"])
    ]
    began = [run for run in runs if run["started_at"] and "unknown" not in str(books.in_full.get(run["id"]))]
    for earlier, later in pairwise(sorted(began, key=lambda run: (run["started_at"], run["ended_at"]))):
        if later["started_at"] < earlier["ended_at"] and not books.crashed:
            yield f"{later['id']} began before {earlier['id']} ended"
    successes = Counter(run["scheduled_for"] for run in began if run["status"] == "succeeded")
    yield from (f"{time} succeeded {count} times" for time, count in successes.items() if count > 1)


STEPS = {backfill: 8, mend_memory: 3}
