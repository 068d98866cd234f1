"""What came of an event: the run that says most about it, and why a trigger made none."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal, Self

from pydantic import Field

from runbell.core.intake import events
from runbell.core.operate import misses, todo
from runbell.core.operate.views import View
from runbell.core.store import catalog, keys, names, records, sources, states
from runbell.core.store.engine import Engine
from runbell.core.store.states import Reason, Status
from runbell.parsing.times import format_time

_MOST_TRIGGERS = 1000
_MOST_EXPLAINED = 100
Why = Literal["types", "when", "made_later", "changed", "archived", "pending", "expired"]


class Outcome(View):
    """That of the run which most needs a person, of those that stand for the event on their triggers."""

    run: str
    status: Status | Literal["dismissed"]
    reason: Reason | None
    left: str | None = Field(description="What is left for a person to do, in words.")

    @classmethod
    def of_each(cls, engine: Engine, runs: Mapping[str, Sequence[records.Run]]) -> dict[str, Self]:
        """`runs` has each event's, oldest first. An event that has none has no outcome."""
        telling = {event: _most_telling(own) for event, own in runs.items() if own}
        standings = todo.of_each(engine, [run for run in telling.values() if "unresolved" in run])
        tasks = {each.run["sk"]: todo.WORDS[each.todo].task for each in standings}

        def outcome(run: records.Run) -> Self:
            status = "dismissed" if "dismissed_by" in run else run["status"]
            left = "answer its question" if run.get("reason") == "answer" else tasks.get(run["sk"])
            return cls.build({"reason": None, **run}, run=run["sk"], status=status, left=left)

        return {event: outcome(run) for event, run in telling.items()}


def _most_telling(runs: Sequence[records.Run]) -> records.Run:
    ranked = sorted(runs, key=lambda run: (run["status"] not in states.ENDED, "unresolved" in run))
    return min({keys.name_of(run): run for run in ranked}.values(), key=_calm)


def _calm(run: records.Run) -> tuple[bool, ...]:
    """A skip is mostly by design, so it hides no other trigger's success."""
    return (
        "unresolved" not in run,
        run["status"] in states.ENDED,
        run["status"] == "skipped",
        run["status"] == "succeeded",
    )


class NoRun(View):
    trigger: str
    reason: Why
    why: str


class Listeners:
    """The triggers of a workspace by their source, archived ones last."""

    def __init__(self, engine: Engine, workspace: str) -> None:
        self._engine, self._called = engine, names.of(engine, workspace)
        stored = engine.table.query(keys.partition(workspace, "trigger"), page=_MOST_TRIGGERS)
        self._workspace, self._first = workspace, list(islice(stored, _MOST_TRIGGERS))
        self._known: dict[str, list[records.Trigger]] = {}

    def _of(self, source: str) -> list[records.Trigger]:
        """Past the first of a workspace's triggers, routes name those that listen now."""
        if source not in self._known:
            engine, workspace = self._engine, self._workspace
            found = [each for each in self._first if catalog.definition(each)["source"] == source]
            if len(self._first) == _MOST_TRIGGERS:
                routes = sources.get(engine, workspace, source, age=0, archived=True).routes
                later = (each["name"] for each in routes if each["name"] > self._first[-1]["sk"])
                at = (catalog.key(workspace, "trigger", name) for name in islice(later, _MOST_TRIGGERS))
                found += engine.table.get_many(at).values()
            self._known[source] = sorted(found, key=lambda each: each["status"] == "archived")
        return self._known[source]

    def without_a_run(self, event: records.Event, ids: Sequence[str], shown: Collection[str]) -> list[NoRun]:
        """`ids` are all the runs that the event was given, and `shown` those that are stored."""
        return list(islice(self._explained(event, ids, shown), _MOST_EXPLAINED))

    def _explained(self, event: records.Event, ids: Sequence[str], shown: Collection[str]) -> Iterator[NoRun]:
        matched = {keys.trigger_of(each) for each in ids}
        for name in sorted(matched - {keys.trigger_of(each) for each in ids if each in shown}):
            if "pending" in event:
                yield self._no_run(name, "pending", "it matched, and its run is about to be made")
            else:
                yield self._no_run(name, "expired", "it had a run, whose record has expired")
        own = () if keys.is_direct(event["sk"]) else self._of(keys.source_of(event["sk"]))
        if unmatched := [each for each in own if each["sk"] not in matched]:
            document = events.document(self._engine, event)
            yield from (self._unmatched(each, event["sk"], document) for each in unmatched)

    def _unmatched(self, trigger: records.Trigger, reference: str, document: events.Document) -> NoRun:
        """Only today's definition is known, so one that is newer than the event is not given as the cause."""
        name, changed = trigger["sk"], format_time(trigger["changed_at"])
        is_newer = trigger["edit"] > reference
        if trigger["status"] == "archived" and not is_newer:
            return self._no_run(name, "archived", f"it was archived at {changed}, before the event came")
        miss = misses.of(sources.route_of(catalog.definition(trigger)), document, self._called)
        today = f"As it is now, {miss.why}" if miss else "As it is now, its filter matches the event"
        if trigger["created_at"] > keys.time_of(reference):
            made = format_time(trigger["created_at"])
            return self._no_run(name, "made_later", f"it was made at {made}, after the event came. {today}")
        if is_newer:
            how = "archived" if trigger["status"] == "archived" else "made or changed"
            return self._no_run(name, "changed", f"it was {how} at {changed}, after the event came. {today}")
        if miss:
            return self._no_run(name, *miss)
        return self._no_run(
            name, "changed", f"it was made or changed at {changed}, and was not yet listening"
        )

    def _no_run(self, identity: str, reason: Why, why: str) -> NoRun:
        return NoRun(trigger=self._called.shown("trigger", identity), reason=reason, why=why)
