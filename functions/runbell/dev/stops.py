"""Where a clock that jumps must stop, for the harness and for `runbell skip`."""

from collections.abc import Iterator, Mapping

from runbell.aws.writes import Update
from runbell.core.clock import watchdog
from runbell.core.store.engine import Engine

Due = Mapping[tuple[str, str], tuple[int, int | None]]
"""By its key, each due item's time and `quiet_until`."""


class Stops:
    def __init__(self) -> None:
        self._idle: dict[tuple[str, str], int] = {}

    def among(self, items: Due) -> Iterator[int]:
        for key, (at, quiet_until) in items.items():
            yield max(at, quiet_until) if quiet_until and self._idle.get(key) == at else at

    def note(self, before: Due, now: int, after: Due) -> None:
        """After a look that nothing but routine rechecks called for, the same rechecks can be passed over."""
        looked = {key: quiet for key, (at, quiet) in before.items() if at <= now}
        if any(quiet is None or quiet <= now for quiet in looked.values()):
            self._idle.clear()
        else:
            self._idle.update({key: after[key][0] for key in looked if key in after})


def mark_heartbeat(engine: Engine, at: int) -> None:
    """The idle heartbeats that a jump passes over are taken as made."""
    engine.table.write(Update(watchdog.MARK, {"at": at}, default={"first_at": at}))
