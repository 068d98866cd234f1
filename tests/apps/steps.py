"""What senders, the clock, operators, failures and deploys do to an app. A step may find nothing to do."""

import json
from copy import deepcopy

from tests.apps import accounts, drawing
from tests.apps.model import ENDED, WORKSPACE
from tests.apps.world import SECRETS
from tests.faults.injection import Crash
from tests.support import another_worker, hints

STEPS = {}
"""Each step, and its weight."""
BAD = ("dead", "escalated")


def step(weight):
    def register(function):
        STEPS[function] = weight
        return function

    return register


def _pick(world, items):
    return world.chance.choice(items) if items else None


# Senders and the clock


def _deliver(world, id, source, type, data, name=None):
    """As a sender does: again until it is answered."""
    h, thing = world.h, world.app.sources[source]
    name = name or world.chance.choice(thing.names)
    headers = {"authorization": f"Bearer {SECRETS['hook']}", "idempotency-key": id, "x-type": type}
    for _ in range(2):
        if "provider" in thing.fields:
            reply = h.post(f"/hooks/{WORKSPACE}/{name}", json.dumps(data), headers)
        else:
            reply = h.send(name, type, data, id)
        world.say(f"{id} of type {type} to {name}: {data} -> {reply.status}")
        if reply.status != 502:
            break
    assert reply.status == 200, reply.text
    world.model.acknowledged[id] = source, type, data


def _send_one(world, source=None, name=None, types=drawing.TYPES):
    chance, app = world.chance, world.app
    heard = [each.fields["source"] for each in app.triggers.values() if "source" in each.fields]
    source = source or chance.choice(heard or list(app.sources))
    id = f"e{len(world.model.acknowledged)}"
    _deliver(world, id, source, chance.choice(types), {"key": chance.choice("xxy")}, name)


@step(2)
def send(world):
    for _ in range(world.chance.choice([1, 1, 2, 3])):
        _send_one(world)


@step(1)
def send_again(world):
    known = [(id, *event) for id, event in world.model.acknowledged.items() if event[0] in world.app.sources]
    if event := _pick(world, known):
        _deliver(world, *event)


def drain(world):
    world.h.drain()


def advance(world, duration, outage=False):
    world.say(f"{'an outage of ' if outage else ''}{duration} begins")
    world.h.advance(duration, outage=outage)


@step(4)
def time_passes(world):
    advance(world, world.chance.choice(["1s", "15s", "15s", "100s", "3m"]))


def stride(world, times=1):
    """Time passes more cheaply than by the minute, with the engine not so far behind that it says so."""
    world.say(f"{times} x 4m begin")
    for _ in range(times):
        world.h.advance("4m", outage=True)
        world.h.drain()


@step(0.3)
def wait_long(world):
    """With nothing going wrong, so that whatever is still held has had time to alert."""
    world.h.fuses.clear()
    world.meanwhile.clear()
    world.rivals.clear()
    stride(world)
    if held := accounts.held(world):
        attempts = len(world.model.attempts)
        stride(world, 5 if world.outages else 3)  # After an outage, watches have 15 minutes.
        moved = {each.run for each in world.model.attempts[attempts:]}
        accounts.waits_are_told(world, {run["id"] for run in held} - moved)


# Operators


def _switch(world, id, verb):
    kind = "jobs" if id[0] == "j" else "triggers"
    world.post(f"/v1/{verb}" if id == WORKSPACE else f"/v1/{kind}/{world.model.name_of(id)}/{verb}")
    (world.model.paused.add if verb == "pause" else world.model.paused.discard)(id)


@step(1)
def pause(world):
    _switch(world, world.chance.choice([WORKSPACE, *world.app.jobs, *list(world.app.triggers) * 2]), "pause")


@step(1)
def resume(world):
    if id := _pick(world, sorted(world.model.paused)):
        _switch(world, id, "resume")


@step(0.3)
def set_secret(world):
    world.say("the secret is set")
    world.h.set_secret("crm", SECRETS["crm"])


def _cancel(world, id):
    if world.post(f"/v1/runs/{id}/cancel", expect=[200, 409]).status == 200:
        world.model.cancelled.add(id)
        for attempt in world.in_hand:
            attempt.forfeit |= attempt.run == id


@step(1)
def cancel(world):
    if run := _pick(world, [run for run in world.h.runs() if run["status"] not in ENDED]):
        _cancel(world, run["id"])


