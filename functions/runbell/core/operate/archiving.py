"""What archiving a trigger does to the work that it has in hand."""

from collections.abc import Sequence
from typing import Final

from runbell.core.operate import listing
from runbell.core.operate.views import Hold
from runbell.core.store import keys, records
from runbell.core.store.engine import Engine

_COUNTED = 100
_UNENDED: Final = ("queued", "running", "waiting")


def effect(engine: Engine, trigger: records.Trigger, held_by: Sequence[Hold]) -> str:
    workspace, name = keys.workspace_of(trigger), trigger["sk"]
    pages = [
        listing.runs(engine, workspace, listing.Filters(trigger=name, status=status), _COUNTED)
        for status in _UNENDED
    ]
    count = len({run["sk"] for runs, _ in pages for run in runs})
    kept = "It makes no new run, and its runs are kept."
    if not count:
        return kept
    many = f"At least {count}" if any(more for _, more in pages) else str(count)
    scopes = " and the ".join(each.scope for each in held_by)
    fate = f"wait until you resume the {scopes}" if held_by else "go on"
    return f"{kept} {many} {'has' if count == 1 else 'have'} not ended, and will {fate}. None is cancelled."
