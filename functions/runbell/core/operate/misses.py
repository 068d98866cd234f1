"""Which part of a trigger's filter an event did not pass."""

from typing import Any, Literal, NamedTuple

from runbell.config.compiled import Route
from runbell.core.intake import events
from runbell.core.store.names import Names
from runbell.parsing import exprs


class Miss(NamedTuple):
    part: Literal["types", "when"]
    why: str


def of(route: Route, event: dict[str, Any], called: Names) -> Miss | None:
    """None if the event matches. Of conditions that `&&` joins, the first that does not hold is named."""
    if events.match(route, event) is not None:
        return None
    if events.match(route | {"when": None}, event) is None:
        types = ", ".join(route["types"] or ())
        return Miss("types", f"the type {event['type']!r} matches none of the trigger's types: {types}")
    conditions = exprs.conditions(route["when"] or "")
    failing = next(each for each in conditions if events.match(route | {"when": each}, event) is None)
    return Miss("when", f"this condition of `when` does not hold: {called.shown_origins(failing)}")
