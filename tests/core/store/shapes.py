"""Checks stored items against their declarations, which mypy can only take on trust."""

from functools import cache
from typing import get_args

from pydantic import TypeAdapter

from runbell.config import compiled
from runbell.core.store import catalog, durable_records, keys, records, runner_records

DEFINITIONS = {
    "trigger": compiled.TriggerDefinition,
    "job": compiled.JobDefinition,
    "source": compiled.SourceDefinition,
}
SHAPES = vars(records) | vars(durable_records) | vars(runner_records)
adapter = cache(TypeAdapter)


def check(item):
    kind = keys.kind_of(item)
    assert kind in get_args(keys.Kind)
    if kind == "body":
        kind = "seen"
    if item["sk"].startswith("place#"):
        kind = "place"
    if (
        kind == "blob"
        or item["sk"].startswith(("again#", "ticket#", "trigger#"))
        or kind.title() not in SHAPES
    ):
        return
    shape = SHAPES[kind.title()]
    fields = {
        name: value
        for name, value in item.items()
        if not name.startswith(("h:", "s:", "t:", "until:", "event:", "started:"))
    }
    assert fields.keys() <= shape.__annotations__.keys(), f"a {kind} has a field that is not declared"
    adapter(shape).validate_python(fields, strict=True)
    if kind in DEFINITIONS:
        definition = catalog.definition(item)
        assert definition.keys() == DEFINITIONS[kind].__annotations__.keys()
        adapter(DEFINITIONS[kind]).validate_python(definition, strict=True)
