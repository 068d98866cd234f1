"""Compares what the API and the table show with the model. Each account yields what is wrong."""

import json
import re
from collections import Counter, defaultdict
from functools import cached_property

from runbell.core.runs.memory import Memory
from runbell.core.store import keys
from runbell.parsing.times import MINUTE, parse_time
from tests.apps.drawing import OWNERS, READERS
from tests.apps.model import ENDED, WORKSPACE, request
from tests.core.sending.support import busiest_second, incidents, mailed, on_call
from tests.core.store import shapes
from tests.faults.promises import stored

ACCOUNTS = []
"""Those that are drawn up once all is quiet."""
_HELD = (None, "capacity", "rate", "budget", "connection", "paused")


class Unbalanced(AssertionError):
    def __init__(self, wrong, books=None):
        self.wrong, self.books = wrong, books
        super().__init__("\n".join(f"{name}: {each}" for name in wrong for each in wrong[name][:5]))


def _require(books=None, **accounts):
    if wrong := {name: found for name, account in accounts.items() if (found := list(account))}:
        raise Unbalanced(wrong, books)


def account(function):
    ACCOUNTS.append(function)
    return function


# While things are still waiting


def _subject(model, alert):
    return model.ids.get(alert["subject"].removeprefix("job:"), alert["subject"])


def _told(world):
    """For the kind and subject of each alert that is ringing, who has been told since it opened."""
    told = defaultdict(set)
    for alert in world.h.alerts():
        at = alert["kind"], _subject(world.model, alert)
        if alert["NewStateValue"] == "ALARM":
            told[at].add(alert["owner"])
        else:
            told[at].discard(alert["owner"])
            if alert["kind"] != "dead_delivery":  # Which is over for one owner at a time.
                told[at].clear()
    return {at: owners for at, owners in told.items() if owners}


def held(world):
    """The runs that are ready to go on, and do not."""
    return [
        run for run in world.h.runs() if run["status"] in ("queued", "waiting") and run["reason"] in _HELD
    ]


def waits_are_told(world, long_held):
    model, told = world.model, _told(world)

    def silent():
        for run in held(world):
            trigger = model.ids[run["trigger"]]
            kinds = ("missing_result", "auto_paused", "budget")
            heard = set().union(*(told.get((kind, trigger), ()) for kind in kinds))
            if run["id"] in long_held and not model.is_paused(trigger) and not heard & model.owners(trigger):
                yield f"{run['id']} is {run['status']}: {run['reason']}, and the alerts are {told}"

    _require(waits_are_told=silent())


def failures_are_told(world):
    model = world.model
    runs, proposals, questions = world.h.runs(), world.listed("proposals"), world.h.questions()
    world.h.advance("3m", outage=True)  # Time enough to make good a message that a crash cut short.
    world.h.drain()
    told = _told(world)
    still = {run["id"] for run in world.h.runs() if run["unresolved"]}
    still |= {each["id"] for each in world.listed("proposals") if each["status"] in ("proposed", "dead")}
    still |= {each["id"] for each in world.h.questions()}

    def silent():
        owed = [
            (run, {"dead": "dead_run"}.get(run["status"], "escalated")) for run in runs if run["unresolved"]
        ]
        owed += [(each, "approval") for each in proposals if each["status"] == "proposed"]
        owed += [(each, "question") for each in questions]
        owed += [(p, "dead_delivery") for p in proposals if p["status"] == "dead" and not p["dismissed_by"]]
        for each, kind in owed:
            trigger = model.ids[each["trigger"]]
            heard = told.get((kind, each["endpoint"] if kind == "dead_delivery" else trigger), set())
            if each["id"] in still and not heard & model.owners(trigger):
                yield f"no {kind} alert has told the owner of {each['id']}: the alerts are {told}"

    _require(failures_are_told=silent())


# Once all is quiet