def _proposals(world):
    proposed = any(kind == "proposal" for each in world.model.attempts for kind, *_ in each.asked)
    return world.listed("proposals") if proposed else []


def _may_be_stopping(world, run, runs):
    """A run that was cancelled as it ran has not ended until its worker stops, or is known to be dead."""
    family = {each["id"] for each in world.model.family(run, runs)} & world.model.cancelled
    return bool(family and (world.h.crashed or world.in_hand))


def _is_in_a_burst(run, runs):
    """A debounce joined its event and another's, of which a run has not ended."""
    joined = {each["id"] for each in runs if each["reason"] == "debounce" and each["related"] == run["id"]}
    joined |= {run["related"]} if run["reason"] == "debounce" else set()
    for each in runs:  # Oldest first, so this takes in replays of replays.
        joined |= {each["id"]} if each["replay_of"] in joined else set()
    return any(
        each["id"] in joined and (each["status"] not in ENDED or each["cancelled_by"]) for each in runs
    )


@step(3)
def replay(world):
    chance, model, runs = world.chance, world.model, world.h.runs()
    stopped = [run for run in runs if run["status"] in (*BAD, "cancelled")]
    if not stopped and chance.random() < 0.5:
        return
    if not (run := _pick(world, stopped if stopped and chance.random() < 0.8 else runs)):
        return
    fresh = chance.random() < 0.25
    expect = [201] if model.may_replay(run, runs, fresh) else [409]
    expect += [409] * (_may_be_stopping(world, run, runs) or _is_in_a_burst(run, runs))
    reply = world.post(f"/v1/runs/{run['id']}/replay", {"fresh": True} if fresh else None, expect)
    if reply.status == 201:
        model.replayed(reply.json()["id"], run, runs, _proposals(world), fresh)


@step(1)
def replay_in_bulk(world, among=("dead", "escalated", "cancelled", "skipped")):
    model, before = world.model, {run["id"]: run for run in world.h.runs()}
    runs = list(before.values())
    if not (status := _pick(world, sorted({run["status"] for run in runs} & {*among}))):
        return
    body = {"status": status}
    if len(runs) % 2:  # As the console and the command line do it.
        body = {"chosen": world.h.api("POST", "/v1/runs/replay", body | {"dry_run": True}).json()["chosen"]}
    world.post("/v1/runs/replay", body)
    proposals, after = _proposals(world), world.h.runs()
    made = [run for run in after if run["id"] not in before]
    for new in made:
        old = before[new["replay_of"]]
        assert model.may_replay(old, runs, fresh=False), f"{old['id']} was replayed in bulk"
        assert model.family(new, made) == [new], "bulk replay makes one run for each event"
        model.replayed(new["id"], old, runs, proposals, fresh=False)
    for run in runs:
        owed = run["unresolved"] and run["status"] == status and model.may_replay(run, runs, fresh=False)
        needs_settling = run["reason"] == "outcome_unknown"  # Bulk replay leaves those to a person.
        if owed and not needs_settling and len(model.family(run, runs)) == 1:
            assert model.family(run, made), f"bulk replay passed over {run['id']}"


@step(0.5)
def dismiss(world):
    if run := _pick(world, [run for run in world.h.runs() if run["unresolved"]]):
        world.post(f"/v1/runs/{run['id']}/dismiss")


def _unsure(runs):
    return [run for run in runs if run["unresolved"] and run["reason"] == "outcome_unknown"]


def _settle(world, run):
    for action in world.get(f"/v1/runs/{run['id']}")["actions"]:
        if action["state"] == "unknown":
            answer = {"happened": world.model.has_happened(action["key"])}
            world.post(f"/v1/jobs/{action['job']}/actions/{action['key']}/settle", answer, [200, 409])


@step(1.5)
def settle(world):
    if run := _pick(world, _unsure(world.h.runs())):
        _settle(world, run)


def _decide(world, proposal, agree):
    path = f"/v1/proposals/{proposal['id']}"
    if proposal["status"] == "dead":
        world.post(f"{path}/{'retry' if agree else 'dismiss'}")
    elif agree:
        world.post(f"{path}/approve", {"payload_hash": proposal["payload_hash"]})
        world.model.approved.add(proposal["id"])
    else:
        world.post(f"{path}/reject")


def _undecided(world):
    return [p for p in _proposals(world) if p["status"] in ("proposed", "dead") and not p["dismissed_by"]]


