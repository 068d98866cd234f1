"""`runbell triggers backfill`."""

from typing import Annotated

from typer import Option

from runbell.cli import bulk, options
from runbell.cli.errors import Failure
from runbell.cli.output import Output, plural
from runbell.cli.target import Target, path


def backfill(
    out: Output,
    target: Target,
    name: options.Name,
    since: Annotated[str, Option(metavar="TIME", help="From an ISO time, or a duration ago such as 7d.")],
    until: Annotated[str, Option(metavar="TIME", help="Up to such a time. Default: now.")] = "",
    dry_run: options.DryRun = False,
    forgotten: Annotated[
        bool, Option("--forgotten", help="Also run those that may have succeeded, but have no record.")
    ] = False,
) -> None:
    """Run a schedule's past occurrences that did not succeed."""
    body = {"forgotten": forgotten, **options.span(since, until or "0s")}
    total = bulk.make_runs(out, target, path("triggers", name, "backfill"), dry_run, **body)
    if not total["matched"]:
        out.result(total, "No occurrence between those times needs a run.")
    elif dry_run:
        out.result(total, f"{plural(total['matched'], 'occurrence')} matched. Nothing was changed.")
    else:
        out.result(total, f"Made {plural(total['done'], 'run')}, to go one at a time, oldest first.")
        out.suggest(target.command("runs", "--trigger", name))
    for each in total["refused"]:
        out.note(f"  {each['message']}")
    if total["refused"] and not dry_run:
        raise Failure(f"{plural(total['matched'] - total['done'], 'occurrence')} got no run.")
