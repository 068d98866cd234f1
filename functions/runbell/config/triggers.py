"""Compiles triggers, from the file and from the API alike."""

import json
from copy import deepcopy
from typing import Any, cast

from runbell.config import prices
from runbell.config.compiled import WORKER_MARGIN, TriggerDefinition, addresses_outside
from runbell.config.models import Budget, Trigger
from runbell.config.problems import ConfigError, Place, show, suggest
from runbell.config.validation import check_name, exactly_one, refuse, validate
from runbell.parsing import cron, intervals
from runbell.parsing.times import HOUR, MINUTE, format_duration, from_datetime

LONGEST_ON_RUNNER = 24 * HOUR
_LARGEST = 400_000
"""A trigger is one item, which holds 400 KB."""


def compile_trigger(
    name: str, fields: dict[str, Any], workspace: dict[str, Any], *, worker_timeout: int = 900_000
) -> TriggerDefinition:
    """Compile a trigger made through the API, or raise ConfigError.

    `workspace["triggers"]` must hold at least the other triggers on the same source.
    """
    place = Place()
    check_name(name, place.at("name"))
    compiled = build_trigger(name, fields, workspace, worker_timeout, place)
    if compiled and compiled["renamed_from"]:
        place.at("renamed_from").error("only runbell.yaml can rename a trigger", "remove it")
    for key, address in addresses_outside(cast(Any, compiled), workspace["people"]) if compiled else ():
        fix = "add it to `people` there, and deploy"
        place.at(key).error(f"runbell.yaml does not name {show(address)}", fix)
    if compiled is None or place.errors:
        raise ConfigError(place.errors)
    return cast(TriggerDefinition, compiled)


def build_trigger(
    name: str, fields: Any, workspace: dict[str, Any], worker_timeout: int, place: Place
) -> dict[str, Any] | None:
    """In `workspace`, a source or job that is declared but invalid is None."""
    trigger = validate(Trigger, fields, place)
    _check_references(fields, workspace, place)
    if trigger is None:
        return None
    job = workspace["jobs"].get(trigger.job) or {}
    if exactly_one(trigger, ("source", "cron", "every", "at"), place):
        if trigger.source:
            _check_on_source(name, trigger, workspace, place)
        else:
            _check_on_schedule(trigger, workspace["min_interval"], place)
        _check_start(trigger, place)
    _check_timeout(trigger.timeout, job, worker_timeout, place.at("timeout"))
    _check_limits(trigger, place)
    compiled: dict[str, Any] = trigger.model_dump() | {
        "name": name,
        "owner": trigger.owner or job.get("owner") or workspace["owner"],
        "report_to": list(dict.fromkeys(trigger.report_to)),
        "at": from_datetime(intervals.moment(trigger.at, trigger.timezone)) if trigger.at else None,
        "budget": compile_budget(trigger.budget),
        "expect_within": trigger.expect_within or (HOUR if trigger.source else _every_attempt(trigger)),
        "written": deepcopy(fields),
    }
    if trigger.debounce and not trigger.debounce.max_wait:
        compiled["debounce"]["max_wait"] = 10 * trigger.debounce.period
    if job and any(_caps_cost(each["budget"]) for each in (compiled, job, workspace)):
        _check_price(job, place.at("job"))
    if (size := len(json.dumps(compiled, separators=(",", ":")))) > _LARGEST:
        cause = f"the trigger takes {size:,} bytes as it is stored, and the limit is {_LARGEST:,}"
        place.error(cause, "move its `data` or `prompt` to a file of the app")
    return compiled


def compile_budget(budget: Budget | None) -> dict[str, Any] | None:
    return {"run": None, **budget.model_dump()} if budget else None


def _check_references(fields: Any, workspace: dict[str, Any], place: Place) -> None:
    """Works on the raw fields, so that a dangling name is reported beside any other mistake."""
    for key in ("job", "source"):
        value = fields.get(key) if isinstance(fields, dict) else None
        check_reference(key, value, workspace, place.at(key))


def check_reference(kind: str, value: Any, workspace: dict[str, Any], place: Place) -> None:
    declared: dict[str, Any] = workspace[f"{kind}s"]
    if type(value) in (str, int) and str(value) not in declared:
        heir = next((name for name, each in declared.items() if each and each["renamed_from"] == value), None)
        fix = (
            f"it is now called {heir!r}"
            if heir
            else suggest(str(value), declared, f"declare it under {kind}s")
        )
        place.error(f"there is no {kind} {show(value)}", fix)


