"""The waits that one attempt comes to: each is begun, found to be over, or left to be waited for."""

from collections.abc import Callable
from typing import Any

from runbell.aws.writes import ABSENT, key_of, present
from runbell.core.durable import event_waits, joins, maps, questions, waiting
from runbell.core.runs import escalations, loops
from runbell.core.runs.kept import Kept
from runbell.core.store import blobs, catalog, keys, sources
from runbell.core.store.durable_records import Map, Question, Step
from runbell.core.store.states import CallKind
from runbell.errors import Fail
from runbell.jobs.steps import Steps
from runbell.parsing import bodies
from runbell.parsing.times import DAY, SECOND, format_time
from runbell.runtime.protocol import Asked, Call, Reply

LONGEST = 366 * DAY
_ASKED_AGAIN = "is asked again, as its question, data or choices changed: a step keeps them the same"


class Waits:
    def __init__(self, steps: Steps, leave_for: Callable[[Step], None]) -> None:
        self._steps, self._journal, self._facts = steps, steps.journal, steps.facts
        self._engine, self._run = steps.facts.engine, steps.facts.run
        self._leave_for = leave_for

    def _find(self, kind: CallKind, call: Call) -> Step | None:
        """A replay does not take over what its run left waiting, and begins that again."""
        step = self._steps.find(kind, call)
        return (
            self._cancel(step)
            if step and step["status"] == "waiting" and step["run"] != self._run["sk"]
            else step
        )

    def _cancel(self, step: Step) -> Step:
        return self._journal.note(waiting.cancel(self._engine, step))

    def _new(self, kind: CallKind, call: Call, until: int, what: str) -> Step:
        if until > self._engine.now() + LONGEST:
            raise Fail(
                f"{call['name']!r} would wait too long: a wait lasts up to 366 days, so split it in two"
            )
        step, at = self._steps.new(kind, call), self._journal.next_key()
        return step | {
            "pk": at.pk,
            "sk": at.sk,
            "status": "waiting",
            "until": until,
            "note": f"{call['name']!r} {what}",
        }

    def _done(self, step: Step, changes: Step | None = None) -> Step:
        """A wait that is over as it begins."""
        ended: Step = {"status": "done", "ended_at": self._engine.now(), "given": ABSENT}
        return self._steps.append(step | ended | (changes or {}))

    def _reply(self, step: Step) -> Reply:
        step = self._journal.note(waiting.look(self._engine, step))
        if step["status"] in ("waiting", "cancelled"):
            self._leave_for(step)
            return {"leave": {"kind": "waiting"}}
        if "event" in step and "result" not in step:
            raise Fail(
                f"the event for {step['name']!r} came at {format_time(keys.time_of(step['event']))}, and had "
                "expired when the wait began: raise the workspace's `retention`, or wait for it sooner"
            )
        if step["kind"] == "map":
            return {"result": [step["total"], joins.BATCH]}
        return {"result": blobs.unpack_json(self._engine, step.get("result"))}

    def sleep(self, call: Call, duration: int, until: int | None) -> Reply:
        step, now = self._find("sleep", call), self._engine.now()
        if step is None or step["status"] == "cancelled":
            until = step["until"] if step else now + duration if until is None else max(until, now)
            step = self._new("sleep", call, until, "sleeps")
            step = self._done(step) if until <= now else self._steps.append(step)
        return self._reply(step)

    def wait(self, call: Call, timeout: int, name: str, entity: str, type: str | None) -> Reply:
        step = self._find("wait", call)
        if step is None or step["status"] == "cancelled":
            until = step["until"] if step else self._engine.now() + timeout
            step = self._begin_wait(call, until, self._awaitable(name), entity, type)
        return self._reply(step)

    def _awaitable(self, name: str) -> sources.Source:
        source = self._steps.outgoing.source("wait", name)
        if source.name not in self._facts.job["waits_on"]:
            raise Fail(
                f"cannot wait: add {source.shown} to the `waits_on` of the job {self._facts.shown('job')}"
            )
        if source.awaited_since is None:
            return sources.get(self._engine, source.workspace, source.name, age=0, archived=True)
        return source

    def _begin_wait(
        self, call: Call, until: int, source: sources.Source, entity: str, type: str | None
    ) -> Step:
        self._steps.outgoing.refuse_secrets("wait", [entity, type])
        # A deploy may put this one before another that has begun, and the two must not share an event.
        for other in [
            each
            for each in self._journal.steps.values()
            if (each["kind"], each["status"]) == ("wait", "waiting")
        ]:
            self._cancel(other)
        criteria, given = event_waits.criteria(self._run, source, entity, type, self._journal.steps.values())
        step = self._new(
            "wait", call, until, f"waits for {type or 'an event'} of {entity} from {source.shown}"
        )
        step |= criteria | {
            "given": blobs.pack_json(self._engine, key_of(step), sorted(given)) if given else ABSENT
        }
        if found := event_waits.find(self._engine, present(step)):
            return self._done(step, found)
        return self._steps.append(step, Kept(writes=[event_waits.registering(self._engine, step)]))

    def ask(self, call: Call, timeout: int, asked: Asked) -> Reply:
        step = self._find("ask", call)
        digest = keys.digest([asked["question"], asked["data"], asked["choices"]])
        # A timeout stands whatever is asked, or a question that differs each time would never end.
        has_changed = step is not None and step["status"] != "expired" and step.get("asked", digest) != digest
        if step is None or step["status"] == "cancelled" or has_changed:
            self._steps.outgoing.refuse_secrets("ask", list(asked.values()))
            if refusal := escalations.refusal(self._engine, self._run, asked["to"]):
                raise Fail(f"cannot ask: {refusal}")
            if step and step["status"] == "waiting":
                self._cancel(step)
            what = _ASKED_AGAIN if has_changed else "waits for an answer"
            step = self._new("ask", call, self._engine.now() + timeout, what) | {"asked": digest}
            if not timeout:
                return self._reply(self._done(step, {"status": "expired"}))
            step["question"] = self._engine.stamp()
            fields: Question = {"question": asked["question"], "to": asked["to"] or ABSENT}
            fields["choices"] = bodies.encode(asked["choices"]).decode() if asked["choices"] else ABSENT
            owner = self._facts.trigger["owner"]
            step = self._steps.append(
                step, questions.asking(self._engine, self._run, step, fields, asked["data"], owner)
            )
        return self._reply(step)

    def map(self, call: Call, timeout: int, queue: str, type: str, items: list[Any] | None) -> Reply:
        step = self._find("map", call)
        if (
            step
            and (step["run"] == self._run["sk"] or step.get("succeeded") == step["total"])
            and step["status"] != "cancelled"
        ):
            return self._reply(step)
        if step is None and items is None:
            return {}
        new = self._new("map", call, self._engine.now() + timeout, "waits for its cases") | {
            "map": self._engine.stamp()
        }
        new["source"] = self._queue(queue)
        fields: Map = {"queue": new["source"], "type": type, "first": new["map"]}
        if step:
            if "ended" not in (before := maps.of(self._engine, step)):
                why = f"the cases of {call['name']!r} are still being cancelled"
                return {"leave": {"kind": "busy", "error": why, "after": 5 * SECOND}}
            fields |= {"first": before["first"], "previous": before["sk"]}
            new["total"] = step["total"]
        elif items:
            self._steps.outgoing.refuse_secrets("map", [type, items])
            self._journal.last()
            new |= {"sk": self._journal.next_key().sk, "total": len(items)}
            maps.store_items(self._engine, new, items)
        else:
            return self._reply(self._done(new, {"total": 0, "succeeded": 0}))
        event = self._facts.event
        writes = [
            maps.beginning(self._engine, self._run, event, new, fields),
            *loops.opening_chain(event, self._engine.now()),
        ]
        step = self._steps.append(new, Kept(writes=[*writes]))
        maps.call(self._engine, maps.key(step))
        return self._reply(step)

    def _queue(self, name: str) -> str:
        source = self._steps.outgoing.source("map", name)
        if source.definition["kind"] != "queue":
            raise Fail(f"cannot map: {source.shown} is not a queue, so declare one with `queue: {{}}`")
        for route in source.routes:
            if catalog.trigger(self._engine, source.workspace, route["name"])["debounce"]:
                raise Fail(
                    f"cannot map: the consumer of {source.shown} has a `debounce`, which leaves most cases "
                    "no outcome of their own, so remove that or use run.emit"
                )
        return source.name

    def outcomes(self, call: Call, batch: int) -> list[dict[str, Any]]:
        step = self._journal.steps["map", *call["within"], call["name"]]
        return maps.outcomes(self._engine, step, batch)