class Books:
    """What the engine has to show."""

    def __init__(self, world):
        self.world, self.model, self.crashed = world, world.model, world.h.crashed
        self.is_durable = any(job.script.calls for job in world.app.jobs.values())
        self.runs, self.proposals = world.h.runs(), world.listed("proposals")
        sources = [self.model.name_of(id) for id in self.model.latest if id[0] == "s"]
        self.events = [event for name in sources for event in world.listed("events", f"&source={name}")]
        tried = {each.run for each in self.model.attempts}
        tried |= {run["related"] for run in self.runs if run["reason"] == "debounce"}
        self.in_full = {id: world.get(f"/v1/runs/{id}") for id in sorted(tried)}
        self.steps = {id: world.h.steps(id) for id in self.in_full if self.is_durable}
        self.items = stored(world.h, None)

    def outcome(self, attempt):
        """As its run's history has it. A worker that died, or lost its lease, left no log."""
        if attempt.call:
            results = [each["result"] for each in self.steps[attempt.run] if each["kind"] == "step"]
            return "kept" if attempt.mark in str(results) else None
        history = self.in_full[attempt.run]["history"]
        return next((each["outcome"] for each in history if attempt.mark in each["log"]), None)

    @cached_property
    def kept(self):
        ended = [a for a in self.model.attempts if a.ending and (a.call or not a.forfeit)]
        return [each for each in ended if self.outcome(each) == each.ending]

    def trigger(self, run):
        return self.model.ids[run["trigger"]]


def balance(world):
    books = Books(world)
    _require(books, **{each.__name__: each(books) for each in ACCOUNTS})


@account
def events_have_their_runs(books):
    model = books.model
    arrived = Counter(event["id"] for event in books.events)
    yield from (f"{id} is stored {arrived[id]} times" for id in model.acknowledged if arrived[id] != 1)
    for event in books.events:
        source = model.ids[event["source"]]
        if model.acknowledged.get(event["id"]) not in (None, (source, event["type"], event["data"])):
            yield f"{event['id']} was altered"
        matched = [
            app.matching(source, event["type"]) for app in model.in_force(parse_time(event["received_at"]))
        ]
        made = [
            books.trigger(run)
            for run in books.runs
            if run["event_id"] == event["id"] and not run["replay_of"]
        ]
        if len(made) > len({*made}) or not set.intersection(*matched) <= {*made} <= set.union(*matched):
            yield f"{event['id']} matched {matched}, and has runs on {made}"


@account
def occurrences_have_their_runs(books):
    model = books.model
    for id in (id for id in model.latest if id[0] == "t" and "source" not in model.thing(id).fields):
        runs = [run for run in books.runs if books.trigger(run) == id and not run["replay_of"]]
        runs = [run for run in runs if not run.get("backfill")]
        times = [run["scheduled_for"] for run in runs]
        if len(times) > len({*times}):
            yield f"{id} fired for {times}"
        if len(model.versions(id)) < len(model.deploys):
            continue  # Dropping a schedule may lose what is due.
        fields = [model.in_force(model.began + n * MINUTE)[0].triggers[id].fields for n in range(60)]
        due = sum(str(n) in each.get("cron", "").split(" ")[0].split(",") for n, each in enumerate(fields))
        if sum(run["missed"] or 1 for run in runs) != due + ("at" in fields[0]):
            yield f"{id} was due {due} times, and has {[(r['scheduled_for'], r['missed']) for r in runs]}"


def _may_skip(model, run, trigger):
    reason, apps = run["reason"], model.versions(trigger)
    if run["replay_of"] or run.get("backfill"):
        return False
    if run["scheduled_for"] and reason in ("overlap", "missed", "paused", "connection", "budget"):
        return True
    limits = [app.triggers[trigger].fields for app in apps]
    limits += [app.top for app in apps] + [
        app.jobs[app.triggers[trigger].fields["job"]].fields for app in apps
    ]
    if name := {"capacity": "concurrency", "rate": "rate", "budget": "budget"}.get(reason):
        return any(each.get(name, {}).get("overflow") == "skip" for each in limits)
    name = {"chain": "max_runs_per_chain"}.get(reason, reason)
    return reason == "self_origin" or any(name in each for each in limits)