@step(2)
def decide(world):
    for proposal in _undecided(world):
        if world.chance.random() < 0.6:
            _decide(world, proposal, agree=world.chance.random() < 0.5)


# Failures


@step(2)
def crash(world):
    chance = world.chance
    function = chance.choice(["worker"] * 5 + ["tick", "deliver", "heartbeat", "ingest"])
    left, made = chance.randrange(14 if function == "worker" else 4), chance.random() < 0.5
    world.say(f"{function} will die {'after' if made else 'before'} write {left + 1} from now")
    world.h.fuses[function] = left, made


@step(0.7)
def lose_hints(world):
    queue = world.chance.choice(["runs", "runs", "timers", "deliveries"])
    world.say(f"{len(hints(world.h, queue))} messages of {queue} are lost")


@step(0.7)
def outage(world):
    """Eight days outlast a proposal and every message. Twice that is within the retention."""
    advance(world, world.chance.choice(["2m", "2m", "20m", *["8d"] * (world.outages < 2)]), outage=True)
    world.outages += 1


def _second_worker(world, attempt):
    fields = world.model.thing(attempt.trigger).fields
    source = fields["source"] if fields.get("source") in world.app.sources else None
    _send_one(world, source, types=fields.get("types", drawing.TYPES))
    another_worker(world.h)


def _stall(world, attempt):
    attempt.forfeit = True
    advance(world, "75s", outage=True)
    world.h.drain()


def _operator(world, attempt):
    if world.chance.random() < 0.5:
        _cancel(world, attempt.run)
    world.chance.choice([pause, replay, settle, redeploy, redeploy])(world)


@step(2)
def overtake(world):
    world.meanwhile.append(world.chance.choice([_second_worker, _stall, _operator]))
    _send_one(world)
    world.h.drain()


# Deploys. Each change is made to a copy of the app, and answers what it did.


def _new_name(world, id):
    return f"{id[:2]}-{len(world.log)}"


def _edit(world, app):
    kind = world.chance.choice(["jobs", "triggers", "triggers"])
    id = _pick(world, drawing.in_file(app, kind))
    return id and f"edit {id}, {drawing.edit(world.chance, app, kind, id)}"


def _rename(world, app):
    chance, done = world.chance, []
    for kind in chance.choice([["jobs"], ["jobs"], ["triggers"], ["sources"], drawing.KINDS]):
        if id := _pick(world, drawing.in_file(app, kind)):
            former = [name for name, its in world.model.ids.items() if its == id]
            former = [name for name in former if name != app.of(kind)[id].name]
            name = chance.choice(former) if former and chance.random() < 0.2 else _new_name(world, id)
            drawing.rename(app, kind, id, name)
            done.append(f"rename {id} to {name}")
    return ", ".join(done)


def _forget_renames(world, app):
    renamed = [each for kind in drawing.KINDS for each in app.of(kind).values() if each.renamed_from]
    for each in renamed:
        each.renamed_from = None
    return renamed and "take out renamed_from"


def _replace(world, app):
    kind = world.chance.choice(drawing.KINDS)
    if id := _pick(world, drawing.in_file(app, kind)):
        drawing.replace(app, kind, id, name := _new_name(world, id))
        return f"rename {id} to {name} without saying so"
    return None


def _drop_trigger(world, app):
    id = _pick(world, drawing.in_file(app, "triggers"))
    return id and app.triggers.pop(id) and f"drop {id}"


def _repoint(world, app):
    ids = drawing.in_file(app, "triggers")
    begun = [each.trigger for each in world.model.attempts if each.ending != "succeeded"]
    id = _pick(world, [id for id in ids if id in begun] or ids)
    if job := id and _pick(world, [job for job in app.jobs if job != app.triggers[id].fields["job"]]):
        app.triggers[id].fields["job"] = job
    return job and f"point {id} at {job}"


def _go_back(world, app):
    if len(world.model.deploys) == 1:
        return None
    vars(app).update(vars(deepcopy(world.model.deploys[-2][1])))
    return "go back"


CHANGES = {_edit: 3, _rename: 6, _forget_renames: 1, _replace: 2, _drop_trigger: 1, _repoint: 4, _go_back: 3}


