"""One operation on many runs or events, a bounded batch at a time.

What makes runs goes from older to newer, so that the events of one concurrency key run in the order in which
they came. The rest goes from newer to older, so that cancelling a run does not start one that is yet to go.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Literal, TypeVar

from runbell.aws.writes import key_of
from runbell.core.operate import browsing, listing, marks, operations, replaying, todo
from runbell.core.store import catalog, run_items, sources, states
from runbell.core.store.engine import Engine
from runbell.core.store.errors import Conflict, Refused
from runbell.core.store.records import Run
from runbell.parsing.times import SECOND

T = TypeVar("T")

BATCH = 200
_PATIENCE = 15 * SECOND
"""For how long a request makes runs in turn. The gateway gives the whole of it 29 s."""
Verb = Literal["replay", "cancel", "dismiss"]
_BY_NAME_ONLY = ("dry_run", "debounce")
"""Skips that are replayed only if asked for: the event was a test's, or went to another run."""


@dataclass(frozen=True)
class Outcome:
    matched: int
    done: int
    following: str | None
    refused: list[dict[str, str]] = field(default_factory=list)
    already: int = 0
    unreached: list[str] = field(default_factory=list)
    """The ids of the runs for which there was no time. They are not among those `matched`."""


@dataclass(frozen=True)
class Plan:
    runs: list[Run]
    refused: list[dict[str, str]]
    following: str | None
    unresolved: list[todo.Standing]
    """Those that the filters match, whether or not the operation takes them."""


@dataclass(frozen=True)
class _Operation:
    apply: Callable[..., Run]
    statuses: frozenset[str]
    is_done: Callable[[Run], bool]
    """Asked of a run that has changed since it was chosen."""


_OPERATIONS: dict[Verb, _Operation] = {
    "replay": _Operation(
        partial(replaying.replay, in_bulk=True),
        states.ENDED,
        lambda run: "replayed_by" in run and "dismissed_by" not in run and run["status"] in states.ENDED,
    ),
    "cancel": _Operation(
        operations.cancel, frozenset(states.REASONS) - states.ENDED, lambda run: run["status"] == "cancelled"
    ),
    "dismiss": _Operation(operations.dismiss, states.BAD, lambda run: "dismissed_by" in run),
}


@dataclass(frozen=True)
class _Wanted(listing.Filters):
    replaying: bool = False

    def admit(self, run: Run) -> bool:
        is_owed_nothing = run.get("reason") in _BY_NAME_ONLY and self.reason is None
        return super().admit(run) and not (is_owed_nothing and self.replaying)

    def takes(self, later: Run) -> bool:
        return self.admit(later) and (self.until is None or later["created_at"] <= self.until)


def in_time(engine: Engine, items: Iterable[T]) -> Iterator[T]:
    """The first, and as many more as there is time to work on in turn."""
    deadline = engine.now() + _PATIENCE
    for item in items:
        yield item
        if engine.now() >= deadline:
            return


def verbs(filters: listing.Filters) -> list[Verb]:
    """The operations that apply to the runs of these filters."""
    status = filters.implied().status
    return [verb for verb, operation in _OPERATIONS.items() if status in operation.statuses]


def plan(engine: Engine, workspace: str, verb: Verb, filters: listing.Filters, cursor: str | None) -> Plan:
    """The next runs that the operation would take, one for each event."""
    filters, statuses = filters.implied(), _OPERATIONS[verb].statuses
    if filters.status is None:
        raise Refused("status is missing: give it, or a cause")
    if filters.status not in statuses:
        allowed = ", ".join(sorted(statuses))
        raise Refused(f"status: {verb} does not apply to {filters.status} runs, only to {allowed}")
    is_bad = filters.status in states.BAD
    if is_bad and filters.unresolved is False:
        return Plan([], [], None, [])
    wanted = _Wanted(
        **asdict(replace(filters, unresolved=True) if is_bad else filters), replaying=verb == "replay"
    )
    read = listing.oldest_runs if verb == "replay" else listing.runs
    found, following = read(engine, workspace, wanted, BATCH, cursor)
    if verb == "cancel":
        return Plan(found, [], following, [])
    standings = todo.of_each(engine, found)
    if verb == "dismiss":  # An earlier run goes with a later one that is dismissed.
        taken = [each for each in standings if not any(map(wanted.takes, each.later))]
        return Plan([each.run for each in taken], [], following, taken)
    runs = [each.run for each in standings if each.todo in todo.REPLAYABLE]
    obstacles = {run["sk"]: why for run in runs if (why := replaying.obstacle(engine, None, run))}
    refused = [{"id": id, "message": why} for id, why in obstacles.items()]
    return Plan(
        [run for run in runs if run["sk"] not in obstacles], refused, following, standings if is_bad else []
    )