@account
def runs_end_for_a_reason(books):
    model, refs = books.model, {event["id"]: event["ref"] for event in books.events}
    for run in books.runs:
        id, status, trigger = run["id"], run["status"], books.trigger(run)
        attempts = [each for each in model.attempts if each.run == id]
        successes = [each.mark for each in books.kept if each.run == id and each.ending == "succeeded"]
        jobs = {app.triggers[trigger].fields["job"] for app in model.versions(trigger)}
        has_cause = {
            "succeeded": successes == [run["result"]],
            "skipped": _may_skip(model, run, trigger),
            "cancelled": id in model.cancelled or (run["cancelled_by"] or "").startswith("run "),
            "escalated": attempts or books.crashed,
            "dead": attempts or books.crashed or any(jobs - app.jobs.keys() for _, app in model.deploys),
        }
        if "held by a run that waits for it" in (run["error"] or ""):
            has_cause["dead"] = ":" in run["event_id"] and "key" in str(model.versions(trigger))
        if status not in ENDED or not has_cause[status] or (successes and status != "succeeded"):
            yield f"{id} is {status}: {run['reason']} ({run['note'] or run['error']})"
        elif (
            run["reason"] == "debounce"
            and refs[run["event_id"]] not in books.in_full[run["related"]]["event_refs"]
        ):
            yield f"{id} was skipped for {run['related']}, which was not given its event"


@account
def keys_are_taken_in_order(books):
    """Among first runs of acknowledged events, under a key that no deploy has touched."""
    model, runs = books.model, {run["id"]: run for run in books.runs}
    lines = defaultdict(list)
    for attempt in model.attempts:
        run, apps = runs[attempt.run], model.versions(attempt.trigger)
        settled = "unknown" in str(books.in_full[attempt.run]["history"]) or books.crashed
        if run["replay_of"] or settled or run["event_id"] not in model.acknowledged:
            continue
        fields = [app.triggers[attempt.trigger].fields for app in apps]
        if all("key" in each.get("concurrency", ()) for each in fields):
            lines[attempt.trigger, model.acknowledged[run["event_id"]][2].get("key")].append(run["id"])
    yield from (f"{at} ran as {ids}" for at, ids in lines.items() if ids != sorted(ids))


@account
def attempts_are_kept(books):
    """So that the engine cannot balance the rest by keeping nothing."""
    for attempt in books.model.attempts:
        outcome = books.outcome(attempt)
        excused = attempt.overtaken or (outcome is None and {"worker", "runner"} & {*books.crashed})
        excused = excused or (attempt.call and attempt.forfeit)
        if attempt.ending and outcome not in (attempt.ending, "budget") and not excused:
            yield f"{attempt.mark} {attempt.ending}, and is recorded as {outcome}"


@account
def memory_is_what_was_kept(books):
    memories = {id: dict(books.model.notes.get(id, {})) for id in books.model.latest if id[0] == "j"}
    for attempt in books.kept:
        memory = memories[attempt.job]
        if attempt.read != {name: memory.get(name) for name in attempt.read}:
            yield f"{attempt.mark} read {attempt.read} from {memory}"
        memory |= attempt.wrote
    for job, memory in memories.items():
        stored = Memory(books.world.h.engine, WORKSPACE, job).seen
        if (found := {name: json.loads(text) for name, text in stored.items()}) != memory:
            yield f"{job} remembers {found}, not {memory}"


def _compare(books, kind, found):
    owed = Counter({at: n for at, n in books.model.effects(books.kept).items() if at[1][0] == kind})
    for run, steps in books.steps.items() if kind == "emit" else ():
        first = {step["name"]: step["run"] for step in reversed(steps)}
        names = [name for name in first if first[name] == run and (run, name) in books.model.before]
        owed.update((run, books.model.before[run, name]) for name in names)
    yield from (f"lost, of {run}: {each}" for run, each in owed - found)
    yield from (f"never kept, or kept already, of {run}: {each}" for run, each in found - owed)


@account
def emits_are_what_was_kept(books):
    emitted = [event for event in books.events if event["id"] not in books.model.acknowledged]
    emitted = [event for event in emitted if event["type"] != "item"]
    found = [(e["parent_run"], request("emit", books.model.ids[e["source"]], e["data"])) for e in emitted]
    return _compare(books, "emit", Counter(found))


@account
def proposals_are_what_was_kept(books):
    found = [
        (each["run_id"], request("proposal", each["endpoint"], each["payload"])) for each in books.proposals
    ]
    return _compare(books, "proposal", Counter(found))


