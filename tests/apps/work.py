"""The code of every job. It follows its job's `Script`, and writes down in the model all that it asks for."""

import sys
from contextlib import nullcontext

from runbell import Fail, Retry
from runbell.errors import BudgetExceeded, Exit
from tests.apps.model import Attempt, request
from tests.faults.injection import Crash

MODULE = "WORK = None\n\n\ndef work(run):\n    return WORK(run)\n"
MEANT = "as the test meant"


def work(world, run, durably):
    model = world.model
    attempt = Attempt(f"<attempt {len(model.attempts) + len(world.in_hand)}>", run.id)
    world.say(f"{run.id}: {attempt.mark} of {run.job} on {run.trigger}, for {run.event.id}")
    print(attempt.mark)  # By which its entry in the run's history is known.
    world.in_hand.append(attempt)
    try:
        attempt.job, attempt.trigger = model.ids[run.job], model.ids[run.trigger]
        shown = [run.job, run.trigger, run.event.source]
        assert shown == [model.name_of(model.ids[each]) for each in shown], f"a job was given {shown}"
        script = world.app.jobs[attempt.job].script
        (durably if script.calls else _follow)(world, run, attempt, script)
        attempt.ending = "succeeded"
        return attempt.mark
    except (Exit, Crash, BudgetExceeded, SystemExit):
        raise
    except Exception as error:
        if str(error) != MEANT:
            world.surprises.append(error)
        raise
    finally:
        ending = attempt.ending or repr(sys.exception())
        world.say(f"{ending}; wrote {attempt.wrote}; asked for {attempt.asked}")
        model.attempts.append(world.in_hand.pop())


def _follow(world, run, attempt, script):
    cursor = f"page of {run.event.id} on {attempt.trigger}"
    if script.cursor:
        page = _recall(run, attempt, cursor)
        _remember(run, attempt, cursor, (page + 1) % script.pages)
    else:
        page = sum(each.run == run.id and each.ending == "postponed" for each in world.model.attempts)
    do_page(world, run, attempt, script, None, page)
    if page + 1 < script.pages and run.event.depth == 0:
        attempt.ending = "postponed"
        run.postpone(world.chance.choice(["10s", "90s"]))


def do_page(world, run, attempt, script, step, page):
    number = {"step": step} if step else {}
    if script.counts:
        number["n"] = _recall(run, attempt, "count") + 1
        _remember(run, attempt, "count", number["n"])
    if script.spends:
        with run.reserve(tokens=10) if script.spends == "reserve" else nullcontext():
            run.spend(tokens=10)
    key = run.event.data.get("key", "x")
    for each in [page] if script.cursor else range(page + 1):
        data = {"of": run.event.id, "key": key, "page": each} | (number if each == page else {})
        for _ in range(script.copies):
            _ask(world, run, attempt, script, data)
    if script.pays_from is not None and page >= script.pays_from:
        run.once(key, _payment(world, attempt, key))
        world.model.note_once(attempt, key, happened=False)
    be_overtaken(world, attempt)
    if world.goes_wrong():
        go_wrong(world, run)


def _recall(run, attempt, name):
    attempt.read[name] = run.memory.get(name)
    return attempt.read[name] or 0


def _remember(run, attempt, name, value):
    run.memory[name] = attempt.wrote[name] = value


def _ask(world, run, attempt, script, data):
    if run.event.depth > 0 and not (script.proposes and world.chance.random() < 0.5):
        return  # Or an app would grow without bound.
    if script.emits_to and run.event.depth == 0:
        run.emit(world.chance.choice(world.app.sources[script.emits_to].names), "a", data)
        attempt.asked.append(request("emit", script.emits_to, data))
    if script.proposes:
        run.propose("bank", data)
        attempt.asked.append(request("proposal", "bank", data))


def _payment(world, attempt, key):
    def pay():
        mishap = world.chance.choice(["refused", "never sent", "no reply"]) if world.goes_wrong() else None
        world.say(f"pays {key}: {mishap or 'done'}")
        if mishap == "refused":
            raise Retry(MEANT)
        if mishap != "never sent":
            world.model.note_once(attempt, key, happened=True)
        if world.chance.random() < 0.3:
            be_overtaken(world, attempt)
        if mishap:
            raise OSError(MEANT)

    return pay


def be_overtaken(world, attempt):
    racing = "count" in attempt.read and world.chance.random() < 0.5
    waiting = world.meanwhile or (world.rivals if racing else [])
    if waiting and len(world.in_hand) == 1:
        attempt.overtaken = True
        try:
            world.h.aside(lambda: waiting.pop(0)(world, world.in_hand[0]))
        except Exception as error:
            world.surprises.append(error)


def go_wrong(world, run):
    match world.chance.choice(["error", "error", "fail", "fail", "escalate", "exit"]):
        case "error":
            raise ConnectionError(MEANT)
        case "fail":
            raise Fail(MEANT)
        case "escalate":
            run.escalate(MEANT)
    sys.exit(MEANT)
