"""The tools that start and stop work. Each can be called again after a lost reply, and does nothing twice."""

from abc import abstractmethod
from functools import partial
from itertools import islice
from typing import Annotated, Any, ClassVar, Literal

from mcp.types import ToolAnnotations
from pydantic import Field

from runbell.cli import bulk, failures, operations
from runbell.cli.errors import Failure, UsageError
from runbell.cli.mcp.replies import Reply
from runbell.cli.mcp.tool import Cursor, Filtered, Name, RunId, Text, Tool
from runbell.cli.output import Item, plural
from runbell.cli.target import Target, given, path
from runbell.core.store import keys

# In the API's batches, of up to 200 runs. Clients commonly give a call a minute.
_COUNTED, _DONE = 50, 3
_WHOLE = "get_run reads the run whole."
_ONCE = "Make up a new one, such as a UUID, for each request. Use it again only to repeat a call that failed."
Data = Annotated[dict[str, Any] | list[Any], Field(description="The event's data.")]


# All are destructive: a job may do what cannot be undone, and a pause skips occurrences.
_CHANGES = partial(ToolAnnotations, read_only_hint=False, destructive_hint=True, idempotent_hint=True)
_STARTS_JOBS, _STOPS_JOBS = _CHANGES(open_world_hint=True), _CHANGES(open_world_hint=False)


class SendEvent(Tool):
    """Send an event to a source. Every trigger that matches it runs its job for real."""

    hints = _STARTS_JOBS

    source: Name
    type: Text
    id: Text = Field(description=_ONCE)
    data: Data = Field({})
    entity: Text | None = Field(None, description="What it is about, for runs that wait for such an event.")

    def call(self, target: Target) -> str:
        [receipt] = target.call("POST", "events", given(**dict(self)), repeatable=True)["events"]
        is_new = receipt["status"] == "accepted"
        said = (
            "The event was accepted." if is_new else "An event had this id already, so nothing was started."
        )
        return Reply([said, "list_runs with this `event_id` shows its runs."], receipt).text()


class RunTrigger(Tool):
    """Run a trigger's job now, for real, on a new event. Its limits and pause apply. To run a failed run
    again, use replay."""

    hints = _STARTS_JOBS

    trigger: Name
    request_id: Text = Field(description=_ONCE)
    type: Text = "manual"
    data: Data | None = Field(None, description="The event's data. Default: its schedule's, if it has any.")

    def call(self, target: Target) -> str:
        route, body = path("triggers", self.trigger, "run"), given(type=self.type, data=self.data)
        run = target.call("POST", route, body, key=keys.digest(self.request_id))
        said = "This is the one run of this request_id, made now or by an earlier call. get_run follows it."
        return Reply([said], run, _WHOLE).text()


class _Scoped(Tool):
    scope: Literal["trigger", "job", "workspace"]
    name: Name | None = Field(None, description="Of the trigger or job.")

    def route(self, verb: str) -> tuple[str, str]:
        if (self.scope == "workspace") != (self.name is None):
            raise UsageError("A trigger or a job needs its `name`, and the workspace takes none.")
        return operations.scope(verb, self.named("trigger"), self.named("job"), self.name is None)

    def named(self, scope: str) -> str | None:
        return self.name if self.scope == scope else None


class Pause(_Scoped):
    """Start no more runs of a trigger, a job or the whole workspace. Events are kept and their runs wait.
    Scheduled occurrences are skipped. Runs that have begun go on."""

    hints = _STOPS_JOBS

    reason: Text | None = None

    def call(self, target: Target) -> str:
        route, what = self.route("pause")
        paused = target.call("POST", route, given(reason=self.reason), repeatable=True)
        return Reply([f"Paused {what}."], paused["pause"]).text()


class Resume(_Scoped):
    """Lift the pause of a trigger, a job or the workspace. The runs that waited then start."""

    hints = _STARTS_JOBS

    def call(self, target: Target) -> str:
        route, what = self.route("resume")
        resumed = target.call("POST", route, {}, repeatable=True)
        wider = operations.wider_pauses(target, resumed["job"] if self.named("trigger") else None)
        return Reply([f"Resumed {what}.", *(f"{each} is still paused." for each in wider)], wider).text()


