"""`runbell events --id` and `--entity`: each event with its runs, and why any trigger made none."""

from runbell.cli.output import Item, Output, exact, shorten, state, when
from runbell.cli.target import Target


def said(run: Item) -> str | None:
    """What came of a run, on one line."""
    text = exact(run["result"]) if run["status"] == "succeeded" else run["error"] or run["note"]
    return text and shorten(text.partition("\n")[0], 120)


def show(out: Output, target: Target, limit: int, query: Item) -> None:
    page = target.page("events", limit, **query)
    what = "id" if "id" in query else "entity"
    out.result(page, None if page["items"] else f"No stored event has that {what}.")
    for number, event in enumerate(page["items"]):
        if number:
            out.line()
        _show_event(out, event)
    if not page["items"]:
        out.line("It never arrived, has expired, or was refused: see `runbell sources rejections SOURCE`.")
    elif page["next"]:
        out.note(f"Searched back to {page['searched_to']}. For older ones, raise --limit, or give 0 for all.")


def _show_event(out: Output, event: Item) -> None:
    came = f"{event['received_at']} ({when(event['received_at'])})"
    out.fields(
        {"event": event["id"], **{name: event[name] for name in ("source", "type", "entity")}, "came": came}
    )
    for run in event["runs"]:
        fate = ", dismissed" if run["dismissed_by"] else ""
        out.line(
            ": ".join(
                filter(None, (f"  {run['trigger']}", f"run {run['id']} ({state(run)}{fate})", said(run)))
            )
        )
    for each in event["no_run"]:
        out.line(f"  {each['trigger']}: no run: {each['why']}")
    if not (event["runs"] or event["no_run"]):
        out.line("  No trigger listens to its source.")
