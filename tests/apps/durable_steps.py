"""What is done only to apps whose jobs make durable calls: see `steps`."""

from functools import partial

from tests.apps import drawing, steps


def answer(world):
    if questions := world.listed("questions"):
        question = world.chance.choice([each for each in questions if each["status"] == "open"] or questions)
        value = world.chance.choice(question["choices"])
        expect = [200] if question["status"] == "open" else [409]
        if world.post(f"/v1/questions/{question['id']}/answer", {"value": value}, expect).status == 200:
            world.model.answered[question["id"]] = value
            if world.chance.random() < 0.4:  # Before its run has read the answer.
                steps.redeploy(world, {_reword: 1})


def wake(world):
    if waiting := [run for run in world.h.runs() if run["status"] == "waiting"]:
        run = world.chance.choice(waiting)
        can = run["reason"] in ("sleep", "postponed", "retry")
        if world.post(f"/v1/runs/{run['id']}/wake", expect=[200 if can else 409]).status == 200:
            world.model.woken.add(run["id"])


def cancel_and_replay(world):
    steps.cancel(world)
    steps.replay(world)


def _reword(world, app):
    for call in (call for job in app.jobs.values() for call in job.script.calls):
        call.wording += 1
    return "reword the questions"


def _change_calls(world, app):
    job = world.chance.choice([each for each in app.jobs.values() if each.script.calls])
    return f"{job.name} now makes {drawing.change_calls(world.chance, app, job.script, f'n{len(world.log)}')}"


def change_calls(world):
    steps.redeploy(world, {_change_calls: 4, _reword: 1})


def _meanwhile(step, world, attempt):
    step(world)


def overtake(world):
    """In the middle of an attempt, which may be about to begin a wait."""
    step = world.chance.choice([steps.send, answer, change_calls, cancel_and_replay])
    world.meanwhile.append(partial(_meanwhile, step))
    steps.time_passes(world)


STEPS = steps.STEPS | {
    answer: 4,
    wake: 1.5,
    cancel_and_replay: 3,
    change_calls: 4,
    overtake: 2,
    steps.send: 4,
}