class _OnRuns(Filtered):
    """Many runs are first counted. The count's `confirm` fixes its span of time, so a call that is repeated
    leaves alone the runs made or ended since, such as replays that have died in their turn."""

    verb: ClassVar[str]

    id: RunId | None = Field(None, description="One run, in place of filters.")
    confirm: Text | None = Field(None, description="From the reply that counted the runs of these filters.")
    cursor: Cursor = None

    @abstractmethod
    def on_one(self, target: Target, route: str) -> str: ...

    def options(self) -> Item:
        return {}

    def call(self, target: Target) -> str:
        query = self.filters(self.id).query()
        if self.id:
            return self.on_one(target, path("runs", self.id, self.verb))
        if not (self.status or self.cause):
            raise UsageError("Give a run's `id`, a `cause`, or filters with `status`.")
        if not self.confirm:
            return self._count(target, query)
        span = self.confirm.split("/")[:3]
        if self.confirm != self._confirmation(*span):
            raise UsageError("This `confirm` is not for these arguments. Count again without it.")
        return self._do(target, query | {"since": span[0] or None, "until": span[1], "as_of": span[2]})

    def _confirmation(self, *span: str) -> str:
        asked = self.model_dump(exclude={"confirm", "cursor"})
        return "/".join((*span, keys.digest([self.verb, asked, span], 8)))

    def _batches(self, target: Target, most: int, query: Item, *, dry_run: bool) -> bulk.Tally:
        tally = bulk.Tally()
        try:
            list(islice(bulk.on_runs(target, self.verb, query, tally, dry_run, **self.options()), most))
        except Failure as failure:
            if tally.done or tally.in_doubt:
                known = (
                    f"{tally.done + tally.already} were done, and up to {tally.in_doubt} more may have been"
                )
                raise type(failure)(f"{failure} Of the runs, {known}.") from None
            raise
        return tally

    def _count(self, target: Target, query: Item) -> str:
        # The stack's clock ends the span, as this machine's may be ahead of it.
        newest = target.page("runs", 1, **query)["items"]
        query |= {"until": newest[0]["created_at"]} if newest else {}
        total = self._batches(target, _COUNTED, query, dry_run=True)
        if total.next:
            raise Failure(f"At least {total.matched} runs match, and more are unread. Narrow the filters.")
        remarks = list(operations.remarks(self.verb, total))
        if not (newest and total.chosen):
            failures.check_names(target, self.filters())
            return Reply([f"There are no runs to {self.verb}.", *remarks], total.shown()).text()
        confirm = self._confirmation(query.get("since", ""), query["until"], str(total.as_of))
        said = f"Would {self.verb} {plural(total.chosen, 'run')}. Nothing was changed."
        how = f'If the person wants that, call again with the same arguments and confirm="{confirm}".'
        return Reply([said, total.effect, *remarks, how], total.shown()).text()

    def _do(self, target: Target, query: Item) -> str:
        total = self._batches(target, _DONE, query | {"cursor": self.cursor}, dry_run=False)
        did = operations.PAST[self.verb]
        said = [f"This call {did} {plural(total.done, 'run')}, passing over any {did} before."]
        said += operations.remarks(self.verb, total)
        if total.failed:
            said.append(f"{plural(total.failed, 'run')} could not be {did}: `refused` has the first few.")
        if total.next:
            said.append(f'It is not finished: call again with the same confirm and cursor="{total.next}".')
        return Reply(said, total.shown() | {"next": None}).text()


class Replay(_OnRuns):
    """Run ended runs again, for real, with today's code. Give one run's `id`, a `cause`, or filters with
    `status` (usually dead). Filters only count the runs, until you call again with the `confirm` that the
    count gives. A replay is a new run that is queued: see with list_runs or get_run whether it succeeds."""

    hints, verb = _STARTS_JOBS, "replay"

    fresh: bool = Field(False, description="Start over, and do again the steps and emits that the run kept.")

    def options(self) -> Item:
        return {"fresh": self.fresh}

    def on_one(self, target: Target, route: str) -> str:
        run = target.call("POST", route, self.options(), key=f"mcp fresh={self.fresh}")
        said = (
            "This is the run's one replay, made now or by an earlier call. get_run follows it. "
            "To try once more after it has ended, replay its own id."
        )
        return Reply([said], run, _WHOLE).text()


class Cancel(_OnRuns):
    """End runs that have not ended. Give one run's `id`, or filters with `status` (queued, waiting or
    running). Filters only count the runs, until you call again with the `confirm` that the count gives.
    Code that is running may go on, but its outcome is discarded."""

    hints, verb = _STOPS_JOBS, "cancel"

    def on_one(self, target: Target, route: str) -> str:
        run = target.post(route)
        said = "The run is cancelled" + (
            ", but its code is still running." if run.get("still_running") else "."
        )
        return Reply([said], run, _WHOLE).text()


TOOLS = (SendEvent, RunTrigger, Pause, Resume, Replay, Cancel)
