"""What a run failed of. It is worked out from the stored error, so a run of any format has one."""

from typing import NamedTuple, cast

from runbell.core.store import keys, states
from runbell.core.store.records import Run
from runbell.parsing import masking

PATTERN = rf"^({'|'.join(states.REASONS)})-[0-9a-f]{{12}}$"


class Cause(NamedTuple):
    id: str
    """It begins with the status, which says where in the indexes its runs are."""
    text: str


def of(run: Run) -> Cause | None:
    status = run["status"]
    if status not in states.BAD and "error" not in run:
        return None
    text = masking.masked(run.get("error") or run.get("note", ""))
    reason = run["reason"] if status in states.BAD else None  # Why a run waits changes as it waits.
    return Cause(f"{status}-{keys.digest([reason, masking.shape(text)], 12)}", text)


def status_of(id: str) -> states.Status:
    return cast(states.Status, id.partition("-")[0])