def carry_out(engine: Engine, verb: Verb, planned: Plan, *, by: str, **options: bool) -> Outcome:
    tried = _on_each(engine, verb, [(run, marks.of(run)) for run in planned.runs], by=by, **options)
    if not tried.unreached:
        return _with_refused(tried, planned.refused, planned.following)
    # The next call passes over the later runs that this one has replayed.
    first = min(tried.unreached)
    newest = max([*tried.unreached, *(each["id"] for each in planned.refused)])
    refused = [each for each in planned.refused if each["id"] < first]
    following = listing.going_on_at(first, newest, planned.following)
    return _with_refused(tried, refused, following)


def on_chosen(
    engine: Engine, workspace: str, verb: Verb, chosen: Mapping[str, str], *, by: str, **options: bool
) -> Outcome:
    """`chosen` has each run's mark by its id. Sent again, it does nothing twice."""
    found = run_items.many(engine, workspace, chosen)
    tried = _on_each(engine, verb, [(run, chosen[id]) for id, run in found.items()], by=by, **options)
    gone = [{"id": id, "message": f"there is no run {id}"} for id in chosen if id not in found]
    return _with_refused(tried, gone, None)


def _with_refused(tried: Outcome, refused: list[dict[str, str]], following: str | None) -> Outcome:
    matched = tried.matched + len(refused)
    return replace(tried, matched=matched, following=following, refused=refused + tried.refused)


def _on_each(engine: Engine, verb: Verb, seen: list[tuple[Run, str]], *, by: str, **options: bool) -> Outcome:
    operation = _OPERATIONS[verb]

    def one(each: tuple[Run, str]) -> Literal["done", "already"] | dict[str, str]:
        run, mark = each
        try:
            marks.check(run, mark)
            operation.apply(engine, run, by=by, seen=mark, **options)
        except Conflict as conflict:
            now = run if marks.of(run) != mark else engine.table.get(key_of(run)) or run
            if marks.of(now) != mark and operation.is_done(now):
                return "already"
            return {"id": run["sk"], "message": str(conflict)}
        return "done"

    in_turn: list[tuple[Run, str]] = []
    at_once: list[tuple[Run, str]] = []
    for each in sorted(seen, key=lambda each: each[0]["event"]) if verb == "replay" else seen:
        (in_turn if verb == "replay" and replaying.keeps_order(engine, each[0]) else at_once).append(each)
    # Where order matters, each replay has its place before the next is made.
    ends = list(map(one, in_time(engine, in_turn)))
    unreached = [run["sk"] for run, _ in in_turn[len(ends) :]]
    ends += engine.each(one, at_once)
    refused = [each for each in ends if isinstance(each, dict)]
    return Outcome(len(ends), ends.count("done"), None, refused, ends.count("already"), unreached)


def replay_events(
    engine: Engine, workspace: str, name: str, span: browsing.Span, *, by: str, dry_run: bool
) -> Outcome:
    """Make runs on the trigger `name` of the stored events that it matches and has no run of."""
    trigger = operations.active_trigger(engine, workspace, name)
    if [trigger["source"]] != span.sources:
        raise Refused("that trigger does not listen to that source")
    found, following = browsing.oldest_events(engine, workspace, span, BATCH)
    route = sources.route_of(trigger, catalog.job(engine, workspace, trigger["job"]))
    replay = partial(replaying.replay_event, engine, route=route, by=by, dry_run=dry_run)
    # Where order matters, each run has its place before the next is made.
    made = list(map(replay, in_time(engine, found))) if route["ordering"] else engine.each(replay, found)
    if len(made) < len(found):
        following = found[len(made) - 1]["sk"]
    runs = list(filter(None, made))
    run_items.send_hints(engine, [] if dry_run else runs)
    return Outcome(len(runs), 0 if dry_run else len(runs), following)
