"""A trigger's last days, as a table."""

from typing import Annotated

from typer import Option

from runbell.cli.options import Name
from runbell.cli.output import Item, Output, dollars, plural, tally
from runbell.cli.target import Target, path
from runbell.parsing.times import format_duration


def activity(
    out: Output,
    target: Target,
    name: Name,
    days: Annotated[int, Option(min=1, metavar="N", help="How many, up to 30.")] = 14,
) -> None:
    """Show a trigger's outcomes, durations and spending by day."""
    reply = target.get(path("triggers", name, "activity"), days=days)
    out.result(reply)
    out.table(("day", "runs", "failed", "median", "longest", "cost", "outcomes"), map(_row, reply["days"]))
    out.block("\nDays are UTC. A failed run is dead or escalated.")
    out.line("N+ means at least N, ? not known, and ~ a figure from a sample.")


def _row(day: Item) -> list[str | None]:
    timed, mark = day["durations"], "~" * day["sampled"]
    lengths = [timed and mark + format_duration(timed[each]) for each in ("median_ms", "longest_ms")]
    tallies = [tally(day[each]) for each in ("runs", "failed")]
    return [day["date"], *tallies, *lengths, dollars(day["cost_microusd"]), _outcomes(day)]


def _outcomes(day: Item) -> str:
    said = ", ".join(f"{count} {status}" for status, count in day["outcomes"].items())
    if day["sampled"] and said:
        said = f"in a sample of {plural(sum(day['outcomes'].values()), 'run')}: {said}"
    return "; ".join(filter(None, ("past retention" * day["expired"], said)))
