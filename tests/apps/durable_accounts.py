"""What must be so of durable calls, once all is quiet: see `accounts`."""

from collections import Counter

from runbell.parsing.times import parse_time
from tests.apps.accounts import account


def _calls(books, kind):
    """Each run, with each of its own steps of a kind."""
    for run, steps in books.steps.items():
        yield from ((run, step) for step in steps if step["kind"] == kind and step["run"] == run)


def _given(books, run, step):
    return books.model.given.get((run, step["name"]), [])


@account
def a_kept_step_is_never_called_again(books):
    model, kept = books.model, {}
    for point in (each for each in model.attempts if each.call):
        replay = model.replays.get(point.run)
        for run in {point.run, *(replay.steps_of if replay else ())}:
            if (run, point.call) in kept:
                yield f"{point.mark} of {point.run} came after {kept[run, point.call]} was kept"
        if books.outcome(point) == "kept":
            kept[point.run, point.call] = point.mark
            if point.forfeit and not books.crashed:
                yield f"{point.mark} was kept by an attempt that had lost its run"


@account
def a_call_always_gives_what_is_kept(books):
    for (run, name), given in books.model.given.items():
        steps = [step for step in books.steps[run] if step["name"] == name]
        kind, results = steps[-1]["kind"], [step["result"] for step in steps if step["status"] != "cancelled"]
        if kind == "wait":
            results = [each and each["id"] for each in results]
        if kind in ("step", "wait") and (len(results) != 1 or {*given} != {*results}):
            yield f"{name} of {run} gave {given}, and kept {results}"


@account
def sleeps_last(books):
    for run, step in _calls(books, "sleep"):
        is_short = step["status"] == "done" and parse_time(step["ended_at"]) < parse_time(step["until"])
        if is_short and run not in books.model.woken:
            yield f"{run} slept only until {step['ended_at']}"


@account
def a_wait_gets_the_first_event_that_fits(books):
    model, events = books.model, sorted(books.events, key=lambda event: event["ref"])
    for run, step in _calls(books, "wait"):
        if step["status"] == "cancelled":
            continue
        source, entity, type = model.awaited[run, step["name"]]
        earlier = books.steps[run][: books.steps[run].index(step)]
        taken = [each["result"]["id"] for each in earlier if each["kind"] == "wait" and each["result"]]
        own, until = books.in_full[run]["event"]["ref"], parse_time(step["until"])
        fitting = [
            event
            for event in events
            if (model.ids[event["source"]], event["entity"]) == (source, entity)
            and type in (None, event["type"])
            and event["ref"] > own
            and event["id"] not in taken
            and parse_time(event["received_at"]) <= until
        ]
        right = [fitting[0]["id"]] if fitting else []
        # One that comes in the very millisecond of the timeout may be on either side of it.
        right += [None] * all(parse_time(event["received_at"]) == until for event in fitting)
        if (got := step["result"] and step["result"]["id"]) not in right:
            yield f"{step['name']} of {run} got {got}, and not {right}"


@account
def answers_reach_their_own_questions(books):
    model, questions = books.model, books.world.listed("questions")
    for question in questions:
        value = model.answered.get(question["id"])
        if question["status"] not in (("answered",) if value else ("expired", "cancelled")):
            yield f"{question} was answered with {value}"
    by_id = {question["id"]: question for question in questions}
    for run, steps in books.steps.items():
        asks = [step for step in steps if step["kind"] == "ask" and step["status"] != "cancelled"]
        for step in asks:
            ids = [each["question"] for each in asks if each["name"] == step["name"]]
            right = [(by_id[id]["question"], model.answered.get(id)) for id in ids]
            for wording, value in _given(books, run, step):
                has_timed_out = value is None and right[-1][1] is None  # Which stands, whatever is asked.
                if (f"Question {wording}?", value) not in right and not has_timed_out:
                    yield f"{step['name']} of {run} got {value} for question {wording}, and not {right}"


@account
def a_map_gives_its_cases_outcomes(books):
    runs = {run["id"]: run for run in books.runs}
    for run, step in _calls(books, "map"):
        given = _given(books, run, step)
        if step["status"] == "waiting" or any(each != given[0] for each in given):
            yield f"{step['name']} of {run} is {step['status']}, and gave {given}"
        for case, status, result in given[0] if given else ():
            shown = case and (runs[case]["status"], runs[case]["result"])
            # A person may have settled an escalated case since, which then went on.
            if shown not in (None, (status, result)) and status != "escalated":
                yield f"{step['name']} of {run} says that {case} is {status}, and it is {shown}"


@account
def a_map_hands_each_item_out_once(books):
    """But for one that a round had cancelled before it got a run."""
    events = {event["id"]: event for event in books.events if event["type"] == "item"}
    ran = {run["event_id"] for run in books.runs if run["event_id"] in events}
    made = Counter((events[id]["parent_run"], events[id]["data"]["n"]) for id in ran)
    maps = Counter(run for run, _ in _calls(books, "map"))
    yield from (
        f"{run} made {count} cases of item {n}" for (run, n), count in made.items() if count > maps[run]
    )
