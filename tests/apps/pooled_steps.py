"""What else happens to an app whose jobs are on runners."""

from tests.apps import steps

POOLS = ("box", "box", "rack", None)


def _move(chance, job):
    job.fields.pop("runner", None)
    if pool := chance.choice(POOLS):
        job.fields["runner"] = pool
    return pool or "Lambda"


def give_runners(chance, app):
    inward = [id for id, source in app.sources.items() if not source.fields.keys() & {"provider", "queue"}]
    for job in app.jobs.values():
        _move(chance, job)
        if job.script.emits_to not in (None, *inward):  # A job on a runner may not emit to a webhook.
            job.script.emits_to = chance.choice(inward or [None])


def _move_a_job(world, app):
    id = world.chance.choice(sorted(app.jobs))
    return f"move {id} to {_move(world.chance, app.jobs[id])}"


def move_a_job(world):
    steps.send(world)
    if world.chance.random() < 0.5:
        world.meanwhile.append(lambda world, _: steps.redeploy(world, {_move_a_job: 1}))
    else:
        world.h.deliver("timers")
        steps.redeploy(world, {_move_a_job: 1})


def admin_dies(world):
    left, made = world.chance.randrange(20), world.chance.random() < 0.5
    world.say(f"a runner's call will die {'after' if made else 'before'} write {left + 1} from now")
    world.h.fuses["runner"] = left, made


STEPS = {move_a_job: 3, admin_dies: 3}
