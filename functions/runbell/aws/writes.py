"""DynamoDB's wire format: values, and the four kinds of write.

Writes have no `==` and no repr, as each method that a dataclass generates is compiled in every cold start.
"""

import base64
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

Item = dict[str, Any]
"""A row of no known kind. The core's `records` declares the others."""
Wire = dict[str, Any]
"""Part of a request or a reply, in DynamoDB's own JSON."""
Record = TypeVar("Record", bound=Mapping[str, Any])
ABSENT: Any = None
"""As a value to write: leave the attribute out, or remove it. It fits a field of any type."""
MARKED = 2
"""An item's `v`, unless its write gives a higher one: the earliest format whose code may change it."""


class Key(NamedTuple):
    pk: str
    sk: str


def key_of(item: Mapping[str, Any]) -> Key:
    return Key(item["pk"], item["sk"])


def encode(value: Any) -> Wire:
    """Numbers are whole: users' JSON is stored as bytes and never as attributes."""
    match value:
        case str():
            # DynamoDB refuses a lone surrogate, which an error's text can hold.
            return {"S": value if value.isascii() else value.encode("utf-8", "backslashreplace").decode()}
        case bool():
            return {"BOOL": value}
        case int():
            return {"N": str(value)}
        case bytes():
            return {"B": value}
        case list() | tuple():
            return {"L": [encode(each) for each in value]}
        case set():
            return {"SS": sorted(value)}
        case dict():
            return {"M": encode_item(value)}
    raise TypeError(f"cannot store a {type(value).__name__}")


def decode(wire: Wire) -> Any:
    ((tag, value),) = wire.items()
    match tag:
        case "N":
            return int(value)
        case "B" if isinstance(value, str):  # As sent. Within an error, botocore has decoded it.
            return base64.b64decode(value)
        case "L":
            return [decode(each) for each in value]
        case "SS":
            return set(value)
        case "M":
            return decode_item(value)
    return value


def encode_item(item: Mapping[str, Any]) -> Wire:
    return {name: encode(value) for name, value in item.items() if value is not None}


def decode_item(wire: Wire) -> Any:
    return {name: decode(value) for name, value in wire.items()}


class Expressions:
    """Collects the placeholders of one request."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._values: Wire = {}

    def name(self, name: str) -> str:
        return self._names.setdefault(name, f"#n{len(self._names)}")

    def value(self, value: Any) -> str:
        placeholder = f":v{len(self._values)}"
        self._values[placeholder] = encode(value)
        return placeholder

    def fill(self, text: str, values: Mapping[str, Any]) -> str:
        """`#x` is the attribute x, `:x` is `values["x"]`, and `$x` is the attribute named by it."""

        def replace(match: re.Match[str]) -> str:
            sign, word = match.groups()
            if sign == ":":
                return self.value(values[word])
            return self.name(word if sign == "#" else values[word])

        return re.sub(r"([#:$])(\w+)", replace, text)

    def placeholders(self) -> Wire:
        names = {placeholder: name for name, placeholder in self._names.items()}
        found = {"ExpressionAttributeNames": names, "ExpressionAttributeValues": self._values}
        return {part: each for part, each in found.items() if each}


@dataclass(eq=False, repr=False)
class Write:
    """A request about one item, and the conditions that the item must meet."""

    key: Key
    _: KW_ONLY
    expect: Mapping[str, Any] = field(default_factory=dict)
    """Attributes that must have these values. None means absent."""
    when: str = ""
    """A further condition, in the notation of `Expressions.fill`."""
    values: Mapping[str, Any] = field(default_factory=dict)

    def request(self, table: str, stamp: Wire) -> Wire:
        terms = Expressions()
        request = {"TableName": table, **self._body(terms, stamp)}
        if conditions := self._conditions(terms, stamp):
            request["ConditionExpression"] = " AND ".join(conditions)
            request["ReturnValuesOnConditionCheckFailure"] = "ALL_OLD"
        return request | terms.placeholders()

    def _body(self, terms: Expressions, stamp: Wire) -> Wire:
        return {"Key": encode_item(self.key._asdict())}

    def _conditions(self, terms: Expressions, stamp: Wire) -> list[str]:
        conditions = [
            f"attribute_not_exists({terms.name(name)})"
            if value is None
            else f"{terms.name(name)} = {terms.value(value)}"
            for name, value in self.expect.items()
        ]
        if self.when:
            conditions.append(f"({terms.fill(self.when, self.values)})")
        if "pk" not in self.expect:  # An item of a newer format is left to the code that wrote it.
            conditions.append(terms.fill("(NOT #v > :v)", stamp))
        return conditions


class ConditionCheck(Write):
    pass


class Delete(Write):
    pass


@dataclass(eq=False, repr=False)
class Put(Write):
    """Stores a whole item, in place of any that has its key."""

    item: Mapping[str, Any]

    def _body(self, terms: Expressions, stamp: Wire) -> Wire:
        return {"Item": encode_item({"v": MARKED, **self.item, **self.key._asdict(), "w": stamp["w"]})}


@dataclass(eq=False, repr=False)
class Update(Write):
    """Changes some attributes, and makes the item if there is none."""

    set: Mapping[str, Any] = field(default_factory=dict)
    """None removes the attribute."""
    _: KW_ONLY
    default: Mapping[str, Any] = field(default_factory=dict)
    """Set only where absent."""
    add: Mapping[str, Any] = field(default_factory=dict)
    """Numbers to add, or members to add to a set."""
    discard: Mapping[str, Any] = field(default_factory=dict)

    def _body(self, terms: Expressions, stamp: Wire) -> Wire:
        name, value = terms.name, terms.value
        given = {**self.set, "w": stamp["w"]}
        default = self.default if "v" in given else {**self.default, "v": MARKED}
        clauses = {
            "SET": [f"{name(a)} = {value(v)}" for a, v in given.items() if v is not None]
            + [f"{name(a)} = if_not_exists({name(a)}, {value(v)})" for a, v in default.items()],
            "REMOVE": [name(a) for a, v in given.items() if v is None],
            "ADD": [f"{name(a)} {value(v)}" for a, v in self.add.items()],
            "DELETE": [f"{name(a)} {value(v)}" for a, v in self.discard.items()],
        }
        expression = " ".join(f"{verb} {', '.join(parts)}" for verb, parts in clauses.items() if parts)
        return super()._body(terms, stamp) | {"UpdateExpression": expression}

    def _conditions(self, terms: Expressions, stamp: Wire) -> list[str]:
        conditions = super()._conditions(terms, stamp)
        if self.add:  # The SDK repeats a call whose reply was lost.
            conditions.append(terms.fill("(attribute_not_exists(#w) OR #w <> :w)", stamp))
        return conditions


NEW = {"pk": None}
"""`expect=NEW`: the item must not exist."""
EXISTS = "attribute_exists(#pk)"
FREE = "attribute_not_exists($until) OR $until <= :now"


def claiming(key: Key, changes: Mapping[str, Any], now: int, until: str = "until") -> Update:
    """Applies only if nobody holds the item: its attribute `until` is absent or has passed."""
    return Update(key, changes, when=FREE, values={"until": until, "now": now})


def present(fields: Record) -> Record:
    """An item as it reads back once these fields are written."""
    return cast(Record, {name: value for name, value in fields.items() if value is not None})


def creating(item: Mapping[str, Any]) -> Put:
    return Put(key_of(item), item, expect=NEW)