def _check_on_source(name: str, trigger: Trigger, workspace: dict[str, Any], place: Place) -> None:
    refuse(trigger, ["late"], place, "applies only to a schedule", "remove it, or use expect_within")
    refuse(trigger, ["data"], place, "applies only to a schedule", "remove it, or use prompt")
    if "timezone" in trigger.written:
        place.at("timezone").warn("has no effect on a trigger with a source", "remove it")
    if trigger.types == []:
        place.at("types").error("an empty list matches no event", "list the types, or remove it to match all")
    if (workspace["sources"].get(trigger.source) or {}).get("kind") == "queue":
        for other, definition in workspace["triggers"].items():
            if other != name and definition and definition["source"] == trigger.source:
                message = f"the queue {trigger.source!r} already has the trigger {other!r}"
                place.at("source").error(message, "keep one trigger, or remove `queue` from the source")
                break


def _check_on_schedule(trigger: Trigger, min_interval: int, place: Place) -> None:
    refuse(
        trigger, ("types", "when", "cooldown", "debounce"), place, "applies only to a trigger with a source"
    )
    if trigger.at and "late" in trigger.written:
        place.at("late").warn("has no effect, as a one-time trigger runs however late", "remove it")
    if trigger.cron and (caveat := cron.uneven(trigger.cron)):
        place.at("cron").warn(caveat, "if those are the times that you mean, write them as a list")
    gap = cron.least_gap(trigger.cron) if trigger.cron else trigger.every
    if gap and gap < min_interval:
        lower = f", or set the workspace's min_interval to {format_duration(gap)}" if gap >= MINUTE else ""
        place.at("cron" if trigger.cron else "every").error(
            f"occurrences can be {format_duration(gap)} apart, "
            f"which is less than min_interval ({format_duration(min_interval)})",
            f"run it less often{lower}",
        )


def _check_start(trigger: Trigger, place: Place) -> None:
    if not trigger.every:
        refuse(trigger, ["start"], place, "applies only to a trigger with `every`")
    elif not trigger.start:
        place.at("every").error("needs a `start` to count from", "add one, like start: 2027-03-01T09:00")


def _check_timeout(timeout: int, job: dict[str, Any], worker_timeout: int, place: Place) -> None:
    """A job that is missing or invalid has its own error, and may be meant to have a runner."""
    given, longest = format_duration(timeout), max(worker_timeout - WORKER_MARGIN, 0)
    if job and not job["runner"] and timeout > longest:
        otherwise = "" if job["lambda"] else ", or give the job a runner"
        if job["handler"]:
            otherwise = f" and split longer work with run.postpone{otherwise}"
        place.error(
            f"{given} does not fit in the worker's own timeout of {format_duration(worker_timeout)}",
            f"set timeout to at most {format_duration(longest)}{otherwise}",
        )
    elif timeout > LONGEST_ON_RUNNER:
        place.error(f"{given} is longer than a runner may hold a run", "set timeout to at most 24h")


def _check_limits(trigger: Trigger, place: Place) -> None:
    if trigger.retry.initial > trigger.retry.max and "max" not in trigger.retry.written:
        message = f"no wait is longer than retry.max, which is {format_duration(trigger.retry.max)}"
        place.at("retry", "initial").warn(message, "set retry.max too")
    debounce = trigger.debounce
    if debounce and debounce.max_wait and debounce.max_wait < debounce.period:
        fix = f"use at least {format_duration(debounce.period)}"
        place.at("debounce", "max_wait").error("is shorter than the period", fix)


def _caps_cost(budget: dict[str, Any] | None) -> bool:
    windows = (budget[window] for window in ("run", "hourly", "daily")) if budget else ()
    return any(caps and caps["cost_microusd"] is not None for caps in windows)


def _check_price(job: dict[str, Any], place: Place) -> None:
    fix = f"give the agent of {job['name']!r} `price: {{input, output}}`, in dollars per million tokens"
    if job["agent"] and not prices.is_known(job["agent"]):
        place.error(f"{job['agent']['model']} has no known price, so a cost cap cannot hold", fix)
    is_codex = job["command"] and job["protocol"] == "codex"
    if is_codex and not prices.is_known(prices.of_codex(job["command"], job["price"])):
        fix = f"give the command of {job['name']!r} a --model whose price is known, or give the job a `price`"
        place.error("codex reports no dollars, so a cost cap cannot hold", fix)


def _every_attempt(trigger: Trigger) -> int:
    retry = trigger.retry
    waits = sum(min(retry.max, retry.initial << n) for n in range(retry.attempts - 1))
    return retry.attempts * trigger.timeout + waits + 5 * MINUTE
