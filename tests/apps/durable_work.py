"""The code of a job that makes durable calls: see `work`."""

from tests.apps import work
from tests.apps.model import Attempt, request

ITEMS = [{"key": "x", "n": 0}, {"key": "y", "n": 1}, {"key": "y", "n": 2}]


def follow(world, run, attempt, script):
    for call in script.calls if run.event.depth == 0 else script.calls[:1]:
        if call.emits_first and script.emits_to and run.event.depth == 0:
            data = {"of": run.event.id, "before": call.name}
            run.emit(world.app.sources[script.emits_to].name, "b", data)
            world.model.before[run.id, call.name] = request("emit", script.emits_to, data)
        world.say(f"{call.kind} {call.name}")
        given = _KINDS[call.kind](world, run, attempt, script, call)
        world.model.given[run.id, call.name].append(given)
        work.be_overtaken(world, attempt)
    if world.goes_wrong():
        work.go_wrong(world, run)


def _step(world, run, attempt, script, call):
    def body():
        point = Attempt(f"<step {len(world.log)}>", run.id, attempt.job, attempt.trigger, call=call.name)
        world.say(f"{point.mark} is called")
        try:
            work.do_page(world, run, point, script, call.name, 0)
            point.ending = "kept"
            return point.mark
        finally:
            point.forfeit = attempt.forfeit
            attempt.overtaken |= point.overtaken
            world.model.attempts.append(point)

    return run.step(call.name, body)


def _sleep(world, run, attempt, script, call):
    return run.sleep(call.name, call.lasts)


def _wait(world, run, attempt, script, call):
    source, key = world.chance.choice(world.app.sources[call.source].names), run.event.data.get("key", "x")
    world.model.awaited.setdefault((run.id, call.name), (call.source, key, call.type))
    event = run.wait(call.name, source, entity=key, timeout=call.lasts, type=call.type)
    return event and event.id


def _ask(world, run, attempt, script, call):
    answer = run.ask(call.name, f"Question {call.wording}?", choices=["yes", "no"], timeout=call.lasts)
    return call.wording, answer and answer.value


def _map(world, run, attempt, script, call):
    outcomes = run.map(call.name, world.app.sources[call.source].name, ITEMS, timeout=call.lasts)
    assert [each.item for each in outcomes] == ITEMS
    return [(each.run, each.status, each.result) for each in outcomes]


_KINDS = {"step": _step, "sleep": _sleep, "wait": _wait, "ask": _ask, "map": _map}
