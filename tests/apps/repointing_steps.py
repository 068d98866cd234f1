"""Apps whose triggers get another job after their runs have paid. Chance alone too seldom draws that."""

from tests.apps import drawing, steps


def give_two_paying_jobs(chance, app):
    fields = {"handler": "jobs:work", "endpoints": ["bank"]}
    app.jobs.setdefault("j1", drawing.Thing("j1", fields, script=drawing._script(chance, ["s1"])))
    for job in app.jobs.values():
        job.script.pays_from, job.script.pages = 0, max(job.script.pages, 2)


def repoint_under_work(world):
    steps._send_one(world)
    world.h.drain()
    steps.redeploy(world, {steps._repoint: 1})
    world.chance.choice([steps.replay, steps.stride])(world)


STEPS = {repoint_under_work: 20}
