"""The tools that change nothing."""

from typing import Annotated, Any, Literal

from mcp.types import ToolAnnotations
from pydantic import Field

from runbell.cli import failures, steps
from runbell.cli.errors import UsageError
from runbell.cli.mcp.replies import Reply, TooLarge, part_of
from runbell.cli.mcp.tool import Cursor, Filtered, Name, RunId, Text, Tool
from runbell.cli.output import Item, plural
from runbell.cli.target import Target, path

_GROUPED, _GROUPS = 2000, 15
_TRIGGER_IN_BRIEF = (
    *("name", "status", "pause", "held_by", "job", "source"),
    *("cron", "every", "at", "next_run_at", "last_run"),
)
_BY_PART = "To read one whole, call again with its path as `part`."


class _Reading(Tool):
    hints = ToolAnnotations(
        read_only_hint=True, destructive_hint=False, idempotent_hint=True, open_world_hint=False
    )


class _Paged(_Reading):
    limit: Annotated[int, Field(ge=1, le=100)] = 20
    cursor: Cursor = None

    def page(self, target: Target, route: str, rest: str, **query: Any) -> str:
        """A page that cannot be cut to fit is asked for again, shorter, so that its cursor skips nothing."""
        limit = self.limit
        while True:
            page = target.get(route, **query, limit=limit, cursor=self.cursor)
            said = f"{plural(len(page['items']), 'item')}. {_going_on(page.pop('next'))}"
            try:
                return Reply([said], self.shown(target, page), rest).text()
            except TooLarge:
                if not (limit := len(page["items"]) // 2):
                    raise

    def shown(self, target: Target, page: Item) -> Item:
        return page


class _InParts(_Reading):
    part: Text | None = Field(None, description="Read only the value at this path, as a reply names it.")
    offset: int = Field(0, ge=0, description="The character of `part` at which to begin.")

    def one(self, thing: Item, *said: str) -> str:
        return part_of(thing, self.part, self.offset) if self.part else Reply(said, thing, _BY_PART).text()

    def refuse_part(self) -> None:
        if self.part:
            raise UsageError("`part` needs a `name`.")


def _going_on(cursor: str | None) -> str:
    return f'There may be more: call again with cursor="{cursor}".' if cursor else "There are no more."


class ListAlerts(_Paged):
    """List alerts, the latest first. Start here to learn what is wrong. An alert's `subject` names the
    trigger, source or monitor that it is about."""

    state: Literal["open", "resolved"] = "open"

    def call(self, target: Target) -> str:
        return self.page(target, "alerts", "A lower `limit` shows more of each.", state=self.state)


class GetTriggers(_Paged, _InParts):
    """List the triggers, each with its job, source or schedule, pause and last run, and say which workspace
    this is and whether it is paused. With `name`, read one trigger with all its limits, or with `days` too,
    its outcomes, durations and spending by day."""

    name: Name | None = None
    days: Annotated[int, Field(ge=1, le=30)] | None = None

    def call(self, target: Target) -> str:
        if self.name and self.days:
            return self.one(target.get(path("triggers", self.name, "activity"), days=self.days))
        if self.name:
            trigger = target.get(path("triggers", self.name))
            return self.one({field: value for field, value in trigger.items() if field != "written"})
        if self.days:
            raise UsageError("`days` needs a `name`.")
        self.refuse_part()
        return self.page(target, "triggers", "To read one trigger, call again with its `name`.")

    def shown(self, target: Target, page: Item) -> Item:
        items = [{field: each.get(field) for field in _TRIGGER_IN_BRIEF} for each in page["items"]]
        return {"token": target.get("me"), "items": items}


class ListRuns(_Paged, Filtered):
    """List runs, the newest first. To learn why a trigger is failing, give `trigger`, `unresolved` and
    `group_by: "error"`, which counts the failures by cause and says in `left` what is left to do.
    Pass a group's `sample` to get_run, or its `id` to replay as `cause`."""

    unresolved: bool = Field(False, description="Only dead or escalated runs that nobody has dealt with.")
    group_by: failures.By | None = Field(
        None, description=f"Count up to {_GROUPED} runs in groups, in place of listing them."
    )

    def call(self, target: Target) -> str:
        query = self.filters(unresolved=self.unresolved).query()
        if self.group_by:
            return self._sum_up(target, self.group_by, query)
        return self.page(target, "runs", "get_run reads one run whole.", **query)

    def shown(self, target: Target, page: Item) -> Item:
        if not page["items"]:
            failures.check_names(target, self.filters())
        return page

    def _sum_up(self, target: Target, by: failures.By, query: Item) -> str:
        *_, summary = failures.sum_up(target, by, query, _GROUPED, self.cursor)
        groups, read = summary.groups, plural(summary.read, "run")
        said = [f"Read {read}, and found {plural(len(groups), 'group')}. {_going_on(summary.next)}"]
        if small := groups[_GROUPS:]:
            left_out = f"{plural(len(small), 'group')} of {plural(sum(g['count'] for g in small), 'run')}"
            said.append(f"Left out: the smallest {left_out} in all. Narrow the filters to see them.")
        shown = self.shown(target, {"items": groups[:_GROUPS]})
        return Reply(said, shown, "get_run reads a `sample` whole.").text()


class GetRun(_InParts):
    """Read one run: its error or result, its event, what it waits for, its actions and proposals, and in
    `history` each attempt with its log and an agent's transcript."""

    id: RunId

    def call(self, target: Target) -> str:
        return self.one(target.get(path("runs", self.id)))


class GetSteps(_Paged, _InParts):
    """List a run's steps and waits, which include an agent's model and tool calls, each with its result.
    With `name`, read one of them."""

    id: RunId = Field(description="The run's.")
    name: Text | None = None
    order: Literal["oldest", "newest"] = Field("oldest", description="Which come first.")

    def call(self, target: Target) -> str:
        route = path("runs", self.id, "steps")
        if self.name:
            return self.one(steps.named(target, route, self.name))
        self.refuse_part()
        return self.page(target, route, "To read one step, call again with its `name`.", order=self.order)


class GetUsage(_Paged, _InParts):
    """Read this hour's and this day's runs, tokens and cost beside their budgets: for the workspace, for each
    job that has a budget, and in `items` for each trigger. A dollar is 1,000,000 `cost_microusd`."""

    def call(self, target: Target) -> str:
        if self.part:
            return self.one(target.get("usage", limit=self.limit, cursor=self.cursor))
        return self.page(target, "usage", _BY_PART)


TOOLS = (ListAlerts, GetTriggers, ListRuns, GetRun, GetSteps, GetUsage)
