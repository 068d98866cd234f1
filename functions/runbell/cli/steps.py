"""A run's durable calls: all of them, one in full, or the one that it waits for."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

from runbell.cli import options
from runbell.cli.errors import NotFound, UsageError
from runbell.cli.output import Item, Output, exact, shorten, when
from runbell.cli.target import Target, path
from runbell.parsing.times import SECOND, format_duration, parse_time


def steps(
    out: Output,
    target: Target,
    run: options.Run,
    name: Annotated[
        str | None, Argument(metavar="NAME", help="Show this one, with its whole result.")
    ] = None,
    last: Annotated[int | None, Option(min=1, metavar="N", help="Only the latest N. Default: all.")] = None,
) -> None:
    """List a run's steps and waits, oldest first."""
    route = path("runs", run, "steps")
    if name is not None:
        if last:
            raise UsageError("Give a step's name or --last, not both.")
        _show(out, named(target, route, name))
        return
    items = target.page(route, last, order="newest")["items"][::-1] if last else [*_all(out, target, route)]
    out.listing(
        {"items": items, "next": None},
        "steps",
        step=lambda step: shorten(step["name"], 60),
        kind="kind",
        status="status",
        began="started_at",
        took=_took,
        result=_gist,
    )
    if items:
        out.suggest(*commands(target, items[-1]))


def _all(out: Output, target: Target, route: str) -> Iterator[Item]:
    with out.progress() as progress:
        for read, step in enumerate(target.items(route), 1):
            if read % 1000 == 0:
                progress(f"Read {read} steps...")
            yield step


def named(target: Target, route: str, name: str) -> Item:
    """The latest, as a replay or a changed question makes a call again."""
    found = next((each for each in target.items(route, order="newest") if each["name"] == name), None)
    if found is None:
        raise NotFound(f"The run has no step {name!r}.")
    return found


def _show(out: Output, step: Item) -> None:
    out.result(step)
    shown = {name: step[name] for name in ("name", "kind", "status", "run", "started_at", "ended_at")}
    shown |= {name: step[name] for name in ("note", "until", "question")} | {"cases": _progress(step)}
    out.fields(shown | {"result": exact(step["result"], indent=2), "omitted": step.get("omitted")})


def _took(step: Item) -> str | None:
    if step["ended_at"] is None:
        return None
    length = parse_time(step["ended_at"]) - parse_time(step["started_at"])
    return format_duration(max(length if length < SECOND else length // SECOND * SECOND, 0))


def _progress(step: Item) -> str | None:
    cases = step["cases"]
    return cases and "{ended:,} of {total:,} ended, {succeeded:,} succeeded".format(**cases)


def _gist(step: Item) -> str:
    if step["status"] == "waiting":
        return "; ".join(filter(None, (_progress(step) or step["note"], f"until {step['until']}")))
    if step["kind"] == "ask" and (answer := step["result"]):
        return f"{shorten(exact(answer['value']), 100)}, by {answer['by']}"
    if step["kind"] == "wait" and (event := step["result"]):
        return shorten(f"{event['type']} {event['id']}", 100)
    return _progress(step) or shorten(exact(step["result"]), 100)


def awaited(step: Item) -> Item:
    """The fields that say what a run waits for."""
    until = f"{step['until']} ({when(step['until'])})"
    return {"until": until, "question": step["question"], "cases": _progress(step)}


def commands(target: Target, step: Item) -> list[str]:
    """What a person can do about a call that waits."""
    if step["status"] != "waiting":
        return []
    if step["question"]:
        return [target.command("questions", step["question"])]
    if step["cases"]:
        return [target.command("cases", step["cases"]["queue"])]
    return [target.command("wake", step["run"])] if step["kind"] == "sleep" else []