@account
def deliveries_are_what_was_approved(books):
    model, proposals = books.model, {each["id"]: each for each in books.proposals}
    for id, payload, _ in model.answers:
        if id not in proposals or proposals[id]["payload"] != payload:
            yield f"{payload} was sent as {id}"
    for id, proposal in proposals.items():
        answers = [status for each, _, status in model.answers if each == id]
        trigger = model.ids[proposal["trigger"]]
        auto = any("approval" in app.triggers[trigger].fields for app in model.versions(trigger))
        approved = id in model.approved or (auto and proposal["policy"]["approval"] == "auto")
        repeats = books.crashed.count("deliver")
        right = {
            "delivered": approved and 1 <= answers.count(200) <= 1 + repeats,
            "dead": approved and answers.count(200) <= repeats and (answers or repeats),
            "rejected": not approved and not answers,
            "expired": not approved and not answers,
        }
        if not right.get(proposal["status"]):
            yield f"{id} is {proposal['status']}, and its endpoint answered {answers}"


@account
def no_once_repeats(books):
    families = {run["id"]: f"its event {run['event_id']} on {books.trigger(run)}" for run in books.runs}
    done = {}
    for attempt, key, happened in books.model.onces:
        for scope in (attempt.job, families[attempt.run]):
            if happened and (scope, key) in done:
                yield f"{attempt.mark} paid {key} again for {scope}, after {done[scope, key]}"
            if happened or scope != attempt.job:
                done.setdefault((scope, key), attempt.mark)


@account
def results_reach_their_readers_alone(books):
    world, owed = books.world, Counter()
    for run in books.runs:
        for address in books.model.thing(books.trigger(run)).fields.get("report_to", ()):
            owed[address, run["result"]] += run["status"] == "succeeded"
    sent = [(each.to, each.text) for each in world.h.messages()]
    sent += [("on-call", each.machine) for each in on_call(world.published)]
    found = Counter((to, mark) for to, text in sent for mark in re.findall(r"<attempt \d+>", text))
    yield from (f"{to} was not sent {mark}" for to, mark in owed - found)
    yield from (
        f"{to} was sent {mark}" for to, mark in found - owed if not (books.crashed and owed[to, mark])
    )


@account
def messages_are_paced_and_paired(books):
    seen = books.world.published
    for heard in (on_call(seen), *(mailed(seen, each) for each in (*OWNERS, *READERS))):
        if heard and busiest_second(heard) > 10:
            yield f"{busiest_second(heard)} in a second on {heard[0].topic}"
    if not books.world.listed("alerts", "&state=open"):
        yield from (f"a pager is left with {name}" for name in sorted(incidents(seen)))


@account
def names_are_the_latest(books):
    model = books.model
    shown = [each[word] for each in books.runs + books.proposals for word in ("trigger", "job")]
    shown += [event["source"] for event in books.events]
    shown += [each["subject"] for each in books.world.listed("alerts") if each["subject"] in model.ids]
    yield from (f"{name} is shown" for name in sorted({*shown}) if name != model.name_of(model.ids[name]))


@account
def nothing_is_left_behind(books):
    for item in books.items:
        kind = keys.kind_of(item)
        left = kind in (
            "outbox",
            "notice",
            "letter",
            "dead",
            "escalated",
            "proposed",
            "undelivered",
            "line",
            "recall",
            "waiter",
            "asked",
        )
        left |= item["sk"].startswith(("ticket#", "place#"))
        left |= kind in ("run", "proposal", "gate", "step", "pointer", "question", "map") and bool(
            item.keys() & {"due_at", "holds", "places", "in_line", "waits_at"}
        )
        # A slot is free once its run does not hold it, but a key must be given back.
        left |= kind == "gate" and "/=" in item["pk"] and any(name.startswith("h:") for name in item)
        left |= not books.crashed and bool(item.get("pins"))
        if left:
            yield str(item)


@account
def no_alert_outlives_its_cause(books):
    model = books.model

    def has_cause(kind, subject):
        runs = [run for run in books.runs if books.trigger(run) == subject]
        last = max((run["scheduled_for"] for run in runs if run["scheduled_for"]), default=None)
        made_good = any(run["status"] == "succeeded" and run["scheduled_for"] == last for run in runs)
        return kind == "missing_result" and subject in model.app.triggers and last and not made_good

    shown = {(a["kind"], _subject(model, a)) for a in books.world.listed("alerts", "&state=open")}
    yield from (f"{each} is open" for each in sorted(shown) if not has_cause(*each))
    yield from (f"{each} was not called off" for each in sorted(_told(books.world).keys() - shown))


@account
def items_have_their_shapes(books):
    for item in books.items:
        try:
            shapes.check(item)
        except (AssertionError, ValueError) as error:
            yield f"{item}: {error}"