def _has_state(world, id):
    """Whether the model knows of anything that a rename of it would lose."""
    model = world.model
    return (
        id in model.paused
        or any(happened and attempt.job == id for attempt, _, happened in model.onces)
        or any(
            t.by_api and id in (t.fields["job"], t.fields.get("source")) for t in model.app.triggers.values()
        )
        or any(run["status"] not in ENDED and model.ids[run["trigger"]] == id for run in world.h.runs())
    )


def _apply(world, app):
    """Events arrive while it is applied, and it may die halfway and be applied again.

    Afterwards, some may meet functions that still have the old definitions in their caches.
    """
    chance, h = world.chance, world.h
    doors = [
        (id, name)
        for id, source in world.app.sources.items()
        for name in source.names
        if id in app.sources and name in app.sources[id].names
    ]

    def arrival():
        if doors and chance.random() < 0.15:
            h.engine.cache.clear()
            _send_one(world, *chance.choice(doors))

    warm = dict(h.engine.cache)
    world.path.write_text(app.text())
    h.after_deploy_writes = arrival
    if chance.random() < 0.15:
        h.fuses["apply"] = chance.randrange(5), True
    try:
        h.deploy()
    except Crash:
        world.say("the deploy dies, and is made again")
        h.deploy()
    finally:
        h.fuses.pop("apply", None)
    if doors and chance.random() < 0.3:
        h.engine.cache.update(warm)
        _send_one(world, *chance.choice(doors))
        h.engine.cache.clear()


@step(2)
def redeploy(world, changes=CHANGES):
    app, h = deepcopy(world.app), world.h
    [change] = world.chance.choices(list(changes), list(changes.values()))
    if not (what := change(world, app)):
        return
    gone = [id for kind in drawing.KINDS for id in world.app.of(kind) if id not in app.of(kind)]
    must_refuse = change is _replace and _has_state(world, gone[0])
    h.advance("1ms", outage=True)  # So that an event's time says which definitions it met.
    world.say(f"deploy: {what}")
    try:
        _apply(world, app)
    except Exception as error:
        if change is not _replace or "renamed_from" not in str(error):
            raise
        world.say(f"refused: {error}")
    else:
        assert not must_refuse, "that deploy should have been refused"
        world.model.deployed(app, h.now)
    h.advance("1ms", outage=True)


@step(3)
def deploy_under_work(world):
    _send_one(world)
    world.h.drain()
    redeploy(world)
    world.chance.choice([_send_one, replay, time_passes])(world)


# The beginning and the end


def wind_up(world):
    world.rivals += [_second_worker] * world.chance.choice([0, 2, 3])
    _send_one(world)


def _unended(world):
    return [run for run in world.h.runs() if run["status"] not in ENDED]


def wind_down(world):
    """Nothing more goes wrong, and operators see to all that asks for them."""
    wait_long(world)
    world.trouble = 0
    accounts.failures_are_told(world)
    set_secret(world)
    alerted = {each["subject"] for each in world.h.alerts() if each["kind"] == "auto_paused"}
    for id in sorted(world.model.paused | {world.model.ids[name] for name in alerted}):
        _switch(world, id, "resume")
    for run in _unsure(world.h.runs()):
        _settle(world, run)
    if world.chance.random() < 0.7:
        replay_in_bulk(world, ["dead"])
    for _ in range(100):
        stride(world)
        if not (waiting := _unended(world)):
            break
        reasons = {run["reason"] for run in waiting}
        _approve_calls(world)
        slow = reasons & {"budget", "rate"} and not reasons & {
            "postponed",
            "retry",
            "debounce",
            "sleep",
            None,
        }
        if slow:
            advance(world, "1d" if "budget" in reasons and _has_daily_cap(world) else "1h", outage=True)
    for status in sorted({run["status"] for run in world.h.runs() if run["unresolved"]}):
        world.post("/v1/runs/dismiss", {"status": status})
    for proposal in _undecided(world):
        _decide(world, proposal, agree=world.chance.random() < 0.5)
    stride(world)
    for proposal in _undecided(world):
        _decide(world, proposal, agree=False)
    advance(world, "25h")  # The longest that an alert outlives its cause is to the end of a budget's day.


def _approve_calls(world):
    """An agent's question would wait for a week."""
    for question in (each for each in world.h.questions() if "approve" in each["choices"]):
        world.post(f"/v1/questions/{question['id']}/answer", {"value": "approve"})
        world.model.answered[question["id"]] = "approve"


def _has_daily_cap(world):
    return any("daily" in str(app) for _, app in world.model.deploys)
